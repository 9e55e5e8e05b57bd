"""Several files as one taxonomy, and what a run keeps of it."""

import json

import networkx as nx
import pytest

import htc_gym
from htc_gym import InputError, Taxonomy
from htc_gym.config.layering import read_settings
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.io.taxonomies import as_taxonomy, read_taxonomy
from htc_gym.runs.taxonomy_file import dump_taxonomy, load_taxonomy
from tests.helpers import SHOP, refuse, shop_rows, succeed, write_corpus, write_jsonl
from tests.io.samples import save, workbook
from tests.io.taxonomies.trees import details, shape, warnings_in

GROUPS = "conceptUri,code,preferredLabel\nhttp://a.org/C1,1,Wear\nhttp://a.org/C11,11,Shoes\nhttp://a.org/C2,2,Camp\n"
ITEMS = "conceptUri,shopGroup,preferredLabel,rank\nhttp://a.org/b,11,boots,1\nhttp://a.org/s,11,sandals,2\nhttp://a.org/t,2,tents,1\n"
JOINED = "Wear(Shoes(boots, sandals)), Camp(tents)"
QUICK = ["--encoder", "lsa", "--agent", "flat", "--set", "epochs=1", "--set", "hidden_size=16"]


@pytest.fixture
def files(tmp_path):
    return [save(tmp_path, "groups.csv", GROUPS), save(tmp_path, "items.csv", ITEMS)]


def test_a_column_that_refers_to_another_file_holds_the_parents(files, caplog):
    assert shape(read_taxonomy(*files)) == shape(read_taxonomy(*files[::-1])) == JOINED
    assert "not read: 'rank'" in warnings_in(caplog)
    assert "shopGroup" not in warnings_in(caplog)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("id,name\na,Shoes\nb,Bags\n", "id,name,parent\nc,Boots,a\n"),
        ("id,name\na,Shoes\nb,Bags\n", "name,parent\nBoots,Shoes\n"),
        ("code,name\n01,Shoes\n02,Bags\n", "code,name\n011,Boots\n"),
        ("id,name\na,Shoes\nb,Bags\nc,Boots\n", "parent,child\na,c\n"),
        ("Shoes\nBags\n", "Shoes > Boots\n"),
    ],
)
def test_files_join_by_ids_names_codes_or_paths(tmp_path, caplog, first, second):
    assert shape(read_taxonomy(save(tmp_path, "a.csv", first), save(tmp_path, "b.csv", second))) == "Shoes(Boots), Bags"
    assert not warnings_in(caplog)


@pytest.mark.parametrize("flags", [[], ["--taxonomy-tree=codes"], ["--taxonomy-id-column=conceptUri"]])
def test_a_flag_for_one_files_column_leaves_the_other_files_tree(files, flags):
    # The title of that column is also a value in the first file.
    files[0].write_text("type," + GROUPS.replace("\nhttp", "\nShopGroup,http"))
    shown = succeed("inspect", *(f"--taxonomy={file}" for file in files), "--taxonomy-parent-column=shopGroup", *flags)
    assert "\n    http://a.org/b boots\n" in shown.stdout


def test_files_that_disagree_are_reported(tmp_path, caplog):
    first = save(tmp_path, "a.csv", "id,parent,name\n1,,Shoes\n2,1,Other\n")
    with pytest.raises(InputError, match="the id '1' is 'Shoes' in one file and 'Bags' in another"):
        read_taxonomy(first, save(tmp_path, "b.csv", "id,parent,name\n1,,Bags\n"))
    assert not read_taxonomy(first, save(tmp_path, "b.csv", "id,parent,name\n3,,Bags\n2,3,Other\n")).is_tree
    assert "have another parent in an earlier file" in warnings_in(caplog)


def test_a_list_is_files_or_labels(files, tmp_path, monkeypatch):
    settings = read_settings(save(tmp_path, "a.toml", 'taxonomy = ["groups.csv", "items.csv"]'))
    for given in (files, list(map(str, files)), settings["taxonomy"]):
        assert shape(as_taxonomy(CorpusConfig(taxonomy=given).taxonomy)) == JOINED
    monkeypatch.chdir(tmp_path)
    save(tmp_path, "Shoes", "x")
    for labels in (["Shoes"], ["a/b", "a/c", "a"], ["/Arts/Music", "/Arts"], ["a>b", "a>c"], ["Node.js", "a.csv"]):
        assert CorpusConfig(taxonomy=labels).taxonomy.labels == labels
    assert CorpusConfig(taxonomy=[("groups.csv", "items.csv")]).taxonomy.depth == 2
    with pytest.raises(InputError, match=r"typo\.csv: no such file"):
        as_taxonomy(["groups.csv", "typo.csv"])
    refuse("no such file", "inspect", "--taxonomy", "one", "--taxonomy", "two")


