"""Which columns of a table hold the texts, the ids and the labels.

The user's flags come first, then the columns of a trained model or of the corpus's other files, then the usual column
names, and last the columns' contents. Each step lists the readings that fit. Unless just one does, the user is asked.
"""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from htc_gym.io.detect import names
from htc_gym.io.detect.cells import PATH, amount_of_text, are_ids, are_texts, known_share, mostly_repeat
from htc_gym.io.detect.label_columns import LabelColumns, Taken, label_readings, named_labels, possible_labels
from htc_gym.io.detect.names import TrainedColumns
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.annotation_tools import REPLIES
from htc_gym.io.options import Request
from htc_gym.io.tables.delimited import advice_columns
from htc_gym.io.tables.table import Table, column_name
from htc_gym.utils.errors import InputError

_ADDED = re.compile(r"(?:predicted(?:(?:top)?(?:names|codes|ids|scores)|why|source)|needsreview|reviewreason)\d*")
_PARENT = re.compile(r"parents?|parent\w*(?:id|code)")
# A column is the text, by its contents alone, only if it has this many times as much text as any other.
_DOMINANCE = 3
_FEW_VALUES = 20
_OFFERED_TEXTS = 4
_PRODIGYS_REPLIES = {"accept", "reject", "ignore"}


class Columns(NamedTuple):
    """The positions of the columns in each role. `pair` holds a document's second text."""

    texts: list[int]
    labels: LabelColumns
    pair: int | None = None
    id: int | None = None
    verdict: int | None = None

    def used(self) -> Taken:
        return {*self.texts, *self.labels.positions, self.pair, self.id, self.verdict}


def find_columns(table: Table, request: Request) -> tuple[Table, Columns]:
    """Decide what each column holds. The table comes back with a column for each nested key that is read."""
    trained = TrainedColumns.of(request.remembered)
    table = table.with_nested_keys([*request.options.columns(), *request.earlier.columns(), *trained.texts])
    readings = column_readings(table, request)
    if len(readings) == 1 and _is_named(table, readings[0].texts, request):
        return table, readings[0]
    # The text may be inside a JSON object, beside a model's suggestions. So a nested key is offered, but never guessed.
    expanded = table.with_nested_keys(table.nested_keys())
    nested = range(len(table.titles), len(expanded.titles))
    if nested:
        readings = column_readings(expanded, request)
    if len(readings) == 1 and readings[0].used().isdisjoint(nested):
        return table, readings[0]
    raise _ask_for_columns(expanded, request, readings)


def column_readings(table: Table, request: Request) -> list[Columns]:
    """Every reading of the columns that fits, likeliest first."""
    fixed = _fixed_columns(table, request)
    taken = _non_text_columns(table, request, fixed)
    if request.requires_remembered:
        _require_trained_columns(table, request, fixed, taken)
    readings = []
    for texts in _text_readings(table, request, fixed, taken):
        columns = fixed._replace(texts=texts)
        if fixed.id in texts and not request.options.id_column:
            columns = columns._replace(id=None)
        if request.labelled:
            for labels in label_readings(table, request, _reserved(table, fixed).union(texts)):
                readings.append(columns._replace(labels=labels))
        else:
            readings.append(columns)
    if readings and request.labelled and not request.options.text_column and _is_taxonomy(table, readings[0]):
        doubt = "this looks like a taxonomy, not documents. If it is one, pass it as --taxonomy"
        raise ask(table.path, doubt, [_as_reading(table, columns, request) for columns in readings], table.top_rows())
    return readings


def _added_columns(table: Table) -> set[int]:
    """The positions of the columns that `predict --keep-columns` added, which hold neither texts nor gold labels."""
    if "predictedids" not in table.names:
        return set()
    return {position for position, name in enumerate(table.names) if _ADDED.fullmatch(name)}


def with_new_columns(table: Table, columns: Columns) -> Columns:
    """Add an id or second-text column that first appears in a later batch of JSON records."""
    if columns.pair is None:
        columns = columns._replace(pair=table.first(names.PAIRS))
    if columns.id is None:
        columns = columns._replace(id=table.first(names.IDS))
    return columns


def _fixed_columns(table: Table, request: Request) -> Columns:
    """The columns that are settled before the texts and labels are guessed. The texts may be missing."""
    trained = TrainedColumns.of(request.remembered)
    texts = _fixed_texts(table, request, trained)
    pair = _pair_column(table, request, trained)
    id_column = _id_column(table, request, {*texts, pair})
    return Columns(texts, LabelColumns([]), pair, id_column, verdict_column(table, request))


