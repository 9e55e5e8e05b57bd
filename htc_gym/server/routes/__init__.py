"""The HTTP routes, which only translate to and from `Service`, and here what several of them share.

The names and docstrings of the routes and of their bodies are the text of the OpenAPI page.
"""

import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import Depends, Path, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

from htc_gym.server.service import Service

T = TypeVar("T")

MAX_INTEGER = 2**53  # SQLite and JavaScript can both hold it.
# The OpenAPI document has a label of the served taxonomy in place of this.
EXAMPLE_LABEL = "EXAMPLE-LABEL"


async def _service(request: Request) -> Service:
    return request.app.state.service


AppService = Annotated[Service, Depends(_service)]
JobId = Annotated[int, Path(ge=0, le=MAX_INTEGER, description="The job's id.", examples=[1])]


def encoded(content: Any) -> bytes:
    """Return JSON with ASCII escapes. A text from a JSON file may hold half of a surrogate pair, which UTF-8 cannot."""
    return json.dumps(content, separators=(",", ":")).encode()


class AsciiJson(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encoded(content)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


async def on_whole_file(request: Request, work: Callable[[], T]) -> T:
    """Do work that grows with a file. Only a few run at once, so that threads and memory are left for the rest."""
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=request.app.state.file_threads)
