"""Embedding in int8 on a CPU. Every model here has random weights, and is just wide enough to gain from it."""

import pickle
import sys
from string import ascii_lowercase

import numpy as np
import pytest
import torch
import transformers

from htc_gym import InputError
from htc_gym.encoders.transformer import embedder
from htc_gym.encoders.transformer import int8 as precision
from htc_gym.model.model import Model
from tests.encoders.test_pretrained import TEXTS, TINY, by_hand, embed, mean, task
from tests.helpers import succeed, texts

KINDS = pytest.mark.parametrize(
    ("kind", "settings"), [("bert", {}), ("roberta", {}), ("electra", {"embedding_size": 16})]
)


def write_wide(folder, kind="bert", outlier=0.0, **settings):
    """Its weights are large enough that each layer matters. An outlier is one huge state, as large models have."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase, *(f"##{c}" for c in ascii_lowercase)]
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(words), initializer_range=0.1, **sizes, **settings)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    with torch.no_grad():
        for name, values in model.named_parameters():
            values += 0.1 * torch.randn_like(values) if values.ndim == 1 else 0
            if name.endswith("intermediate.dense.bias"):
                values[0] += outlier
            if name.endswith("output.dense.weight") and outlier:
                values[:, 0] = 0
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_wide(tmp_path_factory.mktemp("wide"))


def pinned_encoder(shop, model, **options):
    (encoder := task(shop, f"frozen:{model}", **options).encoder).pin_model()
    return encoder


@KINDS
def test_int8_is_the_default_and_is_close_to_float32(shop, tmp_path, kind, settings):
    model = write_wide(tmp_path, kind, **settings)
    exact = by_hand(model, mean).numpy()
    assert 1e-6 < precision.rounding_error(exact, embed(shop, f"frozen:{model}")) < 0.005
    np.testing.assert_allclose(embed(shop, f"frozen:{model}", precision="float32"), exact, atol=1e-5)


@KINDS
def test_an_embedding_depends_on_neither_batch_nor_threads_and_survives_pickling(shop, tmp_path, kind, settings):
    encoder, items = (
        pinned_encoder(shop, write_wide(tmp_path, kind, **settings), window=8),
        [*TEXTS, "", "mud peg " * 20],
    )
    alone, threads = np.vstack([encoder.transform(texts([text])) for text in items]), torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        together = pickle.loads(pickle.dumps(encoder)).transform(texts(items))
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(together, alone, atol=1e-6)


def test_a_model_that_int8_would_harm_or_cannot_run_stays_in_float32(shop, bert, tmp_path):
    others = write_wide(tmp_path / "outlier", outlier=300), write_wide(tmp_path / "mpnet", "mpnet")
    assert [pinned_encoder(shop, model).options.pinned.precision for model in (bert, *others)] == ["float32"] * 3
    assert pinned_encoder(shop, others[0], precision="int8").options.pinned.precision == "int8"
    with pytest.raises(InputError, match="int8 is for encoders that are built as BERT is"):
        embed(shop, f"frozen:{others[1]}", precision="int8")


def test_a_run_keeps_the_precision_that_it_was_trained_in(shop, wide, tmp_path, monkeypatch):
    def train(name):
        succeed("train", shop, "--out", tmp_path / name, "--encoder", f"frozen:{wide}", *TINY)

    def features(name):
        return Model.load(tmp_path / name, "cpu").agent.encoder.transform(texts(TEXTS))

    train("rounded")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", None)
        train("exact")
        with pytest.raises(InputError, match=r"precision=int8 needs .* pip install onnxruntime"):
            features("rounded")
    np.testing.assert_allclose(features("exact"), by_hand(wide, mean), atol=1e-5)
    expected = embed(shop, f"frozen:{wide}", precision="int8")
    monkeypatch.setattr(embedder, "LARGEST_ERROR", 0)
    np.testing.assert_array_equal(features("rounded"), expected)


@pytest.mark.parametrize("kind", ["frozen", "evidence"])
def test_the_cache_tells_the_precisions_apart(shop, wide, monkeypatch, kind):
    rounded = task(shop, f"{kind}:{wide}").features("train")
    monkeypatch.setattr(embedder, "LARGEST_ERROR", 0)
    assert abs(task(shop, f"{kind}:{wide}").features("train") - rounded).max() > 1e-4
