import json

import pytest

from tests.server.full_requests import FULL_REQUESTS, places, with_value
from tests.server.pipeline import FORMATS, serve_bytes
from tests.server.support import HELLO
from tests.support.server import APIS, WEATHER, request_for

every_api = pytest.mark.parametrize("api", APIS)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


@every_api
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_body_is_read_however_it_was_saved(site, api, encoding):
    text = json.dumps(request_for(api, "Blåbær 🦜"), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert site.post(api, text.encode(encoding), {"content-type": "application/x-www-form-urlencoded"}).status == 200
    assert "Blåbær 🦜" in site.prompts[0]


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("shape", APIS)
def test_tools_may_have_the_shape_of_another_api(site, api, shape):
    assert site.read(api, request_for(api) | {"tools": request_for(shape)["tools"]}).text == HELLO
    assert WEATHER["description"] in site.prompts[0]
    assert '"required": ["city"]' in site.prompts[0]


def _without(body, path):
    parent = body
    for step in path[:-1]:
        parent = parent[step]
    return with_value(body, path[:-1], {key: value for key, value in parent.items() if key != path[-1]})


@every_api
def test_null_is_accepted_for_every_field_that_may_be_left_out(api):
    """The members of maps and schemas are data, not fields."""
    body, data = FULL_REQUESTS[api], {"schema", "parameters", "input_schema", "logit_bias", "metadata"}
    fields = [path for path in places(body) if isinstance(path[-1], str) and not data & set(path[:-1])]
    refusals = (
        (path, serve_bytes(api, json.dumps(with_value(body, path, None)).encode(), dialect=None)) for path in fields
    )
    refused = [path for path, refusal in refusals if refusal]
    assert ("model",) in refused
    assert [path for path in refused if not serve_bytes(api, json.dumps(_without(body, path)).encode())] == []


@every_api
@pytest.mark.parametrize("format", FORMATS)
def test_the_requests_that_the_fuzzer_starts_from_are_served(api, format):
    assert serve_bytes(api, json.dumps(FULL_REQUESTS[api]).encode(), format, turn=2) is None
