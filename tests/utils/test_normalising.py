import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym.encoders.tokens import tokenize
from htc_gym.io.documents.table_rows import text_in
from htc_gym.utils.normalising import normalise

CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1)]
MARKS = "".join(each for each in CHARACTERS if unicodedata.combining(unicodedata.normalize("NFKD", each)[0]))
PARTS = st.text("ae\u1ec7\u30ab\u1100\u1161 -\u2260", max_size=3) | st.text(MARKS, min_size=64, max_size=90)


@given(st.lists(PARTS, max_size=5).map("".join), st.sampled_from(["NFC", "NFKC", "NFKD"]))
def test_it_gives_what_the_standard_library_gives(text, form):
    assert normalise(form, text) == unicodedata.normalize(form, text)


@pytest.mark.parametrize("read", [text_in, *(lambda text, rules=rules: tokenize(text, rules) for rules in (1, 2, 3))])
def test_a_long_run_of_marks_never_reaches_the_quadratic_sort(monkeypatch, read):
    normalize = unicodedata.normalize
    given_texts = []
    monkeypatch.setattr(unicodedata, "normalize", lambda form, text: given_texts.append(text) or normalize(form, text))
    voicing = "\uff9e\uff9f"  # These are marks only under NFKC.
    read("a" + MARKS.replace(voicing, "")[::-1] + voicing)
    classes = [found for found in map(unicodedata.combining, max(given_texts, key=len)) if found]
    assert len(classes) > 64
    assert classes == sorted(classes)
