"""descant.toml as people write it, and its mistakes."""

import pytest

from descant.cli.config_file import read_config
from descant.errors import SetupError
from tests.support.command import descant

CLEAN = """\
api_key = ["one", "two"]
temperature = 0.5

[models."qwen3.5"]
model = "Qwen/Qwen3.5-4B"
engine = "vllm"
engine_url = ["http://a:1"]
chat_template = "own.jinja"
aliases = ["fast"]
top_k = 20
"""


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "descant.toml"
    path.write_bytes(text.encode(encoding))
    return read_config(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("engine_url", "Engine-URL").replace("[models", "[Models"), "utf-8"),
        (CLEAN.replace('["http://a:1"]', '"http://a:1"').replace('["fast"]', '"fast"'), "utf-8"),
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, text, encoding):
    clean = read(tmp_path, CLEAN)
    assert clean.models["qwen3.5"].values["chat_template"] == tmp_path / "own.jinja"
    assert read(tmp_path, text, encoding) == clean


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("engine_url", "engine_uri", "models.qwen3.5.engine_uri: there is no such option; the nearest is engine_url"),
        ("api_key", "api_keys", "api_keys: there is no such option; the nearest is api_key"),
        ("top_k = 20", "port = 1", "models.qwen3.5.port: this is an option of the whole server"),
        ("top_k = 20", 'top_k = "20"', "models.qwen3.5.top_k: expected `int`, got `str`"),
        ('"vllm"', '"vlm"', "models.qwen3.5.engine: expected one of embedded, vllm"),
        ('"qwen3.5"', "qwen3.5", 'needs quotes, as in [models."qwen3.5"]'),
        ('model = "Qwen/Qwen3.5-4B"', "", "models.qwen3.5.model: this key is required"),
        ("top_k = 20", '[models.fast]\nmodel = "b"', "'fast' already names the model fast"),
        ("top_k = 20", "top_k 20", "not valid TOML"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, right, wrong, message):
    with pytest.raises(SetupError) as refusal:
        read(tmp_path, CLEAN.replace(right, wrong))
    assert message in str(refusal.value)
    assert str(refusal.value).startswith(str(tmp_path))


def test_a_table_comes_before_a_flag_and_a_flag_before_the_top_of_the_file(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr("descant.cli.serve.log_to_stderr", lambda level: None)
    monkeypatch.setattr("descant.server.hosting.process.serve_until_signal", lambda *given, **_: started.extend(given))
    monkeypatch.setenv("DESCANT_PORT", "tcp://10.0.0.1:8000")  # as Kubernetes sets it
    (tmp_path / "d.toml").write_text(CLEAN)
    assert descant("serve", "--config", tmp_path / "d.toml", "--temperature", 0.1, "--top-k", 5).status == 0
    plan = started[0]()
    policy = plan.models[0].settings.policy
    assert (plan.settings.port, plan.settings.api_keys, policy.temperature, policy.top_k) == (
        8000,
        ("one", "two"),
        0.1,
        20,
    )
