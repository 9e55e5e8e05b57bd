"""A job is exported with each result beside its own row, even if a new reading of its file differs or fails."""

import csv
import io
from types import SimpleNamespace

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym.corpus import Documents
from htc_gym.server.export import export_sheet
from htc_gym.server.places import find_places
from htc_gym.server.store import Store
from htc_gym.utils.errors import InputError
from tests.io.reading import CASES
from tests.server.servers import TAXONOMY

MODEL = SimpleNamespace(text_columns=["text"], taxonomy=TAXONOMY)
NO_HEADER = ["a.csv: text from '1' + '2', with no header"]


@pytest.fixture(params=["readable", "refused"])
def reading(request, monkeypatch):
    def refuse(stream):
        raise InputError("cannot tell which column holds the texts")

    if request.param == "refused":
        monkeypatch.setattr("htc_gym.server.export.layout_of", refuse)


@pytest.fixture
def export(tmp_path, reading):
    """Store a job with exactly these documents, and export it. Each is scored by its position, to tell it by."""

    def exported(name, content, documents, notes=()):
        with Store(tmp_path / "review.sqlite", TAXONOMY) as store:
            ids, texts = map(list, zip(*documents, strict=True))
            read_with = {"options": {}, "remembered": ["text"]}
            job = store.jobs.add(name, content, read_with, list(notes), 0.9, Documents(ids, texts))
            predictions = [{"scores": {"d2": position}, "review": False} for position in range(len(ids))]
            store.jobs.record_triage(store.jobs.get(job), 0, predictions, None)
            store.jobs.finish_triage(store.jobs.get(job))
            return export_sheet(store, store.jobs.get(job), MODEL, None).content

    return exported


def numbered(*texts):
    """None stands for a row that was left out."""
    return [(str(number), text) for number, text in enumerate(texts) if text is not None]


def marks(rows, width):
    """For each row: T for our titles, the position of the result beside it, or a dash."""
    scores = [row[width + 2] if len(row) > width else None for row in rows]
    return "".join({"predicted_scores": "T", None: "-"}.get(score, str(score)) for score in scores)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "documents", "notes", "expected"),
    [
        pytest.param(
            "text,amount\nmud,3\nInvoice created on 3 May,20\na tote,4\nOrder updated: 2 totes are missing,5\n",
            numbered("mud", None, "a tote", None),
            [],
            "T0-1-",
            id="rows like footers",
        ),
        pytest.param(
            "1000,for the beach,Tote Co\n1001,for the mud,Boot Ltd\n1002,for the beach,Tote Co\n",
            [("1000", "for the beach\nTote Co"), ("1001", "for the mud\nBoot Ltd"), ("1002", "for the beach\nTote Co")],
            NO_HEADER,
            "012",
            id="joined columns",
        ),
        pytest.param(
            "Branch;Finding\nNorth yard;Scuffed\nHarbour;Torn, frayed\n",
            numbered("Branch\nFinding", "North yard\nScuffed", "Harbour\nTorn, frayed"),
            NO_HEADER,
            "012",
            id="a header that was a document",
        ),
        pytest.param(
            "order,date,qty\n1000,2024-01-01,0\n1001,2024-01-02,1\n",
            numbered("date", "2024-01-01", "2024-01-02"),
            NO_HEADER,
            "012",
            id="no text",
        ),
        pytest.param(
            "May\n\nshop,text,sum\nA,mud,1\nTotal,,2\n\nB,,3\nshop,text,sum\nB,mud,1\nB,mud,1\nTotal,,5\n",
            numbered("mud", None, "", "mud", "mud", None),
            [],
            "--T0--1-23-",
            id="copies and blanks",
        ),
        pytest.param(
            "id,text,sum\n1,mud,1\nTotal,,1\nTotal,,1\n2,,3\n3,mud,1\n",
            [("1", "mud"), ("2", ""), ("3", "mud")],
            [],
            "T0--12",
            id="an id that is a total's number",
        ),
        pytest.param("May\ntext\n\ntext\nmud\n", numbered("", "text", "mud"), [], "-T012", id="one column"),
    ],
)
def test_a_delimited_file(export, content, documents, notes, expected):
    delimiter = ";" if ";" in content else ","
    own = list(csv.reader(io.StringIO(content), delimiter=delimiter))
    rows = list(
        csv.reader(io.StringIO(export("a.csv", content.encode(), documents, notes).decode()), delimiter=delimiter)
    )
    assert [row[: len(cells)] for row, cells in zip(rows, own, strict=True)] == own
    assert marks(rows, max(map(len, own))) == expected


