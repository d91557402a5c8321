"""The engines' versions that the plug-ins are written for. Their inner interfaces change with most releases."""

from importlib.metadata import version

from descant.errors import SetupError

SUPPORTED = {"vllm": "0.35", "sglang": "1.0"}


def check_version(engine: str) -> None:
    installed = version(engine)
    supported = SUPPORTED[engine]
    if not installed.startswith(f"{supported}."):
        raise SetupError(
            f"Descant's plug-in needs {engine} {supported}.x, but this is {installed}. Install that version, or leave "
            f"out the plug-in and put Descant in front of the engine: descant serve MODEL --engine {engine}"
        )
