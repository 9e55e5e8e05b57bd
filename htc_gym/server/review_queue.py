"""The desk at which people review: it hands out documents, and stores each action before it replies."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from htc_gym.server import actions
from htc_gym.server.errors import Conflict
from htc_gym.server.labels import Labels
from htc_gym.server.leases import Leases
from htc_gym.server.served import NextQuestion, ServedModel
from htc_gym.server.store import Document, Step, Store, Work


class Session(NamedTuple):
    """One reviewer on one job."""

    job: int
    reviewer: str


class Turn(NamedTuple):
    """The document that a reviewer now has, which is None if none is free, and any that they have just finished."""

    document: Document | None = None
    outlook: NextQuestion | None = None
    finished: Document | None = None


class ReviewQueue:
    """An action names the revision of the document that its sender saw. If it is sent twice, it counts once."""

    def __init__(self, store: Store, labels: Labels, current: Callable[[], ServedModel]) -> None:
        self._store, self._labels, self._current = store, labels, current
        self.leases, self._lock = Leases(), threading.RLock()

    def open(self, seat: Session, row: int | None = None) -> Turn:
        """Give the reviewer this row, or else the one that they have, or else the first that is free."""
        with self._lock:
            if row is None and (row := self.leases.held_by(seat.reviewer, seat.job)) is None:
                free = self._store.documents.next_waiting(seat.job, self.leases.holders(seat.job))
                if not free:
                    self.leases.release(seat.reviewer)
                    return Turn()
                row = free[0].row
            document = self.hold(seat, row)
        return Turn(document, actions.outlook(self._current(), document))

    def hold(self, seat: Session, row: int, revision: int | None = None) -> Document:
        """Take or renew the lease on a document, and return it."""
        with self._lock:
            document = self._store.documents.get(seat.job, row)
            if document.work.state == "new":
                raise Conflict("the model has not read this document yet. Try again in a moment")
            if revision not in (None, document.work.revision):
                raise Conflict("this document has changed since it was shown, so nothing was done")
            self.leases.claim(seat.reviewer, seat.job, row)
            return document

    def leave(self, seat: Session) -> None:
        with self._lock:
            if self.leases.held_by(seat.reviewer, seat.job) is not None:
                self.leases.release(seat.reviewer)

    def step(self, seat: Session, row: int, revision: int, step: Step) -> Turn:
        step, document = step._replace(label=self._labels.resolve(step.label)), self.hold(seat, row, revision)
        work, outlook = actions.after_step(self._current(), self._labels, document, step)
        changed = self._change(seat, document, work)
        if work.state == "reviewed":
            return self._move_on(seat)._replace(finished=changed)
        return Turn(changed, outlook)

    def confirm(self, seat: Session, row: int, revision: int, labels: Sequence[str]) -> Turn:
        chosen, document = [*map(self._labels.resolve, labels)], self.hold(seat, row, revision)
        changed = self._change(seat, document, actions.after_confirming(self._labels, document, chosen))
        return self._move_on(seat)._replace(finished=changed)

    def skip(self, seat: Session, row: int, revision: int) -> Turn:
        """Send a document to the end of the queue, with its answers."""
        with self._lock:
            if (document := self.hold(seat, row, revision)).work.state == "waiting":
                self._change(seat, document, replace(document.work, place=self._store.documents.end_of_queue(seat.job)))
        return self._move_on(seat)

    def undo(self, seat: Session) -> Turn:
        """Take back the reviewer's last action, on whichever document it was."""
        with self._lock:
            if (last := self._store.documents.last_change(*seat)) is None:
                raise Conflict("there is nothing to undo")
            row, revision = last
            if self._store.documents.get(seat.job, row).work.revision != revision:
                raise Conflict("someone else has since worked on that document, so your last action stands")
            self._store.documents.revert(self.hold(seat, row))
        return self.open(seat, row)

    def think_ahead(self, turn: Turn) -> None:
        """While a person reads, work out what follows a yes, a no, and the end of their document."""
        if turn.document is None or turn.outlook is None:
            return
        served, document, question = self._current(), turn.document, turn.outlook.question
        futures = [(document, document.work.answers | {question: reply}) for reply in (True, False) if question]
        following = self._store.documents.next_waiting(document.job, self.leases.holders(document.job))
        for future in [*futures, *((each, each.work.answers) for each in following)]:
            if self._store.documents.rows(document.job, document.row, 1) != [document]:
                return  # They have answered already.
            served.outlook(*future)

    def _change(self, seat: Session, document: Document, work: Work) -> Document:
        with self._lock:
            self._store.documents.change(self.hold(seat, document.row, document.work.revision), work, seat.reviewer)
            return self._store.documents.get(seat.job, document.row)

    def _move_on(self, seat: Session) -> Turn:
        self.leave(seat)
        return self.open(seat)
