"""The tools of one request, as its history leaves them.

A *deferred* tool is kept out of the prompt until a message loads it. That message then declares the tool in its own
text. The list at the start of the prompt stays as it was, and so the engine's cache of all that follows stays valid.
"""

import json
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from descant.core.content import Content
from descant.core.conversation import Tool
from descant.errors import RequestError

# One short item can load or withdraw many long tools, so without a bound a small request could take gigabytes.
_MOST_WORK = 4 << 20  # characters written, and tools looked at


class Shelf:
    def __init__(self) -> None:
        self._offered: dict[str, Tool] = {}
        self._deferred: dict[str, Tool] = {}
        self._work = 0

    @property
    def tools(self) -> tuple[Tool, ...]:
        offered = self._offered.values()
        if all(tool.loaded for tool in offered):  # templates explain how to call a tool only beside a list of them
            return tuple(replace(tool, loaded=False) for tool in offered)
        return tuple(offered)

    def declare(self, tool: Tool, *, deferred: bool = False) -> None:
        """Take one of the request's own tools. Two different ones of one name are refused: a call could mean either."""
        known = self.find(tool.name)
        if known is not None and known != tool:
            raise RequestError(f"two different tools are named {tool.name!r}", param="tools")
        if deferred:
            self._deferred[tool.name] = tool
        else:
            self._offered[tool.name] = tool

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise RequestError("the conversation loads and withdraws too many tools", param="tools")

    def find(self, name: str) -> Tool | None:
        return self._offered.get(name) or self._deferred.get(name)

    def show(self, names: Iterable[str]) -> None:
        """List these tools in the prompt, if they are deferred and no message has loaded them."""
        for name in names:
            if name in self._deferred:
                self._offered.setdefault(name, self._deferred[name])

    def load(self, tools: Sequence[Tool]) -> Content:
        """Let the model call these tools from here on, and give the text that tells it so."""
        if not tools:
            return Content("No tool was found.")
        lines = ["You can now call these tools too, in the same way as any other:"]
        for tool in tools:
            is_listed = tool.name in self._offered and not self._offered[tool.name].loaded
            self._offered[tool.name] = replace(tool, loaded=not is_listed, withdrawn=False)
            lines.append(json.dumps(tool.as_chat()["function"], ensure_ascii=False))
            self.spend(len(lines[-1]))
        return Content("\n".join(lines))

    def list_loaded(self) -> None:
        """List the loaded tools at the start of the prompt, since the messages that declared them are gone."""
        self.spend(len(self._offered))
        self._offered = {name: replace(tool, loaded=False) for name, tool in self._offered.items()}

    def withdraw(self, names: Sequence[str]) -> Content:
        """Stop the model from calling these tools, and give the text that tells it so."""
        for name in names:
            self.spend(len(name) + 1)
            if name in self._offered:
                self._offered[name] = replace(self._offered[name], withdrawn=True)
        return Content(f"You can no longer call these tools: {', '.join(names)}.")
