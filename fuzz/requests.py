"""Coverage-guided fuzzing of requests: `python -m fuzz.requests SECONDS [libFuzzer options]`. Needs atheris.

An input picks an API, a format and a grammar dialect, and then edits a valid request: it drops, replaces, adds and
moves members, and at times damages the bytes. The request goes through its decoder, the prompt, the grammar and the
encoder, and must end in a clear refusal or a valid reply. A failure prints its case; keep that as a test.
"""

import json
import sys
from functools import reduce
from operator import getitem

import atheris

from fuzz.run import run

with atheris.instrument_imports(include=["descant"]):
    from tests.server.full_requests import FULL_REQUESTS, SCHEMA, places, with_value
    from tests.server.pipeline import DIALECTS, FORMATS, TURNS, serve_bytes


_KEYS = """type function name strict format syntax definition schema json_schema tools mode allowed_tools id role
content text input output arguments tool_calls function_call namespace description default enum const $ref $id $defs
$schema $anchor $dynamicRef allOf anyOf oneOf not if then items prefixItems properties patternProperties
additionalProperties propertyNames required pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
minLength maxLength minItems maxItems minProperties uniqueItems nullable title examples n stream output_format
continue_final_message enable_thinking reasoning_effort model_identity builtin_tools previous_response_id"""
_WORDS = """auto none required any tool allowed_tools function custom namespace json_schema json_object text grammar
regex system developer user assistant reasoning item_reference additional_tools redacted_thinking tool_result disabled
omitted object array string number integer boolean null date-time weather run python browser.open functions #
#/$defs/stop #/properties #/required/0 #/$defs/none other.json ( [^a] (?=a) a{9,2} \\b \\p{L}+ .* <|end|> <|im_end|>
</think>"""
_VALUES = (
    *(None, True, False, 0, 1, 2, -1, 0.5, 1e308, 1e-320, 2**31, 2**63, 2**64, -(10**30), 10**400),
    *("", " ", "\n", "\0", "\ud800", "é🦜", '"', "\\", "%s", "{name}", "x" * 300, "[" * 2000, "1e999", '{"a": NaN}'),
    *([], {}, [[]], [None], [{}], [""], {"": {}}, SCHEMA, {"type": "json_schema", "schema": SCHEMA}),
    {"type": "function", "name": "weather"},
    {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weather"}]},
    {"role": "assistant", "content": "It is"},
    {"type": "grammar", "syntax": "regex", "definition": "go [a-z]*"},
    *_WORDS.split(),
)
# Settings that switch whole stages on, which edits alone would seldom reach together.
_SWITCHES = (
    ('"strict": false', '"strict": true'),
    ('"stream": false', '"stream": true'),
    ('"tool_choice": "auto"', '"tool_choice": "required"'),
    ('"type": "auto"', '"type": "any"'),
    ('format": {"type": "text"', 'format": {"type": "json_schema"'),
    ('"thinking_budget": 500', '"thinking_budget": 1'),
)
_MOST_EDITS = 6


def check(data: bytes) -> None:
    source = atheris.FuzzedDataProvider(data)
    api, format, dialect = (source.PickValueInList(list(among)) for among in (FULL_REQUESTS, FORMATS, DIALECTS))
    turn, request = source.ConsumeIntInRange(0, len(TURNS) - 1), _request(source, api)
    try:
        serve_bytes(api, request, format, dialect, turn)
    except BaseException:
        print(f"the case: {(api, request, format, dialect, turn)!r}", file=sys.stderr)
        raise


def _request(source: atheris.FuzzedDataProvider, api: str) -> bytes:
    text, flags = json.dumps(FULL_REQUESTS[api]), source.ConsumeIntInRange(0, 255)
    for bit, switch in enumerate(_SWITCHES):
        text = text.replace(*switch) if flags >> bit & 1 else text
    body = json.loads(text)
    for _ in range(_MOST_EDITS):
        if source.remaining_bytes() >= 4:
            body = _edited(source, body)
    data = json.dumps(body).encode()
    if flags >> 6 == 3:
        start = source.ConsumeIntInRange(0, len(data))
        data = data[:start] + source.ConsumeBytes(4) + data[start + source.ConsumeIntInRange(0, 4) :]
    return data


def _edited(source: atheris.FuzzedDataProvider, body: dict) -> dict:
    paths = list(places(body))
    *within, key = source.PickValueInList(paths)
    parent = reduce(getitem, within, body).copy()
    edit, origin = divmod(source.ConsumeIntInRange(0, 31), 8)
    if origin == 0:
        value = source.ConsumeUnicode(8)
    elif origin == 1:
        value = reduce(getitem, source.PickValueInList(paths), body)
    else:
        value = source.PickValueInList(list(_VALUES))
    if edit == 0:
        del parent[key]
    elif edit == 1:
        parent[key] = value
    elif isinstance(parent, list):
        parent.insert(key, value)
    else:
        parent[source.PickValueInList(_KEYS.split())] = value
    return with_value(body, within, parent)


if __name__ == "__main__":
    run("requests", check, longest_input=48, usage=__doc__)
