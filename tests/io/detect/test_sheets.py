"""Tables as people keep them."""

import re

import pytest

from htc_gym import InputError, Taxonomy
from htc_gym.io.documents import stream as documents
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.tables.excel import displayed_number
from tests.io.reading import EXPECTED, ROWS, book, labelled, labels_by_text, table, to_predict
from tests.io.samples import save
from tests.io.test_damage import rezipped

HEADER = ["Text", "Category", "Subcategory"]
JOINED = [(text, f"{top} > {low}") for text, top, low in ROWS]


@pytest.mark.parametrize(
    "titles",
    [
        "Parent Category,Category",
        "Main category,Sub category",
        "masterCategory,subCategory",
        "Category,Category 2",
        "Category,Category.1",
        "Category,Category",
        "Category,",
        "Category 1,Subcategory 1",
        "Category Level 1,Category Level 2",
        "L1 Category,L2 Category",
        "First level,Second level",
        "coarse_label,fine_label",
        "label_coarse,label_fine",
        "Department,Category",
        "Category,Type",
        "Product,Sub-product",
        "Segment,Family",
        "Kategorie,Unterkategorie",
    ],
)
def test_level_columns_under_their_usual_names(tmp_path, titles):
    assert labelled(tmp_path, "a.csv", f"Text,{titles}\n" + table(ROWS)) == EXPECTED


def test_a_column_that_does_not_nest_is_no_level(tmp_path):
    rows = [(text, low, ["North", "South", "East"][number % 3]) for number, (text, _, low) in enumerate(ROWS * 2)]
    for title in ("Division", ""):
        found = labelled(tmp_path, "a.csv", table([["Text", "Category", title], *rows]))
        assert found == {text: [low] for text, _, low in ROWS}


def test_a_column_called_label_is_all_that_is_wanted(tmp_path, caplog):
    caplog.set_level("INFO")
    assert labelled(tmp_path, "a.csv", table([["Text", "Shelf", "label"], *ROWS])) == {row[0]: [row[2]] for row in ROWS}
    assert "Not used: 'Shelf'" in caplog.text


def test_a_flat_taxonomy_picks_its_level(tmp_path):
    taxonomy = Taxonomy(("", low) for _, _, low in ROWS)
    found = labelled(tmp_path, "a.csv", table([["Text", "Parent Category", "Category"], *ROWS]), taxonomy)
    assert found == {text: [low] for text, _, low in ROWS}


def test_a_small_file_of_a_folder_is_read_as_its_training_file_is(tmp_path):
    for name, rows in (("train.csv", ROWS[1:]), ("test.csv", ROWS[:1])):
        save(tmp_path, name, table([["Text", "Department", "Category"], *rows]))
    assert labels_by_text(read_corpus(tmp_path)) == EXPECTED


def test_a_label_with_no_parent_is_top_level(tmp_path):
    found = labelled(tmp_path, "a.csv", "text,parent category,category\none,Shoes,Boots\ntwo,,Hats\n")
    assert found == {"one": ["Shoes > Boots"], "two": ["Hats"]}


def test_repeated_columns_that_share_their_labels_are_side_by_side(tmp_path):
    found = labelled(tmp_path, "a.csv", "Summary,Labels,Labels\none,ui,bug\ntwo,bug,ui\nthree,ui,\n")
    assert found == {"one": ["bug", "ui"], "two": ["bug", "ui"], "three": ["ui"]}


@pytest.mark.parametrize("second_row", [[None, "Main", "Detail"], [None, "Level 1", "Level 2"]])
@pytest.mark.parametrize("merged", [["B1:C1"], ["B1:C1", "A1:A2"]])
def test_a_header_of_two_rows(tmp_path, second_row, merged):
    assert labelled(tmp_path, "a.xlsx", book(merged, Data=[["Description", "Category"], second_row, *ROWS])) == EXPECTED


def test_filling_down_passes_through_a_section_heading(tmp_path):
    content = "text,l1,l2\n,Shoes,\none,,Boots\ntwo,,\nthree,Bags,\nfour,,Totes\n"
    assert labelled(tmp_path, "a.csv", content, fill_down=True) == {
        "one": ["Shoes > Boots"],
        "two": ["Shoes > Boots"],
        "three": ["Bags"],
        "four": ["Bags > Totes"],
    }


@pytest.mark.parametrize(
    "footer",
    [["Total", None, 60], [None, "Total", "=SUM(C2:C13)"], ["Total", 12], ["Exported on 3 May 2026"], [None, "A note"]],
)
def test_a_footer_is_reported_and_is_no_document(tmp_path, caplog, footer):
    rows = [["Text", "Label", "Price"], *([*row, 5] for row in JOINED), footer]
    assert labelled(tmp_path, "a.xlsx", book(Data=rows)) == EXPECTED
    assert "left out 1 row(s) that are not documents, from line 14" in caplog.text


