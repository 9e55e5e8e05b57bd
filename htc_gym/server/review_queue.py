"""The queue that people review from: who has which document open, and what each of their actions does to it."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from htc_gym.server.errors import Conflict
from htc_gym.server.labels import Labels
from htc_gym.server.served import NextQuestion, ServedModel
from htc_gym.server.store import Document, Step, Store, Work

# An open page renews its lease every few seconds, but a browser lets a hidden tab do so only once a minute.
LEASE_SECONDS = 300


class Session(NamedTuple):
    """One reviewer on one job."""

    job: int
    reviewer: str


class Turn(NamedTuple):
    """What a reviewer sees after an action."""

    document: Document | None = None  # The one that they have open. None if none is free
    next_question: NextQuestion | None = None
    choices: dict[str, float] | None = None  # The likeliest labels, with their probabilities
    finished: Document | None = None  # The one that the action finished, if it did


class _Lease(NamedTuple):
    job: int
    row: int
    renewed_at: float


class Leases:
    """Who has which document open, so that no two people do the same one. Each reviewer holds at most one.

    Nothing is stored: after a restart, open pages claim their documents again.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._by_reviewer: dict[str, _Lease] = {}

    def holders(self, job: int) -> dict[int, str]:
        """Return the reviewer of each row that is open."""
        return {lease.row: reviewer for reviewer, lease in self._unexpired().items() if lease.job == job}

    def held_by(self, reviewer: str, job: int) -> int | None:
        """Return the row of this job that the reviewer has open, if there is one."""
        lease = self._unexpired().get(reviewer)
        if lease is None or lease.job != job:
            return None
        return lease.row

    def claim(self, reviewer: str, job: int, row: int) -> None:
        holder = self.holders(job).get(row)
        if holder is not None and holder != reviewer:
            raise Conflict("someone else has this document open")
        self._by_reviewer = self._unexpired() | {reviewer: _Lease(job, row, self._clock())}

    def release(self, reviewer: str) -> None:
        self._by_reviewer.pop(reviewer, None)

    def _unexpired(self) -> dict[str, _Lease]:
        oldest = self._clock() - LEASE_SECONDS
        leases = self._by_reviewer.copy()  # Another thread may release one meanwhile.
        return {reviewer: lease for reviewer, lease in leases.items() if lease.renewed_at > oldest}


