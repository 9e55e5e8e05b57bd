import csv
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font
from openpyxl.utils.escape import unescape

from htc_gym.io.documents.stream import RowStream, read_rows
from htc_gym.io.export.returned_sheet import write_sheet
from htc_gym.io.options import ReadOptions
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

TAXONOMY = Taxonomy([("", "s"), ("s", "b"), ("", "t")], names={"s": "Shoes", "b": "Böots", "t": "=Tents"})
TITLES = ["predicted_names", "predicted_ids", "predicted_scores", "needs_review", "review_reason", "predicted_source"]
BOOTS, NONE = ["Böots", "b", "0.9", "no", "", "person"], ["", "", "", "yes", "unsure", "model"]


def predicted(text):
    if "mud" in text:
        return {"labels": ["s", "b"], "scores": {"s": 0.99, "b": 0.9}, "source": "person", "review": False}
    scores = {"t": 0.5} if "peg" in text else {}
    return {"labels": list(scores), "scores": scores, "source": "model", "review": True, "review_reason": "unsure"}


def returned(source, name, **options):
    stream = RowStream(source, ReadOptions(**options), labelled=False)
    texts = [text for rows in stream for text in rows.documents.texts or rows.documents.ids]
    before = source.read_bytes()
    assert write_sheet(source.with_name(name), stream, map(predicted, texts), TAXONOMY) == len(texts)
    assert source.read_bytes() == before
    return source.with_name(name)


def saved(path, content, encoding="utf-8"):
    path.write_bytes(content.encode(encoding))
    return path


def cells_of(path, delimiter=","):
    return list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""), delimiter=delimiter))


def values_of(sheet):
    return [["" if value is None else unescape(str(value)) for value in row] for row in sheet.values]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.booleans(), st.text(" \n\r\",;\t0é'x_\x1b", max_size=6)), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_every_cell_comes_back_as_it_was_beside_its_own_prediction(tmp_path_factory, drawn, delimiter):
    rows = [["id", "text", "note"]] + [
        [f"00{n}", f" {'mud' * mud}x{odd}", f"x{odd}"] for n, (mud, odd) in enumerate(drawn)
    ]
    csv.writer(content := io.StringIO(), delimiter=delimiter).writerows(rows)
    source = saved(tmp_path_factory.mktemp("sheet") / "in.csv", content.getvalue())
    expected = [rows[0] + TITLES] + [row + (BOOTS if "mud" in row[1] else NONE) for row in rows[1:]]
    assert cells_of(returned(source, "out.csv", delimiter=delimiter), delimiter) == expected
    assert values_of(openpyxl.load_workbook(returned(source, "out.xlsx", delimiter=delimiter)).active) == expected


def test_titles_gaps_and_footers_stay_where_they_were(tmp_path):
    content = "sep=;\r\nExport für Mai\r\n\r\nid;text;sum\r\n1;mud;3,5\r\n;;\r\n2;other\r\nTotal;;3,5\r\n"
    assert returned(saved(tmp_path / "in.csv", content, "cp1252"), "out.csv").read_bytes().decode() == (
        f"\ufeffsep=;\r\nExport für Mai\r\n\r\nid;text;sum;{';'.join(TITLES)}\r\n1;mud;3,5;Böots;b;0.9;no;;person\r\n"
        ";;\r\n2;other;;;;;yes;unsure;model\r\nTotal;;3,5\r\n"
    )


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("in.csv", "text\nmud, and more\n\nx\n", [["text"], ["mud, and more"], [""], ["x"]]),
        ("in.txt", "mud, and more\n\nx\n", [["text"], ["mud, and more"], [""], ["x"]]),
        ("in.tsv", 'id\ttext\n1\t"mud\n2\tx\n', [["id", "text"], ["1", '"mud'], ["2", "x"]]),
        ("in.csv", "", [["text"]]),
        ("in.svm", "1 1:0.5\n", [["id"], ["0"]]),
        (
            "in.jsonl",
            json.dumps({"text": "mud", "tags": ["a", "b"]}) + "\n" + json.dumps({"text": "x", "more": {"k": "é"}}),
            [["text", "tags", "more"], ["mud", "a | b", ""], ["x", "", '{"k": "é"}']],
        ),
    ],
)
def test_any_file_of_documents_comes_back_as_a_sheet(tmp_path, name, content, expected):
    added = [TITLES] + [BOOTS if "mud" in str(row) else NONE for row in expected[1:]]
    found = cells_of(returned(saved(tmp_path / name, content), "out.csv"))
    assert found == [row + more for row, more in zip(expected, added, strict=True)]