def _fixed_texts(table: Table, request: Request, trained: TrainedColumns) -> list[int]:
    """The text columns that flags name, or else those of training if the table has them all."""
    if request.options.text_column:
        return [table.named(column, "--text-column") for column in request.options.text_column]
    if trained.missing_from(table):
        return []
    texts = [table.names.index(column_name(title)) for title in trained.texts]
    # With no header the names are numbers, and this file may have its ids where the other had its texts.
    if not table.has_header and not all(are_texts(table.sample(position)) for position in texts):
        return []
    return texts


def _pair_column(table: Table, request: Request, trained: TrainedColumns) -> int | None:
    if request.options.pair_column:
        return table.named(request.options.pair_column, "--pair-column")
    if trained.pair:
        return table.first([column_name(trained.pair), *names.PAIRS])
    return table.first(names.PAIRS)


def _id_column(table: Table, request: Request, taken: Taken) -> int | None:
    """The id column by its flag or its name. In texts to predict that have no header, its cells may show it."""
    if request.options.id_column:
        return table.named(request.options.id_column, "--id-column")
    named = table.first(names.IDS)
    if named is not None or table.has_header or request.labelled:
        return named
    for position in table.filled(taken):
        cells = table.sample(position)
        if are_ids(cells) and known_share(cells, request) <= 0.5:
            return position
    return None


def _reserved(table: Table, fixed: Columns) -> Taken:
    """The columns that have a role already, and those that we or an annotation tool added."""
    bookkeeping = {position for position, name in enumerate(table.names) if name in names.BOOKKEEPING}
    return fixed.used() | bookkeeping | _added_columns(table) | advice_columns(table)


def _non_text_columns(table: Table, request: Request, fixed: Columns) -> Taken:
    """The columns that cannot be guessed to be the text. Label columns are among them even when predicting."""
    taken = _reserved(table, fixed)
    usual_texts = {position for position, name in enumerate(table.names) if name in names.TEXTS}
    for labels in named_labels(table, request, taken | usual_texts):
        taken.update(labels.positions)
    return taken


def _is_named(table: Table, texts: list[int], request: Request) -> bool:
    """Whether the text columns were found by a flag or by their names, and not by their contents."""
    known = names.known_columns(request)
    return bool(request.options.text_column) or all(known(table.names[position]) for position in texts)


def _columns_of_words(table: Table, request: Request, taken: Taken) -> list[int]:
    """The columns that could be the text, with the most text first."""
    positions = []
    for position in table.filled(taken):
        cells = table.sample(position)
        are_paths = 2 * sum(bool(PATH.search(cell)) for cell in cells) > len(cells)
        are_labels = are_paths or known_share(cells, request) > 0.5
        if are_texts(cells) and (not are_labels or len(table.names) == 1):
            positions.append(position)
    return sorted(positions, key=lambda position: -amount_of_text(table.sample(position)))


def _text_readings(table: Table, request: Request, fixed: Columns, taken: Taken) -> list[list[int]]:
    """The choices of text columns that fit. Only columns with usual names are joined unasked."""
    if fixed.texts:
        return [fixed.texts]
    free = {name for position, name in enumerate(table.names) if position not in taken}
    body = table.first([name for name in names.TEXTS if name in free])
    title = table.first([name for name in names.TITLES if name in free])
    if body is not None:
        if table.names[body] == "text":
            return [[body]]
        if title is not None and table.names[body] == "comment" and _are_remarks(table, [body]):
            body = None

    named = [position for position in (title, body) if position is not None]
    named_cells = []
    for position in named:
        named_cells += table.sample(position)
    others = _columns_of_words(table, request, taken.union(named))
    most_in_others = max((amount_of_text(table.sample(position)) for position in others), default=0)
    if named_cells and most_in_others <= _DOMINANCE * amount_of_text(named_cells):
        return [named]
    if not _are_remarks(table, named):
        return [others[:1], [*named, others[0]], named]
    return _texts_by_content(table, request, others)


def _texts_by_content(table: Table, request: Request, positions: list[int]) -> list[list[int]]:
    """Choose among columns of words, which come with the most text first. Unless one dominates, all are choices."""
    if not table.has_header and not request.labelled and len(positions) > 1:
        return _each_and_all(positions)
    if len(table.names) > 1:
        positions = [position for position in positions if not _are_stock_values(table.sample(position))]
    if not positions:
        return []
    first, *rest = positions
    rivals = [position for position in rest if _is_rival(table.sample(position), table.sample(first), request)]
    if not rivals:
        return [[first]]
    return _each_and_all([first, *rivals])


def _each_and_all(positions: list[int]) -> list[list[int]]:
    choices = [[position] for position in positions]
    choices.append(sorted(positions))
    return choices


