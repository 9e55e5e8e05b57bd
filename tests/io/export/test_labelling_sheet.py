import csv
import json

import openpyxl
import pytest

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.labelling_sheet import labelled_in, write_sheet
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

TAXONOMY = Taxonomy([("", "01"), ("01", "01.10"), ("", "=b")], {"01": "Footwear of every kind", "01.10": "Boots " * 30})
AWKWARD = [
    "=SUM(A1:A9)",
    "'=quoted already",
    "'tis the season",
    "- a list\n- of things",
    "@home +1",
    "-12",
    "007",
    'commas, "quotes"; tabs\tand\r\nbreaks | bars',
    "\x1b[0m bell \x07",
    "_x000D_ and _x0041_x0042_",
    "caf\u00e9 \u51ac \U0001f600",
    "half \ud83d a pair",
    "labels",
    "Total",
]


def fill_in(path, row, label):
    """Type into one cell of `labels`, and save the file."""
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        book.active.cell(row + 2, [cell.value for cell in book.active[1]].index("labels") + 1, label)
        book.save(path)
    elif path.suffix == ".jsonl":
        records = [json.loads(line) for line in path.read_text().splitlines()]
        records[row]["labels"] = [label]
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        delimiter = "," if path.suffix == ".csv" else "\t"
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file, delimiter=delimiter))
        rows[row + 1][rows[0].index("labels")] = label
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)


def written(path, documents):
    write_sheet(path, documents, {"suggested": [["01.10", "=b"]] * len(documents)}, TAXONOMY)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl"])
@pytest.mark.parametrize(("pairs", "remembered"), [(None, ()), (["", *AWKWARD[:-1]], ("title", "body"))])
def test_texts_come_back_exactly_and_only_what_was_typed_is_a_label(tmp_path, caplog, suffix, pairs, remembered):
    documents = Documents([f"-x{row}" for row in range(len(AWKWARD))], AWKWARD, pairs)
    path = written(tmp_path / f"sheet{suffix}", documents)

    def read():
        rows = RowStream(path, remembered=remembered, whole=True, taxonomy=TAXONOMY).first_batch
        assert rows.documents.ids == documents.ids
        assert rows.documents.hashes().tolist() == documents.hashes().tolist()
        return rows

    assert read().unlabelled() == list(range(len(AWKWARD)))
    assert len(labelled_in(path)) == 0
    fill_in(path, 3, "01")
    rows = read()
    assert ({row: labels for row, labels in enumerate(rows.labels) if labels}, len(rows.unlabelled())) == (
        {3: ["01"]},
        13,
    )
    assert labelled_in(path).ids == ["-x3"]
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]


def test_no_cell_is_a_formula(tmp_path):
    documents = Documents(AWKWARD, AWKWARD)
    with written(tmp_path / "sheet.csv", documents).open(encoding="utf-8-sig", newline="") as file:
        assert {cell for row in csv.reader(file) for cell in row if cell.lstrip()[:1] in [*"=+-@"]} == {"-12"}
    cells = [cell for row in openpyxl.load_workbook(written(tmp_path / "sheet.xlsx", documents)).active for cell in row]
    assert {cell.data_type for cell in cells if cell.value} == {"s"}
    assert {cell.number_format for cell in cells} == {"@"}


def test_the_suggestions_do_not_stand_in_for_a_deleted_column(tmp_path):
    (tmp_path / "sheet.csv").write_text("id,text,suggested\n1,mud boots,01\n2,a tote,01\n")
    with pytest.raises(InputError, match="cannot tell which column holds the labels"):
        list(RowStream(tmp_path / "sheet.csv", taxonomy=TAXONOMY))


def test_an_apostrophe_in_a_users_own_file_stays(tmp_path):
    (tmp_path / "own.csv").write_text("id,text,labels\n1,'=a,01\n")
    assert RowStream(tmp_path / "own.csv").first_batch.documents.texts == ["'=a"]


def test_a_text_too_long_for_a_cell_is_refused_and_not_cut(tmp_path):
    documents = Documents(["long"], ["word " * 7000])
    with pytest.raises(InputError, match=r"row 2 has a text of more than 32,767 characters.*'long'"):
        written(tmp_path / "sheet.xlsx", documents)
    assert not list(tmp_path.iterdir())
    assert RowStream(written(tmp_path / "sheet.csv", documents)).first_batch.documents.hashes() == documents.hashes()


def test_a_file_that_cannot_be_read_may_hold_labels_and_a_bare_header_holds_none(tmp_path):
    assert len(labelled_in(written(tmp_path / "sheet.csv", Documents([], [])))) == 0
    (tmp_path / "sheet.xlsx").write_text("damaged")
    with pytest.raises(InputError, match="may hold labels"):
        labelled_in(tmp_path / "sheet.xlsx")
