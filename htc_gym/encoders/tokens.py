"""Words, as the bag-of-words encoders see them. Saved vocabularies depend on these rules."""

import re
import unicodedata

# Scripts written without spaces give one token a character, and their words are then found as pairs of tokens.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# Vowel signs of Arabic, Hebrew and Indic scripts, at which \w would break a word.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]+|[{_MARKS}])+")
_ASCII_TOKEN = re.compile(r"\w+", re.ASCII)


def tokenize(text: str) -> list[str]:
    if text.isascii():  # This gives the same tokens several times faster.
        return _ASCII_TOKEN.findall(text.lower())
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
