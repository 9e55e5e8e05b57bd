import csv
import json

import openpyxl
import pytest

from tests.helpers import SHOP, refuse, shop_rows, succeed, write_corpus
from tests.io.samples import save

PATHS = {"sandals": "=Shoes,Sandals", "boots": "=Shoes,", "tents": "Camping,Tents"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    rows = [f"{row['text']},{PATHS[row['labels'][0]]}" for row in shop_rows(80) if len(row["labels"]) == 1]
    data = save(folder, "shop.csv", "\n".join(["Blurb,L1,L2", *rows, ",Camping,", "no labels here,,"]))
    stderr = succeed("train", data, "--out", folder / "run").stderr
    assert "text from 'Blurb', levels from 'L1' + 'L2'" in stderr
    assert "1 document(s) have no text" in stderr
    assert "1 row(s) are not labelled yet" in stderr
    return folder / "run"


def labels(result):
    return [json.loads(line)["labels"] for line in result.stdout.splitlines()]


def test_standard_input_gives_a_row_for_each_line_and_may_stop_at_an_inner_label(run):
    found = labels(succeed("predict", run, "-", stdin="lace mud hike\n\npole peg camp\n"))
    assert (len(found), found[0], found[2]) == (3, ["=Shoes"], ["Camping", "Camping > Tents"])
    assert labels(succeed("predict", run, stdin='{"text": "lace mud hike"}\n')) == found[:1]


def test_the_training_files_text_column_is_found_again(run, tmp_path):
    new = save(tmp_path, "new.csv", "id,comment,blurb\na,pole peg camp canvas,lace mud\nb,,\n")
    found = labels(succeed("predict", run, new))
    assert (len(found), found[0]) == (2, ["=Shoes"])


def test_what_starts_with_an_equals_sign_stays_text(run, tmp_path):
    new = save(tmp_path, "new.txt", "=1+1 lace mud hike\n@x \x07\n")
    for name in ("out.csv", "out.xlsx"):
        succeed("predict", run, new, "--out", tmp_path / name)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        first, second = csv.DictReader(file)
    assert (first["text"], first["labels"], second["text"][:2]) == ("'=1+1 lace mud hike", "'=Shoes", "'@")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2][1:3]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1 lace mud hike", "s"), ("=Shoes", "s")]
    refuse("is the input", "predict", run, tmp_path / "out.csv", "--out", tmp_path / "out.csv")


def test_a_label_never_seen_in_training_is_missed_with_one_warning(run, tmp_path):
    new = save(tmp_path, "new.csv", "blurb,l1,l2\npole peg camp,Camping,Stoves\npole peg canvas,Camping,Stoves\n")
    result = succeed("evaluate", run, new, "--json")
    assert json.loads(result.stdout)["micro_recall"] == 0.5
    assert result.stderr.count("never seen in training") == 1


def test_labels_without_training_documents_stay(tmp_path):
    test = [*shop_rows(5, 1), {"text": "zip strap", "labels": ["bags"]}]
    data = write_corpus(tmp_path, [*SHOP, ("", "bags"), ("", "hats")], train=shop_rows(40), test=test)
    result = succeed("train", data, "--out", tmp_path / "run", "--agent", "flat", "--set", "epochs=1")
    assert result.stderr.count("never seen in training") == 1
    assert "hats" in (tmp_path / "run" / "taxonomy.tsv").read_text()


def test_inspect_counts_and_warns(tmp_path):
    rows = shop_rows(4)
    data = write_corpus(
        tmp_path, [*SHOP, ("", "hats"), ("", "Hats.")], train=[*rows, rows[0]], dev=rows[1:2], test=shop_rows(9, 1)
    )
    result = succeed("inspect", data)
    assert "hats  (0)" in result.stdout
    for warning in (
        "2 label(s) have no documents: 'hats'",
        "2 labels differ only in case",
        "2 text(s) are repeated",
        "1 text(s) appear in more than one",
    ):
        assert warning in result.stderr


@pytest.mark.parametrize("split", ["test", "train"])
def test_a_folder_of_arff_files_is_scored_only_if_it_has_the_runs_features(tmp_path, split):
    def folder(name, first, second):
        (tmp_path / name).mkdir()
        header = f"@attribute {first} real\n@attribute {second} real\n@attribute class hierarchical a,b\n@data\n"
        for part in ("train", "test"):
            save(tmp_path / name, f"genes.{part}.arff", header + "".join(f"{n},0,a\n0,{n},b\n" for n in range(1, 20)))
        return tmp_path / name

    succeed("train", folder("own", "heat", "cold"), "--out", tmp_path / "run", "--agent", "svm")
    scored = succeed("evaluate", tmp_path / "run", folder("same", "heat", "cold"), "--split", split, "--json")
    assert json.loads(scored.stdout)["micro_f1"] > 0.9
    refuse("its features are not those", "evaluate", tmp_path / "run", folder("swap", "cold", "heat"), "--split", split)
