"""Who may use the server."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from descant.config import Settings, flag
from descant.config.server import is_loopback
from descant.errors import RequestError


class Access:
    def __init__(self, settings: Settings) -> None:
        self._digests = [_digest(key) for key in settings.api_keys]
        self._hosts = {host.lower() for host in ("localhost", settings.host, *settings.allowed_hosts)}
        self._origins = settings.cors_origins
        self._allow_no_key = settings.allow_no_key

    def owner(self, request: HTTPConnection) -> str:
        """Say whose stored responses and cached turns a request may see, or refuse it. Without keys, all are one."""
        if not self._digests:
            self._refuse_other_machines(request)
            self._refuse_web_pages(request)
            return ""
        offered = [_digest(key.strip()) for key in _offered_keys(request)]
        # Every pair is compared, and digests all have one length, so the time taken tells nothing of a key.
        matches = [known for known in self._digests for digest in offered if hmac.compare_digest(known, digest)]
        if not matches:
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'"
            raise RequestError(message, code="invalid_api_key", status=401)
        return matches[0]

    def socket_owner(self, request: HTTPConnection) -> str:
        """Do the same for a WebSocket. A browser lets any page open one and read it, so a key is not guard enough."""
        origin = request.headers.get("origin")
        if origin is not None and not self._allows(origin) and not _is_own_origin(origin, request):
            problem = f"a web page at {origin!r} may not open a WebSocket; start the server with {flag('cors_origins')}"
            raise RequestError(problem, code="forbidden", status=403)
        if self._digests:
            return self.owner(request)
        self._refuse_other_machines(request)
        self._refuse_other_names(request)
        return ""

    def _allows(self, origin: str) -> bool:
        return origin in self._origins or "*" in self._origins

    def _refuse_other_machines(self, request: HTTPConnection) -> None:
        """Under another ASGI server, only a request shows whether that listens beyond loopback."""
        address = _local_address(request)
        if not self._allow_no_key and _is_address(address) and not is_loopback(address):
            raise _forbidden("this server has no key, so it serves only its own machine", "allow_no_key")

    def _refuse_web_pages(self, request: HTTPConnection) -> None:
        """A page in the user's browser can reach loopback.

        It gives itself away by its Origin, or by its Host if it has pointed its own name at this machine.
        """
        origin = request.headers.get("origin")
        if origin is not None and not self._allows(origin):
            raise _forbidden(f"a web page at {origin!r} may not use this server", "cors_origins")
        self._refuse_other_names(request)

    def _refuse_other_names(self, request: HTTPConnection) -> None:
        host = request.headers.get("host", "localhost")
        if not self._is_known(host, _local_address(request)):
            raise _forbidden(f"this server does not answer to the name {host!r}", "allowed_hosts")

    def _is_known(self, host: str, local_address: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if name in self._hosts or "*" in self._hosts or _is_address(name):
            return True
        return bool(name) and name == local_address  # a test client gives its server a name


def _is_own_origin(origin: str, request: HTTPConnection) -> bool:
    """Some WebSocket libraries, which are no pages at all, name the server itself as their origin."""
    host = request.headers.get("host")
    return host is not None and origin in (f"http://{host}", f"https://{host}")


def _offered_keys(request: HTTPConnection) -> list[str]:
    keys = [request.headers.get("x-api-key", "")]
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        keys.append(bearer)
    return keys


def _local_address(request: HTTPConnection) -> str:
    """Give the address on this machine at which the request arrived."""
    address, *_ = request.scope.get("server") or [""]
    return str(address).removeprefix("::ffff:")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _forbidden(problem: str, option: str) -> RequestError:
    remedy = f"start it with {flag(option)} or with {flag('api_keys')}"
    return RequestError(f"{problem}; {remedy}", code="forbidden", status=403)
