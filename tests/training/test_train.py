import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from htc_gym import InputError, Taxonomy
from htc_gym.config.settings import TrainConfig
from htc_gym.datasets.loading import load_corpus
from htc_gym.model.calibration import Calibration
from htc_gym.model.model import Model
from htc_gym.taxonomy import indicator
from htc_gym.training.inferred_limits import infer_limits
from htc_gym.training.train import resolve_config
from tests.helpers import SHOP, corpus_of, label_scores, label_sets, run, taxonomies, with_ancestors

NOISY = {"dataset": "synthetic", "data_options": {"labels": 20, "documents": 1500, "words": 12, "second_parents": 0.3}}
AGENTS = [
    ("self-critical", "evidence"),
    ("self-critical", "sparse"),
    ("hilap", "sparse"),
    ("hilap-sl", "lsa"),
    ("flat", "word-ids"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "encoder"), AGENTS)
def test_each_agent_learns_and_predicts_the_same_alone_and_after_loading(shop, tmp_path, agent, encoder):
    model = run(tmp_path, data=shop, agent=agent, encoder=encoder, epochs=12, rl_epochs=6)
    assert model.results.test["samples_f1"] > 0.9
    documents = load_corpus(model.agent.config).test.documents
    together = label_scores(model, documents)
    assert label_scores(Model.load(tmp_path, "cpu"), documents) == together
    for row in range(5):
        assert label_scores(model, documents.take([row]))[0] == pytest.approx(together[row], abs=1.1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "encoder"), AGENTS[:3])
def test_a_seed_fixes_the_model_and_leaves_the_callers_random_state(tmp_path, monkeypatch, agent, encoder):
    def weights(name, seed):
        monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / f"cache-{name}"))
        shape = {"dataset": "synthetic", "data_options": {"documents": 400}}
        run(tmp_path / name, **shape, agent=agent, encoder=encoder, seed=seed, epochs=1, rl_epochs=1)
        return [(tmp_path / name / f"{part}.safetensors").read_bytes() for part in ("encoder", "agent")]

    before = torch.get_rng_state()
    assert weights("a", 1) == weights("b", 1) != weights("c", 2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_rewards_alone_teach_the_papers_network(shop):
    model = run(
        data=shop,
        agent="hilap",
        epochs=0,
        supervised_weight=0,
        rl_epochs=12,
        patience=12,
        rl_learning_rate=0.005,
        rl_dropout=0,
        entropy_weight=0.05,
    )
    start, end = (stage.dev["samples_f1"] for stage in model.results.stages)
    assert end > max(0.8, start + 0.15)


def test_early_stopping_keeps_the_best_epoch_on_dev(tmp_path):
    model = run(tmp_path, **NOISY, agent="flat", epochs=60, patience=2, learning_rate=0.05)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    curve = [event.value for event in events.Scalars("supervised/eval/samples_f1")]
    assert np.argmax(curve) < len(curve) - 1 < 60
    assert model.evaluate(load_corpus(model.agent.config).dev)["samples_f1"] == pytest.approx(max(curve))


@pytest.mark.slow
def test_rewards_steer_the_default_agent():
    def dev(reward):
        return run(**NOISY, reward=reward, rl_epochs=3).results.dev

    eager, even, wary = dev("f2"), dev("f1"), dev("f0.5")
    assert eager["micro_recall"] > even["micro_recall"] > wary["micro_recall"]
    assert eager["micro_precision"] < even["micro_precision"] < wary["micro_precision"]


@pytest.mark.slow
def test_a_budget_holds_and_scores_are_calibrated():
    model = run(**NOISY, reward={"budget": 3}, rl_epochs=1)
    test = load_corpus(model.agent.config).test
    predictions, gold = label_scores(model, test.documents), test.gold.toarray()
    assert max(map(len, predictions)) == 3
    pairs = [
        (score, gold[i, model.taxonomy.index[label]])
        for i, row in enumerate(predictions)
        for label, score in row.items()
    ]
    for half in np.array_split(sorted(pairs), 2):
        assert half[:, 0].mean() == pytest.approx(half[:, 1].mean(), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "encoder"), AGENTS)
@settings(max_examples=8)
@given(taxonomies(), st.data())
def test_predictions_hold_their_ancestors_and_never_outscore_them(agent, encoder, taxonomy, data):
    corpus = corpus_of(taxonomy, [[0], *data.draw(label_sets(taxonomy, 4))])
    model = run(corpus=corpus, agent=agent, encoder=encoder, epochs=1, rl_epochs=1, min_labels=3, paths="many")
    for scores in label_scores(model, corpus.test.documents):
        assert len(scores) >= min(3, len(taxonomy))
        for label, score in scores.items():
            assert all(0 <= score <= scores[above] <= 1 for above in with_ancestors(taxonomy, [label]))


@pytest.mark.parametrize(
    ("gold", "given", "expected"),
    [
        ([[3], [4], [0]], {}, {"min_labels": 1, "paths": "one"}),
        ([[3], []], {}, {"paths": "one"}),
        ([[2, 4]], {}, {"min_labels": 1}),
        ([[3]], {"paths": "many", "min_labels": 0}, {}),
        ([[2, 4], []], {"reward": {"budget": 2}}, {"max_labels": 2}),
    ],
)
def test_limits_are_inferred_only_where_all_documents_fit_and_the_user_is_silent(gold, given, expected):
    assert infer_limits(TrainConfig(**given), Taxonomy(SHOP), indicator(gold, 5)) == expected


def test_refit_learns_from_the_held_out_documents_too(shop):
    model = run(data=shop, agent="flat", encoder="word-ids", refit=True, epochs=2)
    assert {"item0x0", "item1x0", "item2x0"} <= set(model.agent.encoder.get_state()["vocabulary"])


def test_calibration_recovers_a_known_distortion():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, 20_000)
    assert Calibration.fit(logits, rng.logistic(size=20_000) < logits / 2 - 1) == pytest.approx((0.5, -1), abs=0.06)
    assert Calibration.fit(logits, logits < 0).slope == pytest.approx(0.01)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_device_is_named():
    with pytest.raises(InputError, match="device 'cuda' is not available"):
        resolve_config({"device": "cuda"})


def test_hilap_sl_is_hilaps_first_stage(shop):
    alone, first = (
        run(data=shop, agent=agent, epochs=2, rl_epochs=1).results.stages[0] for agent in ("hilap-sl", "hilap")
    )
    assert alone == first


def test_only_the_default_agent_returns_to_a_better_supervised_stage():
    def dev(agent):
        model = run(**NOISY, agent=agent, encoder="sparse", epochs=4, rl_epochs=1, rl_learning_rate=1e-9)
        return model.results.stages[0].dev["samples_f1"], model.evaluate(load_corpus(model.agent.config).dev)[
            "samples_f1"
        ]

    assert np.subtract(*dev("hilap")) > 0
    assert np.subtract(*dev("self-critical")) <= 0
