"""Which requests the server accepts: the rules for its address, the token and the headers, and the limits on size.

The command checks these rules before it looks for FastAPI, so the middleware that applies them is in `app.py`.
"""

import ipaddress
import re
import secrets
import socket
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from htc_gym.utils.errors import InputError

# The manual states the same limits.
MAX_BODY_BYTES = 8 * 2**20
MAX_UPLOAD_BYTES = 128 * 2**20
MAX_TEXTS_IN_REQUEST = 1000
MAX_TEXTS_IN_QUEUE = 20_000
MAX_CHARACTERS_IN_QUEUE = 200_000_000
MAX_CHARACTERS_EXPLAINED = 100_000  # `why` predicts some fifty variants of a text, and cannot stop in between.
MAX_REPLY_BYTES = 64 * 2**20
MAX_DOCUMENTS_IN_FILE = 1_000_000
MAX_CHARACTERS_IN_FILE = 500_000_000  # A compressed file holds far more than its upload.
# Ordering the queue and estimating the accuracy hold a whole job in memory.
MAX_DOCUMENTS_TRACKED = 200_000
MAX_CHARACTERS_TRACKED = 100_000_000

_MIN_TOKEN_LENGTH = 16
_HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?", re.ASCII)
# These are the same for every user. They need no token, so that the page can load and ask for one.
_PUBLIC_PATH = re.compile(r"/(docs|health|openapi\.json|page/[\w-]+\.\w+)?")


class Denial(NamedTuple):
    """The HTTP status and the message with which a request is turned away."""

    status: int
    reason: str


class Access:
    """The rules of a server that listens on `host`.

    Raises:
        InputError: If other machines could reach the server and there is no token, or the token is a poor one.
    """

    def __init__(self, host: str = "127.0.0.1", token: str | None = None, allowed_hosts: Iterable[str] = ()) -> None:
        self._is_local = _is_loopback(host)
        self._token = token
        self._host_names = {name.lower() for name in allowed_hosts}
        for name in self._host_names:
            if not re.fullmatch(r"[\w.-]+", name):
                raise InputError(f"--allow-host takes a name such as review.example.org, with no port, not {name!r}")

        if token is None and (self._host_names or not self._is_local):
            reached_at = min(self._host_names) if self._is_local else host
            raise InputError(
                f"other machines could reach the server at {reached_at!r}, so it needs a token. "
                f"Set HTC_GYM_TOKEN, or give --token, to {_MIN_TOKEN_LENGTH} or more random characters"
            )
        if token is not None and (len(token) < _MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token)):
            raise InputError(f"the token must be {_MIN_TOKEN_LENGTH} or more ASCII characters, with no spaces")
        if not self._is_local:
            self._host_names |= {host.lower(), socket.gethostname().lower()}

    def refusal(self, method: str, path: str, headers: Mapping[str, str]) -> Denial | None:
        """Return why a request must be refused, or None if it may pass."""
        host = headers.get("host", "").lower()
        if not self._answers_to(host):
            return Denial(403, f"this server does not answer to the Host {host[:100]!r}. --allow-host adds a name")
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return Denial(403, f"a page from the Origin {origin[:100]!r} may not use this server")

        if is_public(method, path):
            return None  # So a link from another site may still open the page.
        # A browser sends no Origin for an image or a script.
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return Denial(403, "a page from another site may not use this server")
        if not self._is_authorised(headers.get("authorization", "")):
            return Denial(401, "the token is missing or wrong. Send the header `Authorization: Bearer TOKEN`")
        return None

    def _answers_to(self, host_header: str) -> bool:
        """Whether the Host header names this server. This check is the defence against DNS rebinding."""
        match = _HOST_HEADER.fullmatch(host_header)
        if match is None:
            return False
        name = match["ipv6"] or match["name"]
        if _is_loopback(name) or name in self._host_names:
            return True
        # Another site can point a name of its own at this machine, but it cannot do that with a bare address.
        return not self._is_local and _ip_address(name) is not None

    def _is_authorised(self, authorization_header: str) -> bool:
        if self._token is None:
            return True
        scheme, _, token = authorization_header.partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(token.encode(), self._token.encode())


def is_public(method: str, path: str) -> bool:
    return method in ("GET", "HEAD") and _PUBLIC_PATH.fullmatch(path) is not None


def _is_loopback(host: str) -> bool:
    if host.lower() == "localhost":
        return True
    address = _ip_address(host)
    return address is not None and address.is_loopback


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
