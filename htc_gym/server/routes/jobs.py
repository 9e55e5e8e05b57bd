"""A job's progress, looking through its documents, exporting it and deleting it."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from htc_gym.server.export import export_sheet, results
from htc_gym.server.progress import follow_llm, next_step, reviews_left
from htc_gym.server.routes import MAX_INTEGER, AppService, AsciiJson, Body, JobId, on_whole_file
from htc_gym.server.routes.replies import (
    DeletedJob,
    DeletedJobs,
    Jobs,
    JobSummary,
    ListedDocument,
    ListedDocuments,
    Progress,
    deepest_labels,
    first_reviewer_json,
    job_json,
)
from htc_gym.server.search import find_documents
from htc_gym.server.service import Service
from htc_gym.server.store import Document, Source, State

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_EXCERPT_CHARACTERS = 300
_LINES_PER_CHUNK = 1000


class Promise(Body):
    precision: float = Field(description="From 0.01 to under 1.", examples=[0.9])


class Listing(BaseModel):
    state: State | None = Field(None, description="Only those in this state.")
    query: str = Field("", max_length=200, description="Only those with each of these words in their text or id.")
    label: str | None = Field(None, max_length=2000, description="Only those under this label's id, name or path.")
    source: Source | None = Field(None, description="Only those whose labels are from this source.")
    start: int = Field(0, ge=0, le=MAX_INTEGER, description="How many to pass over.")
    count: int = Field(50, ge=1, le=200, description="How many to give.")

    @property
    def is_search(self) -> bool:
        return bool(self.query or self.label or self.source)


class Export(BaseModel):
    format: Literal["csv", "tsv", "xlsx", "jsonl"] | None = Field(None, description="The default suits the file.")
    guesses: bool = Field(False, description="Give a row that waits the model's best guess, and not only sure labels.")


@router.get("", response_model=Jobs)
def list_jobs(service: AppService) -> AsciiJson:
    """Every job, newest first."""
    return AsciiJson(Jobs(jobs=[job_json(service, job) for job in service.store.jobs.all()]))


@router.get("/deleted", response_model=DeletedJobs)
def list_deleted_jobs(service: AppService) -> AsciiJson:
    """The deleted jobs whose answers are kept."""
    jobs = [DeletedJob(id=job.id, name=job.name, answers=job.answers) for job in service.store.jobs.deleted()]
    return AsciiJson(DeletedJobs(jobs=jobs))


@router.get("/{job}", response_model=JobSummary)
def show_job(job: JobId, service: AppService) -> AsciiJson:
    """How many documents are `filed`, `waiting` and `reviewed`. `refusal` says why no precision can be promised."""
    return AsciiJson(job_json(service, service.store.jobs.get(job)))


@router.get("/{job}/progress", response_model=Progress)
def show_progress(job: JobId, service: AppService) -> AsciiJson:
    """How many of the rows are right, and what to do next. Asking starts a new estimate, if the last is out of date."""
    stored_job = service.store.jobs.get(job)
    estimate, is_current = service.estimator.latest(stored_job)
    figures = None if estimate is None else estimate.figures
    unlearned = service.versions.unlearned()
    progress = Progress(
        estimate=figures,
        why_no_estimate=None if estimate is None else estimate.problem,
        is_current=is_current,
        reviews_left=reviews_left(stored_job, figures),
        unlearned=unlearned,
        llm=first_reviewer_json(service, stored_job),
        next_step=next_step(stored_job, figures, service.versions.would_update_pay(stored_job, unlearned)),
    )
    return AsciiJson(progress)


@router.patch("/{job}", response_model=JobSummary)
def change_precision(job: JobId, body: Promise, service: AppService) -> AsciiJson:
    """Promise another precision. What was filed is taken back at once, and triaged again."""
    return AsciiJson(job_json(service, service.set_precision(job, body.precision)))


@router.get("/{job}/documents", response_model=ListedDocuments)
async def list_documents(
    job: JobId, listing: Annotated[Listing, Query()], request: Request, service: AppService
) -> AsciiJson:
    """Some of a job's documents, in the file's order. With `state` alone, they are in the order of the queue."""
    if listing.is_search:
        return AsciiJson(await on_whole_file(request, lambda: _listed(service, job, listing)))
    return AsciiJson(await run_in_threadpool(_listed, service, job, listing))


@router.get("/{job}/export", response_class=Response)
async def export(job: JobId, wanted: Annotated[Export, Query()], request: Request, service: AppService) -> Response:
    """The file as it was brought, with columns for the labels as they stand now. `jsonl` has the answers too."""
    return await on_whole_file(request, lambda: _exported(service, job, wanted))


@router.delete("/{job}", status_code=204)
def delete_job(
    job: JobId,
    service: AppService,
    forget: Annotated[
        bool, Query(description="Erase the answers too, and the versions that learned from them. It works later too.")
    ] = False,
) -> None:
    """Delete a job. The documents that people answered are kept, so that updates go on learning from them."""
    service.delete(job, forget)


def _listed(service: Service, job_id: int, listing: Listing) -> ListedDocuments:
    store = service.store
    job = store.jobs.get(job_id)
    if listing.is_search:
        label = service.labels.resolve(listing.label) if listing.label else None
        documents = []
        total = 0
        found = find_documents(store, job, listing.state, listing.query, label, listing.source)
        for total, document in enumerate(found, 1):
            if listing.start < total <= listing.start + listing.count:
                documents.append(document)
    elif listing.state is None:
        documents = store.documents.rows(job.id, listing.start, listing.count)
        total = job.size
    else:
        documents = store.documents.in_state(job.id, listing.state, listing.start, listing.count)
        total = job.counts[listing.state]
    return ListedDocuments(documents=[_summary(service, document) for document in documents], total=total)


def _summary(service: Service, document: Document) -> ListedDocument:
    text = document.content.get("text")
    deepest = deepest_labels(service, document.scores)
    return ListedDocument(
        row=document.row,
        id=document.name,
        text=None if text is None else text[:_EXCERPT_CHARACTERS],
        state=document.work.state,
        source=document.source,
        names=[label["name"] for label in deepest],
        deepest=deepest,
    )


def _exported(service: Service, job_id: int, wanted: Export) -> Response:
    job = service.store.jobs.get(job_id)
    served = service.current()
    follow_llm(service.store, job, served)  # So that the file is the one that the estimate describes
    guesser = served if wanted.guesses else None
    if wanted.format == "jsonl":
        chunks = _json_line_chunks(results(service.store, job, guesser))
        headers = _download_headers(job.name, ".jsonl")
        return StreamingResponse(chunks, headers=headers, media_type="application/x-ndjson")
    suffix = None if wanted.format is None else f".{wanted.format}"
    exported = export_sheet(service.store, job, served.model, suffix, guesser)
    headers = _download_headers(job.name, exported.suffix)
    return Response(exported.content, headers=headers, media_type="application/octet-stream")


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
