"""A table that lacks a column of training is refused by that column's name."""

import csv

import openpyxl
import pandas as pd
import pytest

import htc_gym
from htc_gym import InputError
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.documents.stream import read_rows
from htc_gym.io.options import ReadOptions
from htc_gym.server.export import export_sheet
from tests.helpers import refuse, shop_rows, succeed
from tests.io.reading import to_predict
from tests.server.servers import in_thread

FOUR = ["title", "Brand Name", "details", "text"]
RENAMED = ["title", "maker", "details", "text"]
NAMED = "'Brand Name', which this lacks"


def write(path, titles, count=40):
    rows = [[*row["text"].split()[:4], row["labels"][0]] for row in shop_rows(count)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[*titles, "label"], *rows])
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    flags = [f"--text-column={title}" for title in FOUR]
    succeed("train", write(folder / "data.csv", FOUR), *flags, "--out", folder / "run", "--device", "cpu")
    return folder / "run"


@pytest.mark.parametrize("command", ["predict", "evaluate", "review", "pick", "diff", "update"])
def test_every_command_names_the_column(run, tmp_path, command):
    file = write(tmp_path / "new.csv", RENAMED)
    arguments = {"diff": [run, file], "update": [file, "--out", tmp_path / "out"]}.get(command, [file])
    refuse(NAMED, command, run, *arguments)


def test_a_corpus_folder_is_scored_on_the_runs_columns(run, tmp_path):
    for name in ("train", "test"):
        write(tmp_path / f"{name}.csv", FOUR)
    whole = succeed("evaluate", run, tmp_path / "test.csv", "--json").stdout
    assert succeed("evaluate", run, tmp_path, "--json").stdout == whole
    write(tmp_path / "test.csv", RENAMED)
    refuse(NAMED, "evaluate", run, tmp_path)


def test_the_flag_settles_it(run, tmp_path):
    renamed = succeed("predict", run, write(tmp_path / "a.csv", RENAMED), *(f"--text-column={one}" for one in RENAMED))
    assert renamed.stdout == succeed("predict", run, write(tmp_path / "b.csv", FOUR)).stdout


@pytest.mark.parametrize("command", ["pick", "predict"])
def test_a_sheet_that_we_wrote_is_read_back(run, tmp_path, command):
    succeed(command, run, write(tmp_path / "new.csv", FOUR, 60), "--out", tmp_path / "sheet.csv")
    assert all(text.count("\n") == 3 for _, text in to_predict(tmp_path / "sheet.csv", remembered=FOUR))


def test_a_frame_needs_every_column(tmp_path):
    frame = pd.read_csv(write(tmp_path / "data.csv", ["title", "description", "c", "d"]))
    model = htc_gym.HTCClassifier(device="cpu").fit(frame[["title", "description"]], frame["label"])
    for lacking in (frame.rename(columns={"title": "name"}), frame[["description"]]):
        with pytest.raises(InputError, match="'title', which this lacks"):
            model.predict(lacking)
        with pytest.raises(InputError, match="'title', which this lacks"):
            model.score(lacking, frame["label"])
    joined = frame["title"] + "\n" + frame["description"]
    assert list(model.predict(joined.to_frame("whole"))) == list(model.predict(frame))


def test_the_server_refuses_the_file_but_exports_one_that_it_has(run, tmp_path):
    content = write(tmp_path / "new.csv", RENAMED).read_bytes()
    with in_thread(run, tmp_path / "store") as server:
        reply = server.post("/v1/jobs?name=new.csv", content=content)
        assert (reply.status_code, NAMED in reply.json()["detail"]) == (422, True)
        store = server.service.store
        documents = read_rows(tmp_path / "new.csv", labelled=False).documents
        job = store.jobs.add("new.csv", content, {"options": {}, "remembered": FOUR}, [], 0.9, documents)
        exported = export_sheet(store, store.jobs.get(job), server.service.current().model, None)[1]
        assert len(exported.splitlines()) == 41


@pytest.mark.parametrize(
    ("remembered", "name", "content", "missing"),
    [
        (["title", "text"], "a.csv", "id,text\n1,lace mud\n", "title"),
        (["title", "body"], "a.csv", "title\nlace mud\n", "body"),
        (["title", "body"], "a.csv", "headline,text\nboot,lace mud\n", "title"),
        (["title", "body"], "a.jsonl", '{"title": "boot", "content": "lace mud"}', "body"),
        (["body"], "a.csv", "title,details\nboot,lace mud\n", "body"),
        (["1", "2", "3"], "a.csv", "red boot,lace mud\nred boot,pole peg\n", "3"),
        (["title", "body"], "a.csv", "red boot,lace mud\nred boot,pole peg\n", "title"),
        (["premise", "second text from hypothesis"], "a.csv", "premise,claim\nboot,lace mud\n", "hypothesis"),
    ],
)
def test_a_missing_column_is_named(tmp_path, remembered, name, content, missing):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=rf"column\(s\) '{missing}'"):
        to_predict(tmp_path / name, remembered=remembered)


@pytest.mark.parametrize(
    ("remembered", "name", "content", "text"),
    [
        (["title", "text"], "a.txt", "lace mud\n", "lace mud"),
        (["title", "body"], "a.csv", "id,text\n1,lace mud\n", "lace mud"),
        (["Title", "full_text"], "a.csv", "Full Text,TITLE\nlace mud,boot\n", "boot\nlace mud"),
        (["body"], "a.csv", "owner,text\nAnn,lace mud\n", "lace mud"),
        (["text"], "a.csv", "title,body\nboot,lace mud\n", "boot\nlace mud"),
    ],
)
def test_whole_documents_need_no_columns_of_training(tmp_path, remembered, name, content, text):
    (tmp_path / name).write_text(content)
    assert to_predict(tmp_path / name, remembered=remembered)[0][1] == text


def test_the_second_text_is_remembered(tmp_path):
    file = write(tmp_path / "data.csv", FOUR)
    corpus = read_corpus(file, options=ReadOptions(pair_column="details"))
    pairs = read_rows(file, labelled=False, remembered=corpus.text_columns).documents.text_pairs
    assert pairs == list(pd.read_csv(file)["details"])


def test_a_renamed_sheet_is_not_passed_over_for_notes(tmp_path):
    book = openpyxl.Workbook()
    for row in (RENAMED, ["boot", "acme", "lace", "mud"]):
        book.active.append(row)
    other = book.create_sheet("more")
    for row in (["comment"], ["ask Ann"], ["ask Bo"]):
        other.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=NAMED):
        to_predict(tmp_path / "a.xlsx", remembered=FOUR)


def test_a_split_that_is_cut_from_a_file_needs_the_columns_too(run, tmp_path):
    refuse(NAMED, "evaluate", run, write(tmp_path / "new.csv", RENAMED), "--split", "test")
