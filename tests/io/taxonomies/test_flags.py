"""The taxonomy's own flags, and the errors that offer them."""

import contextlib
import json
import shlex

import gymnasium as gym
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htc_gym
from htc_gym import InputError
from htc_gym.cli.inspect import inspect
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.io.taxonomies.options import TaxonomySettings
from htc_gym.utils import limits
from tests.helpers import cli, refuse, shop_rows, succeed, write_jsonl
from tests.io.samples import save, workbook
from tests.io.taxonomies.test_round_trips import as_csv
from tests.io.taxonomies.trees import details, offered_shapes, read, shape, warnings_in

QUICK = ["--encoder", "lsa", "--agent", "flat", "--set", "epochs=1", "--set", "hidden_size=16"]
ROWS = [
    ["Ref", "Wort", "Oben", "Text", "Auch", "Stand"],
    ["shoes", "Schuhe", "", "For feet", "Treter|Latschen", "gut"],
    ["old", "Alt", "shoes", "", "", "weg"],
    ["boots", "Stiefel", "old", "", "", "gut"],
    ["sandals", "Sandalen", "shoes", "", "", "gut"],
    ["outdoor", "Draussen", "", "", "", "gut"],
    ["tents", "Zelte", "outdoor", "", "", "gut"],
]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
SETTINGS = {
    "taxonomy_id_column": "Ref",
    "taxonomy_name_column": "Wort",
    "taxonomy_parent_column": "Oben",
    "taxonomy_description_column": "Text",
    "taxonomy_synonym_column": "Auch",
    "taxonomy_retired_column": "Stand=weg",
}
FLAGS = [f"--{key.replace('_', '-')}={value}" for key, value in SETTINGS.items()]
TREE = "Schuhe(Stiefel, Sandalen), Draussen(Zelte)"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Our list\n" + as_csv(ROWS)),
        ("a.txt", as_csv(ROWS, ";")),
        ("a.xlsx", workbook(ROWS)),
        ("a.parquet", pd.DataFrame(RECORDS).to_parquet()),
        ("a.json", json.dumps({"version": "2", "rows": RECORDS})),
        ("a.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("a.yaml", json.dumps(RECORDS)),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_any_table_is_read_by_its_columns(tmp_path, caplog, name, content):
    taxonomy = read(tmp_path, name, content, **SETTINGS)
    assert (shape(taxonomy), details(taxonomy, "shoes")) == (TREE, ("For feet", ("Treter", "Latschen")))
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    ("name", "content", "flags", "expected"),
    [
        ("a.csv", "x,b,B\n,x,X\n", {"header_row": 0, "parent_column": 1, "id_column": 2, "name_column": 3}, "X(B)"),
        ("a.csv", "id,name\nid,name\nx,y\n1,a\n", {"header_row": 3, "name_column": "y"}, "a"),
        ("a.csv", "id,name,parent\n1,a,\n2,b,1\n", {"tree": "flat"}, "a, b"),
        ("a.csv", "id,name,parent\n1,a,\n2,b,1\n", {"parent_column": "none"}, "a, b"),
        ("a.csv", "id,name,title\n1,a,b\n", {"name_column": "title"}, "b"),
        ("a.csv", "id,name\n1,a\n", {"name_column": "none"}, "1"),
        ("a.csv", "l1,l2\na,b\n", {"level_column": ["l2", "l1"]}, "b(a)"),
        ("a.csv", "x,y,z\na,b,c\na,b,d\n", {"level_column": ["x", "y"], "name_column": "z"}, "a(b(c, d))"),
        ("a.csv", "x,y\na,leer\na,b\n", {"level_column": ["x", "y"], "empty_level": "leer"}, "a(b)"),
        ("a.csv", "x,y\n1,a\n1.2,b\n", {"path_column": "x", "path_separator": ".", "name_column": "y"}, "a(b)"),
        ("a.csv", "x,y\na,b|c\nb,\nc,\n", {"children_column": "y"}, "a(b, c)"),
        ("a.csv", "x,y\na,0\nb,1\n", {"depth_column": "y"}, "a(b)"),
        ("a.csv", "x,y\n1,a\n12,b\n3,c\n", {"tree": "codes"}, "a(b), c"),
        ("a.csv", "code,name,s\n1,a,S\n12,b,S\n", {"tree": "codes", "parent_column": "s"}, "S(a(b))"),
        ("a.csv", "a,d\nb,e\nc,\n", {"tree": "columns", "header_row": 0}, "a(b, c), d(e)"),
        ("a.txt", "a > b\n", {"tree": "flat"}, "a > b"),
        ("a.txt", "a b\na c\n", {"path_separator": "space"}, "a(b, c)"),
        ("a.txt", "This is a label that reads as a sentence.\n", {"tree": "flat"}, None),
        ("a.txt", "a~b\na~c\n", {"delimiter": "~"}, "a(b, c)"),
        ("a.txt", "Caf\u00e9\n", {"encoding": "latin-1"}, "Caf\u00c3\u00a9"),
        ("a.xlsx", workbook([["name"], ["a"]], [["name"], ["b"]]), {"sheet": ["sheet1", "Sheet"]}, "b, a"),
        (
            "a.json",
            '[{"k": "1", "t": {"de": "a", "en": "x"}}, {"k": "2", "t": {"de": "b"}, "up": [{"k": "1"}]}]',
            {"id_column": "k", "name_column": "t.de", "parent_column": "up.k"},
            "a(b)",
        ),
        (
            "a.json",
            '[{"t": {"x": "a"}, "unter": [{"t": {"x": "b"}}, {"t": {"x": "c"}, "aus": true}]}]',
            {"name_column": "t.x", "children_column": "unter", "retired_column": "aus"},
            "a(b)",
        ),
        (
            "a.json",
            '{"@context": "x:y", "set": [{"q": "1", "t": "a"}, {"q": "2", "t": "b", "broader": ["1"]}]}',
            {"id_column": "q", "name_column": "t"},
            "a(b)",
        ),
    ],
    ids=lambda value: str(value)[:28],
)
def test_flags_beat_detection(tmp_path, name, content, flags, expected):
    taxonomy = read(tmp_path, name, content, **{f"taxonomy_{key}": value for key, value in flags.items()})
    assert shape(taxonomy) == (expected or content.strip())