def test_the_delimiter_and_the_encoding_are_those_that_give_the_stored_texts(export):
    content = "a,b;грязь\nc,d;сумка\n".encode("koi8-r")
    notes = ["a.csv is not UTF-8: read as cp1251. --encoding names another", *NO_HEADER]
    first, second = (word.encode("koi8-r").decode("cp1251") for word in ("грязь", "сумка"))
    exported = export("a.csv", content, numbered(first, second), notes).decode("utf-8-sig")
    assert exported.splitlines() == [f"a,b;{first};d2;d2;0;no;;model", f"c,d;{second};d2;d2;1;no;;model"]


def test_records_have_a_row_each(export):
    content = b'{"tokens": ["a", "tote"], "n": 1}\n{"n": 2}\n'
    rows = list(csv.reader(export("a.jsonl", content, numbered("a tote", "")).decode("utf-8-sig").splitlines()))
    assert marks(rows, 2) == "T01"


@pytest.mark.parametrize(
    ("notes", "documents", "expected"),
    [
        (["a.xlsx: reading 1 sheet(s): 'Clean'"], numbered("mud", "tote"), ["----", "T01-"]),
        (["a.xlsx: left out 1 sheet(s): 'Raw'. --sheet reads one"], numbered("mud", "tote"), ["----", "T01-"]),
        ([], numbered("mud", "tote", None, "mud", "tote"), ["T01-", "T23-"]),
    ],
)
def test_sheets_with_the_same_texts(export, notes, documents, expected):
    content = workbook(
        Raw=[["text", "sum"], ["mud", 1], ["tote", 2], ["Total", 3]],
        Clean=[["shop", "text"], ["A", "mud"], ["B", "tote"], ["Total"]],
    )
    book = openpyxl.load_workbook(io.BytesIO(export("a.xlsx", content, documents, notes)))
    assert [marks(sheet.values, 2) for sheet in book] == expected


def test_a_workbook_with_footers(export):
    content = (CASES / "total.xlsx").read_bytes()
    own = list(openpyxl.load_workbook(io.BytesIO(content)).active.values)
    texts = [text for _, text, _ in own[1:] if text]
    rows = list(openpyxl.load_workbook(io.BytesIO(export("total.xlsx", content, numbered(*texts)))).active.values)
    assert [row[:3] for row in rows] == own
    assert marks(rows, 3) == "T" + "".join(map(str, range(len(texts)))) + "---"


def test_documents_that_are_not_in_the_file_are_never_put_beside_other_rows(export):
    with pytest.raises(InputError, match=r"a\.csv: cannot tell which rows"):
        export("a.csv", b"id,text\n1,mud\n2,a tote\n", [("1", "mud"), ("2", "a tent")])


@settings(max_examples=100)
@given(st.lists(st.tuples(st.sampled_from(["mud", "a\ntote", "Total"]), st.booleans()), max_size=8), st.booleans())
def test_any_rows_may_have_been_left_out(drawn, has_ids):
    body = [("first", True), *drawn]
    rows = [["id", "text"], *([f"a{number}" if has_ids else "", text] for number, (text, _) in enumerate(body))]
    kept = [number for number, (_, is_kept) in enumerate(body) if is_kept]
    stored = [(rows[number + 1][0] or str(number), body[number][0]) for number in kept]
    (layout,) = find_places({"": list(enumerate(rows, 1))}, stored, has_header=True).values()
    assert (layout.header_line, [each.line for each in layout.documents]) == (1, [number + 2 for number in kept])
