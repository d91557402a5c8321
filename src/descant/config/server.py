"""What an operator can say about the server."""

import ipaddress
import math
import re
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Struct

from descant.config.option import Option, check_types, flag_of
from descant.config.policy import Policy
from descant.errors import SetupError

_SHORTEST_SEAL_KEY = 16
_FIXED = ("host", "port", "cors_origins", "store", "retention_days", "seal_keys", "record", "record_bytes", "otel")
_FIXED_LIMITS = ("client_timeout", "drain_timeout")
_MCP_SERVER = re.compile(r"(?:(?P<tool>web_search|browser|python)=)?(?P<url>https?://[^\s/]+\S*)")
_HOST = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:]+])(?::\d{1,5})?")


class Limits(Struct, frozen=True, kw_only=True):
    """What one worker takes on. Times are in seconds."""

    max_body_bytes: Annotated[int, Option("Limits", "The largest request.", "BYTES")] = 32 << 20
    max_depth: Annotated[
        int, Option("Limits", "The deepest nesting of a request's JSON, schemas included.", most=256)
    ] = 128
    max_values: Annotated[int, Option("Limits", "The most values in a request's JSON.")] = 1_000_000
    max_tools: Annotated[int, Option("Limits", "The most tools in a request.")] = 1024
    max_images: Annotated[int, Option("Limits", "The most images in a conversation.")] = 100
    max_image_bytes: Annotated[int, Option("Limits", "The largest image file.", "BYTES")] = 20 << 20
    max_requests: Annotated[int, Option("Limits", "The most requests at once in a worker. More get a 429.")] = 2048
    max_total_bytes: Annotated[int, Option("Limits", "The size of those requests together.", "BYTES")] = 1 << 30
    client_timeout: Annotated[
        float, Option("Limits", "How long a client may stall while it sends or reads.", "SECONDS")
    ] = 60.0
    drain_timeout: Annotated[
        float, Option("Limits", "How long replies get to finish when the server stops.", "SECONDS")
    ] = 30.0

    def __post_init__(self) -> None:
        check_types(self)
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if not 0 < value < math.inf:
                raise SetupError(f"{flag_of(self, name)}: expected a positive number, got {value}")


