"""Bringing a file, looking through its documents, and taking it back."""

import json
import re
from itertools import islice
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from htc_gym.io.options import ReadOptions
from htc_gym.server.files import export_sheet, results
from htc_gym.server.routes.shared import LARGEST, AsciiJson, Body, JobId, Served, job_json
from htc_gym.server.store import State
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_FILE_BODY = {"required": True, "content": {"application/octet-stream": {"schema": {"format": "binary"}}}}
_EXCERPT, _LINES_AT_ONCE = 300, 1000


class Upload(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=255, description="The file's name, whose ending tells its format.")
    precision: float | None = Field(None, description="The precision to promise. The default is the server's.")
    text_column: list[str] = Field([], description="This and those below are detected, as by `htc-gym predict`.")
    pair_column: str | None = None
    id_column: str | None = None
    header_row: int | None = None
    delimiter: str | None = None
    sheet: list[str] = []
    first_index: int | None = None
    encoding: str | None = None
    format: str | None = None


class Promise(Body):
    precision: float


@router.post("", status_code=201, openapi_extra={"requestBody": _FILE_BODY})
async def bring_a_file(upload: Annotated[Upload, Query()], request: Request, service: Served) -> AsciiJson:
    """The body is any file that `htc-gym predict` reads. The job is ready when `sorted` reaches `documents`."""
    if re.search(r"[/\\\x00-\x1f]", upload.name):
        raise InputError(f"name must be a file's name, such as tickets.csv, and not a path: {upload.name!r}")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("send the file itself as the body, and not in a form")
    options = validate(ReadOptions, upload.model_dump(exclude={"name", "precision"}, exclude_defaults=True))
    job = await run_in_threadpool(service.bring, upload.name, await request.body(), options, upload.precision)
    return AsciiJson(await run_in_threadpool(job_json, service, job), 201)


@router.get("")
def list_jobs(service: Served) -> AsciiJson:
    """Every job, newest first."""
    return AsciiJson({"jobs": [job_json(service, job) for job in service.store.jobs.all()]})


@router.get("/{job}")
def show_job(job: JobId, service: Served) -> AsciiJson:
    """How many documents are `filed`, `waiting` and `reviewed`. `refusal` says why no precision can be promised."""
    return AsciiJson(job_json(service, service.store.jobs.get(job)))


@router.patch("/{job}")
def change_precision(job: JobId, body: Promise, service: Served) -> AsciiJson:
    """Promise another precision. The documents that no one has touched are sorted again."""
    return AsciiJson(job_json(service, service.promise(job, body.precision)))


@router.delete("/{job}", status_code=204)
def delete_job(job: JobId, service: Served) -> None:
    """Erase a job with its answers, and the versions of the model that learned from them, which hold its texts."""
    service.delete(job)


@router.get("/{job}/documents")
def list_documents(
    job: JobId,
    service: Served,
    state: State | None = None,
    start: Annotated[int, Query(ge=0, le=LARGEST)] = 0,
    count: Annotated[int, Query(ge=1, le=200)] = 50,
) -> AsciiJson:
    """Some of a job's documents, each with the start of its text and the names of its deepest labels."""
    found, table = service.store.jobs.get(job), service.store.documents
    documents = table.rows(job, start, count) if state is None else table.in_state(job, state, start, count)
    listed: list[dict[str, Any]] = [
        {
            "row": each.row,
            "id": each.name,
            "text": each.content["text"][:_EXCERPT] if "text" in each.content else None,
            "state": each.work.state,
            "names": service.labels.deepest_names(each.scores),
        }
        for each in documents
    ]
    return AsciiJson({"documents": listed, "total": found.size if state is None else found.counts[state]})


@router.get("/{job}/export")
def export(job: JobId, service: Served, format: Literal["csv", "tsv", "xlsx", "jsonl"] | None = None) -> Response:
    """The file as it was brought, with columns for the labels as they stand now. `jsonl` has the answers too."""
    found = service.store.jobs.get(job)
    if format == "jsonl":
        lines = (json.dumps(result) + "\n" for result in results(service.store, found))
        chunks = iter(lambda: "".join(islice(lines, _LINES_AT_ONCE)), "")
        return StreamingResponse(chunks, 200, _download(found.name, ".jsonl"), "application/x-ndjson")
    suffix, content = export_sheet(service.store, found, service.current().model, format and f".{format}")
    return Response(content, 200, _download(found.name, suffix), "application/octet-stream")


def _download(name: str, suffix: str) -> dict[str, str]:
    stem = re.sub(r"(\.\w+)?(\.(gz|bz2|xz|zip))?\Z", "", name, count=1)
    return {"content-disposition": f"attachment; filename*=UTF-8''{quote(f'{stem}-labelled{suffix}')}"}
