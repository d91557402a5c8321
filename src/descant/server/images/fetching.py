"""Fetches images from the hosts that the operator allows, and from no other, even by a redirect."""

import asyncio
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from yarl import URL

from descant.config import flag
from descant.core.content import Image
from descant.errors import RequestError
from descant.server.images.checking import data_url, too_large

if TYPE_CHECKING:
    import aiohttp

PATIENCE_SECONDS = 15
MOST_REDIRECTS = 3

_REDIRECTS = (301, 302, 303, 307, 308)


class ImageFetcher:
    def __init__(self, hosts: Sequence[str], max_bytes: int) -> None:
        self._hosts = {host.lower() for host in hosts}
        self._max_bytes = max_bytes
        if hosts:
            importlib.import_module("aiohttp")  # now, so that no stream waits for it

    async def fetch(self, image: Image) -> str:
        """Give a remote image as a data URL."""
        url = self._allowed(image.source, image)
        import aiohttp  # only a server that may fetch images pays for it

        session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS), session:
                data = await self._follow(session, url, image)
        except TimeoutError:
            raise RequestError(f"the image did not arrive in {PATIENCE_SECONDS} seconds", param=image.param) from None
        except aiohttp.ClientError:
            raise RequestError(f"cannot fetch the image from {url.host}", param=image.param) from None
        return data_url(data, "image/unknown")  # the check finds its real type

    async def _follow(self, session: "aiohttp.ClientSession", url: URL, image: Image) -> bytes:
        for _ in range(MOST_REDIRECTS + 1):
            async with session.get(url, allow_redirects=False, headers={"accept-encoding": "identity"}) as response:
                if response.status not in _REDIRECTS:
                    return await self._read(response, image)
                url = self._allowed(response.headers.get("location", ""), image, base=url)
        raise RequestError(f"the image's URL redirects more than {MOST_REDIRECTS} times", param=image.param)

    async def _read(self, response: "aiohttp.ClientResponse", image: Image) -> bytes:
        if response.status != 200:
            raise RequestError(f"the image's host answered with HTTP {response.status}", param=image.param)
        data = bytearray()
        async for piece in response.content.iter_any():
            data += piece
            if len(data) > self._max_bytes:
                raise too_large(image, self._max_bytes)
        return bytes(data)

    def _allowed(self, location: str, image: Image, base: URL | None = None) -> URL:
        try:
            url = base.join(URL(location)) if base else URL(location)
            host = url.host_port_subcomponent  # with its port, unless that is the scheme's own
        except ValueError:
            raise RequestError("the image's URL is not valid", param=image.param) from None
        if url.scheme not in ("http", "https") or not host:
            problem = "an image must be inline data or an http(s) URL, and not a file's name or id"
            raise RequestError(problem, param=image.param)
        if self._hosts.isdisjoint((host, f"{url.host_subcomponent}:{url.port}")):
            problem = f"this server fetches no images from {host}; send the image inline"
            raise RequestError(f"{problem}, or have the server started with {flag('image_hosts')}", param=image.param)
        return url
