import json
from collections import Counter
from dataclasses import replace

import pytest

from htc_gym.model.model import Model
from htc_gym.review.diff import diff_models
from htc_gym.runs.results import UpdateReport
from tests.helpers import SHOP, refuse, run, shop_rows, succeed, texts, write_corpus, write_jsonl

NEW = shop_rows(40, 5)
DOCUMENTS = texts([row["text"] for row in NEW])


def trained(folder, swaps, edges=SHOP):
    rows = [row | {"labels": [swaps.get(label, label) for label in row["labels"]]} for row in shop_rows(60)]
    run(folder / "run", data=write_corpus(folder / "data", edges, train=rows), agent="svm")
    return folder / "run"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second run files tents under sandals, and the third calls them shelters."""
    folders = [tmp_path_factory.mktemp("diff") for _ in range(3)]
    renamed = [(parent, child.replace("tents", "shelters")) for parent, child in SHOP]
    return (
        trained(folders[0], {}),
        trained(folders[1], {"tents": "sandals"}),
        trained(folders[2], {"tents": "shelters"}, renamed),
    )


def test_the_counts_are_those_of_predicting_with_each_run(runs, tmp_path):
    file = write_jsonl(tmp_path / "new.jsonl", NEW)
    old, new = (
        {row["id"]: set(row["labels"]) for row in map(json.loads, succeed("predict", one, file).stdout.splitlines())}
        for one in runs[:2]
    )
    found = json.loads(succeed("diff", *runs[:2], file, "--json", "--examples", 100).stdout)

    changed = {name for name in old if old[name] != new[name]}
    assert 0 < found["changed"] == len(changed) < found["documents"] == len(NEW)
    for key, more, fewer in (("gained", new, old), ("lost", old, new)):
        expected = Counter(label for name in old for label in more[name] - fewer[name])
        assert {row["label"]: row[key] for row in found["labels"] if row[key]} == expected
    for row in found["labels"]:
        assert [row["before"], row["after"]] == [
            sum(row["label"] in one for one in side.values()) for side in (old, new)
        ]
        assert row["examples"]
        assert all((row["label"] in new[one["id"]]) == (one["change"] == "gained") for one in row["examples"])
    assert {one["id"]: (set(one["old"]), set(one["new"])) for one in found["examples"]} == {
        name: (old[name], new[name]) for name in changed
    }


def test_batches_and_the_number_of_examples_change_no_count(runs):
    old, new = map(Model.load, runs[:2])
    whole = diff_models(old, new, DOCUMENTS, examples=3)
    assert len(whole["examples"]) == 3
    assert diff_models(old, new, [DOCUMENTS.take(range(7)), DOCUMENTS.take(range(7, 40))], examples=3) == whole
    assert diff_models(old, new, DOCUMENTS, examples=0) == whole | {"examples": []}


def test_a_rename_is_no_change_in_either_direction(runs):
    old, unrelated = Model.load(runs[0]), Model.load(runs[2])
    assert {row["label"] for row in diff_models(old, unrelated, DOCUMENTS)["labels"]} == {"tents", "shelters"}
    update = UpdateReport.model_construct(renamed={"tents": "shelters"})
    new = replace(unrelated, results=unrelated.results.model_copy(update={"update": update}))
    for pair, renamed in (((old, new), {"tents": "shelters"}), ((new, old), {"shelters": "tents"}), ((new, new), {})):
        found = diff_models(*pair, DOCUMENTS)
        assert (found["changed"], found["labels"], found["renamed"]) == (0, [], renamed)


def test_a_rename_by_update_is_no_change(runs, tmp_path):
    (tmp_path / "map.csv").write_text("old,new\ntents,shelters\n")
    taxonomy = runs[2].parent / "data" / "taxonomy.tsv"
    succeed("update", runs[0], "--taxonomy", taxonomy, "--map", tmp_path / "map.csv", "--out", tmp_path / "run")
    found = diff_models(Model.load(runs[0]), Model.load(tmp_path / "run"), DOCUMENTS)
    assert (found["changed"], found["renamed"]) == (0, {"tents": "shelters"})


def test_a_person_is_shown_labels_and_examples(runs):
    shown = succeed("diff", *runs[:2], stdin="pole canvas \x1b[2J peg\nstrap beach toe\n").stdout
    assert shown.startswith("1 of 2 documents would get other labels (50.0%).")
    assert "0: pole canvas \\x1b[2J peg\n  - tents\n  + sandals" in shown
    assert "shoes" not in shown
    assert ["1", "1", "0", "2", "sandals"] in [line.split() for line in shown.splitlines()]
    assert succeed("diff", *runs[:2], stdin="").stdout == "0 of 0 documents would get other labels.\n"


def test_bad_input_is_named(runs, tmp_path):
    refuse("no such file", "diff", *runs[:2], tmp_path / "absent.csv")
    (tmp_path / "vectors.svm").write_text("0 1:0.5 2:1\n")
    refuse("trained on texts", "diff", *runs[:2], tmp_path / "vectors.svm")
