import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.filters import SortCondition, SortState
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

from htc_gym.io.documents.stream import read_rows
from htc_gym.utils.errors import InputError
from tests.io.export.libreoffice import LibreOffice
from tests.io.export.test_returned_sheet import BOOTS, NONE, TITLES, returned, values_of

ROWS = [["id", "text", "price"], [1, "mud boots", 30], [2, "a tote", 10], [3, "more mud", 20]]
ADDED = [TITLES, BOOTS, NONE, BOOTS]
SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    return LibreOffice(tmp_path_factory.mktemp("profile"))


def sheet_of(rows=ROWS, **cells):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    for place, value in cells.items():
        sheet[place] = value
    return sheet


def saved(sheet, folder):
    sheet.parent.save(folder / "in.xlsx")
    return folder / "in.xlsx"


def back(sheet, folder):
    return openpyxl.load_workbook(returned(saved(sheet, folder), "out.xlsx")).active


def parts_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def rewritten(path, changes):
    """Replace patterns in parts of a workbook, to give it what only other programs write."""
    parts = parts_of(path)
    for name, pattern, replacement in changes:
        parts[name], count = re.subn(pattern, replacement, parts.get(name, ""))
        assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def names_of(table):
    return [column.name for column in table.tableColumns]


@pytest.mark.slow
@pytest.mark.parametrize("sortable", ["filter", "narrow filter", "table", "narrow table"])
@pytest.mark.parametrize("has_values", [False, True], ids=["from a script", "from LibreOffice"])
def test_sorting_in_libreoffice_keeps_rows_with_their_labels_and_formulas(office, tmp_path, sortable, has_values):
    sheet = sheet_of(D1="double", D2="=C2*2", D3="=C3*2", D4="=C4*2")
    area = "A1:C4" if "narrow" in sortable else "A1:D4"
    if "table" in sortable:
        sheet.add_table(Table(displayName="Orders", ref=area))
    else:
        sheet.auto_filter.ref = area
    source = office.saved_again(saved(sheet, tmp_path)) if has_values else saved(sheet, tmp_path)

    out = office.sorted_downwards(returned(source, "out.xlsx"), column=2)
    assert values_of(openpyxl.load_workbook(out, data_only=True).active) == [
        ["id", "text", "price", "double", *TITLES],
        ["1", "mud boots", "30", "60", *BOOTS],
        ["3", "more mud", "20", "40", *BOOTS],
        ["2", "a tote", "10", "20", *NONE],
    ]
    assert openpyxl.load_workbook(out).active["D3"].value == "=C3*2"


def test_libreoffice_shows_what_we_add_as_text(office, tmp_path):
    out = office.saved_again(returned(saved(sheet_of(B2="a peg", B3="=so it goes"), tmp_path), "out.xlsx"))
    sheet = openpyxl.load_workbook(out).active
    assert [(cell.value, cell.data_type) for cell in (sheet["D2"], sheet["B3"])] == [
        ("=Tents", "s"),
        ("=so it goes", "s"),
    ]


def test_formulas_keep_their_saved_values(tmp_path):
    source = rewritten(
        saved(sheet_of(D1="label", D2="x", D3="x", D4="x", E2="x", F2="x", F3="x"), tmp_path),
        [
            (SHEET, r'<c r="B2".*?</c>', '<c r="B2" t="str"><f>"mud "&amp;A2</f><v>mud 1</v></c>'),
            (SHEET, r'<c r="D2".*?</c>', '<c r="D2" t="str"><f t="shared" ref="D2:D4" si="0">T(B2)</f><v>s</v></c>'),
            (SHEET, r'<c r="(D[34])".*?</c>', r'<c r="\1" t="str"><f t="shared" si="0"/><v>t</v></c>'),
            (SHEET, r'<c r="E2".*?</c>', '<c r="E2"><f t="array" ref="E2:E3">C2:C3</f><v>30</v></c>'),
            (SHEET, r'<c r="(F[23])".*?</c>', r'<c r="\1" t="str"><f>blank</f><v></v></c>'),
        ],
    )
    out = returned(source, "out.xlsx")
    sheet = openpyxl.load_workbook(out).active
    assert [sheet[place].value for place in ("B2", "D3", "F2", "G1")] == ['="mud "&A2', "=T(B3)", "=blank", TITLES[0]]
    assert sheet["E2"].value.ref == "E2:E3"
    assert pd.read_excel(out).iloc[0].tolist()[:5] == [1, "mud 1", 30, "s", 30]
    rows = read_rows(out)
    assert (rows.documents.texts, rows.labels) == (["mud 1", "a tote", "more mud"], [["s"], ["t"], ["t"]])


@pytest.mark.parametrize("formula", ["=C2", "=1+1", "=sum(c2:c3)", "=price * 2", '="a b"', "=Orders[price]", "=-c2"])
def test_a_formula_with_no_saved_value_stays_one(tmp_path, formula):
    cell = back(sheet_of(C4=formula), tmp_path)["C4"]
    assert (cell.value, cell.data_type) == (formula, "f")


