"""Running the application on a socket until the server is stopped."""

import atexit
import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from types import FrameType

import torch
import uvicorn
from fastapi import FastAPI

from htc_gym.server.uploads import delete_temporary_files
from htc_gym.utils.errors import InputError

_SECONDS_TO_STOP = 3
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


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        app = self.config.app
        assert isinstance(app, FastAPI)
        app.state.service.predictor.stop()  # uvicorn waits for the requests under way.
        super().handle_exit(sig, frame)


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    config = uvicorn.Config(
        app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=_SECONDS_TO_STOP
    )
    # A full collection would walk all that the imports and the model have made, and hold up a request for that long.
    gc.freeze()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it closes the store too, as Ctrl-C does.
    with suppress(KeyboardInterrupt):
        _Server(config).run([listener])
    atexit.register(_exit_at_once)


def _exit_at_once() -> None:
    """End without shutting the interpreter down, which aborts the process if a background thread is inside torch."""
    delete_temporary_files()
    os._exit(0)
