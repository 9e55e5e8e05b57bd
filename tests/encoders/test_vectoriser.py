import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from htc_gym import InputError
from htc_gym.encoders import terms
from htc_gym.encoders.vectoriser import Vectoriser, fit_joined, transform_joined
from tests.helpers import texts

KINDS = ["words", "characters"]
CORPORA = st.lists(st.text("abc ", max_size=20), min_size=1, max_size=9)


@given(CORPORA.filter(lambda corpus: "".join(corpus).strip()), CORPORA)
def test_joined_vectors_are_scikit_learns_side_by_side(train, new):
    peers = [
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", sublinear_tf=True).fit(train),
        TfidfVectorizer(ngram_range=(4, 4), analyzer="char_wb", sublinear_tf=True).fit(train),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(terms, "_PART", 4)
        vectorisers, vectors = fit_joined(texts(train), KINDS, 1000)
        for corpus, ours in ((train, vectors), (new, transform_joined(vectorisers, texts(new)))):
            expected = normalize(np.hstack([peer.transform(corpus).toarray() for peer in peers]))
            np.testing.assert_allclose(ours.toarray(), expected, atol=1e-6)


def test_the_commonest_terms_are_kept_and_a_labels_words_come_before_their_equals():
    vectoriser, _ = Vectoriser.fit(texts(["b a", "b c", "b d", "d"]), "words", 4, label_texts=["z"])
    assert vectoriser.state["vocabulary"] == ["a", "b", "d", "z"]


def test_a_pair_is_found_without_its_words_but_not_across_two_texts():
    state = {"terms": "words", "vocabulary": ["a", "a b"], "idf": np.ones(2, np.float32), "token_rules": 2}
    vectoriser = Vectoriser(state)
    assert vectoriser.count([["a", "b", "a"], ["b"], []]).toarray().tolist() == [[2, 1], [0, 0], [0, 0]]


def test_texts_without_words_are_refused_even_if_the_labels_have_some():
    with pytest.raises(InputError, match="the training texts hold no words"):
        fit_joined(texts(["", "?"]), KINDS, 10, label_texts=["boots"])


@given(CORPORA, st.sampled_from([[], [[1, 3], [3, 1]]]))
def test_a_text_alone_has_exactly_its_vector_in_a_batch(new, openings):
    fitted, _ = fit_joined(texts(["a ab abc", "b ab a", "cabc c ba"]), KINDS, 1000)
    vectorisers = [Vectoriser(part.state | {"openings": openings}) for part in fitted]
    for text, expected in zip(new, transform_joined(vectorisers, texts([*new, "a"])).toarray(), strict=False):
        np.testing.assert_array_equal(transform_joined(vectorisers, texts([text])).toarray()[0], expected)
