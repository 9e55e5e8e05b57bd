import numpy as np
import pytest
import torch
from scipy import optimize, sparse
from sklearn.svm import LinearSVC
from torch.nn.functional import binary_cross_entropy_with_logits

from htc_gym import InputError, Taxonomy
from htc_gym.agents.registry import agent_class
from htc_gym.config.settings import TrainConfig
from htc_gym.datasets.loading import load_corpus
from htc_gym.encoders.networks.convolutional import subgraphs
from htc_gym.encoders.registry import make_encoder
from htc_gym.envs.task import Task
from htc_gym.model.model import Model
from htc_gym.taxonomy import indicator
from tests.encoders.test_networks import build, read
from tests.helpers import run, texts

TREE = Taxonomy([("", "a"), ("", "b"), ("a", "c"), ("a", "d")])
A, B, C, D = range(4)
DEEPEST = [C, D, B, A] * 6
GOLD = TREE.close(indicator([[label] for label in DEEPEST], 4))
INPUTS = np.c_[np.eye(4)[DEEPEST] + np.random.default_rng(0).normal(0, 0.6, (24, 4)), np.ones(24)].astype(np.float32)


def solve(name, **options):
    config = TrainConfig(agent=name, agent_options=options)
    weights = agent_class(name)(config, make_encoder(config, TREE)).solve(sparse.csr_array(INPUTS), GOLD)
    return sparse.csr_array(weights).toarray()


def svm_weights(inputs, wanted, **settings):
    return LinearSVC(fit_intercept=False, tol=1e-6, max_iter=100_000, **settings).fit(inputs, wanted).coef_[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "encoder", "least"),
    [
        *((name, "sparse", 0.9) for name in ("svm", "leaf-svm", "td-svm", "hr-svm", "hmcn")),
        ("hsvm", "lsa", 0.85),
        ("flat", "hlstm", 0.85),
        ("flat", "graph-cnn", 0.85),
    ],
)
def test_each_baseline_learns_and_loads(shop, tmp_path, agent, encoder, least):
    options = {"units": 32} if agent == "hmcn" else {}
    model = run(tmp_path, data=shop, agent=agent, encoder=encoder, agent_options=options, epochs=6)
    assert model.results.test["samples_f1"] > least
    documents = load_corpus(model.agent.config).test.documents
    assert list(Model.load(tmp_path, "cpu").predict(documents)) == list(model.predict(documents))


def test_svm_is_scikit_learns_one_against_the_rest():
    expected = LinearSVC(tol=1e-6).fit(INPUTS[:, :-1], GOLD.toarray()[:, C])
    np.testing.assert_allclose(solve("svm")[:, C], [*expected.coef_[0], *expected.intercept_], atol=1e-3)


def test_leaf_svm_trains_only_the_leaves():
    weights = solve("leaf-svm")
    assert not weights[:-1, A].any()
    np.testing.assert_allclose(weights[:, [B, C, D]], solve("svm")[:, [B, C, D]])


def test_td_svm_trains_among_a_parents_documents_and_never_passes_a_refusal(shop):
    under = GOLD.toarray()[:, A]
    np.testing.assert_allclose(solve("td-svm")[:, C], svm_weights(INPUTS[under], GOLD.toarray()[under, C]), atol=1e-3)
    for name, expected in (("td-svm", ["outdoor"]), ("svm", ["shoes", "outdoor", "sandals"])):
        model = run(data=shop, agent=name)
        model.agent.margins = lambda _: np.array([[-1, 1, 1, -1, -1]], np.float32)
        assert next(model.predict(texts(["mud"])))["labels"] == expected


@pytest.mark.slow
def test_hsvm_reaches_the_optimum_of_the_structured_objective():
    paths = TREE.lineage.toarray().astype(float)
    distances = np.abs(paths[:, None] - paths).sum(2)[DEEPEST] / 2

    def room(values):
        scores = INPUTS @ values[:20].reshape(5, 4) @ paths.T
        return (scores[range(24), DEEPEST][:, None] - scores - distances + values[20:, None]).ravel()

    best = optimize.minimize(
        lambda values: values[:20] @ values[:20] / 2 + values[20:].sum(),
        np.zeros(44),
        constraints={"type": "ineq", "fun": room},
        method="SLSQP",
    )
    np.testing.assert_allclose(solve("hsvm", passes=1500), best.x[:20].reshape(5, 4) @ paths.T, atol=0.05)


