import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym import HTCClassifier, load
from htc_gym.encoders.tokens import tokenize

BOOK = "\u0915\u093f\u0924\u093e\u092c"
GLAD, ANGRY, HEART, FLAG = "\U0001f600", "\U0001f621", "\u2764", "\U0001f1eb\U0001f1f7"


@pytest.mark.parametrize("rules", [1, 2])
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


@given(st.text("aC1_+# .-") | st.text(st.characters(max_codepoint=255)) | st.text(), st.sampled_from([1, 2]))
def test_the_quick_paths_give_the_same_tokens(text, rules):
    assert tokenize(f"{text} \u6771", rules) == [*tokenize(text, rules), "\u6771"]


@pytest.mark.parametrize("marks", [[GLAD, ANGRY, HEART], ["C", "C++", "C#"]], ids=["emoji", "signs"])
@pytest.mark.parametrize("settings", [{}, {"agent": "flat", "encoder": "textcnn"}], ids=["default", "word-ids"])
def test_a_mark_alone_can_decide_the_label_and_a_run_keeps_its_rules(marks, settings, tmp_path):
    rng, labels = np.random.default_rng(0), [*"abc"] * 40
    fillers = [rng.choice(["in", "for", "the", "box", "use", "new"], 4) for _ in labels]
    texts = [" ".join([*words[:2], marks[row % 3], *words[2:]]) for row, words in enumerate(fillers)]
    for rules in (1, 2):
        model = HTCClassifier(**settings, settings={"token_rules": rules, "epochs": 3}).fit(texts[:90], labels[:90])
        model.save(tmp_path / str(rules))
        score = load(tmp_path / str(rules)).score(texts[90:], labels[90:])
        assert score == 1 if rules == 2 else score < 0.6
