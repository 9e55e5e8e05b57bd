"""What the cells of a taxonomy's file look like: codes, names, URIs, paths, prose, or another format's syntax."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.codes import CODE, are_codes
from htc_gym.io.documents.label_cells import BETWEEN_STEPS, IN_STEPS, narrowed
from htc_gym.io.taxonomies.layout import Grid
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.paths import split_at
from htc_gym.io.taxonomies.tables import FALSE_WORDS, NULL_WORDS, URI
from htc_gym.taxonomy import split_path
from htc_gym.utils.errors import InputError

# What people and programs write in an empty level, in lower case
PLACEHOLDERS = NULL_WORDS | {"n.a.", "n.a", "#n/a", "<na>", "\\n", "nil", "--", "---", ".", "..", "\u2013", "\u2014"}
_YES_OR_NO = FALSE_WORDS | {"true", "yes", "y"}

# Separators that a name often holds. The second kind is never certainly between levels.
_COMMON_IN_NAMES = (*IN_STEPS, "|")
_USUAL_IN_NAMES = (":", " - ", ",", ";")

_LONGEST_LABEL_WORDS = 15
_LONGEST_LABEL = 300
_CHECKED_LABELS = 5000
_IF_LABELS = "If they are labels, say where the tree is, as with `--taxonomy-tree flat`"
_NOT_LABELS = {
    r"</\w|<\w[^<>]*=|^<[?!]|/>$": "markup. XML is read only as RDF/XML",
    r'^[{}]|^\[\s*["{\[]|^\],?$|^"[^"]*"\s*:|[{\[]$|\}[,;]?$': "JSON or code. A JSON file's name should end in .json",
    r"^=[A-Za-z$(\"']": "formulas. Open the sheet and save it again, so that it holds their values",
    r"\s[.;]$|^@[a-z]+\s|^\w+\(.*[:<].*\)$|^[\w.]+\s*=\s*[\"\[]|\S;$": "the statements of an unknown format",
    r"^__label__\S+\s|(?:^|\s)\d+:[-\d.e]+\s+\d+:": "documents. Give the file as DATA, and not as --taxonomy",
}


def holds_codes(grid: Grid, position: int) -> bool:
    """As `are_codes`, but for a level, which may have only letters or Roman numerals, and placeholders."""
    cells = [cell for cell in grid.table.sample(position) if cell.casefold() not in PLACEHOLDERS]
    codes = [cell for cell in cells if CODE.fullmatch(cell) or re.fullmatch("[IVX]+", cell)]
    return len(codes) >= 0.75 * len(cells)


def holds_names(grid: Grid, position: int) -> bool:
    """Whether a column may name its rows' labels: it holds no marks, codes, prose, URIs or parents."""
    cells = grid.table.sample(position)
    are_marks = all(cell.casefold() in _YES_OR_NO for cell in cells)
    if are_marks or are_codes(cells) or _are_prose(cells) or holds_uris(grid, position):
        return False
    return not headers.is_parent(grid.table.names[position])


def holds_uris(grid: Grid, position: int) -> bool:
    return any(URI.match(cell) or re.fullmatch(r"<\w+:\S+>", cell) for cell in grid.table.sample(position))


def distinct_share(grid: Grid, position: int) -> float:
    """The number of a column's distinct values, as a share of the number of rows."""
    return len(set(grid.texts(position)) - {""}) / len(grid.table.rows)


def are_sentences(cells: Sequence[str]) -> bool:
    """Whether most of the filled cells read as descriptions."""
    filled = [cell for cell in cells if cell]
    return 3 * sum(map(_is_sentence, filled)) > 2 * len(filled)


def _is_sentence(cell: str) -> bool:
    """Whether a cell has three words or more, and ends in a full stop or lacks the capitals of a title."""
    words = cell.split()
    if len(words) < 3:
        return False
    later_words = words[1:]
    return words[-1].endswith(".") or 2 * sum(map(str.islower, later_words)) > len(later_words)


def _are_prose(cells: Sequence[str]) -> bool:
    """Whether many cells are too wordy for labels. Of a path, only the last step counts."""
    last_steps = [cell.rpartition(" > ")[2] for cell in cells]
    return 3 * sum(map(_is_prose, last_steps)) > len(cells)


