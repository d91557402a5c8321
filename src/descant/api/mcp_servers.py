"""The MCP servers of one request. It can have only those that the operator has named."""

import re
from collections.abc import Mapping

from descant.config import flag
from descant.core.conversation import JsonObject
from descant.core.intake import Intake
from descant.core.mcp import McpServer
from descant.errors import RequestError

MOST_SERVERS = 16

_LABEL = re.compile(r"[\w-]{1,64}", re.ASCII)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding")
# The names under which an operator can give a server for a hosted tool, by the start of that tool's type.
_STAND_INS = {"web_search": ("web_search", "browser"), "code_interpreter": ("python",), "code_execution": ("python",)}
_DOMAIN_LIMITS = ("filters", "allowed_domains", "blocked_domains")


class McpServers:
    def __init__(self, named: Mapping[str, str], intake: Intake) -> None:
        self.declared: dict[str, McpServer] = {}
        self._named = named
        self._intake = intake

    @property
    def are_allowed(self) -> bool:
        return bool(self._named)

    def add(self, server: McpServer, path: str, *, label_field: str, url_field: str) -> None:
        if not _LABEL.fullmatch(server.label):
            raise RequestError("expected up to 64 letters, digits, _ or -", param=f"{path}.{label_field}")
        if server.label in self.declared:
            raise RequestError("another MCP server has this name", param=f"{path}.{label_field}")
        if server.url not in self._named.values():
            problem = f"this server reaches only the MCP servers that it was started with ({flag('mcp_servers')})"
            raise RequestError(problem, param=f"{path}.{url_field}")
        if len(self.declared) == MOST_SERVERS:
            raise RequestError(f"a request can have at most {MOST_SERVERS} MCP servers", param=path)
        _check_headers(server.headers, path)
        self.declared[server.label] = server

    def add_stand_in(self, kind: str, declaration: JsonObject, path: str) -> bool:
        """Take the operator's server for a hosted tool, and say whether there is one."""
        label = self.stand_in_for(kind)
        if label is None:
            return False
        for name, value in declaration.items():
            if name in _DOMAIN_LIMITS and value:
                raise RequestError("this server cannot limit the domains of a search", param=f"{path}.{name}")
            if name not in ("type", "name", "cache_control") and value is not None:
                self._intake.ignore(f"{path}.{name}")
        server = McpServer(label, self._named[label])
        if self.declared.setdefault(label, server) != server:
            raise RequestError(f"an MCP server has the name {label}, which this tool needs", param=path)
        return True

    def stand_in_for(self, kind: str) -> str | None:
        labels = (label for start, names in _STAND_INS.items() if kind.startswith(start) for label in names)
        return next((label for label in labels if label in self._named), None)


def bearer(token: str | None) -> dict[str, str]:
    if not token:
        return {}
    return {"authorization": f"Bearer {token}"}


def _check_headers(headers: Mapping[str, str], path: str) -> None:
    """An HTTP library would refuse these too, but its message would quote the secret."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or name.lower() in _OWN_HEADERS:
            raise RequestError("a header has a name that cannot be sent", param=path)
        if not _HEADER_VALUE.fullmatch(value):
            raise RequestError(f"the header {name} must be printable ASCII, with no space around it", param=path)
