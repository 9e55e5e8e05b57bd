import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import Taxonomy
from htc_gym.envs.text_replies import InvalidReply, Replies

NAMES = ["MARKETS", "BOND MARKETS", "Stop signs", "Stop, look and listen", "Label: X", "X", "Ask me", "Why?", "1"]
NAMES += ["Category", "Tea", "Tea - green leaves", "...", "Hats", "HATS"]
TAXONOMY = Taxonomy([("MARKETS" if name == "BOND MARKETS" else "", name) for name in NAMES])
REPLIES = Replies(TAXONOMY)


def read(reply, filed=()):
    command = REPLIES.read(reply, {TAXONOMY.index[label] for label in filed})
    return " ".join([command.verb, *(TAXONOMY.labels[label] for label in command.labels)])


@pytest.mark.parametrize(
    "reply",
    [
        "STOP. That is all.",
        "STOP - no more labels apply",
        "STOP\u2014no more labels apply",
        "STOP\nI filed MARKETS, and nothing else applies.",
        "STOP, I have finished",
        "STOP I have finished.",
        "Stop because nothing else applies",
        "STOP (nothing else applies)",
        "STOP: done",
        "STOP!",
        "**STOP** The document is filed.",
        "**STOP.** The document is filed.",
        "Answer: STOP. That is all.",
        "Label: STOP",
        "[STOP]",
        "```text\nSTOP\n```",
        "All the labels are filed.\n\nSTOP",
    ],
)
def test_stop_as_chat_models_write_it(reply):
    assert read(reply) == "STOP"


@pytest.mark.parametrize(
    "reply",
    [
        "Label: MARKETS",
        "label:markets",
        "**Label:** MARKETS",
        "**Label**: **MARKETS**",
        "Answer: MARKETS.",
        "Category: \u201cMarkets\u201d",
        "Final answer: FILE MARKETS",
        "The best label is MARKETS.",
        "Label:\nMARKETS",
        "FILE\nMARKETS",
        "## MARKETS",
        '{"label": "MARKETS"}',
        "MARKETS\nThe text is about shares.",
        "MARKETS\n\nExplanation: it is about shares.\nSTOP",
        "MARKETS - it is about shares",
        "MARKETS (it is about shares)",
        "MARKETS, because it is about shares",
        "MARKETS. No other label applies.",
        "**MARKETS** fits best",
        "1. MARKETS: it is about shares",
        "Category: MARKETS. It is about shares.",
        "Reasoning: shares\nLabel: MARKETS",
        "<think>\nTea\n</think>\nMARKETS",
    ],
)
def test_a_label_as_chat_models_write_it(reply):
    assert read(reply) == "FILE MARKETS"


@pytest.mark.parametrize("reply", ["Answer: ASK Tea", "**ASK** Tea", "ASK Tea - I am unsure", "**Tea?**", "Tea? Maybe"])
def test_a_question_as_chat_models_write_it(reply):
    assert read(reply) == "ASK Tea"


@pytest.mark.parametrize("name", [name for name in NAMES if name != "..."])
@pytest.mark.parametrize("form", ["{}", "Label: {}", "- {}", "{} - it fits well", "{}\nIt fits well."])
def test_a_labels_own_name_wins(name, form):
    reply = form.format(name)
    expected = "Label: X" if reply == "Label: X" else name
    assert read(reply) == f"FILE {expected}"


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("**", "names no label"),
        ("<think>\nTea", "empty"),
        ("Stop sings", "Did you mean 'Stop signs'"),
        ("STOP SINGS", "Did you mean 'Stop signs'"),
        ("Stop sings. It shows one.", "Did you mean 'Stop signs'"),
        ("Stop - signs", "Did you mean 'Stop signs'"),
        ("Stop, look and listn", "Did you mean 'Stop, look and listen'"),
        ("Tea - gren leaves", "Did you mean 'Tea - green leaves'"),
        ("Label: MARKTS", "'MARKTS' names no label. Did you mean 'MARKETS'"),
        ("**Label:** MARKTS - it is about shares", "Did you mean 'MARKETS'"),
        ("It is about shares.\nLabel: MARKTS", "Did you mean 'MARKETS'"),
        ("1. MARKTS", "Did you mean 'MARKETS'"),
        ("MARKTS\nSTOP", "Did you mean 'MARKETS'"),
        ("STOP is not right yet", "names no label"),
        ("Do not STOP", "names no label"),
        ("STOP?", "names no label"),
        ("FILE STOP", "names no label"),
        ("MARKETS, Tea", "names no label"),
        ("These do not apply:\nTea", "names no label"),
        ("MARKETS\nTea", "more than one"),
        ("1. MARKETS - shares\n2. Tea - leaves", "more than one"),
        ("**MARKETS** and **Tea**", "more than one"),
        ("MARKETS: BOND MARKETS", "more than one"),
        ("STOP\nTea", "more than one"),
        ("Tea: no", "only a label that applies"),
        ("Tea - does not apply", "only a label that applies"),
        ("hats", "several labels"),
    ],
)
def test_an_unclear_reply_is_invalid(reply, problem):
    with pytest.raises(InvalidReply, match=problem):
        read(reply)


def test_a_code_before_a_full_stop_is_no_bullet():
    replies = Replies(Taxonomy([("", "54134")]))
    assert replies.read("54134. It is about drafting.").labels == (0,)


def test_an_explanation_may_repeat_what_is_filed_or_implied():
    assert read("STOP\nI filed:\n- Tea\n- MARKETS", filed=["Tea", "MARKETS"]) == "STOP"
    assert read("BOND MARKETS (MARKETS)") == "FILE BOND MARKETS"


PIECES = ["STOP", "stop", "FILE ", "ASK ", "ASK: ", "Label: ", "a", "A", "?", ".", "- ", "\n", "*", "[", "]", "<think>"]
awkward = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join).filter(str.strip)


@settings(max_examples=150)
@given(st.dictionaries(awkward, awkward, min_size=1, max_size=8))
def test_a_written_reply_is_one_line_that_is_read_as_its_command(names):
    taxonomy = Taxonomy([("", label) for label in names], names)
    replies = Replies(taxonomy)
    for label in range(len(taxonomy)):
        for verb in ("FILE", "ASK"):
            reply = replies.write(verb, label)
            assert len(reply.splitlines()) == 1
            assert replies.read(reply)[:2] == (verb, (label,))
    assert replies.read("STOP").verb == "STOP"
