"""The tree in a list of codes, where a child's code extends its parent's: 11, 111, 1111, or 1, 1.1, 1.2."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise

from htc_gym.utils import limits

_CODE = re.compile(r"(?=\S*\d)\S+|[A-Z]{1,2}")
_SEPARATOR = re.compile(r"[-._/:]")
_RANGE = re.compile("([A-Z]?[0-9]+)[-\u2013]([A-Z]?[0-9]+)")
_LAST_NUMBER = re.compile(r"(?<![0-9])[1-9][0-9]{0,17}$")


def are_codes(cells: Collection[str]) -> bool:
    """Whether a column holds codes such as `0111`, `C15` or `1.2`, and not names."""
    codes = [cell for cell in cells if _CODE.fullmatch(cell)]
    return len(codes) > 0.75 * len(cells) and not all(map(str.isalpha, codes))


def parents_from_codes(codes: Sequence[str], are_called_codes: bool = True) -> dict[str, str]:
    """Return the parent of each code that has one, or nothing if the codes make no tree.

    Row numbers and database keys begin with one another by chance, as 1 and 12 do. So plain numbers make a tree only
    if each follows its parent in the file, or they have leading zeros, or their column's name calls them codes.
    """
    # In a numbered outline, "1." is the parent of "1.1".
    by_stem = {code.rstrip("."): code for code in codes}
    stems = list(by_stem)
    if max(map(len, stems), default=0) > limits.DEPTH or _is_scale(stems):
        return {}
    ranges = _ranges(stems)
    plain = [stem for stem in stems if stem not in ranges]
    parents = _parents_by_prefix(plain, whole_parts=True)
    are_letter_codes = are_called_codes and all(stem.isupper() for stem in plain)
    by_characters = (are_codes(plain) or are_letter_codes) and not _count_upwards(plain)
    if by_characters:
        finer = _parents_by_prefix(plain, whole_parts=False)
        is_trusted = are_called_codes or any(not stem.isdigit() or re.match("0[0-9]", stem) for stem in plain)
        if _is_depth_first(plain, finer):
            by_characters = is_trusted or plain != sorted(plain, key=len)
        else:
            by_characters = is_trusted and not (parents and _is_depth_first(plain, parents))
        parents = finer if by_characters else parents
    parents |= _parents_by_range([stem for stem in stems if stem not in parents], ranges)
    parents |= _parents_by_section([stem for stem in stems if stem not in parents])

    tops, inner = [stem for stem in stems if stem not in parents], set(parents.values())
    if len(parents) < 2 * len(_orphans([top for top in tops if top not in ranges], by_characters)):
        return {}
    # Codes 1 to 9 with 98 and 99 for "unknown" are a flat list. The file's order may be further evidence of a tree.
    least_share = 0.5 if plain == sorted(plain, key=len) else 0.25
    if by_characters and len(inner.intersection(tops)) < least_share * len(tops):
        return {}
    return {by_stem[child]: by_stem[parent] for child, parent in parents.items()}


def lack_a_parent(tops: Sequence[str], codes: Sequence[str]) -> list[str]:
    """List the top-level codes that are too long for that level, so that their parents are probably missing."""
    ranges = _ranges(codes)
    has_parts = any(_SEPARATOR.search(code) for code in codes if code not in ranges)
    return _orphans([top.rstrip(".") for top in tops if top not in ranges], by_characters=not has_parts)


def resemble_a_tree(codes: Sequence[str]) -> bool:
    """Whether many codes extend another, if only without the zeros that pad them, as 110 extends 100."""
    if not are_codes(codes) or _count_upwards(codes) or _is_scale(codes):
        return False
    stems = list({re.sub(r"-\d$", "", code[: limits.DEPTH]).rstrip("0-.") for code in codes})
    return 3 * len(_parents_by_prefix(stems, whole_parts=False)) > len(stems)


def _parents_by_prefix(codes: Sequence[str], whole_parts: bool) -> dict[str, str]:
    """Find the longest other code that each begins with. With `whole_parts`, it must end at a separator."""
    listed, parents = set(codes), {}
    for code in codes:
        ends = [match.start() for match in _SEPARATOR.finditer(code)] if whole_parts else range(len(code))
        if parent := next((code[:end] for end in reversed(ends) if code[:end] in listed), ""):
            parents[code] = parent
    return parents


def _count_upwards(codes: Sequence[str]) -> bool:
    """Whether the last number of some codes counts on past 9, so that 1.10 follows 1.9 and is no child of 1.1."""
    if all(map(str.isdigit, codes)) and any(re.match("0[0-9]", code) for code in codes):
        return False  # Numbers that are padded with zeros have a fixed width at each level.
    series = defaultdict(list)
    for code in codes:
        if match := _LAST_NUMBER.search(code):
            series[code[: match.start()]].append(int(match[0]))
    for numbers in series.values():
        low, high = min(numbers), max(numbers)
        if len(str(low)) < len(str(high)) and (len(numbers) >= 0.8 * (high - low + 1) or (9, 10) in pairwise(numbers)):
            return True
    return False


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


def _ranges(codes: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Find the ends of codes such as `31-33` and `A00-B99`. If `31` is a code too, `31-33` is its child instead."""
    listed, ranges = set(codes), {}
    for match in filter(None, map(_RANGE.fullmatch, codes)):
        low, high = match.groups()
        if len(low) == len(high) and low < high and (low not in listed or low[0].isalpha()):
            ranges[match[0]] = (low, high)
    return ranges


def _parents_by_range(codes: Sequence[str], ranges: dict[str, tuple[str, str]]) -> dict[str, str]:
    """Find the narrowest range that holds each code, by one sweep in sorted order."""
    spans = {code: ranges.get(code, (code, code)) for code in codes}
    widest_first = sorted(codes, key=lambda code: (spans[code][1], code in ranges), reverse=True)
    enclosing: list[str] = []
    parents = {}
    for code in sorted(widest_first, key=lambda code: spans[code][0]):
        while enclosing and spans[code][1][: len(end := spans[enclosing[-1]][1])] > end:
            enclosing.pop()
        if enclosing:
            parents[code] = enclosing[-1]
        if code in ranges:
            enclosing.append(code)
    return parents


def _parents_by_section(tops: Sequence[str]) -> dict[str, str]:
    """In ISIC and NACE a section is a letter, and holds the numbered divisions that follow it in the file."""
    if not re.fullmatch("(Ln+){2,}", "".join("L" if top.isalpha() else "n" if top.isdigit() else "?" for top in tops)):
        return {}
    parents, section = {}, ""
    for top in tops:
        if top.isalpha():
            section = top
        else:
            parents[top] = section
    return parents


def _orphans(tops: Sequence[str], by_characters: bool) -> list[str]:
    """List the codes that have no parent, although they are longer than the shortest top-level code."""
    sizes = {top: len(top) if by_characters else len(_SEPARATOR.split(top)) for top in tops}
    shortest = min(sizes.values(), default=0)
    return [top for top in tops if sizes[top] > shortest]
