"""The names that people give to a taxonomy's columns and keys, as `column_name` spells them, most preferred first."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from htc_gym.io.detect.levels import is_level
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Known, Row, column_name
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.utils.errors import InputError

PARENTS = ("parentid", "parent", "parents", "parentaliases", "parentcode", "parentname", "parentcategory", "broader")
CHILD_IDS = ("childid", "child")
IDS = ("id", "uniqueid", "alias", "concepturi", "code", "categoryid", "labelid", "narrower", "uri", "iri")
NAMES = ("name", "childname", "title", "label", "categoryname", "category", "preferredlabel", "preflabel")
PATHS = ("path", "fullpath", "categorypath", "fullname")
EDGE_PAIRS = (("source", "target"), ("from", "to"))
DESCRIPTIONS = ("description", "definition", "descriptions", "definitions", "desc", "scopenote")
SYNONYMS = ("synonyms", "synonym", "altlabels", "altlabel", "alternativelabels", "hiddenlabels", "aliases")
CHILDREN = (
    "children",
    "subcategories",
    "subtopics",
    "sublabels",
    "categories",
    "nodes",
    "items",
    "narrower",
    "childids",
    "childs",
    "childnodes",
    "subclasses",
    "subgroups",
    "subtypes",
    "subs",
    "kids",
)
DEPTHS = ("level", "depth", "tier", "lvl", "hierarchylevel")
LIST_TITLES = ("labels", "categories", "topics", "classes", "tags", "intents", "paths", "taxonomy")

_LEVEL_WORDS = (
    "category|categorie|catégorie|categoria|categoría|kategorie|cat|group|gruppe|type|class|family|segment|division|"
    "department|sector|section|domain|area|topic|theme|subject|genre|field|discipline|industry|issue|intent|item|"
    "chapter|block|occupation|product|brick|commodity|kingdom|phylum|order|genus|species|level|tier|ebene|niveau|nivel"
)
_LOWER = "sub|child|secondary|tertiary|second|third|minor|detailed|unter|sous"
_UPPER = "main|top|parent|primary|first|major|broad|super|master|product|unit|haupt|ober"
_LEVEL = re.compile(
    rf"(?:{_LOWER}|{_UPPER})*(?:{_LEVEL_WORDS}|main|sub|major|minor)(?:level)?\d?\d?(?:name|title|label)?"
)
_PARENT_ID = re.compile(r"(?:parent|broader)\w*(?:id|code|uri|url|iri|key)s?|(?:id|code)parent|\w+parentid|pid")
_PARENT = re.compile(
    rf"(?:parent|broader)(?:{_LEVEL_WORDS}|term|node|concept)?(?:name|label|title|slug)?\d?|subclassof|superclass"
)
_ID = re.compile(r".*(?:code|id)|notation|key|slug|number|no\.?|nr\.?")
_NAME = re.compile(r".+(?:name|title|label)|term|concept")
_WITH_LANGUAGE = re.compile(r"(.+?)[\s_@:.(\[-]+(?!id|no$)([a-z]{2}(?:[_-][a-z]{2})?)[)\]]?", re.IGNORECASE)
_KNOWN = {*PARENTS, *CHILD_IDS, *IDS, *NAMES, *PATHS, *EDGE_PAIRS[0], *EDGE_PAIRS[1], "description", "synonyms"}


class Title(NamedTuple):
    """A column's name, and the language tag that its title ends in, or ""."""

    name: str
    tag: str


def is_known(name: str) -> bool:
    """Whether one cell with this name is enough to make a file's first row its header."""
    return name in _KNOWN or is_level(name) or is_parent_id(name)


def known_in(rows: Sequence[Row]) -> Known:
    """Extend `is_known` to the first full row, if many of its cells are words that columns are often named by."""
    filled_rows = [list(filter(None, cells)) for _, cells in rows[:HEADER_WITHIN_ROWS]]
    widest = max(map(len, filled_rows))
    first_full = next((cells for cells in filled_rows if len(cells) > max(1, widest / 2)), [])
    names = {column_name(cell) for cell in first_full if may_name_a_column(cell)}
    are_most = 3 * len(names) >= 2 * len(set(first_full))
    # Labels may be such words too, but then they seldom stand over numbers.
    is_over_numbers = len(names) > 2 and any(cell.isdigit() for cell in chain.from_iterable(filled_rows))
    if not are_most and not is_over_numbers:
        return is_known
    return lambda name: name in names or is_known(name)


