import csv
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import htc_gym
from htc_gym import HTCClassifier, InputError
from htc_gym.model.record import LabelRecord
from htc_gym.taxonomy import indicator, marked
from tests.garden import write_taxonomy
from tests.helpers import refuse, succeed
from tests.job import JOB, job_file

TEXTS, GOLD = job_file(200, clarity=0.8)
NEW = "a0word1 a0word2 a0word3"


@pytest.fixture(scope="module")
def model():
    return HTCClassifier(taxonomy=JOB).fit(TEXTS, GOLD)


def said(model, text):
    (prediction,) = model.predict_details([text])
    return prediction["labels"][-1], prediction["source"]


def rows_of(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


_WORDS = st.tuples(st.integers(0, 2), st.integers(0, 3), st.sampled_from(["day shift", "night shift"]))


@given(st.lists(st.one_of(_WORDS, st.integers(0, 2)), max_size=12))
def test_a_persons_latest_word_stands_through_any_history(steps):
    record = LabelRecord.empty()
    words = {key: [] for key in range(3)}  # Each document's, the one that stands first
    for time, step in enumerate(steps, 1):
        if isinstance(step, int):
            record = record.without(record.find_keys(np.array([step], np.uint64))[1])
            del words[step][:1]
            continue
        key, label, name = step
        entry = LabelRecord.of(np.array([key], np.uint64), indicator([[label]], 4), names=name, times=time)
        record = record.followed_by(entry)
        if words[key][:1] != [(label, name)]:
            words[key].insert(0, (label, name))
    record = LabelRecord.from_state(record.get_state())
    for key, expected in words.items():
        assert [(*marked(record.yes, at), record.names[at]) for at in np.flatnonzero(record.keys == key)] == expected


def test_a_word_is_recorded_with_its_name_and_time_and_can_be_taken_back(model, tmp_path):
    assert said(model, NEW) == ("a0", "model")
    model.update([NEW], ["b1"], by="day shift").update([NEW], ["c2"], by="night shift").save(tmp_path / "run")
    twice = htc_gym.load(tmp_path / "run")
    (history,) = twice.history([NEW])
    assert [(entry["by"], entry["labels"]) for entry in history] == [
        ("night shift", ["c", "c2"]),
        ("day shift", ["b", "b1"]),
    ]
    assert datetime.now(UTC) - datetime.fromisoformat(history[0]["time"]) < timedelta(hours=1)
    assert said(twice, NEW) == ("c2", "person")
    once = twice.update(take_back=[NEW])
    assert said(once, NEW) == ("b1", "person")
    never = once.update(take_back=[NEW])
    assert said(never, NEW) == ("a0", "model")
    assert never.pick([NEW], 1) == [0]
    with pytest.raises(InputError, match="nothing to take back"):
        never.update(take_back=[NEW])
    with pytest.raises(InputError, match="needs training again"):
        twice.update(take_back=[NEW], retrain=False)


@pytest.mark.parametrize(("split", "source"), [("train", "person"), ("dev", "model")])
def test_taking_back_a_correction_restores_the_training_files_label(model, split, source):
    before = model._model.training_corpus.split(split)
    text = before.documents.texts[0]
    label = GOLD[TEXTS.index(text)]
    corrected = model.update([text], ["c3" if label != "c3" else "a0"])
    assert said(corrected, text)[0] != label
    restored = corrected.update(take_back=[text])
    assert said(restored, text) == (label, source)
    assert (restored._model.training_corpus.split(split).gold != before.gold).nnz == 0


def test_answers_are_a_persons_only_where_they_confirm_all_the_labels(model):
    assert said(model.update([NEW], answers=[{"a": True}]), NEW) == ("a0", "model")
    assert said(model.update([NEW], answers=[{"a0": False}]), NEW)[1] == "model"
    assert said(model.update([NEW], answers=[{"b1": True}]), NEW) == ("b1", "person")
    review = model.start_review(NEW)
    assert review.source == "model"
    review.answer(True, "a0")
    assert review.source == "person"


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """A folder with a sheet whose first 120 rows have labels, every seventh a wrong one, and a run from it."""
    folder = tmp_path_factory.mktemp("sheet")
    labels = ["c3" if row % 7 == 0 else label for row, label in enumerate(GOLD[:120])] + [""] * 80
    lines = [f"{row},{text},{label}\n" for row, (text, label) in enumerate(zip(TEXTS, labels, strict=True))]
    (folder / "mine.csv").write_text("id,text,our code\n" + "".join(lines))
    write_taxonomy(folder / "taxonomy.tsv", JOB)
    succeed("train", folder / "mine.csv", "--taxonomy", folder / "taxonomy.tsv", "--out", folder / "run")
    return folder


def returned(run, file, out, *flags):
    succeed("predict", run, file, "--keep-columns", "--out", out, *flags)
    return rows_of(out)


def test_a_sheets_own_labels_come_back_as_they_are(sheet, tmp_path):
    rows = returned(sheet / "run", sheet / "mine.csv", tmp_path / "back.csv")
    assert all(row["predicted_ids"] == row["our code"] for row in rows[:120])
    assert [row["predicted_source"] for row in rows] == ["person"] * 120 + ["model"] * 80
    assert [row["needs_review"] for row in rows] == ["no"] * 120 + ["yes"] * 80
    assert json.loads(succeed("estimate", sheet / "run", sheet / "mine.csv", "--json").stdout)["by_person"] == 120
    # The model's labels in a sheet that has come back are not the user's.
    again = returned(sheet / "run", tmp_path / "back.csv", tmp_path / "again.csv")
    assert [row["predicted_source_2"] for row in again] == [row["predicted_source"] for row in rows]


def test_plain_predict_gives_the_models_own_answer_on_dev_and_test(sheet):
    model = htc_gym.load(sheet / "run")
    corpus = model._model.training_corpus
    for name, source in (("train", "person"), ("dev", "model"), ("test", "model")):
        assert {row["source"] for row in model.predict_details(corpus.split(name).documents.texts)} == {source}


def test_a_later_correction_outweighs_an_older_sheet_and_a_new_cell_outweighs_the_run(sheet, tmp_path):
    (tmp_path / "fix.csv").write_text(f"text,labels\n{TEXTS[0]},b2\n")
    succeed("update", sheet / "run", tmp_path / "fix.csv", "--by", "checker", "--out", tmp_path / "run")
    assert returned(tmp_path / "run", sheet / "mine.csv", tmp_path / "a.csv")[0]["predicted_ids"] == "b2"
    (line,) = succeed("history", tmp_path / "run", tmp_path / "fix.csv").stdout.splitlines()
    assert [(entry["by"], entry["labels"][-1]) for entry in json.loads(line)["history"]] == [
        ("checker", "b2"),
        (None, "c3"),
    ]
    (tmp_path / "edited.csv").write_text(f"text,our code\n{TEXTS[0]},a1\n{NEW},\n")
    assert returned(tmp_path / "run", tmp_path / "edited.csv", tmp_path / "b.csv")[0]["predicted_ids"] == "a1"
    succeed("update", tmp_path / "run", "--take-back", tmp_path / "fix.csv", "--out", tmp_path / "undone")
    assert returned(tmp_path / "undone", sheet / "mine.csv", tmp_path / "c.csv")[0]["predicted_ids"] == "c3"


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["b1", "", "b2"], [], ["b1", "a0", "b2"]),
        (["b1", "b1", "b2"], [], ["a0"] * 3),  # A sheet with no gap is there to be compared with.
        (["b1", "", "b2"], ["--label-column", "none"], ["a0"] * 3),
        (["b1", "", "zz9"], ["--label-column", "labels"], ["b1", "a0", "a0"]),
    ],
)
def test_which_cells_count_as_the_users_own(sheet, tmp_path, cells, flags, expected):
    (tmp_path / "in.csv").write_text("text,labels\n" + "".join(f"{NEW},{cell}\n" for cell in cells))
    rows = returned(sheet / "run", tmp_path / "in.csv", tmp_path / "out.csv", *flags)
    assert [row["predicted_ids"] for row in rows] == expected
    assert [row["predicted_source"] == "person" for row in rows] == [label != "a0" for label in expected]


def test_a_label_column_needs_a_returned_sheet(sheet):
    refuse("needs --keep-columns", "predict", sheet / "run", sheet / "mine.csv", "--label-column", "our code")
