from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym import load
from htc_gym.encoders.tokens import tokenize
from htc_gym.training.train import resolve_config, train
from tests.helpers import succeed, write_jsonl

CASES = Path(__file__).parents[1] / "io" / "cases"
BOOK = "\u0915\u093f\u0924\u093e\u092c"
GLAD, ANGRY, HEART, FLAG = "\U0001f600", "\U0001f621", "\u2764", "\U0001f1eb\U0001f1f7"


@pytest.mark.parametrize("rules", [1, 2, 3])
def test_tokens_in_several_scripts(rules):
    assert tokenize(f"Caf\u00e9 X-1, \u6771\u4eac {BOOK}", rules) == ["caf\u00e9", "x", "1", "\u6771", "\u4eac", BOOK]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("C, C++ and C#.", "c c and c", "c c++ and c#"),
        ("C++17/F#8 (A+)", "c 17 f 8 a", "c++ 17 f# 8 a+"),
        ("a+b issue#12 #tag 1 + 2", "a b issue 12 tag 1 2", "a b issue 12 tag 1 2"),
        ("\u7528C\uff03\u5199", "\u7528 c \u5199", "\u7528 c# \u5199"),
        (f"so{GLAD}{ANGRY} {HEART}\ufe0f{FLAG}{FLAG}", "so", f"so {GLAD} {ANGRY} {HEART} {FLAG} {FLAG}"),
    ],
)
def test_only_the_second_rules_see_emoji_and_signs(text, first, second):
    assert [tokenize(text, 1), tokenize(text, 2)] == [first.split(), second.split()]


@given(st.text("aC1_+# .-") | st.text(st.characters(max_codepoint=255)) | st.text(), st.sampled_from([1, 2, 3]))
def test_the_quick_paths_give_the_same_tokens(text, rules):
    assert tokenize(f"{text} \u6771", rules) == [*tokenize(text, rules), "\u6771"]


@pytest.mark.slow
@pytest.mark.parametrize("marks", [[GLAD, ANGRY, HEART], ["C", "C++", "C#"]], ids=["emoji", "signs"])
@pytest.mark.parametrize("settings", [{}, {"agent": "flat", "encoder": "textcnn"}], ids=["default", "word-ids"])
def test_a_mark_alone_can_decide_the_label_and_a_run_keeps_its_rules(marks, settings, tmp_path):
    rng, labels = np.random.default_rng(0), [*"abc"] * 40
    fillers = [rng.choice(["in", "for", "the", "box", "use", "new"], 4) for _ in labels]
    texts = [" ".join([*words[:2], marks[row % 3], *words[2:]]) for row, words in enumerate(fillers)]
    rows = [{"text": text, "labels": [label]} for text, label in zip(texts, labels, strict=True)]
    data = write_jsonl(tmp_path / "rows.jsonl", rows[:90])
    config = resolve_config(settings | {"data": data, "epochs": 3})
    for rules in (1, 2):
        train(config.model_copy(update={"token_rules": rules}), tmp_path / str(rules))
        score = load(tmp_path / str(rules)).score(texts[90:], labels[90:])
        assert score == 1 if rules == 2 else score < 0.6


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("\u0642\u064e\u0644\u064e\u0645", "\u0642\u0644\u0645"),
        ("\u0623\u0631\u0632", "\u0627\u0631\u0632"),
        ("\u0627\u0654\u0631\u0632", "\u0627\u0631\u0632"),
        ("\u0644\u0640\u0628\u0640\u0646", "\u0644\u0628\u0646"),
        ("\u0647\u0670\u0630\u0627", "\u0647\u0630\u0627"),
        ("\ufed7\ufe76\ufee0\ufe77\ufee2", "\u0642\u0644\u0645"),
        ("\u06a9\u0631\u0633\u06cc \u06f1\u0662", "\u0643\u0631\u0633\u064a 12"),
        ("\ufb2a\u05b8\u05dc\u05d5\u05b9\u05dd\u05be\u05dc\u05da", "\u05e9\u05dc\u05d5\u05dd \u05dc\u05da"),
        ("\u071f\u0730\u072c\u0712", "\u071f\u072c\u0712"),
        ("\u043c\u0443\u0301\u043a\u0430", "\u043c\u0443\u043a\u0430"),
        ("\u03ba\u03b1\u03c6\u03ad\u03c2", "\u039a\u0391\u03a6\u0395\u03a3"),
    ],
    ids=[
        "vowels",
        "hamza",
        "combining",
        "tatweel",
        "dagger",
        "presentation",
        "persian",
        "hebrew",
        "syriac",
        "russian",
        "greek",
    ],
)
def test_only_the_third_rules_match_across_optional_marks(written, plain):
    assert tokenize(written, 3) == tokenize(plain, 3) == plain.casefold().split()
    assert tokenize(written, 2) != tokenize(plain, 2)


@given(st.text(st.characters(max_codepoint=0x36F) | st.sampled_from(f"C+# \u2019\u2014\ufb01{GLAD}{HEART}")))
def test_the_third_rules_leave_latin_alone(text):
    text = text.replace("\u0345", "").replace("\xb5", "")  # These two are Greek letters in lower case.
    assert tokenize(text, 3) == tokenize(text, 2)


@pytest.mark.parametrize(
    "word", [BOOK, "\u0e40\u0e1b\u0e49", "\u0bae\u0bb0\u0bae\u0bcd", "\u304c", "\u043c\u043e\u0439"]
)
def test_marks_that_are_letters_stay(word):
    assert tokenize(word, 3) == tokenize(word, 2)
    assert "".join(tokenize(word, 3)) == word


def test_the_third_rules_keep_the_vowels_of_khmer_and_thaana():
    assert tokenize("\u179f\u17d2\u1796\u17b6\u1799", 3) == ["\u179f\u17d2\u1796\u17b6", "\u1799"]
    assert tokenize("\u078a\u07ae\u078c\u07b0", 3) == ["\u078a\u07ae\u078c\u07b0"]


def test_a_default_run_files_arabic_however_it_is_marked(tmp_path):
    succeed("train", CASES / "arabic-train.csv", "--out", tmp_path / "run", "--device", "cpu")
    texts = (CASES / "arabic-new.txt").read_text(encoding="utf-8").split()
    found = load(tmp_path / "run").predict_details(texts)
    assert [each["labels"] for each in found] == [["pens"], ["books"], ["rice"], ["dairy"]] * 2
    assert [each["scores"] for each in found[:4]] == [each["scores"] for each in found[4:]]


def test_an_env_id_keeps_the_second_rules():
    assert gym.make("HTC-Synthetic-v0", encoder="word-ids").unwrapped.encoder.token_rules == 2
