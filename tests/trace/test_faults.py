"""What a trace says went wrong, and what its page says that the client got."""

import json

import pytest

from descant.config import Policy, Settings
from descant.engines import Batch, Ending
from descant.errors import SetupError
from descant.formats import FORMATS, get_format, write_turn
from descant.trace.faults import find_faults
from descant.trace.leaks import Markup
from descant.trace.page.data import page_data
from descant.trace.page.frames import wire_of
from descant.trace.replay_file import replay_file
from tests.support import templates
from tests.support.pictures import from_user, picture, url_of
from tests.support.server import APIS, WEATHER, model_of, request_for
from tests.support.small_models import small_model
from tests.support.turns import hermes_call
from tests.trace.recording import CALL, SAMPLE, SEEING, studio_of

STRICT = {"tools": [WEATHER | {"strict": True}]}
UNUSABLE = {"tools": [WEATHER | {"parameters": {"properties": {"city": {"pattern": "("}}, "required": ["city"]}}]}
NO_CITY = hermes_call('{"town": "Oslo"}')


def outcome(studio, api="chat", **fields):
    """The kinds of a request's faults, and its cards. Faults noted by the server must be those found afterwards."""
    replay = replay_file(studio.record(api, request_for(api, **{"stream": True} | fields))[1])
    assert find_faults(replay.trace) == replay.trace.faults
    cards = [card for turn in page_data(replay)["choices"] for card in turn["cards"]]
    return [fault.kind for fault in replay.trace.faults], cards


@pytest.mark.parametrize(
    ("output", "fields", "kinds", "problem", "delivery"),
    [
        (CALL, {}, [], "", ""),
        (NO_CITY, {}, ["schema"], '"city" is a required property', "as an ordinary call"),
        (NO_CITY, STRICT, ["error", "schema"], "the strict tool", "the error 502 instead"),
        (hermes_call(name="get_wether"), {}, ["undeclared"], "nearest tool is 'get_weather'", "as an ordinary call"),
        (hermes_call('{"city": Oslo}'), {}, ["invalid"], 'a value was expected: {"city": ▶Oslo', "not valid JSON"),
        (hermes_call('{"city": "A", "city": "B"}'), {}, ["invalid"], "'city' has two values", "not valid JSON"),
        (CALL, {"max_tokens": 52}, ["cut"], "the request's limit of 52 tokens (max_tokens)", "not valid JSON"),
        (CALL, {"max_tokens": 52} | STRICT, ["cut"], "limit of 52 tokens", "nothing of it"),
        (CALL, {"max_tokens": 16}, ["cut"], "before its name ended, at the request's limit of 16", "as text, not"),
        (
            "<tool_call>\n{name get_weather}\n</tool_call>",
            {},
            ["invalid"],
            "no tool's name can be read",
            "as text, not",
        ),
        ("Done.<|im_start|>user", {}, ["leak"], "the markup <|im_start|>", "as text."),
        (f"{CALL}\n{CALL}", {"parallel_tool_calls": False}, [], "allows only one call", "nothing of it"),
    ],
)
def test_what_went_wrong_and_what_the_client_got(studio, output, fields, kinds, problem, delivery):
    found, cards = outcome(studio.play(output, batch_size=7), **fields)
    card = cards[-1]
    assert found == kinds
    assert card["status"] == (kinds[-1] if kinds else "dropped" if problem else "ok")
    assert problem in card["problem"]
    assert delivery in card["delivery"]
    assert bool(card["problem"]) == bool(card["delivery"]) == bool(problem)


def test_a_good_call_that_an_error_kept_from_the_client(studio):
    _, [good, _] = outcome(studio.play(f"{CALL}\n{NO_CITY}"), stream=False, **STRICT)
    assert (good["status"], good["id"], good["delivery"]) == ("ok", "", "The client got the error 502 instead.")


def test_markup_that_is_shown_as_an_example_is_no_leak(studio):
    assert outcome(studio.play(f"Write `<|im_start|>`, or:\n```\n{CALL}\n```\nThat is all.")) == ([], [])


