"""Long texts, and the limits on texts and taxonomies."""

from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import htc_gym
from htc_gym import corpus
from htc_gym.corpus import Documents
from htc_gym.encoders import terms
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.options import ReadOptions
from htc_gym.io.tables import table as batching
from htc_gym.sparse import products
from htc_gym.taxonomy import Taxonomy, path_nodes
from htc_gym.utils import limits
from htc_gym.utils.arrays import weighed_chunks
from htc_gym.utils.errors import InputError
from tests.helpers import refuse, shop_rows, succeed


@given(st.lists(st.integers(0, 30)), st.integers(1, 5), st.integers(1, 25))
def test_parts_are_as_full_as_their_size_and_weight_allow(weights, size, most):
    weights = np.array(weights, int)
    parts = weighed_chunks(weights, size, most)
    assert [row for part in parts for row in part] == list(range(len(weights)))
    for part in parts:
        assert len(part) == 1 or (len(part) <= size and weights[part].sum() <= most)
    for part in parts[:-1]:
        assert len(part) == size or weights[part[0] : part[-1] + 2].sum() > most


@pytest.mark.parametrize("row", ["x" * 100, ["x" * 50, None, ["x" * 50]], {"a": {"b": "x" * 100}}])
def test_a_reader_makes_small_batches_of_long_rows_but_for_the_first(monkeypatch, row):
    monkeypatch.setattr(batching, "_CHARACTERS", 1000)
    rows = [(line, row) for line in range(225)]
    assert [len(batch) for batch in batching.batches(rows, 4096)] == [200, 10, 10, 5]
    assert list(batching.batches(rows, None)) == [rows]
    assert list(batching.batches([], 4096)) == [[]]


def test_both_texts_of_a_pair_count_towards_a_batch(monkeypatch):
    monkeypatch.setattr(corpus, "_CHARACTERS_IN_BATCH", 10)
    documents = Documents(list("abc"), ["12345"] * 3, ["", "", "1"])
    assert [rows.tolist() for rows in documents.batch_rows(9)] == [[0, 1], [2]]


@pytest.mark.parametrize("options", [{}, {"top_k": 2, "threshold": 0.3, "why": True}])
def test_predictions_do_not_depend_on_the_batches(shop, tmp_path, monkeypatch, options):
    succeed("train", shop, "--out", tmp_path / "run")
    model = htc_gym.load(tmp_path / "run")
    texts = [" ".join([row["text"]] * (1 + at % 4)) for at, row in enumerate(shop_rows(12, seed=5))]
    whole = model.predict_details(texts, **options)
    monkeypatch.setattr(corpus, "_CHARACTERS_IN_BATCH", 200)
    monkeypatch.setattr(terms, "_WORDS_IN_PART", 12)
    monkeypatch.setattr(products, "_PRODUCTS_AT_ONCE", 50)
    assert model.predict_details(texts, **options) == whole


def test_a_text_past_the_limit_is_refused_by_its_id():
    longest = "x" * limits.TEXT_CHARACTERS
    Documents(["a"], [longest]).check_lengths("new.csv")
    with pytest.raises(
        InputError, match=r"new\.csv: document 'b', .* 2,000,001 characters, and 2,000,000 is the limit"
    ):
        Documents(["a", "b"], ["short", longest], ["", "x"]).check_lengths("new.csv")


def test_the_limit_on_a_text_holds_for_new_input_and_not_for_a_stored_run(shop, tmp_path, monkeypatch):
    succeed("train", shop, "--out", tmp_path / "run")
    (tmp_path / "new.txt").write_text("mud\nlace mud ankle\n")
    monkeypatch.setattr(limits, "TEXT_CHARACTERS", 5)
    refuse("new.txt: document '1'", "predict", tmp_path / "run", tmp_path / "new.txt")
    model = htc_gym.load(tmp_path / "run")
    with pytest.raises(InputError, match="X: document '1'"):
        model.predict(["mud", "lace mud ankle"])
    with pytest.raises(InputError, match="X: document '0'"):
        model.update(["lace mud ankle"], ["boots"])
    assert "boots" in model.update(["mud"], ["boots"]).predict(["mud"])[0]
    succeed("evaluate", tmp_path / "run")


def test_a_new_label_past_the_limit_is_refused_and_a_stored_one_is_not():
    label = "x" * (limits.LABEL_CHARACTERS + 1)
    with pytest.raises(InputError, match="100,001 characters, and 100,000 is the limit"):
        Taxonomy.from_paths([label])
    assert Taxonomy([("", label)]).labels == [label]


def test_an_endless_taxonomy_is_refused_as_soon_as_it_passes_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "LABELS", 50)
    with pytest.raises(InputError, match="labels, which is the limit"):
        Taxonomy((f"parent {number}", "child") for number in count())
    monkeypatch.setattr(limits, "ANCESTOR_LINKS", 40)
    with pytest.raises(InputError, match="more than 40 ancestors"):
        path_nodes(f"a > b > c > {number}" for number in count())


@pytest.mark.parametrize("edges", [[("a", "b"), ("b", "c")], [("a", "c"), ("b", "c"), ("", "d")]])
def test_just_as_many_ancestors_as_the_limit_are_allowed(monkeypatch, edges):
    monkeypatch.setattr(limits, "ANCESTOR_LINKS", 6)
    assert Taxonomy(edges).lineage.nnz == 6
    monkeypatch.setattr(limits, "ANCESTOR_LINKS", 5)
    with pytest.raises(InputError, match="more than 5 ancestors"):
        Taxonomy(edges)


def test_just_as_many_levels_as_the_limit_are_allowed():
    chain = [(str(level), str(level + 1)) for level in range(limits.DEPTH)]
    assert Taxonomy(chain[1:]).depth == limits.DEPTH
    with pytest.raises(InputError, match="levels deep"):
        Taxonomy(chain)


def test_svmlight_is_refused_at_the_line_of_one_label_too_many_unless_a_taxonomy_chooses(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LABELS", 3)
    path = tmp_path / "a.svm"
    path.write_text("a,b 1:1\na,c 1:2\nd 1:3\ne 1:4\na 1:5\n")
    with pytest.raises(InputError, match="line 3: more than 3 labels"):
        read_corpus(path)
    assert len(read_corpus(path, Taxonomy([("", "a")]), options=ReadOptions(skip_unknown_labels=True))) == 1
