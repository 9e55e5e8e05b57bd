import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

from htc_gym.model.model import Model
from htc_gym.model.random_rows import draws
from htc_gym.model.record import LabelRecord
from htc_gym.review import pick
from htc_gym.review.pick import choose_batch, pick_documents
from htc_gym.review.shared import unit_vectors
from htc_gym.taxonomy import indicator
from htc_gym.utils.errors import InputError
from tests.helpers import SHOP, refuse, run, shop_rows, succeed, texts, write_corpus, write_jsonl
from tests.io.export.test_labelling_sheet import fill_in

RELEASED = Path(__file__).parents[1] / "runs" / "format-1-all"
FAMILIAR = [row["text"] for row in shop_rows(60, 7)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run that has no document of stoves."""
    home = tmp_path_factory.mktemp("pick")
    splits = {"train": shop_rows(60), "dev": shop_rows(20, 1), "test": shop_rows(20, 2)}
    run(home / "run", data=write_corpus(home / "data", [*SHOP, ("outdoor", "stoves")], **splits), rl_epochs=1)
    return home / "run"


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_labelled_documents_copies_and_empty_texts_are_passed_over(folder, tmp_path):
    known = [row for seed in range(3) for row in shop_rows(2, seed)]
    new = shop_rows(4, 9)
    copies = [{"id": f"copy{i}", "text": row["text"].upper().replace(" ", "  ")} for i, row in enumerate(known + new)]
    file = write_jsonl(tmp_path / "pool.jsonl", [*known, *new, *copies, {"id": "empty", "text": " "}])
    result = succeed("pick", folder, file, "--count", 10)
    found = {row["id"]: row for row in lines(result)}
    assert sorted(found) == [row["id"] for row in new]
    assert "Only 4 document(s) are left" in result.stderr
    for row in new:
        assert (found[row["id"]]["text"], found[row["id"]]["labels"]) == (row["text"], None)
        assert set(found[row["id"]]["suggested"][: len(row["labels"])]) == set(row["labels"])
    assert succeed("pick", folder, write_jsonl(tmp_path / "known.jsonl", known)).stdout == ""
    assert succeed("pick", folder, stdin="").stdout == ""


def test_a_corrected_document_is_passed_over(folder):
    model, documents = Model.load(folder), texts(FAMILIAR[:3])
    labels = indicator([[]], len(model.taxonomy))
    record = LabelRecord.of(documents.hashes()[1:2], labels)
    assert sorted(pick_documents(replace(model, record=record), documents, 3).rows) == [0, 2]


@pytest.mark.parametrize("part", [1000, 40])
def test_each_unfamiliar_kind_is_picked_once_before_familiar_documents(folder, monkeypatch, part):
    monkeypatch.setattr(pick, "_PART_SIZE", part)
    monkeypatch.setattr(pick, "_PICKS_A_PART", part // 2)
    kinds = ["gas burners with a valve", "woollen socks in pairs", "head torch and batteries"]
    pool = FAMILIAR + [f"{kind} {number}" for kind in kinds for number in range(6)]
    rows = pick_documents(Model.load(folder), texts(pool), 3).rows
    assert sorted(pool[row][:-2] for row in rows) == sorted(kinds)
    assert sorted(pick_documents(Model.load(folder), texts(pool), len(pool)).rows) == list(range(len(pool)))


def test_a_few_picks_from_a_large_file_are_not_all_versions_of_its_longest_text():
    rng = np.random.default_rng(0)
    pool = [" ".join(f"w{word}" for word in rng.integers(300, size=6)) for _ in range(1000)]
    pool += [" ".join(f"long{word}" for word in range(20)) + f" v{version}" for version in range(10)]
    vectors = unit_vectors(texts(pool))
    assert (choose_batch(vectors, np.ones(len(pool)), vectors[:0], 10) >= 1000).sum() == 1


def test_of_two_lone_documents_the_one_with_more_doubt_or_more_copies_is_picked(folder, monkeypatch):
    model = Model.load(folder)
    sure = {"outdoor": 1, "tents": 0.9}
    unsure = {"outdoor": 0.4, "tents": 0.3}

    def picked(pool, by_text):
        def probabilities(model, documents):
            rows = [by_text[text] for text in documents.texts]
            return sparse.csr_array([[row.get(label, 0.0) for label in model.taxonomy.labels] for row in rows])

        monkeypatch.setattr(Model, "shortlists", probabilities)
        return pool[pick_documents(model, texts(pool), 1).rows[0]]

    for better, other in (("aaa bbb", "ccc ddd"), ("ccc ddd", "aaa bbb")):
        assert picked([better, other], {better: unsure, other: sure}) == better
        assert picked([other, better, better], {better: unsure, other: unsure}) == better


def test_gains_that_are_kept_up_to_date_choose_as_those_computed_anew():
    vectors = unit_vectors(texts(FAMILIAR[:25]))
    doubts = torch.as_tensor(np.random.default_rng(0).random(25)).float()
    weights = doubts / pick._covariance_given(vectors, vectors[:0]).diagonal()
    expected = []
    for _ in range(8):
        covariance = pick._covariance_given(vectors, vectors[np.array(expected, int)])
        variances = covariance.diagonal()
        gains = weights * variances + (covariance.square() @ weights - weights * variances**2) / (variances + 0.3)
        gains[expected] = -1
        expected.append(int(gains.argmax()))
    assert pick._choose_greedily(pick._covariance_given(vectors, vectors[:0]), doubts, 8) == expected


def test_the_lowest_draws_are_spread_among_the_picks_whatever_the_order_of_the_file(folder):
    pool = [f"{text} {number}" for number, text in enumerate(FAMILIAR)]
    lowest = [pool[row] for row in np.argsort(draws(texts(pool)))[:4]]
    for order in (pool, pool[::-1]):
        assert [order[row] for row in pick_documents(Model.load(folder), texts(order), 20).rows[4::5]] == lowest


@pytest.mark.parametrize("name", ["flat-evidence", "evidence-siblings", "evidence-model", "svm", "flat-han"])
def test_a_released_run_picks(name, monkeypatch):
    monkeypatch.chdir(RELEASED)  # The runs name their model and their data by relative paths.
    trained = [json.loads(line)["text"] for line in Path("shop/train.jsonl").read_text().splitlines()[:10]]
    result = succeed("pick", name, "--count", 4, "--device", "cpu", stdin="\n".join(trained + FAMILIAR[:10]))
    assert len({row["id"] for row in lines(result) if row["suggested"]}) == 4
    if name in ("flat-evidence", "svm", "flat-han"):
        assert "Passing over 10 document(s) that the model has labels for" in result.stderr
    else:
        assert "may pick documents that have labels already" in result.stderr


def test_a_released_run_without_its_data_knows_its_documents_by_their_vectors(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    trained = [json.loads(line)["text"] for line in (RELEASED / "shop" / "train.jsonl").read_text().splitlines()]
    model = Model.load(RELEASED / "flat-evidence")
    assert sorted(pick_documents(model, texts([*trained, "mud", "peg"]), 2).rows) == [60, 61]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_run_with_no_labels_picks_a_sheet_that_update_learns_from(tmp_path, suffix):
    pool = ["=mud boots, laced", "- a tent\nfor two", "'@sandals for the beach", "a gift card"]
    file = write_jsonl(tmp_path / "pool.jsonl", [{"text": text} for text in pool])
    taxonomy, sheet = write_corpus(tmp_path / "data", SHOP) / "taxonomy.tsv", tmp_path / f"sheet{suffix}"
    succeed("train", "--taxonomy", taxonomy, "--out", tmp_path / "first")
    picked = lines(succeed("pick", tmp_path / "first", file))
    assert {row["text"]: row["suggested"][0] for row in picked}.items() >= {(pool[0], "boots"), (pool[2], "sandals")}
    succeed("pick", tmp_path / "first", file, "--out", sheet)
    given = {pool[0]: "tents", pool[1]: "sandals", pool[2]: "boots"}
    for row, one in enumerate(picked):
        fill_in(sheet, row, given.get(one["text"], ""))
    succeed("update", tmp_path / "first", sheet, "--out", tmp_path / "second")
    predicted = lines(succeed("predict", tmp_path / "second", file))
    assert [row["scores"][label] for row, label in zip(predicted, given.values(), strict=False)] == [1, 1, 1]
    assert [row["text"] for row in lines(succeed("pick", tmp_path / "second", file))] == ["a gift card"]


def test_vectors_are_picked_but_make_no_sheet(tmp_path):
    for name, start in (("train.svm", 0), ("pool.svm", 35)):
        (tmp_path / name).write_text("".join(f"{i % 2} {i % 2 + 1}:1 3:{i / 50}\n" for i in range(start, start + 40)))
    run(tmp_path / "run", data=tmp_path / "train.svm", agent="svm")
    found = lines(succeed("pick", tmp_path / "run", tmp_path / "pool.svm"))
    assert sorted(int(row["id"]) for row in found) == list(range(5, 40))
    refuse("needs texts", "pick", tmp_path / "run", tmp_path / "pool.svm", "--out", tmp_path / "sheet.csv")


def test_a_sheet_replaces_neither_new_labels_nor_a_run_nor_the_input(folder, tmp_path):
    pool, sheet = write_jsonl(tmp_path / "pool.jsonl", shop_rows(8, 9)), tmp_path / "sheet.csv"
    for _ in range(2):  # A sheet that is still blank may be replaced.
        assert succeed("pick", folder, pool, "--count", 5, "--out", sheet).stdout == ""
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == [row["id"] for row in lines(succeed("pick", folder, pool, "--count", 5))]
    sheet.write_text(f"text,labels\n{rows[0]['text']},boots\n")
    refuse("holds the labels of 1 row(s)", "pick", folder, pool, "--out", sheet)
    sheet.write_text(f"text,labels\n{shop_rows(1)[0]['text']},boots\n")
    succeed("pick", folder, pool, "--out", sheet)
    refuse("is the input", "pick", folder, pool, "--out", pool)
    refuse("run", "pick", folder, pool, "--out", folder / "taxonomy.tsv")
    refuse("must end in one of", "pick", folder, pool, "--out", tmp_path / "sheet.pdf")


@pytest.mark.parametrize("count", [0, 2.5])
def test_a_count_must_be_whole_and_positive(folder, count):
    with pytest.raises(InputError, match="count must be"):
        pick_documents(Model.load(folder), texts(FAMILIAR), count)
