"""Labelling a whole file of documents."""

import pickle
import tempfile
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.predictions import check_documents_fit, check_output, write_predictions
from htc_gym.io.export.returned_sheet import check_sheet_output, write_sheet
from htc_gym.io.export.source_cells import can_be_read_again
from htc_gym.io.export.table_writer import is_workbook
from htc_gym.io.options import ReadOptions
from htc_gym.model.model import Model
from htc_gym.model.options import Prediction, PredictOptions
from htc_gym.model.own_labels import as_given, own_labels
from htc_gym.model.promises import PromiseWithdrawn
from htc_gym.model.triage import withdraw
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import count_documents, log

_Batch = tuple[Documents, list[Prediction]]


def check_destination(out: Path | None, keep_columns: bool) -> None:
    """Refuse a name that cannot be written, before any work is done."""
    if out is None:
        if keep_columns:
            raise InputError("--keep-columns writes a new sheet, so name it with --out")
    elif keep_columns:
        check_sheet_output(out)
    else:
        check_output(out)


def open_texts(model: Model, file: Path, reading: ReadOptions, whole: bool = False) -> RowStream:
    """Open a file of documents for a model, with no labels. Its columns are looked for where training found them."""
    return RowStream(file, reading, labelled=False, remembered=model.text_columns, whole=whole, taxonomy=model.taxonomy)


class FileJob:
    """One file to label.

    With `keep_columns`, every document gets a review flag, whatever the options, and keeps any labels that it has.
    """

    def __init__(
        self, model: Model, file: Path, reading: ReadOptions, options: PredictOptions, keep_columns: bool
    ) -> None:
        model.check_options(options)
        if reading.label_column and not keep_columns:
            raise InputError("--label-column names the labels that a returned sheet keeps, so it needs --keep-columns")
        self._model = model
        self._options = options
        self._keep_columns = keep_columns
        self._stream = open_texts(model, file, reading)
        self._why_withdrawn = ""

    def batches(self) -> Iterator[_Batch]:
        """Yield each batch of the file's documents with their predictions."""
        batches = self._checked_for_shift() if self._options.precision else self._predicted()
        given = iter(own_labels(self._model, self._stream)) if self._keep_columns else iter([])
        triaged = 0
        need_review = 0
        for documents, predictions in batches:
            for prediction, labels in zip(predictions, islice(given, len(predictions)), strict=False):
                if labels is not None:
                    as_given(prediction, labels, self._model.taxonomy)
            flags = [prediction["review"] for prediction in predictions if "review" in prediction]
            triaged += len(flags)
            need_review += sum(flags)
            yield documents, predictions
        if triaged:
            advice = "" if self._options.precision else ". To let some go out unchecked, ask for a --precision"
            log.info("%d of %d document(s) need review%s", need_review, triaged, advice)

    def write(self, out: Path) -> int:
        """Write the predictions, and return their number."""
        if self._keep_columns:
            predictions = chain.from_iterable(batch for _, batch in self.batches())
            return write_sheet(out, self._stream, predictions, self._model.taxonomy)
        if is_workbook(out) and can_be_read_again(self._stream):
            check_documents_fit(out, self._documents())
        return write_predictions(out, self.batches(), self._model.taxonomy)

    def require_promise_kept(self) -> None:
        """Raise `PromiseWithdrawn` if the file, which has been read by now, was clearly unlike the held-out one."""
        if self._why_withdrawn:
            raise PromiseWithdrawn(self._why_withdrawn)

    def _predicted(self) -> Iterator[_Batch]:
        for documents in count_documents(self._documents(), "predicting"):
            yield documents, list(self._model.predict(documents, self._options, self._keep_columns))

    def _checked_for_shift(self) -> Iterator[_Batch]:
        """No row may go out as filed before the last has been seen. So they wait on disk, in a file with no name."""
        watch = self._model.shift_watch()
        with tempfile.TemporaryFile() as waiting:
            count = 0
            for documents in count_documents(self._documents(), "predicting"):
                pickle.dump((documents, list(self._model.predict(documents, self._options, watch=watch))), waiting)
                count += 1
            self._why_withdrawn = watch.reason
            waiting.seek(0)
            for _ in range(count):
                documents, predictions = pickle.load(waiting)
                if self._why_withdrawn:
                    withdraw(predictions)
                yield documents, predictions

    def _documents(self) -> Iterator[Documents]:
        return (rows.documents for rows in self._stream)