class ReviewQueue:
    """Hands out documents, and stores each action before it replies.

    An action names the revision of the document that its sender saw. So if it is sent twice, it counts once.
    """

    def __init__(self, store: Store, labels: Labels, current_model: Callable[[], ServedModel]) -> None:
        self.leases = Leases()
        self._documents = store.documents
        self._labels = labels
        self._current_model = current_model
        self._lock = threading.RLock()

    def open(self, session: Session, row: int | None = None) -> Turn:
        """Give the reviewer this row, or else the one that they have, or else the first that is free."""
        with self._lock:
            if row is None:
                row = self.leases.held_by(session.reviewer, session.job)
            if row is None:
                free = self._first_free(session.job)
                if free is None:
                    self.leases.release(session.reviewer)
                    return Turn()
                row = free.row
            document = self.hold(session, row)
        return self._turn(document)

    def hold(self, session: Session, row: int, revision: int | None = None) -> Document:
        """Take or renew the lease on a document, and return it. Refuse if it is not at `revision`."""
        with self._lock:
            document = self._documents.get(session.job, row)
            if document.prediction is None and not document.is_settled:
                raise Conflict("the model has not read this document yet. Try again in a moment")
            if revision is not None and revision != document.work.revision:
                raise Conflict("this document has changed since it was shown, so nothing was done")
            self.leases.claim(session.reviewer, session.job, row)
            return document

    def leave(self, session: Session) -> None:
        with self._lock:
            if self.leases.held_by(session.reviewer, session.job) is not None:
                self.leases.release(session.reviewer)

    def step(self, session: Session, row: int, revision: int, step: Step, several: bool | None = None) -> Turn:
        """Take an answer or an edit about one label.

        Args:
            several: Whether the document may have labels on several paths. The default is as the model has it.
        """
        served = self._current_model()
        if several is None:
            several = not served.has_one_path
        step = step._replace(label=self._labels.resolve(step.label))
        document = self.hold(session, row, revision)
        changed = self._save(session, document, _after_step(served, self._labels, document, step, several))
        if changed.work.confirmed:
            return self._open_next(session, finished=changed)
        return self._turn(changed)

    def confirm(self, session: Session, row: int, revision: int, labels: Sequence[str]) -> Turn:
        """Finish a document with exactly these labels and their ancestors."""
        label_ids = [self._labels.resolve(label) for label in labels]
        document = self.hold(session, row, revision)
        changed = self._save(session, document, _confirmed(document.work, self._labels.closed(label_ids)))
        return self._open_next(session, finished=changed)

    def skip(self, session: Session, row: int, revision: int) -> Turn:
        """Send a document to the end of the queue, with its answers."""
        with self._lock:
            document = self.hold(session, row, revision)
            if document.work.state == "waiting":
                last_place = self._documents.end_of_queue(session.job)
                self._save(session, document, replace(document.work, place=last_place))
        return self._open_next(session)

    def undo(self, session: Session) -> Turn:
        """Take back the reviewer's last action, on whichever document it was."""
        with self._lock:
            change = self._documents.last_change(session.job, session.reviewer)
            if change is None:
                raise Conflict("there is nothing to undo")
            if self._documents.get(session.job, change.row).work.revision != change.revision:
                raise Conflict("someone else has since worked on that document, so your last action stands")
            self._documents.revert(self.hold(session, change.row))
        return self.open(session, change.row)

    def prefetch(self, turn: Turn) -> None:
        """While a person reads, fill the cache for the next document, and for a yes and a no on this one."""
        if turn.document is None or turn.next_question is None:
            return
        document = turn.document
        question = turn.next_question.question
        upcoming = []
        following = self._first_free(document.job)
        if following is not None:
            upcoming.append((following, following.work.answers))
        if question is not None:
            for reply in (True, False):
                upcoming.append((document, document.work.answers | {question: reply}))

        served = self._current_model()
        for upcoming_document, answers in upcoming:
            if self._documents.rows(document.job, document.row, 1) != [document]:
                return  # They have answered already.
            served.next_question(upcoming_document, answers)
            served.all_scores(upcoming_document)

    def _turn(self, document: Document) -> Turn:
        served = self._current_model()
        choices = served.choices(document, _answers_that_narrow(served, document.work))
        return Turn(document, _next_question(served, document), choices)

    def _first_free(self, job: int) -> Document | None:
        free = self._documents.next_waiting(job, taken=self.leases.holders(job))
        return free[0] if free else None

    def _save(self, session: Session, document: Document, work: Work) -> Document:
        """Store new work on a document, unless that has changed since it was read, and return the result."""
        with self._lock:
            held = self.hold(session, document.row, document.work.revision)
            self._documents.change(held, work, session.reviewer)
            return self._documents.get(session.job, document.row)

    def _open_next(self, session: Session, finished: Document | None = None) -> Turn:
        self.leave(session)
        return self.open(session)._replace(finished=finished)


# What each action makes of a document. These functions store nothing.


def _next_question(served: ServedModel, document: Document) -> NextQuestion:
    work = document.work
    if not work.takes_questions:
        return NextQuestion(None, document.scores)
    next_question = served.next_question(document, work.answers)
    if next_question is not None:
        return next_question
    scores = work.scores
    if scores is None:  # Its stored prediction has only the sure labels, and a reviewer is better served by a guess.
        scores = served.guesses([document])[0]["scores"]
    return NextQuestion(None, scores, lacks_agent=True)


def _answers_that_narrow(served: ServedModel, work: Work) -> dict[str, bool | None]:
    """Return the answers that the choices must agree with.

    Setting and removing labels leaves the choices on their keys. Only a label that is too high to file under narrows
    them, to those below it.
    """
    if work.confirmed:
        return {}  # It is open again to be corrected.
    index = served.model.taxonomy.index
    answers = {}
    for label, reply, asked, is_overruled in work.steps:
        is_heading = reply and not served.model.assignable_labels[index[label]]
        if not is_overruled and (asked or is_heading):
            answers[label] = reply
    return answers


def _after_step(served: ServedModel, labels: Labels, document: Document, step: Step, several: bool) -> Work:
    work = replace(document.work, state="waiting", confirmed=False, steps=(*document.work.steps, step))
    if step.asked and step.reply and not several and labels.is_leaf(step.label):
        # Nothing is left that they have not seen, so this is the same as choosing the label.
        chosen = replace(work, steps=(*document.work.steps, step._replace(asked=False)))
        return _confirmed(chosen, labels.closed([step.label]))

    if step.asked and document.work.takes_questions:
        from_agent = served.next_question(document, work.answers)
        if from_agent is not None:
            return replace(work, scores=from_agent.scores)

    scores = _next_question(served, document).scores
    if step.reply and several:
        scores = labels.with_label(scores, step.label)
    elif step.reply:
        scores = labels.closed([step.label])
    elif step.reply is not None:
        affirmed = [label for label, reply in document.work.answers.items() if reply]
        scores = labels.without_label(scores, step.label, affirmed)
    return work.with_labels(scores)


def _confirmed(work: Work, scores: dict[str, float]) -> Work:
    return replace(work.with_labels(scores), state="reviewed", confirmed=True)
