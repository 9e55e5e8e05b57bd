"""Finding the columns that hold the levels of one path, such as `Category` and `Subcategory`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from htc_gym.io.tables.table import Table
from htc_gym.taxonomy import Taxonomy

_NOUNS = "cat|label|class|topic|tag|genre|type|group|theme|intent|taxonomy"
_ORDINALS = {
    word: number
    for number, words in enumerate(["one first 1st", "two second 2nd", "three third 3rd", "four fourth 4th"], 1)
    for word in words.split()
}
_SPELLED_LEVEL = re.compile("({0})(?:level|tier)|(?:level|tier)({0})".format("|".join(_ORDINALS)))
_SUFFIX = r"(?:name|title|cat|label|desc|description)?"
_LEVEL = re.compile(rf"(?:product|item)?(?:{_NOUNS}|hierarchy)?(l|lv|lvl|level|tier|depth)(\d\d?){_SUFFIX}")
# Columns such as `tag1, tag2` may be levels, or may be separate labels. Their values tell which.
_NUMBERED = re.compile(r"(?:product|item)?(cat|label|class|topic|tag|genre)s?\.?(\d\d?)(?:name)?")
# How far above or below the plain `Category` each word puts a column, as in `Parent Category`.
_RANKS = (
    {"grandparent": -2}
    | dict.fromkeys(["parent", "main", "top", "toplevel", "super", "master", "major", "root", "broad", "coarse"], -1)
    | {"": 0, "sub": 1, "subsub": 2, "subsubsub": 3}
    | dict.fromkeys(["child", "minor", "fine", "leaf"], 1)
)
_RANK = "|".join(sorted(_RANKS, key=len, reverse=True))
_RELATIVE = re.compile(
    rf"(?:product|item)?({_RANK})(?:product|item)?(cat|label|class|topic|genre)s?({_RANK})(\d?)(?:name)?"
)
_SEQUENCES = [["department", "cat", "subcat"], ["domain", "area"], ["parent", "child"], ["main", "sub"]]
_GROUPING = re.compile(
    rf"(?:product|item|article)?(?:{_RANK}|primary|secondary|tertiary)"
    rf"(?:{_NOUNS}|department|dept|division|segment|sector|section|family|domain|area|aisle|brick|commodity)?(?:name)?"
)


def is_level(name: str) -> bool:
    """Whether a column's name, as `column_name` gives it, says by itself that the column is a level."""
    name = _plain(name)
    relative = _RELATIVE.fullmatch(name)
    return bool(_LEVEL.fullmatch(name) or _NUMBERED.fullmatch(name) or (relative and (relative[1] or relative[3])))


def is_grouping(name: str) -> bool:
    """Whether a column's name, such as `Department`, is one that a level may have, at no fixed depth."""
    # A bare `Parent` most often holds another row's id.
    return bool(name not in ("", "parent") and _GROUPING.fullmatch(_plain(name))) or is_level(name)


def is_numbered_label(name: str) -> bool:
    return bool(_NUMBERED.fullmatch(_plain(name)))


def level_columns(table: Table) -> tuple[list[int], bool]:
    """The columns whose names put them in order, top first, and whether they are levels and not separate labels."""
    names = [_plain(name) for name in table.names]
    if (found := _numbered_family(names, _LEVEL)) and len(found) > 1:
        return found, True
    if len(numbered := _numbered_family(names, _NUMBERED)) > 1:
        below = [at for at in _relative_family(names) if names[at].startswith("sub")]
        if not share_values(table, *numbered[:2]):
            return numbered, True
        if not below:
            return numbered, False
    sequences = [[names.index(name) for name in sequence if name in names] for sequence in _SEQUENCES]
    if len(longest := max([_relative_family(names), *sequences], key=len)) > 1:
        return longest, True
    return (found or numbered, True) if found or numbered else ([], False)


def share_values(table: Table, first: int, second: int) -> bool:
    """Whether two columns draw on the same labels, as `tag1, tag2` do and a level and the one below it do not."""
    top, below = ({str(cell) for cell in table.column(position) if cell} for position in (first, second))
    return 2 * len(top & below) > len(below) or any(" > " in cell for cell in top)


def nests(table: Table, upper: int, lower: int, must_recur: bool = True) -> bool:
    """Whether the rows show that `lower` subdivides `upper`: its values recur, and nearly always with one parent."""
    pairs = Counter((str(cells[upper] or ""), str(cells[lower])) for _, cells in table.rows if cells[lower])
    parents, children = {parent for parent, _ in pairs}, {child for _, child in pairs}
    has_evidence = (2 * len(pairs) <= pairs.total() or not must_recur) and 1 < len(parents) < len(children)
    return has_evidence and "" not in parents and len(pairs) <= 1.2 * len(children)


