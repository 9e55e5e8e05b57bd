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
from htc_gym.io.detect.label_columns import LabelColumns, label_readings, named_labels, possible_labels
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.detect.trained_columns import TrainedColumns
from htc_gym.io.detect.verdict_column import verdict_column
from htc_gym.io.export.formula_guard import advice_columns
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table, column_name
from htc_gym.utils.errors import InputError

_ADDED = re.compile(r"(?:predicted(?:(?:top)?(?:names|ids|scores)|why)|needsreview|reviewreason)\d*")
_PARENT = re.compile(r"parents?|parent\w*(?:id|code)")
# A column is the text, by its contents alone, only if it has this many times as much text as any other.
_DOMINANCE = 3
_FEW_VALUES = 20
_OFFERED_TEXTS = 4

Taken = set[int | None]


class Columns(NamedTuple):
    """The positions of the columns in each role."""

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
    wider = table.with_nested_keys(table.nested_keys())
    if len(wider.titles) > len(table.titles):
        readings = column_readings(wider, request)
    if len(readings) == 1 and all((position or 0) < len(table.titles) for position in readings[0].used()):
        return table, readings[0]
    raise _ask_for_columns(wider, request, readings)


def column_readings(table: Table, request: Request) -> list[Columns]:
    """Every reading of the columns that fits, likeliest first."""
    given = _given_columns(table, request)
    taken = _taken(table, request, given)
    if request.requires_remembered:
        _require_trained_columns(table, request, given, taken)
    readings = []
    for texts in [given.texts] if given.texts else _text_readings(table, request, taken):
        name = None if given.id in texts and not request.options.id_column else given.id
        if not request.labelled:
            readings.append(given._replace(texts=texts, id=name))
            continue
        for labels in label_readings(table, request, _reserved(table, given) | set(texts)):
            readings.append(given._replace(texts=texts, id=name, labels=labels))
    if readings and request.labelled and not request.options.text_column and _lists_labels(table, readings[0]):
        doubt = "this looks like a taxonomy, not documents. If it is one, pass it as --taxonomy"
        raise ask(table.path, doubt, [_in_words(table, one, request) for one in readings], table.top_rows())
    return readings


def _added_columns(table: Table) -> set[int]:
    """The positions of the columns that `predict --keep-columns` added, which hold neither texts nor gold labels."""
    if "predictedids" not in table.names:
        return set()
    return {position for position, name in enumerate(table.names) if _ADDED.fullmatch(name)}


def with_new_columns(table: Table, columns: Columns) -> Columns:
    """Add an id or second-text column that first appears in a later batch of JSON records."""
    pair = table.first(names.PAIRS) if columns.pair is None else columns.pair
    return columns._replace(pair=pair, id=table.first(names.IDS) if columns.id is None else columns.id)


def _given_columns(table: Table, request: Request) -> Columns:
    """The columns that need no guess from their contents. The texts may be missing."""
    options = request.options
    trained = TrainedColumns.of(request.remembered)
    texts = [table.named(column, "--text-column") for column in options.text_column]
    if not texts and not trained.missing_from(table):
        texts = [table.names.index(column_name(title)) for title in trained.texts]
        # With no header the names are numbers, and this file may have its ids where the other had its texts.
        if not table.has_header and not all(are_texts(table.sample(position)) for position in texts):
            texts = []
    if options.pair_column:
        pair: int | None = table.named(options.pair_column, "--pair-column")
    else:
        pair = table.first([column_name(trained.pair), *names.PAIRS] if trained.pair else names.PAIRS)
    name = table.named(options.id_column, "--id-column") if options.id_column else table.first(names.IDS)
    if name is None and not table.has_header and not request.labelled:
        unlabelled = [at for at in table.filled({*texts, pair}) if known_share(table.sample(at), request) <= 0.5]
        name = next((at for at in unlabelled if are_ids(table.sample(at))), None)
    return Columns(texts, LabelColumns([]), pair, name, verdict_column(table, request))


def _reserved(table: Table, given: Columns) -> Taken:
    """The columns that have a role already, and those that we or an annotation tool added."""
    bookkeeping = {position for position, name in enumerate(table.names) if name in names.BOOKKEEPING}
    return given.used() | bookkeeping | _added_columns(table) | advice_columns(table)


