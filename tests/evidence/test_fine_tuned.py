"""The fine-tuned signal, on a tiny BERT with random weights."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from htc_gym import HTCClassifier, InputError, Taxonomy, load
from htc_gym.corpus import Split
from htc_gym.encoders.transformer import fine_tuning as upper_layers
from htc_gym.encoders.transformer.fine_tuning import LowerLayers
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.evidence.signals.base import Batch
from htc_gym.evidence.signals.fine_tuned import FineTunedModel
from htc_gym.taxonomy import indicator
from tests.encoders.test_int8 import write_wide
from tests.helpers import texts

LABELS = ["paired", "unpaired", *(f"unused{number}" for number in range(10))]
TAXONOMY = Taxonomy.from_paths(LABELS)
QUICK = {"layers": 1, "folds": 2, "epochs": 1}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_wide(tmp_path_factory.mktemp("wide"))


@pytest.fixture(autouse=True)
def short_probe(monkeypatch):
    monkeypatch.setattr(upper_layers, "_FEWEST_PROBE_STEPS", 20)


def examples(count, seed):
    """Whether the first and last letters go together, which neither shows alone."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(2, size=(count, 2))
    middles = rng.choice([*"cdefghijklmnop"], (count, 3))
    items = [" ".join(["ab"[first], *middle, "yz"[last]]) for (first, last), middle in zip(ends, middles, strict=True)]
    return items, [[LABELS[first ^ last]] for first, last in ends]


def split(items, labels):
    return Split(texts(items), indicator([[TAXONOMY.index[label] for label in row] for row in labels], len(TAXONOMY)))


def fitted(model, items, labels, fine_tune=QUICK, **options):
    encoder = EvidenceEncoder(TAXONOMY, {"model": str(model), "fine_tune": fine_tune} | options, "cpu")
    encoder.pin_model()
    return encoder, encoder.fit(split(items, labels))


def signal_of(encoder):
    return next((signal for signal in encoder._signals if isinstance(signal, FineTunedModel)), None)


def batch_of(items, rows=None, candidates=None):
    return Batch(texts(items), None, None, np.arange(len(items)) if rows is None else rows, candidates)


def held_out_logits(encoder):
    return signal_of(encoder).score_held_out(batch_of([], np.arange(encoder.training_set.gold.shape[0])))["logit"]


@pytest.mark.slow
@pytest.mark.parametrize(("head", "many"), [("token", False), ("sequence", False), ("token", True)])
def test_the_tuned_layers_learn_what_the_head_alone_cannot(wide, monkeypatch, head, many):
    if many:
        monkeypatch.setattr(upper_layers, "_MOST_LABELS", 4)
        monkeypatch.setattr(upper_layers, "_HARD_NEGATIVES", 2)
    items, labels = examples(100, 1)
    losses = []
    for tuning in ({"epochs": 1, "learning_rate": 1e-9}, {"epochs": 12}):
        tuning |= {"head": head, "folds": 2}
        encoder, _ = fitted(wide, *examples(240, 0), tuning, among_siblings=many, shortlist=2)
        probabilities = signal_of(encoder).score(batch_of(items))["logit"].sigmoid()[:, TAXONOMY.index["unpaired"]]
        losses.append(log_loss([row == ["unpaired"] for row in labels], probabilities))
    assert losses[1] < 0.1 < 0.4 < losses[0]
    assert encoder.get_state()["blend"][-2] > 0.1


@pytest.mark.slow
def test_a_documents_held_out_logits_do_not_depend_on_its_own_labels(wide):
    items, labels = examples(240, 0)
    once = next(item for item in items if items.count(item) == 1)
    labels[items.index(once)] = ["unused0"]
    first, _ = fitted(wide, items, labels)
    (row,) = first.training_set.gold[:, [TAXONOMY.index["unused0"]]].nonzero()[0]
    labels[items.index(once)] = ["unused1"]
    moved = np.abs(held_out_logits(first) - held_out_logits(fitted(wide, items, labels)[0])).max(1)
    assert moved[row] == 0
    assert moved[row - 1] > 0.01


@pytest.mark.slow
def test_logits_depend_on_neither_the_batch_nor_the_candidates(wide):
    signal = signal_of(fitted(wide, *examples(240, 0))[0])
    items = ["", "a b " * 400, *examples(70, 1)[0]]
    together = signal.score(batch_of(items))["logit"]
    alone = torch.cat([signal.score(batch_of([item]))["logit"] for item in items[:4]])
    torch.testing.assert_close(together[:4], alone, atol=1e-4, rtol=0)
    candidates = np.random.default_rng(0).integers(len(TAXONOMY), size=(len(items), 3))
    listed = signal.score(batch_of(items, candidates=candidates))["logit"]
    torch.testing.assert_close(listed, together.gather(1, torch.tensor(candidates)))


