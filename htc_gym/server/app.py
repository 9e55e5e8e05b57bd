"""The web application: the middleware that guards it, the routes, the page, and how errors become replies."""

import json
import sqlite3
from pathlib import Path
from typing import Any

import anyio
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from htc_gym._version import __version__
from htc_gym.server.access import MAX_BODY_BYTES, MAX_UPLOAD_BYTES, Access, Denial, is_public
from htc_gym.server.errors import NotFound, Refusal, describe_failure
from htc_gym.server.metrics import CountRequests, Metrics
from htc_gym.server.routes import EXAMPLE_LABEL, AsciiJson, jobs, models, predictions, review, uploads
from htc_gym.server.routes.replies import Refused
from htc_gym.server.service import Service
from htc_gym.utils.errors import InputError, is_out_of_memory

_PAGE_FOLDER = Path(__file__).with_name("page")
# Some systems' own tables give scripts a type that browsers refuse to run.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_MAX_PROBLEMS_SHOWN = 5
_THREADS_FOR_FILES = 3
_RESPONSE_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def make_app(service: Service, access: Access) -> FastAPI:
    # FastAPI's own pages of documentation load their code from another site.
    app = FastAPI(title="htc-gym", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.service = service
    app.state.metrics = Metrics(service)
    app.state.file_threads = anyio.CapacityLimiter(_THREADS_FOR_FILES)
    app.add_middleware(Guard, access=access)
    app.add_middleware(CountRequests, metrics=app.state.metrics)
    for routes in (predictions, uploads, jobs, review, models):
        app.include_router(routes.router, responses={"4XX": {"model": Refused, "description": "Refused"}})
    _add_pages(app)
    _add_error_handlers(app)
    _complete_openapi(app, service)
    return app


class Guard:
    """The middleware that every request passes first. It applies the rules of access and the limit on a body's size."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        is_upload = scope["path"] in ("/v1/jobs", "/v1/previews")
        limit = MAX_UPLOAD_BYTES if is_upload else MAX_BODY_BYTES
        noun = "file" if is_upload else "body"
        too_large = Denial(413, f"the {noun} is larger than {limit:,} bytes, which is the limit")

        headers = Headers(scope=scope)
        denial = self._access.refusal(scope["method"], scope["path"], headers)
        if denial is None and int(headers.get("content-length", 0)) > limit:
            denial = too_large

        send = _with_security_headers(send)
        if denial is None:
            await self._app(scope, _with_size_limit(receive, limit, too_large), send)
        else:
            challenge = {"www-authenticate": "Bearer"} if denial.status == 401 else None
            response = JSONResponse({"detail": denial.reason}, denial.status, challenge)
            await response(scope, receive, send)


def _with_size_limit(receive: Receive, limit: int, too_large: Denial) -> Receive:
    """Wrap `receive` to count the bytes as they arrive, since a body that comes in chunks does not state its length."""
    received_bytes = 0

    async def limited_receive() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > limit:
            raise HTTPException(too_large.status, too_large.reason)
        return message

    return limited_receive


def _with_security_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
        await send(message)

    return send_with_headers


def _add_pages(app: FastAPI) -> None:
    files = {file.name: file for file in _PAGE_FOLDER.iterdir() if file.suffix in _MEDIA_TYPES}

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        if name not in files:
            raise NotFound("the page has no such file")
        file = files[name]
        return FileResponse(file, media_type=_MEDIA_TYPES[file.suffix])

    @app.get("/", include_in_schema=False)
    async def review_page() -> Response:
        return await page_file("index.html")

    @app.get("/docs", include_in_schema=False)
    async def openapi_page() -> Response:
        return await page_file("docs.html")


def _complete_openapi(app: FastAPI, service: Service) -> None:
    """Add what FastAPI cannot know: the token, which the middleware checks, and a label that the examples can use."""
    document = app.openapi()
    description = "Needed if the server was started with a token: `Authorization: Bearer TOKEN`."
    document["components"]["securitySchemes"] = {
        "token": {"type": "http", "scheme": "bearer", "description": description}
    }
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation["security"] = [] if is_public(method.upper(), path) else [{"token": []}]
    label = service.labels.taxonomy.labels[-1]
    document.update(json.loads(json.dumps(document).replace(json.dumps(EXAMPLE_LABEL), json.dumps(label))))


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def refuse(_: Request, error: InputError) -> Response:
        status = error.status if isinstance(error, Refusal) else Refusal.status
        return AsciiJson({"detail": str(error)}, status)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> Response:
        problems = [_describe_problem(problem) for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]]
        return AsciiJson({"detail": "; ".join(problems)}, Refusal.status)

    @app.exception_handler(sqlite3.OperationalError)
    async def report_store_failure(_: Request, error: Exception) -> Response:
        return AsciiJson({"detail": f"the review store cannot be used just now: {error}"}, 503)

    @app.exception_handler(OSError)
    async def report_disk_failure(_: Request, error: OSError) -> Response:
        # Its own message would name a path on the server.
        return AsciiJson({"detail": f"the server cannot use its disk: {error.strerror or error}"}, 507)

    @app.exception_handler(MemoryError)
    @app.exception_handler(RuntimeError)
    async def report_lack_of_memory(_: Request, error: Exception) -> Response:
        if not is_out_of_memory(error):
            raise error
        return AsciiJson({"detail": f"{describe_failure(error)}. Send less at once"}, 507)

    @app.exception_handler(ClientDisconnect)
    async def let_go(_: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=499)  # No one reads it. The number is nginx's, and shows in the metrics.


def _describe_problem(problem: dict[str, Any]) -> str:
    """Name the field and the fault. FastAPI's own reply would repeat the input, which may be megabytes."""
    field = ".".join(map(str, problem["loc"][1:]))[:100]
    if problem["type"] == "json_invalid":
        return f"the body is not JSON: {problem['ctx']['error']}, at character {field}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "extra_forbidden":
        return f"unknown field {field!r}"
    if not field:
        return "the body must be a JSON object, sent with the header `Content-Type: application/json`"
    return f"{field}: {problem['msg']}"
