import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import InputError
from htc_gym.datasets.loading import load_corpus
from tests.helpers import corpus_of, label_sets, run, taxonomies, texts


@settings(max_examples=25)
@given(taxonomies(), st.sampled_from(["all", "any"]), st.data())
def test_the_oracle_finds_all_gold(taxonomy, ancestors, data):
    corpus = corpus_of(taxonomy, [[0], *data.draw(label_sets(taxonomy, 3))])
    scores = run(corpus=corpus, agent="oracle", ancestors=ancestors, paths="many").results.test
    assert scores["micro_recall"] == 1
    assert scores["micro_precision"] == 1 or (ancestors == "any" and not taxonomy.is_tree)


def test_the_oracle_obeys_limits_and_cannot_predict(shop):
    model = run(data=shop, agent="oracle", max_labels=1)
    assert model.results.test["micro_precision"] == 1 > 0.5 > model.results.test["micro_recall"]
    with pytest.raises(InputError, match="cannot predict"):
        next(model.predict(texts(["a"])))


def test_random_is_uniform_and_the_same_alone():
    model = run(dataset="synthetic", data_options={"labels": 4, "depth": 1}, agent="random", max_labels=1)
    documents = load_corpus(model.agent.config).train.documents
    together = list(model.predict(documents))
    _, counts = np.unique([prediction["labels"] for prediction in together], return_counts=True)
    assert counts / len(together) == pytest.approx([0.25] * 4, abs=0.06)
    assert [next(model.predict(documents.take([row]))) for row in range(5)] == together[:5]