def test_the_servers_checks(tmp_path):
    optional = WEATHER | {"parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
    policy = Policy(call_checks="retry", loop_limit=1)
    with studio_of(small_model(templates.HERMES), tmp_path, policy=policy) as studio:
        kinds, [bad, good] = outcome(studio.play(NO_CITY, CALL))
        assert (kinds, good["status"]) == (["schema"], "ok")
        assert "never saw it. The model was told" in bad["delivery"]
        assert "without its last brace" in outcome(studio.play(NO_CITY))[1][-1]["delivery"]
        kinds, [mended] = outcome(studio.play(hermes_call('{"city": null}')), tools=[optional])
        assert (kinds, mended["title"]) == ([], "repaired (null)")
        assert "--loop-limit 1" in outcome(studio.play(f"{CALL}\n{CALL}"))[1][-1]["problem"]


def test_a_cut_that_the_request_did_not_ask_for(studio, monkeypatch):
    async def generate(request):
        yield Batch([])
        yield Batch(studio.model.encode(CALL)[:52], ending=Ending("length"))

    monkeypatch.setattr(studio, "generate", generate)
    assert "by the engine after 52 tokens" in outcome(studio, max_tokens=99)[1][0]["problem"]


def test_a_cut_inside_a_header_of_harmony(tmp_path):
    with studio_of(model_of("harmony"), tmp_path) as studio:
        kinds, [card] = outcome(studio.play("<|channel|>commentary to=functions.get_weather"), max_tokens=7)
    assert (kinds, card["delivery"]) == (["cut"], "The client got nothing of it.")


def test_every_format_s_calls_are_markup_and_prose_is_not():
    unmarked = []
    for name in FORMATS:
        format = get_format(name)
        markup = Markup(format)
        assert list(markup.leaks("If a < b, see <b>this</b> and [1] or [NOTE].", ())) == [], name
        begun = write_turn(format, calls=[("get_weather", {})]).partition("_weather")[0]
        opens = any(leak.opens_call for leak in markup.leaks(begun, ()))
        if not (opens or markup.begins_bare_call(begun, ["get_weather"]) or markup.ends_in_call_header(begun)):
            unmarked.append(name)
    assert unmarked == ["functionary_v32", "pythonic", "muse", "inkling"]  # these start a call with next to nothing


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("size", [1, 40, "all"])
def test_each_event_is_linked_to_the_tokens_that_it_carries(studio, api, size):
    calls = "\n".join(hermes_call(f'{{"city": "{city}"}}') for city in ("Oslo", "Rome", "Kyiv"))
    studio.play(f"<think>\nSo.\n</think>\n\nNow 東京.\n{calls}", batch_size=size)
    answer, path = studio.record(api, request_for(api, stream=True))
    data = page_data(replay_file(path))
    [turn] = data["choices"]
    said = []
    for event, link in zip(answer.events, data["links"], strict=False):
        if link and link[1] is not None:
            _, block, first, end, is_news, _ = link
            spelt = "".join(turn["texts"][first:end])
            assert event.get("output_index", event.get("index", block)) == block
            if is_news:
                assert json.dumps(spelt) in json.dumps(event)
                said.append(spelt)
    assert "".join(said) == "So.Now 東京." + "".join(f'get_weather{{"city": "{c}"}}' for c in ("Oslo", "Rome", "Kyiv"))


def test_reported_token_ids_are_linked_to_their_tokens(studio):
    body = request_for("chat", stream=True, return_token_ids=True)
    answer, path = studio.play(f"Now.\n{CALL}", batch_size=9).record("chat", body)
    data = page_data(replay_file(path))
    [turn] = data["choices"]
    reported = [
        (event["choices"][0].get("token_ids"), link) for event, link in zip(answer.events, data["links"], strict=False)
    ]
    linked = [(ids, turn["ids"][link[2] : link[3]]) for ids, link in reported if ids]
    assert [token for ids, _ in linked for token in ids] == turn["ids"]
    assert all(ids == spanned for ids, spanned in linked)


def test_an_older_trace_shows_its_calls_ids_and_makes_up_no_others():
    replay = replay_file(SAMPLE)
    whole = {key: json.loads(bytes(value)) for key, value in wire_of(replay.rerun, None).whole.items()}
    assert (whole["id"], whole["created"]) == ("(not recorded)", "(not recorded)")
    recorded = [call.id for call in replay.trace.generation.choices[0].reply.calls]
    assert [call["id"] for call in whole["choices"][0]["message"]["tool_calls"]] == recorded


def test_an_image_is_kept_once_and_counts_in_the_usage(tmp_path):
    async def generate(request):
        yield Batch([])
        yield Batch(studio.model.encode("Red"), prompt_tokens=777)
        yield Batch(studio.model.encode("."), ending=Ending("stop"))

    with studio_of(small_model(SEEING, format="hermes"), tmp_path) as studio:
        studio.generate = generate
        answer, path = studio.record("messages", from_user("messages", "Look:", picture("red")))
    assert answer.json["usage"]["input_tokens"] == 777
    assert path.read_text().count("iVBORw0KGgo") == 1
    for size in (None, 1, "all"):
        assert json.loads(page_data(replay_file(path, batch_size=size))["reply"]) == answer.json


def test_an_image_that_the_server_changed_is_kept_as_the_model_saw_it(tmp_path):
    url = url_of(picture("red"))
    wrapped = from_user("chat", "Look:", {"url": f"{url[:60]}\n{url[60:]}"})
    with studio_of(small_model(SEEING, format="hermes"), tmp_path) as studio:
        data = page_data(replay_file(studio.record("chat", wrapped)[1]))
    [number] = data["prompt"]["images"].values()
    assert data["pictures"][number].url == url


def test_only_faulty_requests_are_recorded(tmp_path):
    with studio_of(small_model(templates.HERMES), tmp_path, record_only_faults=True) as studio:
        studio.play(CALL).post("chat", request_for("chat"))
        faulty = [
            studio.post("chat", request_for("chat", novelty=1)),
            studio.post("chat", request_for("chat", n=0)),
            studio.play(NO_CITY).post("messages", request_for("messages")),
        ]
    recorded = {json.loads(path.read_text())["id"] for path in tmp_path.glob("*.trace.json")}
    assert recorded == {answer.headers["x-request-id"] for answer in faulty}
    with pytest.raises(SetupError, match="--record-only-faults needs a folder"):
        Settings(record_only_faults=True)


@pytest.mark.parametrize(
    "body",
    [
        b'{"api_key": "SECRET", "model": "m",}',
        b"{'model': 'm', 'tools': [{'headers': {'x': 'SECRET', 'y': 'SECRET'}}]}",
        '{"model": "m", "Authorization": "Bearer SECRET'.encode("utf-16"),
        b"model=m&api_key=SECRET",
        b'[{"model": "m\xff"}]',
    ],
)
def test_a_body_that_is_not_json_leaves_a_trace_without_credentials(studio, body):
    trace = replay_file(studio.record("responses", body)[1]).trace
    kept = trace.request.unreadable
    assert (trace.error.status, kept.size, "model" in kept.text, "SECRET" in kept.text) == (400, len(body), True, False)


def test_a_call_that_could_not_be_checked_says_so(studio):
    _, [card] = outcome(studio.play(NO_CITY), **UNUSABLE)
    assert "were not checked against the schema" in card["problem"]
