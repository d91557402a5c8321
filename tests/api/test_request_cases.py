"""The corpus's requests, each shaped after a public bug report, over a socket and on its real template."""

import gzip
import json
from contextlib import ExitStack
from functools import cache, reduce

import pytest
import zstandard

from descant.server import serving
from tests.support.corpus import CORPUS, corpus_lines, needs_corpus
from tests.support.server import Site, settings_for_tests
from tests.support.small_models import small_model

pytestmark = needs_corpus

COMPRESSORS = {"gzip": gzip.compress, "zstd": zstandard.compress}
CONTEXT_LENGTH = 262144


@pytest.fixture(scope="module")
def site_for():
    @cache
    def start(template):
        site = Site(small_model((CORPUS / "templates" / f"{template}.jinja").read_text("utf-8")), CONTEXT_LENGTH)
        site.url = stack.enter_context(serving(site.model, site, **settings_for_tests()))
        return site

    with ExitStack() as stack:
        yield start


def value_at(reply, path):
    return reduce(lambda node, step: node[int(step) if isinstance(node, list) else step], path.split("."), reply)


def check_prompt(prompts, expect):
    prompt = prompts[-1]
    assert [text for text in expect.get("prompt_has", ()) if text not in prompt] == [], prompt
    assert [text for text in expect.get("prompt_lacks", ()) if text in prompt] == [], prompt
    assert prompt.endswith(expect.get("prompt_ends", ""))
    rest = prompt
    for text in expect.get("prompt_in_order", ()):
        _, found, rest = rest.partition(text)
        assert found, prompt
    if expect.get("prompt_extends_first"):
        assert prompt.startswith(prompts[0])


def check_reply(answer, expect):
    for path, expected in expect.get("reply", {}).items():
        value = value_at(answer.json, path)
        if isinstance(expected, dict) and isinstance(value, str):
            value = json.loads(value)
        assert value == expected
    assert [text for text in expect.get("reply_has", ()) if text.encode() not in answer.body] == []
    assert [text for text in expect.get("reply_lacks", ()) if text.encode() in answer.body] == []


@pytest.mark.parametrize("case", corpus_lines("cases/requests.jsonl"), ids=lambda case: case["name"])
def test_a_reported_request_is_served_or_refused_as_it_should_be(site_for, case):
    site = site_for(case["template"]).play(case["output"])
    expect = case["expect"]
    if "first" in case:
        site.post(case["api"], case["first"])
    data = json.dumps(case["body"]).encode()
    headers = {}
    if "encoding" in case:
        data = COMPRESSORS[case["encoding"]](data)
        headers["content-encoding"] = case["encoding"]

    answer = site.post(case["api"], data, headers)

    allowed = expect["status"] if isinstance(expect["status"], list) else [expect["status"]]
    assert answer.status in allowed, answer.body
    if answer.status == 200:
        check_prompt(site.prompts, expect)
        check_reply(answer, expect)
        assert site.engine.requests[-1].sampling.max_tokens < expect.get("engine_max_tokens_below", CONTEXT_LENGTH)
        # A replayed script gets no grammar. The same schema is what the prompt shows and the answer is held to.
        assert [text for text in expect.get("engine_has", ()) if text not in site.prompts[-1]] == []
