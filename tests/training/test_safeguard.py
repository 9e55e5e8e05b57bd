import json

import pytest

from htc_gym import HTCClassifier, WorseUpdate
from htc_gym.runs.results import UpdateCheck
from htc_gym.training import update
from htc_gym.training.safeguard import is_clearly_worse
from tests.garden import GARDEN, deepest, garden_texts
from tests.helpers import refuse, succeed, write_jsonl

PROBES, TRUTH = garden_texts(20, 9)


@pytest.fixture(scope="module")
def model():
    return HTCClassifier(taxonomy=GARDEN).fit(*garden_texts(150))


def shifted_by_a_row(count):
    texts, labels = garden_texts(count, 1)
    return texts, labels[1:] + labels[:1]


@pytest.mark.slow
@pytest.mark.parametrize("retrain", [None, True, False])
def test_labels_that_are_shifted_by_a_row_are_refused(model, retrain):
    with pytest.raises(WorseUpdate, match=r"Samples-F1 falls from 1.000 to 0\.\d+. .* allow_worse=True"):
        model.update(*shifted_by_a_row(600), retrain=retrain)
    assert deepest(model.predict(PROBES)) == TRUTH


@pytest.mark.slow
def test_the_command_saves_a_worse_run_only_if_told_to(model, tmp_path):
    model.save(tmp_path / "run")
    rows = [{"text": text, "labels": labels} for text, labels in zip(*shifted_by_a_row(600), strict=True)]
    arguments = ["update", tmp_path / "run", write_jsonl(tmp_path / "new.jsonl", rows), "--out", tmp_path / "next"]
    refuse("clearly worse", *arguments)
    assert not (tmp_path / "next").exists()
    check = json.loads(succeed(*arguments, "--allow-worse", "--json").stdout)["check"]
    # The new rows that were held out share the mistake, and have no say.
    assert check["documents"] == len(model._model.documents.corpus.dev)
    assert check["after"] < 0.7 < check["before"]


def test_an_adjustment_that_goes_wrong_is_replaced_by_training_again(model, monkeypatch):
    wrecked = model.update(*shifted_by_a_row(600), allow_worse=True)._model.agent.encoder
    adjusted = update.adjusted
    monkeypatch.setattr(update, "adjusted", lambda old, config, _, *rest: adjusted(old, config, wrecked, *rest))
    new = model.update(*garden_texts(5, 2))
    assert new._model.results.update.retrained
    assert deepest(new.predict(PROBES)) == TRUTH


def test_a_change_of_taxonomy_is_compared_in_the_new_labels(model):
    renamed = GARDEN.with_edges([(parent, child.replace("t", "tool")) for parent, child in GARDEN.edges])
    new = model.update(taxonomy=renamed, mapping={"t1": "tool1", "t2": "tool2"})
    check = new._model.results.update.check
    assert (check.before, check.after) == (1, 1)


@pytest.mark.parametrize(
    ("after", "standard_error", "is_worse"), [(0.7, 0.02, True), (0.7, 0.05, False), (0.79, 0.001, False)]
)
def test_a_fall_must_be_both_large_and_sure(after, standard_error, is_worse):
    check = UpdateCheck(documents=100, before=0.8, after=after, standard_error=standard_error)
    assert is_clearly_worse(check) == is_worse
