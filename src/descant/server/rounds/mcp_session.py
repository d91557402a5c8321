"""A connection to one MCP server, through the official SDK. It sends nothing to any other address."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from descant.core.events import McpCallEnd
from descant.core.mcp import McpServer, McpTool
from descant.core.surrogates import without_lone_escapes
from descant.errors import McpError

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
MOST_CHARACTERS = 65536  # of a result

_MOST_BYTES = 16 << 20  # of one answer on the wire
_MOST_PAGES = 100

# These log URLs and whole messages, either of which can hold a secret.
for _name in ("mcp.client", "httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class McpSession:
    """It connects when it is first used. The SDK's client must be entered and left in one task, so it has its own."""

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._transport = _Fenced(server.url)
        self._holding: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None

    async def list_tools(self) -> list[McpTool]:
        try:
            return await self._use(_list_tools)
        except Exception as error:
            problem = f"the MCP server {self._server.label} did not list its tools: {self._cause(error)}"
            raise McpError(problem) from None

    async def call(self, name: str, arguments: str, most_characters: int) -> McpCallEnd:
        """Whatever goes wrong is a result, which the model can act on."""
        try:
            values = json.loads(without_lone_escapes(arguments))
            result = await self._use(lambda client: client.call_tool(name, values))
        except Exception as error:
            return McpCallEnd(_shortened(self._cause(error), most_characters), failed=True)
        return McpCallEnd(_shortened(_as_text(result), most_characters), failed=result.is_error)

    def close(self) -> None:
        if self._holding:
            self._holding.cancel()

    async def _use(self, work: Callable[[Client], Awaitable[T]]) -> T:
        if self._holding is None or self._client is None or self._holding.done():
            self._transport = _Fenced(self._server.url)
            self._client = asyncio.get_running_loop().create_future()
            self._holding = asyncio.create_task(self._hold(self._client))
        self._transport.fault = ""
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await work(await asyncio.shield(self._client))

    async def _hold(self, connected: asyncio.Future[Client]) -> None:
        headers = {**self._server.headers, "accept-encoding": "identity"}
        http = httpx2.AsyncClient(headers=headers, transport=self._transport, timeout=None, trust_env=False)
        streams = streamable_http_client(self._server.url, http_client=http, max_sse_event_size=_MOST_BYTES)
        try:
            async with http, Client(streams, cache=None, validate_tool_results=False) as client:
                connected.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not connected.done():
                connected.set_exception(error)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"it did not answer in {PATIENCE_SECONDS:g} seconds"
        if self._transport.fault:
            return self._transport.fault
        if isinstance(error, MCPError):
            return error.message
        return "the connection to it failed"


class _Fenced(httpx2.AsyncHTTPTransport):
    """Every request of the SDK passes here, whether it follows a redirect or not. `fault` is the latest failure."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.fault = ""
        self._url = _without_last_slash(httpx2.URL(url))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if _without_last_slash(request.url) != self._url:
            raise self.refusal("it redirects to another address")
        response = await super().handle_async_request(request)
        if request.method == "POST":
            self.fault = f"it answered with HTTP {response.status_code}" if _is_failure(response) else ""
        if response.headers.get("content-encoding", "identity") != "identity":
            await response.aclose()
            raise self.refusal("it compresses its answers unasked")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream, self)
        return response

    def refusal(self, cause: str) -> httpx2.TransportError:
        self.fault = cause
        return httpx2.TransportError(cause)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, transport: _Fenced) -> None:
        self._stream = stream
        self._transport = transport

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            size += len(piece)
            if size > _MOST_BYTES:
                raise self._transport.refusal(f"its answer is over {_MOST_BYTES} bytes")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()


def _is_failure(response: httpx2.Response) -> bool:
    """A 400 carries an error of the protocol, which says more than its status."""
    return response.status_code >= 300 and response.status_code != 400


def _without_last_slash(url: httpx2.URL) -> httpx2.URL:
    return url.copy_with(path=url.path.rstrip("/"))


async def _list_tools(client: Client) -> list[McpTool]:
    tools = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            tools.append(McpTool(tool.name, tool.description or "", tool.input_schema, read_only))
        cursor = page.next_cursor
        if not cursor:
            return tools
    raise MCPError(types.INTERNAL_ERROR, f"its list has more than {_MOST_PAGES} pages")


def _as_text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_part_as_text, result.content))


def _part_as_text(part: types.ContentBlock) -> str:
    if isinstance(part, types.TextContent):
        return part.text
    if isinstance(part, types.EmbeddedResource) and isinstance(part.resource, types.TextResourceContents):
        return part.resource.text
    if isinstance(part, types.ResourceLink):
        return f"[a link to {part.uri}]"
    return f"[{part.type} omitted]"


def _shortened(text: str, most_characters: int) -> str:
    most = min(most_characters, MOST_CHARACTERS)
    if len(text) <= most:
        return text
    return f"{text[:most]}\n[The result was cut here. It has {len(text)} characters.]"
