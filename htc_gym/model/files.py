"""Labelling a whole file of documents."""

from collections.abc import Iterator
from pathlib import Path

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.predictions import check_documents_fit, check_output, write_predictions
from htc_gym.io.export.returned_sheet import check_sheet_output, write_sheet
from htc_gym.io.export.source_cells import can_be_read_again
from htc_gym.io.export.table_writer import is_workbook
from htc_gym.io.options import ReadOptions
from htc_gym.model.model import Model
from htc_gym.model.triage import Prediction, PredictOptions, check_options, predictions
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import count_documents, log


def check_destination(out: Path | None, keep_columns: bool) -> None:
    """Refuse a name that cannot be written, before any work is done."""
    if out is not None:
        (check_sheet_output if keep_columns else check_output)(out)
    elif keep_columns:
        raise InputError("--keep-columns writes a new sheet, so name it with --out")


class FileJob:
    """One file to label. With `keep_columns`, every document gets a review flag, whatever the options."""

    def __init__(
        self, model: Model, file: Path, reading: ReadOptions, options: PredictOptions, keep_columns: bool
    ) -> None:
        check_options(model, options)
        self._model, self._options, self._keep_columns = model, options, keep_columns
        self._stream = RowStream(file, reading, labelled=False, remembered=model.text_columns, taxonomy=model.taxonomy)

    def batches(self) -> Iterator[tuple[Documents, list[Prediction]]]:
        flagged = waiting = 0
        for documents in count_documents((rows.documents for rows in self._stream), "predicting"):
            found = list(predictions(self._model, documents, self._options, self._keep_columns))
            flags = [prediction["review"] for prediction in found if "review" in prediction]
            flagged, waiting = flagged + len(flags), waiting + sum(flags)
            yield documents, found
        if flagged:
            advice = "" if self._options.precision else ". To let some go out unchecked, ask for a --precision"
            log.info("%d of %d document(s) need review%s", waiting, flagged, advice)

    def write(self, out: Path) -> int:
        """Write the predictions, and return their number."""
        if not self._keep_columns:
            if is_workbook(out) and can_be_read_again(self._stream):
                check_documents_fit(out, (rows.documents for rows in self._stream))
            return write_predictions(out, self.batches(), self._model.taxonomy)
        found = (prediction for _, batch in self.batches() for prediction in batch)
        return write_sheet(out, self._stream, found, self._model.taxonomy)