def test_a_document_that_reads_like_a_footer_stays(tmp_path):
    content = "text,label\nwrong invoice total,\n12.50,Total\n3.20,Total\nTotal,7\nSeven,7\n"
    assert [*labelled(tmp_path, "a.csv", content)] == ["wrong invoice total", "12.50", "3.20", "Total", "Seven"]


def test_like_sheets_are_joined_whatever_their_column_order(tmp_path, caplog):
    content = book(
        Notes=[["Ask Sam about these"]],
        Labels=[HEADER, *([f"things like {low}", top, low] for _, top, low in ROWS[:4])],
        Jan=[HEADER, *ROWS[:6]],
        Feb=[[*HEADER[::-1], "Price"], *([*row[::-1], 3] for row in [*ROWS[6:], ROWS[6]])],
        Mar=[["Text"], ["not yet labelled"]],
        Old=[HEADER, ["an old row", "Hats", "Caps"]],
        hidden=["Old"],
    )
    assert labelled(tmp_path, "a.xlsx", content) == EXPECTED | {"not yet labelled": None}
    assert "left out 3 sheet(s): 'Notes', 'Labels', 'Old'" in caplog.text
    assert len(to_predict(tmp_path / "a.xlsx")) == 14
    assert labelled(tmp_path, "a.xlsx", content, sheet="Old") == {"an old row": ["Hats > Caps"]}


def test_a_codebook_is_known_by_listing_each_label_once(tmp_path):
    codebook = [["id", "label", "description"], *([code, f"label {code}", f"about {code}"] for code in range(40))]
    assert labelled(tmp_path, "a.xlsx", book(Sheet1=codebook, Sheet2=[["Description", "Label"], *JOINED])) == EXPECTED


def test_an_error_in_joined_sheets_names_its_sheet(tmp_path):
    content = book(Jan=[HEADER, *ROWS], Feb=[HEADER, ["a text", None, "Caps"]])
    with pytest.raises(InputError, match="line 2 of the sheet 'Feb'"):
        labelled(tmp_path, "a.xlsx", content)


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (110, "00\\.00", "01.10"),
        (110, '00"."00', "01.10"),
        (1.1, "00.00_ ", "01.10"),
        (1.005, "0.00;[Red]-0.00", "1.01"),
        (-2, "0.0;(0.0)", "(2.0)"),
        (-2, "0.0", "-2.0"),
        (7, '"C"000', "C007"),
        (1234567, "000-000", "1234-567"),
        (1.5, "0.0#", "1.5"),
        (0.25, "0%", "25%"),
        (12345, "#,##0", "12345"),
        (12, '"No. "General', "No. 12"),
        (1.1, "@", "1.1"),
        (1500, "0.00E+00", "1500"),
        (0.1 + 0.2, "General", "0.3"),
    ],
)
def test_number_formats(value, number_format, shown):
    assert displayed_number(value, number_format) == shown


def test_formulas_give_their_saved_values_unless_those_are_stand_ins(tmp_path):
    content = book(Data=[["text", "label", "x"], ["one", "=C2", 4], ["two", "=C3", 4]])

    def saved(value):
        return rezipped(content, lambda sheet: re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, sheet))

    assert labelled(tmp_path, "a.xlsx", saved(4)) == {"one": ["4"], "two": ["4"]}
    with pytest.raises(InputError, match="no saved values"):
        labelled(tmp_path, "a.xlsx", saved(0))
    with pytest.raises(InputError, match="the texts are formulas"):
        labelled(tmp_path, "a.xlsx", book(Data=[["text", "label"], ['=C2&" "&D2', "a"]]))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [(["=B2&C2", "=B3&C3"], "formulas"), (["<b>a</b>", "<b>b</b>"], "markup"), (['{"a": ', '{"b": '], "JSON")],
)
def test_labels_that_are_mostly_syntax_need_a_taxonomy_to_vouch_for_them(tmp_path, cells, kind):
    content = table([["text", "label"], *zip("xy", cells, strict=True)])
    with pytest.raises(InputError, match=f"the labels are mostly {kind}"):
        labelled(tmp_path, "a.csv", content)
    assert len(labelled(tmp_path, "a.csv", content, Taxonomy(("", cell) for cell in cells))) == 2


