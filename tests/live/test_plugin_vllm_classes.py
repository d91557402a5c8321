"""The plug-in against vLLM's own classes, for what a script in place of the core cannot show. No server is started."""

import json

import pytest

from tests.live.scripted import run_in_engines_python
from tests.support.server import folder_of

pytestmark = pytest.mark.live

_CODE = """
import json, os, sys
from argparse import Namespace
from transformers import AutoTokenizer
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser import ParserManager
from vllm.plugins import load_general_plugins
from vllm.v1.structured_output import TokenIdsView

def refusal(work):
    try:
        work()
    except Exception as error:
        return str(error)

load_general_plugins()
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
ParserManager.get_parser("hermes", "qwen3", True, tokenizer=tokenizer)
found = {"loaded unasked": "descant.model" in sys.modules}

reasoner = ParserManager.get_reasoning_parser("descant")(tokenizer=tokenizer)
ids = tokenizer.encode("assistant\\n<think>\\nOne, two.\\n</think>")
views = [TokenIdsView(ids[:end], ()) for end in range(3, len(ids) + 1)]
found["ended"] = [reasoner.is_reasoning_end_streaming(view, ()) for view in views]

begun = {"type": "message", "role": "assistant", "status": "in_progress", "content": "It is"}
parser = ParserManager.get_parser("descant", "descant", True, tokenizer=tokenizer)(tokenizer)
parser.set_prompt_token_ids(tokenizer.encode("assistant\\nIt is"))
found["continued"] = parser.parse(" mild.", ResponsesRequest(input=[begun]), True, tokenizer.encode(" mild."))

found["mixed"] = refusal(lambda: ParserManager.get_parser("descant", "qwen3", True, tokenizer=tokenizer))
found["template"] = refusal(lambda: ParserManager.get_parser("hf", "hf", True, tokenizer=tokenizer))

from descant.plugins.vllm.setup import settings_beside
arguments = Namespace(host="0.0.0.0", port=8000, api_key=None)
found["keyless"] = refusal(lambda: settings_beside(arguments))
os.environ["VLLM_API_KEY"] = "theirs"
found["keys"] = settings_beside(arguments).api_keys
os.environ["DESCANT_API_KEY"] = "ours"
found["own key"] = refusal(lambda: settings_beside(arguments))
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found():
    """vLLM's import is slow, so one process finds out everything."""
    done = run_in_engines_python("vllm", _CODE, folder_of("qwen3_xml"))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_other_parsers_load_nothing_of_descant_s(found):
    assert found["loaded unasked"] is False


def test_the_core_learns_of_the_reasoning_s_end_at_its_last_token(found):
    *before, last = found["ended"]
    assert (any(before), last) == (False, True)


def test_a_continued_answer_keeps_its_first_space(found):
    assert found["continued"] == [None, " mild.", None]


def test_another_parser_beside_descant_s_is_refused(found):
    assert "cannot be combined" in found["mixed"]


def test_vllm_still_checks_its_own_parsers_of_response_templates(found):
    assert "requires `response_template` metadata" in found["template"]


def test_a_server_for_other_machines_needs_no_key(found):
    assert found["keyless"] is None


def test_the_keys_are_vllm_s_alone(found):
    assert found["keys"] == ["theirs"]
    assert "--api-key" in found["own key"]
