"""The tools that OpenAI defines and the client runs: how a model is shown each, and how its items read.

Each has a kind of item of its own, in which one field holds what the model writes as a function's arguments. Reading
an item back gives the very arguments that made it, so that the history cache knows the turn again.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from descant.core.conversation import JsonObject, Tool
from descant.core.intake import Wire


class ClientTool(NamedTuple):
    tool: Tool
    id_prefix: str
    field: str  # of its call's item
    to_field: Callable[[JsonObject], JsonObject]
    to_arguments: Callable[[JsonObject], JsonObject]

    @property
    def item_type(self) -> str:
        return f"{self.tool.name}_call"


def _strict(name: str, description: str, required: list[str], **properties: JsonObject) -> Tool:
    """The SDKs hold these items to their types, so the model is held to the schema."""
    parameters = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return Tool(name, description, parameters, strict=True)


def _typed(kind: str, description: str) -> JsonObject:
    return {"type": kind, "description": description}


def _strings(description: str) -> JsonObject:
    return {"type": "array", "items": {"type": "string"}, "description": description}


def _shell_action(arguments: JsonObject) -> JsonObject:
    return {"timeout_ms": None, "max_output_length": None} | arguments


def _without_nulls(action: JsonObject) -> JsonObject:
    return {key: value for key, value in action.items() if value is not None}


def _exec_action(arguments: JsonObject) -> JsonObject:
    return {"type": "exec", "env": {}} | arguments


def _exec_arguments(action: JsonObject) -> JsonObject:
    return {key: value for key, value in _without_nulls(action).items() if key != "type" and value != {}}


def _patch_operation(arguments: JsonObject) -> JsonObject:
    if arguments.get("type") == "delete_file":
        return {key: value for key, value in arguments.items() if key != "diff"}
    return arguments


def _patch_arguments(operation: JsonObject) -> JsonObject:
    return operation | {"diff": operation.get("diff") or ""}


_SHELL = _strict(
    "shell",
    "Run shell commands on the user's machine, one after another, and get their output.",
    ["commands"],
    commands=_strings("The commands. Each is a whole command line."),
    timeout_ms=_typed("integer", "How many milliseconds the commands may take."),
    max_output_length=_typed("integer", "How many characters of each command's output to return."),
)
_LOCAL_SHELL = _strict(
    "local_shell",
    "Run a program on the user's machine, and get its output.",
    ["command"],
    command=_strings('The program and its arguments, such as ["bash", "-lc", "ls -a"].'),
    working_directory=_typed("string", "The folder to run it in."),
    timeout_ms=_typed("integer", "How many milliseconds it may take."),
)
_APPLY_PATCH = _strict(
    "apply_patch",
    "Create, change or delete one file.",
    ["type", "path", "diff"],
    type={"type": "string", "enum": ["create_file", "update_file", "delete_file"], "description": "What to do."},
    path=_typed("string", "The file's path."),
    diff=_typed(
        "string",
        "For create_file, every line of the file with + before it. For update_file, hunks without line numbers or file "
        "names: a line with @@, and then lines that start with a space (unchanged), - (removed) or + (added). Give "
        "about three unchanged lines on each side of a change. For delete_file, an empty string.",
    ),
)
_SEARCH = Tool(
    "tool_search",
    "Search for further tools, which you can then call.",
    {"type": "object", "properties": {"query": _typed("string", "What the tool should do.")}, "required": ["query"]},
    whole=True,
)

CLIENT_TOOLS = {
    "shell": ClientTool(_SHELL, "sh_", "action", _shell_action, _without_nulls),
    "local_shell": ClientTool(_LOCAL_SHELL, "lsh_", "action", _exec_action, _exec_arguments),
    "apply_patch": ClientTool(_APPLY_PATCH, "apc_", "operation", _patch_operation, _patch_arguments),
    "tool_search": ClientTool(_SEARCH, "tsc_", "arguments", dict, dict),
}


class _Outcome(Wire):
    type: str = "exit"
    exit_code: int | None = None


class CommandOutput(Wire):
    """What one of a shell call's commands gave."""

    stdout: str = ""
    stderr: str = ""
    outcome: _Outcome | None = None
    harmless: ClassVar = ("created_by",)

    def as_text(self) -> str:
        outcome = self.outcome or _Outcome()
        lines = [f"Exit code: {outcome.exit_code}"]
        if outcome.type == "timeout":
            lines = ["The command timed out."]
        if self.stdout:
            lines += ["stdout:", self.stdout]
        if self.stderr:
            lines += ["stderr:", self.stderr]
        return "\n".join(lines)
