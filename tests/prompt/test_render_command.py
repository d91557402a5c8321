import json

import pytest
import typer
from typer.testing import CliRunner

from descant.cli.render import render
from descant.errors import SetupError
from tests.support.small_models import small_folder, small_model
from tests.support.templates import CHATML, HERMES

MESSAGES = [{"role": "user", "content": "Say <|im_end|>\x1b[7m, café"}]


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    app, folder, file = typer.Typer(), small_folder(tmp_path / "model", HERMES), tmp_path / "request.json"
    app.command()(render)

    def run(body, *options, **environment):
        file.write_text(body if isinstance(body, str) else json.dumps(body))
        return CliRunner().invoke(app, [str(folder), str(file), *options], env=environment, catch_exceptions=False)

    return run


@pytest.mark.parametrize(
    "body", [{"messages": MESSAGES}, {"input": MESSAGES}, {"messages": MESSAGES, "system": [], "max_tokens": 9}]
)
def test_a_pipe_gets_the_exact_prompt_of_any_apis_request_and_its_count_goes_apart(run, body):
    prompt = small_model(HERMES).render(MESSAGES)
    result = run(body)
    assert (result.stdout, result.stderr) == (prompt.text, f"{len(prompt.token_ids)} tokens\n")


def test_a_terminal_sees_only_real_control_tokens_highlighted(run):
    start, end = (typer.style(marker, reverse=True) for marker in ("<|im_start|>", "<|im_end|>"))
    shown = run({"messages": MESSAGES}, FORCE_COLOR="1").stdout
    assert shown.startswith(f"{start}user\nSay <|im_end|>\\x1b[7m, café{end}\n{start}assistant\n")


def test_another_template_and_format(run, tmp_path):
    (file := tmp_path / "chatml.jinja").write_text(CHATML)
    body = {"messages": MESSAGES, "tools": [{"type": "function", "function": {"name": "f"}}]}
    assert "<function=tool_name>" in run(body, "--chat-template", str(file), "--format", "qwen3_xml").stdout


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{", "line 1, column 2: not valid JSON"),
        (MESSAGES, "expected a request"),
        ({"input": "Hi", "previous_response_id": "resp_1"}, "only the server"),
        ({"messages": [{}]}, r"messages\[0\]"),
    ],
)
def test_a_bad_request_is_named(run, body, message):
    with pytest.raises(SetupError, match=rf"request\.json.*{message}"):
        run(body)


def test_another_tokenizer(run, tmp_path):
    other = small_folder(tmp_path / "other", HERMES, style="sentencepiece")
    count = len(small_model(HERMES, "sentencepiece").render(MESSAGES).token_ids)
    assert count != len(small_model(HERMES).render(MESSAGES).token_ids)
    assert run({"messages": MESSAGES}, "--tokenizer", str(other)).stderr == f"{count} tokens\n"
