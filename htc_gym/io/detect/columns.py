"""Which columns of a table hold the texts, the ids and the labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from htc_gym.io.detect.header_row import are_ids, unrecognised_header
from htc_gym.io.detect.label_columns import (
    LABEL_NAMES,
    LabelColumns,
    guess_labels,
    known_share,
    lacks_labels,
    named_labels,
)
from htc_gym.io.detect.levels import is_grouping, is_level
from htc_gym.io.documents.trained_columns import TrainedColumns, missing_columns
from htc_gym.io.export.formula_guard import advice_columns
from htc_gym.io.options import Request
from htc_gym.io.tables.table import (
    Known,
    NotDocuments,
    Table,
    column_name,
    column_names,
    promote_header,
)

# The usual column names for each role, in order of preference and spelled as `column_name` returns them.
_TEXTS = column_names(
    "text texts token tokens doctoken sentence1 premise body content document sentence description abstract review "
    "reviewtext fulltext article message summary question query utterance tweet productdescription comment"
)
_TITLES = ["title", "headline", "subject", "producttitle", "productname"]
_PAIRS = ["textpair", "sentence2", "hypothesis"]
_IDS = ["id", "docid", "documentid", "uid", "uuid", "ticketid", "productid", "itemid", "sku"]
_PARENT = re.compile(r"parents?|parent\w*(?:id|code)")
_OTHER_NAMES = ["name", "parent", "parents", "department"]
# What Label Studio adds to a CSV export.
_BOOKKEEPING = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
_ADDED = re.compile(r"(?:predicted(?:(?:top)?(?:names|ids|scores)|why)|needsreview|reviewreason)\d*")
_URL = re.compile(r"<?https?://\S+")


class Columns(NamedTuple):
    """The positions of the columns in each role."""

    texts: list[int]
    pair: int | None
    id: int | None
    labels: LabelColumns

    def used(self) -> set[int | None]:
        return {*self.texts, self.pair, self.id, *self.labels.positions}


def known_columns(request: Request) -> Known:
    """A test for the column names that mark a header row: the usual ones, and any that the user named."""
    options, earlier = request.options, request.earlier
    asked = [*options.text_column, *options.label_column, *options.level_column, options.id_column, options.pair_column]
    trained = TrainedColumns.of(request.remembered)
    asked += [*trained.texts, trained.pair, *earlier.label_column, *earlier.level_column]
    names = {column_name(name) for name in asked if name and not name.isdigit()}
    names.update(_TEXTS, _TITLES, _PAIRS, _IDS, LABEL_NAMES, _OTHER_NAMES)
    return lambda name: name in names or is_level(name)


def find_columns(table: Table, request: Request) -> tuple[Table, Columns]:
    """Decide what each column holds, and return the table too, since one of its rows may turn out to be the header.

    The user's flags come first, then the columns of a trained model or of the corpus's other files, then the usual
    column names, and last the columns' contents.
    """
    options = request.options
    if not table.has_header and (row := unrecognised_header(table, request, known_columns(request))) is not None:
        table = promote_header(table, row)
    trained = TrainedColumns.of(request.remembered)
    pair = _pair_column(table, request, trained)
    name = table.named(options.id_column, "--id-column") if options.id_column else table.first(_IDS)
    texts = [table.named(column, "--text-column") for column in options.text_column]
    if not texts and trained.texts and not trained.missing_from(table):
        texts = [table.names.index(column_name(title)) for title in trained.texts]
        # With no header the names are numbers, and this file may have its ids where the other had its texts.
        texts = [] if not table.has_header and are_ids(table.sample(texts[0])) else texts
    taken = {pair, name, *texts} | {at for at, column in enumerate(table.names) if column in _BOOKKEEPING}
    taken |= added_columns(table) | advice_columns(table)
    # Label columns are found even when predicting, so that they are never mistaken for the texts.
    labels = named_labels(table, request, taken | {table.names.index(one) for one in _TEXTS if one in table.names})
    if not texts and request.labelled and _is_taxonomy(table, labels):
        raise NotDocuments(f"{table.path}: this looks like a taxonomy, not documents. Pass it as --taxonomy")
    taken |= set(labels.positions)
    if request.requires_remembered and not options.text_column:
        _require_trained_columns(table, request, trained, pair, taken)
    if not table.has_header and not request.labelled:
        name = next((at for at in table.filled(taken) if are_ids(table.sample(at))), None) if name is None else name
        texts = texts or _unexplained_columns(table, request, taken | {name})
    texts = texts or _text_columns(table, request, taken)
    if request.labelled and not labels.positions and not lacks_labels(table, request, taken | set(texts)):
        labels = guess_labels(table, request, taken | set(texts), texts[0])
    return table, Columns(texts, pair, None if name in texts and not options.id_column else name, labels)


def added_columns(table: Table) -> set[int]:
    """The positions of the columns that `predict --keep-columns` added, which hold neither texts nor gold labels."""
    names = table.names if "predictedids" in table.names else []
    return {position for position, name in enumerate(names) if _ADDED.fullmatch(name)}


def with_new_columns(table: Table, columns: Columns) -> Columns:
    """Add an id or second-text column that first appears in a later batch of JSON records."""
    pair = table.first(_PAIRS) if columns.pair is None else columns.pair
    return columns._replace(pair=pair, id=table.first(_IDS) if columns.id is None else columns.id)


def amount_of_text(table: Table, position: int) -> int:
    """How much a column has to say: the total length of its distinct values, apart from links."""
    return sum(len(cell) for cell in set(table.sample(position)) if not _URL.fullmatch(cell))


def _pair_column(table: Table, request: Request, trained: TrainedColumns) -> int | None:
    if request.options.pair_column:
        return table.named(request.options.pair_column, "--pair-column")
    if trained.pair is not None and column_name(trained.pair) in table.names:
        return table.first([column_name(trained.pair)])
    return table.first(_PAIRS)


def _require_trained_columns(
    table: Table, request: Request, trained: TrainedColumns, pair: int | None, taken: set[int | None]
) -> None:
    """Scores and promises hold only for documents that are put together as those of training were."""
    # The sheets and lines that we write have all of a document's columns joined, as `text`.
    if {"id", "text"} <= set(table.names) and {"suggested", "scores"} & set(table.names):
        return
    missing = trained.missing_from(table)
    if missing and not _has_whole_texts(table, request, trained, taken):
        raise missing_columns(table, missing, "--text-column for each column to read")
    if trained.pair is not None and pair is None:
        raise missing_columns(table, [trained.pair], "--pair-column")


def _has_whole_texts(table: Table, request: Request, trained: TrainedColumns, taken: set[int | None]) -> bool:
    """Whether a table that lacks columns of training holds its documents in another way, which needs no guess."""
    if len(trained.missing_from(table)) < len(trained.texts):
        return False
    # `text` says only that a column is the whole document, and a number says nothing.
    if len(trained.texts) == 1:
        name = column_name(trained.texts[0])
        if name == "text" or name.isdigit() or "text" in table.names:
            return True
    ids = {position for position in table.filled(taken) if are_ids(table.sample(position))}
    found = len(_unexplained_columns(table, request, taken | ids))
    joins_all = not table.has_header and not request.labelled
    return found <= 1 or (joins_all and found >= len(trained.texts))


def _is_taxonomy(table: Table, labels: LabelColumns) -> bool:
    """Whether rows with a parent are labels. Documents may have a parent too, but then they share their labels."""
    parent = next((position for position, name in enumerate(table.names) if _PARENT.fullmatch(name)), None)
    if parent is None or ((body := table.first(_TEXTS)) is not None and table.names[body] != "description"):
        return False
    if body is None and not labels.positions:
        return True
    if labels.positions and 2 * len(set(found := table.sample(labels.positions[-1]))) <= len(found):
        return False
    if not (parents := set(table.sample(parent))) or body is None:
        return bool(parents)
    # Both labels and products have descriptions, but a label's parent is another row.
    others = (set(map(str, table.column(position))) for position in table.filled({parent, body}))
    return any(2 * len(parents & cells) > len(parents) for cells in others)


def _text_columns(table: Table, request: Request, taken: set[int | None]) -> list[int]:
    free = [name for position, name in enumerate(table.names) if position not in taken]
    body, title = (table.first([name for name in names if name in free]) for names in (_TEXTS, _TITLES))
    if body is not None and table.names[body] == "text":
        return [body]
    named = [position for position in (title, body) if position is not None]
    if named and not _say_little(table, named):
        return named
    sizes = {position: amount_of_text(table, position) for position in table.filled(taken)}
    ranked = sorted(sizes, key=lambda position: -sizes[position])
    if len(ranked) > 1 and known_share(table.sample(ranked[0]), request) > 0.5:
        ranked.pop(0)
    is_clear = len(ranked) == 1 or (len(ranked) > 1 and sizes[ranked[0]] >= 1.5 * sizes[ranked[1]])
    if named and not (is_clear and ranked[0] not in named and _are_texts(table.sample(ranked[0]), len(table.rows))):
        return named
    if not is_clear or (request.labelled and all(map(is_grouping, table.names))):
        raise NotDocuments(
            f"{table.path}: cannot tell which column holds the texts: {table.listing()}. Give --text-column"
        )
    return ranked[:1]


def _say_little(table: Table, columns: Sequence[int]) -> bool:
    """Whether these columns are mostly empty or hold a few stock values, as a column of remarks does."""
    rows = table.sample_rows()
    return 2 * len({str(cells[at]) for _, cells in rows for at in columns if cells[at]}) < len(rows)


def _are_texts(cells: list[str], rows: int) -> bool:
    """Whether a column's values mostly differ, and are words and not numbers, dates or codes."""
    words = {cell for cell in cells if re.search(r"[^\W\d_]{2}", cell) and not are_ids([cell])}
    return 2 * len(words) > min(rows, Table.SAMPLE_ROWS)


def _unexplained_columns(table: Table, request: Request, taken: set[int | None]) -> list[int]:
    """With no header to go by, all the words in a row that are not its id or its labels are its text."""
    columns = [at for at in table.filled(taken) if known_share(table.sample(at), request) <= 0.5]
    words = [at for at in columns if any(char.isalpha() for cell in table.sample(at) for char in cell)]
    return words or columns or table.filled(set())[:1]
