"""HTTP to one engine server."""

import asyncio
import contextlib
import errno
import os
import ssl
from collections.abc import Mapping
from time import monotonic
from typing import TypeVar
from urllib.parse import quote, urlsplit
from weakref import WeakSet

import msgspec

from descant.config import flag
from descant.engines.http.failures import BusyError, StalledError, UnavailableError, is_passing
from descant.engines.http.spares import Spare, Spares
from descant.engines.http.transfer import Pieces, Transfer
from descant.errors import SetupError

T = TypeVar("T")

_CONNECT_SECONDS = 10
_ASK_SECONDS = 15
_RACE_SECONDS = 1
_ANSWER_BYTES = 64 << 20
_PORTS = {"http": 80, "https": 443}


class MissingRouteError(SetupError):
    pass


class TooManyFilesError(BusyError):
    status = 503
    code = "too_many_open_files"

    def __init__(self) -> None:
        super().__init__("Descant has reached its limit on open files, and cannot open a connection to the engine")


class _InsecureError(UnavailableError):
    pass


class _ClosedError(UnavailableError):
    pass


class _Version(msgspec.Struct):
    version: str


class Client:
    def __init__(self, url: str, api_key: str | None) -> None:
        self.key = api_key
        self._transfers: WeakSet[Transfer] = WeakSet()
        self._spares = Spares()
        self.point_at(url)

    def point_at(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            if "@" in parts.netloc or parts.query:
                raise SetupError("an engine URL may hold no user, password or query; give the engine's key separately")
            self._host = parts.hostname or ""
            self._port = parts.port or _PORTS[parts.scheme]
            authority = parts.netloc.lower().encode("idna").decode()
            if not self._host or " " in authority:
                raise ValueError("no host")
        except (ValueError, KeyError):
            shown = url.rpartition("@")[2].partition("?")[0]
            raise SetupError(f"an engine URL looks like http://127.0.0.1:8000; got {shown!r}") from None
        self._prefix = quote(parts.path.rstrip("/").removesuffix("/v1"), safe="/%:@+,=")
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self.url = f"{parts.scheme}://{authority}{self._prefix}"
        # A compressing proxy would hold tokens back.
        self._headers = f"Host: {authority}\r\nUser-Agent: descant\r\nAccept-Encoding: identity\r\n"
        if self.key:
            self._headers += f"Authorization: Bearer {self.key}\r\n"

    async def ask(self, path: str, shape: type[T], body: object = None) -> T:
        """Make one short request while setting up: a GET, or a POST of `body`."""
        encoded = None if body is None else [msgspec.json.encode(body)]
        try:
            transfer = await self.send(path, encoded, _ASK_SECONDS)
        except _InsecureError as error:
            raise SetupError(f"{self.url}: {error}") from None
        with contextlib.closing(transfer):
            self._check(path, transfer.status)
            content = await transfer.read_all(_ANSWER_BYTES)
        try:
            return msgspec.json.decode(content, type=shape)
        except (ValueError, RecursionError):
            raise SetupError(f"{self.url}{path} gave an unexpected answer; is {flag('engine')} right?") from None

    async def ask_if_offered(self, path: str, shape: type[T]) -> T | None:
        """GET something that a proxy may well hide, or that only an administrator may read."""
        try:
            return await self.ask(path, shape)
        except SetupError:
            return None

    async def version(self, path: str) -> str | None:
        answer = await self.ask_if_offered(path, _Version)
        return answer.version if answer else None

    async def ping(self, path: str) -> None:
        """Raise UnavailableError unless the server answers."""
        await self.ask_if_offered(path, msgspec.Raw)

    async def takes_posts_at(self, path: str) -> bool:
        """Find whether a route exists, without using it: a GET is then the wrong method, and not an unknown path."""
        with contextlib.closing(await self.send(path, None, _ASK_SECONDS)) as transfer:
            return transfer.status == 405

    async def send(
        self,
        path: str,
        body: Pieces | None,
        patience: float,
        interval: float = _ASK_SECONDS,
        headers: Mapping[str, str] | None = None,
        *,
        keep_alive: bool = False,
    ) -> Transfer:
        """Send a GET, or a POST of `body`, and wait for its status. The caller closes the transfer."""
        spares = self._spares if keep_alive else None
        request = self._request(path, body, {**(headers or {}), "Connection": "keep-alive" if keep_alive else "close"})
        spare = spares.take() if spares else None
        taken_at = monotonic()
        try:
            return await self._start(Transfer(request, interval, spares), spare, patience)
        except UnavailableError as error:
            failed_at_once = monotonic() - taken_at < _RACE_SECONDS
            if spare is None or not failed_at_once or isinstance(error, StalledError | _ClosedError):
                raise
        # The engine may have closed the connection just as it was taken, which says nothing of its health.
        return await self._start(Transfer(request, interval, spares), None, patience)

    def close(self) -> None:
        self._spares.close()
        for transfer in list(self._transfers):
            transfer.close(_ClosedError("Descant is shutting down"))

    async def _start(self, transfer: Transfer, spare: Spare | None, patience: float) -> Transfer:
        self._transfers.add(transfer)
        try:
            if spare:
                transfer.use(spare)
            else:
                await self._connect(transfer)
            transfer.allow(patience)
            await transfer.head
            if not transfer.status:
                await transfer.read()  # raises what went wrong
        except BaseException:
            transfer.close()
            raise
        return transfer

    def _request(self, path: str, body: Pieces | None, headers: Mapping[str, str]) -> Pieces:
        head = f"{self._prefix}{path} HTTP/1.1\r\n{self._headers}"
        head += "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value and value.isprintable())
        if body is None:
            return [f"GET {head}\r\n".encode()]
        head += f"Content-Type: application/json\r\nContent-Length: {sum(map(len, body))}\r\n"
        return [f"POST {head}\r\n".encode(), *body]

    async def _connect(self, transfer: Transfer) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await loop.create_connection(lambda: transfer, self._host, self._port, ssl=self._tls)
        except ssl.SSLError as error:
            raise _InsecureError(f"no secure connection to the engine: {error}") from None
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise TooManyFilesError from None
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UnavailableError(f"cannot connect to the engine: {cause or 'no answer'}") from None

    def _check(self, path: str, status: int) -> None:
        if status in (401, 403):
            problem = "refused the key" if self.key else "needs a key"
            raise SetupError(f"the engine at {self.url} {problem} (HTTP {status})")
        if status in (404, 405, 501):
            raise MissingRouteError(
                f"the server at {self.url} has no {path} (HTTP {status}); is {flag('engine')} right?"
            )
        if is_passing(status):
            raise UnavailableError(f"the engine is not ready (HTTP {status})")
        if status != 200:
            raise SetupError(f"{self.url}{path} answered with HTTP {status}")
