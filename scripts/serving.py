"""Starting a server for a benchmark, and calling it."""

import json
import re
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from measuring import HTC_GYM


class Client(HTTPConnection):
    def call(self, path: str, body: bytes | None = None) -> dict:
        method = "GET" if body is None else "POST"
        if self.sock is not None and select.select([self.sock], [], [], 0)[0]:
            self.close()  # The server has closed it for being idle.
        self.request(method, f"/v1/{path}", body, {"Content-Type": "application/json"})
        reply = self.getresponse()
        if reply.status >= 300:
            raise SystemExit(f"{path}: {reply.read().decode()}")
        return json.load(reply)


def read_address(process: subprocess.Popen) -> str:
    """Wait until the server says where it listens, and return that host and port."""
    output = ""
    for line in process.stderr:
        output += line
        address = re.search(r"http://([^/]+)/", line)
        if address:
            return address[1]
    raise SystemExit(output)


@contextmanager
def serving(run: Path, store: Path) -> Iterator[str]:
    command = [*HTC_GYM, "serve", str(run), "--port", "0", "--store", str(store)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield read_address(process)
        finally:
            process.terminate()
