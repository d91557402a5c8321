"""The state of the Responses API, through the openai SDK."""

import openai
import pytest
from openai.types.responses import ResponseItemList

from tests.support.server import request_for, site_of, wait_for
from tests.support.turns import hermes_call, thought


def create(site, text="Weather in Oslo?", **fields):
    return site.openai.responses.create(**request_for("responses", text, **fields))


def result_for(response):
    return [{"type": "function_call_output", "call_id": response.output[-1].call_id, "output": "rain"}]


def test_a_response_is_stored_before_its_last_event(hermes):
    for event in create(hermes.play(thought("Hm.") + hermes_call()), stream=True):
        if event.type == "response.completed":
            assert hermes.openai.responses.retrieve(event.response.id) == event.response
            return
    pytest.fail("no response.completed")


def test_a_previous_response_gives_its_input_and_output_but_not_its_instructions(hermes):
    first = create(hermes.play(thought("My own thought.") + hermes_call(), "Rain.", "Bye."), instructions="Old rules.")
    second = create(hermes, result_for(first), previous_response_id=first.id, instructions="New rules.")
    create(hermes, "Thanks.", previous_response_id=second.id)
    _, prompt, last = hermes.prompts
    places = [prompt.index(part) for part in ("New rules.", "Weather in Oslo?", "My own thought.", '"Oslo"}', "rain")]
    assert places == sorted(places)
    assert "Old rules." not in prompt
    assert last.index("rain") < last.index("Rain.") < last.index("Thanks.")


def test_item_references_are_looked_up(hermes):
    first = create(hermes.play(thought("My own thought.") + hermes_call(), "Rain."))
    reasoning, call = first.output
    references = [{"type": "item_reference", "id": reasoning.id}, {"id": call.id}]
    create(hermes, [{"role": "user", "content": "Another question."}, *references, *result_for(first)])
    assert "My own thought." in hermes.prompts[1]
    assert '"Oslo"}' in hermes.prompts[1]
    with pytest.raises(openai.NotFoundError, match=r"input\[0\].id: no item 'rs_1' is stored"):
        create(hermes, [{"type": "item_reference", "id": "rs_1"}])


def test_a_deleted_or_unstored_response_is_gone(hermes):
    deleted, unstored = create(hermes.play("Hi.")), create(hermes, store=False)
    hermes.openai.responses.delete(deleted.id)
    for response in (deleted, unstored):
        for route in (hermes.openai.responses.retrieve, hermes.openai.responses.delete):
            with pytest.raises(openai.NotFoundError):
                route(response.id)
        with pytest.raises(openai.BadRequestError) as raised:
            create(hermes, previous_response_id=response.id)
        assert raised.value.code == "previous_response_not_found"


def test_a_turn_whose_previous_response_is_deleted_meanwhile_keeps_its_history(hermes):
    first = create(hermes.play("One.", "word " * 30, "Three.", delay=0.01))
    stream = create(hermes, "And?", previous_response_id=first.id, stream=True)
    hermes.openai.responses.delete(first.id)
    create(hermes, "So?", previous_response_id=list(stream)[-1].response.id)
    assert "One." in hermes.prompts[2]


def test_input_items_come_in_pages(hermes):
    items = [{"role": role, "content": f"Message {i}"} for i, role in enumerate(["user", "assistant"] * 2 + ["user"])]
    response = create(hermes.play("Hi."), items)
    for order, expected in (("asc", items), ("desc", items[::-1])):
        listed = hermes.openai.responses.input_items.list(response.id, limit=2, order=order)
        assert [item.content[0].text for item in listed] == [item["content"] for item in expected]
    assert (
        len(ResponseItemList.model_validate(hermes.send("GET", f"/v1/responses/{response.id}/input_items").json).data)
        == 5
    )
    assert hermes.send("GET", f"/v1/responses/{response.id}/input_items?limit=0").json["error"]["param"] == "limit"


def test_counted_tokens_are_those_of_the_prompt(hermes):
    first = create(hermes.play("Hi."))
    body = request_for("responses", "And?", previous_response_id=first.id)
    assert (
        hermes.openai.responses.input_tokens.count(**body).input_tokens
        == hermes.openai.responses.create(**body).usage.input_tokens
    )


def test_a_background_response_outlives_its_stream_and_can_be_resumed(hermes):
    with create(hermes.play("word " * 40, delay=0.01), background=True, stream=True) as stream:
        first = [next(stream) for _ in range(6)]
    response_id = first[0].response.id
    rest = list(hermes.openai.responses.retrieve(response_id, stream=True, starting_after=first[-1].sequence_number))
    events = first + rest
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == "word " * 40
    assert hermes.openai.responses.retrieve(response_id) == events[-1].response
    assert list(hermes.openai.responses.retrieve(response_id, stream=True)) == events


def test_cancelling_a_background_response_stops_the_engine(hermes):
    response = create(hermes.play("word " * 5000, delay=0.01), background=True)
    assert response.status == "queued"
    wait_for(lambda: hermes.engine.running)
    with pytest.raises(openai.BadRequestError, match="has not finished"):
        create(hermes, previous_response_id=response.id)
    assert [hermes.openai.responses.cancel(response.id).status for _ in range(2)] == ["cancelled", "cancelled"]
    assert (hermes.engine.running, hermes.engine.cancelled) == (0, 1)
    assert list(hermes.openai.responses.retrieve(response.id, stream=True))[-1].response.status == "cancelled"


def test_a_background_failure_is_stored(hermes):
    response = create(hermes.play("No call."), background=True, tool_choice="required")
    events = hermes.send("GET", f"/v1/responses/{response.id}?stream=true").events
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert "requires a call" in hermes.openai.responses.retrieve(response.id).error.message


def test_only_a_background_response_can_be_cancelled_or_streamed_again(hermes):
    response = create(hermes.play("Hi."))
    with pytest.raises(openai.BadRequestError, match="background: true"):
        hermes.openai.responses.cancel(response.id)
    with pytest.raises(openai.BadRequestError, match="background: true"):
        hermes.openai.responses.retrieve(response.id, stream=True)


def test_store_none_keeps_nothing_and_says_so():
    with site_of("hermes", store="none") as site:
        response = create(site.play("Hi."))
        assert response.store is False
        for fields in ({"previous_response_id": response.id}, {"background": True}, {"input": [{"id": "msg_1"}]}):
            with pytest.raises(openai.APIStatusError, match="--store none"):
                create(site, **fields)
        with pytest.raises(openai.NotFoundError, match="--store none"):
            site.openai.responses.retrieve(response.id)
