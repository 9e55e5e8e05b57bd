"""Who may talk to the server: the rules for the address, the token, and the Host and Origin headers."""

import ipaddress
import re
import secrets
import socket
from collections.abc import Iterable, Mapping

from htc_gym.utils.errors import InputError

_SHORTEST_TOKEN = 16
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)
# These are the same for every user. They need no token, so that the page can load and ask for one.
_PUBLIC = re.compile(r"/(docs|health|openapi\.json|page/[\w-]+\.\w+)?")


class Access:
    """The rules of a server that listens on `host`.

    Raises:
        InputError: If other machines could reach the server and there is no token, or the token is a poor one.
    """

    def __init__(self, host: str = "127.0.0.1", token: str | None = None, allowed_hosts: Iterable[str] = ()) -> None:
        self._is_local, self._token = is_loopback(host), token
        self._names = {name.lower() for name in allowed_hosts}
        if odd := [name for name in self._names if not re.fullmatch(r"[\w.-]+", name)]:
            raise InputError(f"--allow-host takes a name such as review.example.org, with no port, not {odd[0]!r}")
        if token is None and (self._names or not self._is_local):
            raise InputError(
                f"other machines could reach the server at {min(self._names) if self._is_local else host!r}, so it "
                f"needs a token. Set HTC_GYM_TOKEN, or give --token, to {_SHORTEST_TOKEN} or more random characters"
            )
        if token is not None and not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", token):
            raise InputError(f"the token must be {_SHORTEST_TOKEN} or more ASCII characters, with no spaces")
        if not self._is_local:
            self._names |= {host.lower(), socket.gethostname().lower()}

    def refusal(self, method: str, path: str, headers: Mapping[str, str]) -> tuple[int, str] | None:
        """Return the status and the reason with which a request must be refused, or None if it may pass."""
        host, is_public = headers.get("host", "").lower(), method in ("GET", "HEAD") and _PUBLIC.fullmatch(path)
        if not self._answers_to(host):
            return 403, f"this server does not answer to the Host {host[:100]!r}. --allow-host adds a name"
        if (origin := headers.get("origin")) is not None and origin.lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return 403, f"a page from the Origin {origin[:100]!r} may not use this server"
        # A browser sends no Origin for an image or a script. A link from elsewhere may still open the page.
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_public:
            return 403, "a page from another site may not use this server"
        if self._token is not None and not is_public:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self._token.encode()):
                return 401, "the token is missing or wrong. Send the header `Authorization: Bearer TOKEN`"
        return None

    def _answers_to(self, header: str) -> bool:
        """Another site can point a name of its own at this machine, but it cannot do that with a bare address."""
        if not (found := _HOST_HEADER.fullmatch(header)):
            return False
        name = found[1] or found[2]
        return is_loopback(name) or name in self._names or (not self._is_local and _address(name) is not None)


def is_loopback(host: str) -> bool:
    return host.lower() == "localhost" or ((address := _address(host)) is not None and address.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