def determine(table: Table, columns: list[int], others: list[int]) -> bool:
    """Whether `others` add nothing, since their cells follow from those of `columns`, as a name does from its code."""
    rows = {tuple(str(cells[at]) for at in (*columns, *others)) for _, cells in table.sample_rows()}
    return len(rows) == len({row[: len(columns)] for row in rows})


def named_chains(table: Table, columns: list[int]) -> list[list[int]]:
    """Levels such as `Product, Sub-product`, or `Segment, Family`, whose values must bear the names out."""
    free = {table.names[position]: position for position in columns}
    runs = [[free[one] for one in (name, f"sub{name}", f"subsub{name}") if one in free] for name in free if name]
    runs.append(coarsest_first(table, [position for name, position in free.items() if is_grouping(name)]))
    chains = {tuple(run): set(run) for run in runs if is_chain(table, run)}
    return [list(chain) for chain, own in chains.items() if not any(own < other for other in chains.values())]


def coarsest_first(table: Table, columns: Iterable[int]) -> list[int]:
    return sorted(columns, key=lambda position: (len({str(cell) for cell in table.column(position) if cell}), position))


def is_chain(table: Table, columns: list[int]) -> bool:
    return len(columns) > 1 and all(nests(table, upper, lower) for upper, lower in pairwise(columns))


def with_nested(table: Table, levels: list[int], others: Iterable[int]) -> list[int]:
    """`levels`, extended at either end by those of the `others` whose values nest with them."""
    others = coarsest_first(table, set(others) - set(levels))
    for position in reversed(others):
        levels = [position, *levels] if nests(table, position, levels[0]) else levels
    for position in others:
        levels = [*levels, position] if nests(table, levels[-1], position) else levels
    return levels


def are_paths(rows: list[list[str]], taxonomy: Taxonomy | None, is_matrix: bool) -> bool:
    """Whether rows such as `["Animal", "Mammal"]` are paths, as in HiClass, and not sets of labels."""
    long = {tuple(filter(None, row)) for row in rows if sum(map(bool, row)) > 1}
    names = {name for row in rows for name in row if name}
    if not long or any(" > " in name for name in names):
        return False
    if taxonomy is not None and not taxonomy.derived:
        return not names <= taxonomy.index.keys() and all(map(taxonomy.matches, long))
    if taxonomy is not None:
        return taxonomy.depth > 1
    # In a set, any label may come first. In a path, only a top-level one does.
    tops = {row[0] for row in rows if row}
    parents = defaultdict(set)
    for row in long:
        for above, name in pairwise(row):
            parents[name].add(above)
    shared = sum(name in tops and above != {name} for name, above in parents.items())
    if is_matrix or any("" in row for row in rows):
        return 2 * shared <= len(parents)
    return not shared and 2 * sum(len(above) == 1 for above in parents.values()) >= len(parents)


def _plain(name: str) -> str:
    """A column's name with "category" as "cat", and with "first level" or "level one" as "level1"."""
    name = re.sub("categor(?:y|ies)", "cat", name)
    return _SPELLED_LEVEL.sub(lambda match: f"level{_ORDINALS[match[1] or match[2]]}", name)


def _numbered_family(names: list[str], pattern: re.Pattern[str]) -> list[int]:
    """The longest run such as `l1, l2, l3`. `Category` heads a run that starts at `Category 2` or `Category.1`."""
    families: dict[str, dict[int, int]] = defaultdict(dict)
    for position, name in enumerate(names):
        if match := pattern.fullmatch(name):
            families[match[1]].setdefault(int(match[2]) + ("." in name), position)
    if not families:
        return []
    stem, family = max(families.items(), key=lambda item: len(item[1]))
    plain = [name for name in ((stem, f"{stem}s") if pattern is _NUMBERED else ("cat",)) if name in names]
    return [names.index(name) for name in plain[:1] if min(family) == 2] + [family[key] for key in sorted(family)]


def _relative_family(names: list[str]) -> list[int]:
    """The longest run such as `Parent Category, Category, Subcategory 1, Subcategory 2`."""
    families: dict[str, dict[tuple[int, str], int]] = defaultdict(dict)
    for position, name in enumerate(names):
        if (match := _RELATIVE.fullmatch(name)) and (match[1] or match[3] or match[4] in ("", "1")):
            rank = _RANKS[match[1]] + _RANKS[match[3]]
            families[match[2]].setdefault((rank, match[4] if rank else ""), position)
    family = max(families.values(), key=len, default={})
    return [family[key] for key in sorted(family)]
