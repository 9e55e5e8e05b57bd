"""Running the application on a socket until the server is stopped."""

import signal
import socket
import sys
from contextlib import suppress

import torch
import uvicorn
from fastapi import FastAPI

from htc_gym.utils.errors import InputError

_SECONDS_TO_STOP = 5
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    """Take the port before anything slow is done. A client that connects early then waits, and is not refused."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}. --host and --port choose another") from None
    # Otherwise each reply's body waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches the server."""
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_OF_WILDCARD.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}/"


def tune_process() -> None:
    """Set up threading for many small requests.

    Call this before any other thread has used torch, since each keeps the thread count that it first finds.
    """
    # A request's arrays are too small to share among threads, which would only compete with the other requests.
    torch.set_num_threads(1)
    # A request gives up the GIL at each of hundreds of array calls. By default a busy thread then keeps it for 5 ms.
    sys.setswitchinterval(0.0002)


def run(app: FastAPI, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=_SECONDS_TO_STOP
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it closes the store too, as Ctrl-C does.
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
