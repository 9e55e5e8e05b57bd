"""A chat endpoint on loopback, for tests and benchmarks, and simulated language models that know the gold."""

import json
import random
import threading
import uuid
import zlib
from collections.abc import Callable, Collection, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from htc_gym.taxonomy import Taxonomy, marked

Choose = Callable[[str, list[str]], list[str]]
"""From a document and the offered ids to the chosen ones."""


class Response(NamedTuple):
    body: Any
    status: int = 200
    headers: Mapping[str, str] = {}


def completion(content: str | None, finish_reason: str = "stop", **message: Any) -> Response:
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content} | message,
    }
    return Response({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}})


def document_in(request: dict) -> str:
    return json.loads(request["messages"][-1]["content"])


def offered_in(request: dict) -> list[str]:
    if "response_format" in request:
        return request["response_format"]["json_schema"]["schema"]["properties"]["labels"]["items"]["enum"]
    lines = request["messages"][0]["content"].splitlines()
    return [json.loads(line)["id"] for line in lines if line.startswith('{"id"')]


def answering(choose: Choose) -> Callable[[dict], Response]:
    return lambda request: completion(json.dumps({"labels": choose(document_in(request), offered_in(request))}))


class Endpoint(ThreadingHTTPServer):
    """Answers each request with `respond`, and keeps the requests and their headers."""

    request_queue_size = 128

    def __init__(self, respond: Callable[[dict], Response]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.requests: list[dict] = []
        self.headers: list[Mapping[str, str]] = []
        # Answers are kept by the address, and a later endpoint may get this port again.
        self.prefix = f"/{uuid.uuid4().hex}/v1"
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        is_chat = self.path == f"{self.server.prefix}/chat/completions"
        response = self.server.respond(request) if is_chat else Response("not found", 404)
        body = json.dumps(response.body).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **response.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def parents_of(taxonomy: Taxonomy) -> dict[str, list[int]]:
    return {label: marked(taxonomy.parents, position) for position, label in enumerate(taxonomy.labels)}


def simulated(
    gold: Mapping[str, Collection[str]], accuracy: float, parents: Mapping[str, Any] | None = None, seed: int = 0
) -> Choose:
    """Choose the right candidates this often. Otherwise, or if none is offered, choose a wrong one, and never none.

    With each label's `parents`, the wrong one is a sibling of a right one where that is offered: a plausible mistake.
    """

    def choose(text: str, offered: list[str]) -> list[str]:
        rng = random.Random(f"{seed} {text}")
        right = [label for label in offered if label in gold[text]]
        if right and rng.random() < accuracy:
            return right
        wrong = [label for label in offered if label not in gold[text]]
        families = [parents[label] for label in gold[text]] if parents else []
        siblings = [label for label in wrong if parents and parents[label] in families]
        return [rng.choice(siblings or wrong)] if wrong else []

    return choose


def blind_to_a_third(
    gold: Mapping[str, Collection[str]], parents: Mapping[str, Any] | None = None, seed: int = 0
) -> Choose:
    """Always wrong on the documents of the same third of the labels, and always right on the others."""
    labels = sorted(set().union(*gold.values()), key=lambda label: zlib.crc32(f"{seed} {label}".encode()))
    blind = set(labels[: len(labels) // 3])
    right = simulated(gold, 1.0, parents, seed)
    wrong = simulated(gold, 0.0, parents, seed)
    return lambda text, offered: (wrong if blind & set(gold[text]) else right)(text, offered)


def at_random(seed: int = 0) -> Choose:
    return lambda text, offered: [random.Random(f"{seed} {text}").choice(offered)]