@pytest.mark.parametrize("has_instructions", [False, True])
def test_a_cpu_trains_in_bfloat16_only_if_it_has_the_instructions(wide, monkeypatch, has_instructions):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_instructions})
    encoder = EvidenceEncoder(TAXONOMY, {"model": str(wide), "precision": "float32"}, "cpu")
    lower = LowerLayers(encoder._embedder, 1)
    seen = []
    upper = upper_layers.UpperLayers(lower, "token", len(TAXONOMY))
    (states,) = lower.read(texts(["a b"]))
    upper.layers[0].output.dense.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    upper.loss(states, split(["a b"], [["paired"]]).gold.astype(np.float32))
    upper.embed(states)
    assert seen == [torch.bfloat16 if has_instructions else torch.float32, torch.float32]


@pytest.mark.parametrize("tuned", [1, 5])
def test_the_lower_and_upper_layers_together_are_the_model(wide, tuned):
    encoder = EvidenceEncoder(TAXONOMY, {"model": str(wide), "precision": "float32", "max_tokens": 40}, "cpu")
    documents = texts(["a", "b c " * 50, "d e f"])
    rng = np.random.default_rng(0)
    lower = LowerLayers(encoder._embedder, tuned)
    with lower.stored(documents) as stored:
        found = upper_layers.UpperLayers(lower, "token", 1).embed(stored.read(np.arange(3), 1, rng))
        whole, half = (stored.read(np.arange(3), share, rng) for share in (1, 0.5))
    np.testing.assert_allclose(torch.nn.functional.normalize(found), encoder._embedder.embed(documents), atol=1e-3)
    assert half.attended.sum(1).tolist() == [3, 20, 5]
    assert torch.equal(half.values[:, 0], whole.values[:, 0])


@pytest.mark.slow
def test_a_restored_or_updated_encoder_holds_documents_out_without_their_texts(wide):
    encoder, features = fitted(wide, *examples(240, 0), {"folds": 2, "epochs": 4})
    restored = EvidenceEncoder(TAXONOMY, encoder.options.model_dump(), "cpu")
    restored.set_state(encoder.get_state())
    np.testing.assert_array_equal(held_out_logits(restored), held_out_logits(encoder))

    new = "a q q q y"
    updated = restored.updated(split([new], [["unused3"]]))
    before = held_out_logits(restored)
    after = held_out_logits(updated)
    np.testing.assert_allclose(after[:-1], before, atol=1e-5)
    signal = signal_of(updated)
    (states,) = signal._lower.read(texts([new]))
    fold = signal._folds[len(before) % 2]
    np.testing.assert_allclose(after[-1], fold.logits(fold.embed(states), None)[0], atol=0.01)
    evidence, gold = updated.held_out()
    assert evidence.shape == gold.shape == (len(after), features.shape[1])
    assert updated.updated(split([new], [["unused4"]])).held_out()[0].shape == evidence.shape


@pytest.mark.slow
def test_a_run_stores_the_tuned_weights_and_the_cache_keeps_them(wide, tmp_path, monkeypatch):
    def fit(**options):
        options = {"fine_tune": True} | options
        settings = {"rl_epochs": 0, "epochs": 1, "encoder": f"evidence:{wide}", "encoder_options": options}
        return HTCClassifier(settings=settings).fit(*examples(300, 0))

    model = fit()
    model.save(tmp_path / "run")
    monkeypatch.setattr(FineTunedModel, "_fit_folds", Mock(side_effect=RuntimeError("tuned again")))
    fit(vocabulary=50)
    with pytest.raises(RuntimeError, match="tuned again"):
        fit(fine_tune={"epochs": 1})
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "empty"))
    items, _ = examples(10, 1)
    assert load(tmp_path / "run").predict_scores(items) == model.predict_scores(items)


def test_a_small_corpus_is_not_fine_tuned_even_as_updates_fill_it(wide, caplog):
    assert signal_of(fitted(wide, *examples(20, 0))[0]) is None
    assert "not fine-tuned" in caplog.text
    empty, _ = fitted(wide, [], [])
    assert signal_of(empty.updated(split(*examples(240, 0)))) is None


def test_what_cannot_be_fine_tuned_is_refused_by_name(wide, tmp_path):
    with pytest.raises(InputError, match="fine_tune needs a pretrained model"):
        EvidenceEncoder(TAXONOMY, {"fine_tune": True}, "cpu")
    with pytest.raises(InputError, match="fine_tune is for encoders that are built as BERT is"):
        fitted(write_wide(tmp_path, "mpnet"), *examples(20, 0))
    for tuning, message in (
        ({"epoch": 1}, "epochs"),
        ({"folds": 999}, "999 folds"),
        ({"learning_rate": 1e30}, "diverged"),
    ):
        with pytest.raises(InputError, match=message):
            fitted(wide, *examples(240, 0), tuning)
