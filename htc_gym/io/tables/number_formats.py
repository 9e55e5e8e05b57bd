"""The number formats of spreadsheets."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

# A quoted or escaped literal, a currency in brackets, spacing or a colour to drop, or one character of the format.
_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\[\]]*+)[^\[\]]*+\]|[_*].|\[[A-Za-z]\w*\]|(General|.)', re.IGNORECASE)
_DIGITS = ("0", "#", "?")
# Scientific notation, fractions and conditions. They never spell a label's code, so the plain number is given.
_UNSUPPORTED = ("E", "e", "[", "/")
_CONTEXT = Context(prec=1000, rounding=ROUND_HALF_UP)
_LONGEST_FORMAT = 255


class _Token(NamedTuple):
    """A piece of a number format: text to show as it is, or a code."""

    text: str
    is_literal: bool

    @property
    def is_placeholder(self) -> bool:
        return not self.is_literal and self.text in _DIGITS


def displayed_number(value: float, number_format: str) -> str:
    """A number as its format displays it, so that the code 110 under `00\\.00` is `01.10`.

    Thousands separators are left out, since they depend on the reader's locale.
    """
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    if number_format == "General" or len(number_format) > _LONGEST_FORMAT or not abs(value) < 1e100:
        return plain
    sections = _sections(number_format)
    sign = ""
    if value < 0 and len(sections) > 1:
        tokens = sections[1]
    elif value == 0 and len(sections) > 2:
        tokens = sections[2]
    else:
        tokens = sections[0]
        sign = "-" if value < 0 else ""
    codes = [token.text for token in tokens if not token.is_literal]
    if not tokens or any(code in _UNSUPPORTED for code in codes):
        return plain

    point = tokens.index(_Token(".", False)) if "." in codes else len(tokens)
    whole_tokens = tokens[:point]
    fraction_tokens = tokens[point:]
    places = sum(token.is_placeholder for token in fraction_tokens)
    scaled = _CONTEXT.multiply(abs(Decimal(plain)), 100 ** codes.count("%"))
    rounded = _CONTEXT.quantize(scaled, Decimal(1).scaleb(-places))
    whole, _, fraction = f"{rounded:f}".partition(".")
    general = plain.lstrip("-")
    # The whole part fills its placeholders from the right, and the fraction from the left.
    backwards = _fill(whole_tokens[::-1], whole.lstrip("0")[::-1], general)
    pieces = backwards[::-1] + _fill(fraction_tokens, fraction.rstrip("0"), general)
    return (sign + "".join(pieces)).strip()


def _fill(tokens: list[_Token], digits: str, general: str) -> list[str]:
    """The text for each token. Each placeholder takes one of `digits`, and the last takes any that are left over."""
    replacements = {",": "", "@": general, "general": general}
    placeholders_left = sum(token.is_placeholder for token in tokens)
    pieces = []
    for token in tokens:
        if token.is_literal:
            pieces.append(token.text)
        elif not token.is_placeholder:
            pieces.append(replacements.get(token.text.lower(), token.text))
        elif not digits:
            pieces.append("0" if token.text == "0" else "")
        elif placeholders_left > 1:
            pieces.append(digits[0])
            digits = digits[1:]
            placeholders_left -= 1
        else:
            pieces.append(digits[::-1])  # Only a whole part has digits left over, and it comes backwards.
    return pieces


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[_Token]]:
    """The tokens of the formats for positive numbers, negative ones and zero, as far as they are given."""
    sections: list[list[_Token]] = [[]]
    for quoted, escaped, currency, code in _TOKEN.findall(number_format):
        literal = quoted + escaped + currency  # At most one group has matched.
        if code == ";":
            sections.append([])
        elif code:
            sections[-1].append(_Token(code, is_literal=False))
        elif literal:
            sections[-1].append(_Token(literal, is_literal=True))
    return sections
