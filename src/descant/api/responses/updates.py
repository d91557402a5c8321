"""`configuration_update` items, which change a conversation's settings from their place in it onwards."""

from descant.api import fields
from descant.api.responses.tools import Toolbox
from descant.core.content import Content, joined
from descant.core.conversation import JsonObject, Tool
from descant.core.intake import Intake, Wire
from descant.core.validate import Objects


class _Reasoning(Wire):
    effort: fields.Effort | None = None


class _Text(Wire):
    format: JsonObject | None = None


class _Entry(Wire):
    definition: JsonObject | None = None
    reference: JsonObject | None = None


class _ToolUpdate(Wire):
    add: list[_Entry] | None = None
    remove: Objects | None = None
    replace: list[_Entry] | None = None


class _Update(Wire):
    reasoning: _Reasoning | None = None
    text: _Text | None = None
    tools: _ToolUpdate | None = None


class Updates:
    """The latest value of each setting, where an item has set one."""

    def __init__(self, toolbox: Toolbox, intake: Intake) -> None:
        self.effort: fields.Effort | None = None
        self.format: JsonObject | None = None
        self._toolbox = toolbox
        self._intake = intake

    def apply(self, item: JsonObject, path: str) -> Content:
        """Read an item, and give the text that tells the model of its changed tools, if there are any."""
        update = self._intake.read(item, _Update, path)
        if update.reasoning:
            self.effort = update.reasoning.effort or self.effort
        if update.text:
            self.format = update.text.format or self.format
        if update.tools is None:
            return Content()
        return self._change_tools(update.tools, f"{path}.tools")

    def _change_tools(self, update: _ToolUpdate, path: str) -> Content:
        shelf = self._toolbox.shelf
        added = self._tools_of(update.add or [], f"{path}.add")
        removed = []
        for index, reference in enumerate(update.remove or ()):
            removed += self._toolbox.names_of(reference, f"{path}.remove[{index}]")
        if update.replace is not None:
            added += self._tools_of(update.replace, f"{path}.replace")
            kept = {tool.name for tool in added}
            offered = shelf.tools
            shelf.spend(len(offered))
            removed += [tool.name for tool in offered if tool.name not in kept and not tool.withdrawn]
        notes = []
        if removed:
            notes.append(shelf.withdraw(removed))
        if added:
            notes.append(shelf.load(added))
        return joined(notes)

    def _tools_of(self, entries: list[_Entry], path: str) -> list[Tool]:
        tools: list[Tool] = []
        for index, entry in enumerate(entries):
            if entry.definition is not None:
                tools += self._toolbox.read([entry.definition], f"{path}[{index}].definition")
            if entry.reference is not None:
                names = self._toolbox.names_of(entry.reference, f"{path}[{index}].reference")
                found = [tool for tool in map(self._toolbox.shelf.find, names) if tool]
                if not found:
                    self._intake.ignore(f"{path}[{index}].reference")
                tools += found
        return tools