@pytest.mark.parametrize(
    ("title", "current", "retired"),
    [
        ("Retired", "", "2020-01-01"),
        ("is_obsolete", "false", "true"),
        ("Deprecated", "0", "1"),
        ("Active", "Y", "N"),
        ("Status", "released", "Obsolete"),
    ],
)
def test_the_children_of_a_retired_label_move_up(tmp_path, caplog, title, current, retired):
    content = f"code,name,{title}\n1,a,{current}\n11,b,{retired}\n111,c,{current}\n2,d,{retired}\n21,e,{current}\n"
    with caplog.at_level("INFO", "htc_gym"):
        assert shape(read(tmp_path, "a.csv", content)) == "a(c), e"
    assert "left out 2 retired" in caplog.text
    assert shape(read(tmp_path, "a.csv", content, taxonomy_retired_column="none")) == "a(b(c)), d(e)"


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("a.csv", ["--taxonomy-name-column", "nome"], "--taxonomy-name-column names 'nome', but its columns are"),
        ("a.csv", ["--taxonomy-tree", "code"], "Did you mean 'codes'"),
        ("a.csv", ["--taxonomy-header-row", "top"], "takes a line number"),
        ("a.csv", ["--taxonomy-header-row", "9"], "no row starts on that line"),
        ("a.csv", ["--taxonomy-code-lengths", "0"], "takes numbers"),
        ("a.csv", ["--taxonomy-encoding", "nope"], "unknown encoding"),
        ("a.csv", ["--taxonomy-level-column", "1", "--taxonomy-tree", "codes"], "more than one kind of tree"),
        ("a.obo", ["--taxonomy-id-column", "code"], "there is none"),
    ],
)
def test_a_wrong_flag_is_refused(tmp_path, name, flags, message):
    content = "id,name\n1,a\n" if name == "a.csv" else "[Term]\nid: a\n"
    refuse(message, "inspect", "--taxonomy", save(tmp_path, name, content), *flags)


