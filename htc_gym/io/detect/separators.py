"""The separators between labels and between the steps of a path, chosen once for a whole corpus.

A separator that names seldom hold is used wherever the labels show that its parts recur. About any other, the user
is asked.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.label_cells import (
    BETWEEN_LABELS,
    BETWEEN_STEPS,
    FLOAT,
    IN_NAMES,
    IN_STEPS,
    PLACEHOLDER,
    URI,
    Cell,
    Separators,
    narrowed,
    other_signs,
    split_at,
)
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import ReadOptions
from htc_gym.io.tables.excel import FORMULA
from htc_gym.io.text import line_error
from htc_gym.taxonomy import Label, Taxonomy, split_path
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_NOT_LABELS = {
    "formulas": FORMULA,
    "markup": re.compile(r".*?(?:</\w|<\w+ [\w:-]+=|/>)", re.DOTALL),
    "JSON": re.compile(r"""\{\s*["']|\[\s*[\[{"']|["'][^"']*["']\s*:"""),
}
# What programs write for an empty level. The second kind are names too, as of North America or of an allergy.
_EMPTY_LEVELS = ("na", "n/a", "N/A", "nan", "NaN", "null", "NULL", "<NA>", "\\N")
_EMPTY_OR_NAMES = ("NA", "None", "none")


class _FileLabels(NamedTuple):
    """A file's distinct labels, before any is split."""

    cells: set[Label]  # Each is a `Cell`, which may hold several labels.
    items: set[Label]  # Each is one label: a name, a path as text, or the tuple of a row's levels.
    has_blanks: bool  # Whether some row has no labels
    path: Path | None  # None if the file gave no batch of rows


def survey(
    files: Iterable[Iterable[Rows]], options: ReadOptions, taxonomy: Taxonomy | None
) -> tuple[Separators, list[set[Label]]]:
    """Choose the separators once for all the files, and return them with the set of labels in each file."""
    collected = [_collect_labels(batches) for batches in files]
    separators = _choose_separators(collected, options, taxonomy)
    label_sets = []
    for file in collected:
        labels: set[Label] = set()
        for label in chain(file.cells, file.items):
            labels.update(separators.split(label))
        label_sets.append(labels)
    return separators, label_sets


def _collect_labels(batches: Iterable[Rows]) -> _FileLabels:
    cells: set[Label] = set()
    items: set[Label] = set()
    has_blanks = False
    path = None
    for batch in batches:
        if path is None:
            path = batch.path
        if not all(batch.labels):
            has_blanks = True
        for label in chain.from_iterable(batch.labels):
            if isinstance(label, Cell):
                cells.add(label)
            else:
                items.add(label)
        _refuse_bits(batch)
    return _FileLabels(cells, items, has_blanks, path)


def _choose_separators(files: list[_FileLabels], options: ReadOptions, taxonomy: Taxonomy | None) -> Separators:
    path = next(file.path for file in files if file.path)  # Messages name the first file.
    cells: set[str] = set()
    items: set[Label] = set()
    for file in files:
        cells.update(map(str, file.cells))
        items.update(file.items)
    separators = Separators(options, taxonomy)
    unknown = [label for label in cells | items if not separators.knows(label)]
    _refuse_syntax(path, unknown, len(cells | items))

    # A taxonomy that the user gave is a better test of each cell than any guess.
    has_user_taxonomy = taxonomy is not None and not taxonomy.derived
    must_guess = not has_user_taxonomy and any(isinstance(label, str) for label in unknown)
    if options.label_separator is None:
        has_bars = any(split_at(cell, "|") != [cell] for cell in cells)
        separators.labels = ["|"] if has_bars else []
        if must_guess:
            separators.labels = _label_separators(path, sorted(cells), separators.labels)

    names = {item for item in items if isinstance(item, str)}
    for cell in cells:
        names.update(separators.parts(cell))
    if options.path_separator is None and must_guess:
        separators.steps = _path_separator(path, sorted(name for name in names if not URI.fullmatch(name)))
    has_spaced_paths = _has_spaced_paths(names)
    separators.splits_numbers = separators.steps == ">" and not has_spaced_paths

    level_paths = [item for item in items if isinstance(item, tuple)]
    if not options.missing_value:
        unknown_paths = [steps for steps in level_paths if not separators.knows(steps)]
        separators.empty_levels = _empty_levels(path, unknown_paths, has_user_taxonomy)
    if not has_user_taxonomy:
        all_paths = level_paths + [(name,) for name in names]
        separators.float_levels = _float_levels(all_paths, any(file.has_blanks for file in files))
        # Symbols such as "-" and "***" are labels where most labels are symbols, as on a scale of stars.
        placeholders = sum(bool(PLACEHOLDER.fullmatch(steps[0])) for steps in all_paths)
        separators.has_placeholders = 2 * placeholders < len(all_paths)
    _report(path, separators, has_spaced_paths)
    return separators


def _has_spaced_paths(labels: Iterable[str]) -> bool:
    """Whether any label is a path with ` > ` between its steps."""
    return any(len(split_path(label)) > 1 for label in labels)


def _report(path: Path, separators: Separators, has_spaced_paths: bool) -> None:
    findings = []
    if separators.labels:
        findings.append(f"{' or '.join(map(repr, separators.labels))} between labels")
    if separators.steps:
        findings.append(f"{separators.steps!r} between levels")
    elif has_spaced_paths:
        findings.append("' > ' between levels")
    findings += [f"{word!r} for a blank" for word in sorted(separators.empty_levels) if word]
    if findings:
        log.info("%s: %s", path, " and ".join(findings))


def _label_separators(path: Path, cells: list[str], certain: list[str]) -> list[str]:
    """The separators between labels, after those that are `certain`. Several people's typing may use several."""
    chosen = list(certain)
    text = "\0".join(cells)
    for separator in (*BETWEEN_LABELS, *IN_NAMES, *other_signs(text), "/", " "):
        if separator not in narrowed(text, separator):
            continue
        if chosen:
            parts = chain.from_iterable(split_at(cell, chosen[-1]) for cell in cells)
            cells = sorted(set(parts))
        example = _example_of_a_list(cells, separator, has_other_separator=bool(chosen))
        if not example:
            continue
        if separator not in BETWEEN_LABELS:
            otherwise = chosen[0] if chosen else "none"
            readings = [
                Reading(f"{separator!r} is between labels", [("label_separator", separator)]),
                Reading("It is part of a name", [("label_separator", otherwise)]),
            ]
            raise ask(path, f"{example[:200]!r} may be one label or several", readings)
        chosen.append(separator)
    return chosen


def _example_of_a_list(cells: list[str], separator: str, has_other_separator: bool) -> str | None:
    """A cell that seems to list several labels with this separator, if there is one."""
    lists = {cell: split_at(cell, separator) for cell in cells}
    if all(len(parts) < 2 for parts in lists.values()):
        return None
    if separator not in (*BETWEEN_LABELS, *IN_NAMES):
        minimum = 3 if separator in "&/ " else 1
        return _joins_whole_labels(lists, minimum)
    if has_other_separator:
        return _lists_known_labels(lists, separator)
    return _looks_like_a_list(lists)


def _joins_whole_labels(lists: dict[str, list[str]], minimum: int) -> str | None:
    """A cell whose parts are all other cells, if there are `minimum` such, and few other cells have the separator."""
    joined = [cell for cell, parts in lists.items() if len(parts) > 1]
    whole = [cell for cell in joined if all(part in lists for part in lists[cell])]
    if len(whole) >= max(minimum, len(joined) / 3):
        return whole[0]
    return None


def _lists_known_labels(lists: dict[str, list[str]], separator: str) -> str | None:
    """A cell whose parts are all paths under known top labels, or for a separator that is rare in names, all labels."""
    single = {cell for cell, parts in lists.items() if len(parts) == 1}
    top_labels = {steps[0] for steps in map(split_path, single) if steps}
    for cell, parts in lists.items():
        if len(parts) < 2:
            continue
        are_paths = all(len(steps) > 1 and steps[0] in top_labels for steps in map(split_path, parts))
        are_labels = separator in BETWEEN_LABELS and single.issuperset(parts)
        if are_paths or are_labels:
            return cell
    return None


def _looks_like_a_list(lists: dict[str, list[str]]) -> str | None:
    """A cell whose parts each start as some cell does, or one of many cells with recurring parts."""
    first_steps = {cell: list(map(_first_step, parts)) for cell, parts in lists.items()}
    joined = {cell: steps for cell, steps in first_steps.items() if len(steps) > 1}
    cell_starts = {steps[0] for steps in first_steps.values() if steps}
    for cell, steps in joined.items():
        if cell_starts.issuperset(steps):
            return cell
    if any(" > " in cell for cell in lists):
        return None
    counts = Counter(chain.from_iterable(first_steps.values()))
    recurring = [cell for cell, steps in joined.items() if any(counts[step] > 1 for step in steps)]
    if len(recurring) >= max(len(lists) / 3, 1):
        return recurring[0]
    return None


def _first_step(label: str) -> str:
    steps = split_path(label)
    return steps[0] if steps else ""


def _path_separator(path: Path, labels: list[str]) -> str | None:
    """The separator between the steps of paths, other than ` > `, if there is one."""
    if _has_spaced_paths(labels):
        candidates = [">"]
    else:
        candidates = [*BETWEEN_STEPS, *IN_STEPS, *other_signs(" ".join(labels)), ":", " - "]
    for separator in candidates:
        branching = _branching(labels, separator)
        paths = [label for label in branching if len(split_at(label, separator)) > len(split_path(label))]
        if paths and separator in BETWEEN_STEPS:
            return separator
        if separator == ">":  # `TV>4K` and `TV>8K` may as well be comparisons, such as `Age>60`.
            paths = [label for label in labels if re.search(r"[^\s>]>\d+[^\d.]", label)]
            is_doubtful = 2 * len(paths) > len(labels)
        elif separator in IN_STEPS:
            is_doubtful = len(paths) >= max(len(labels) / 3, 1)
        else:  # Ids such as `GO:0005575` have a prefix, but it is not a level.
            split = [split_at(label, separator) for label in paths]
            prefixes = [steps[0] for steps in split if not steps[-1].isdigit()]
            is_doubtful = len(prefixes) >= 0.75 * len(labels) and len(set(prefixes)) > 1
        if is_doubtful:
            readings = [
                Reading(f"{separator!r} is between levels", [("path_separator", separator)]),
                Reading("It is part of a name", [("path_separator", "none")]),
            ]
            raise ask(path, f"{paths[0][:200]!r} may be one name or a path", readings)
    return None


def _branching(labels: Iterable[str], separator: str) -> list[str]:
    """The labels whose text before `separator` is also another label, or the start of one."""
    split = {label: split_at(label, separator) for label in labels}
    counts: Counter[str] = Counter()
    for parts in filter(None, split.values()):
        # `Printers>3D` is not split, and is no evidence by itself, but it supports `Printers>Laser`.
        start = parts[0].partition(separator)[0].strip()
        counts[start or parts[0]] += 1
    return [label for label, parts in split.items() if len(parts) > 1 and counts[parts[0]] > 1]


def _empty_levels(path: Path, paths: list[tuple[str, ...]], has_user_taxonomy: bool) -> set[str]:
    """The words that only ever end a path of levels, and so stand for an empty one."""
    pairs = set(chain.from_iterable(map(pairwise, paths)))
    words = {*_EMPTY_LEVELS, *_EMPTY_OR_NAMES} & {below for _, below in pairs}
    words -= {above for above, below in pairs if below not in words}
    if has_user_taxonomy:
        return words
    for word in sorted(words.intersection(_EMPTY_OR_NAMES)):
        if (word, word) not in pairs:  # A name would not be its own child.
            readings = [
                Reading("It marks an empty level", [("missing_value", empty) for empty in sorted(words)]),
                Reading("It is a name", [("missing_value", "")]),
            ]
            example = " > ".join(min(steps for steps in paths if word in steps[1:]))
            raise ask(path, f"cannot tell what {word!r} is in {example[:200]!r}", readings)
    return words


def _float_levels(paths: list[tuple[str, ...]], has_blanks: bool) -> set[int]:
    """The levels that hold only numbers such as `11.0` and have gaps, which is how pandas saves whole numbers."""
    first_with_gaps = 0 if has_blanks else min(map(len, paths), default=0)
    levels = set(range(first_with_gaps, max(map(len, paths), default=0)))
    for steps in paths:
        for level, step in enumerate(steps):
            if not FLOAT.fullmatch(step):
                levels.discard(level)
    return levels


def _refuse_bits(rows: Rows) -> None:
    """Refuse multi-hot vectors that would be read as the labels 0 and 1."""
    of_bits = [row for row, labels in enumerate(rows.labels) if len(labels) > 2 and set(labels) <= {"0", "1"}]
    if 2 * len(of_bits) > len(rows.labels):
        cause = "the labels are only 0 and 1, several times a row. List the labels that apply, and not one bit for each"
        raise line_error(rows.path, rows.lines[of_bits[0]], cause)


def _refuse_syntax(path: Path, labels: list[Label], total: int) -> None:
    """Refuse labels that are mostly syntax: the wrong column was read, or the right one in the wrong way."""
    for kind, pattern in _NOT_LABELS.items():
        examples = []
        for label in labels:
            steps = (label,) if isinstance(label, str) else label
            matching = list(filter(pattern.match, steps))
            if matching:
                examples.append(min(matching))
        if 2 * len(examples) > total:
            raise InputError(
                f"{path}: the labels are mostly {kind}, such as {min(examples)[:80]!r}. "
                "Give --label-column if another column holds the labels, or a --taxonomy that lists these"
            )
