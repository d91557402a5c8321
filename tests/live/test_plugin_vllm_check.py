"""`descant check` on a live vLLM with Granite: alone, with Descant's parser, and with all of Descant.

The reports are kept in the engines' folder. vLLM alone is only the baseline, so any count of faults passes.
"""

import json
from collections import Counter

import pytest

from tests.live.engines import Setup, installed, running
from tests.support.command import descant
from tests.support.granite import GRANITE, tool_loop
from tests.support.server import Client, request_for

pytestmark = pytest.mark.live

_SEVERAL_TOKENS_A_STEP = "--stream-interval=3"


def granite(*options, **variables):
    return Setup("vllm", GRANITE, "structural_tag", (_SEVERAL_TOKENS_A_STEP, *options), tuple(variables.items()))


def verdicts(name, url, *options):
    result = descant("check", url, "--max-tokens", 160, "--timeout", 600, "--json", *options)
    (installed() / f"{name}-check.json").write_text(result.out)
    return Counter(each["verdict"] for each in json.loads(result.out)["results"])


def test_the_plug_in_has_no_fault(tmp_path):
    setup = granite("--reasoning-parser=deepseek_r1", VLLM_PLUGINS="descant", XDG_STATE_HOME=str(tmp_path))
    with running("vllm-plugin", setup) as url:
        counts = verdicts("vllm-plugin", url)
        assert counts["fault"] == 0 < counts["pass"], counts
        tool_loop(url, "responses")

        body = request_for("chat", "Say hello.", tools=(), temperature=0, max_tokens=4, logprobs=True, top_logprobs=2)
        choice = Client(url).post("chat", body).json["choices"][0]
        entries = choice["logprobs"]["content"]
        assert "".join(entry["token"] for entry in entries) == choice["message"]["content"]
        assert all(entry["logprob"] == entry["top_logprobs"][0]["logprob"] < 0 for entry in entries)


def test_the_parser_alone_completes_a_tool_loop():
    setup = granite("--enable-auto-tool-choice", "--tool-call-parser=descant", "--reasoning-parser=descant")
    with running("vllm-parser", setup) as url:
        counts = verdicts("vllm-parser", url, "--api=chat")
        assert counts["fault"] == 0 < counts["pass"], counts
        tool_loop(url, "chat")


def test_vllm_alone_is_checked_for_comparison():
    with running("vllm-alone", granite("--enable-auto-tool-choice", "--tool-call-parser=granite4")) as url:
        assert verdicts("vllm-alone", url)["pass"]
