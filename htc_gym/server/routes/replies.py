"""What the routes reply, with the meaning of each field, and the parts that several of them make."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from htc_gym.server.progress import NextStep
from htc_gym.server.service import Service
from htc_gym.server.store import Job, Source, State
from htc_gym.taxonomy import marked, path_to


def means(text: str) -> Any:
    return Field(description=text)


_LabelId = Annotated[str, means("The label's id.")]
_Name = Annotated[str, means("Its name.")]
_Code = Annotated[str | None, means("Its short code or id. Null if that only repeats the name.")]
_Row = Annotated[int, means("Its place in the file, from 0.")]
_DocumentId = Annotated[str, means("Its id in the file.")]
_State = Annotated[State, means("`new` until the model has read the file, then `filed`, `waiting` or `reviewed`.")]
_Source = Annotated[Source, means("Who its labels are from. They are a person's only if one chose them all.")]
_Names = Annotated[list[str], means("The names of its deepest labels.")]


# Labels


class NamedLabel(TypedDict):
    id: _LabelId
    name: _Name
    code: _Code


_Deepest = Annotated[list[NamedLabel], means("Its deepest labels.")]


class Label(TypedDict):
    id: _LabelId
    name: _Name
    code: _Code
    path: Annotated[list[str], means("The names of its ancestors, from the top.")]
    description: Annotated[str, means("What the taxonomy says of it.")]
    synonyms: Annotated[list[str], means("Its other names.")]
    children: Annotated[int, means("How many labels are directly below it.")]
    assignable: Annotated[bool, means("Whether documents are filed under it, and not only below it.")]
    probability: NotRequired[Annotated[float, means("In `choices`: how likely the model finds it.")]]


class FoundLabels(TypedDict):
    labels: Annotated[list[Label], means("The best matches, best first.")]
    total: Annotated[int, means("How many match.")]


# Jobs


class JobSummary(TypedDict):
    id: Annotated[int, means("The job's id.")]
    name: Annotated[str, means("The file's name.")]
    created: Annotated[str, means("When it was uploaded, in UTC.")]
    notes: Annotated[list[str], means("What the reader said, such as which columns it used.")]
    precision: Annotated[float, means("How often the filed labels are to be right.")]
    refusal: Annotated[str | None, means("Why that cannot be promised, so that nothing is filed.")]
    failure: Annotated[str | None, means("Why the model gave up reading it. Setting a precision tries again.")]
    documents: Annotated[int, means("How many it has.")]
    sorted: Annotated[int, means("How many the model has read. None is filed until this reaches `documents`.")]
    new: Annotated[int, means("The documents that are neither filed nor flagged yet.")]
    filed: Annotated[int, means("Those that meet the precision, by the model or a language model.")]
    waiting: Annotated[int, means("Those that wait for review.")]
    reviewed: Annotated[int, means("Those that a person has settled, and the copies of their texts.")]
    answers: Annotated[int, means("Those about which a person has said something that an update can learn.")]
    questions_a_document: Annotated[float | None, means("The mean for the reviewed ones. Choosing counts as one.")]
    reviewers: Annotated[int, means("How many people have a document open.")]


class DeletedJob(TypedDict):
    id: Annotated[int, means("The job's id.")]
    name: Annotated[str, means("The file's name.")]
    answers: Annotated[int, means("How many answered documents are kept.")]


class Jobs(TypedDict):
    jobs: Annotated[list[JobSummary], means("Every job, newest first.")]


class DeletedJobs(TypedDict):
    jobs: Annotated[list[DeletedJob], means("Newest first.")]


class FirstReviewer(TypedDict):
    name: Annotated[str, means("The language model's name.")]
    is_asking: Annotated[bool, means("Whether it has more of this job to review.")]
    problem: Annotated[str | None, means("Why it stopped. It is asked again later.")]
    verdict: Annotated[str | None, means("How it did on labelled documents, in words. Null before its first answers.")]
    usage: Annotated[str | None, means("The calls and tokens since the server started. Null if it is not being asked.")]
    unlearned: Annotated[int, means("How many new labels of its own are sure enough for an update to learn.")]


class Progress(TypedDict):
    estimate: Annotated[
        dict[str, Any] | None,
        means("What `htc-gym estimate --json` gives for the export with `guesses`. Null until the first is made."),
    ]
    why_no_estimate: Annotated[str | None, means("Why there will be none.")]
    is_current: Annotated[bool, means("Whether the estimate counts every answer. If not, ask again shortly.")]
    reviews_left: Annotated[
        list[int] | None, means("The fewest and the most reviews until the share of right rows reaches the precision.")
    ]
    unlearned: Annotated[int, means("How many answered documents the model in use has not learned.")]
    llm: Annotated[FirstReviewer | None, means("The language model that reviews first, if one does or did.")]
    next_step: Annotated[NextStep, means("What is most useful now.")]


class ListedDocument(TypedDict):
    row: _Row
    id: _DocumentId
    text: Annotated[str | None, means("The start of its text. Null for a vector.")]
    state: _State
    source: _Source
    names: _Names
    deepest: _Deepest


class ListedDocuments(TypedDict):
    documents: Annotated[list[ListedDocument], means("The page that was asked for.")]
    total: Annotated[int, means("How many match.")]


class Column(TypedDict):
    title: Annotated[str, means("Its title, or its number if there is no header.")]
    key: Annotated[str, means("What to call it in `text_column` and the like.")]
    role: Annotated[str | None, means("`text`, `pair`, `id` or `labels`. Null if it is not read.")]
    cells: Annotated[list[str], means("The start of its first few cells.")]


class Reading(TypedDict):
    words: Annotated[str, means("What it is.")]
    options: Annotated[list[tuple[str, str]], means("The parameters that choose it, each a name and a value.")]


class Preview(TypedDict):
    documents: Annotated[int, means("How many would be read.")]
    labelled: Annotated[int, means("How many have labels of their own, which would count as a person's.")]
    columns: Annotated[list[Column], means("The first columns, and any others that are read.")]
    notes: Annotated[list[str], means("What the reader says.")]
    problem: Annotated[str | None, means("Why the file would be refused.")]
    readings: Annotated[list[Reading], means("If it is ambiguous, the ways to read it.")]


# Review


class OpenDocument(TypedDict):
    row: _Row
    revision: Annotated[int, means("What the next action must name.")]
    id: _DocumentId
    text: Annotated[str | None, means("Its text. Null for a vector.")]
    pair: Annotated[str | None, means("Its second text.")]
    is_cut: Annotated[bool, means("Whether a text is longer than what is given here.")]
    state: _State
    source: _Source
    reason: Annotated[str | None, means("Why it waits: a prediction's `review_reason`, or `drawn` or `unread`.")]
    answers: Annotated[dict[str, bool | None], means("What has been said of single labels.")]
    is_edited: Annotated[bool, means("Whether a person has set or removed a label.")]


class Finished(TypedDict):
    id: _DocumentId
    names: _Names
    deepest: _Deepest


class TreeNode(TypedDict):
    id: _LabelId
    name: _Name
    code: _Code
    depth: Annotated[int, means("0 at the top.")]
    score: Annotated[float | None, means("Its probability. Null if the document does not have it.")]
    answer: Annotated[str | None, means("`yes`, `no` or `unknown`, if that was said of it.")]


class Turn(TypedDict):
    job: Annotated[JobSummary, means("The job as it now stands.")]
    can_undo: Annotated[bool, means("Whether this reviewer has an action to take back.")]
    finished: Annotated[Finished | None, means("The document that this action finished.")]
    document: Annotated[OpenDocument | None, means("The open one. If none is free, the fields below are missing.")]
    question: NotRequired[Annotated[Label | None, means("The label to say yes or no to, if one is worth asking.")]]
    lacks_agent: NotRequired[Annotated[bool, means("Whether there is no question because none can be chosen yet.")]]
    choices: NotRequired[Annotated[list[Label], means("Up to nine of the likeliest labels, best first.")]]
    suggestion: NotRequired[
        Annotated[list[NamedLabel] | None, means("What a language model chose, if anything. Null if none counts.")]
    ]
    several: NotRequired[Annotated[bool, means("Whether the model gives a document labels on several paths.")]]
    labels: NotRequired[Annotated[list[str], means("The ids of its labels so far, with their ancestors.")]]
    names: NotRequired[_Names]
    deepest: NotRequired[_Deepest]
    stops_short: NotRequired[Annotated[bool, means("Whether one of those is too high to file documents under.")]]
    tree: NotRequired[Annotated[list[TreeNode], means("Its labels, answers and question, depth first.")]]


# The model


class Prediction(TypedDict):
    id: Annotated[str, means("The document's id.")]
    labels: Annotated[list[str], means("The ids of its labels, with their ancestors.")]
    scores: Annotated[dict[str, float], means("The probability of each.")]
    source: _Source
    review: NotRequired[Annotated[bool, means("With `precision` or `threshold`: whether a person should see it.")]]
    review_reason: NotRequired[Annotated[str, means("`unsure`, `unfamiliar`, `empty` or `unpromised`.")]]
    top: NotRequired[Annotated[list[str], means("With `top_k`: the likeliest labels.")]]
    top_scores: NotRequired[Annotated[dict[str, float], means("Their probabilities.")]]
    why: NotRequired[Annotated[dict[str, Any], means("With `why`: the `words` and `nearest` for each label.")]]


class Predictions(TypedDict):
    predictions: Annotated[list[Prediction], means("One for each document, in order.")]


class Health(TypedDict):
    status: Annotated[str, means("Always `ok`.")]
    version: Annotated[str, means("The release of htc-gym.")]


class Status(TypedDict):
    run: Annotated[str, means("The name of the run's folder.")]
    labels: Annotated[int, means("How many the taxonomy has.")]
    version: Annotated[int, means("The version of the model that is in use. 0 is the run itself.")]
    precision: Annotated[float, means("For a file that is uploaded without one.")]
    upload_bytes: Annotated[int, means("The largest upload.")]
    questions: Annotated[Literal["preparing", "ready", "none"], means("Whether the model can ask questions.")]
    why_no_questions: Annotated[str | None, means("Why it never will.")]
    updating: Annotated[bool, means("Whether an update is under way.")]
    unlearned: Annotated[int, means("How many answered documents the model in use has not learned.")]
    failure: Annotated[str | None, means("Why the last update gave no version, or why background work is stuck.")]
    failed_jobs: Annotated[list[JobSummary], means("The jobs that the model gave up reading.")]


class Comparison(TypedDict):
    verdict: Annotated[Literal["better", "worse", "same"], means("`same` if chance may explain the difference.")]
    documents: Annotated[int, means("How many held-out documents it rests on.")]
    before: Annotated[float, means("The other model's Samples-F1.")]
    after: Annotated[float, means("This version's.")]
    standard_error: Annotated[float, means("That of the difference.")]


class Version(TypedDict, total=False):
    version: Annotated[int, means("Its number. 0 is the run itself, which has no other field.")]
    created: Annotated[str, means("When it was made, in UTC.")]
    jobs: Annotated[list[int], means("The jobs that it learned from.")]
    last_revision: Annotated[int, means("The latest action that it learned.")]
    documents: Annotated[int, means("How many answered documents it was given.")]
    confirmed: Annotated[int, means("How many of those had all their labels.")]
    held_out: Annotated[int, means("How many of those the run keeps for scoring.")]
    from_llm: Annotated[int, means("How many other documents it learned with a language model's labels.")]
    compared_with: Annotated[int, means("The version that was in use before it.")]
    against_previous: Annotated[Comparison | None, means("How it does against that one. Null if nothing can show it.")]
    against_run: Annotated[Comparison | None, means("The same, against the run itself.")]
    scores: Annotated[dict[str, Any], means("The scores of each held-out split, for the run and for this version.")]
    changes: Annotated[dict[str, Any], means("As `htc-gym diff` gives them, on documents that no one had touched.")]
    names: Annotated[dict[str, str], means("The names of the labels in the examples of `changes`.")]


class Versions(TypedDict):
    in_use: Annotated[int, means("The version that answers.")]
    models: Annotated[list[Version], means("Every version, newest first.")]


class Updating(TypedDict):
    updating: Annotated[bool, means("Always true. `/v1/status` says when it has ended.")]


class InUse(TypedDict):
    in_use: Annotated[int, means("The version that answers now.")]


class Refused(TypedDict):
    detail: Annotated[str, means("The cause.")]


def job_json(service: Service, job: Job) -> JobSummary:
    reviewed = job.counts["reviewed"]
    return JobSummary(
        id=job.id,
        name=job.name,
        created=job.created,
        notes=job.notes,
        precision=job.precision,
        refusal=job.refusal,
        failure=job.failure,
        documents=job.size,
        sorted=job.sorted,
        new=job.counts["new"],
        filed=job.counts["filed"],
        waiting=job.counts["waiting"],
        reviewed=reviewed,
        answers=job.answers,
        questions_a_document=round(job.questions / reviewed, 2) if reviewed else None,
        reviewers=len(service.review_queue.leases.holders(job.id)),
    )


def first_reviewer_json(service: Service, job: Job) -> FirstReviewer | None:
    worker = service.llm_worker
    weighed = service.current().llm_of(job.id)
    if worker is not None:
        name = worker.llm.name
    elif weighed is not None:
        name = weighed.answers.name
    else:
        return None
    return FirstReviewer(
        name=name,
        is_asking=worker is not None and worker.is_asking(job),
        problem=None if worker is None else worker.problem,
        verdict=None if weighed is None else weighed.verdict.describe(weighed.answers.name),
        usage=None if worker is None else worker.llm.usage,
        unlearned=service.versions.unlearned_from_llm(job),
    )


def named_label(service: Service, label: str) -> NamedLabel:
    return NamedLabel(id=label, name=service.labels.name(label), code=service.labels.code(label))


def deepest_labels(service: Service, labels: Iterable[str]) -> list[NamedLabel]:
    return [named_label(service, label) for label in service.labels.deepest(labels)]


def label_json(service: Service, label: str) -> Label:
    taxonomy = service.labels.taxonomy
    position = taxonomy.index[label]
    return Label(
        **named_label(service, label),
        path=[taxonomy.names[ancestor] for ancestor in path_to(taxonomy, position)[:-1]],
        description=taxonomy.descriptions[position],
        synonyms=list(taxonomy.synonyms[position]),
        children=len(marked(taxonomy.children, position)),
        assignable=bool(service.current().model.assignable_labels[position]),
    )
