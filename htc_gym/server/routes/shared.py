"""The types that several routes have in common."""

import json
from typing import Annotated, Any

from fastapi import Depends, Path, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from htc_gym.server.service import Service
from htc_gym.server.store import Job

LARGEST = 2**53  # SQLite and JavaScript can both hold it.


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
JobId = Annotated[int, Path(ge=0, le=LARGEST, description="The job's id.")]
LabelName = Annotated[str, Field(max_length=2000, description="A label's id, name or path.")]


class AsciiJson(JSONResponse):
    """A text from a JSON file may hold half of a surrogate pair, which UTF-8 cannot encode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def job_json(service: Service, job: Job) -> dict[str, Any]:
    reviewed = job.counts["reviewed"]
    return {
        "id": job.id,
        "name": job.name,
        "created": job.created,
        "notes": job.notes,
        "precision": job.precision,
        "refusal": job.refusal,
        "documents": job.size,
        "sorted": job.sorted_with(service.current().key),
        **job.counts,
        "questions_a_document": round(job.questions / reviewed, 2) if reviewed else None,
        "reviewers": len(service.desk.leases.holders(job.id)),
    }
