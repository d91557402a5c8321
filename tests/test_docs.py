"""The examples in the README and the docs run, and print what their comments say."""

import re

import pytest

from tests.support.examples import ROOT, code_blocks, promised_output
from tests.support.fake_engines import FakeEngine
from tests.support.server import folder_of, model_of, request_for, server_process
from tests.support.turns import OSLO, harmony_call

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    (page, code) for page in (ROOT / "README.md", ROOT / "docs/library.md") for code in code_blocks(page, "python")
]


@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page.name for page, _ in EXAMPLES])
def test_a_python_example_prints_what_it_promises(page, code, capsys):
    exec(compile(code, page.name, "exec"), {})
    assert capsys.readouterr().out == promised_output(code) != ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(
        r"\]\(([^):#]+)[)#]", re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    ):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_readme_s_command_serves_a_model_behind_vllm():
    """With gpt-oss's vocabulary for the model, and a fake for vLLM."""
    (command,) = re.findall(r"^descant serve (.*)$", "".join(code_blocks(PAGES[0], "sh")), re.MULTILINE)
    model = model_of("harmony")
    with FakeEngine("vllm", model.tokens, model.encode, [harmony_call() + "<|call|>"]) as vllm:
        stand_ins = {"openai/gpt-oss-20b": folder_of("harmony"), "http://127.0.0.1:8001": vllm.url}
        with server_process(*(stand_ins.get(word, word) for word in command.split())) as server:
            (call,) = server.openai.responses.create(**request_for("responses")).output
    assert (call.name, call.arguments) == ("get_weather", OSLO)
