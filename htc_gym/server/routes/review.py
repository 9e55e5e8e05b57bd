"""A reviewer's actions, and the search for a label."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.background import BackgroundTask

from htc_gym.server.review_queue import Session, Turn
from htc_gym.server.routes import MAX_INTEGER, AppService, AsciiJson, Body, JobId, job_json
from htc_gym.server.service import Service
from htc_gym.server.store import Document, Step

router = APIRouter(prefix="/v1", tags=["Review"])

_MAX_CHARACTERS_SHOWN = 100_000
_Number = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
_LabelName = Annotated[str, Field(max_length=2000, description="A label's id, name or path.")]


class Reviewer(Body):
    reviewer: str = Field(min_length=1, max_length=100, description="Any name that no one else is using.")


class Opening(Reviewer):
    row: _Number | None = Field(None, description="A document to open, counted from 0.")


class Holding(Reviewer):
    row: _Number


class Action(Holding):
    revision: _Number = Field(description="That of the document as it was shown. If it has changed, the reply is 409.")


class Answer(Action):
    label: _LabelName
    reply: bool | None = Field(description='null is "don\'t know".')


class Edit(Action):
    label: _LabelName
    applies: bool


class Confirmation(Action):
    labels: list[_LabelName] = Field(max_length=2000, description="All of them. Ancestors are added.")


@router.post("/jobs/{job}/next")
def next_document(job: JobId, body: Opening, service: AppService) -> AsciiJson:
    """Take a document that no one else has, or go on with your own.

    This and the actions below reply with a turn: the `document`, which is null if none is free, its `question`, its
    `labels` so far, their `tree`, and the `job`. The reply comes only once the action is on the disk.
    """
    service.current().prepare_questions_in_background()
    session = Session(job, body.reviewer)
    turn = service.review_queue.open(session, body.row)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/answer")
def answer(job: JobId, body: Answer, service: AppService) -> AsciiJson:
    """Answer a question. If that settles the document, it is under `finished`, and the turn is for the next."""
    session = Session(job, body.reviewer)
    step = Step(body.label, body.reply, asked=True)
    turn = service.review_queue.step(session, body.row, body.revision, step)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/edit")
def edit(job: JobId, body: Edit, service: AppService) -> AsciiJson:
    """Add or remove a label. That ends the questions about this document, which then needs confirming."""
    session = Session(job, body.reviewer)
    step = Step(body.label, body.applies, asked=False)
    turn = service.review_queue.step(session, body.row, body.revision, step)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/confirm")
def confirm(job: JobId, body: Confirmation, service: AppService) -> AsciiJson:
    """Finish a document with exactly these labels."""
    session = Session(job, body.reviewer)
    turn = service.review_queue.confirm(session, body.row, body.revision, body.labels)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/skip")
def skip(job: JobId, body: Action, service: AppService) -> AsciiJson:
    """Send a document to the end of the queue. It keeps its answers."""
    session = Session(job, body.reviewer)
    turn = service.review_queue.skip(session, body.row, body.revision)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/undo")
def undo(job: JobId, body: Reviewer, service: AppService) -> AsciiJson:
    """Take back your last action, and open the document that it was on."""
    session = Session(job, body.reviewer)
    turn = service.review_queue.undo(session)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/hold", status_code=204)
def hold(job: JobId, body: Holding, service: AppService) -> None:
    """Keep a document for five more minutes. Every action does so too."""
    service.review_queue.hold(Session(job, body.reviewer), body.row)


@router.post("/jobs/{job}/leave", status_code=204)
def leave(job: JobId, body: Reviewer, service: AppService) -> None:
    """Give your document back at once."""
    service.review_queue.leave(Session(job, body.reviewer))


@router.get("/labels")
def search_labels(
    service: AppService,
    query: Annotated[str, Query(max_length=200, description="Parts of names, synonyms and ids.")] = "",
    under: Annotated[str | None, Query(max_length=2000, description="Look only below this label.")] = None,
    count: Annotated[int, Query(ge=1, le=200)] = 50,
) -> AsciiJson:
    """The labels that match best. With no query they are those at the top, or directly below `under`."""
    matches, total = service.labels.search(query, under, count)
    return AsciiJson({"labels": [service.labels.describe(label) for label in matches], "total": total})


def _reply(service: Service, session: Session, turn: Turn) -> AsciiJson:
    labels = service.labels
    reply: dict[str, Any] = {
        "job": job_json(service, service.store.jobs.get(session.job)),
        "can_undo": service.store.documents.last_change(session.job, session.reviewer) is not None,
        "finished": None,
        "document": None,
    }
    if turn.finished is not None:
        reply["finished"] = {"id": turn.finished.name, "names": labels.deepest_names(turn.finished.scores)}
    if turn.document is not None and turn.next_question is not None:
        question = turn.next_question.question
        scores = turn.next_question.scores
        reply["document"] = _document_json(turn.document)
        reply["question"] = None if question is None else labels.describe(question)
        reply["lacks_agent"] = turn.next_question.lacks_agent
        reply["labels"] = list(scores)
        reply["names"] = labels.deepest_names(scores)
        reply["tree"] = labels.tree(scores, turn.document.work.answers, question)
    return AsciiJson(reply, background=BackgroundTask(service.review_queue.prefetch, turn))


def _document_json(document: Document) -> dict[str, Any]:
    text = document.content.get("text")
    pair = document.content.get("pair")
    work = document.work
    return {
        "row": document.row,
        "revision": work.revision,
        "id": document.name,
        "text": _shown_part(text),
        "pair": _shown_part(pair),
        "is_cut": _shown_part(text) != text or _shown_part(pair) != pair,
        "state": work.state,
        "reason": document.review_reason,
        "answers": work.answers,
        "is_edited": work.is_edited,
    }


def _shown_part(text: str | None) -> str | None:
    return None if text is None else text[:_MAX_CHARACTERS_SHOWN]