def _taken(table: Table, request: Request, given: Columns) -> Taken:
    """The columns that are no text. Label columns are among them even when predicting."""
    reserved = _reserved(table, given)
    usual_texts = {position for position, name in enumerate(table.names) if name in names.TEXTS}
    return reserved.union(*(labels.positions for labels in named_labels(table, request, reserved | usual_texts)))


def _is_named(table: Table, texts: list[int], request: Request) -> bool:
    known = names.known_columns(request)
    return bool(request.options.text_column) or all(known(table.names[position]) for position in texts)


def _columns_of_words(table: Table, request: Request, taken: Taken) -> list[int]:
    """The columns that could be the text, with the most text first."""
    found = []
    for position in table.filled(taken):
        cells = table.sample(position)
        are_paths = 2 * sum(bool(PATH.search(cell)) for cell in cells) > len(cells)
        are_labels = are_paths or known_share(cells, request) > 0.5
        if are_texts(cells) and (not are_labels or len(table.names) == 1):
            found.append(position)
    return sorted(found, key=lambda position: -amount_of_text(table.sample(position)))


def _text_readings(table: Table, request: Request, taken: Taken) -> list[list[int]]:
    """The choices of text columns that fit. Only columns with usual names are joined unasked."""
    free = {name for position, name in enumerate(table.names) if position not in taken}
    body = table.first([name for name in names.TEXTS if name in free])
    title = table.first([name for name in names.TITLES if name in free])
    if body is not None and table.names[body] == "text":
        return [[body]]
    if title is not None and body is not None and table.names[body] == "comment" and _is_remark(table, [body]):
        body = None
    named = [position for position in (title, body) if position is not None]
    named_cells = [cell for position in named for cell in table.sample(position)]
    others = _columns_of_words(table, request, taken | set(named))
    amounts = {position: amount_of_text(table.sample(position)) for position in others}
    if named_cells and max(amounts.values(), default=0) <= _DOMINANCE * amount_of_text(named_cells):
        return [named]
    if not _is_remark(table, named):
        return [others[:1], [*named, others[0]], named]

    if not table.has_header and not request.labelled and len(others) > 1:
        return [*([position] for position in others), sorted(others)]
    if len(table.names) > 1:
        others = [position for position in others if not _are_stock_values(table.sample(position))]
    if not others:
        return []
    first, *rest = others
    rivals = [position for position in rest if _DOMINANCE * amounts[position] > amounts[first]]
    if not request.labelled:  # Texts may repeat, as job titles do, and so seem less than a column of people's names.
        lengths = {position: fmean(map(len, table.sample(position))) for position in others}
        rivals = [position for position in rest if position in rivals or lengths[position] > lengths[first]]
    elif not mostly_repeat(table.sample(first)):
        rivals = [position for position in rivals if not mostly_repeat(table.sample(position))]
    if not rivals:
        return [[first]]
    return [[first], *([position] for position in rivals), sorted([first, *rivals])]


def _is_remark(table: Table, columns: list[int]) -> bool:
    cells = [cells[position] for _, cells in table.sample_rows() for position in columns if cells[position]]
    return 2 * len(cells) < len(table.sample_rows()) or _are_stock_values([*map(str, cells)])


def _are_stock_values(cells: list[str]) -> bool:
    """Whether a few short values fill a column, as in a status."""
    distinct = set(cells)
    return len(distinct) <= min(_FEW_VALUES, len(cells) / 3) and all(len(cell.split()) <= 2 for cell in distinct)


def _require_trained_columns(table: Table, request: Request, given: Columns, taken: Taken) -> None:
    """Scores and promises hold only for documents that are put together as those of training were."""
    trained = TrainedColumns.of(request.remembered)
    # The sheets and lines that we write have all of a document's columns joined, as `text`.
    is_ours = {"id", "text"} <= set(table.names) and {"suggested", "scores"} & set(table.names)
    if is_ours or request.options.text_column:
        return
    missing = trained.missing_from(table)
    lacks_pair = trained.pair is not None and given.pair is None
    if not missing and not lacks_pair:
        return
    present = [table.names.index(column_name(title)) for title in trained.texts if title not in missing]
    others = _columns_of_words(table, request, taken | set(present))
    # `text` says only that a column is the whole document, and a number says nothing.
    is_generic = len(missing) == 1 and (missing[0].isdigit() or "text" in [column_name(missing[0]), *table.names])
    if missing and (present or not (is_generic or len(others) <= 1)):
        choices = [[*present, position] for position in others[:_OFFERED_TEXTS]] + [present + others, present]
        distinct = dict.fromkeys(tuple(sorted(texts)) for texts in choices if texts)
        readings = [Reading(f"Text from {table.shown(one)}", _flags(table, "text_column", one)) for one in distinct]
    elif lacks_pair:
        missing = [str(trained.pair)]
        readings = [Reading(f"Pair from {table.shown([at])}", _flags(table, "pair_column", [at])) for at in others]
    else:
        return
    doubt = f"training read the column(s) {', '.join(map(repr, missing))}, which this lacks: {table.listing()}"
    raise ask(table.path, doubt, readings, table.top_rows())