def test_a_flag_needs_a_taxonomy(tmp_path):
    refuse("Give --taxonomy", "inspect", write_jsonl(tmp_path / "a.jsonl", shop_rows(20)), "--taxonomy-tree=codes")


def test_every_setting_has_a_flag():
    assert TaxonomySettings.model_fields.keys() <= {parameter.name for parameter in inspect.params}


def test_the_documents_flags_and_the_taxonomys_are_apart(tmp_path):
    rows = [["k", "text", "label"], ["7", "mud", "a/b"]]
    data = save(tmp_path, "a.xlsx", workbook([["x"]], rows))
    tree = save(tmp_path, "b.xlsx", workbook([["k", "name"], ["1", "a.b"]], [["name"], ["z"]]))
    own = {"taxonomy_sheet": "Sheet", "taxonomy_path_separator": "."}
    corpus = load_corpus(CorpusConfig(data=data, sheet="sheet1", path_separator="/", taxonomy=tree, **own))
    assert shape(corpus.taxonomy) == "a(b)"


def test_a_flag_is_for_the_files_that_have_its_column_or_for_the_one_it_names(tmp_path):
    upper = save(tmp_path, "a.csv", "Ref,Wort\ns,Shoes\nb,Bags\n")
    lower = save(tmp_path, "b.csv", "Ref,Wort,Oben\nr,Rain,s\n")
    files = ["inspect", "--taxonomy", upper, "--taxonomy", lower]
    assert succeed(*files, *FLAGS[:3]).stdout.startswith("s Shoes\n  r Rain\nb Bags\n")
    assert succeed(*files, *FLAGS[:3], "--taxonomy-name-column=b.csv:none").stdout.startswith("s Shoes\n  r\n")
    refuse("'Unten', but there is none", *files, *FLAGS[:3], "--taxonomy-synonym-column=Unten")
    padded = save(tmp_path, "c.csv", "code,name\n100,a\n110,b\n")
    assert offered_shapes(save(tmp_path, "d.txt", "x\n  y\n"), padded) == ["x(y), a(b)", "x(y), a, b"]


def test_the_printed_flags_can_be_pasted(tmp_path):
    path = save(tmp_path, "a.csv", 'id,name,it\'s "under" $x\na,Shoes,\nb,Boots,a\n')
    lines = cli("inspect", "--taxonomy", path).stderr.splitlines()
    assert "  2 | a  | Shoes |" in lines
    pasted = [shlex.split(line) for line in lines if line.startswith("    --")]
    trees = [succeed("inspect", "--taxonomy", path, *flags).stdout.partition("\n\n")[0] for flags in pasted]
    assert trees == ["a Shoes\n  b Boots", "Shoes\nBoots"]


CELLS = ["", "", "a", "b", "c", "Shoes", "a/b", "a > b", "na", "None", "1", "2", "11", "100", "110", "A", "x y z."]
TITLES = [
    "id",
    "code",
    "name",
    "parent",
    "level",
    "Group",
    "l1",
    "l2",
    "path",
    "description",
    "status",
    "x",
    "",
    "none",
]


@pytest.mark.slow
@settings(max_examples=400)
@given(st.integers(1, 4), st.booleans(), st.data())
def test_every_reading_on_offer_works_and_no_message_is_long(tmp_path, width, has_header, data):
    def rows(cells, most):
        return st.lists(st.lists(st.sampled_from(cells), min_size=width, max_size=width), min_size=1, max_size=most)

    table = (data.draw(rows(TITLES, 1)) if has_header else []) + data.draw(rows(CELLS, 6))
    path = save(tmp_path, "a.csv", as_csv(table))
    with contextlib.suppress(InputError):
        try:
            read_taxonomy(path)
        except Ambiguous:
            assert offered_shapes(path)


