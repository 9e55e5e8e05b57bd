"""Whether a column holds codes, and whether those make a tree."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from htc_gym.io.taxonomies.codes import SEPARATOR, bare_code, find_ranges, parents_by_prefix, parents_from_codes
from htc_gym.io.taxonomies.layout import Roles
from htc_gym.utils import limits

CODE = re.compile(r"(?=\S*\d)\S+|[A-Z]{1,2}")
_LAST_NUMBER = re.compile(r"(?<![0-9])[1-9][0-9]{0,17}$")


def are_codes(cells: Collection[str]) -> bool:
    """Whether a column holds codes such as `0111`, `C15` or `1.2`, and not names."""
    codes = [cell for cell in cells if CODE.fullmatch(cell)]
    return len(codes) > 0.75 * len(cells) and not all(map(str.isalpha, codes))


def plain_tree(codes: Sequence[str], are_called_codes: bool = True) -> str:
    """Return "codes" or "dotted-codes" if the codes plainly make such a tree, or else "".

    Row numbers and database keys begin with one another by accident, as 1 and 12 do. So plain numbers make a tree
    only if each follows its parent in the file, or they have leading zeros, or their column's name calls them codes.
    """
    if max(map(len, codes), default=0) > limits.DEPTH or _is_scale(codes) or _has_urls(codes):
        return ""
    single = _single_codes(codes)
    tree = "codes" if _extend_by_characters(single, are_called_codes) else "dotted-codes"
    parents = parents_from_codes(codes, tree)
    if not parents or len(parents) < 2 * len(orphans(codes, tree)):
        return ""
    # Codes 1 to 9 with 98 and 99 for "unknown" are a flat list. The file's order may be further evidence of a tree.
    tops = [code for code in codes if code not in parents]
    tops_with_children = set(parents.values()).intersection(tops)
    least_share = 0.5 if single == sorted(single, key=len) else 0.25
    if tree == "codes" and len(tops_with_children) < least_share * len(tops):
        return ""
    return tree


def _extend_by_characters(codes: list[str], are_called_codes: bool) -> bool:
    """Whether a child's code adds characters to its parent's, as in 11 and 111, and not a part, as in 1 and 1.1."""
    are_letter_codes = are_called_codes and all(code.isupper() for code in codes)
    if not (are_codes(codes) or are_letter_codes) or _count_upwards(codes):
        return False
    are_numbers = all(map(str.isdigit, codes))
    may_be_row_numbers = are_numbers and not are_called_codes and not _has_leading_zeros(codes)
    parents = parents_by_prefix(codes, whole_parts=False)
    if _is_depth_first(codes, parents):
        return not may_be_row_numbers or codes != sorted(codes, key=len)
    dotted_parents = parents_by_prefix(codes, whole_parts=True)
    if dotted_parents and _is_depth_first(codes, dotted_parents):
        return False
    if may_be_row_numbers:
        return False
    return not are_numbers or _has_regular_lengths(parents)


def _has_regular_lengths(parents: dict[str, str]) -> bool:
    """Whether codes of one length nearly always have parents of one length."""
    parent_lengths: dict[int, Counter[int]] = defaultdict(Counter)
    for code, parent in parents.items():
        parent_lengths[len(code)][len(parent)] += 1
    regular = sum(max(counts.values()) for counts in parent_lengths.values())
    return regular >= 0.9 * len(parents)


def orphans(codes: Sequence[str], tree: str) -> list[str]:
    """List the top-level codes that are longer than the shortest, so that their parents are probably missing."""
    parents = parents_from_codes(codes, tree)
    tops = _single_codes([code for code in codes if code not in parents])
    if tree == "dotted-codes" or all(map(SEPARATOR.search, parents)):
        sizes = {top: len(SEPARATOR.split(top)) for top in tops}
    else:
        sizes = {top: len(top) for top in tops}
    shortest = min(sizes.values(), default=0)
    return [top for top in tops if sizes[top] > shortest]


def possible_trees(codes: Sequence[str], are_called_codes: bool = True) -> Iterator[Roles]:
    """Find the trees in which many of the codes have a parent, if only without the zeros that pad them."""
    tree = plain_tree(codes)
    if tree:
        yield {"tree": tree}
        return
    if not are_codes(codes) or _is_scale(codes) or _count_upwards(codes) or _has_urls(codes):
        return
    trees = _padded_trees(codes)
    if are_called_codes:
        trees.insert(0, {"tree": "codes"})
    for roles in trees:
        parents = parents_from_codes(codes, roles["tree"], roles.get("code_lengths", ()))
        tops = [code for code in codes if code not in parents]
        # Among database keys a round number is only an accident, unless every group has one.
        is_regular = are_called_codes or (len(tops) > 1 and all(top.endswith("0") for top in tops))
        if is_regular and 3 * len(parents) > len(codes):
            yield roles


def _padded_trees(codes: Sequence[str]) -> list[Roles]:
    """List the usual ways in which codes of one width are divided into levels."""
    widths = Counter(len(bare_code(code)) for code in codes)
    width, _ = widths.most_common(1)[0]
    if width >= limits.DEPTH or _are_consecutive(codes):
        return []
    # Dewey's levels take one digit each, the CPV's top level takes two, and all of the UNSPSC's take two.
    trees: list[Roles] = [{"tree": "padded-codes"}]
    if width > 3:
        trees.append({"tree": "padded-codes", "code_lengths": range(2, width + 1)})
        trees.append({"tree": "padded-codes", "code_lengths": range(2, width + 1, 2)})
    return trees


def _has_urls(codes: Sequence[str]) -> bool:
    return any("://" in code for code in codes)


def _has_leading_zeros(codes: Sequence[str]) -> bool:
    return any(re.match("0[0-9]", code) for code in codes)


def _single_codes(codes: Sequence[str]) -> list[str]:
    """Leave out ranges such as `31-33`, and the full stop of `1.`."""
    ranges = find_ranges(codes)
    return [code.rstrip(".") for code in codes if code not in ranges]


def _series(codes: Sequence[str]) -> list[list[int]]:
    """Group the codes' last numbers by what comes before them. Leading zeros give each level a fixed width."""
    if all(map(str.isdigit, codes)) and _has_leading_zeros(codes):
        return []
    series = defaultdict(list)
    for code in codes:
        match = _LAST_NUMBER.search(code)
        if match:
            series[code[: match.start()]].append(int(match[0]))
    return list(series.values())


