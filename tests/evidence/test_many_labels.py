"""The inverted index, the candidates and the hard negatives, which take over from the kernels in a large corpus."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize

from htc_gym import HTCClassifier, InputError, Taxonomy, load
from htc_gym.corpus import Documents, Split
from htc_gym.datasets import synthetic
from htc_gym.encoders.vectoriser import unit_rows
from htc_gym.evidence.blend import prune_training_batch, score_batch
from htc_gym.evidence.candidates import by_rank, choose_candidates
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.evidence.featurizer import fit_salient
from htc_gym.evidence.index.nearest import find_neighbours, postings_of
from htc_gym.evidence.plan import EvidenceOptions, Strategy, make_plan
from htc_gym.evidence.signals.base import Batch
from htc_gym.evidence.solvers import label_svm as label_solver
from htc_gym.taxonomy import indicator

SEEDS = st.integers(0, 2**16)
HARD = {"encoder_options": {"hard_negatives": True, "shortlist": 4}, "rl_epochs": 0}


def random_rows(seed, rows, columns, density=0.3):
    return unit_rows(sparse.random_array((rows, columns), density=density, format="csr", dtype=np.float32, rng=seed))


def made_up_words(count, seed):
    return ["".join(letters) for letters in np.random.default_rng(seed).choice([*"bdfgklmnprstaeiou"], (count, 9))]


def test_the_neighbours_in_a_small_index_are_exact_and_never_the_document_itself():
    vectors = random_rows(0, 200, 60, 0.1)
    cosines = (vectors @ vectors.T).toarray()
    np.fill_diagonal(cosines, 0)
    near = find_neighbours(vectors, postings_of(vectors), vectors, np.arange(200))
    np.testing.assert_allclose(near.closeness, -np.sort(-cosines)[:, : near.rows.shape[1]], atol=1e-6)


@settings(deadline=None, max_examples=25)
@given(SEEDS, st.integers(5, 30))
def test_candidates_are_distinct_and_hold_the_best_label_and_all_ancestors(seed, count):
    taxonomy = synthetic.load(synthetic.Shape(labels=30, depth=2, documents=20, second_parents=0.3), 0).taxonomy
    scores = random_rows(seed, 8, 30, 0.2)
    commonest = np.argsort(taxonomy.levels, kind="stable")[:count]
    candidates = choose_candidates([by_rank(scores, 1)], taxonomy, commonest, 8)
    chosen = indicator(candidates.tolist(), 30)
    assert (np.diff(candidates) > 0).all()
    assert taxonomy.close(chosen).nnz == 8 * count
    scored = np.flatnonzero(np.diff(scores.indptr))
    assert chosen.toarray()[scored, scores.toarray().argmax(1)[scored]].all()


def solve(vectors, signs):
    start = sparse.csr_array((1, vectors.shape[1]), dtype=np.float32)
    return label_solver.fit_labels(vectors, sparse.csr_array(signs[None]), start, hold_out=True)


def test_a_labels_svm_comes_close_to_the_least_loss():
    vectors = random_rows(0, 150, 300, 0.05)
    signs = np.where(vectors[:, :20].sum(axis=1) > 0.35, 1, -1)

    def loss(weights):
        errors = (1 - signs * (vectors @ weights - 1)).clip(min=0)
        value = weights @ weights / 2 + label_solver.C * errors @ errors
        return value, weights - 2 * label_solver.C * (errors * signs) @ vectors

    least = minimize(loss, np.zeros(300), jac=True, method="L-BFGS-B").fun
    assert loss(solve(vectors, signs)[0].toarray()[0])[0] < 1.02 * least < 0.5 * loss(np.zeros(300))[0]


def test_a_held_out_margin_does_not_depend_on_the_documents_own_label():
    vectors, signs = random_rows(0, 70, 40), np.random.default_rng(0).choice([-1, 1], 70)
    before = solve(vectors, signs)[1]
    signs[3] *= -1
    after = solve(vectors, signs)[1]
    assert after[3] == pytest.approx(before[3], abs=1e-6)
    assert abs(after - before).max() > 0.05


@pytest.mark.parametrize("comes_first", [True, False])
def test_first_words_weigh_more_only_where_they_tell_the_labels(comes_first):
    rng, topics, filler = np.random.default_rng(0), made_up_words(40, 0), made_up_words(300, 1)
    labels = rng.integers(40, size=400)
    rows = [[topics[label], *rng.choice(filler, 35)][:: 1 if comes_first else -1] for label in labels]
    texts = [" ".join(row) for row in rows]
    vectorisers, _ = fit_salient(Documents(texts, texts), indicator(labels[:, None].tolist(), 40), 10_000, 2, [], [])
    assert ("openings" in vectorisers[0].state) == comes_first


@pytest.mark.parametrize(
    ("labels", "documents", "options", "keeps_documents", "strategy"),
    [
        (100, 3000, {}, True, Strategy.ALL_LABELS),
        (1600, 300, {}, True, Strategy.AMONG_SIBLINGS),
        (1600, 3000, {}, True, Strategy.HARD_NEGATIVES),
        (1600, 3000, {"among_siblings": True}, True, Strategy.AMONG_SIBLINGS),
        (1600, 3000, {"among_siblings": False}, True, Strategy.ALL_LABELS),
        (1600, 3000, {"hard_negatives": False}, True, Strategy.AMONG_SIBLINGS),
        (100, 300, {"hard_negatives": True, "among_siblings": False}, True, Strategy.HARD_NEGATIVES),
        (100, 0, {"hard_negatives": True}, True, Strategy.ALL_LABELS),
        (100, 300, {}, False, Strategy.ALL_LABELS),
        (1600, 300, {}, False, Strategy.HARD_NEGATIVES),
        (100, 300, {"among_siblings": True}, False, Strategy.HARD_NEGATIVES),
    ],
)
def test_the_size_of_a_corpus_decides_what_the_options_leave_open(
    labels, documents, options, keeps_documents, strategy
):
    taxonomy = Taxonomy([("", str(label)) for label in range(labels)])
    texts = ["text"] * documents
    gold = indicator([[0]] * documents, labels)
    plan = make_plan(EvidenceOptions(**options), taxonomy, Documents(texts, texts), gold, keeps_documents)
    assert plan.strategy is strategy
    assert (plan.region_size is None) == (strategy is Strategy.HARD_NEGATIVES)


def test_two_ways_of_training_cannot_both_be_asked_for():
    options = {"hard_negatives": True, "among_siblings": True}
    with pytest.raises(InputError, match="set only one"):
        HTCClassifier(settings={"encoder_options": options}).fit(["one", "two"], ["a", "b"])


@pytest.mark.slow
def test_a_flat_taxonomys_labels_without_documents_are_found_by_name_or_synonym(tmp_path):
    rng, words, filler = np.random.default_rng(0), made_up_words(600, 0), made_up_words(200, 1)
    rows = [f"{words[label]}\t{words[300 + label]}" for label in range(300)]
    (tmp_path / "taxonomy.tsv").write_text("\n".join(["name\tsynonyms", *rows]))

    def texts_of(labels):
        return [" ".join([*rng.choice(filler, 6), words[label + 300 * rng.integers(2)]]) for label in labels]

    names, seen, unseen = np.array(words), rng.integers(250, size=600), range(250, 300)
    model = HTCClassifier(taxonomy=tmp_path / "taxonomy.tsv", settings=HARD).fit(texts_of(seen), names[seen])
    probabilities = model.predict_proba(texts := texts_of(unseen))
    assert (model.classes_[probabilities.argmax(1)] == names[unseen]).mean() > 0.9
    assert (probabilities > 0).all()
    model.save(tmp_path / "run")
    np.testing.assert_allclose(load(tmp_path / "run").predict_proba(texts), probabilities, atol=2e-4)


def test_given_vectors_train_on_hard_negatives_too():
    labels = np.random.default_rng(0).integers(40, size=500)
    vectors = sparse.hstack([sparse.eye_array(40, format="csr")[labels], random_rows(0, 500, 300, 0.03)], format="csr")
    model = HTCClassifier(settings=HARD).fit(vectors[:400], labels[:400].astype(str))
    assert model.score(vectors[400:], labels[400:].astype(str)) > 0.95


def test_an_update_moves_a_trained_label_half_as_far_as_one_that_had_no_documents():
    words, labels = made_up_words(40, 0), np.random.default_rng(0).integers(20, size=300)
    taxonomy = Taxonomy.from_paths(made_up_words(21, 1))
    texts = [f"{words[label]} {words[20 + label]} {row}" for row, label in enumerate(labels)]
    encoder = EvidenceEncoder(taxonomy, {"hard_negatives": True}, "cpu")
    encoder.fit(Split(Documents(texts, texts), indicator(labels[:, None].tolist(), 21)))
    # Its letters are in no other text, so it starts from the same margin under every label.
    new = Documents(["new"], ["xyxyx wvwvw"])
    updated = encoder.updated(Split(new, indicator([[0, 20]], 21)))
    vector = updated.training_set.featurizer.transform(new, None).vectors
    trained, untrained = (updated.get_state()["signals"]["hard_negatives"]["weights"] @ vector.T).toarray()[[0, 20], 0]
    assert untrained > 1
    assert trained == pytest.approx(untrained / 2, abs=0.01)


def test_choosing_candidates_takes_little_memory_however_deep_the_nominated_labels_are():
    taxonomy = Taxonomy.from_paths([" > ".join([str(branch), *"abcdefg"]) for branch in range(400)])
    scores = sparse.csr_array(np.random.default_rng(0).random((200, len(taxonomy))) * (taxonomy.levels > 6))
    commonest = np.argsort(taxonomy.levels, kind="stable")[:40]
    choose_candidates([scores[:1]], taxonomy, commonest, 1)  # The taxonomy builds its tables on first use.
    tracemalloc.start()
    try:
        choose_candidates([scores], taxonomy, commonest, 200)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * scores.data.nbytes


def test_training_keeps_the_nominations_of_candidates_alone_and_scores_as_with_all():
    corpus = synthetic.load(synthetic.Shape(labels=100, depth=3, documents=200), 0)
    encoder = EvidenceEncoder(corpus.taxonomy, {"hard_negatives": True, "shortlist": 4}, "cpu")
    encoder.fit(corpus.train)
    train = encoder.training_set
    points = train.featurizer.transform(corpus.test.documents, None)
    whole = Batch.of(corpus.test.documents, points, train.index)
    trimmed = Batch.of(corpus.test.documents, points, train.index)
    prune_training_batch(encoder._signals, trimmed)

    expected = score_batch(encoder._signals, whole, held_out=False).values
    np.testing.assert_array_equal(score_batch(encoder._signals, trimmed, held_out=False).values, expected)
    assert trimmed.nominations["taxonomy"].nnz <= trimmed.candidates.size < whole.nominations["taxonomy"].nnz