def test_a_file_with_no_header_gains_none(tmp_path):
    source = saved(tmp_path / "in.csv", "a1,mud on the sole\na2,some other text\n")
    assert cells_of(returned(source, "out.csv")) == [
        ["a1", "mud on the sole", *BOOTS],
        ["a2", "some other text", *NONE],
    ]


def test_rows_past_the_first_batch_keep_their_places(tmp_path):
    rows = [[str(number), "mud" if number % 7 else "x"] for number in range(4200)]
    source = saved(tmp_path / "in.csv", "id,text\n" + "".join(f"{a},{b}\n" for a, b in rows))
    assert cells_of(returned(source, "out.csv"))[1:] == [row + (BOOTS if row[1] == "mud" else NONE) for row in rows]


def test_no_text_becomes_a_formula_and_numbers_are_left_alone(tmp_path):
    source = saved(tmp_path / "in.csv", "text,note\n=SUM(A1) peg,-3.5\n@cmd,+44 (20) 7946\nx;=1+1,-\n")
    out = returned(source, "out.csv")
    assert [row[:3] for row in cells_of(out)[1:]] == [
        ["'=SUM(A1) peg", "-3.5", "'=Tents"],
        ["'@cmd", "+44 (20) 7946", ""],
        ["x;=1+1", "-", ""],
    ]
    assert '"x;=1+1"' in out.read_text(encoding="utf-8")
    assert read_rows(out, labelled=False).documents.texts == read_rows(source, labelled=False).documents.texts
    sheet = openpyxl.load_workbook(returned(source, "out.xlsx")).active
    assert (sheet["A2"].value, sheet["C2"].value) == ("=SUM(A1) peg", "=Tents")
    assert all(cell.data_type != "f" for row in sheet for cell in row)


def test_a_sheet_can_come_back_twice_and_its_new_columns_are_never_read(tmp_path):
    source = saved(tmp_path / "in.csv", "id,remark,label\n1,mud,t\n2,peg,s\n")
    twice = returned(returned(source, "once.csv"), "twice.csv")
    assert cells_of(twice)[0] == ["id", "remark", "label", *TITLES, *(f"{title}_2" for title in TITLES)]
    again = read_rows(twice)
    assert (again.documents.texts, again.labels) == (["mud", "peg"], [["t"], ["s"]])


def test_a_workbook_keeps_its_sheets_formats_and_values(tmp_path):
    book = openpyxl.Workbook()
    may, june, notes = book.active, book.create_sheet("June"), book.create_sheet("Notes")
    for row in (["Export"], [], ["id", "text", "price"], [7, " mud ", 1.5], [8, "=so it goes", 2], [9, "x", 3]):
        may.append(row)
    may["C3"].font, may["A4"].number_format = Font(bold=True), "000"
    for row in (["text", "id", "price"], ["x", 10, 1], ["mud", 11, 2]):
        june.append(row)
    notes.append(["Keep this"])
    book.save(source := tmp_path / "in.xlsx")

    may, june, notes = openpyxl.load_workbook(returned(source, "out.xlsx"))
    assert values_of(may)[2:5] == [
        ["id", "text", "price", *TITLES],
        ["7", " mud ", "1.5", *BOOTS],
        ["8", "=so it goes", "2", *NONE],
    ]
    assert values_of(june) == [["text", "id", "price", *TITLES], ["x", "10", "1", *NONE], ["mud", "11", "2", *BOOTS]]
    assert (may["A1"].value, values_of(notes)) == ("Export", [["Keep this"]])
    assert (may["A4"].number_format, may["F4"].value, may["D3"].font.bold, may["B5"].data_type) == (
        "000",
        0.9,
        True,
        "s",
    )
    with pytest.raises(InputError, match="several sheets"):
        returned(source, "out.csv")
    assert cells_of(returned(source, "out.csv", sheet="Sheet"))[3] == ["007", "mud", "1.5", *BOOTS]


def test_what_cannot_be_written_whole_is_refused_and_leaves_no_file(tmp_path):
    source = saved(tmp_path / "in.csv", f"id,text\n1,{'x' * 40_000}\n")
    (tmp_path / "link.csv").symlink_to(source)
    with pytest.raises(InputError, match="never overwritten"):
        returned(source, "link.csv")
    with pytest.raises(InputError, match="row 2 has a text of more than 32,767"):
        returned(source, "out.xlsx")
    with pytest.raises(InputError, match="1 documents, but there are 0 predictions"):
        write_sheet(tmp_path / "out.csv", RowStream(source, labelled=False), [], TAXONOMY)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "link.csv"]
