import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import read_rows
from htc_gym.io.export import table_writer
from htc_gym.io.export.predictions import write_predictions
from htc_gym.io.export.table_writer import Dialect, write_table
from htc_gym.io.tables.delimited import guard_cell, unguard_cell
from htc_gym.utils.errors import InputError
from tests.helpers import refuse, succeed
from tests.io.export.test_returned_sheet import TAXONOMY, cells_of, returned, saved

SHOP_RUN = Path(__file__).parents[2] / "runs" / "format-1" / "default"
PIECES = [*"=+-@' \t\r\n\",;1é\x1b\uffff\U0001f600_", "_x0041", "#N/A"]
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@settings(max_examples=60)
@given(st.lists(texts, min_size=1, max_size=6), st.booleans())
def test_every_text_is_written_whole_and_as_text(tmp_path_factory, row, quotes_all):
    folder = tmp_path_factory.mktemp("table")
    write_table(folder / "a.xlsx", [[*row, "end"]], "sheet")
    cells = openpyxl.load_workbook(folder / "a.xlsx").active[1]
    assert [unescape(cell.value or "") for cell in cells] == [*row, "end"]
    assert {cell.data_type for cell in cells if cell.value} == {"s"}
    write_table(folder / "a.csv", [[*row, "end"]], "sheet", Dialect(quotes_all=quotes_all))
    assert [unguard_cell(cell) for cell in cells_of(folder / "a.csv")[0]] == [*row, "end"]


@given(texts, st.sampled_from("=+-@"))
def test_no_call_is_left_unguarded(rest, sign):
    assert guard_cell(f" {sign}{rest}SUM(A1)").startswith("'")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_predictions_read_back(tmp_path, suffix):
    written = ["bell \x07 and \x1b[0m", "=1+1", "'=quoted", "+44 20 7946", "'+44 20", "_x0041_", "x" * 32_767]
    documents = Documents([f"-a{row}" for row in range(len(written))], written)
    predictions = [{"scores": {"t": 0.5}, "source": "model"}] * len(written)
    assert write_predictions(tmp_path / f"a{suffix}", [(documents, predictions)], TAXONOMY) == len(written)
    rows = read_rows(tmp_path / f"a{suffix}")
    assert (rows.documents.ids, rows.documents.texts) == (documents.ids, written)


def test_an_apostrophe_in_a_returned_sheet_reads_back_however_often_it_is_returned(tmp_path):
    source = saved(tmp_path / "in.csv", "id,text\n1,'=mine\n2,=mud\n")
    twice = returned(returned(source, "once.csv"), "twice.csv")
    assert read_rows(twice, labelled=False).documents.texts == ["'=mine", "=mud"]


@pytest.mark.parametrize("text", ["x" * 32_768, "\U0001f600" * 16_384, "\x1b" * 5000], ids=["long", "pairs", "escapes"])
def test_a_text_that_does_not_fit_leaves_the_old_file_and_no_other(tmp_path, monkeypatch, text):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    old = saved(tmp_path / "a.xlsx", "old")
    with pytest.raises(InputError, match=r"row 2 has a text of more than 32,767 .* 'b7'\. Write CSV"):
        write_table(old, [["id", "text"], ["b7", text]], "sheet")
    assert (old.read_text(), list(tmp_path.iterdir())) == ("old", [old])


@pytest.mark.parametrize("flags", [[], ["--keep-columns"]])
@pytest.mark.parametrize(
    ("last", "cause"), [("x" * 40_000, "row 3 has a text"), ("a\n3,b", "row 4 does not fit")], ids=["long", "many"]
)
def test_predict_refuses_before_it_predicts(tmp_path, monkeypatch, flags, last, cause):
    monkeypatch.setattr(table_writer, "SHEET_ROWS", 3)
    monkeypatch.setattr("htc_gym.model.model.Model.predict", lambda *_, **__: pytest.fail("it predicted"))
    source = saved(tmp_path / "in.csv", f"id,text\n1,mud\n2,{last}\n")
    refuse(cause, "predict", SHOP_RUN, source, *flags, "--out", tmp_path / "a.xlsx")


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_predict_says_once_how_it_read_the_file(tmp_path, name):
    source = saved(tmp_path / "in.csv", "id,text\n1,mud\n")
    assert succeed("predict", SHOP_RUN, source, "--out", tmp_path / name).stderr.count("text from 'text'") == 1