def header_row(options: TaxonomyOptions) -> int | None:
    """The header's line as a flag gives it, which is 0 for none."""
    value = options.value("header_row")
    if value is None:
        return None
    if not re.fullmatch("[0-9]{1,9}", value):
        raise InputError(f"--taxonomy-header-row takes a line number, or 0 for no header, not {value!r}")
    return int(value)


def label_columns(names: Sequence[str]) -> list[int]:
    """Find columns in which each different value is another label, to count those before the table is read."""
    for name in (*CHILD_IDS, "target", "to", *IDS, *PATHS):
        if name in names:
            return [names.index(name)]
    levels = [position for position, name in enumerate(names) if is_level(name)]
    if levels:
        return levels
    if "name" in names:
        return [names.index("name")]
    return [len(names) - 1] if names else []


def is_alias(name: str) -> bool:
    """Whether documents may use a second column of ids. They never use row numbers."""
    return bool(re.fullmatch(r"alias|notation|(concept)?[ui]ri|.*code", name))


def is_parent_id(name: str) -> bool:
    return bool(_PARENT_ID.fullmatch(name))


def is_parent(name: str) -> bool:
    return name in PARENTS or is_parent_id(name) or bool(_PARENT.fullmatch(name))


def is_id(name: str) -> bool:
    return name in IDS or (bool(_ID.fullmatch(name)) and not is_parent(name))


def is_name(name: str) -> bool:
    return name in NAMES or (bool(_NAME.fullmatch(name)) and not is_parent(name) and name not in PATHS)


def is_level_word(name: str) -> bool:
    """Whether a name such as `Group`, `Sub-type` or `Family Title` may be that of a level."""
    return bool(_LEVEL.fullmatch(name))


def is_lower_level(name: str) -> bool:
    """Whether a level's name says that it lies under another, as `Subgroup` and `Category 2` do."""
    return is_level_word(name) and bool(re.match(_LOWER, name) or re.search(r"\d", name)) and name != "subject"


def in_level_order(names: Sequence[str]) -> list[int]:
    """Order levels as the file does, unless all have one word, as in `Subcategory 2, Subcategory 1, Category`."""
    file_order = list(range(len(names)))
    words = set()
    ranks = []
    for name in names:
        match = re.fullmatch(rf"((?:{_LOWER})*)(?:{_UPPER})*(\D+?)(\d*)", name)
        if not match:
            return file_order
        lower_prefixes, word, number = match.groups()
        words.add(word)
        ranks.append((len(re.findall(_LOWER, lower_prefixes)), int(number or 0)))
    if len(words) > 1:
        return file_order
    return sorted(file_order, key=lambda index: ranks[index])


def restates_position(name: str) -> bool:
    """Whether a column may repeat what the hierarchy says, as `Tier 2`, `depth` and `parent_name` do."""
    is_numbered_level = is_level(name) and name[-1].isdigit()
    return name in (*DEPTHS, *PATHS, "ancestors") or is_numbered_level or is_parent(name)


def split_language(title: str) -> Title:
    """Split a title such as `label_en` or `Name (de)` into its column name and its language tag."""
    match = _WITH_LANGUAGE.fullmatch(title[:100])
    if match and column_name(match[1]) in (*NAMES, *DESCRIPTIONS, *SYNONYMS):
        return Title(column_name(match[1]), match[2].replace("_", "-"))
    return Title(column_name(title), "")


def may_name_a_column(cell: str) -> bool:
    """Whether a cell is a word that a column of any role is often titled with."""
    name = split_language(cell).name
    # Words that merely end in "id", as "Hybrid" does, are likelier to be labels.
    if name.endswith("id") and not re.search(r"(?:\b|_)[iI][dD]$|[a-z]I[dD]$", cell):
        return is_known(name)
    tests = (is_known, is_parent, is_id, is_name, is_level_word)
    return name in (*DESCRIPTIONS, *SYNONYMS, *DEPTHS, "children") or any(test(name) for test in tests)
