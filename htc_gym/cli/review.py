"""`htc-gym review`."""

import json
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from htc_gym.cli.options import PATH, llm_options, loading_options, pop_llm, text_options, typed_flags
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log, printable

if TYPE_CHECKING:
    from htc_gym.config.settings import AskConfig
    from htc_gym.corpus import Documents
    from htc_gym.llm.client import LanguageModel
    from htc_gym.model.model import Model
    from htc_gym.review.questions import Review

_KEYS = "y yes, n no, ? don't know, u undo, s skip the rest of this document, q quit"
_REPLIES = {"y": True, "yes": True, "n": False, "no": False, "?": None}
_LONGEST_TEXT = 3000
_WIDTH = 100

_Result = tuple[dict[str, Any], dict[str, Any]]
"""A document's prediction, and what its reviewer said."""


@click.command()
@click.argument("run", type=PATH)
@click.argument("file", type=PATH)
@click.option("--cost", type=float, help="What a question costs in F1. The default is the run's, or 0.02.")
@click.option("--budget", type=int, help="The most questions about one document. The default is the run's, or 12.")
@click.option("--error", type=float, help="The probability of a wrong answer. The default is the run's, or 0.")
@click.option("--out", type=PATH, metavar="FILE", help="Also write the labels to a file, as predict does.")
@llm_options
@loading_options
@text_options
def review(
    run: Path,
    file: Path,
    cost: float | None,
    budget: int | None,
    error: float | None,
    out: Path | None,
    device: str | None,
    trust_code: bool,
    model_folder: Path | None,
    **flags: Any,
) -> None:
    """Label the documents in FILE, asking you the yes/no questions that help most.

    Each document's labels and answers are printed as a JSON line as soon as it is done. After q or Ctrl-C, the
    remaining documents are labelled without questions.

    With --llm, a language model is asked in your place, and trusted as far as it proves right on RUN's own documents.
    """
    from htc_gym.corpus import Documents
    from htc_gym.io.export.predictions import check_documents_fit, check_output, write_predictions
    from htc_gym.io.options import ReadOptions
    from htc_gym.model.files import open_texts
    from htc_gym.model.model import Model
    from htc_gym.model.sources import input_files
    from htc_gym.runs.folder import run_files
    from htc_gym.runs.guard import require_safe_output
    from htc_gym.utils.validation import validate

    llm = pop_llm(flags)
    if llm is not None and (cost, budget, error) != (None, None, None):
        raise InputError("--cost, --budget and --error are for yes/no questions. With --llm, --llm-calls is the limit")
    if llm is None and str(file) == "-":
        raise InputError("your answers come from standard input, so the documents must be in a file")
    if out is not None:
        check_output(out)
    model = Model.load(run, device or "auto", trust_code, model_folder)
    require_safe_output(out, [file, *run_files(run), *input_files(model.config)])
    options = validate(ReadOptions, typed_flags(flags))
    # The whole file is read first, so that a fault in its last line cannot end a review that is under way.
    stream = open_texts(model, file, options)
    parts = [rows.documents for rows in stream]
    documents = Documents.join(parts) if parts else Documents([], [])
    if out is not None:
        check_documents_fit(out, [documents])

    reviewer: _Terminal | _FirstReviewer
    if llm is None:
        reviewer = _Terminal(model, documents, model.interviewers.terms(cost, budget, error))
    else:
        reviewer = _FirstReviewer(model, documents, llm)

    def batches() -> Iterator[tuple[Documents, list[dict[str, Any]]]]:
        predictions = []
        for row, (prediction, said) in enumerate(reviewer.results()):
            predictions.append(prediction)
            line: dict[str, Any] = prediction | {"answers": {}}
            # The texts let `update` learn from these lines.
            if documents.texts is not None:
                line["text"] = documents.texts[row]
            if documents.text_pairs:
                line["text_pair"] = documents.text_pairs[row]
            click.echo(json.dumps(line | said))
        yield documents, predictions

    # The file is opened before the first question, so that a place that cannot be written costs no answers.
    if out is None:
        list(batches())
    else:
        write_predictions(out, batches(), model.taxonomy)
    if isinstance(reviewer, _FirstReviewer) and reviewer.failure is not None:
        raise InputError(f"{reviewer.failure}. The answers so far are used and kept: run this again to go on")