def test_stray_quotation_marks_do_not_swallow_rows(tmp_path):
    rows = [f"thing {number},{top}" for number, (_, top, _) in enumerate(ROWS)]
    rows[2] = '"' + rows[2]
    rows[6] = rows[6].replace(",", '",')
    with pytest.raises(InputError, match="line 4: a stray quotation mark seems to make one cell of 5 rows"):
        labelled(tmp_path, "a.csv", "\n".join(["text,label", *rows]))
    assert len(labelled(tmp_path, "a.tsv", "\n".join(["text,label", *rows]).replace(",", "\t"))) == 12
    poem = "roses are red, violets are blue,\nsugar is sweet, and so are you,\nyes, you"
    assert poem in labelled(tmp_path, "a.csv", table([["text", "label"], *JOINED, [poem, "Bags"]]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TV>4K", "TV>OLED", "Kids>Age>3"], ["TV > 4K", "TV > OLED", "Kids > Age>3"]),
        (["http://a.org/x/1", "http://a.org/x/2"], ["http://a.org/x/1", "http://a.org/x/2"]),
        (["1.0", "2.0"], ["1.0", "2.0"]),
        (["1.0", "2.0", ""], ["1", "2", None]),
        (["1.0", "1.5", ""], ["1.0", "1.5", None]),
        (["a", "b", "c", "-", "#N/A"], ["a", "b", "c", None, None]),
        (["*", "**", "-"], ["*", "**", "-"]),
    ],
)
def test_label_cells(tmp_path, cells, expected):
    found = labelled(
        tmp_path, "a.csv", table([["text", "label"], *((f"row {at}", cell) for at, cell in enumerate(cells))])
    )
    assert [found[f"row {at}"] for at in range(len(cells))] == [label and [label] for label in expected]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "warm boots\nred, soft tote\n\ncap\n", ["warm boots", "red, soft tote", "", "cap"]),
        ("a.csv", 'text\nred, soft tote\n"a, b"\n', ["red, soft tote", "a, b"]),
        ("a.csv", "New items, May\n\nDescription\nboots\ntote\n", ["boots", "tote"]),
        ("a.csv", "Exported,May 2026\n\nNr,Description\n1,boots\n2,tote\n", ["boots", "tote"]),
        ("a.csv", "Winter boots,Shoes\nLeather tote,Bags\n", ["Winter boots", "Leather tote"]),
        ("a.csv", "Beschreibung;Preis\nStiefel;30\nTasche;20\n", ["Stiefel", "Tasche"]),
        ("a.csv", "id,text\n1,boots\n2,\n3,tote\nTotal,3\n", ["boots", "", "tote", "3"]),
        (
            "a.txt",
            "Shoes\twarm boots for mud\nBags\ta tote for the beach\n",
            ["warm boots for mud", "a tote for the beach"],
        ),
        ("a.txt", "p1\twarm boots\np2\ta tote\n", ["warm boots", "a tote"]),
        ("a.txt", "My export\nid,text\n1,boots\n2,tote\n", ["boots", "tote"]),
        ("a.txt", "boots\nquestion\n\ntote\n", ["boots", "question", "", "tote"]),
        ("a.jsonl", '{"id": 1, "text": "boots"}\n{"id": 2}\n', ["boots", ""]),
    ],
)
def test_predict_gets_one_row_for_each_document(tmp_path, name, content, expected):
    found = to_predict(save(tmp_path, name, content), Taxonomy([("", "Shoes"), ("", "Bags")]))
    assert [text for _, text in found] == expected


def test_a_header_with_no_usual_name_holds_for_later_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "_BATCH", 6)
    rows = [["Satz", "Schuh", "Tasche"], *([text, int(top == "Shoes"), int(top == "Bags")] for text, top, _ in ROWS)]
    stream = documents.RowStream(save(tmp_path, "a.csv", table(rows)))
    assert [row for part in stream for row in part.labels] == [["Schuh"], ["Schuh"], ["Tasche"], ["Tasche"]] * 3


@pytest.mark.parametrize("merged", [["B2:C2"], ["B2:C2", "A2:A3"]])
@pytest.mark.parametrize("titles", [["Main", "Sub"], ["Level 1", "Level 2"]])
def test_a_header_of_two_rows_under_any_merged_title(tmp_path, merged, titles):
    content = book(merged, Data=[["Our stock"], ["Text", "Classification"], [None, *titles], *ROWS])
    assert labelled(tmp_path, "a.xlsx", content) == EXPECTED
    assert [text for _, text in to_predict(tmp_path / "a.xlsx")] == [*EXPECTED]


def test_a_merged_title_over_a_column_for_each_label(tmp_path):
    rows = [[text, int(top == "Shoes"), int(top == "Bags")] for text, top, _ in ROWS]
    content = book(["B1:C1"], Data=[["Text", "Labels"], [None, "Shoes", "Bags"], *rows])
    assert labelled(tmp_path, "a.xlsx", content) == {text: [top] for text, top, _ in ROWS}
