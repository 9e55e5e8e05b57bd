"""Words, as the bag-of-words encoders see them.

A saved vocabulary depends on the rules that made it, so rules are numbered and never change. Rules 1 see only letters
and digits. Rules 2 also see emoji, and the signs that end a name such as C++ or C#. Rules 3 also drop the marks
that a writer is free to leave out, as in Arabic and Hebrew, and keep the vowel signs of more scripts in their words.
"""

import re

from htc_gym.utils.normalising import normalise

# Scripts written without spaces give one token a character, and their words are then found as pairs of tokens.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# Vowel signs of Arabic, Hebrew and Indic scripts, at which \w would break a word.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]+|[{_MARKS}])+"
# Whole blocks, so that emoji newer than Python's Unicode tables count too. A flag is a pair of regional indicators.
_EMOJI = "[\U0001f1e6-\U0001f1ff]{2}|[\u2190-\u21ff\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
# A single sign between two words, as in "a+b" or "issue#12", only joins them. After one letter, "#" is always a sharp.
_SIGN = r"(?:\+\+|[+#](?![0-9a-z])|(?<=(?<![0-9a-z])[a-z])#)?"

# The marks that rules 3 drop. They are listed, since Python's Unicode tables change with its version.
_OPTIONAL_MARKS = (
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\ufb1e"  # Hebrew points and accents
    "\u0610-\u061a\u0640\u064b-\u065f\u0670"  # Arabic vowel marks, and the tatweel that stretches a word
    "\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u0898-\u089f\u08ca-\u08e1\u08e3-\u08ff"  # Quranic marks
    "\ufc5e-\ufc63\ufe70-\ufe74\ufe76-\ufe7f"  # Presentation forms of marks, to which NFKC adds a space
    "\u0711\u0730-\u074a"  # Syriac points
)
_OPTIONAL = re.compile(f"[{_OPTIONAL_MARKS}]+")
# What is left of the accents after a Greek or Cyrillic letter, once NFKC has composed all that it can.
_STRESS = re.compile("(?<=[\u0370-\u04ff])[\u0300\u0301\u0308]+")
# The spellings that rules 3 take for another. Each key is the plain one.
_VARIANTS = {
    "\u0627": "\u0622\u0623\u0625\u0671",  # Alef, with a madda, a hamza or a wasla
    "\u064a": "\u0626\u0649\u06cc",  # Yeh: with a hamza, without dots, and Persian
    "\u0647": "\u0629\u06c0",  # Heh: teh marbuta, and with a hamza
    "\u0643": "\u06a9",  # Kaf: Persian
    "\u0648": "\u0624",  # Waw with a hamza
    "\u06c1": "\u06c2",  # Urdu's heh and yeh with a hamza
    "\u06d2": "\u06d3",
    "\u05d5\u05d5": "\u05f0",  # Yiddish ligatures
    "\u05d5\u05d9": "\u05f1",
    "\u05d9\u05d9": "\u05f2",
    " ": "\u05be\u05c0\u05c3\u05c6",  # The Hebrew hyphen and stops, which lie among the points
    "\u03b1": "\u03ac",  # Greek vowels with an accent, which capitals do not show
    "\u03b5": "\u03ad",
    "\u03b7": "\u03ae",
    "\u03b9": "\u03af\u03ca",
    "\u03bf": "\u03cc",
    "\u03c5": "\u03cd\u03cb",
    "\u03c9": "\u03ce",
    "\u0435": "\u0450\u0451",  # Cyrillic ie and i with a stress mark, and io, whose dots are optional
    "\u0438": "\u045d",
    **{str(digit): chr(0x660 + digit) + chr(0x6F0 + digit) for digit in range(10)},  # Arabic and Persian digits
}
_FOLDED = {ord(variant): plain for plain, variants in _VARIANTS.items() for variant in variants}
_MAY_FOLD = re.compile("[\u0370-\u08ff]")
# Khmer and Burmese use no spaces either. A token is a letter with its vowel signs and the letters stacked below it.
_STACKED = "\u1000-\u103f\u1780-\u17d3"
_STACK = "[\u1000-\u102a\u103f\u1780-\u17b3](?:[\u1039\u17d2][^\\W\\d]|[\u102b-\u103e\u17b4-\u17d3])*"
# Thaana, N'Ko and Tibetan write their vowels as marks too.
_MARKS_3 = f"{_MARKS}{_OPTIONAL_MARKS}\u07a6-\u07b0\u07eb-\u07f3\u0f71-\u0f84\u0f8d-\u0fbc"
_WORD_3 = rf"[{_UNSPACED}]|{_STACK}|(?:[^\W{_UNSPACED}{_STACKED}]+|[{_MARKS_3}])+"

_PATTERNS = {
    1: re.compile(_WORD),
    2: re.compile(f"{_EMOJI}|{_WORD}{_SIGN}"),
    3: re.compile(f"{_EMOJI}|{_WORD_3}{_SIGN}"),
}
# A text with none of these is split by \w alone, which is several times faster.
_NOT_PLAIN = re.compile(f"[{_UNSPACED}{_STACKED}{_MARKS_3}\u2190-\u2bff\U0001f000-\U0001faff]")
_PLAIN_WORD = re.compile(r"\w+")
# In Latin-1 it is faster again to turn all else into spaces.
_SPACED_OUT = bytes(code if _PLAIN_WORD.match(chr(code)) else ord(" ") for code in range(256))
_ASCII_PATTERN = re.compile(rf"\w+{_SIGN}", re.ASCII)


def tokenize(text: str, rules: int) -> list[str]:
    """Return the text's words in lower case, by the rules of that number."""
    if text.isascii():
        text = text.lower()
    elif rules < 3:
        text = normalise("NFKC", text).casefold()
    else:
        text = fold(text)
    return _split(text, rules)


def written_words(text: str) -> list[str]:
    """Return the words of rules 3 with their marks and spelling, to be shown to a person."""
    return _split(normalise("NFKC", text).casefold(), 3)


def fold(text: str) -> str:
    """Return the text as rules 3 spell it: in lower case, and without optional marks."""
    text = normalise("NFKC", _OPTIONAL.sub("", text)).casefold()
    if not _MAY_FOLD.search(text):
        return text
    # A presentation form may have held a mark.
    return _STRESS.sub("", _OPTIONAL.sub("", text)).translate(_FOLDED)


def _split(text: str, rules: int) -> list[str]:
    if rules > 1 and ("+" in text or "#" in text):
        pattern = _ASCII_PATTERN if text.isascii() else _PATTERNS[rules]
        return pattern.findall(text)
    latin = text.encode("latin-1", "ignore")
    if len(latin) == len(text):
        return latin.translate(_SPACED_OUT).decode("latin-1").split()
    if _NOT_PLAIN.search(text):
        return _PATTERNS[rules].findall(text)
    return _PLAIN_WORD.findall(text)
