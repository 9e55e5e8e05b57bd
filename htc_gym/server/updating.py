"""Learning from the answers, in a process of its own, so that the server's threads never wait for it."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym.encoders.cache import read_only_cache
from htc_gym.model.model import Model
from htc_gym.review.diff import diff_models
from htc_gym.runs.results import UpdateCheck
from htc_gym.server.errors import describe_failure
from htc_gym.server.store import Document
from htc_gym.training.feedback import Feedback
from htc_gym.training.safeguard import compare, is_clearly_worse, refusal
from htc_gym.training.update import update_model
from htc_gym.utils.errors import InputError

_LABELS_IN_REPORT = 30


class Source(NamedTuple):
    """The arguments of `Model.load`."""

    folder: Path
    device: str = "auto"
    trust_code: bool = False
    model_folder: Path | None = None

    def load(self) -> Model:
        return Model.load(*self)


class Order(NamedTuple):
    """Update `run` from the `answered` documents into `out`. Compare the result with `in_use`, on the `sample`."""

    run: Source
    in_use: Source
    out: Path
    answered: Sequence[Document]
    sample: Sequence[Document]


def feedback_from(documents: Sequence[Document]) -> Feedback:
    """Labels count as whole only where a person confirmed them. Elsewhere the model would learn its own guesses."""
    labels = [list(each.scores) if each.work.confirmed else None for each in documents]
    answers = [{} if each.work.confirmed else each.work.answers for each in documents]
    return Feedback(Document.join(documents), labels, answers)


def update_elsewhere(order: Order) -> dict[str, Any]:
    """Carry out the order, and return a report of what changed."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_child, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.send(order)
        outcome = ours.recv()
    except (EOFError, OSError):
        outcome = "its process ended early. The machine may have run out of memory"
    finally:
        ours.close()
        process.join()
    if isinstance(outcome, str):
        raise InputError(outcome)
    return outcome


def _child(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, and this ends with it.
    order = pipe.recv()
    threading.Thread(target=_end_with_server, args=(pipe,), daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)
    try:
        pipe.send(_update(order))
    except Exception as error:
        pipe.send(describe_failure(error))


def _end_with_server(pipe: Connection) -> None:
    """The server sends nothing more, so this wakes only when its end closes, as it does even on SIGKILL."""
    with suppress(OSError):
        pipe.poll(None)
    os._exit(0)


def _require_no_worse(check: UpdateCheck | None) -> None:
    if is_clearly_worse(check):
        raise refusal(check, "Look over the latest answers")


def _update(order: Order) -> dict[str, Any]:
    run = order.run.load()
    with read_only_cache():  # An entry would keep a job's texts after the job is deleted.
        updated = update_model(run, feedback_from(order.answered), allow_worse=True)
    report = updated.results.update
    assert report is not None
    _require_no_worse(report.check)
    # The update starts from the run, so it has not yet been compared with the version that it would replace.
    in_use = run
    if order.in_use != order.run:
        in_use = order.in_use.load()
        _require_no_worse(compare(in_use, updated))
    updated.save(order.out)
    if report.retrained:
        with suppress(InputError):  # This fills the cache for the server. Not every run can ask.
            updated.interviewers.for_error(updated.interviewers.terms().error)
    changes, taxonomy = diff_models(in_use, updated, Document.join(order.sample)), updated.taxonomy
    names = dict(zip(taxonomy.labels, taxonomy.names, strict=True))
    shown = {label for example in changes["examples"] for label in (*example["gained"], *example["lost"])}
    return {
        "jobs": sorted({each.job for each in order.answered}),
        "documents": len(order.answered),
        "confirmed": sum(each.work.confirmed for each in order.answered),
        "held_out": report.held_out,
        "scores": {"before": report.before, "after": report.after},
        "changes": changes | {"labels": changes["labels"][:_LABELS_IN_REPORT]},
        "names": {label: names[label] for label in sorted(shown)},
    }
