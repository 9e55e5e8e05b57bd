"""The tree in a list of codes, where a child's code extends its parent's: 11, 111, 1111, or 1, 1.1, 1.2."""

import re
from collections.abc import Sequence

from htc_gym.utils import limits

SEPARATOR = re.compile(r"[-._/:]")
_RANGE = re.compile("([A-Z]?[0-9]+)[-\u2013]([A-Z]?[0-9]+)")


def parents_from_codes(codes: Sequence[str], tree: str, lengths: Sequence[int] = ()) -> dict[str, str]:
    """Return the parent of each code that has one. `tree` is one of `CODE_TREES`."""
    # In a numbered outline, "1." is the parent of "1.1".
    by_stem = {code.rstrip("."): code for code in codes if len(code) <= limits.DEPTH}
    ranges = find_ranges(list(by_stem))
    single = [stem for stem in by_stem if stem not in ranges]
    if tree == "padded-codes":
        parents = _parents_without_padding(single, lengths or range(1, limits.DEPTH))
    else:
        parents = parents_by_prefix(single, whole_parts=tree == "dotted-codes")
    parents |= _parents_by_range([stem for stem in by_stem if stem not in parents], ranges)
    parents |= _parents_by_section([stem for stem in by_stem if stem not in parents])
    return {by_stem[child]: by_stem[parent] for child, parent in parents.items()}


def parents_by_prefix(codes: Sequence[str], whole_parts: bool) -> dict[str, str]:
    """Find the longest other code that each begins with. With `whole_parts`, it must end at a separator."""
    listed = set(codes)
    parents = {}
    for code in codes:
        ends: Sequence[int] = range(len(code))
        if whole_parts:
            ends = [match.start() for match in SEPARATOR.finditer(code)]
        for end in reversed(ends):
            if end > 0 and code[:end] in listed:
                parents[code] = code[:end]
                break
    return parents


def bare_code(code: str) -> str:
    """Drop a code's separators, and the check digit that ends a long one such as `03110000-5`."""
    return SEPARATOR.sub("", re.sub(r"(?<=\d{6})-\d$", "", code))


def _parents_without_padding(codes: Sequence[str], lengths: Sequence[int]) -> dict[str, str]:
    """Truncate each code to the shortest of `lengths` that leaves off only padding: zeros, or the x of `05Cxx`."""
    padding = "xX" if any(code.endswith(("xx", "XX")) for code in codes) else "0"
    by_stem: dict[str, str] = {}
    for code in codes:
        bare = bare_code(code)
        needed = len(bare.rstrip(padding))
        end = next((length for length in lengths if length >= needed), len(bare))
        by_stem.setdefault(bare[:end], code)
    parents = parents_by_prefix(list(by_stem), whole_parts=False)
    return {by_stem[child]: by_stem[parent] for child, parent in parents.items()}


def find_ranges(codes: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Find the ends of codes such as `31-33` and `A00-B99`. If `31` is a code too, `31-33` is its child instead."""
    listed = set(codes)
    ranges = {}
    for match in filter(None, map(_RANGE.fullmatch, codes)):
        low, high = match.groups()
        if len(low) == len(high) and low < high and (low not in listed or low[0].isalpha()):
            ranges[match[0]] = (low, high)
    return ranges


def _parents_by_range(codes: Sequence[str], ranges: dict[str, tuple[str, str]]) -> dict[str, str]:
    """Find the narrowest range that holds each code, by one sweep in sorted order."""
    lows = {}
    highs = {}
    for code in codes:
        lows[code], highs[code] = ranges.get(code, (code, code))
    widest_first = sorted(codes, key=lambda code: (highs[code], code in ranges), reverse=True)
    enclosing: list[str] = []  # The ranges that are open, widest first
    parents = {}
    for code in sorted(widest_first, key=lambda code: lows[code]):
        while enclosing:
            end = highs[enclosing[-1]]
            if highs[code][: len(end)] <= end:
                parents[code] = enclosing[-1]
                break
            enclosing.pop()
        if code in ranges:
            enclosing.append(code)
    return parents


def _parents_by_section(tops: Sequence[str]) -> dict[str, str]:
    """In ISIC and NACE a section is a letter, and holds the numbered divisions that follow it in the file."""
    parents = {}
    sections = []
    for top in tops:
        if top.isalpha():
            sections.append(top)
        elif top.isdigit() and sections:
            parents[top] = sections[-1]
        else:
            return {}
    # There must be several sections, and each must have a division.
    if len(sections) < 2 or set(sections) != set(parents.values()):
        return {}
    return parents
