"""A file is read in the one way that fits, or refused with flags that then read it."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import InputError, Taxonomy
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.documents import stream
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.options import ReadOptions
from htc_gym.utils import limits
from tests.helpers import refuse, succeed
from tests.io.reading import CASES, EXPECTED, ROWS, book, labelled, offered, table, to_predict
from tests.io.samples import save

JOINED = [(text, f"{top} > {low}") for text, top, low in ROWS]
TEXTS = [text for text, _ in JOINED]
NAMES = ["Ann Lee", "Bo Chen", "Cy Dunn", "Di Frost", "Ed Gray", "Flo Hart", "Gus Ito", "Hal Jones"]


def facts(*arguments):
    found = json.loads(succeed("inspect", *arguments, "--json").stdout)
    return found["documents"], found["labels"], found["depth"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readings")
    succeed("train", CASES / "base.csv", "--out", folder / "run", "--agent", "svm")
    return folder / "run"


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("paddle-hashes.tsv", [], (8, 6, 2)),
        ("zh-fullwidth.csv", [], (8, 6, 2)),
        ("zh-semicolon.csv", [], (10, 4, 1)),
        ("zh-levels.csv", [], (8, 6, 2)),
        ("doccano-hash.csv", ["--label-separator", "#"], (8, 2, 1)),
        ("argilla-nested.json", ["--text-column", "fields.text", "--label-column", "responses.label.value"], (8, 2, 1)),
    ],
)
def test_other_tools_signs_and_keys(name, flags, expected):
    assert facts(CASES / name, *flags) == expected
    if flags:
        assert flags in [
            shlex.split(line) for line in refuse("", "inspect", CASES / name).stderr.splitlines()[-20:] if "--" in line
        ]


@pytest.mark.parametrize(("name", "count"), [("like-footers.csv", 4), ("folders", 8)])
def test_predict_answers_every_row(run, name, count):
    assert len(succeed("predict", run, CASES / name).stdout.splitlines()) == count


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("odd-header.csv", "--text-column Finding"),
        ("extra-column.csv", "cannot tell which column holds the texts"),
        ("no-text.csv", "no column holds text"),
        ("header-only.csv", "it holds no documents"),
    ],
)
def test_predict_says_what_it_cannot_tell(run, name, message):
    refuse(message, "predict", run, CASES / name)


def test_a_refusal_shows_the_first_rows_and_flags_to_paste(run, tmp_path):
    rows = [
        ["Who's \x1b[2Jthere", "$(what) was\nsaid"],
        *([name, "an ankle boot"[: 6 + at]] for at, name in enumerate(NAMES)),
    ]
    file = save(tmp_path, "a.csv", table(rows))
    lines = refuse("cannot tell", "predict", run, file, "--header-row", "1").stderr.splitlines()
    assert "Ann Lee" in lines[2]
    assert "\x1b" not in "".join(lines)
    flags = [shlex.split(line) for line in lines if line.startswith("    --")]
    assert ["--text-column", "$(what) was said"] in flags
    assert ["--text-column", "1"] in flags
    for one in flags:
        assert len(succeed("predict", run, file, "--header-row", "1", *one).stdout.splitlines()) == len(NAMES)


@pytest.mark.parametrize(
    "rows",
    [
        [
            ["when", "paid", "sum", "mail"],
            *([f"{day} May 2026", "yes", f"{day}.50 EUR", f"a{day}@b.org"] for day in range(9)),
        ],
        [["order", "status"], *([number, ["shipped", "on hold"][number % 2]] for number in range(9))],
        [["id", "comment"], [1, ""], [2, ""]],
        [["id", "text"], [1, ""], [2, ""]],
        [[10], [20], [30]],
    ],
)
def test_a_table_with_no_text_is_refused(tmp_path, rows):
    with pytest.raises(InputError, match="no column holds text"):
        to_predict(save(tmp_path, "a.csv", table(rows)))


def test_texts_that_repeat_are_not_passed_over_for_peoples_names(tmp_path):
    rows = [
        [
            f"{NAMES[at % 8]} {'xyz'[at % 3]}{'abcde'[at % 5]}",
            ["long haul lorry driver", "head of a primary school"][at % 2],
        ]
        for at in range(60)
    ]
    path = save(tmp_path, "a.csv", table([["Wer", "Beruf"], *rows]))
    assert {"text_column": ["Beruf"]} in offered(lambda: to_predict(path))


@pytest.mark.parametrize(
    ("rows", "flags", "expected"),
    [
        (
            [["title", "plot", "label"], *([NAMES[at], text, label] for at, (text, label) in enumerate(JOINED[:8]))],
            {"text_column": ["plot"], "label_column": ["label"]},
            dict(list(EXPECTED.items())[:8]),
        ),
        (
            [["text", "topic", "category"], *([text, label, "abc"[at % 3]] for at, (text, label) in enumerate(JOINED))],
            {"text_column": ["text"], "label_column": ["topic"]},
            EXPECTED,
        ),
        (
            [["text", "Category", "Shelf"], *ROWS],
            {"text_column": ["text"], "level_column": ["Category", "Shelf"]},
            EXPECTED,
        ),
        (
            [
                ["text", "Product", "Sub-product", "Issue", "Sub-issue"],
                *([*row, "ab"[at % 6 // 3], at % 6] for at, row in enumerate(ROWS)),
            ],
            {"text_column": ["text"], "level_column": ["Product", "Sub-product"]},
            EXPECTED,
        ),
        (
            [["What did you buy from us on that day?", "Art"], *((text, low) for text, _, low in ROWS)],
            {"header_row": ["1"]},
            {text: [low] for text, _, low in ROWS},
        ),
        (
            [["Stand", "Mai"], [], ["Satz", "Art"], *JOINED],
            {"header_row": ["3"]},
            EXPECTED,
        ),
        (
            [["text", "label"], *((text, f"{top}: {low}") for text, top, low in ROWS)],
            {"path_separator": [":"]},
            EXPECTED,
        ),
        (
            [["text", "label"], *((text, f"{top}~{low}") for text, top, low in ROWS)],
            {"path_separator": ["~"]},
            EXPECTED,
        ),
        (
            [["text", "label"], *((text, f"{top}\uff0f{low}") for text, top, low in ROWS)],
            {"path_separator": ["/"]},
            EXPECTED,
        ),
        (
            [["text", "label"], ["x", "TV>4K"], ["y", "TV>8K"]],
            {"path_separator": [">"]},
            {"x": ["TV > 4K"], "y": ["TV > 8K"]},
        ),
        *(
            (
                [["text", "label"], ["x", "a"], ["y", "b"], ["z", f"a{sign}b"]],
                {"label_separator": [flag]},
                {"x": ["a"], "y": ["b"], "z": ["a", "b"]},
            )
            for sign, flag in [("+", "+"), ("\uff0c", ","), ("\u3001", "\u3001")]
        ),
        (
            [["text", "l1", "l2"], ["x", "a", "NA"], ["y", "a", "b"]],
            {"missing_value": ["NA"]},
            {"x": ["a"], "y": ["a > b"]},
        ),
        (
            [["text", "l1", "l2"], ["x", "a", "NA"], ["y", "a", "b"]],
            {"missing_value": [""]},
            {"x": ["a > NA"], "y": ["a > b"]},
        ),
    ],
)
def test_two_readings_are_refused_and_the_right_one_is_on_offer(tmp_path, rows, flags, expected):
    assert flags in offered(lambda: labelled(tmp_path, "a.csv", table(rows)))
    settings = {key: values if len(values) > 1 else values[0] for key, values in flags.items()}
    assert labelled(tmp_path, "a.csv", table(rows), **settings) == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["C#", "C++", "C", "R&D"],
        ["GO:0005575", "GO:0008150", "HP:0000118", "HP:0000119"],
        ["comp.graphics", "comp.windows", "rec.autos", "rec.sport"],
        ["card_arrival", "card_linking", "top_up", "top_down"],
        ["Action", "Adventure", "Action Adventure", "Home & Garden", "Home", "Garden"],
    ],
)
def test_signs_within_names_need_no_flag(tmp_path, labels):
    rows = [(f"row {at}", label) for at, label in enumerate(labels)]
    assert labelled(tmp_path, "a.csv", table([("text", "label"), *rows])) == {text: [label] for text, label in rows}


@pytest.mark.parametrize("word", ["na", "n/a", "NULL", "NA", "None", "-"])
def test_a_stand_in_is_an_empty_level(tmp_path, word):
    rows = [
        ["text", "l1", "l2", "l3"],
        ["x", "a", word, word],
        ["y", "a", "b", word],
        ["z", "c", "d", "e"],
        ["w", word, word, word],
    ]
    assert labelled(tmp_path, "a.csv", table(rows)) == {"x": ["a"], "y": ["a > b"], "z": ["c > d > e"], "w": None}


def test_a_stand_in_with_a_level_below_it_is_a_name(tmp_path):
    rows = [["text", "l1", "l2", "l3"], ["x", "Sales", "NA", "Canada"], ["y", "Sales", "NA", ""]]
    assert labelled(tmp_path, "a.csv", table(rows)) == {"x": ["Sales > NA > Canada"], "y": ["Sales > NA"]}


@pytest.mark.parametrize("sign", ["#", "+", "\uff1b", "\uff5c", "\uff0c", "\u3001"])
def test_a_taxonomy_settles_any_sign(tmp_path, sign):
    taxonomy = Taxonomy([("", "a"), ("", "b\uff0cc")])
    assert labelled(tmp_path, "a.csv", f"text,label\nx,a{sign}b\uff0cc\n", taxonomy) == {"x": ["a", "b\uff0cc"]}


def test_a_label_called_text_does_not_make_its_row_a_header(tmp_path):
    rows = [*JOINED[:3], ("send one to mum please now", "text"), *JOINED[3:], ("tell dad", "text")]
    assert len(labelled(tmp_path, "a.csv", table([[*row, ""] for row in rows[:-1]]))) == len(JOINED) + 1
    assert len(labelled(tmp_path, "a.csv", table(rows))) == len(JOINED) + 2


def test_a_few_remarks_are_not_joined_to_the_titles(tmp_path):
    rows = [[text, "wrong label?" if at == 2 else "", label] for at, (text, label) in enumerate(JOINED)]
    assert labelled(tmp_path, "a.csv", table([["Title", "Comment", "Label"], *rows])) == EXPECTED


def test_in_a_few_rows_a_status_is_not_taken_for_the_labels_because_it_repeats(tmp_path):
    rows = [[text, NAMES[at], ["open", "closed"][at % 2]] for at, text in enumerate(TEXTS[:8])]
    content = table([["text", "Team", "Stand"], *rows])
    assert {"text_column": ["text"], "label_column": ["Team"]} in offered(lambda: labelled(tmp_path, "a.csv", content))


def test_a_first_row_with_no_label_is_no_title(tmp_path):
    rows = [["still to be labelled", ""], *JOINED]
    assert labelled(tmp_path, "a.csv", table(rows)) == EXPECTED | {"still to be labelled": None}
    assert labelled(tmp_path, "a.csv", table([["Our stock"], [], *JOINED])) == EXPECTED


def test_a_total_is_answered_if_it_has_a_text(tmp_path, caplog):
    assert [text for _, text in to_predict(save(tmp_path, "a.csv", "id,text,sum\n1,boots,3\nTotal,,3\n"))] == ["boots"]
    assert [text for _, text in to_predict(save(tmp_path, "a.csv", "text,sum\nboots,3\nTotal,3\n"))] == [
        "boots",
        "Total",
    ]
    assert "line 3: this may be a footer" in caplog.text


def test_training_keeps_a_last_row_that_only_sounds_like_a_footer(tmp_path):
    rows = [["text", "label"], *JOINED, ["Order updated: 2 totes are missing", ""], ["Invoice created on 3 May", "7"]]
    assert list(labelled(tmp_path, "a.csv", table(rows)).values()).count(None) == 1
    assert len(labelled(tmp_path, "a.csv", table(rows))) == len(JOINED) + 2


def test_sheets_whose_columns_differ_are_refused_until_they_are_named(tmp_path):
    sheets = {
        "Jan": [["Text", "Label"], *JOINED[:5]],
        "Feb": [["Text", "Label"], *JOINED[5:7]],
        "Mar": [["Satz", "Label"], *JOINED[7:]],
    }
    path = save(tmp_path, "a.xlsx", book(**sheets))
    for read in (lambda: to_predict(path), lambda: read_corpus(path)):
        assert sorted(reading["sheet"] for reading in offered(read)) == [["Jan", "Feb"], ["Mar"]]
    assert [text for _, text in to_predict(path, sheet=["Jan", "Feb"])] == TEXTS[:7]
    assert labelled(tmp_path, "a.xlsx", book(**sheets), sheet=list(sheets), text_column=["Text", "Satz"]) == EXPECTED


def test_nested_keys_hold_for_later_batches_and_for_predict(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_BATCH", 4)
    records = [
        {"fields": {"body": text}, "responses": [{"value": label}, {"value": "Hats"}]} | ({"late": 1} if at > 5 else {})
        for at, (text, label) in enumerate(JOINED)
    ]
    path = save(tmp_path, "a.jsonl", "\n".join(map(json.dumps, records)))
    flags = {"text_column": ["fields.body"], "label_column": ["responses.0.value"]}
    assert flags in offered(lambda: read_corpus(path))
    parts = list(stream.RowStream(path, ReadOptions(**flags)))
    assert [row for part in parts for row in part.labels] == [[label] for _, label in JOINED]
    assert [text for _, text in to_predict(path, remembered=parts[0].text_columns)] == TEXTS
    with pytest.raises(InputError, match=r"--text-column names 'fields\.text'"):
        to_predict(path, text_column="fields.text")


def test_one_of_several_lists_in_an_object_is_named_like_a_sheet(tmp_path):
    content = json.dumps({"version": 1, "train": JOINED[:9], "test": JOINED[9:]})
    assert offered(lambda: labelled(tmp_path, "a.json", content)) == [{"sheet": ["train"]}, {"sheet": ["test"]}]
    assert labelled(tmp_path, "a.json", content, sheet=["train", "test"]) == EXPECTED
    with pytest.raises(InputError, match="--sheet must name a list"):
        labelled(tmp_path, "a.json", content, sheet="version")


def test_arrays_in_json_may_have_a_header(tmp_path):
    rows = [["Satz", "Art"], *([text, [label]] for text, label in JOINED)]
    assert labelled(tmp_path, "a.json", json.dumps({"range": "A1:B13", "values": rows})) == EXPECTED


def test_a_taxonomy_splits_at_the_signs_that_its_documents_do(tmp_path):
    labels = {line.split("\t")[1] for line in (CASES / "paddle-hashes.tsv").read_text("utf-8").splitlines()}
    taxonomy = save(tmp_path, "label.txt", "\n".join(sorted(labels)))
    assert facts(CASES / "paddle-hashes.tsv", "--taxonomy", taxonomy) == (8, 6, 2)


def test_a_taxonomys_title_with_a_digit_is_no_code(tmp_path):
    taxonomy = save(tmp_path, "a.csv", "isco08,Bezeichnung\n1,Chefs\n11,Oben\n12,Unten\n2,Fahrer\n21,Bus\n")
    assert facts("--taxonomy", taxonomy) == (0, 5, 2)


def test_a_table_of_only_texts_is_said_to_lack_labels(tmp_path):
    with pytest.raises(InputError, match="holds the labels, since none is left"):
        labelled(tmp_path, "a.csv", "id,text\n1,boots\n2,tote\n")


def test_a_column_called_category_may_be_said_to_hold_no_labels(tmp_path):
    taxonomy = Taxonomy([("", "Shoes"), ("", "Bags")])
    found = labelled(tmp_path, "a.csv", "text,category\nboots,web\ntote,shop\n", taxonomy, label_column="none")
    assert found == {"boots": None, "tote": None}


def test_too_many_labels_are_refused_before_they_are_split(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LABELS", 6)
    combinations = [(f"row {a}{b}", f"{a}|{b}") for a in "abc" for b in "xyz"]
    assert len(labelled(tmp_path, "a.csv", table([("text", "label"), *combinations]))) == 9
    with pytest.raises(InputError, match="it has more than 6 labels"):
        labelled(tmp_path, "a.csv", table([("text", "label"), *((text, at) for at, text in enumerate(TEXTS))]))


WORDS = st.sampled_from(
    ["boots", "total", "order", "updated:", "2", "page", "of", "on", "3 May", "exported", "sum", "rows"]
)
COLUMNS = {
    "number": lambda row: str(1000 + row),
    "date": lambda row: f"2026-01-{row + 1:02}",
    "name": lambda row: NAMES[row % 8],
    "label": lambda row: ["Shoes", "Bags"][row % 2],
    "blank": lambda row: "",
}


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(st.lists(WORDS, max_size=5).map(" ".join), min_size=2, max_size=9),
    st.lists(st.sampled_from(list(COLUMNS)), max_size=3),
    st.sampled_from([None, "text", "Description", "Befund"]),
    st.integers(0, 3),
)
def test_predict_gives_every_text_or_offers_flags_that_do(tmp_path, endings, others, title, position):
    texts = [
        f"the thing called {'abcdefghi'[row]} is what was wanted {ending}".strip() for row, ending in enumerate(endings)
    ]
    rows = [[COLUMNS[kind](row) for kind in others] for row in range(len(texts))]
    rows = [[*cells[:position], text, *cells[position:]] for cells, text in zip(rows, texts, strict=True)]
    if title:
        titles = [f"Feld {'XYZ'[at]}" for at in range(len(others))]
        rows.insert(0, [*titles[:position], title, *titles[position:]])
    path = save(tmp_path, "a.csv", table(rows))

    def readings(**flags):
        try:
            return [[text for _, text in to_predict(path, Taxonomy([("", "Shoes"), ("", "Bags")]), **flags)]]
        except Ambiguous as error:
            choices = offered(error)
            assert choices
            return [
                one
                for choice in choices
                for one in readings(
                    **flags, **{key: values if len(values) > 1 else values[0] for key, values in choice.items()}
                )
            ]

    # The unknown title of a lone column cannot be told from a text.
    assert {tuple(texts), (title, *texts) if not others else ()} & set(map(tuple, readings()))


def test_a_fasttext_file_is_recognised_when_most_lines_are_not_labelled_yet(tmp_path):
    unlabelled = [f"some text {number}" for number in range(4)]
    lines = ["__label__Shoes red boots", "__label__Bags a satchel", "__label__Hats a cap", *unlabelled]
    expected = {"red boots": ["Shoes"], "a satchel": ["Bags"], "a cap": ["Hats"]} | dict.fromkeys(unlabelled)
    assert labelled(tmp_path, "a.txt", "\n".join(lines)) == expected
