import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from htc_gym import InputError
from htc_gym.config.settings import EnvConfig
from htc_gym.corpus import Documents
from htc_gym.encoders.cache import cached
from htc_gym.encoders.registry import make_encoder
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.envs.task import Task
from htc_gym.runs.store import load_state, save_state
from htc_gym.utils.arrays import NUMPY
from tests.helpers import texts

ODD_TEXTS = ["", "lace", "\u6771\u4eac \u0915\u093f\u0924\u093e\u092c", "?!", "mud hike " * 5000, "pole canvas peg"]


def observe(encoder, documents):
    return encoder.observer(encoder.transform(documents), NUMPY)(np.arange(len(documents)))


@pytest.mark.parametrize("name", ["lsa", "sparse", "word-ids", "evidence"])
def test_odd_texts_encode_within_the_space_and_the_same_alone_and_after_saving(shop, tmp_path, name):
    task = Task(EnvConfig(data=shop, encoder=name, device="cpu"))
    task.features("train")
    save_state(task.encoder.get_state(), tmp_path, "encoder")
    loaded = make_encoder(task.config, task.taxonomy)
    loaded.set_state(load_state(tmp_path, "encoder"))
    together = observe(task.encoder, texts(ODD_TEXTS))
    for row, text in enumerate(ODD_TEXTS):
        alone = observe(loaded, texts([text]))
        for key, space in loaded.spaces().items():
            assert alone[key][0] in space
            np.testing.assert_array_equal(alone[key][0], together[key][row])


def test_tf_idf_is_scikit_learns():
    train, new = ["red red shoe", "blue shoe lace", "red tent"], ["red shoe red unseen"]
    peer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(train)
    vectoriser, vectors = Vectoriser.fit(texts(train), "words", 100)
    np.testing.assert_allclose(vectors.toarray(), peer.transform(train).toarray(), atol=1e-6)
    np.testing.assert_allclose(vectoriser.transform(texts(new)).toarray(), peer.transform(new).toarray(), atol=1e-6)


def test_hashed_vectors_keep_only_the_columns_in_use():
    def vectors(columns, values):
        return Documents(["0"], vectors=sparse.csr_array((values, columns, [0, len(columns)]), (1, max(columns) + 1)))

    vectoriser, _ = Vectoriser.fit(vectors([5, 2**30], [1.0, 1.0]), "words", 100)
    np.testing.assert_allclose(
        vectoriser.transform(vectors([5, 7, 2**30, 2**30 + 1], [3.0, 9, 4, 9])).toarray(), [[0.6, 0.8]]
    )
    with pytest.raises(InputError, match="trained on vectors, but these documents are texts"):
        vectoriser.transform(texts(["a"]))


def test_sparse_keeps_the_largest_values_and_pads_with_zero(tmp_path):
    (tmp_path / "a.svm").write_text("A 1:1 2:-2 9:2\nA 4:5\n")
    task = Task(EnvConfig(data=tmp_path / "a.svm", encoder="sparse", encoder_options={"max_entries": 2}))
    observed = task.encoder.observer(task.features("train"), NUMPY)(np.arange(2))
    assert observed["indices"].tolist() == [[2, 9], [4, 0]]
    np.testing.assert_allclose(observed["values"], [[-2 / 3, 2 / 3], [1, 0]], rtol=1e-6)


def test_word_ids_know_only_training_words(shop):
    task = Task(EnvConfig(data=shop, encoder="word-ids", encoder_options={"max_tokens": 5}))
    first = task.features("test")[0]
    assert first.dtype == np.int32
    assert (first[:3] > 1).all()
    assert first[3:].tolist() == [1, 0]


def test_the_cache_computes_once_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path))
    counter = iter(range(9))

    def value(key):
        return cached("test", key, lambda: {"value": np.array([next(counter)])})["value"].item()

    assert [value("a"), value("a"), value("b")] == [0, 0, 1]
    for path in tmp_path.rglob("*.safetensors"):
        path.write_bytes(b"broken")
    assert [value("a"), value("a")] == [2, 2]