def _lists_labels(table: Table, columns: Columns) -> bool:
    """Whether the rows are labels: their parents are other rows, or no two have the same "label"."""
    if (set(names.TEXTS) - {"description"}) & set(table.names) or not columns.labels.positions:
        return False
    labels = [str(cell) for cell in table.column(columns.labels.positions[-1]) if cell]
    texts = set(map(str, table.column(columns.texts[-1])))
    is_named = table.names[columns.labels.positions[-1]] in names.LABELS
    if not is_named and len(texts.intersection(labels)) > max(len(set(labels)) / 3, 1):
        return True
    if is_named and mostly_repeat(labels):
        return False
    for parent in (position for position, name in enumerate(table.names) if _PARENT.fullmatch(name)):
        parents = set(table.sample(parent))
        others = (set(map(str, table.column(position))) for position in table.filled({parent}))
        if any(2 * len(parents & cells) > len(parents) for cells in others):
            return True
    all_differ = len(set(labels)) == len(labels) and not any(re.search(r"^\[|[|;]|> <", cell) for cell in labels)
    is_vocabulary = all(re.fullmatch(r"<\S+>", cell) for cell in table.sample(0) or [""])  # As Annif keeps it
    return not is_named and all_differ and (is_vocabulary or len(labels) >= _FEW_VALUES)


def _ask_for_columns(table: Table, request: Request, readings: list[Columns]) -> InputError:
    """If no reading fits, those that fit less well are offered."""
    given = _given_columns(table, request)
    taken = _taken(table, request, given)
    choices = [given.texts] if given.texts else _text_readings(table, request, taken)
    if not choices:
        doubt = "no column holds text"
        choices = [[position] for position in _columns_of_words(table, request, set()) or table.filled(taken)]
    elif len(choices) == 1 and request.labelled:
        doubt = "cannot tell which column holds the labels"
    else:
        doubt = "cannot tell which column holds the texts"
    readings = list(readings)
    for texts in choices[:_OFFERED_TEXTS]:
        others = possible_labels(table, _reserved(table, given) | set(texts)) if request.labelled else [given.labels]
        offered = [(reading.texts, reading.labels) for reading in readings]
        readings += [given._replace(texts=texts, labels=labels) for labels in others if (texts, labels) not in offered]
    in_words = [_in_words(table, reading, request) for reading in readings]
    if table.is_sheet and not table.sheets and not table.has_header and not request.labelled:
        in_words.append(Reading("Each line is one text", [("format", "lines")]))
    if request.may_lack_labels and choices:
        flags = [*_flags(table, "text_column", choices[0]), ("label_column", "none")]
        in_words.insert(1, Reading("No row is labelled yet", flags))
    if choices and not in_words:
        doubt += ", since none is left"
    hint = ". If it is a taxonomy, pass it as --taxonomy" if request.labelled and request.taxonomy is None else ""
    return ask(table.path, f"{doubt}: {table.listing()}{hint}", in_words, table.top_rows())


def _in_words(table: Table, columns: Columns, request: Request) -> Reading:
    words = f"Text from {table.shown(columns.texts)}"
    flags = _flags(table, "text_column", columns.texts)
    if request.labelled and columns.labels.positions:
        words += f", {columns.labels.role} from {table.shown(columns.labels.positions)}"
        flags += _flags(table, columns.labels.setting, columns.labels.positions)
    return Reading(words, flags)


def _flags(table: Table, setting: str, positions: Sequence[int]) -> list[tuple[str, str]]:
    return [(setting, table.flag_value(position)) for position in positions]
