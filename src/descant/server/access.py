"""Who may use the server."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from descant.errors import RequestError
from descant.server.settings import Settings


class Access:
    def __init__(self, settings: Settings) -> None:
        self._digests = [_digest(key) for key in settings.api_keys]
        self._hosts = {host.lower() for host in ("localhost", settings.host, *settings.allowed_hosts)}
        self._origins = settings.cors_origins

    def owner(self, headers: Headers) -> str:
        """Whose stored responses and cached turns a request may see, or an error. Without keys, all are one owner."""
        if not self._digests:
            self._refuse_web_pages(headers)
            return ""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [
            _digest(key.strip()) for key in (bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        ]
        # Every pair is compared, and digests all have one length, so the time taken tells nothing of a key.
        matches = [known for known in self._digests for digest in offered if hmac.compare_digest(known, digest)]
        if not matches:
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'"
            raise RequestError(message, code="invalid_api_key", status=401)
        return matches[0]

    def _refuse_web_pages(self, headers: Headers) -> None:
        """A page in the user's browser can reach loopback. It gives itself away by its Origin, or by its Host if
        it has pointed its own name at this machine."""
        origin = headers.get("origin")
        if origin is not None and origin not in self._origins and "*" not in self._origins:
            raise _forbidden(f"a web page at {origin!r} may not use this server", "--cors-origin")
        host = headers.get("host", "localhost")
        if not self._is_known(host):
            raise _forbidden(f"this server does not answer to the name {host!r}", "--allowed-host")

    def _is_known(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._hosts or "*" in self._hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _forbidden(problem: str, option: str) -> RequestError:
    return RequestError(f"{problem}; start it with {option} or with --api-key", code="forbidden", status=403)
