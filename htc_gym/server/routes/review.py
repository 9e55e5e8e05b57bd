"""A reviewer's actions, and the search for a label."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.background import BackgroundTask

from htc_gym.server.review_queue import Session, Turn
from htc_gym.server.routes import EXAMPLE_LABEL, MAX_INTEGER, AppService, AsciiJson, Body, JobId, replies
from htc_gym.server.routes.replies import deepest_labels, job_json, label_json, named_label
from htc_gym.server.service import Service
from htc_gym.server.store import Document, Step
from htc_gym.taxonomy import without_parents

router = APIRouter(prefix="/v1", tags=["Review"])

_MAX_CHARACTERS_SHOWN = 100_000
_LabelName = Annotated[str, Field(max_length=2000, description="A label's id, name or path.", examples=[EXAMPLE_LABEL])]
_Several = Annotated[
    bool | None, Field(description="Whether the document may have labels on several paths. The default is the model's.")
]


class Reviewer(Body):
    reviewer: str = Field(
        min_length=1, max_length=100, description="Any name that no one else is using.", examples=["first"]
    )


class Opening(Reviewer):
    row: int | None = Field(None, ge=0, le=MAX_INTEGER, description="A document to open, counted from 0.")


class Holding(Reviewer):
    row: int = Field(ge=0, le=MAX_INTEGER, description="The document, counted from 0.", examples=[0])


class Action(Holding):
    revision: int = Field(
        ge=0,
        le=MAX_INTEGER,
        description="That of the document as it was shown. If it has changed, the reply is 409.",
        examples=[0],
    )


class Answer(Action):
    label: _LabelName
    reply: bool | None = Field(description='Whether it applies. null is "don\'t know".', examples=[False])
    several: _Several = None


class Edit(Action):
    label: _LabelName
    applies: bool = Field(description="True sets the label, and false removes it.", examples=[True])
    several: _Several = None


class Confirmation(Action):
    labels: list[_LabelName] = Field(
        max_length=2000,
        description="All of them, or none if none applies. Ancestors are added.",
        examples=[[EXAMPLE_LABEL]],
    )


@router.post("/jobs/{job}/next", response_model=replies.Turn)
def next_document(job: JobId, body: Opening, service: AppService) -> AsciiJson:
    """Take a document that no one else has, or go on with your own.

    This and the actions below reply with a turn. The reply comes only once the action is on the disk.
    """
    service.current().prepare_questions_in_background()
    session = Session(job, body.reviewer)
    turn = service.review_queue.open(session, body.row)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/answer", response_model=replies.Turn)
def answer(job: JobId, body: Answer, service: AppService) -> AsciiJson:
    """Answer a question. With one label a document, a yes to a leaf finishes it, and the turn is for the next."""
    session = Session(job, body.reviewer)
    step = Step(body.label, body.reply, asked=True)
    turn = service.review_queue.step(session, body.row, body.revision, step, body.several)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/edit", response_model=replies.Turn)
def edit(job: JobId, body: Edit, service: AppService) -> AsciiJson:
    """Set or remove a label. That ends the questions about this document, which then needs confirming.

    With one label a document, a new one replaces the old. Removing one removes the ancestors that only it brought.
    """
    session = Session(job, body.reviewer)
    step = Step(body.label, body.applies, asked=False)
    turn = service.review_queue.step(session, body.row, body.revision, step, body.several)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/confirm", response_model=replies.Turn)
def confirm(job: JobId, body: Confirmation, service: AppService) -> AsciiJson:
    """Finish a document with exactly these labels."""
    session = Session(job, body.reviewer)
    turn = service.review_queue.confirm(session, body.row, body.revision, body.labels)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/skip", response_model=replies.Turn)
def skip(job: JobId, body: Action, service: AppService) -> AsciiJson:
    """Send a document to the end of the queue. It keeps its answers."""
    session = Session(job, body.reviewer)
    turn = service.review_queue.skip(session, body.row, body.revision)
    return _reply(service, session, turn)


@router.post("/jobs/{job}/undo", response_model=replies.Turn)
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


@router.get("/labels", response_model=replies.FoundLabels)
def search_labels(
    service: AppService,
    query: Annotated[
        str, Query(max_length=200, description="Words of names, synonyms and descriptions, or an id.")
    ] = "",
    under: Annotated[str | None, Query(max_length=2000, description="Look only below this label.")] = None,
    count: Annotated[int, Query(ge=1, le=200, description="How many to give.")] = 50,
    job: Annotated[int | None, Query(ge=0, le=MAX_INTEGER, description="With `row`, a document to search for.")] = None,
    row: Annotated[int, Query(ge=0, le=MAX_INTEGER, description="Of equal matches, its likeliest come first.")] = 0,
) -> AsciiJson:
    """The labels that match best. With no query they are those at the top, or directly below `under`."""
    served = service.current()
    scores = None if job is None else served.all_scores(service.store.documents.get(job, row))
    matches, total = service.label_search.find(query, under, count, served.model.assignable_labels, scores)
    return AsciiJson(replies.FoundLabels(labels=[label_json(service, label) for label in matches], total=total))


def _reply(service: Service, session: Session, turn: Turn) -> AsciiJson:
    job = service.store.jobs.get(session.job)
    service.triage_worker.keep_in_order(job)
    reply = replies.Turn(
        job=job_json(service, job),
        can_undo=service.store.documents.last_change(session.job, session.reviewer) is not None,
        finished=None,
        document=None,
    )
    if turn.finished is not None:
        deepest = deepest_labels(service, turn.finished.scores)
        names = [label["name"] for label in deepest]
        reply["finished"] = replies.Finished(id=turn.finished.name, names=names, deepest=deepest)
    if turn.document is not None and turn.next_question is not None and turn.choices is not None:
        served = service.current()
        question, scores, lacks_agent = turn.next_question
        reply["lacks_agent"] = lacks_agent
        reply["document"] = _document_json(turn.document)
        reply["question"] = None if question is None else label_json(service, question)
        reply["choices"] = [
            label_json(service, label) | {"probability": probability} for label, probability in turn.choices.items()
        ]
        suggestion = served.suggestion(turn.document)
        reply["suggestion"] = None if suggestion is None else [named_label(service, label) for label in suggestion]
        reply["several"] = not served.has_one_path
        reply["labels"] = list(scores)
        reply["deepest"] = deepest_labels(service, scores)
        reply["names"] = [label["name"] for label in reply["deepest"]]
        reply["stops_short"] = not served.model.assignable_labels[without_parents(served.model.taxonomy, scores)].all()
        reply["tree"] = [
            replies.TreeNode(**named_label(service, label), depth=depth, score=score, answer=answer)
            for label, depth, score, answer in service.labels.tree(scores, turn.document.work.answers, question)
        ]
    return AsciiJson(reply, background=BackgroundTask(service.review_queue.prefetch, turn))


def _document_json(document: Document) -> replies.OpenDocument:
    text = document.content.get("text")
    pair = document.content.get("pair")
    work = document.work
    return replies.OpenDocument(
        row=document.row,
        revision=work.revision,
        id=document.name,
        text=_shown_part(text),
        pair=_shown_part(pair),
        is_cut=_shown_part(text) != text or _shown_part(pair) != pair,
        state=work.state,
        source=document.source,
        reason=document.review_reason,
        answers=work.answers,
        is_edited=work.is_edited,
    )


def _shown_part(text: str | None) -> str | None:
    return None if text is None else text[:_MAX_CHARACTERS_SHOWN]