def _is_dense(numbers: Sequence[int]) -> bool:
    """Whether the numbers fill most of their range."""
    return len(numbers) >= 0.8 * (max(numbers) - min(numbers) + 1)


def _are_consecutive(codes: Sequence[str]) -> bool:
    """Whether all the codes are one series with few gaps, as row numbers are."""
    return any(len(numbers) == len(codes) and _is_dense(numbers) for numbers in _series(codes))


def _count_upwards(codes: Sequence[str]) -> bool:
    """Whether the last number of some codes counts on past 9, so that 1.10 follows 1.9 and is no child of 1.1."""
    growing = [numbers for numbers in _series(codes) if len(str(min(numbers))) < len(str(max(numbers)))]
    return any(_is_dense(numbers) or (9, 10) in pairwise(numbers) for numbers in growing)


def _is_scale(codes: Sequence[str]) -> bool:
    """Whether the codes are scores in halves or quarters, such as 1, 1.5 and 2."""
    return all(re.fullmatch(r"\d+(\.(0|5|25|75))?", code) for code in codes) and any("." in code for code in codes)


def _is_depth_first(codes: Sequence[str], parents: dict[str, str]) -> bool:
    """Whether each code comes straight after its parent, or after another of that parent's descendants."""
    branch: list[str] = []
    for code in codes:
        while branch and branch[-1] != parents.get(code):
            branch.pop()
        if code in parents and not branch:
            return False
        branch.append(code)
    return True