def _is_prose(name: str) -> bool:
    words = len(name.split(maxsplit=_LONGEST_LABEL_WORDS))
    is_sentence = words > 5 and name.endswith((".", "!", "?")) and not name.endswith(("n.e.c.", "etc."))
    return len(name) > _LONGEST_LABEL or words > _LONGEST_LABEL_WORDS or is_sentence


def require_labels(names: Sequence[str], may_be_long: bool = True) -> None:
    """Refuse a reading in which most labels are syntax, or are prose where nothing says that they are labels."""
    stride = 1 + len(names) // _CHECKED_LABELS
    names = list(dict.fromkeys(names))[::stride]
    examples = {}
    suspects = set()
    for pattern, cause in _NOT_LABELS.items():
        examples[cause] = [name for name in names if re.search(pattern, name[:_LONGEST_LABEL])]
        suspects.update(examples[cause])
    count = len(suspects)
    if 2 * count > len(names) or (count > 2 and 3 * count > len(names)):
        cause = max(examples, key=lambda cause: len(examples[cause]))
        raise InputError(f"its labels, such as {examples[cause][0][:60]!r}, look like {cause}. {_IF_LABELS}")
    if not may_be_long and _are_prose(names):
        raise InputError(f"lines such as {max(names, key=len)[:60]!r} look like text, not labels. {_IF_LABELS}")


def has_paths(labels: Sequence[str]) -> bool:
    """Whether any label is a path with ` > ` between its steps."""
    return any(">" in label and len(split_path(label)) > 1 for label in labels)


class PathSeparators(NamedTuple):
    """The separator that is certainly between levels, or else those that may be. "" means that no label is split."""

    certain: str | None
    possible: list[str]


class _Support(NamedTuple):
    """Whether the labels show that a separator is between levels, and whether they allow it."""

    is_certain: bool
    is_possible: bool


def find_path_separators(labels: Sequence[str], options: TaxonomyOptions, expect_paths: bool = False) -> PathSeparators:
    """Find what separates the levels of paths, other than ` > `. It may be `>`, `::`, `/` or another.

    `expect_paths` says that the column is known to hold paths, so that less evidence is enough.
    """
    of_documents = options.documents.path_separator
    if of_documents == "":
        return PathSeparators("", [])
    labels = list(dict.fromkeys(label for label in labels if label and "://" not in label))
    if has_paths(labels):  # Where ` > ` is in use, the documents' separator can only be meant for them.
        return PathSeparators(None, [])
    text = "\n".join(labels)
    if of_documents and of_documents in text:
        return PathSeparators(of_documents, [])
    possible = []
    for separator in (*BETWEEN_STEPS, *_COMMON_IN_NAMES, *_USUAL_IN_NAMES):
        if separator not in narrowed(text, separator):
            continue
        support = _support(labels, separator, expect_paths)
        if support.is_certain and separator not in _USUAL_IN_NAMES:
            return PathSeparators(separator, [])
        if support.is_possible:
            possible.append(separator)
    return PathSeparators(None, possible)


def _support(labels: Sequence[str], separator: str, expect_paths: bool) -> _Support:
    split = [split_at(label, separator) for label in labels]
    paths = [steps for steps in split if len(steps) > 1]
    if not paths:
        return _Support(is_certain=False, is_possible=False)
    first_step_counts = Counter(steps[0] for steps in split)
    branching = sum(first_step_counts[steps[0]] > 1 for steps in paths)
    is_common = 3 * branching >= len(labels)
    listed = set(labels)
    under_listed = sum(steps[0] in listed for steps in paths)
    if separator in BETWEEN_STEPS:
        all_are_paths = len(labels) > 1 and len(paths) == len(labels)
        is_certain = expect_paths or is_common or under_listed == len(paths) or all_are_paths
        return _Support(is_certain, is_possible=branching > 0)

    are_fractions = all(len(steps) == 2 and "".join(steps).isdigit() for steps in paths)
    has_listed_parents = len(paths) > 1 and 2 * under_listed > len(paths) and not are_fractions
    deep_parents = [steps[:-1] for steps in paths if len(steps) > 2]
    has_deep_siblings = len(set(deep_parents)) < len(deep_parents)
    is_rooted = all(label.startswith(separator) for label in labels)
    is_certain = expect_paths or is_rooted or (is_common and (has_listed_parents or has_deep_siblings))
    return _Support(is_certain, is_possible=is_common)
