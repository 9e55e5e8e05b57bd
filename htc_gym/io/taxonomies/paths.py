"""The sign between the levels of a taxonomy's paths, which may be ` > `, `>`, `::`, `/` or another."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from htc_gym.io.taxonomies.draft import Steps
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.taxonomy import split_path
from htc_gym.utils.progress import log

# A name seldom holds a sign of the first kind, and often holds one of the second. The third kind is only reported.
_RARE_IN_NAMES = ("->", "=>", ">>", ">", "::", "\u00bb", "\u203a", "\u2192", "--")
_COMMON_IN_NAMES = ("/", "\\", "|")
_USUAL_IN_NAMES = (":", " - ", ",", ";")


def split_paths(path: Path, labels: Sequence[str], options: TaxonomyOptions, expect_paths: bool = False) -> list[Steps]:
    """Split every label at the one sign that the whole list shows to be between levels.

    `expect_paths` says that the column is called `path`, so that less evidence is enough.
    """
    spaced = list(map(split_path, labels))
    if options.path_separator == "":
        return spaced
    # Where ` > ` is in use, `--path-separator` can only be meant for the documents.
    if any(len(steps) > 1 for steps in spaced):
        tight = [_split(label, ">") for label in labels]
        nodes = Counter(steps[:end] for steps in tight for end in range(1, min(len(steps), 10) + 1))
        return [
            steps if len(steps) > len(usual) and nodes[steps[:-1]] > 1 else usual
            for steps, usual in zip(tight, spaced, strict=True)
        ]
    if sign := options.path_separator or _find_sign(path, labels, expect_paths):
        return [_split(label, sign) for label in labels]
    return spaced


def _find_sign(path: Path, labels: Sequence[str], expect_paths: bool) -> str:
    labels, doubtful = list(dict.fromkeys(label for label in labels if label and "://" not in label)), []
    listed, text = set(labels), "\n".join(labels)
    for sign in filter(text.__contains__, (*_RARE_IN_NAMES, *_COMMON_IN_NAMES, *_USUAL_IN_NAMES)):
        split = [steps for label in labels if (steps := _split(label, sign))]
        if not (paths := [steps for steps in split if len(steps) > 1]):
            continue
        heads, parents = Counter(steps[0] for steps in split), Counter(steps[:-1] for steps in paths)
        branching = [steps for steps in paths if heads[steps[0]] > 1]
        is_common = 3 * len(branching) >= len(labels)
        under_listed = sum(steps[0] in listed for steps in paths)
        if sign in _RARE_IN_NAMES:
            is_sure = expect_paths or is_common or under_listed == len(paths) or len(paths) == len(labels) > 1
        else:
            are_fractions = all(len(steps) == 2 and "".join(steps).isdigit() for steps in paths)
            has_listed_parents = 2 * under_listed > len(paths) > 1 and not are_fractions
            has_deep_siblings = any(len(parent) > 1 and count > 1 for parent, count in parents.items())
            is_rooted = all(label.startswith(sign) for label in labels)
            is_sure = expect_paths or is_rooted or (is_common and (has_listed_parents or has_deep_siblings))
        if is_sure and sign not in _USUAL_IN_NAMES:
            log.info("%s: %r between levels. --path-separator names another sign, or none", path, sign)
            return sign
        if is_common or len(paths) == len(labels) > 1 or (branching and sign in _RARE_IN_NAMES):
            doubtful.append((sign, sign.join((branching or paths)[0])))
    for sign, example in doubtful[:1]:
        message = "%s: each label, such as %r, is read as one name. If they are paths, give --path-separator %r"
        log.warning(message, path, example[:80], sign)
    return ""


def _split(label: str, sign: str) -> Steps:
    # `Age>60` and `x>=y` are names, but `1>11` is a path.
    pattern = r"(?<=\s)>(?=\s)|(?<![-=<])>(?![\d=])|(?<=\d)>(?!=)" if sign == ">" else re.escape(sign)
    steps = split_path(tuple(re.split(pattern, label)))
    return steps or split_path((label,))