def _is_rival(cells: list[str], best_cells: list[str], request: Request) -> bool:
    """Whether a column may be the text, although another has more of it."""
    is_comparable = _DOMINANCE * amount_of_text(cells) > amount_of_text(best_cells)
    if request.labelled:
        may_be_labels = mostly_repeat(cells) and not mostly_repeat(best_cells)
        return is_comparable and not may_be_labels
    # Texts may repeat, as job titles do, and so seem less than a column of people's names.
    return is_comparable or fmean(map(len, cells)) > fmean(map(len, best_cells))


def _are_remarks(table: Table, positions: list[int]) -> bool:
    """Whether columns are mostly empty, or hold only a few short values."""
    rows = table.sample_rows()
    filled = []
    for _, cells in rows:
        filled += [str(cells[position]) for position in positions if cells[position]]
    return 2 * len(filled) < len(rows) or _are_stock_values(filled)


def _are_stock_values(cells: list[str]) -> bool:
    """Whether a few short values fill a column, as in a status."""
    distinct = set(cells)
    return len(distinct) <= min(_FEW_VALUES, len(cells) / 3) and all(len(cell.split()) <= 2 for cell in distinct)


def _require_trained_columns(table: Table, request: Request, fixed: Columns, taken: Taken) -> None:
    """Refuse a table that lacks a column of training: scores and thresholds hold only for documents built alike."""
    # The sheets and lines that we write have all of a document's columns joined, as `text`.
    is_ours = {"id", "text"} <= set(table.names) and ("suggested" in table.names or "scores" in table.names)
    if is_ours or request.options.text_column:
        return
    trained = TrainedColumns.of(request.remembered)
    missing = trained.missing_from(table)
    lacks_pair = trained.pair is not None and fixed.pair is None
    if not missing and not lacks_pair:
        return

    present = [table.names.index(column_name(title)) for title in trained.texts if title not in missing]
    others = _columns_of_words(table, request, taken.union(present))
    may_guess_text = not present and (len(others) <= 1 or _is_generic(table, missing))
    readings = []
    if missing and not may_guess_text:
        for texts in _replacement_texts(present, others):
            readings.append(Reading(f"Text from {table.shown(texts)}", _flags(table, "text_column", texts)))
    elif lacks_pair:
        missing = [str(trained.pair)]
        for position in others:
            readings.append(Reading(f"Pair from {table.shown([position])}", _flags(table, "pair_column", [position])))
    else:
        return
    doubt = f"training read the column(s) {', '.join(map(repr, missing))}, which this lacks: {table.listing()}"
    raise ask(table.path, doubt, readings, table.top_rows())


def _is_generic(table: Table, missing: list[str]) -> bool:
    """Whether one column is missing, and its title or this table's says nothing about what the texts are."""
    if len(missing) != 1:
        return False
    # `text` says only that a column is the whole document, and a number says nothing.
    return missing[0].isdigit() or column_name(missing[0]) == "text" or "text" in table.names


def _replacement_texts(present: list[int], others: list[int]) -> list[tuple[int, ...]]:
    """The columns of training that are `present`: with one of the `others`, with them all, and alone."""
    choices = [[*present, position] for position in others[:_OFFERED_TEXTS]]
    choices += [present + others, present]
    return list(dict.fromkeys(tuple(sorted(texts)) for texts in choices if texts))


def _is_taxonomy(table: Table, columns: Columns) -> bool:
    """Whether the rows are labels: their parents are other rows, or no two have the same "label"."""
    has_usual_text = any(name in names.TEXTS and name != "description" for name in table.names)
    if has_usual_text or not columns.labels.positions:
        return False
    position = columns.labels.positions[-1]
    labels = [str(cell) for cell in table.column(position) if cell]
    if table.names[position] in names.LABELS:
        return not mostly_repeat(labels) and _has_parent_column(table)

    texts = set(map(str, table.column(columns.texts[-1])))
    if len(texts.intersection(labels)) > max(len(set(labels)) / 3, 1) or _has_parent_column(table):
        return True
    all_differ = len(set(labels)) == len(labels)
    has_lists = any(re.search(r"^\[|[|;]|> <", cell) for cell in labels)
    first_cells = table.sample(0)
    is_annif_vocabulary = bool(first_cells) and all(re.fullmatch(r"<\S+>", cell) for cell in first_cells)
    return all_differ and not has_lists and (is_annif_vocabulary or len(labels) >= _FEW_VALUES)


def _has_parent_column(table: Table) -> bool:
    """Whether a column such as `parent_id` mostly holds the values of another column."""
    for parent, name in enumerate(table.names):
        if not _PARENT.fullmatch(name):
            continue
        parents = set(table.sample(parent))
        for position in table.filled({parent}):
            shared = parents.intersection(map(str, table.column(position)))
            if 2 * len(shared) > len(parents):
                return True
    return False


