"""The sign between the levels of a taxonomy's paths, which may be ` > `, `>`, `::`, `/` or another."""

from collections import Counter
from collections.abc import Sequence

from htc_gym.io.documents.separators import BETWEEN_STEPS, IN_STEPS, narrowed
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.paths import split_at
from htc_gym.taxonomy import split_path

# A name often holds one of these. The second kind is never surely between levels.
_COMMON_IN_NAMES = (*IN_STEPS, "|")
_USUAL_IN_NAMES = (":", " - ", ",", ";")


def has_paths(labels: Sequence[str]) -> bool:
    return any(">" in label and len(split_path(label)) > 1 for label in labels)


def find_sign(
    labels: Sequence[str], options: TaxonomyOptions, expect_paths: bool = False
) -> tuple[str | None, list[str]]:
    """Return the sign that the whole list shows to be between levels, or else those that may be.

    `expect_paths` says that the column is known to hold paths, so that less evidence is enough.
    """
    labels = list(dict.fromkeys(label for label in labels if label and "://" not in label))
    text = "\n".join(labels)
    # Where ` > ` is in use, the documents' sign can only be meant for them.
    if options.documents.path_separator == "":
        return "", []
    if has_paths(labels):
        return None, []
    if options.documents.path_separator and options.documents.path_separator in text:
        return options.documents.path_separator, []
    possible = []
    for sign in (*BETWEEN_STEPS, *_COMMON_IN_NAMES, *_USUAL_IN_NAMES):
        is_sure, is_possible = _evidence(labels, sign, expect_paths) if sign in narrowed(text, sign) else (False, False)
        if is_sure and sign not in _USUAL_IN_NAMES:
            return sign, []
        if is_possible:
            possible.append(sign)
    return None, possible


def _evidence(labels: Sequence[str], sign: str, expect_paths: bool) -> tuple[bool, bool]:
    """Whether the sign is surely between levels, and whether it may be."""
    split = [split_at(label, sign) for label in labels]
    paths = [steps for steps in split if len(steps) > 1]
    if not paths:
        return False, False
    heads = Counter(steps[0] for steps in split)
    branching = sum(heads[steps[0]] > 1 for steps in paths)
    is_common = 3 * branching >= len(labels)
    listed = set(labels)
    under_listed = sum(steps[0] in listed for steps in paths)
    if sign in BETWEEN_STEPS:
        is_sure = is_common or under_listed == len(paths) or len(paths) == len(labels) > 1
        return expect_paths or is_sure, branching > 0
    are_fractions = all(len(steps) == 2 and "".join(steps).isdigit() for steps in paths)
    has_listed_parents = 2 * under_listed > len(paths) > 1 and not are_fractions
    has_deep_siblings = any(count > 1 for count in Counter(steps[:-1] for steps in paths if len(steps) > 2).values())
    is_rooted = all(label.startswith(sign) for label in labels)
    return expect_paths or is_rooted or (is_common and (has_listed_parents or has_deep_siblings)), is_common
