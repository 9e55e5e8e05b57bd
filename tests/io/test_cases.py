"""Files in the shapes that people's sheets and other tools have, each of which was once misread or refused."""

import json

import pytest

from htc_gym import InputError, Taxonomy
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.options import ReadOptions
from htc_gym.io.taxonomies import read_taxonomy
from tests.helpers import succeed
from tests.io.reading import CASES, labels_by_text, to_predict

SHOP = [
    *("Bags", "Bags > Packs", "Bags > Totes"),
    *("Hats", "Hats > Beanies", "Hats > Caps"),
    *("Shoes", "Shoes > Boots", "Shoes > Sandals"),
]
CODES = ["01.10", "01.11", "01.20", "02.10", "03.00", "10.10"]
URIS = [f"http://example.org/voc/p{number}" for number in range(3)]
BOTH = "box parts and apple river daily good"


def read(name, taxonomy=None, **options):
    return read_corpus(CASES / name, taxonomy, options=ReadOptions(**options))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ["acrosshead.xlsx", "h_parentcat.csv", "h_itemname.csv", "parentid.csv"]),
        *((name, {}) for name in ["onesemi.csv", "strayq.tsv", "codebook.xlsx", "months.xlsx", "total.xlsx"]),
        ("filldown.csv", {"fill_down": True}),
    ],
)
def test_sixty_products_however_they_are_kept(name, options):
    corpus = read(name, **options)
    assert (len(corpus), corpus.unlabelled, corpus.taxonomy.labels) == (60, 0, SHOP)
    assert labels_by_text(corpus)["Hike ankle mud for light new red toe canvas"] == ["Shoes > Boots"]


@pytest.mark.parametrize(
    ("name", "documents", "labels", "depth"),
    [("base.csv", 120, 9, 2), ("h_sub123.csv", 60, 15, 3), ("gtnum.csv", 60, 9, 2)],
)
def test_paths(name, documents, labels, depth):
    corpus = read(name)
    assert (len(corpus), len(corpus.taxonomy), corpus.taxonomy.depth) == (documents, labels, depth)


@pytest.mark.parametrize(
    ("name", "labels"),
    [("fmtesc.xlsx", CODES), ("fmtpad.xlsx", CODES), ("pandasfloat.csv", ["1", "1 > 11", "2", "3", "3 > 31"])],
)
def test_numbers_as_people_see_them(name, labels):
    assert read(name).taxonomy.labels == labels


@pytest.mark.parametrize(
    ("name", "options", "count", "both"),
    [
        ("multihot.csv", {}, 3, ["0", "1"]),
        ("multihot.jsonl", {}, 3, ["0", "1"]),
        ("column-per-label.csv", {}, 3, ["fruit", "water"]),
        ("column-per-label.csv", {"label_column": ["fruit", "water", "rock"]}, 3, ["fruit", "water"]),
        ("spacy-cats.jsonl", {}, 3, ["fruit", "water"]),
        ("labelstudio-choices.csv", {}, 3, ["fruit", "water"]),
        ("labelstudio-taxonomy.csv", {}, 5, ["Food > Fruit", "Land > Water"]),
        ("annif.tsv", {}, 3, URIS[:2]),
    ],
)
def test_other_tools_files(name, options, count, both):
    corpus = read(name, **options)
    assert (len(corpus), len(corpus.taxonomy), labels_by_text(corpus)[BOTH]) == (48, count, both)


def test_a_vocabulary_names_annifs_subjects_and_is_no_corpus():
    corpus = read("annif.tsv", Taxonomy([("", uri) for uri in URIS], dict(zip(URIS, "abc", strict=True))))
    assert (corpus.taxonomy.names, labels_by_text(corpus)[BOTH]) == (["a", "b", "c"], URIS[:2])
    with pytest.raises(Ambiguous, match="looks like a taxonomy"):
        read("annif-vocabulary.tsv")


