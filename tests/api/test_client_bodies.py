"""The bodies that real clients sent."""

import json

import pytest

from descant.check import read_stream
from tests.support.corpus import corpus_files, needs_corpus
from tests.support.sdks import assert_valid
from tests.support.server import APIS
from tests.support.turns import NEXT, harmony_answer, harmony_call, harmony_thought, xml_call

pytestmark = needs_corpus

BODIES = [(api, path) for api in APIS for path in corpus_files(f"requests/*.{api}*.json")]
CALLS = {
    "harmony": f"{harmony_thought('I need the tool.')}<|channel|>commentary<|message|>Checking.{NEXT}{harmony_call()}",
    "qwen3_xml": "I need the tool.\n</think>\n\nChecking.\n\n" + xml_call(city="Oslo"),
}
ANSWERS = {
    "harmony": harmony_thought("Done.") + harmony_answer('{"a": "x"}'),
    "qwen3_xml": 'Done.\n</think>\n\n{"a": "x"}',
}


@pytest.mark.parametrize("format", CALLS)
@pytest.mark.parametrize(("api", "path"), BODIES, ids=[path.stem for _, path in BODIES])
def test_a_real_body_is_served_and_nothing_in_it_is_lost(sites, format, api, path):
    site, body = sites(format), json.loads(path.read_bytes())
    if "previous_response_id" in body or "item_reference" in json.dumps(body):
        first = json.loads(path.with_name(path.name.replace("turn2", "turn1")).read_bytes())
        body = with_real_ids(body, site.play(CALLS[format]).post(api, first).events[-1]["response"])

    for output in (CALLS[format], ANSWERS[format]):
        answer = site.play(output, batch_size=range(1, 9)).post(api, body)
        assert answer.status == 200, answer.body
        assert_valid(api, answer)
        reading = read_stream(api, answer.body)
        assert (reading.faults, reading.warnings, reading.error) == ([], [], None)
        assert len(reading.calls) == (output == CALLS[format])

    (prompt,) = site.prompts
    for tool in body.get("tools", ()):
        for member in tool.get("tools", [tool.get("function", tool)]):
            assert member.get("name", "") in prompt
    for said in ("Weather in Oslo?", "Follow the house rules.", "Be brief.", "Some context.", "Checking now.", "sunny"):
        assert said in prompt or said not in path.read_text()


def with_real_ids(body, response):
    reasoning, message, call = response["output"]
    ids = {"rs": reasoning["id"], "msg": message["id"]}
    for item in body["input"]:
        if item.get("type") == "item_reference":
            item["id"] = ids[item["id"].partition("_")[0]]
        if "call_id" in item:
            item["call_id"] = call["call_id"]
    return body | ({"previous_response_id": response["id"]} if "previous_response_id" in body else {})
