"""A reviewer's actions, and the search for a label."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.background import BackgroundTask

from htc_gym.server.review_queue import Session, Turn
from htc_gym.server.routes.shared import LARGEST, AsciiJson, Body, JobId, LabelName, Served, job_json
from htc_gym.server.service import Service
from htc_gym.server.store import Step

router = APIRouter(prefix="/v1", tags=["Review"])

_SHOWN_CHARACTERS = 100_000
_Number = Annotated[int, Field(ge=0, le=LARGEST)]


class Reviewer(Body):
    reviewer: str = Field(min_length=1, max_length=100, description="Any name that no one else is using.")


class Opening(Reviewer):
    row: _Number | None = Field(None, description="A document to open, counted from 0.")


class Holding(Reviewer):
    row: _Number


class Action(Holding):
    revision: _Number = Field(description="That of the document as it was shown. If it has changed, the reply is 409.")


class Answer(Action):
    label: LabelName
    reply: bool | None = Field(description='null is "don\'t know".')


class Edit(Action):
    label: LabelName
    applies: bool


class Confirmation(Action):
    labels: list[LabelName] = Field(max_length=2000, description="All of them. Ancestors are added.")


@router.post("/jobs/{job}/next")
def next_document(job: JobId, body: Opening, service: Served) -> AsciiJson:
    """Take a document that no one else has, or go on with your own.

    This and the actions below reply with a turn: the `document`, which is null if none is free, its `question`, its
    `labels` so far, their `tree`, and the `job`. The reply comes only once the action is on the disk.
    """
    service.current().prepare_questions_soon()
    return _reply(service, seat := Session(job, body.reviewer), service.desk.open(seat, body.row))


@router.post("/jobs/{job}/answer")
def answer(job: JobId, body: Answer, service: Served) -> AsciiJson:
    """Answer a question. If that settles the document, it is under `finished`, and the turn is for the next."""
    seat, step = Session(job, body.reviewer), Step(body.label, body.reply, asked=True)
    return _reply(service, seat, service.desk.step(seat, body.row, body.revision, step))


@router.post("/jobs/{job}/edit")
def edit(job: JobId, body: Edit, service: Served) -> AsciiJson:
    """Add or remove a label. That ends the questions about this document, which then needs confirming."""
    seat, step = Session(job, body.reviewer), Step(body.label, body.applies, asked=False)
    return _reply(service, seat, service.desk.step(seat, body.row, body.revision, step))


@router.post("/jobs/{job}/confirm")
def confirm(job: JobId, body: Confirmation, service: Served) -> AsciiJson:
    """Finish a document with exactly these labels."""
    seat = Session(job, body.reviewer)
    return _reply(service, seat, service.desk.confirm(seat, body.row, body.revision, body.labels))


@router.post("/jobs/{job}/skip")
def skip(job: JobId, body: Action, service: Served) -> AsciiJson:
    """Send a document to the end of the queue. It keeps its answers."""
    return _reply(service, seat := Session(job, body.reviewer), service.desk.skip(seat, body.row, body.revision))


@router.post("/jobs/{job}/undo")
def undo(job: JobId, body: Reviewer, service: Served) -> AsciiJson:
    """Take back your last action, and open the document that it was on."""
    return _reply(service, seat := Session(job, body.reviewer), service.desk.undo(seat))


@router.post("/jobs/{job}/hold", status_code=204)
def hold(job: JobId, body: Holding, service: Served) -> None:
    """Keep a document for five more minutes. Every action does so too."""
    service.desk.hold(Session(job, body.reviewer), body.row)


@router.post("/jobs/{job}/leave", status_code=204)
def leave(job: JobId, body: Reviewer, service: Served) -> None:
    """Give your document back at once."""
    service.desk.leave(Session(job, body.reviewer))


@router.get("/labels")
def search_labels(
    service: Served,
    query: Annotated[str, Query(max_length=200, description="Parts of names, synonyms and ids.")] = "",
    under: Annotated[str | None, Query(max_length=2000, description="Look only below this label.")] = None,
    count: Annotated[int, Query(ge=1, le=200)] = 50,
) -> AsciiJson:
    """The labels that match best. With no query they are those at the top, or directly below `under`."""
    found, total = service.labels.search(query, under, count)
    return AsciiJson({"labels": [*map(service.labels.describe, found)], "total": total})


def _reply(service: Service, seat: Session, turn: Turn) -> AsciiJson:
    labels, (document, outlook, finished) = service.labels, turn
    reply: dict[str, Any] = {
        "job": job_json(service, service.store.jobs.get(seat.job)),
        "can_undo": service.store.documents.last_change(*seat) is not None,
        "finished": finished and {"id": finished.name, "names": labels.deepest_names(finished.scores)},
        "document": None,
    }
    if document is not None and outlook is not None:
        work, texts = document.work, [document.content.get(key) for key in ("text", "pair")]
        reply["document"] = {
            "row": document.row,
            "revision": work.revision,
            "id": document.name,
            "text": texts[0] and texts[0][:_SHOWN_CHARACTERS],
            "pair": texts[1] and texts[1][:_SHOWN_CHARACTERS],
            "is_cut": any(len(text or "") > _SHOWN_CHARACTERS for text in texts),
            "state": work.state,
            "reason": (document.prediction or {}).get("review_reason"),
            "answers": work.answers,
            "is_edited": work.is_edited,
        }
        reply["question"] = outlook.question and labels.describe(outlook.question)
        reply["lacks_agent"] = outlook.lacks_agent
        reply["labels"], reply["names"] = list(outlook.scores), labels.deepest_names(outlook.scores)
        reply["tree"] = labels.tree(outlook.scores, work.answers, outlook.question)
    return AsciiJson(reply, background=BackgroundTask(service.desk.think_ahead, turn))
