"""The labels that a user's sheet already has in some of its rows. They go out in place of the model's."""

from htc_gym.io.detect.separators import survey
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.stream import NoDocuments, RowStream
from htc_gym.io.options import LABEL_SPELLING
from htc_gym.model.model import Model
from htc_gym.model.options import Prediction
from htc_gym.model.record import PERSON
from htc_gym.model.scope import are_blank
from htc_gym.taxonomy import Taxonomy, find_all, marked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log


def own_labels(model: Model, stream: RowStream) -> list[list[int] | None]:
    """Return each row's labels with their ancestors, or None for a row that is left to the run.

    The list is empty unless the sheet is partly labelled. One with labels in every row is there to be compared with.
    """
    rows = _labelled_rows(model, stream)
    if rows is None or are_blank(rows.documents.take(rows.unlabelled())).all():
        return []
    taxonomy = model.taxonomy
    keys = rows.documents.hashes()
    given: list[list[int] | None] = [None] * len(rows.labels)
    unknown_lines = []
    for row, labels in enumerate(rows.labels):
        if not labels:
            continue
        if any(len(taxonomy.matches(label)) != 1 for label in labels):
            unknown_lines.append(str(rows.lines[row]))
            continue
        positions = [position for label in labels for position in find_all(taxonomy, label)]
        closed = sorted({ancestor for position in positions for ancestor in marked(taxonomy.lineage, position)})
        # A sheet may be older than the run, which then knows that these labels have been corrected since.
        said = [entry["labels"] for entry in model.record.history(keys[row], taxonomy)]
        ids = [taxonomy.labels[label] for label in closed]
        if ids not in said[1:] or ids == said[0]:
            given[row] = closed

    count = sum(labels is not None for labels in given)
    if count < len(unknown_lines) and not stream.request.options.label_column:
        return []  # The column holds something else, which only now and then is a label's name.
    if count:
        log.info(
            "%s: %d row(s) have labels of their own, which stand. --label-column none sets them aside", rows.path, count
        )
    if unknown_lines:
        message = "%s: %d row(s) get the model's labels, as their own are not in the taxonomy: line(s) %s"
        log.warning(message, rows.path, len(unknown_lines), list_first_few(unknown_lines))
    return given


def _labelled_rows(model: Model, stream: RowStream) -> Rows | None:
    """Read the file again with its labels. Unless the user has named their column, it need not have any."""
    config = model.config
    options = stream.request.options
    if stream.holds_vectors or options.label_column == ("none",):
        return None
    options = options.model_copy(update={key: getattr(config, key) for key in LABEL_SPELLING})
    try:
        rows = stream.with_labels(options, config.reading())
        separators, _ = survey([[rows]], options, model.taxonomy)
        if rows.lines != [line for batch in stream for line in batch.lines]:
            raise InputError(f"{rows.path}: with its labels, it has other rows than without")
    except InputError as error:
        if options.label_column:
            raise
        if not isinstance(error, NoDocuments):
            log.warning("Any labels that the file has are set aside, unless --label-column names them (%s)", error)
        return None
    return rows.split_label_cells(separators)


def as_given(prediction: Prediction, labels: list[int], taxonomy: Taxonomy) -> None:
    """Put a row's own labels in its prediction, in place."""
    ids = [taxonomy.labels[label] for label in labels]
    prediction |= {"labels": ids, "scores": dict.fromkeys(ids, 1.0), "source": PERSON, "review": False}
    prediction.pop("review_reason", None)
    if "why" in prediction:
        prediction["why"] = {label: reason for label, reason in prediction["why"].items() if label in ids}
