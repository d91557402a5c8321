"""What the engines load at every start. Here a folder of metadata stands for an installed engine."""

import os
import pkgutil
import subprocess
import sys
import tomllib

import pytest

from descant.errors import SetupError
from descant.plugins import sglang, vllm
from descant.plugins.versions import check_version
from descant.plugins.vllm import selecting
from tests.support.examples import ROOT

ENTRY_POINTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(engine, version):
        folder = tmp_path / f"{engine}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {engine}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    monkeypatch.delenv("VLLM_PLUGINS", raising=False)
    monkeypatch.delenv("SGLANG_PLUGINS", raising=False)
    monkeypatch.setattr(sys, "argv", ["serve", "--tool-call-parser", "hermes"])
    return install


def test_every_entry_point_leads_somewhere():
    assert all(callable(pkgutil.resolve_name(name)) for group in ENTRY_POINTS.values() for name in group.values())


def test_an_engine_that_does_not_name_descant_loads_none_of_its_server():
    code = (
        "import sys; from descant.plugins import sglang, vllm; vllm.register(); sglang.register(); vllm.Endpoints();"
        "print(*{'jinja2', 'tokenizers', 'starlette', 'descant.model'} & set(sys.modules))"
    )
    variables = os.environ | {"VLLM_PLUGINS": "other", "SGLANG_PLUGINS": "other"}
    assert subprocess.check_output([sys.executable, "-c", code], env=variables, text=True).strip() == ""


@pytest.mark.parametrize(("version", "works"), [("0.35.0", True), ("0.35.2+cpu", True), ("0.350.0", False)])
def test_a_version_is_judged_by_its_first_two_numbers(install, version, works):
    install("vllm", version)
    if works:
        assert check_version("vllm") is None
    else:
        with pytest.raises(SetupError):
            check_version("vllm")


def test_another_vllm_is_refused_only_once_descant_is_named(install, monkeypatch):
    install("vllm", "0.36.1")
    refusal = r"needs vllm 0\.35\.x, but this is 0\.36\.1.*descant serve"
    vllm.register()
    with pytest.raises(SetupError, match=refusal):
        vllm.Endpoints().attach_router(None)
    with pytest.raises(SetupError, match=refusal):
        _ = selecting.ToolParser
    monkeypatch.setenv("VLLM_PLUGINS", "other,descant")
    with pytest.raises(SetupError, match=refusal):
        vllm.register()


@pytest.mark.parametrize(
    ("arguments", "variable"),
    [(["--reasoning-parser", "descant"], ""), (["--tool-call-parser=descant"], ""), ([], "other, descant")],
)
def test_another_sglang_is_refused_only_once_descant_is_named(install, monkeypatch, arguments, variable):
    install("sglang", "1.1.0")
    sglang.register()
    sys.argv += arguments
    monkeypatch.setenv("SGLANG_PLUGINS", variable)
    with pytest.raises(SetupError, match=r"needs sglang 1\.0\.x, but this is 1\.1\.0"):
        sglang.register()
