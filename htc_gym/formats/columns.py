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


# Each in order of preference, as `column_name` spells them.
_BODIES = _names(
    "text texts token tokens doctoken sentence1 premise body content document sentence description abstract review "
    "reviewtext fulltext article message summary question query utterance tweet productdescription comment"
)
_HEADINGS = _names("title headline subject producttitle productname")
_PAIRS = _names("textpair sentence2 hypothesis")
_IDS = _names("id docid documentid uid uuid ticketid productid itemid sku")
_LABELS = _names(
    "labels label doclabel goldlabel categories category categorypath labelpath path paths tags tag topics topic "
    "classes class targets target genres genre intent taxonomy"
)
_LEVEL = re.compile(r"(?:category|cat|label|class|topic)?(l|lv|lvl|level|tier)(\d\d?)(?:name|category|label)?")
# These may as well be several labels side by side.
_NUMBERED = re.compile(r"(cat|category|label|class|topic|tag)(\d\d?)")
_LADDERS = [
    _names("category subcategory subsubcategory subsubsubcategory"),
    _names("maincategory subcategory subsubcategory"),
    _names("department category subcategory"),
    _names("topic subtopic subsubtopic"),
    _names("class subclass subsubclass"),
    _names("domain area"),
    _names("parent child"),
]
_SAMPLE = 2000


class Columns(NamedTuple):
    texts: list[int]
    pair: int | None
    id: int | None
    labels: list[int]
    are_levels: bool


def known_columns(options: ReadOptions, remembered: Sequence[str] = ()) -> Known:
    asked = [*options.text_column, *options.label_column, *options.level_column, options.id_column, options.pair_column]
    names = {column_name(name) for name in [*asked, *remembered] if name and not name.isdigit()}
    names.update(_BODIES, _HEADINGS, _PAIRS, _IDS, _LABELS, *_LADDERS[:-2], ["name", "parent", "parents"])
    return lambda name: name in names or is_level(name)


def is_level(name: str) -> bool:
    return bool(_LEVEL.fullmatch(name) or _NUMBERED.fullmatch(name)) or name in _LADDERS[0][1:]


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
    ladders = [[table.names.index(name) for name in ladder if name in table.names] for ladder in _LADDERS]
    return (longest, True) if len(longest := max(ladders, key=len)) > 1 else ([], False)


def find_columns(
    table: Table, options: ReadOptions, labelled: bool, remembered: Sequence[str] = ()
) -> tuple[Table, Columns]:
    """By the flags, else by the `remembered` text columns or the usual names, else by what the columns hold."""
    if not table.has_header and _starts_with_header(table):
        table = promote_header(table)
    pair = table.named(options.pair_column, "--pair-column") if options.pair_column else table.first(_PAIRS)
    name = table.named(options.id_column, "--id-column") if options.id_column else table.first(_IDS)
    # Found even where they are not wanted, so that they are never taken for the texts.
    labels, are_levels = _label_columns(table, options)
    texts = [table.named(column, "--text-column") for column in options.text_column]
    if not texts and remembered and set(remembered) <= set(table.names):
        texts = [table.names.index(column) for column in remembered]
    if not texts and table.first(_BODIES) is None and table.first(["parent", "parents", "parentid"]) is not None:
        raise NotDocuments(f"{table.path}: this looks like a taxonomy, not documents. Pass it as --taxonomy")
    texts = texts or _text_columns(table, {pair, name, *labels})
    if labelled and not labels:
        labels = [_guess_labels(table, {pair, name, *texts})]
        named, said = ({str(cell) for cell in table.column(position)} for position in (labels[0], texts[0]))
        if not options.text_column and len(named & said) > max(len(named) / 3, 1):
            raise NotDocuments(f"{table.path}: this looks like a taxonomy, not documents. Pass it as --taxonomy")
    return table, Columns(texts, pair, name, labels if labelled else [], are_levels)


def with_new_columns(table: Table, columns: Columns) -> Columns:
    """For a later batch of JSON records, which may be the first to have an id or a second text."""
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
    body, heading = (table.first([name for name in names if name in free]) for names in (_BODIES, _HEADINGS))
    if body is not None and table.names[body] == "text":
        return [body]
    if body is not None or heading is not None:
        return [position for position in (heading, body) if position is not None]
    # The texts are the column with the most to say: long values that seldom repeat.
    sizes = {position: sum(map(len, set(_sample(table, position)))) for position in _usable(table, taken)}
    ranked = sorted(sizes, key=lambda position: -sizes[position])
    if not ranked or (len(ranked) > 1 and sizes[ranked[0]] < 1.5 * sizes[ranked[1]]):
        raise NotDocuments(
            f"{table.path}: cannot tell which column holds the texts: {table.listing()}. Give --text-column"
        )
    return ranked[:1]


def _guess_labels(table: Table, taken: set[int | None]) -> int:
    """The one column of paths, or else the one column left whose values repeat, or the one column left at all."""
    left = {position: _sample(table, position) for position in _usable(table, taken)}
    paths = [position for position, cells in left.items() if any(" > " in cell for cell in cells)]
    repeating = [position for position, cells in left.items() if len(set(cells)) < len(cells)]
    for found in (paths, repeating, list(left)):
        if len(found) == 1:
            return found[0]
    raise NotDocuments(
        f"{table.path}: cannot tell which column holds the labels: {table.listing()}. "
        "Give --label-column, or --level-column for each level"
    )


def _usable(table: Table, taken: set[int | None]) -> list[int]:
    return [position for position in range(len(table.names)) if position not in taken and _sample(table, position)]


def _sample(table: Table, position: int) -> list[str]:
    return [str(cells[position]) for _, cells in table.rows[:_SAMPLE] if cells[position]]


def _starts_with_header(table: Table) -> bool:
    """Names are short, are no paths or numbers, and do not come again below. One column alone is all texts."""
    if len(table.rows) < 2 or len(table.names) < 2:
        return False
    for position, cell in enumerate(table.rows[0][1]):
        if len(cell.split()) > LONGEST_NAME_WORDS or ">" in cell or "|" in cell or cell[:1].isdigit():
            return False
        if cell and table.column(position).count(cell) > 1:
            return False
    return True