@pytest.mark.parametrize("name", ["xmc-header.svm", "zero-based.svm"])
def test_svmlight_with_a_line_of_counts_or_from_zero(name):
    corpus, other = read(name), read("zero-based.svm")
    assert (len(corpus), corpus.taxonomy.labels, corpus.train.documents.vectors.shape[1]) == (48, ["0", "1", "2"], 18)
    assert corpus.fingerprint == other.fingerprint


def test_slashes_split_on_a_flag_or_by_a_taxonomy():
    paths = [line.split("/") for line in (CASES / "slash-taxonomy.txt").read_text().split()]
    corpus = read("slash-documents.csv", Taxonomy(Taxonomy.from_paths(map(tuple, paths)).edges))
    assert (len(corpus.taxonomy), corpus.taxonomy.depth) == (6, 3)
    assert labels_by_text(corpus) == labels_by_text(read("slash-documents.csv", path_separator="/"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("filldown.csv", "line 12: .* --fill-down"),
        ("uncomputed.xlsx", "line 2: .* no saved values for its formulas"),
        ("slash-documents.csv", "--path-separator '/'"),
    ],
)
def test_what_cannot_be_read_says_how_to_go_on(name, message):
    with pytest.raises(InputError, match=message):
        read(name)


@pytest.mark.parametrize(
    ("name", "report"),
    [
        ("total.xlsx", "left out 2 row(s) that are not documents, from line 62: 'Grand Total', 'Exported on"),
        ("codebook.xlsx", "left out 1 sheet(s): 'Codebook'"),
        ("h_itemname.csv", "text from 'Item', labels from 'Category'. Not used: 'Comment'"),
    ],
)
def test_what_is_left_out_is_reported(name, report, caplog):
    caplog.set_level("INFO")
    read(name)
    assert report in caplog.text


@pytest.mark.parametrize("name", ["emoji.csv", "symbols.csv"])
def test_an_emoji_or_a_sign_decides_the_label(name, tmp_path):
    succeed("train", CASES / name, "--out", tmp_path, "--set", "rl_epochs=1")
    assert json.loads(succeed("evaluate", tmp_path, "--json").stdout)["exact_match"] == 1


def test_input_to_predict():
    assert to_predict(CASES / "pred_nohead3.csv") == [
        ("p0", "Winter boots"),
        ("p1", "Leather tote"),
        ("p2", "Cotton cap"),
    ]
    assert [text for _, text in to_predict(CASES / "pred_title.csv")] == lines_of("pred_title.csv")[3:]
    assert [text for _, text in to_predict(CASES / "pred_tabs.txt")] == lines_of("pred_tabs.txt")
    with pytest.raises(InputError, match="line 3: the record has no 'text'"):
        to_predict(CASES / "pred_latekey.jsonl")


def lines_of(name):
    return (CASES / name).read_text().splitlines()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "taxonomy", "options", "expected"),
    [
        ("2022_NAICS_Index_File.xlsx", "naics", {}, (20373, 25, 2125)),
        ("job-titles.csv.gz", "jobs", {}, (15463, 0, 3561)),
        ("job-titles.csv.gz", None, {}, (15463, 0, 1377)),
        ("cellcycle_FUN.valid.arff.gz", None, {}, (848, 0, 499)),
        ("food-recalls.csv.gz", None, {"label_column": "hazard-category"}, (565, 0, 9)),
    ],
)
def test_real_files(real_data, name, taxonomy, options, expected):
    given = taxonomy and read_taxonomy(real_data / taxonomy / "taxonomy.tsv")
    corpus = read_corpus(real_data / "formats" / name, given, options=ReadOptions(**options))
    assert (len(corpus), corpus.unlabelled, len(corpus.taxonomy)) == expected


@pytest.mark.parametrize("name", ["food-recalls.csv.gz", "harmonized-system.csv", "stw-en.tsv"])
def test_real_files_that_must_not_be_read_on_a_guess(real_data, name):
    with pytest.raises(Ambiguous):
        read_corpus(real_data / "formats" / name)


def test_a_thesaurus_is_no_corpus(real_data):
    with pytest.raises(InputError, match="no labels"):
        read_corpus(real_data / "formats" / "UAT.rdf.gz")
