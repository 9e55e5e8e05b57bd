"""The web application: the guard, the routes, the page, and how errors become replies."""

import sqlite3
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response

from htc_gym._version import __version__
from htc_gym.server.access import Access
from htc_gym.server.errors import NotFound, Refusal
from htc_gym.server.guard import Guard
from htc_gym.server.routes import jobs, models, predict, review
from htc_gym.server.routes.shared import AsciiJson
from htc_gym.server.service import Service
from htc_gym.utils.errors import InputError

_PAGE = Path(__file__).with_name("page")
# Some systems' own tables give scripts a type that browsers refuse to run.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PROBLEMS_SHOWN = 5


def make_app(service: Service, access: Access) -> FastAPI:
    # FastAPI's own pages of documentation load their code from another site.
    app = FastAPI(title="htc-gym", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.service = service
    app.add_middleware(Guard, access=access)
    for module in (predict, jobs, review, models):
        app.include_router(module.router)
    _add_pages(app)

    @app.exception_handler(InputError)
    async def refuse(_: Request, error: InputError) -> Response:
        return AsciiJson({"detail": str(error)}, getattr(error, "status", Refusal.status))

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> Response:
        return AsciiJson({"detail": "; ".join(map(_describe, error.errors()[:_PROBLEMS_SHOWN]))}, Refusal.status)

    @app.exception_handler(sqlite3.OperationalError)
    async def report_store(_: Request, error: Exception) -> Response:
        return AsciiJson({"detail": f"the review store cannot be used just now: {error}"}, 503)

    return app


def _add_pages(app: FastAPI) -> None:
    files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _TYPES}

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        if name not in files:
            raise NotFound("the page has no such file")
        return FileResponse(files[name], media_type=_TYPES[files[name].suffix])

    @app.get("/", include_in_schema=False)
    async def review_page() -> Response:
        return await page_file("index.html")

    @app.get("/docs", include_in_schema=False)
    async def openapi_page() -> Response:
        return await page_file("docs.html")


def _describe(problem: dict[str, Any]) -> str:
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