def _ask_for_columns(table: Table, request: Request, fitting: list[Columns]) -> InputError:
    """The error that offers the readings that fit, and after them those that fit less well."""
    fixed = _fixed_columns(table, request)
    taken = _non_text_columns(table, request, fixed)
    text_choices = _text_readings(table, request, fixed, taken)
    if not text_choices:
        doubt = "no column holds text"
        positions = _columns_of_words(table, request, set()) or table.filled(taken)
        text_choices = [[position] for position in positions]
    elif len(text_choices) == 1 and request.labelled:
        doubt = "cannot tell which column holds the labels"
    else:
        doubt = "cannot tell which column holds the texts"

    offered = list(fitting)
    for texts in text_choices[:_OFFERED_TEXTS]:
        label_choices = [fixed.labels]
        if request.labelled:
            label_choices = possible_labels(table, _reserved(table, fixed).union(texts))
        seen = [columns.labels for columns in offered if columns.texts == texts]
        offered += [fixed._replace(texts=texts, labels=labels) for labels in label_choices if labels not in seen]
    readings = [_as_reading(table, columns, request) for columns in offered]
    is_text_file = table.is_sheet and not table.sheets
    if is_text_file and not table.has_header and not request.labelled:
        readings.append(Reading("Each line is one text", [("format", "lines")]))
    if request.may_lack_labels and text_choices:
        flags = [*_flags(table, "text_column", text_choices[0]), ("label_column", "none")]
        readings.insert(1, Reading("No row is labelled yet", flags))

    if text_choices and not readings:
        doubt += ", since none is left"
    doubt += f": {table.listing()}"
    if request.labelled and request.taxonomy is None:
        doubt += ". If it is a taxonomy, pass it as --taxonomy"
    return ask(table.path, doubt, readings, table.top_rows())


def _as_reading(table: Table, columns: Columns, request: Request) -> Reading:
    """Describe a choice of columns in words, and as flags."""
    words = f"Text from {table.shown(columns.texts)}"
    flags = _flags(table, "text_column", columns.texts)
    if request.labelled and columns.labels.positions:
        words += f", {columns.labels.role} from {table.shown(columns.labels.positions)}"
        flags += _flags(table, columns.labels.setting, columns.labels.positions)
    return Reading(words, flags)


def _flags(table: Table, setting: str, positions: Sequence[int]) -> list[tuple[str, str]]:
    return [(setting, table.flag_value(position)) for position in positions]


def verdict_column(table: Table, request: Request) -> int | None:
    """The position of the column that accepts or rejects each row's labels, if there is one.

    If it were missed, rejected labels would be read as right. But a column of yes and no may also answer the documents'
    own questions, so the user is asked unless its values are Prodigy's.
    """
    flagged = request.options.verdict_column
    if not request.labelled or flagged == "":
        return None
    if flagged is not None:
        return table.named(flagged, "--verdict-column")
    earlier = request.earlier.verdict_column
    if earlier and column_name(earlier) in table.names:
        return table.named(earlier, "--verdict-column")

    position = table.first(names.VERDICTS)
    if position is None:
        return None
    cells = table.sample(position)
    if not cells or not _are_replies(cells) or _is_the_label_column(table, request, position):
        return None
    if {cell.lower() for cell in cells} <= _PRODIGYS_REPLIES:
        return position
    title = table.shown([position])
    readings = [
        Reading(f"{title} says whether a row's labels apply", [("verdict_column", table.flag_value(position))]),
        Reading("Every row's labels apply", [("verdict_column", "none")]),
    ]
    raise ask(table.path, f"cannot tell what {title} is about", readings, table.top_rows())


def _is_the_label_column(table: Table, request: Request, position: int) -> bool:
    """Whether a column of replies holds the labels themselves: a flag says so, or no other column is named for them."""
    flagged = [table.named(column, "--label-column") for column in request.options.label_column if column != "none"]
    if flagged:
        return position in flagged
    return table.first([*names.LABELS, "accept"]) is None


def holds_answers(table: Table) -> bool:
    """Whether a file of feedback answers questions about single labels, and does not list each document's labels."""
    position = table.first(["answers"])
    if position is not None:
        return any(isinstance(cell, dict) for cell in table.column(position))
    position = table.first(names.VERDICTS)
    if position is None or table.first(names.LABELS) is None or "accept" in table.names:
        return False
    return _are_replies(table.sample(position))


def _are_replies(cells: list[str]) -> bool:
    return 2 * sum(cell.lower() in REPLIES for cell in cells) >= len(cells)