def test_a_run_keeps_the_joined_taxonomy_and_opens_without_its_files(files, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", shop_rows(20))
    flags = [f"--taxonomy={file}" for file in files]
    succeed("train", data, *flags, *QUICK, "--out", tmp_path / "run")
    assert json.loads(succeed("evaluate", tmp_path / "run", "--json").stdout)["micro_f1"] > 0
    for file in files:
        file.unlink()
    taxonomy = htc_gym.load(tmp_path / "run").taxonomy
    assert (shape(taxonomy), taxonomy.find("11")) == (JOINED, 1)


def test_a_changed_file_or_language_is_read_again(tmp_path):
    folder = write_corpus(tmp_path / "shop", SHOP, train=[{"text": "a", "labels": ["a"]}])
    save(folder, "taxonomy.tsv", "child\tparent\tname_en\tname_de\na\t\tShoes\tSchuhe\n")
    assert load_corpus(CorpusConfig(data=folder)).taxonomy.names == ["Shoes"]
    assert succeed("inspect", folder, "--language", "de").stdout.startswith("a Schuhe")
    config = CorpusConfig(data=folder, taxonomy=[folder / "taxonomy.tsv", save(tmp_path, "b.txt", "b")])
    assert len(load_corpus(config).taxonomy) == 2
    save(tmp_path, "b.txt", "b\nc")
    assert len(load_corpus(config).taxonomy) == 3


def test_sheet_names_the_taxonomys_sheet(tmp_path):
    book = save(tmp_path, "a.xlsx", workbook([["name"], ["Shoes"]], [["name"], ["Bags"]]))
    assert succeed("inspect", "--taxonomy", book, "--sheet", "sheet1").stdout.startswith("Bags\n")


def test_descriptions_are_counted_and_stored_and_change_no_score(tmp_path):
    folder = write_corpus(tmp_path / "shop", SHOP, train=shop_rows(30))
    succeed("train", folder, *QUICK, "--out", tmp_path / "plain")
    rows = "".join(f"{parent}\t{child}\tAbout {child}\tone|two\n" for parent, child in SHOP)
    save(folder, "taxonomy.tsv", "parent\tchild\tdescription\tsynonyms\n" + rows)
    facts = json.loads(succeed("inspect", folder, "--json").stdout)
    assert (facts["descriptions"], facts["synonyms"]) == (5, 10)
    refuse("descriptions or synonyms have changed", "train", folder, *QUICK, "--out", tmp_path / "plain", "--resume")
    succeed("train", folder, *QUICK, "--out", tmp_path / "described")
    plain, described = (succeed("evaluate", tmp_path / run, folder, "--json").stdout for run in ("plain", "described"))
    assert plain == described
    assert details(load_taxonomy(tmp_path / "described" / "taxonomy.tsv"), "boots") == ("About boots", ("one", "two"))


def test_a_runs_file_keeps_every_detail(tmp_path):
    taxonomy = Taxonomy(
        SHOP,
        aliases={"1": "boots", "2": "boots"},
        descriptions={"boots": 'Two\nlines\twith "marks"' + "." * 200_000},
        synonyms={"boots": ["a|b", "c"], "tents": ["[d]"], "shoes": ["e", "f"]},
    )
    again = load_taxonomy(save(tmp_path, "taxonomy.tsv", dump_taxonomy(taxonomy)))
    for field in ("edges", "aliases", "descriptions", "synonyms"):
        assert getattr(again, field) == getattr(taxonomy, field)


def test_a_run_of_format_1_has_no_descriptions(tmp_path):
    stored = '"parent"\t"child"\t"name"\t"alias"\n""\t"a"\t"Shoes"\t"7"\n'
    taxonomy = load_taxonomy(save(tmp_path, "taxonomy.tsv", stored))
    assert (taxonomy.names, details(taxonomy, "7")) == (["Shoes"], ("", ()))


def test_details_come_from_a_graph_and_survive_new_edges():
    graph = nx.DiGraph([("a", "b"), ("a", "c")])
    graph.nodes["b"].update(description="About b", synonyms=("x", "y"))
    assert details(as_taxonomy(graph).with_edges([("a", "b"), ("b", "d")]), "b") == ("About b", ("x", "y"))


RUSSIAN = "\u041e\u0431\u0443\u0432\u044c"


@pytest.mark.parametrize(
    ("name", "content", "flags", "shown"),
    [
        ("a.csv", f"parent,child\n{RUSSIAN},b\n".encode("koi8-r"), ["--encoding", "koi8-r"], f"{RUSSIAN}\n  b\n"),
        ("a.obo", f"[Term]\nid: a\nname: {RUSSIAN}\n".encode("koi8-r"), ["--encoding", "koi8-r"], f"a {RUSSIAN}\n"),
        ("a.csv", "parent^child\na^b\n", ["--delimiter", "^"], "a\n  b\n"),
        ("a.txt", "a~b\na~c\nb~d\n", ["--delimiter", "~"], "a\n  b\n    d\n  c\n"),
    ],
    ids=["table", "obo", "header", "no-header"],
)
def test_encoding_and_delimiter_reach_a_taxonomy(tmp_path, name, content, flags, shown):
    assert succeed("inspect", "--taxonomy", save(tmp_path, name, content), *flags).stdout.startswith(shown)


def test_flags_for_the_documents_leave_a_taxonomy_that_is_saved_another_way(tmp_path):
    save(tmp_path, "train.csv", f"text;label\none;{RUSSIAN}\n".encode("koi8-r"))
    save(tmp_path, "taxonomy.tsv", f"parent\tchild\tdescription\nWear\t{RUSSIAN}\tFor feet; not hands\n")
    corpus = load_corpus(CorpusConfig(data=tmp_path, encoding="koi8-r", delimiter=";"))
    assert shape(corpus.taxonomy) == f"Wear({RUSSIAN})"
    save(tmp_path, "train.csv", "text,label\none,Caf\u00e9\n")
    save(tmp_path, "taxonomy.tsv", "Caf\u00e9\n".encode("cp1252"))
    assert load_corpus(CorpusConfig(data=tmp_path, encoding="utf-8")).taxonomy.labels == ["Caf\u00e9"]