def test_every_other_part_is_copied_and_extensions_stay(tmp_path):
    sheet = sheet_of()
    chart = BarChart()
    chart.add_data(Reference(sheet, 3, 1, 3, 4))
    sheet.add_chart(chart, "K2")
    sheet.parent.create_sheet("Notes")["A1"] = "=Sheet!C2"
    extension = '<extLst><ext uri="u" xmlns:x14="urn:x14"><x14:rule say="a&#10;b">c&#13;d</x14:rule></ext></extLst>'
    start = '<worksheet xmlns:mc="urn:mc" xmlns:unused="urn:unused" mc:Ignorable="unused" '
    source = rewritten(
        saved(sheet, tmp_path), [(SHEET, "</worksheet>", extension + "</worksheet>"), (SHEET, "<worksheet ", start)]
    )
    before = parts_of(source)
    after = parts_of(returned(source, "out.xlsx"))
    assert list(after) == list(before)
    changed = {name for name in before if after[name] != before[name]}
    assert changed <= {SHEET, "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "[Content_Types].xml"}
    assert extension in after[SHEET]
    assert start in after[SHEET]


@pytest.mark.parametrize(
    "changes",
    [
        [(SHEET, r' r="\w+"', "")],
        [(SHEET, r"<(/?)(?=\w)", r"<\1x:"), (SHEET, "xmlns=", "xmlns:x=")],
        [(SHEET, r'(<row r="(\d)".*?)</row>', r'\1<c r="E\2" s="0"/><c r="Z\2" s="0"/></row>')],
        [(SHEET, "<sheetData>", '<cols><col min="4" max="16384" hidden="1"/></cols><sheetData>')],
    ],
    ids=["no places", "a prefix", "empty cells", "hidden columns"],
)
def test_other_programs_ways_of_writing_a_sheet(tmp_path, changes):
    out = returned(rewritten(saved(sheet_of(), tmp_path), changes), "out.xlsx")
    sheet = openpyxl.load_workbook(out).active
    assert [row[3:9] for row in values_of(sheet)] == ADDED
    assert not sheet.column_dimensions["D"].hidden
    assert pd.read_excel(out)["needs_review"].tolist() == ["no", "yes", "no"]


def test_a_blank_document_gains_a_row(tmp_path):
    sheet = back(sheet_of([["text"], ["mud"]], A4="more mud"), tmp_path)
    assert values_of(sheet) == [["text", *TITLES], ["mud", *BOOTS], ["", *NONE], ["more mud", *BOOTS]]


def test_macros_are_left_out_so_that_excel_opens_the_copy(tmp_path):
    link = '<Relationship Id="m" Type="http://schemas.microsoft.com/office/2006/relationships/vbaProject" Target="v"/>'
    source = rewritten(
        saved(sheet_of(), tmp_path),
        [
            ("xl/vbaProject.bin", "^", "code"),
            ("xl/_rels/workbook.xml.rels", "</Relationships>", link + "</Relationships>"),
            ("[Content_Types].xml", r"[\w.-]+sheet\.main\+xml", "vnd.ms-excel.sheet.macroEnabled.main+xml"),
        ],
    )
    assert not re.search("vbaProject|macroEnabled", str(parts_of(returned(source, "out.xlsx"))))


def test_each_joined_sheets_filter_takes_in_the_new_columns(tmp_path, caplog):
    may = sheet_of()
    june = may.parent.copy_worksheet(may)
    june.title = "It's June"
    june.insert_rows(1)
    may.auto_filter.ref = "A1:C1"
    june.auto_filter.ref = "A2:C5"
    june.auto_filter.sortState = SortState(ref="A3:C5", sortCondition=[SortCondition(ref="C3:C5")])
    may.defined_names.add(DefinedName("prices", attr_text="Sheet!$C$2:$C$4"))
    out = returned(saved(may, tmp_path), "out.xlsx")

    may, june = openpyxl.load_workbook(out)
    assert (may.auto_filter.ref, june.auto_filter.ref, june.auto_filter.sortState.ref) == ("A1:I1", "A2:I5", "A3:I5")
    assert set(re.findall(r">([^<]+)</definedName>", parts_of(out)["xl/workbook.xml"])) == {
        "Sheet!$C$2:$C$4",
        "'Sheet'!$A$1:$I$1",
        "'It''s June'!$A$2:$I$5",
    }
    assert not caplog.messages


def test_a_table_gains_columns_and_keeps_its_totals_row(tmp_path):
    sheet = sheet_of([["Orders", *[None] * 5, "May"], *ROWS, [None, "all of the above", "=SUBTOTAL(109,C3:C5)"]])
    table = Table(displayName="Orders", ref="A2:C6", totalsRowCount=1)
    sheet.add_table(table)
    source = rewritten(saved(sheet, tmp_path), [("xl/tables/table1.xml", 'Filter ref="A2:C6', 'Filter ref="A2:C5')])

    once = returned(source, "once.xlsx")
    sheet = openpyxl.load_workbook(once).active
    table = sheet.tables["Orders"]
    assert (table.ref, table.autoFilter.ref, names_of(table)) == ("A2:I6", "A2:I5", ROWS[0] + TITLES)
    assert [row[3:] for row in values_of(sheet)[1:]] == [*ADDED, [""] * 6]

    sheet = openpyxl.load_workbook(returned(once, "twice.xlsx")).active
    table = sheet.tables["Orders"]
    assert names_of(table) == values_of(sheet)[1] == ROWS[0] + TITLES + [f"{title}_2" for title in TITLES]
    assert [column.id for column in table.tableColumns] == list(range(1, 16))


def test_a_table_takes_in_the_columns_between_it_and_the_new_ones(tmp_path, caplog):
    sheet = sheet_of(D1=2024, E3="a remark with no title")
    sheet.add_table(Table(displayName="Orders", ref="A1:C4"))
    sheet = back(sheet, tmp_path)
    table = sheet.tables["Orders"]
    assert names_of(table) == [cell.value for cell in sheet[1]] == [*ROWS[0], "2024", "Column E", *TITLES]
    assert (table.ref, sheet["E3"].value) == ("A1:K4", "a remark with no title")
    assert "also sorts the cells between A1:C4" in caplog.text


def test_tables_above_each_other_all_gain_the_columns(tmp_path):
    sheet = sheet_of([*ROWS, [], *ROWS])
    sheet.add_table(Table(displayName="May", ref="A1:C4"))
    sheet.add_table(Table(displayName="June", ref="A6:C9"))
    sheet = back(sheet, tmp_path)
    assert dict(sheet.tables.items()) == {"May": "A1:I4", "June": "A6:I9"}
    assert [row[3:] for row in values_of(sheet)] == [*ADDED, [""] * 6, *ADDED]


@pytest.mark.parametrize("area", ["A1:A3", "F1:F3"])
@pytest.mark.parametrize("is_table", [False, True])
def test_a_list_beside_the_documents_never_sorts_their_labels(tmp_path, area, is_table):
    sheet = sheet_of([[None, None, *row] for row in ROWS], A1="size", A2="S", A3="M", F1="colour", F2="red", F3="tan")
    if is_table:
        sheet.add_table(Table(displayName="Codes", ref=area))
    else:
        sheet.auto_filter.ref = area
    sheet = back(sheet, tmp_path)
    assert (sheet.tables["Codes"] if is_table else sheet.auto_filter).ref == area
    assert [row[6:] for row in values_of(sheet)] == ADDED


@pytest.mark.parametrize("obstacle", ["table", "merged", "array", "title twice", "formula title", "query"])
def test_a_table_that_cannot_be_widened_loses_its_buttons(tmp_path, caplog, obstacle):
    sheet = sheet_of(D1={"title twice": "Price", "formula title": "=A1"}.get(obstacle, "size"), D2="S")
    sheet.add_table(Table(displayName="Orders", ref="A1:C4", tableType="queryTable" if obstacle == "query" else None))
    if obstacle == "table":
        sheet.add_table(Table(displayName="Sizes", ref="D1:D2"))
    elif obstacle == "merged":
        sheet.merge_cells("D2:D3")
    elif obstacle == "array":
        sheet["D2"] = ArrayFormula("D2:D4", "=C2:C4*2")
    sheet = back(sheet, tmp_path)
    assert (sheet.tables["Orders"].ref, sheet.tables["Orders"].autoFilter) == ("A1:C4", None)
    assert [row[4:] for row in values_of(sheet)] == ADDED
    assert "cannot take in the new columns" in caplog.text


def test_a_filter_never_overlaps_a_table(tmp_path, caplog):
    sheet = sheet_of(E1="size", E2="S")
    sheet.auto_filter.ref = "A1:C4"
    sheet.add_table(Table(displayName="Sizes", ref="E1:E2"))
    sheet = back(sheet, tmp_path)
    assert (sheet.auto_filter.ref, sheet.tables["Sizes"].ref) == (None, "E1:E2")
    assert "cannot take in the new columns" in caplog.text


@pytest.mark.parametrize(
    ("start", "cause"), [("<oops", "not well-formed"), ('<!DOCTYPE t [<!ENTITY e "x">]>', "declares the XML entity")]
)
def test_a_damaged_table_is_bad_input(tmp_path, start, cause):
    sheet = sheet_of()
    sheet.add_table(Table(displayName="Orders", ref="A1:C4"))
    with pytest.raises(InputError, match=f"not a readable xlsx workbook.*{cause}"):
        returned(rewritten(saved(sheet, tmp_path), [("xl/tables/table1.xml", "^", start)]), "out.xlsx")


def test_a_sheet_with_no_room_on_its_right_is_refused(tmp_path):
    with pytest.raises(InputError, match="16,384 columns"):
        back(sheet_of(XFD2="far"), tmp_path)


@pytest.mark.parametrize("rows", ['<row r="1048577"/>', "<row />" * 2**20], ids=["far down", "many"])
def test_too_many_rows_are_refused_and_not_dropped(tmp_path, rows):
    source = rewritten(saved(sheet_of(), tmp_path), [(SHEET, "</sheetData>", rows + "</sheetData>")])
    with pytest.raises(InputError, match="more than 1,048,576 rows"):
        read_rows(source, labelled=False)
