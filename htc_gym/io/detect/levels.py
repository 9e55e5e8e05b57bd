"""Finding the columns that hold the levels of one path, such as `Category` and `Subcategory`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import NamedTuple

from htc_gym.io.tables.table import Table
from htc_gym.taxonomy import Taxonomy

_NOUNS = "cat|label|class|topic|tag|genre|type|group|theme|intent|taxonomy"
_ORDINALS = (
    dict.fromkeys(["one", "first", "1st"], 1)
    | dict.fromkeys(["two", "second", "2nd"], 2)
    | dict.fromkeys(["three", "third", "3rd"], 3)
    | dict.fromkeys(["four", "fourth", "4th"], 4)
)
_SPELLED_LEVEL = re.compile("({0})(?:level|tier)|(?:level|tier)({0})".format("|".join(_ORDINALS)))
_SUFFIX = r"(?:name|title|cat|label|desc|description)?"
_LEVEL = re.compile(
    rf"(?:product|item)?(?:{_NOUNS}|hierarchy)?(?P<stem>l|lv|lvl|level|tier|depth)(?P<number>\d\d?){_SUFFIX}"
)
# Columns such as `tag1, tag2` may be levels, or may be separate labels. Their values tell which.
_NUMBERED = re.compile(r"(?:product|item)?(?P<stem>cat|label|class|topic|tag|genre)s?\.?(?P<number>\d\d?)(?:name)?")
# How far above or below the plain `Category` each word puts a column, as in `Parent Category`.
_RANKS = (
    {"grandparent": -2}
    | dict.fromkeys(["parent", "main", "top", "toplevel", "super", "master", "major", "root", "broad", "coarse"], -1)
    | {"": 0, "sub": 1, "subsub": 2, "subsubsub": 3}
    | dict.fromkeys(["child", "minor", "fine", "leaf"], 1)
)
_RANK = "|".join(sorted(_RANKS, key=len, reverse=True))
_RELATIVE = re.compile(
    rf"(?:product|item)?(?P<before>{_RANK})(?:product|item)?(?P<stem>cat|label|class|topic|genre)s?"
    rf"(?P<after>{_RANK})(?P<number>\d?)(?:name)?"
)
_SEQUENCES = [["department", "cat", "subcat"], ["domain", "area"], ["parent", "child"], ["main", "sub"]]
_GROUPING = re.compile(
    rf"(?:product|item|article)?(?:{_RANK}|primary|secondary|tertiary)"
    rf"(?:{_NOUNS}|department|dept|division|segment|sector|section|family|domain|area|aisle|brick|commodity)?(?:name)?"
)


class ColumnFamily(NamedTuple):
    """Columns whose names put them in order, top first, and whether they are levels and not separate labels."""

    positions: list[int]
    are_levels: bool


def is_level(name: str) -> bool:
    """Whether a column's name, as `column_name` gives it, says by itself that the column is a level."""
    name = _plain(name)
    if _LEVEL.fullmatch(name) or _NUMBERED.fullmatch(name):
        return True
    match = _RELATIVE.fullmatch(name)
    return match is not None and bool(match["before"] or match["after"])


def is_grouping(name: str) -> bool:
    """Whether a column's name, such as `Department`, is one that a level may have, at no fixed depth."""
    if name in ("", "parent"):  # A bare `Parent` most often holds another row's id.
        return False
    return bool(_GROUPING.fullmatch(_plain(name))) or is_level(name)


def is_numbered_label(name: str) -> bool:
    return bool(_NUMBERED.fullmatch(_plain(name)))


def level_columns(table: Table) -> ColumnFamily:
    """Find a family such as `Level 1, Level 2`, else `Tag 1, Tag 2`, else `Category, Subcategory`."""
    names = [_plain(name) for name in table.names]
    numbered_levels = _numbered_family(names, _LEVEL)
    if len(numbered_levels) > 1:
        return ColumnFamily(numbered_levels, are_levels=True)

    numbered_labels = _numbered_family(names, _NUMBERED)
    relative = _relative_family(names)
    if len(numbered_labels) > 1:
        if not share_values(table, numbered_labels[0], numbered_labels[1]):
            return ColumnFamily(numbered_labels, are_levels=True)
        if not any(names[position].startswith("sub") for position in relative):
            return ColumnFamily(numbered_labels, are_levels=False)

    families = [relative]
    for sequence in _SEQUENCES:
        families.append([names.index(name) for name in sequence if name in names])
    longest = max(families, key=len)
    if len(longest) > 1:
        return ColumnFamily(longest, are_levels=True)
    remaining = numbered_levels or numbered_labels
    return ColumnFamily(remaining, are_levels=bool(remaining))


def share_values(table: Table, first: int, second: int) -> bool:
    """Whether two columns draw on the same labels, as `tag1, tag2` do and a level and the one below it do not."""
    first_values = _distinct_values(table, first)
    second_values = _distinct_values(table, second)
    has_paths = any(" > " in value for value in first_values)
    return has_paths or 2 * len(first_values & second_values) > len(second_values)


def _distinct_values(table: Table, position: int) -> set[str]:
    return {str(cell) for cell in table.column(position) if cell}


def nests(table: Table, upper: int, lower: int, must_recur: bool = True) -> bool:
    """Whether the rows show that `lower` subdivides `upper`: its values recur, and nearly always with one parent."""
    pairs = Counter((str(cells[upper] or ""), str(cells[lower])) for _, cells in table.rows if cells[lower])
    if must_recur and 2 * len(pairs) > pairs.total():
        return False
    parents = {parent for parent, _ in pairs}
    children = {child for _, child in pairs}
    subdivides = 1 < len(parents) < len(children)
    return subdivides and "" not in parents and len(pairs) <= 1.2 * len(children)


