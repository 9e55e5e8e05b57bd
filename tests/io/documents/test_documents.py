import csv
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym import InputError, Taxonomy
from htc_gym.io.documents.corpus_files import read_corpus
from tests.io.samples import DOCUMENTS, LABELS, TEXTS, read, save, workbook


def labels_of(folder, cells, taxonomy=None, **options):
    table = io.StringIO()
    csv.writer(table).writerows([["text", "labels"], *(["a text", cell] for cell in cells)])
    return read(folder, "a.csv", table.getvalue(), taxonomy, **options)[1]


@pytest.mark.parametrize("name", DOCUMENTS)
def test_every_format_gives_the_same_corpus(tmp_path, name):
    assert read(tmp_path, name, DOCUMENTS[name]) == (TEXTS, LABELS)


def test_a_zip_of_one_file_is_that_file(tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("export/a.csv", DOCUMENTS["plain.csv"])
    assert read(tmp_path, "archive.zip", content.getvalue()) == (TEXTS, LABELS)


@given(
    st.lists(st.text(st.sampled_from('ab \t",;|\n\u00e9'), max_size=12).map(str.strip), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_survives_any_dialect(tmp_path, texts, delimiter, encoding, quoting):
    rows = [
        ["R\u00e9sum\u00e9 des tickets re\u00e7us \u00e0 la r\u00e9ception cet \u00e9t\u00e9"],
        [],
        ["TEXT", " Label"],
        *([text, "A > B"] for text in texts),
        ["", ""],
    ]
    csv.writer(table := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read(tmp_path, "a.csv", table.getvalue().encode(encoding)) == (texts, [["A > B"]] * len(texts))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Shoes > Other", "Bags > Other"], None),
        (["Gun/Rifle Ranges", "Food, Drink", "Toys"], None),
        (["Food, Drink > Tea", "Food, Drink > Wine, Beer", "Food > Tea"], None),
        (["Age>60", "Age>30", ">50K"], None),
        (["01", "1.10", "1.1", "NA", "None", "1"], None),
        (["A > B | C", "Food, Drink|Food"], [["A > B", "C"], ["Food", "Food, Drink"]]),
        (["A > B; C > D", "C"], [["A > B", "C > D"], ["C"]]),
        (["A  >  B ", "A>C", "A >\u00a0D > "], [["A > B"], ["A > C"], ["A > D"]]),
        (["['a, b' 'c']", '["1.10", 2.50]', "[]"], [["a, b", "c"], ["1.10", "2.50"], []]),
    ],
)
def test_labels_are_split_only_on_evidence(tmp_path, cells, expected):
    assert labels_of(tmp_path, cells) == (expected or [[cell] for cell in cells])


@pytest.mark.parametrize(
    ("cells", "flag", "mark", "split"),
    [
        (["Food, Drink", "Food", "Drink"], "label", ",", ["Drink", "Food"]),
        (["Gun/Rifle", "Gun/Bow"], "path", "/", ["Gun > Rifle"]),
    ],
)
def test_what_could_be_either_is_an_error_that_a_flag_settles(tmp_path, cells, flag, mark, split):
    with pytest.raises(InputError, match=f"--{flag}-separator none"):
        labels_of(tmp_path, cells)
    assert labels_of(tmp_path, cells, **{f"{flag}_separator": mark})[0] == split
    assert labels_of(tmp_path, cells, **{f"{flag}_separator": "none"})[0] == cells[:1]


def test_a_taxonomy_says_where_names_end(tmp_path):
    taxonomy = Taxonomy([("", "f"), ("f", "b"), ("f", "g")], {"f": "Food", "b": "Beer, Wine", "g": "Gun/Rifle"})
    cells = ["Beer, Wine, Food", "Food/Beer, Wine", "Gun/Rifle", "Food > g", "b g"]
    assert labels_of(tmp_path, cells, taxonomy) == [["f", "b"], ["b"], ["g"], ["g"], ["b", "g"]]


def test_a_label_outside_the_taxonomy_is_named_or_skipped_and_counted(tmp_path, caplog):
    taxonomy = Taxonomy([("", "Shoes"), ("", "Bags")])
    with pytest.raises(
        InputError, match=r"a\.csv, line 3: unknown label 'Shoos'.*Did you mean 'Shoes'.*--skip-unknown"
    ):
        labels_of(tmp_path, ["Bags", "Shoos", "Hats|Bags"], taxonomy)
    assert labels_of(tmp_path, ["Bags", "Shoos", "Hats|Bags"], taxonomy, skip_unknown_labels=True) == [["Bags"]]
    assert "skipped 2 row(s)" in caplog.text


def test_numbered_columns_are_levels_unless_they_share_their_labels(tmp_path):
    assert read(tmp_path, "a.csv", "text,tag1,tag2\nx,a,b\ny,b,a\n")[1] == [["a", "b"]] * 2
    assert read(tmp_path, "a.csv", "text,cat1,cat2\nx,a,Age > 60\ny,b,\n")[1] == [["a > Age > 60"], ["b"]]
    with pytest.raises(InputError, match="line 2: the label 'c' has an empty level above it"):
        read(tmp_path, "a.csv", "text,l1,l2,l3\nx,a,,c\n")


def test_a_first_row_whose_label_sounds_like_a_column_is_not_lost(tmp_path):
    assert read(tmp_path, "a.csv", "how do I lace these boots,question\nthe zip broke at once,fault\n")[1] == [
        ["question"],
        ["fault"],
    ]


def test_flags_name_the_columns(tmp_path):
    content = "p,q,r,s\nhead,body,top,low\n"
    assert read(tmp_path, "a.csv", content, text_column=["P", "2"], level_column=["r", "s"]) == (
        ["head\nbody"],
        [["top > low"]],
    )
    with pytest.raises(InputError, match="--text-column names 'z', but its columns are 'p', 'q'"):
        read(tmp_path, "a.csv", content, text_column="z", label_column="r")


def test_a_sheets_cells_are_read_as_it_shows_them(tmp_path):
    rows = [["text", "l1", "l2"], ["=1+1", "NA", 1.1], [12, None, 1], ["x", 3, None]]
    content = workbook(rows, merge="B2:B3", formats={"C2": "0.00", "C3": "00"})
    assert read(tmp_path, "a.xlsx", content) == (["=1+1", "12", "x"], [["NA > 1.10"], ["NA > 01"], ["3"]])


def test_hiagms_folder_loads_as_it_is(tmp_path):
    for name in ("rcv1_train.json", "rcv1_val.json", "rcv1_test.json", "._rcv1_train.json"):
        save(tmp_path, name, '{"token": ["a"], "label": ["y"]}')
    save(tmp_path, "rcv1.taxonomy", "Root\tx\tz\nx\ty\n")
    corpus = read_corpus(tmp_path)
    assert (corpus.taxonomy.labels, len(corpus.dev), len(corpus)) == (["x", "z", "y"], 1, 3)


@pytest.mark.parametrize(
    ("name", "documents"),
    [("hiagm-rcv1-sample.json", 10), ("lyrl2004_tokens_train.sample.dat", 2), ("rcv1-v2.topics.sample.qrels", 2)],
)
def test_real_documents(real_data, name, documents):
    assert len(read_corpus(real_data / "formats" / name)) == documents
