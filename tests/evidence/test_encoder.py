import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

from htc_gym import HTCClassifier, InputError, Taxonomy, load
from htc_gym.config.settings import EnvConfig
from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.datasets import synthetic
from htc_gym.encoders.vectoriser import Vectoriser
from htc_gym.envs.task import Task
from htc_gym.evidence.calibrator import Calibrator
from htc_gym.evidence.shortlist import (
    ANCESTOR,
    CHILD,
    DESCENDANT,
    PARENT,
    SIBLING,
    Shortlister,
    Shortlists,
    label_facts,
)
from htc_gym.evidence.solvers import ridge as ridge_solver
from htc_gym.evidence.solvers import svm as svm_solver
from htc_gym.model.model import Model
from htc_gym.model.scoring import all_measures
from htc_gym.taxonomy import indicator
from tests.helpers import SHOP, SHOP_WORDS, run

CORPUS = synthetic.load(synthetic.Shape(labels=30, documents=1200, words=15, second_parents=0.3), 0)
WAYS = {
    "whole": {},
    "regions": {"kernel_documents": 300},
    "siblings": {"kernel_documents": 300, "among_siblings": True},
    "hard negatives": {"hard_negatives": True},
}


def task_of(train, **options):
    corpus = Corpus(CORPUS.taxonomy, train, CORPUS.dev, CORPUS.test)
    return Task(EnvConfig(encoder="evidence", encoder_options=options, device="cpu"), corpus)


def mean_auc(task, split):
    """Within each label, so that knowing which labels are common earns nothing."""
    evidence, gold = task.features(split).toarray(), task.gold(split).toarray()
    return np.mean([roc_auc_score(gold[:, i], evidence[:, i]) for i in range(gold.shape[1]) if gold[:, i].any()])


def test_the_svms_converge_to_liblinears():
    vectors = Vectoriser.fit(CORPUS.train.documents, "words", 10_000)[1]
    gold = CORPUS.train.gold.toarray()[:, :5]
    _, coefficients = svm_solver.fit_svms(vectors, torch.tensor(gold), passes=60)
    margins = ((vectors @ vectors.T).toarray() + svm_solver.INTERCEPT) @ coefficients.numpy()
    vectors.indices, vectors.indptr = vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
    for label in range(5):
        peer = LinearSVC(C=svm_solver.C, intercept_scaling=svm_solver.INTERCEPT**0.5, random_state=0).fit(
            vectors, gold[:, label]
        )
        np.testing.assert_allclose(margins[:, label], peer.decision_function(vectors), atol=0.002)


def test_with_the_passes_that_training_uses_the_svms_decide_as_liblinear_does():
    """The corpus is large enough not to be given extra passes."""
    corpus = synthetic.load(synthetic.Shape(labels=30, documents=16_000, words=15), 0)
    vectoriser, vectors = Vectoriser.fit(corpus.train.documents, "words", 10_000)
    gold, new = corpus.taxonomy.close(corpus.train.gold).toarray()[:, :5], vectoriser.transform(corpus.test.documents)
    coefficients = svm_solver.fit_svms(vectors, torch.tensor(gold))[1].numpy()
    ours = new @ (vectors.T @ coefficients) + svm_solver.INTERCEPT * coefficients.sum(0)
    vectors.indices, vectors.indptr = vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
    peer = LinearSVC(C=svm_solver.C, intercept_scaling=svm_solver.INTERCEPT**0.5, random_state=0)
    theirs = np.stack([peer.fit(vectors, column).decision_function(new) for column in gold.T], 1)
    assert abs(ours - theirs).mean() < 0.065
    assert ((ours > 0) == (theirs > 0)).mean() > 0.994


@pytest.mark.parametrize("first", [0, 13])
def test_kernel_ridge_leaves_each_row_out_exactly(first):
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(20, 5)), rng.random((20, 3))
    left_out, _ = ridge_solver.fit_kernel_ridge(torch.tensor(points @ points.T), torch.tensor(targets), 0.3, first)
    for row in range(first, 20):
        peer = KernelRidge(alpha=0.3).fit(np.delete(points, row, 0), np.delete(targets, row, 0))
        np.testing.assert_allclose(left_out[row - first], peer.predict(points[[row]])[0], atol=1e-9)


