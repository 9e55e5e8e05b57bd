"""The levels of an outline that are shown only by the style of its numbers: `I.`, then `A.`, then `1.`."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"(\(?)([0-9]{1,4}|[a-z]|[A-Z]|[ivx]{2,6}|[IVX]{2,6})([.)])\s+\S")
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = {"x" * (value // 10) + _ROMAN_UNITS[value % 10]: value for value in range(1, 40)}


def depths_from_numbering(texts: Sequence[str]) -> list[int]:
    """Return each line's depth, or nothing unless every number goes on with an open level or starts a new one."""
    branch: list[tuple[str, int]] = []  # The style and the last number of each open level
    depths = []
    for text in texts:
        readings = _readings(text)
        # "I." after "H." is a letter, so going on with a level comes before starting one.
        continued = [depth for depth, (style, last) in enumerate(branch) if readings.get(style) == last + 1]
        if continued:
            style, last = branch[continued[-1]]
            branch[continued[-1] :] = [(style, last + 1)]
        elif started := [style for style, number in readings.items() if number == 1 and style not in dict(branch)]:
            branch.append((started[0], 1))
        else:
            return []
        depths.append(len(branch) - 1)
    return depths


def may_mark_levels(texts: Sequence[str]) -> bool:
    """Whether numbers might show levels: they have several styles or start again, or only some lines have one."""
    numbered = [readings for text in texts if (readings := _readings(text))]
    if len(numbered) < 2 or 1 not in numbered[0].values():
        return False
    styles = set(numbered[0]).intersection(*numbered)
    return len(numbered) < len(texts) or all([one[style] for one in numbered].count(1) > 1 for style in styles)


def _readings(text: str) -> dict[str, int]:
    """The value of a line's number in each style that it may have. A style is named by its first number."""
    if not (match := _NUMBER.match(text)):
        return {}
    opening, number, closing = match.groups()
    values = {"1": int(number)} if number.isdigit() else {}
    if number.lower() in _ROMAN:
        values["I" if number.isupper() else "i"] = _ROMAN[number.lower()]
    if number.isalpha() and len(number) == 1:
        values["A" if number.isupper() else "a"] = ord(number.lower()) - ord("a") + 1
    return {opening + style + closing: value for style, value in values.items()}