def test_a_message_quotes_no_paragraph(tmp_path):
    prose = "word " * 500
    with pytest.raises(Ambiguous) as refusal:
        read(tmp_path, "a.csv", f"l1,l2,l3\n{prose},,{prose}\n")
    assert max(map(len, refusal.value.args)) < 300


def test_the_settings_reach_every_way_to_train(tmp_path):
    tree = save(tmp_path, "tree.csv", as_csv(ROWS))
    rows = shop_rows(20)
    data = write_jsonl(tmp_path / "a.jsonl", rows)
    env = gym.make("HTC-HPO-v0", data=data, taxonomy=tree, encoder="index", **SETTINGS)
    assert shape(env.unwrapped.taxonomy) == TREE
    assert shape(CorpusConfig(taxonomy=RECORDS, **SETTINGS).taxonomy) == TREE
    lines = [f'{key} = "{value}"' for key, value in (SETTINGS | {"data": "a.jsonl", "taxonomy": "tree.csv"}).items()]
    assert succeed("inspect", save(tmp_path, "env.toml", "\n".join(lines))).stdout.startswith("shoes Schuhe")
    quick = {"epochs": 1, "hidden_size": 16}
    model = htc_gym.HTCClassifier(taxonomy=tree, agent="flat", encoder="lsa", settings=SETTINGS | quick)
    model.fit([row["text"] for row in rows], [row["labels"] for row in rows])
    assert model.classes_.tolist() == ["shoes", "boots", "sandals", "outdoor", "tents"]
    larger = save(tmp_path, "larger.csv", as_csv([*ROWS, ["packs", "Sack", "outdoor", "", "", "gut"]]))
    assert model.update(taxonomy=larger, allow_worse=True).classes_[-1] == "packs"


def test_update_reads_a_new_file_as_the_run_did_or_else_as_it_is(tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", shop_rows(20))
    run = tmp_path / "run"
    succeed("train", data, "--taxonomy", save(tmp_path, "a.csv", as_csv(ROWS)), *FLAGS, *QUICK, "--out", run)
    assert json.loads(succeed("evaluate", run, "--json").stdout)["micro_f1"] > 0
    rows = [*ROWS[1:], ["packs", "Sack", "outdoor", "", "", "gut"]]
    current = [row[:3] for row in rows if row[0] != "old"]
    current[1][2] = "shoes"
    numbers = ["--taxonomy-id-column=1", "--taxonomy-name-column=2", "--taxonomy-parent-column=3"]
    for name, table, flags in [
        ("same", [ROWS[0], *rows], []),
        ("usual", [["id", "name", "parent"], *current], []),
        ("other", [["x", "y", "z"], *current], [*numbers, "--taxonomy-header-row=1"]),
    ]:
        path = save(tmp_path, f"{name}.csv", as_csv(table))
        succeed("update", run, "--taxonomy", path, *flags, "--allow-worse", "--out", tmp_path / name)
        assert shape(htc_gym.load(tmp_path / name).taxonomy) == TREE.replace("Zelte", "Zelte, Sack")


@pytest.mark.parametrize(
    ("name", "line", "damage"),
    [
        ("a.csv", "n{0},x{0}\n", ""),
        ("a.jsonl", '{{"id": "n{0}"}}\n', "{oops"),
        ("a.obo", "[Term]\nid: n{0}\n", ""),
        ("a.ttl", "<n{0}> a <http://www.w3.org/2004/02/skos/core#Concept> .\n", "oops"),
    ],
)
def test_too_many_labels_are_refused_while_reading(tmp_path, monkeypatch, name, line, damage):
    monkeypatch.setattr(limits, "LABELS", 50)
    monkeypatch.setattr("htc_gym.io.taxonomies._build", None)
    with pytest.raises(InputError, match="more than 50 labels"):
        read(tmp_path, name, "".join(map(line.format, range(200))) + damage)