class _FirstReviewer:
    """Has a language model review the documents. If that is cut short, the model labels the rest alone."""

    def __init__(self, model: "Model", documents: "Documents", llm: "LanguageModel") -> None:
        self.failure: InputError | None = None
        self._model = model
        self._documents = documents
        self._llm = llm

    def results(self) -> Iterator[_Result]:
        from htc_gym.llm.client import LanguageModelError
        from htc_gym.model.record import LLM
        from htc_gym.review.consult import Consultation
        from htc_gym.review.kept_answers import KeptAnswers
        from htc_gym.training.llm_lines import entries_for

        with KeptAnswers(self._llm.identity, self._model) as keeper:
            consultation = Consultation(self._model, self._documents, self._llm, keeper)
            try:
                consultation.run()
            except KeyboardInterrupt:
                log.info("Stopped. The answers so far are used and kept")
            except LanguageModelError as error:
                if not consultation.has_answers:
                    raise
                self.failure = error
        log.info("%s", self._llm.usage)
        model = consultation.result()
        entries = entries_for(model, self._documents)
        by_llm = 0
        for row, prediction in enumerate(model.predict(self._documents)):
            by_llm += prediction["source"] == LLM
            yield prediction, {"llm": entries[row]} if row in entries else {}
        log.info("Labelled %d document(s), %d of them by %s", len(self._documents), by_llm, self._llm.name)


class _Terminal:
    """Shows documents and questions on standard error, and reads the answers from standard input."""

    def __init__(self, model: "Model", documents: "Documents", terms: "AskConfig") -> None:
        self.answered = 0
        self._has_quit = False
        self._model = model
        self._documents = documents
        self._terms = terms
        self._taxonomy = model.taxonomy
        self._ids = documents.ids
        self._texts = documents.full_texts() if documents.texts is not None else [""] * len(documents)

    def results(self) -> Iterator[_Result]:
        from htc_gym.review.questions import start_reviews

        for row, dialogue in enumerate(start_reviews(self._model, self._documents, self._terms)):
            self._conduct(dialogue, row)
            scores = dialogue.scores
            prediction = {"id": self._ids[row], "labels": list(scores), "scores": scores, "source": dialogue.source}
            yield prediction, {"answers": dialogue.answers}
        log.info("Labelled %d document(s), with %d answer(s)", len(self._ids), self.answered)

    def _conduct(self, review: "Review", row: int) -> None:
        """Put a document's questions to the person, unless it has none or they have quit."""
        if self._has_quit or review.question is None:
            return
        text = self._texts[row]
        if len(text) > _LONGEST_TEXT:
            text = text[:_LONGEST_TEXT] + " [...]"
        self._say("", f"Document {row + 1} of {len(self._ids)}, id {self._ids[row]}", *textwrap.wrap(text, _WIDTH), "")
        if not self.answered:
            self._say(_KEYS)
        try:
            while review.question is not None:
                key = self._ask(review.question)
                if key == "s":
                    break
                if key == "q":
                    raise EOFError
                if key in _REPLIES:
                    review.answer(_REPLIES[key])
                elif key == "u":
                    review.undo()
                else:
                    self._say(_KEYS)
        except (EOFError, KeyboardInterrupt):
            self._has_quit = True
        self.answered += len(review.answers)
        names = [self._taxonomy.names[self._taxonomy.index[label]] for label in review.labels]
        self._say(f"Filed under: {'; '.join(names) or 'nothing'}")

    def _ask(self, label: str) -> str:
        from htc_gym.taxonomy import path_to

        taxonomy = self._taxonomy
        path = path_to(taxonomy, taxonomy.index[label])
        self._say(*(f"  {line}" for line in textwrap.wrap(taxonomy.descriptions[path[-1]], _WIDTH, max_lines=3)))
        click.echo(printable(" > ".join(taxonomy.names[step] for step in path)) + "? [y/n/?] ", nl=False, err=True)
        line = sys.stdin.readline()
        if not line:
            raise EOFError
        return line.strip().lower()

    def _say(self, *lines: str) -> None:
        for line in lines:
            click.echo(printable(line), err=True)
