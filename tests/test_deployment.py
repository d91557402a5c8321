"""The files in deploy/ and their page use only options that `descant serve` has, and agree with its defaults."""

import re
import shlex
import tomllib

import pytest
import yaml
from typer.main import get_command

from descant.cli.app import app
from descant.cli.config_file import read_config
from descant.config import Limits, Settings
from tests.support.examples import ROOT, code_blocks

PAGE = ROOT / "docs/deployment.md"
TEXTS = {path.name: path.read_text(encoding="utf-8") for path in [*(ROOT / "deploy").iterdir(), PAGE]}


def found(pattern, name):
    (match,) = re.findall(pattern, TEXTS[name], re.MULTILINE)
    return match


PARAMETERS = get_command(app).commands["serve"].params
FLAGS = {flag for parameter in PARAMETERS for flag in parameter.opts}
NAMES = {parameter.name for parameter in PARAMETERS}

COMPOSED = yaml.safe_load(TEXTS["compose.yaml"])["services"]["descant"]
CONFIG_MAP, DEPLOYMENT, _ = yaml.safe_load_all(TEXTS["kubernetes.yaml"])
POD = DEPLOYMENT["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]

COMMANDS = {
    "Dockerfile": yaml.safe_load(found(r"^CMD (.*)", "Dockerfile")),
    "compose.yaml": COMPOSED["command"],
    "kubernetes.yaml": CONTAINER["args"],
    "descant.service": shlex.split(found(r"^ExecStart=\S+ (.*)", "descant.service")),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_only_real_flags(name):
    command, *words = COMMANDS[name]
    flags = {word for word in words if word.startswith("-")}
    assert command == "serve"
    assert flags
    assert flags <= FLAGS


def test_every_variable_sets_an_option():
    names = {name.lower() for text in TEXTS.values() for name in re.findall(r"\bDESCANT_(\w+)", text)}
    assert names
    assert names <= NAMES


@pytest.mark.parametrize("text", [CONFIG_MAP["data"]["descant.toml"], *code_blocks(PAGE, "toml")], ids=["map", "page"])
def test_the_server_can_read_a_configuration_file(text, tmp_path):
    path = tmp_path / "descant.toml"
    path.write_text(text, encoding="utf-8")
    assert list(read_config(path).models) == ["qwen"]


def test_the_image_installs_real_extras():
    """pip only warns of an extra that does not exist."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = found(r'pip install .*"\.\[(.*)\]"', "Dockerfile").split(",")
    assert set(extras) <= set(project["optional-dependencies"])


def test_the_containers_expect_the_default_port():
    ports = {
        found(r"^EXPOSE (\d+)", "Dockerfile"),
        found(r"^HEALTHCHECK .*'127.0.0.1', (\d+)", "Dockerfile"),
        COMPOSED["ports"][0].rpartition(":")[2],
        CONTAINER["ports"][0]["containerPort"],
    }
    assert set(map(int, ports)) == {Settings().port}


def test_nothing_kills_the_server_while_replies_may_still_finish():
    _, pause = CONTAINER["lifecycle"]["preStop"]["exec"]["command"]
    seconds = [
        int(COMPOSED["stop_grace_period"].removesuffix("s")),
        POD["terminationGracePeriodSeconds"] - int(pause),
        int(found(r"^TimeoutStopSec=(\d+)", "descant.service")),
    ]
    assert min(seconds) > Limits().drain_timeout
