"""The HTTP routes, which only translate to and from `Service`, and here what several of them share.

The names and docstrings of the routes and of their bodies are the text of the OpenAPI page.
"""

import json
from typing import Annotated, Any

from fastapi import Depends, Path, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

from htc_gym.server.service import Service
from htc_gym.server.store import Job

MAX_INTEGER = 2**53  # SQLite and JavaScript can both hold it.


async def _service(request: Request) -> Service:
    return request.app.state.service


AppService = Annotated[Service, Depends(_service)]
JobId = Annotated[int, Path(ge=0, le=MAX_INTEGER, description="The job's id.")]


class AsciiJson(JSONResponse):
    """JSON with ASCII escapes. A text from a JSON file may hold half of a surrogate pair, which UTF-8 cannot encode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def job_json(service: Service, job: Job) -> dict[str, Any]:
    reviewed = job.counts["reviewed"]
    mean_questions = round(job.questions / reviewed, 2) if reviewed else None
    return {
        "id": job.id,
        "name": job.name,
        "created": job.created,
        "notes": job.notes,
        "precision": job.precision,
        "refusal": job.refusal,
        "documents": job.size,
        "sorted": job.rows_triaged_by(service.current().key),
        **job.counts,
        "questions_a_document": mean_questions,
        "reviewers": len(service.review_queue.leases.holders(job.id)),
    }
