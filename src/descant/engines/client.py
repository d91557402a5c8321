"""HTTP to one engine server."""

import contextlib
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from descant.engines.failures import UnavailableError, is_passing
from descant.errors import SetupError

T = TypeVar("T")

_CONNECT_SECONDS = 10
_PROBE = aiohttp.ClientTimeout(total=15)
_JSON = {"Content-Type": "application/json"}


class MissingRouteError(SetupError):
    pass


class Client:
    def __init__(self, url: str, api_key: str | None) -> None:
        self.point_at(url)
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._session: aiohttp.ClientSession | None = None

    def point_at(self, url: str) -> None:
        try:
            parsed = URL(url.strip())
        except ValueError:
            parsed = URL()
        if parsed.user or parsed.password or parsed.query_string:
            raise SetupError("an engine URL may hold no user, password or query; give the engine's key separately")
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise SetupError(f"an engine URL looks like http://127.0.0.1:8000; got {url.rpartition('@')[2]!r}")
        self.url = str(parsed.with_fragment(None)).rstrip("/").removesuffix("/v1")

    async def ask(self, path: str, shape: type[T], body: object = None) -> T:
        """One short exchange while setting up: a GET, or a POST of `body`."""
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        try:
            async with self._open().request(
                method, self.url + path, data=data, timeout=_PROBE, allow_redirects=False
            ) as response:
                status, content = response.status, await response.read()
        except aiohttp.ClientSSLError as error:
            raise SetupError(f"no secure connection to the engine at {self.url}: {error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise UnavailableError.of(error) from None
        self._check(path, status)
        try:
            return msgspec.json.decode(content, type=shape)
        except (ValueError, RecursionError):
            raise SetupError(f"{self.url}{path} gave an unexpected answer; is --engine right?") from None

    async def ping(self, path: str) -> None:
        """Raises UnavailableError unless the server answers. A proxy may well hide the route."""
        with contextlib.suppress(SetupError):
            await self.ask(path, msgspec.Raw)

    async def post(self, path: str, body: bytes) -> aiohttp.ClientResponse:
        """The caller closes the response."""
        return await self._open().post(self.url + path, data=body, allow_redirects=False)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    def _check(self, path: str, status: int) -> None:
        if status in (401, 403):
            problem = "refused the key" if self._headers else "needs a key"
            raise SetupError(f"the engine at {self.url} {problem} (HTTP {status})")
        if status in (404, 405, 501):
            raise MissingRouteError(f"the server at {self.url} has no {path} (HTTP {status}); is --engine right?")
        if is_passing(status):
            raise UnavailableError(f"the engine is not ready (HTTP {status})")
        if status != 200:
            raise SetupError(f"{self.url}{path} answered with HTTP {status}")

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            # No connection is reused: closing one is how a request is stopped, and llama-server breaks reused ones.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=True),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
                headers=_JSON | self._headers,
                skip_auto_headers=["Accept-Encoding"],  # a compressing proxy would hold tokens back
                cookie_jar=aiohttp.DummyCookieJar(),
                trust_env=False,
            )
        return self._session
