import bz2
import gzip
import lzma

import pytest

from htc_gym import InputError
from htc_gym.io.detect.separators import survey
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.documents.stream import read_rows
from htc_gym.io.options import ReadOptions
from htc_gym.io.taxonomies import read_taxonomy
from tests.helpers import SHOP, shop_rows, write_corpus, write_jsonl

SAMPLES = {
    "a.jsonl": '{"id": 7, "text": "caf\u00e9, \\"au\\" lait", "labels": ["A > B", 1.10]}\n'
    '{"text": "two", "labels": "NA"}\n',
    "a.csv": 'id,text,labels\n7,"caf\u00e9, ""au"" lait",A > B|1.10\n,two,NA\n',
    "a.tsv": 'id\ttext\tlabels\n7\tcaf\u00e9, "au" lait\tA > B|1.10\n\ttwo\tNA\n',
    "a.svm": "A,B 1:0.5 3:2\n 2:1\nC\n",
    "taxonomy.tsv": "parent\tchild\tname\n\tA\tCaf\u00e9\nA\tB\t\n",
}
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old-mac": lambda text: text.replace("\n", "\r").encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no-last-newline": lambda text: text.removesuffix("\n").encode(),
}


def read(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if name == "taxonomy.tsv":
        taxonomy = read_taxonomy(path)
        return taxonomy.edges, taxonomy.names
    rows = read_rows(path)
    rows = rows.split_label_cells(survey([[rows]], ReadOptions(), None)[0])
    documents = rows.documents
    return documents.ids, documents.texts or documents.vectors.toarray().tolist(), rows.labels


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.tsv"])
def test_texts_and_labels_are_kept_as_typed(tmp_path, name):
    assert read(tmp_path, name, SAMPLES[name]) == (
        ["7", "1"],
        ['caf\u00e9, "au" lait', "two"],
        [["A > B", "1.10"], ["NA"]],
    )


def test_svmlight_takes_named_labels_comments_and_rows_with_either_part_missing(tmp_path):
    expected = (["0", "1", "2"], [[0.5, 0, 2], [0, 1, 0], [0, 0, 0]], [["A", "B"], [], ["C"]])
    assert read(tmp_path, "a.svm", SAMPLES["a.svm"]) == expected
    assert read(tmp_path, "a.svm", "# made by hand\nA,B qid:4 3:2 1:.5 # note\n2:1\nC\n") == expected
    assert read(tmp_path, "a.svm", "HP:01,C# 1:1\n")[2] == [["HP:01", "C#"]]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, name, saved_as):
    assert read(tmp_path, name, SAVED_AS[saved_as](SAMPLES[name])) == read(tmp_path, name, SAMPLES[name])


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(tmp_path, suffix, module):
    packed = module.compress(SAMPLES["a.jsonl"].encode())
    assert read(tmp_path, "a.jsonl" + suffix, packed) == read(tmp_path, "a.jsonl", SAMPLES["a.jsonl"])
    with pytest.raises(InputError, match="cannot be read"):
        read(tmp_path, "a.jsonl" + suffix, packed[:-9])


def test_a_spreadsheet_export_with_a_title_semicolons_and_a_line_break(tmp_path):
    content = 'Tickets;;\n;;\n Text ;LABELS;\n"one\ntwo";A;\n;;\n'
    assert read(tmp_path, "a.csv", content) == (["0"], ["one\ntwo"], [["A"]])


def test_a_tab_separated_text_may_start_with_a_quotation_mark(tmp_path):
    assert read(tmp_path, "a.tsv", 'text\tlabels\n"Hi" he said\tA\n')[1] == ['"Hi" he said']


def test_a_misspelt_parent_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'SHOES' have no row.*Did you mean 'shoes'"):
        read(tmp_path, "taxonomy.tsv", "parent,child\n,shoes\nSHOES,boots\n")


def test_plain_text_gives_a_document_for_every_line(tmp_path):
    (tmp_path / "a.txt").write_text("one\n\nthree\n \n")
    assert read_rows(tmp_path / "a.txt", labelled=False).documents.texts == ["one", "", "three"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "labels": []}\n\n{"text"\n', "a.jsonl, line 3: not valid JSON"),
        ("a.jsonl", '{"text": "a"}', "cannot tell which column holds the labels"),
        ("a.jsonl", '{"text": "a", "labels": [{"b": 1}]}', "each label must be a string"),
        ("a.jsonl", "[[1]]", "expected an object"),
        ("a.jsonl", "\n", "holds no documents"),
        ("a.csv", "text,size,colour\na,b,c\n", "--label-column"),
        ("a.csv", "text,labels\na,b\nc,d,e\n", "line 3: 3 cells under 2 columns"),
        ("a.csv", 'text,labels\n"a,b\nc,d\n', "line 2: a quoted cell"),
        ("a.csv", b"PK\3\4\0\0", "not a text file"),
        ("a.csv", "id,text,labels\n1,a,b\nTotal\n", "line 3: the row ends before its 'text' cell"),
        ("a.svm", "A -1:1", "indices start at 1"),
        ("a.svm", "A 1:1\nA 1:x", "line 2: expected index:value"),
        ("a.svm", "A 1:nan", "not a finite"),
        ("a.svm", "A 1:1 1:2", "appears twice"),
        ("a.doc", "", "unknown format"),
        ("taxonomy.tsv", "parent\tchild\na\t\n", "line 2: the child is empty"),
        ("taxonomy.tsv", "parent\tchild\na\tb\nb\ta\n", "taxonomy.tsv: the taxonomy has a cycle"),
    ],
)
def test_bad_input_names_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_text_pairs_reach_the_encoders(tmp_path):
    path = write_jsonl(
        tmp_path / "a.jsonl", [{"text": "a", "text_pair": "b", "labels": []}, {"text": "c", "labels": []}]
    )
    assert read_rows(path).documents.full_texts() == ["a\nb", "c"]


def test_a_folder_with_no_train_file_or_with_two_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs a train file"):
        read_corpus(tmp_path)
    write_corpus(tmp_path, SHOP, train=shop_rows(5))
    (tmp_path / "train.svm").write_text("boots 1:1")
    with pytest.raises(InputError, match=r"both train\.jsonl and train\.svm"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("name", "sizes", "labels", "depth"),
    [
        ("biotools", [13902, 1500, 4000], 259, 6),
        ("rcv1-text", [1600, 200, 506], 103, 4),
        ("nli", [24992, 2490, 5010], 3, 1),
    ],
)
def test_real_corpus_folders(real_data, name, sizes, labels, depth):
    corpus = read_corpus(real_data / name)
    assert [len(corpus.train), len(corpus.dev), len(corpus.test)] == sizes
    assert (len(corpus.taxonomy), corpus.taxonomy.depth) == (labels, depth)
