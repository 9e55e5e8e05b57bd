import csv
import json
import random

import numpy as np
import pytest
from scipy import sparse, special

from htc_gym.review.audit import confused_pairs
from htc_gym.review.doubt import settle_copies
from htc_gym.taxonomy import Taxonomy, indicator
from tests.helpers import SHOP, refuse, shop_rows, succeed, with_ancestors, write_corpus, write_jsonl

TAXONOMY = Taxonomy(SHOP)
NEXT = {"sandals": "tents", "tents": "sandals", "boots": "sandals"}


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A corpus folder with wrong labels in every split, and the right labels of those rows."""
    splits, right = {"train": shop_rows(80), "dev": shop_rows(20, 1), "test": shop_rows(20, 2)}, {}
    for row in [*splits["train"][::20], splits["dev"][0], splits["test"][1]]:
        right[row["id"]], row["labels"] = row["labels"], [NEXT[row["labels"][0]]]
    splits["train"].append({"id": "blank", "text": "not labelled yet", "labels": None})
    return write_corpus(tmp_path_factory.mktemp("noisy"), SHOP, **splits), right


def test_wrong_rows_of_every_split_come_first_with_their_right_labels(noisy):
    folder, right = noisy
    found = lines(succeed("audit", folder))
    assert len({row["id"] for row in found}) == len(found) == 120
    assert {tuple(row) for row in found} == {("id", "labels", "suggested", "doubt")}
    assert {row["id"]: set(row["suggested"]) for row in found[: len(right)]} == {
        name: with_ancestors(TAXONOMY, labels) for name, labels in right.items()
    }
    assert all(set(row["labels"]) == with_ancestors(TAXONOMY, row["labels"]) for row in found)
    doubts = [row["doubt"] for row in found]
    assert doubts == sorted(doubts, reverse=True)
    assert 1 >= doubts[0] > 0.5 > doubts[len(right)] >= doubts[-1] >= 0
    assert doubts[len(right) - 1] > 10 * doubts[len(right)]
    assert lines(succeed("audit", folder, "--count", 3)) == found[:3]


def test_a_sheet_of_suspects_is_never_written_over_labels_or_the_input(noisy, tmp_path):
    folder, right = noisy
    sheet = tmp_path / "suspects.csv"
    assert succeed("audit", folder, "--count", 6, "--out", sheet).stdout == ""
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert {row["id"]: [row["labels"], row["current"], row["suggested"]] for row in rows} == {
        name: ["", NEXT[label], label] for name, (label,) in right.items()
    }
    sheet.write_text("id,text,labels\n1,lace mud,boots\n")
    refuse("holds the labels of 1 row(s)", "audit", folder, "--out", sheet)
    refuse("is the input", "audit", folder, "--out", folder / "dev.jsonl")
    refuse("must end in one of", "audit", folder, "--out", tmp_path / "suspects.pdf")
    refuse("cannot go with --pairs", "audit", folder, "--pairs", "--out", tmp_path / "pairs.csv")


def test_rows_without_ids_are_named_by_file_and_copies_that_disagree_are_suspects(tmp_path):
    def table(rows):
        return "Notes;Shelf\n" + "".join(f"{row['text']};{row['labels'][0]}\n" for row in rows)

    train = [row for row in shop_rows(80) if len(row["labels"]) == 1]
    vague = [
        {"text": text, "labels": [label]} for text, label in [("gift card", "boots")] * 2 + [("Gift  Card", "tents")]
    ]
    (tmp_path / "train.csv").write_text(table(train + vague[:2]))
    (tmp_path / "test.csv").write_text(table([*train[:2], vague[2]]))
    found = lines(succeed("audit", tmp_path, "--text-column", "Notes", "--label-column", "Shelf"))
    assert len({row["id"] for row in found}) == len(train) + 5
    assert (found[0]["id"], found[0]["suggested"]) == ("test.csv:2", ["boots"])
    assert {row["id"] for row in found[1:3]} == {str(len(train)), str(len(train) + 1)}


def test_the_evidence_decides_between_two_copies_and_leaves_other_rows_alone():
    gold, log_odds = indicator([[0], [1], [0], [0]], 2), np.array([-6.0, 1.0, -2.0, -2.0])
    doubt, better = settle_copies(log_odds, gold, np.array([0, 0, 1, 1]))
    assert doubt == pytest.approx([0.25, 1, *special.expit(log_odds[2:])], abs=0.01)
    assert better.tolist() == [-1, 0, -1, -1]


def test_one_label_under_two_names_is_reported_apart_from_the_rows(tmp_path):
    rng = random.Random(0)
    rows = [row for row in shop_rows(160) if len(row["labels"]) == 1]
    for row in rows:
        row["text"] = row["text"].rpartition(" ")[0] + f" {rng.random():.6f}"
        row["labels"] = ["shelters"] if row["labels"] == ["tents"] and rng.random() < 0.4 else row["labels"]
    file = write_jsonl(tmp_path / "rows.jsonl", rows)
    (pair,) = lines(succeed("audit", file, "--pairs"))
    assert pair["labels"] == ["shelters", "tents"]
    assert pair["documents"] == [sum(row["labels"] == [label] for row in rows) for label in pair["labels"]]
    result = succeed("audit", file)
    assert "shelters and tents" in result.stderr
    assert len(lines(result)) == len(rows)


def test_labels_are_not_confused_for_being_unlearned_or_one_above_the_other():
    taxonomy = Taxonomy([("", "a"), ("", "b"), ("b", "c")])
    gold = taxonomy.close(indicator([[0]] * 30 + [[1]] * 10 + [[2]] * 10, 3))

    def pairs(of_a, of_b, of_c):
        probabilities = sparse.csr_array(np.repeat([of_a, of_b, of_c], [30, 10, 10], axis=0))
        return [(pair["labels"], pair["confusion"]) for pair in confused_pairs(probabilities, gold, taxonomy)]

    assert pairs([0.75, 0.25, 0], [0.75, 0.25, 0], [0, 1, 1]) == [(["a", "b"], 1)]
    assert pairs([0.9, 0.001, 0], [0.5, 0.0001, 0], [0, 1, 1]) == []
    assert pairs([1, 0, 0], [0, 1, 0.5], [0, 1, 0.5]) == []


def test_vectors_and_rows_with_no_label_are_audited(tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=60)
    labels = [("0", "1", "")[kind] for kind in kinds]
    labels[7] = "1" if labels[7] == "0" else "0"
    rows = (f"{label} {kind + 1}:1 4:{rng.normal(0, 0.2):.3f}\n" for label, kind in zip(labels, kinds, strict=True))
    (tmp_path / "rows.svm").write_text("".join(rows))
    found = lines(succeed("audit", tmp_path / "rows.svm", "--blank-means-none"))
    assert (len(found), found[0]["id"]) == (60, "7")
    assert all(row["suggested"] == row["labels"] for row in found[1:])


def test_data_that_cannot_be_audited_is_named(tmp_path, shop):
    refuse("needs the encoder `evidence`", "audit", shop, "--encoder", "lsa")
    one = write_jsonl(tmp_path / "one.jsonl", shop_rows(1) * 2)
    refuse("at least two different ones", "audit", one)
    same = write_jsonl(tmp_path / "same.jsonl", [row | {"labels": ["boots"]} for row in shop_rows(4)])
    assert [row["doubt"] for row in lines(succeed("audit", same, "--set", "encoder=lsa"))] == [0] * 4