def test_hsvm_predicts_one_path(shop):
    (prediction,) = run(data=shop, agent="hsvm").predict(texts(["strap beach toe pole"]))
    assert prediction["labels"] == ["shoes", "sandals"]


def test_hr_svm_is_one_svm_on_the_differences_between_parents_and_children():
    # The nodes are a, b, c, d, a's own leaf and the root.
    paths = np.c_[TREE.lineage.toarray(), [1, 0, 0, 0], np.ones(4)]
    joint = np.einsum("ni,lk->nlik", INPUTS, paths).reshape(24 * 4, -1)
    differences = svm_weights(joint, GOLD.toarray().ravel(), loss="hinge").reshape(5, 6)
    np.testing.assert_allclose(solve("hr-svm", passes=500), differences @ paths.T, atol=0.02)


def test_an_svm_refuses_ids(shop):
    with pytest.raises(InputError, match="needs vectors"):
        run(data=shop, agent="svm", encoder="textcnn")


@pytest.mark.parametrize(
    ("mix", "loss", "fits_mix"),
    [
        ("logits", None, True),
        ("probabilities", None, False),
        ("probabilities", "mixed", True),
        ("logits", "separate", False),
    ],
)
def test_hmcn_mixes_its_outputs_before_or_after_the_sigmoid_and_charges_violations(shop, mix, loss, fits_mix):
    options = {"mix": mix, "loss": loss, "beta": 0.3, "units": 8, "violation_weight": 2, "batch_norm": mix == "logits"}
    task = Task(TrainConfig(data=shop, encoder="lsa", agent_options=options, device="cpu"))
    document = torch.tensor(task.features("train")[:1])
    agent = agent_class("hmcn")(task.config, task.encoder)
    policy = agent.policy
    for weights in policy.parameters():
        weights.data.normal_(std=0.2, generator=torch.Generator().manual_seed(0))
    encoded = policy.encode({"document": document})
    gold = torch.tensor([[1.0, 0, 1, 0, 0]])
    local, whole = policy.outputs(policy.base({"document": document}).embedding)
    if mix == "logits":
        probabilities = (0.3 * local + 0.7 * whole).sigmoid()
    else:
        probabilities = 0.3 * local.sigmoid() + 0.7 * whole.sigmoid()
    torch.testing.assert_close(encoded.label_logits.sigmoid(), probabilities)
    violation = (probabilities[0, [2, 3, 3, 4]] - probabilities[0, [0, 0, 1, 1]]).relu().square().sum()
    fitted = [probabilities.logit()] if fits_mix else [local, whole]
    fit = sum(binary_cross_entropy_with_logits(logits, gold, reduction="sum") for logits in fitted)
    assert violation > 1e-4
    torch.testing.assert_close(agent.supervised_loss(encoded, gold)["train/supervised_loss"], fit + 2 * violation)


def test_hlstm_averages_words_and_then_sentences(shop):
    encoder, network = build(shop, "hlstm", sentences=3, sentence_words=3)
    documents = texts(["mud lace. pole peg camp"])
    rows = torch.tensor(encoder.transform(documents)).view(3, 3).long()[:2]
    sentences = torch.stack([network.sentence(network.words(row[row > 0]))[0].mean(0) for row in rows])
    torch.testing.assert_close(read(encoder, network, documents).embedding[0], network.document(sentences)[0].mean(0))


def test_subgraphs_start_from_the_best_connected_words_and_grow_breadth_first():
    assert subgraphs([2, 3, 4, 3, 5, 6], window=2, count=2, size=6) == [3, 5, 4, 2, 6, 0, 5, 3, 6, 4, 2, 0]


def test_recursive_regularisation_draws_children_to_their_parents(shop):
    def distance(weight):
        options = {"recursive_weight": weight, "subgraphs": 8, "filters": 8}
        return run(
            data=shop, agent="flat", encoder="graph-cnn", encoder_options=options, epochs=1
        ).agent.policy.base.recursive_penalty()

    assert distance(10) < distance(0) / 10
