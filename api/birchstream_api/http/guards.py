"""Who may ask: the checks of Host, Origin and the bearer token."""

import functools
import hmac
import ipaddress
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from birchstream_api.http.problems import HttpError

# These hold no data, and a browser must load them before it can be given the token.
_OPEN_PATHS = frozenset({"/", "/access", "/docs", "/favicon.ico", "/healthz", "/openapi.json"})
_OPEN_PREFIX = "/assets/"


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def is_open(path: str) -> bool:
    """Whether a path is served without the token."""
    return path in _OPEN_PATHS or path.startswith(_OPEN_PREFIX)


class Guard:
    """Checks a request's headers, given by lower-case name."""

    def __init__(self, token: str | None, allowed_hosts: Sequence[str], *, public: bool) -> None:
        self._token = token.encode() if token else None
        self._allowed_hosts = {_host_name(host.encode()) for host in allowed_hosts} - {""}
        # A public server cannot know its own names, and its token already defeats DNS rebinding.
        self._any_host = public and not allowed_hosts

    def check(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        host = headers.get(b"host", b"")
        name = _host_name(host)
        if not (self._any_host or name in self._allowed_hosts or _is_loopback_name(name)):
            raise HttpError(400, f"This server is not {name!r:.80}. Add the name to --allowed-hosts.")
        origin = headers.get(b"origin")
        if origin is not None and not self._is_own(origin, host):
            raise HttpError(403, "Pages of other origins may not call this server.")
        if is_open(path):
            return
        # An <img> on another site sends no Origin, and could still start a costly query.
        if headers.get(b"sec-fetch-mode") == b"no-cors" and headers.get(b"sec-fetch-site") != b"same-origin":
            raise HttpError(403, "Pages of other origins may not call this server.")
        if not self.has_token(headers):
            detail = "Send the server's token, as 'Authorization: Bearer TOKEN'."
            raise HttpError(401, detail, {"WWW-Authenticate": "Bearer"})

    def has_token(self, headers: Mapping[bytes, bytes]) -> bool:
        """Whether the request may see data. Always true of a server that has no token."""
        if self._token is None:
            return True
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token)

    def _is_own(self, origin: bytes, host: bytes) -> bool:
        authority = origin.partition(b"://")[2]
        return authority.lower() == host.lower() or _host_name(authority) in self._allowed_hosts


_is_loopback_name = functools.lru_cache(64)(is_loopback)


@functools.lru_cache(64)
def _host_name(authority: bytes) -> str:
    """The name in `name:port`, or "" if there is none."""
    try:
        return urlsplit("//" + authority.decode("ascii")).hostname or ""
    except ValueError:
        return ""