def _without_slashes(origins: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(origin.removesuffix("/") for origin in origins)


class Settings(Struct, frozen=True, kw_only=True):
    """Who may use the server, what it keeps, and how it writes replies."""

    host: Annotated[str, Option("Access", "The address to listen on. Any but loopback needs a key.", "ADDRESS")] = (
        "127.0.0.1"
    )
    port: Annotated[int, Option("Access", "The port. 0 takes a free one.", least=0, most=65535)] = 8000
    api_keys: Annotated[
        tuple[str, ...], Option("Access", "A key that clients must send. Repeat it for more.", "KEY", flag="--api-key")
    ] = ()
    allow_no_key: Annotated[bool, Option("Access", "Serve other machines without a key.")] = False
    allowed_hosts: Annotated[
        tuple[str, ...],
        Option("Access", "A further host name to answer to, on a server without a key.", "NAME", flag="--allowed-host"),
    ] = ()
    cors_origins: Annotated[
        tuple[str, ...],
        Option(
            "Access", "A web origin that may use the server.", "ORIGIN", flag="--cors-origin", read=_without_slashes
        ),
    ] = ()
    image_hosts: Annotated[
        tuple[str, ...],
        Option("Access", "A host, or host:port, from which image URLs are fetched.", "HOST", flag="--image-host"),
    ] = ()
    mcp_servers: Annotated[
        tuple[str, ...],
        Option(
            "Access",
            "An MCP server whose tools requests may use. With web_search=, browser= or python= before it, it stands "
            "for that hosted tool. It needs the mcp extra.",
            "URL",
            flag="--mcp-server",
        ),
    ] = ()

    store: Annotated[
        str | None,
        Option(
            "State",
            "Where responses are kept: an SQLite file, a PostgreSQL URL, or none.",
            "PLACE",
            default_text="a file in the state folder",
        ),
    ] = None
    retention_days: Annotated[float, Option("State", "How long they are kept. 0 is for ever.", "DAYS", least=0)] = 30
    seal_keys: Annotated[
        tuple[str, ...],
        Option(
            "State",
            "The secret that encrypts the reasoning which clients send back. Further ones only decrypt.",
            "SECRET",
            flag="--seal-key",
            default_text="a file in the state folder",
        ),
    ] = ()
    record: Annotated[
        Path | None, Option("State", "A folder for a trace of each request, which descant replay reads.", "DIR")
    ] = None
    record_only_faults: Annotated[bool, Option("State", "Keep a trace only if something went wrong.")] = False
    record_bytes: Annotated[
        int,
        Option(
            "State", "The space for traces. The oldest go first.", "MB", flag="--record-mb", least=1, in_megabytes=True
        ),
    ] = 1 << 30

    reasoning_field: Annotated[
        Literal["reasoning", "reasoning_content"],
        Option("Replies", "The field that holds reasoning on Chat Completions.", "NAME"),
    ] = "reasoning"
    reasoning_events: Annotated[
        Literal["openai", "open-responses"],
        Option("Replies", "Whose names the reasoning events have on Responses.", "NAMES"),
    ] = "openai"
    images: Annotated[
        Literal["auto", "note"],
        Option("Model", "Show images to a model that can see, or put a short note in the place of each.", "MODE"),
    ] = "auto"
    heartbeat: Annotated[float, Option("Replies", "The longest silence in a stream.", "SECONDS")] = 10.0

    otel: Annotated[bool, Option("State", "Send an OpenTelemetry span for each request. It needs the otel extra.")] = (
        False
    )

    policy: Policy = Policy()
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        check_types(self)
        flag = partial(flag_of, self)
        if not all(map(_is_usable_key, self.api_keys)):
            raise SetupError(
                f"{flag('api_keys')}: a key must be printable ASCII, not empty and with no space around it"
            )
        if any(len(key) < _SHORTEST_SEAL_KEY for key in self.seal_keys):
            raise SetupError(f"{flag('seal_keys')}: use a random secret of at least {_SHORTEST_SEAL_KEY} characters")
        if self.record_only_faults and not self.record:
            raise SetupError(f"{flag('record_only_faults')} needs a folder for the traces; give {flag('record')}")
        for host in self.image_hosts:
            if not _HOST.fullmatch(host):
                raise SetupError(f"{flag('image_hosts')}: expected a host such as cdn.example.org, got {host!r}")
        if not all(map(_MCP_SERVER.fullmatch, self.mcp_servers)):
            expected = "an http(s) URL, alone or after web_search=, browser= or python="
            raise SetupError(f"{flag('mcp_servers')}: expected {expected}")
        if self.mcp_servers and not find_spec("mcp"):
            raise SetupError(f"{flag('mcp_servers')} needs the mcp extra: pip install 'descant[mcp]'")
        if not self.heartbeat > 0:
            raise SetupError(f"{flag('heartbeat')}: expected a positive number, got {self.heartbeat}")
        if not (self.api_keys or self.allow_no_key or is_loopback(self.host)):
            raise SetupError(
                f"{flag('host')} {self.host} lets other machines use the server; "
                f"give {flag('api_keys')}, or {flag('allow_no_key')} if the network protects it"
            )

    @property
    def mcp_urls(self) -> dict[str, str]:
        """The URL of each MCP server, under the hosted tool that it stands for or else under itself."""
        matches = filter(None, map(_MCP_SERVER.fullmatch, self.mcp_servers))
        return {match["tool"] or match["url"]: match["url"] for match in matches}

    def __repr__(self) -> str:
        return f"<Settings for {self.host}:{self.port}>"  # keys and the store's password stay out of logs


def check_reloadable(old: Settings, new: Settings) -> None:
    """Refuse a change to what a server settles as it starts."""
    changed = [flag_of(old, name) for name in _FIXED if getattr(old, name) != getattr(new, name)]
    changed += [
        flag_of(old.limits, name) for name in _FIXED_LIMITS if getattr(old.limits, name) != getattr(new.limits, name)
    ]
    if changed:
        raise SetupError(f"a change to {', '.join(changed)} needs a restart")


def _is_usable_key(key: str) -> bool:
    return bool(key) and key.isascii() and key.isprintable() and key == key.strip()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
