"""A number as a spreadsheet's format displays it, so that the code 110 under `00\\.00` is `01.10`."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

# A quoted or escaped literal, a currency in brackets, spacing or a colour to drop, or one character of the format.
_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\[\]]*+)[^\[\]]*+\]|[_*].|\[[A-Za-z]\w*\]|(General|.)', re.IGNORECASE)
_DIGITS = ("0", "#", "?")
# Scientific notation, fractions and conditions. They never spell a label's code, so the plain number is given.
_UNSUPPORTED = ("E", "e", "[", "/")
_CONTEXT = Context(prec=1000, rounding=ROUND_HALF_UP)
_LONGEST_FORMAT = 255


def displayed_number(value: float, number_format: str) -> str:
    """Thousands separators are left out, since they depend on the reader's locale."""
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    if number_format == "General" or len(number_format) > _LONGEST_FORMAT or not abs(value) < 1e100:
        return plain
    sections = _sections(number_format)
    section = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens, sign = sections[section], "-" * (value < 0 and section == 0)
    codes = [text for text, is_literal in tokens if not is_literal]
    if not tokens or any(code in _UNSUPPORTED for code in codes):
        return plain
    point = tokens.index((".", False)) if "." in codes else len(tokens)
    places = sum(token in [(digit, False) for digit in _DIGITS] for token in tokens[point:])
    number = _CONTEXT.multiply(abs(Decimal(plain)), 100 ** codes.count("%"))
    whole, _, fraction = f"{_CONTEXT.quantize(number, Decimal(1).scaleb(-places)):f}".partition(".")
    # The whole part fills its placeholders from the right, and the fraction from the left.
    left = _fill(tokens[:point][::-1], whole.lstrip("0")[::-1], plain.lstrip("-"))[::-1]
    right = _fill(tokens[point:], fraction.rstrip("0"), plain.lstrip("-"))
    return (sign + "".join(left + right)).strip()


def _fill(tokens: list[tuple[str, bool]], digits: str, general: str) -> list[str]:
    """Put one of `digits` into each placeholder, and any that are left over into the last."""
    slots = [at for at, (text, is_literal) in enumerate(tokens) if not is_literal and text in _DIGITS]
    replaced = {",": "", "@": general, "general": general}
    shown = [text if is_literal else replaced.get(text.lower(), text) for text, is_literal in tokens]
    for number, at in enumerate(slots):
        taken = digits[number:][::-1] if at == slots[-1] else digits[number : number + 1]
        shown[at] = taken or "0" * (tokens[at][0] == "0")
    return shown


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[tuple[str, bool]]]:
    """The formats for positive numbers, negative ones and zero, as pieces of text with whether each is a literal."""
    sections: list[list[tuple[str, bool]]] = [[]]
    for quoted, escaped, currency, code in _TOKEN.findall(number_format):
        if code == ";":
            sections.append([])
        elif text := quoted or escaped or currency or code:
            sections[-1].append((text, not code))
    return sections