def determine(table: Table, columns: list[int], others: list[int]) -> bool:
    """Whether `others` add nothing, since their cells follow from those of `columns`, as a name does from its code."""
    rows = set()
    for _, cells in table.sample_rows():
        rows.add(tuple(str(cells[position]) for position in columns + others))
    keys = {row[: len(columns)] for row in rows}
    return len(keys) == len(rows)


def named_chains(table: Table, columns: list[int]) -> list[list[int]]:
    """Find levels such as `Product, Sub-product` or `Segment, Family`, whose values must nest too."""
    by_name = {table.names[position]: position for position in columns}
    runs = []
    for name in filter(None, by_name):
        family = (name, f"sub{name}", f"subsub{name}")
        runs.append([by_name[member] for member in family if member in by_name])
    runs.append(coarsest_first(table, [position for name, position in by_name.items() if is_grouping(name)]))
    chains = [run for run in runs if is_chain(table, run)]
    longest = []
    for run in chains:
        is_part_of_another = any(set(run) < set(other) for other in chains)
        if not is_part_of_another and run not in longest:
            longest.append(run)
    return longest


def coarsest_first(table: Table, columns: Iterable[int]) -> list[int]:
    """Sort columns by their number of distinct values."""
    return sorted(columns, key=lambda position: (len(_distinct_values(table, position)), position))


def is_chain(table: Table, columns: list[int]) -> bool:
    """Whether there are several columns, and each subdivides the one before it."""
    return len(columns) > 1 and all(nests(table, upper, lower) for upper, lower in pairwise(columns))


def with_nested(table: Table, levels: list[int], others: Iterable[int]) -> list[int]:
    """`levels`, extended at either end by those of the `others` whose values nest with them."""
    others = coarsest_first(table, set(others) - set(levels))
    for position in reversed(others):
        if nests(table, position, levels[0]):
            levels = [position, *levels]
    for position in others:
        if nests(table, levels[-1], position):
            levels = [*levels, position]
    return levels


def are_paths(rows: list[list[str]], taxonomy: Taxonomy | None, is_matrix: bool) -> bool:
    """Whether rows such as `["Animal", "Mammal"]` are paths, as in HiClass, and not sets of labels."""
    filled_rows = {tuple(filter(None, row)) for row in rows}
    long_rows = {row for row in filled_rows if len(row) > 1}
    names = set(chain.from_iterable(filled_rows))
    if not long_rows or any(" > " in name for name in names):
        return False
    if taxonomy is not None:
        if taxonomy.derived:
            return taxonomy.depth > 1
        are_all_ids = names <= taxonomy.index.keys()
        return not are_all_ids and all(map(taxonomy.matches, long_rows))

    # In a set, any label may come first. In a path, only a top-level one does.
    first_names = {row[0] for row in rows if row}
    parents = defaultdict(set)
    for row in long_rows:
        for above, name in pairwise(row):
            parents[name].add(above)
    first_and_later = sum(name in first_names and above != {name} for name, above in parents.items())
    if is_matrix or any("" in row for row in rows):
        return 2 * first_and_later <= len(parents)
    with_one_parent = sum(len(above) == 1 for above in parents.values())
    return first_and_later == 0 and 2 * with_one_parent >= len(parents)


def _plain(name: str) -> str:
    """A column's name with "category" as "cat", and with "first level" or "level one" as "level1"."""
    name = re.sub("categor(?:y|ies)", "cat", name)
    return _SPELLED_LEVEL.sub(lambda match: f"level{_ORDINALS[match[1] or match[2]]}", name)


def _numbered_family(names: list[str], pattern: re.Pattern[str]) -> list[int]:
    """The longest run such as `l1, l2, l3`. `Category` heads a run that starts at `Category 2` or `Category.1`."""
    families: dict[str, dict[int, int]] = defaultdict(dict)  # Each stem's positions, by their numbers
    for position, name in enumerate(names):
        match = pattern.fullmatch(name)
        if not match:
            continue
        number = int(match["number"])
        if "." in name:
            number += 1  # pandas calls the second column of one name `Category.1`.
        families[match["stem"]].setdefault(number, position)
    if not families:
        return []
    stem = max(families, key=lambda stem: len(families[stem]))
    family = families[stem]
    if min(family) == 2:
        heads = (stem, f"{stem}s") if pattern is _NUMBERED else ("cat",)
        for head in heads:
            if head in names:
                family.setdefault(1, names.index(head))
    return [family[number] for number in sorted(family)]


def _relative_family(names: list[str]) -> list[int]:
    """The longest run such as `Parent Category, Category, Subcategory 1, Subcategory 2`."""
    families: dict[str, dict[tuple[int, str], int]] = defaultdict(dict)  # Each stem's positions, by rank and number
    for position, name in enumerate(names):
        match = _RELATIVE.fullmatch(name)
        if match and (match["before"] or match["after"] or match["number"] in ("", "1")):
            rank = _RANKS[match["before"]] + _RANKS[match["after"]]
            number = match["number"] if rank else ""
            families[match["stem"]].setdefault((rank, number), position)
    family = max(families.values(), key=len, default={})
    return [family[key] for key in sorted(family)]
