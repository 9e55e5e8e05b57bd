import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import htc_gym
from htc_gym import HTCClassifier, InputError, Taxonomy
from htc_gym.levels import corpus_at_level, taxonomy_at_level
from htc_gym.model.full_codes import full_codes
from htc_gym.runs.taxonomy_file import dump_taxonomy, load_taxonomy
from htc_gym.taxonomy import find_all, leaves
from tests.helpers import corpus_of, label_sets, refuse, succeed, taxonomies

TRADES = """id,code,parent,name
urn:trades:group:7,7,,Crafts
urn:trades:group:71,71,urn:trades:group:7,Building
urn:trades:group:75,75,urn:trades:group:7,Food
urn:trades:group:5,5,,Services
urn:trades:group:51,51,urn:trades:group:5,Personal care
urn:trades:job:roofer,,urn:trades:group:71,roofer
urn:trades:job:glazier,,urn:trades:group:71,glazier
urn:trades:job:baker,75.1,urn:trades:group:75,baker
urn:trades:job:barber,,urn:trades:group:51,barber
"""
GROUP = "urn:trades:group:"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("levels")
    (home / "trades.csv").write_text(TRADES)
    (home / "titles.csv").write_text("id,text\n1,night baker\n2,apprentice roofer\n3,barber\n4,something else\n5,\n")
    succeed("train", home / "titles.csv", "--taxonomy", home / "trades.csv", "--set", "level=2", "--out", home / "run")
    return home


