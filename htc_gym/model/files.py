"""Labelling a whole file of documents."""

from collections.abc import Iterator
from itertools import chain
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
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import count_documents, log


def check_destination(out: Path | None, keep_columns: bool) -> None:
    """Refuse a name that cannot be written, before any work is done."""
    if out is None:
        if keep_columns:
            raise InputError("--keep-columns writes a new sheet, so name it with --out")
    elif keep_columns:
        check_sheet_output(out)
    else:
        check_output(out)


class FileJob:
    """One file to label. With `keep_columns`, every document gets a review flag, whatever the options."""

    def __init__(
        self, model: Model, file: Path, reading: ReadOptions, options: PredictOptions, keep_columns: bool
    ) -> None:
        model.check_options(options)
        self._model = model
        self._options = options
        self._keep_columns = keep_columns
        self._stream = RowStream(file, reading, labelled=False, remembered=model.text_columns, taxonomy=model.taxonomy)

    def batches(self) -> Iterator[tuple[Documents, list[Prediction]]]:
        """Yield each batch of the file's documents with their predictions."""
        triaged = 0
        need_review = 0
        for documents in count_documents(self._documents(), "predicting"):
            predictions = list(self._model.predict(documents, self._options, always_flag=self._keep_columns))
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

    def _documents(self) -> Iterator[Documents]:
        return (rows.documents for rows in self._stream)
