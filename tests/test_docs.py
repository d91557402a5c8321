"""The examples in the README and the docs run and print what they promise, and the pages' links lead somewhere."""

import re

import pytest
from starlette.testclient import TestClient

from descant import Model
from descant.server import serving
from descant.testing import ReplayEngine
from tests.engines.driving import SMOLLM2
from tests.support.examples import ROOT, code_blocks, promised_output
from tests.support.fake_engines import FakeEngine
from tests.support.server import folder_of, model_of, request_for, server_process
from tests.support.turns import OSLO, harmony_call, hermes_call

README = ROOT / "README.md"
LIBRARY = ROOT / "docs/library.md"
TRAINING = ROOT / "docs/training.md"
TUTORIAL = ROOT / "docs/tutorial.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))

APPLICATIONS = [code for code in code_blocks(LIBRARY, "python") if "create_app" in code]
EXAMPLES = [
    (page, code)
    for page in (README, LIBRARY, TRAINING)
    for code in code_blocks(page, "python")
    if code not in APPLICATIONS
]


def outside_code_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)$", outside_code_blocks(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page.name for page, _ in EXAMPLES])
def test_a_python_example_prints_what_it_promises(page, code, capsys):
    exec(compile(code, page.name, "exec"), {})
    assert capsys.readouterr().out == promised_output(code) != ""


@pytest.mark.parametrize(
    ("code", "base"), list(zip(APPLICATIONS, ["/v1", "/llm/v1"], strict=True)), ids=["alone", "mounted"]
)
def test_an_example_application_serves_a_reply(code, base, tmp_path, monkeypatch):
    """With a fake for vLLM."""
    monkeypatch.chdir(tmp_path)
    model = Model.load(SMOLLM2)
    with FakeEngine("vllm", model.tokens, model.encode, ["Hello.<|im_end|>"]) as vllm:
        names = {}
        exec(code.replace("http://127.0.0.1:8001", vllm.url), names)
        with TestClient(names["app"]) as client:
            assert names["engine"].ready  # before any request, so its lifespan has run
            answer = client.post(f"{base}/chat/completions", json=request_for("chat"))
    assert answer.json()["choices"][0]["message"]["content"] == "Hello."
    assert not names["engine"].ready


def test_the_tutorial_s_script_runs_the_tool_and_sends_its_result(capsys):
    (code,) = code_blocks(TUTORIAL, "python")
    model = model_of("hermes")
    engine = ReplayEngine([hermes_call(), "It rains."])
    with serving(model, engine) as url:
        names = {}
        exec(code.replace("http://127.0.0.1:8000", url), names)
        names["client"].close()
    assert capsys.readouterr().out == f"call: get_weather {OSLO}\nanswer: It rains.\n"
    (result,) = [block.strip() for block in code_blocks(TUTORIAL, "text") if block.startswith("{")]
    assert result in model.tokens.decode(engine.requests[1].prompt_ids)


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", outside_code_blocks(page))
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            assert anchor in anchors_of(target), path


@pytest.mark.parametrize(
    ("index", "folder"), [(README, "docs/"), (ROOT / "docs/README.md", "")], ids=["readme", "index"]
)
def test_every_page_is_listed(index, folder):
    text = index.read_text(encoding="utf-8")
    assert [page.name for page in MANUAL if page != index and f"({folder}{page.name}" not in text] == []


def test_the_readme_s_command_serves_a_model_behind_vllm():
    """With gpt-oss's vocabulary for the model, and a fake for vLLM."""
    (command,) = re.findall(r"^descant serve (.*)$", "".join(code_blocks(README, "sh")), re.MULTILINE)
    model = model_of("harmony")
    with FakeEngine("vllm", model.tokens, model.encode, [harmony_call() + "<|call|>"]) as vllm:
        stand_ins = {"openai/gpt-oss-20b": folder_of("harmony"), "http://127.0.0.1:8001": vllm.url}
        with server_process(*(stand_ins.get(word, word) for word in command.split())) as server:
            (call,) = server.openai.responses.create(**request_for("responses")).output
    assert (call.name, call.arguments) == ("get_weather", OSLO)