def rows_of(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


@given(st.data(), taxonomies(), st.integers(1, 3))
def test_a_document_keeps_exactly_its_labels_down_to_the_level(tmp_path_factory, data, taxonomy, level):
    level = min(level, taxonomy.depth)
    gold = data.draw(label_sets(taxonomy, 4))
    corpus = corpus_of(taxonomy, gold)
    cut = corpus_at_level(corpus, level)
    remains = [taxonomy.index[label] for label in cut.taxonomy.labels]
    assert sorted(remains) == np.flatnonzero(taxonomy.levels <= level).tolist()
    assert (cut.taxonomy.close(cut.train.gold) != taxonomy.close(corpus.train.gold)[:, remains]).nnz == 0

    # A stored run reads each deeper label as the same ancestors.
    file = tmp_path_factory.mktemp("cut") / "taxonomy.tsv"
    file.write_bytes(dump_taxonomy(cut.taxonomy))
    stored = load_taxonomy(file)
    for position, label in enumerate(taxonomy.labels):
        ancestors = taxonomy.lineage[[position]][:, remains]
        assert sorted(find_all(stored, label)) == sorted(stored.deepest(ancestors).indices)
    assert taxonomy_at_level(stored, level) is stored


@given(st.data(), taxonomies())
def test_a_full_code_keeps_what_is_sure_avoids_what_is_denied_and_ends_at_leaves(data, taxonomy):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    logits = np.where(rng.random((4, len(taxonomy))) < 0.3, -np.inf, rng.normal(size=(4, len(taxonomy))))
    kept = taxonomy.close(rng.random(logits.shape) < 0.2).toarray()
    denied = leaves(taxonomy) & ~kept & (rng.random(logits.shape) < 0.3)
    placed = np.zeros(logits.shape, bool)
    result = full_codes(kept, logits, -denied.astype(int), taxonomy)
    placed[np.arange(4).repeat(np.diff(result.indptr)), result.indices] = True
    assert np.all(placed >= kept)
    assert not (placed & denied).any()
    has_open_leaf = (leaves(taxonomy) & ~denied) @ taxonomy.lineage
    assert not (taxonomy.deepest(placed).toarray() & ~leaves(taxonomy) & has_open_leaf).any()


def test_every_row_gets_a_code_of_the_level_through_the_deeper_labels_names(folder, tmp_path):
    succeed(
        "predict", folder / "run", folder / "titles.csv", "--keep-columns", "--top-k", 3, "--out", tmp_path / "a.csv"
    )
    rows = rows_of(tmp_path / "a.csv")
    assert [(row["predicted_codes"], row["predicted_names"]) for row in rows[:3]] == [
        ("75", "Food"),
        ("71", "Building"),
        ("51", "Personal care"),
    ]
    assert [len(row["predicted_codes"]) for row in rows[3:]] == [2, 0]
    assert sorted(rows[0]["predicted_top_codes"].split(" | ")) == ["51", "71", "75"]


def test_a_sheet_to_label_shows_codes_and_takes_deeper_labels_too(folder, tmp_path):
    succeed("pick", folder / "run", folder / "titles.csv", "--out", tmp_path / "sheet.csv")
    suggested = {row["text"]: row["suggested"][:2] for row in rows_of(tmp_path / "sheet.csv")}
    assert suggested["night baker"] == "75"
    typed = ["51", "glazier", "75.1", "urn:trades:job:barber", "Crafts > Building > tiler"]
    (tmp_path / "typed.csv").write_text("text,labels\n" + "".join(f"row {cell},{cell}\n" for cell in typed))
    succeed("update", folder / "run", tmp_path / "typed.csv", "--out", tmp_path / "run")
    found = htc_gym.load(tmp_path / "run").predict([f"row {cell}" for cell in typed])
    assert [labels[-1].removeprefix(GROUP) for labels in found] == ["51", "71", "75", "51", "71"]


def test_scores_are_at_the_level_and_lead_with_accuracy(folder, tmp_path):
    (tmp_path / "gold.csv").write_text(
        "text,label\nnight baker,baker\nroofer,glazier\nroofer too,baker\nbarber,baker\n"
    )
    scores = json.loads(succeed("evaluate", folder / "run", tmp_path / "gold.csv", "--json").stdout)
    assert (scores["accuracy_at_level_1"], scores["accuracy_at_level_2"], scores["exact_match"]) == (0.75, 0.5, 0.5)
    lines = succeed("evaluate", folder / "run", tmp_path / "gold.csv").stdout.splitlines()
    # Wilson's intervals for 3 and for 2 of 4
    assert " ".join(lines[1].split()) == "all, level 1 3 of 4 75.0% 30.1 to 95.4"
    assert " ".join(lines[2].split()) == "all, level 2 2 of 4 50.0% 15.0 to 85.0"


def test_answers_and_questions_end_in_a_full_code(folder):
    model = htc_gym.load(folder / "run")
    denied = model.update(["night baker"], answers=[{"7": True, "75": False}])
    assert denied.predict(["night baker"]) == [[f"{GROUP}7", f"{GROUP}71"]]
    with pytest.raises(InputError, match="nothing to learn"):
        model.update(["pastry cook"], answers=[{"baker": False}])  # It may still be under Food.
    review = denied.start_review("something else", budget=0)
    assert len(review.labels) == 2
    with pytest.raises(InputError, match="below the level"):
        review.answer(False, "baker")


@pytest.mark.parametrize("agent", ["self-critical", "svm"])
def test_labels_made_from_paths_are_cut_too_and_may_grow(agent):
    labels = ["Shoes > Boots > Tall", "Shoes > Boots > Short", "Bags > Totes", "Bags"]
    model = HTCClassifier(agent=agent, settings={"level": 2}).fit(["tall", "short", "a tote", "a bag"], labels)
    assert list(model.classes_) == ["Bags", "Bags > Totes", "Shoes", "Shoes > Boots"]
    assert [len(found) for found in model.predict(["a bag", "something"])] == [2, 2]
    grown = model.update(["clog", "wader"], ["Shoes > Clogs > Wooden", "Shoes > Boots > Waders"])
    assert [found[-1] for found in grown.predict(["clog", "wader"])] == ["Shoes > Clogs", "Shoes > Boots"]
    assert grown.score(["tall"], ["Shoes > Boots > Other"]) == 1


def test_a_new_taxonomy_is_cut_at_the_same_level(folder, tmp_path):
    (tmp_path / "new.csv").write_text(TRADES + "urn:trades:job:brewer,,urn:trades:group:75,brewer\n")
    model = htc_gym.load(folder / "run").update(taxonomy=tmp_path / "new.csv")
    assert model.predict(["head brewer"]) == [[f"{GROUP}7", f"{GROUP}75"]]


def test_a_level_that_the_taxonomy_lacks_is_refused(folder, tmp_path):
    refuse("only 3 level(s)", "train", "--taxonomy", folder / "trades.csv", "--set", "level=6", "--out", tmp_path / "a")


def test_an_id_that_is_a_code_stays_the_code():
    assert Taxonomy([("", "HP:0001250"), ("", "Shoes")], aliases={"HP:1": "HP:0001250", "01": "Shoes"}).codes == [
        "HP:0001250",
        "01",
    ]
