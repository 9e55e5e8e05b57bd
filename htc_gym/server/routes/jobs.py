"""Bringing a file, looking through its documents, and exporting it."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from htc_gym.io.options import ReadOptions
from htc_gym.server.files import export_sheet, results
from htc_gym.server.routes import MAX_INTEGER, AppService, AsciiJson, Body, JobId, job_json
from htc_gym.server.service import Service
from htc_gym.server.store import Document, State
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_FILE_BODY = {"required": True, "content": {"application/octet-stream": {"schema": {"format": "binary"}}}}
_EXCERPT_CHARACTERS = 300
_LINES_PER_CHUNK = 1000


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
async def bring_a_file(upload: Annotated[Upload, Query()], request: Request, service: AppService) -> AsciiJson:
    """The body is any file that `htc-gym predict` reads. The job is ready when `sorted` reaches `documents`."""
    if re.search(r"[/\\\x00-\x1f]", upload.name):
        raise InputError(f"name must be a file's name, such as tickets.csv, and not a path: {upload.name!r}")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("send the file itself as the body, and not in a form")
    options = validate(ReadOptions, upload.model_dump(exclude={"name", "precision"}, exclude_defaults=True))
    content = await request.body()
    job = await run_in_threadpool(service.bring, upload.name, content, options, upload.precision)
    reply = await run_in_threadpool(job_json, service, job)
    return AsciiJson(reply, 201)


@router.get("")
def list_jobs(service: AppService) -> AsciiJson:
    """Every job, newest first."""
    return AsciiJson({"jobs": [job_json(service, job) for job in service.store.jobs.all()]})


@router.get("/{job}")
def show_job(job: JobId, service: AppService) -> AsciiJson:
    """How many documents are `filed`, `waiting` and `reviewed`. `refusal` says why no precision can be promised."""
    return AsciiJson(job_json(service, service.store.jobs.get(job)))


@router.patch("/{job}")
def change_precision(job: JobId, body: Promise, service: AppService) -> AsciiJson:
    """Promise another precision. The documents that no one has touched are triaged again."""
    return AsciiJson(job_json(service, service.set_precision(job, body.precision)))


@router.delete("/{job}", status_code=204)
def delete_job(job: JobId, service: AppService) -> None:
    """Erase a job with its answers, and the versions of the model that learned from them, which hold its texts."""
    service.delete(job)


@router.get("/{job}/documents")
def list_documents(
    job: JobId,
    service: AppService,
    state: State | None = None,
    start: Annotated[int, Query(ge=0, le=MAX_INTEGER)] = 0,
    count: Annotated[int, Query(ge=1, le=200)] = 50,
) -> AsciiJson:
    """Some of a job's documents, each with the start of its text and the names of its deepest labels."""
    stored_job = service.store.jobs.get(job)
    if state is None:
        documents = service.store.documents.rows(job, start, count)
        total = stored_job.size
    else:
        documents = service.store.documents.in_state(job, state, start, count)
        total = stored_job.counts[state]
    return AsciiJson({"documents": [_summary(service, document) for document in documents], "total": total})


@router.get("/{job}/export")
def export(job: JobId, service: AppService, format: Literal["csv", "tsv", "xlsx", "jsonl"] | None = None) -> Response:
    """The file as it was brought, with columns for the labels as they stand now. `jsonl` has the answers too."""
    stored_job = service.store.jobs.get(job)
    if format == "jsonl":
        chunks = _json_line_chunks(results(service.store, stored_job))
        headers = _download_headers(stored_job.name, ".jsonl")
        return StreamingResponse(chunks, headers=headers, media_type="application/x-ndjson")
    suffix = None if format is None else f".{format}"
    exported = export_sheet(service.store, stored_job, service.current().model, suffix)
    headers = _download_headers(stored_job.name, exported.suffix)
    return Response(exported.content, headers=headers, media_type="application/octet-stream")


def _summary(service: Service, document: Document) -> dict[str, Any]:
    text = document.content.get("text")
    return {
        "row": document.row,
        "id": document.name,
        "text": None if text is None else text[:_EXCERPT_CHARACTERS],
        "state": document.work.state,
        "names": service.labels.deepest_names(document.scores),
    }


def _json_line_chunks(records: Iterator[dict[str, Any]]) -> Iterator[str]:
    while True:
        lines = [json.dumps(record) + "\n" for record in islice(records, _LINES_PER_CHUNK)]
        if not lines:
            return
        yield "".join(lines)


def _download_headers(uploaded_name: str, suffix: str) -> dict[str, str]:
    stem = re.sub(r"(\.\w+)?(\.(gz|bz2|xz|zip))?\Z", "", uploaded_name, count=1)
    quoted_name = quote(f"{stem}-labelled{suffix}")
    return {"content-disposition": f"attachment; filename*=UTF-8''{quoted_name}"}
