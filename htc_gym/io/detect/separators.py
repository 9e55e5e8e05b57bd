"""The signs between labels and between the steps of a path, chosen once for a whole corpus.

A sign that names seldom hold splits wherever the labels show that its parts recur. About any other, the user is asked.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path

from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.rows import FORMULA, Rows
from htc_gym.io.documents.separators import (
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
from htc_gym.io.options import ReadOptions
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


def survey(
    files: Iterable[Iterable[Rows]], options: ReadOptions, taxonomy: Taxonomy | None
) -> tuple[Separators, list[set[Label]]]:
    """Choose the separators once for all the files, and return them with the set of labels in each file."""
    found: list[set[tuple[bool, Label]]] = []
    paths = []
    has_blanks = False
    for parts in files:
        found.append(set())
        for part in parts:
            paths.append(part.path)
            has_blanks = has_blanks or not all(part.labels)
            found[-1].update((isinstance(label, Cell), label) for row in part.labels for label in row)
            _refuse_bits(part)
    cells = {str(label) for is_cell, label in chain(*found) if is_cell}
    items = {label for is_cell, label in chain(*found) if not is_cell}
    separators = Separators(options, taxonomy)
    unknown = [label for label in cells | items if not separators.knows(label)]
    _refuse_syntax(paths[0], unknown, len(cells | items))

    # A taxonomy that the user gave is a better test of each cell than any guess.
    is_checked = taxonomy is not None and not taxonomy.derived
    is_open = not is_checked and any(isinstance(label, str) for label in unknown)
    if options.label_separator is None:
        separators.labels = ["|"] if any(split_at(cell, "|") != [cell] for cell in cells) else []
        if is_open:
            _add_label_signs(paths[0], sorted(cells), separators.labels)
    names = sorted({item for item in items if isinstance(item, str)}.union(*map(separators.parts, cells)))
    if options.path_separator is None and is_open:
        separators.steps = _step_sign(paths[0], [name for name in names if not URI.fullmatch(name)])
    has_spaced_paths = any(len(split_path(name)) > 1 for name in names)
    separators.splits_numbers = separators.steps == ">" and not has_spaced_paths

    level_paths = [item for item in items if isinstance(item, tuple)]
    if not options.missing_value:
        unknown_paths = [steps for steps in level_paths if not separators.knows(steps)]
        separators.empty_levels = _empty_levels(paths[0], unknown_paths, is_checked)
    if not is_checked:
        all_paths = level_paths + [(name,) for name in names]
        separators.float_levels = _float_levels(all_paths, has_blanks)
        # Signs such as "-" and "***" are labels where most labels are signs, as on a scale of stars.
        separators.has_placeholders = 2 * sum(bool(PLACEHOLDER.fullmatch(one[0])) for one in all_paths) < len(all_paths)
    _report(paths[0], separators, has_spaced_paths)
    return separators, [{one for _, label in file for one in separators.split(label)} for file in found]


def _report(path: Path, separators: Separators, has_spaced_paths: bool) -> None:
    said = []
    if separators.labels:
        said.append(f"{' or '.join(map(repr, separators.labels))} between labels")
    if separators.steps or has_spaced_paths:
        said.append(f"{separators.steps or ' > '!r} between levels")
    said += [f"{word!r} for a blank" for word in sorted(separators.empty_levels) if word]
    if said:
        log.info("%s: %s", path, " and ".join(said))


def _add_label_signs(path: Path, cells: list[str], found: list[str]) -> None:
    """A column that was typed by several people may use more than one."""
    text = "\0".join(cells)
    for sign in (*BETWEEN_LABELS, *IN_NAMES, *other_signs(text), "/", " "):
        if sign not in narrowed(text, sign):
            continue
        if found:
            cells = sorted({part for cell in cells for part in split_at(cell, found[-1])})
        lists = {cell: split_at(cell, sign) for cell in cells}
        if all(len(parts) < 2 for parts in lists.values()):
            continue
        if sign not in (*BETWEEN_LABELS, *IN_NAMES):
            example = _joins_whole_labels(lists, 3 if sign in "&/ " else 1)
        else:
            example = _lists_known_labels(lists, sign) if found else _looks_like_a_list(lists)
        if example and sign in BETWEEN_LABELS:
            found.append(sign)
        elif example:
            readings = [
                Reading(f"{sign!r} is between labels", [("label_separator", sign)]),
                Reading("It is part of a name", [("label_separator", found[0] if found else "none")]),
            ]
            raise ask(path, f"{example[:200]!r} may be one label or several", readings)


def _joins_whole_labels(lists: dict[str, list[str]], least: int) -> str | None:
    """A cell whose parts are all other cells, if there are `least` such, and few other cells have the sign."""
    joined = [cell for cell, parts in lists.items() if len(parts) > 1]
    whole = [cell for cell in joined if all(part in lists for part in lists[cell])]
    return whole[0] if len(whole) >= max(least, len(joined) / 3) else None


def _lists_known_labels(lists: dict[str, list[str]], sign: str) -> str | None:
    """A cell whose parts are all paths under known top labels, or for a sign that names seldom hold, all labels."""
    alone = {cell for cell, parts in lists.items() if len(parts) == 1}
    tops = {steps[0] for steps in map(split_path, alone) if steps}
    for cell, parts in lists.items():
        are_paths = all(len(steps) > 1 and steps[0] in tops for steps in map(split_path, parts))
        if len(parts) > 1 and (are_paths or (sign in BETWEEN_LABELS and alone.issuperset(parts))):
            return cell
    return None


def _looks_like_a_list(lists: dict[str, list[str]]) -> str | None:
    """A cell whose parts each start as some cell does, or one of many cells with recurring parts."""
    heads = {cell: [next(iter(split_path(part)), "") for part in parts] for cell, parts in lists.items()}
    several = {cell: parts for cell, parts in heads.items() if len(parts) > 1}
    firsts = {parts[0] for parts in heads.values() if parts}
    for cell, parts in several.items():
        if firsts.issuperset(parts):
            return cell
    if any(" > " in cell for cell in lists):
        return None
    uses = Counter(part for parts in heads.values() for part in parts)
    recurring = [cell for cell, parts in several.items() if any(uses[part] > 1 for part in parts)]
    return recurring[0] if len(recurring) >= max(len(lists) / 3, 1) else None


def _step_sign(path: Path, labels: list[str]) -> str | None:
    has_spaced_paths = any(len(split_path(label)) > 1 for label in labels)
    signs = (*BETWEEN_STEPS, *IN_STEPS, *other_signs(" ".join(labels)), ":", " - ")
    for sign in [">"] if has_spaced_paths else signs:
        paths = [label for label in _branching(labels, sign) if len(split_at(label, sign)) > len(split_path(label))]
        if paths and sign in BETWEEN_STEPS:
            return sign
        if sign == ">":  # `TV>4K` and `TV>8K` may as well be comparisons, such as `Age>60`.
            paths = [label for label in labels if re.search(r"[^\s>]>\d+[^\d.]", label)]
            is_doubtful = 2 * len(paths) > len(labels)
        elif sign in IN_STEPS:
            is_doubtful = len(paths) >= max(len(labels) / 3, 1)
        else:  # Ids such as `GO:0005575` have a prefix, but it is no level.
            named = [steps for steps in (split_at(label, sign) for label in paths) if not steps[-1].isdigit()]
            is_doubtful = len(named) >= 0.75 * len(labels) and len({steps[0] for steps in named}) > 1
        if is_doubtful:
            readings = [
                Reading(f"{sign!r} is between levels", [("path_separator", sign)]),
                Reading("It is part of a name", [("path_separator", "none")]),
            ]
            raise ask(path, f"{paths[0][:200]!r} may be one name or a path", readings)
    return None


def _branching(labels: Iterable[str], sign: str) -> list[str]:
    """The labels whose text before `sign` is also another label, or the start of one."""
    split = {label: split_at(label, sign) for label in labels}
    # `Printers>3D` is no evidence by itself, but it bears out `Printers>Laser`.
    uses = Counter(parts[0].partition(sign)[0].strip() or parts[0] for parts in split.values() if parts)
    return [label for label, parts in split.items() if len(parts) > 1 and uses[parts[0]] > 1]


def _empty_levels(path: Path, paths: list[tuple[str, ...]], is_checked: bool) -> set[str]:
    """The words that only ever end a path of levels, and so stand for an empty one."""
    pairs = {pair for steps in paths for pair in pairwise(steps)}
    words = {*_EMPTY_LEVELS, *_EMPTY_OR_NAMES} & {below for _, below in pairs}
    words -= {above for above, below in pairs if below not in words}
    for word in sorted(words.intersection(_EMPTY_OR_NAMES)):
        if not is_checked and (word, word) not in pairs:
            readings = [
                Reading("It marks an empty level", [("missing_value", one) for one in sorted(words)]),
                Reading("It is a name", [("missing_value", "")]),
            ]
            example = " > ".join(min(steps for steps in paths if word in steps[1:]))
            raise ask(path, f"cannot tell what {word!r} is in {example[:200]!r}", readings)
    return words


def _float_levels(paths: list[tuple[str, ...]], has_blanks: bool) -> set[int]:
    """The levels that hold only numbers such as `11.0` and have gaps, which is how pandas saves whole numbers."""
    shortest = 0 if has_blanks else min(map(len, paths), default=0)
    levels = {level for path in paths for level in range(shortest, len(path))}
    return levels - {level for path in paths for level, step in enumerate(path) if not FLOAT.fullmatch(step)}


def _refuse_bits(rows: Rows) -> None:
    bits = [row for row, labels in enumerate(rows.labels) if len(labels) > 2 and {*labels} <= {"0", "1"}]
    if 2 * len(bits) > len(rows.labels):
        cause = "the labels are only 0 and 1, several times a row. List the labels that apply, and not one bit for each"
        raise line_error(rows.path, rows.lines[bits[0]], cause)


def _refuse_syntax(path: Path, labels: list[Label], total: int) -> None:
    """Labels that are mostly syntax mean that the wrong column was read, or the right one in the wrong way."""
    paths = [(label,) if isinstance(label, str) else label for label in labels]
    for kind, pattern in _NOT_LABELS.items():
        odd = [min(filter(pattern.match, steps)) for steps in paths if any(map(pattern.match, steps))]
        if 2 * len(odd) > total:
            raise InputError(
                f"{path}: the labels are mostly {kind}, such as {min(odd)[:80]!r}. "
                "Give --label-column if another column holds the labels, or a --taxonomy that lists these"
            )
