"""Words, as the bag-of-words encoders see them.

A saved vocabulary depends on the rules that made it, so rules are numbered and never change. Rules 1 see only letters
and digits. Rules 2 also see emoji, and the signs that end a name such as C++ or C#.
"""

import re
import unicodedata

# Scripts written without spaces give one token a character, and their words are then found as pairs of tokens.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# Vowel signs of Arabic, Hebrew and Indic scripts, at which \w would break a word.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]+|[{_MARKS}])+"
# Whole blocks, so that emoji newer than Python's Unicode tables count too. A flag is a pair of regional indicators.
_EMOJI = "[\U0001f1e6-\U0001f1ff]{2}|[\u2190-\u21ff\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
# A single sign between two words, as in "a+b" or "issue#12", only joins them. After one letter, "#" is always a sharp.
_SIGN = r"(?:\+\+|[+#](?![0-9a-z])|(?<=(?<![0-9a-z])[a-z])#)?"

_PATTERNS = {1: re.compile(_WORD), 2: re.compile(f"{_EMOJI}|{_WORD}{_SIGN}")}
# A text with none of these is split by \w alone, which is several times faster.
_NOT_PLAIN = re.compile(f"[{_UNSPACED}{_MARKS}\u2190-\u2bff\U0001f000-\U0001faff]")
_PLAIN_WORD = re.compile(r"\w+")
# In Latin-1 it is faster again to turn all else into spaces.
_SPACED_OUT = bytes(code if _PLAIN_WORD.match(chr(code)) else ord(" ") for code in range(256))
_ASCII_PATTERN = re.compile(rf"\w+{_SIGN}", re.ASCII)


def tokenize(text: str, rules: int) -> list[str]:
    text = text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
    if rules == 2 and ("+" in text or "#" in text):
        return (_ASCII_PATTERN if text.isascii() else _PATTERNS[rules]).findall(text)
    latin = text.encode("latin-1", "ignore")
    if len(latin) == len(text):
        return latin.translate(_SPACED_OUT).decode("latin-1").split()
    return (_PATTERNS[rules] if _NOT_PLAIN.search(text) else _PLAIN_WORD).findall(text)