def test_a_shortlist_holds_its_ancestors_and_knows_their_relations():
    taxonomy = Taxonomy([("", "a"), ("a", "b"), ("b", "c"), ("", "d"), ("", "e")])
    facts = label_facts(taxonomy, sparse.csr_array(np.ones((1, 5))))
    shortlister = Shortlister(taxonomy, facts, np.array([1.0, 0]), 4, torch.device("cpu"))
    lists = shortlister(torch.tensor([[-9.0, -9, 5, 1, 0]])[..., None], None)
    assert lists.labels.tolist() == [[0, 1, 2, 3]]
    assert lists.relations[0].tolist() == [
        [0, CHILD, DESCENDANT, SIBLING],
        [PARENT, 0, CHILD, 0],
        [ANCESTOR, PARENT, 0, 0],
        [SIBLING, 0, 0, 0],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_evidence_is_calibrated_and_as_good_on_train_as_on_new_documents(way):
    task = task_of(CORPUS.train, **WAYS[way])
    assert mean_auc(task, "test") > 0.85
    # Leaving a document out of a small family costs it more than leaving it out of the corpus.
    expected = mean_auc(task, "test") - 0.02 * (way == "siblings")
    assert mean_auc(task, "train") == pytest.approx(expected, abs=0.03)
    for split in ("train", "test"):
        evidence, gold = task.features(split).toarray(), task.gold(split).toarray()
        np.testing.assert_array_equal(evidence, task.taxonomy.cap_by_parents(evidence))
        for low, high in ((0, 0.2), (0.2, 0.8), (0.8, 1)):
            within = (low <= evidence) & (evidence <= high)
            assert evidence[within].mean() == pytest.approx(gold[within].mean(), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize(("way", "copies"), [("whole", 3), *((way, 1) for way in WAYS)])
def test_with_shuffled_labels_training_evidence_is_at_chance(way, copies):
    order = np.random.default_rng(0).permutation(len(CORPUS.train))
    shuffled = Split(CORPUS.train.documents, CORPUS.train.gold[order])
    assert 0.44 < mean_auc(task_of(Split.join([shuffled] * copies), **WAYS[way]), "train") < 0.53


@pytest.mark.slow
@pytest.mark.parametrize("way", ["regions", "siblings", "hard negatives"])
def test_evidence_depends_on_neither_the_batch_nor_the_threads(way):
    task = task_of(CORPUS.train, **WAYS[way])
    whole, documents, threads = task.features("test").toarray(), CORPUS.test.documents, torch.get_num_threads()
    for row in range(5):
        np.testing.assert_allclose(task.encoder.transform(documents.take([row])).toarray()[0], whole[row], atol=1e-4)
    unknown = task.encoder.transform(Documents(["a", "b"], ["", "unheard of"]))
    assert np.isfinite(unknown.data).all()
    torch.set_num_threads(2)
    try:
        np.testing.assert_allclose(task.encoder.transform(documents).toarray(), whole, atol=1e-4)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


@pytest.mark.slow
def test_a_large_taxonomy_trains_among_siblings_and_loads_again(tmp_path):
    shape = {"labels": 1600, "depth": 3, "documents": 260, "second_parents": 0.2, "noise": 0.2}
    model = run(tmp_path, dataset="synthetic", data_options=shape, rl_epochs=1)
    assert model.agent.encoder.get_state()["strategy"] == "among_siblings"
    assert model.results.test["samples_f1"] > 0.4
    test = synthetic.load(synthetic.Shape(**shape), 0).test
    assert all_measures(Model.load(tmp_path, "cpu"), test) == pytest.approx(model.results.test)


def test_a_handful_of_documents_is_enough():
    train = Split(Documents(list("abc"), list(SHOP_WORDS.values())), indicator([[2], [3], [4]], 5))
    test = Split(Documents(list("abc"), ["summer beach", "mud hike", "canvas peg"]), train.gold)
    task = Task(EnvConfig(encoder="evidence"), Corpus(Taxonomy(SHOP), train, test, test))
    assert task.features("test").toarray()[:, 2:].argmax(1).tolist() == [0, 1, 2]


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(SHOP_WORDS.values()).split()]
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.BertModel(
        transformers.BertConfig(vocab_size=len(words), max_position_embeddings=32, **sizes)
    ).save_pretrained(folder)
    return folder


def test_a_sentence_encoder_adds_to_the_evidence(shop, tiny_model):
    plain, embedded = (Task(EnvConfig(data=shop, encoder=name)) for name in ("evidence", f"evidence:{tiny_model}"))
    assert mean_auc(embedded, "test") > 0.95
    assert abs(embedded.features("test") - plain.features("test")).max() > 1e-3
    texts = ["", "mud", "lace ankle " * 500]
    together = embedded.encoder.transform(Documents(texts, texts)).toarray()
    for row, text in enumerate(texts):
        np.testing.assert_allclose(
            embedded.encoder.transform(Documents([text], [text])).toarray()[0], together[row], atol=1e-4
        )


@pytest.mark.parametrize("options", [{}, {"hard_negatives": True}])
def test_a_run_finds_its_model_folder_from_any_directory(options, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_model.parent)
    model = HTCClassifier(encoder=f"evidence:{tiny_model.name}", settings={"encoder_options": options})
    model.fit(SHOP_WORDS.values(), SHOP_WORDS.keys()).save(tmp_path)
    monkeypatch.chdir("/")
    assert load(tmp_path).predict(["mud hike"]) == [["boots"]]


def test_a_model_that_cannot_be_loaded_is_named(shop, tmp_path):
    with pytest.raises(InputError, match=r"cannot load the model .* give a folder"):
        Task(EnvConfig(data=shop, encoder=f"evidence:{tmp_path}")).features("train")


@torch.no_grad()
def test_one_shortlist_is_corrected_as_it_is_in_a_batch():
    torch.manual_seed(0)
    calibrator, relations = Calibrator(9, 4, most_slots=6), torch.randint(6, (2, 5, 5), dtype=torch.uint8)
    for weights in (calibrator.centre, *calibrator.parameters()):
        weights.normal_(std=0.5)
    calibrator.spread += torch.rand(4)
    calibrator.bounds.clamp_(-1, 1)
    lists = Shortlists(torch.randint(9, (2, 5)), torch.randn(2, 5), torch.randn(2, 5, 4), relations)
    np.testing.assert_allclose(calibrator.correct(lists.take(torch.tensor([1]))), calibrator(lists)[1:], atol=1e-5)
