"""Which columns of a table hold the texts, the ids and the labels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from htc_gym.formats.options import ReadOptions
from htc_gym.formats.table import LONGEST_NAME_WORDS, Known, NotDocuments, Table, column_name, promote_header
from htc_gym.utils.errors import InputError


def _names(words: str) -> list[str]:
    return words.split()


# The usual column names for each role, in order of preference and spelled as `column_name` returns them.
_TEXTS = _names(
    "text texts token tokens doctoken sentence1 premise body content document sentence description abstract review "
    "reviewtext fulltext article message summary question query utterance tweet productdescription comment"
)
_TITLES = _names("title headline subject producttitle productname")
_PAIRS = _names("textpair sentence2 hypothesis")
_IDS = _names("id docid documentid uid uuid ticketid productid itemid sku")
_LABELS = _names(
    "labels label doclabel goldlabel categories category categorypath labelpath path paths tags tag topics topic "
    "classes class targets target genres genre intent taxonomy"
)
_LEVEL = re.compile(r"(?:category|cat|label|class|topic)?(l|lv|lvl|level|tier)(\d\d?)(?:name|category|label)?")
# Columns such as `tag1, tag2` may be levels, or may be separate labels. Their values tell which.
_NUMBERED = re.compile(r"(cat|category|label|class|topic|tag)(\d\d?)")
_LEVEL_SEQUENCES = [
    _names("category subcategory subsubcategory subsubsubcategory"),
    _names("maincategory subcategory subsubcategory"),
    _names("department category subcategory"),
    _names("topic subtopic subsubtopic"),
    _names("class subclass subsubclass"),
    _names("domain area"),
    _names("parent child"),
]
_SAMPLE_ROWS = 2000


class Columns(NamedTuple):
    """The position of the columns in each role. With `are_levels`, the label columns spell one path, top first."""

    texts: list[int]
    pair: int | None
    id: int | None
    labels: list[int]
    are_levels: bool


def known_columns(options: ReadOptions, remembered: Sequence[str] = ()) -> Known:
    """A test for the column names that mark a header row: the usual ones, and any that the user named."""
    asked = [*options.text_column, *options.label_column, *options.level_column, options.id_column, options.pair_column]
    names = {column_name(name) for name in [*asked, *remembered] if name and not name.isdigit()}
    names.update(_TEXTS, _TITLES, _PAIRS, _IDS, _LABELS, *_LEVEL_SEQUENCES[:-2], ["name", "parent", "parents"])
    return lambda name: name in names or is_level(name)


def is_level(name: str) -> bool:
    return bool(_LEVEL.fullmatch(name) or _NUMBERED.fullmatch(name)) or name in _LEVEL_SEQUENCES[0][1:]


def level_columns(table: Table) -> tuple[list[int], bool]:
    """The columns named like `l1, l2, l3`, top first, and whether they are levels rather than labels side by side."""
    for pattern in (_LEVEL, _NUMBERED):
        families: dict[str, dict[int, int]] = defaultdict(dict)
        for position, name in enumerate(table.names):
            if match := pattern.fullmatch(name):
                families[match[1]].setdefault(int(match[2]), position)
        if family := max(families.values(), key=len, default=None):
            found = [family[number] for number in sorted(family)]
            if pattern is _LEVEL or len(found) == 1:
                return found, True
            top, second = ({str(cell) for cell in table.column(position) if cell} for position in found[:2])
            return found, 2 * len(top & second) <= len(second) and not any(" > " in cell for cell in top)
    sequences = [[table.names.index(name) for name in sequence if name in table.names] for sequence in _LEVEL_SEQUENCES]
    return (longest, True) if len(longest := max(sequences, key=len)) > 1 else ([], False)


def find_columns(
    table: Table, options: ReadOptions, labelled: bool, remembered: Sequence[str] = ()
) -> tuple[Table, Columns]:
    """Decide what each column holds, and return the table too, since its first row may turn out to be the header.

    The user's flags come first, then the `remembered` text columns of a trained model, then the usual column names,
    and last the columns' contents.
    """
    if not table.has_header and _starts_with_header(table):
        table = promote_header(table)
    pair = table.named(options.pair_column, "--pair-column") if options.pair_column else table.first(_PAIRS)
    name = table.named(options.id_column, "--id-column") if options.id_column else table.first(_IDS)
    # Label columns are found even when predicting, so that they are never mistaken for the texts.
    labels, are_levels = _label_columns(table, options)
    texts = [table.named(column, "--text-column") for column in options.text_column]
    if not texts and remembered and set(remembered) <= set(table.names):
        texts = [table.names.index(column) for column in remembered]
    if not texts and table.first(_TEXTS) is None and table.first(["parent", "parents", "parentid"]) is not None:
        raise NotDocuments(f"{table.path}: this looks like a taxonomy, not documents. Pass it as --taxonomy")
    texts = texts or _text_columns(table, {pair, name, *labels})
    if labelled and not labels:
        labels = [_guess_labels(table, {pair, name, *texts})]
        named, said = ({str(cell) for cell in table.column(position)} for position in (labels[0], texts[0]))
        if not options.text_column and len(named & said) > max(len(named) / 3, 1):
            raise NotDocuments(f"{table.path}: this looks like a taxonomy, not documents. Pass it as --taxonomy")
    return table, Columns(texts, pair, name, labels if labelled else [], are_levels)


def with_new_columns(table: Table, columns: Columns) -> Columns:
    """Add an id or second-text column that first appears in a later batch of JSON records."""
    pair = table.first(_PAIRS) if columns.pair is None else columns.pair
    return columns._replace(pair=pair, id=table.first(_IDS) if columns.id is None else columns.id)


def _label_columns(table: Table, options: ReadOptions) -> tuple[list[int], bool]:
    if options.level_column and options.label_column:
        raise InputError("give --label-column or --level-column, not both")
    if options.level_column:
        return [table.named(column, "--level-column") for column in options.level_column], True
    if options.label_column:
        return [table.named(column, "--label-column") for column in options.label_column], False
    levels, are_levels = level_columns(table)
    single = table.first(_LABELS)
    if levels and "labels" not in table.names and (len(levels) > 1 or single is None):
        return levels, are_levels
    return ([] if single is None else [single]), False


def _text_columns(table: Table, taken: set[int | None]) -> list[int]:
    free = [name for position, name in enumerate(table.names) if position not in taken]
    body, heading = (table.first([name for name in names if name in free]) for names in (_TEXTS, _TITLES))
    if body is not None and table.names[body] == "text":
        return [body]
    if body is not None or heading is not None:
        return [position for position in (heading, body) if position is not None]
    # With no usual name, the text column is the one whose distinct values are longest in total.
    sizes = {position: sum(map(len, set(_sample(table, position)))) for position in _unclaimed_columns(table, taken)}
    ranked = sorted(sizes, key=lambda position: -sizes[position])
    if not ranked or (len(ranked) > 1 and sizes[ranked[0]] < 1.5 * sizes[ranked[1]]):
        raise NotDocuments(
            f"{table.path}: cannot tell which column holds the texts: {table.listing()}. Give --text-column"
        )
    return ranked[:1]


def _guess_labels(table: Table, taken: set[int | None]) -> int:
    """Of the unclaimed columns, the only one that holds paths, or whose values repeat, or that is left at all."""
    left = {position: _sample(table, position) for position in _unclaimed_columns(table, taken)}
    paths = [position for position, cells in left.items() if any(" > " in cell for cell in cells)]
    repeating = [position for position, cells in left.items() if len(set(cells)) < len(cells)]
    for found in (paths, repeating, list(left)):
        if len(found) == 1:
            return found[0]
    raise NotDocuments(
        f"{table.path}: cannot tell which column holds the labels: {table.listing()}. "
        "Give --label-column, or --level-column for each level"
    )


def _unclaimed_columns(table: Table, taken: set[int | None]) -> list[int]:
    return [position for position in range(len(table.names)) if position not in taken and _sample(table, position)]


def _sample(table: Table, position: int) -> list[str]:
    return [str(cells[position]) for _, cells in table.rows[:_SAMPLE_ROWS] if cells[position]]


def _starts_with_header(table: Table) -> bool:
    """Whether a first row with no usual column name is a header all the same.

    Column names are short, are not paths or numbers, and do not recur below. A single column has no header.
    """
    if len(table.rows) < 2 or len(table.names) < 2:
        return False
    for position, cell in enumerate(table.rows[0][1]):
        if len(cell.split()) > LONGEST_NAME_WORDS or ">" in cell or "|" in cell or cell[:1].isdigit():
            return False
        if cell and table.column(position).count(cell) > 1:
            return False
    return True
