"""The tools that Anthropic defines and the client runs.

A request names only their type, because Claude is trained on them. Any other model must be shown a schema.
"""

from typing import NamedTuple

from descant.core.conversation import JsonObject


class Definition(NamedTuple):
    description: str
    parameters: JsonObject


def definition_of(kind: str) -> Definition | None:
    """Describe a tool by its type, such as `bash_20250124`. Give None for one that is not among these."""
    family, _, version = kind.rpartition("_")
    if family == "text_editor":
        return _text_editor(version)
    return {"bash": _BASH, "memory": _MEMORY}.get(family)


def _string(description: str) -> JsonObject:
    return {"type": "string", "description": description}


def _commands(names: list[str], arguments: JsonObject, required: list[str]) -> JsonObject:
    command = {"type": "string", "enum": names, "description": "What to do."}
    return {"type": "object", "properties": {"command": command} | arguments, "required": required}


_BASH = Definition(
    "Run a command in a bash shell. The shell keeps its folder and its variables from one call to the next.",
    {
        "type": "object",
        "properties": {
            "command": _string("The command to run. Required unless restart is true."),
            "restart": {"type": "boolean", "description": "Set it to true to start a new shell instead."},
        },
    },
)

_FILE_ARGUMENTS = {
    "view_range": {
        "type": "array",
        "items": {"type": "integer"},
        "description": "For view, optional: the first and the last line to show, counted from 1. -1 is the last line.",
    },
    "file_text": _string("For create: the whole content of the file."),
    "old_str": _string("For str_replace: the text to replace. It must occur in the file exactly once."),
    "new_str": _string("For str_replace: the text to put in its place."),
    "insert_line": {"type": "integer", "description": "For insert: the line after which to insert. 0 is the start."},
    "insert_text": _string("For insert: the text to insert."),
}

_MEMORY = Definition(
    "Keep notes in files under /memories, which outlast this conversation. View that folder before you start a task.",
    _commands(
        ["view", "create", "str_replace", "insert", "delete", "rename"],
        {
            "path": _string("The file or folder, starting with /memories. Required for all but rename."),
            **_FILE_ARGUMENTS,
            "old_path": _string("For rename: the present path."),
            "new_path": _string("For rename: the new path."),
        },
        required=["command"],
    ),
)


def _text_editor(version: str) -> Definition:
    commands = ["view", "create", "str_replace", "insert"]
    arguments = {"path": _string("The absolute path of the file or folder."), **_FILE_ARGUMENTS}
    if version < "20250429":
        commands.append("undo_edit")
    if version < "20250728":
        del arguments["insert_text"]
        arguments["new_str"] = _string("For str_replace: the text to put in its place. For insert: the text to insert.")
    description = "View a file with its line numbers, list a folder, create a file, or edit one."
    return Definition(description, _commands(commands, arguments, required=["command", "path"]))
