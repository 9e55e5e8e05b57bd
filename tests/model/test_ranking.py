import json
import random

import numpy as np
import pytest
from sklearn import metrics

from htc_gym import HTCClassifier, InputError, Taxonomy
from htc_gym.evidence.encoder import EvidenceEncoder
from htc_gym.model import ranking
from htc_gym.taxonomy import indicator
from tests import helpers
from tests.helpers import refuse, shop_rows, succeed, write_corpus, write_jsonl, write_shop

TREE = Taxonomy([(f"g{at % 4}", f"l{at}") for at in range(20)])
IS_LEAF = np.array([label.startswith("l") for label in TREE.labels])


def noisy(count, seed):
    rng = random.Random(seed)
    pairs = [rng.sample(range(20), 2) for _ in range(count)]
    texts = [" ".join(f"w{at}" for at in [pair[0], *rng.sample(range(20), 2)]) for pair in pairs]
    return texts, [[f"l{at}" for at in pair] for pair in pairs]


TEXTS, LABELS = noisy(40, 1)
GOLD = TREE.close(indicator([map(TREE.find, labels) for labels in LABELS], len(TREE))).toarray()


@pytest.fixture(scope="module")
def model():
    settings = {"epochs": 1, "rl_epochs": 0, "encoder_options": {"shortlist": 8}}
    return HTCClassifier(taxonomy=TREE, settings=settings).fit(*noisy(120, 0))


@pytest.fixture
def encoded(monkeypatch):
    """Counts the documents that are encoded, by method."""
    counts = {"transform": 0, "transform_with_ranking": 0}
    for name in counts:

        def counting(encoder, documents, name=name, method=getattr(EvidenceEncoder, name)):  # noqa: B008
            counts[name] += len(documents)
            return method(encoder, documents)

        monkeypatch.setattr(EvidenceEncoder, name, counting)
    return counts


def test_the_measures_are_those_of_predict_proba_and_of_top_k(model):
    probabilities, scores = (
        model.predict_proba(TEXTS),
        model.score_ranking(TEXTS, LABELS, top_k=[3, 12], leave_out=["g0"]),
    )
    counted = model.classes_ != "g0"
    area = metrics.average_precision_score(GOLD[:, counted], probabilities[:, counted], average="micro")
    assert scores["micro_average_precision"] == pytest.approx(area, abs=1e-3)
    ndcg = metrics.ndcg_score(GOLD[:, IS_LEAF], probabilities[:, IS_LEAF], k=12)
    assert scores["ndcg_at_12"] == pytest.approx(ndcg, abs=1e-3)
    hits = [len(set(top) & set(gold)) for top, gold in zip(model.predict(TEXTS, top_k=3), LABELS, strict=True)]
    assert 0.2 < scores["precision_at_3"] == pytest.approx(np.mean(hits) / 3)


def test_documents_are_encoded_once(model, encoded):
    model.score_ranking(TEXTS, LABELS)
    model.predict(TEXTS, top_k=3)
    assert sum(encoded.values()) == 2 * len(TEXTS)


@pytest.mark.parametrize("most_labels", [10, 10_000])
def test_training_encodes_each_held_out_document_once(encoded, monkeypatch, tmp_path, most_labels):
    monkeypatch.setattr(ranking, "_MAX_DENSE_LABELS", most_labels)
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "home"))
    splits = {"train": noisy(120, 0), "dev": noisy(10, 2), "test": noisy(25, 3)}
    rows = {name: [{"text": a, "labels": b} for a, b in zip(*split, strict=True)] for name, split in splits.items()}
    data = write_corpus(tmp_path / "data", TREE.edges, **rows)
    assert "mrr" in helpers.run(data=data, rl_epochs=1, encoder_options={"shortlist": 12}).results.test
    assert sum(encoded.values()) == 10 + 25


@pytest.mark.parametrize("way", [{}, {"among_siblings": True}, {"hard_negatives": True}], ids=str)
def test_predict_proba_ranks_the_labels_off_the_shortlist_too(way):
    settings = {"rl_epochs": 0, "encoder_options": {"shortlist": 4} | way}
    probabilities = HTCClassifier(taxonomy=TREE, settings=settings).fit(*noisy(120, 0)).predict_proba(TEXTS)
    assert probabilities.min() > 0
    leaves, gold = probabilities[:, IS_LEAF], GOLD[:, IS_LEAF]
    assert np.mean([len(set(row)) for row in leaves]) > 12
    assert metrics.roc_auc_score(gold[leaves < 1e-4], leaves[leaves < 1e-4]) > 0.5


@pytest.mark.parametrize("k", [2, 5, 8, 12])
def test_shortlists_give_the_same_first_k_as_all_labels(model, monkeypatch, k):
    corrected = model.update(TEXTS[:2], answers=[{"l19": True}, {f"g{at}": False for at in range(3)}])

    def results():
        scores = corrected.score_ranking(TEXTS, LABELS, top_k=k)
        at_k = {key: round(value, 9) for key, value in scores.items() if "_at_" in key}
        return at_k, corrected.predict_details(TEXTS, top_k=k, threshold=0.2)

    dense = results()
    monkeypatch.setattr(ranking, "_MAX_DENSE_LABELS", 10)
    assert results() == dense


def test_many_labels_are_ranked_by_their_shortlists_alone(model, monkeypatch, encoded):
    monkeypatch.setattr(ranking, "_MAX_DENSE_LABELS", 10)
    model.score_ranking(TEXTS, LABELS, top_k=2)
    model.predict(TEXTS, top_k=2)
    assert encoded == {"transform": 2 * len(TEXTS), "transform_with_ranking": 0}


@pytest.mark.parametrize("options", [{"top_k": 0}, {"top_k": []}, {"top_k": 1.5}, {"leave_out": "nothing"}])
def test_bad_options_are_refused(model, options):
    with pytest.raises(InputError, match=r"top_k takes|unknown label 'nothing'"):
        model.score_ranking(TEXTS, LABELS, **options)


def test_evaluate_reports_the_measures(tmp_path):
    succeed("train", write_shop(tmp_path / "shop"), "--out", run := tmp_path / "run", "--agent", "svm")
    ranking_table = succeed("evaluate", run).stdout.split("\n\n")[1]
    head, row = map(str.split, ranking_table.splitlines())
    assert head == ["P@1", "P@3", "P@5", "nDCG@3", "nDCG@5", "MRR", "Micro-AP"]
    assert row[:2] == ["test", "1.0000"]
    wrong = write_jsonl(tmp_path / "wrong.jsonl", [{"text": "pole canvas peg", "labels": ["sandals"]}])
    left_out = ["--leave-out", "tents", "--leave-out", "boots"]
    for flags, expected in (([], 0), (left_out, 1)):
        scores = json.loads(succeed("evaluate", run, wrong, "--json", "--top-k", 1, *flags).stdout)
        assert scores["precision_at_1"] == expected
        assert "precision_at_3" not in scores
    refuse("unknown label 'tens'", "evaluate", run, "--leave-out", "tens")


def test_a_refit_on_dev_never_sees_test_and_a_full_one_says_that_it_did(tmp_path):
    shop = write_shop(tmp_path / "shop")
    for split, word in (("dev", "kayak"), ("test", "canoe")):
        odd = [{"text": f"{word} {split}{at}", "labels": ["tents"]} for at in range(8)]
        write_jsonl(shop / f"{split}.jsonl", shop_rows(12, len(split)) + odd)
    for flag, known in (("--refit-dev", [True, False]), ("--refit", [True, True])):
        succeed("train", shop, "--out", run := tmp_path / flag, "--agent", "svm", flag)
        lines = succeed("predict", run, stdin="kayak\ncanoe\n").stdout.splitlines()
        assert [json.loads(line)["scores"].get("tents", 0) > 0.6 for line in lines] == known
        assert json.loads(succeed("evaluate", run, "--split", "dev", "--json").stdout)["trained_on"] == 20

    honest = succeed("evaluate", tmp_path / "--refit-dev", "--json")
    assert json.loads(honest.stdout) == json.loads((tmp_path / "--refit-dev/run.json").read_text())["results"]["test"]
    assert "training scores" not in honest.stderr
    flattered = succeed("evaluate", tmp_path / "--refit")
    assert "The run was trained on 20 of these documents." in flattered.stdout
    assert "training scores" in flattered.stderr
    assert "--refit-dev" in flattered.stderr
    refuse("either --refit", "train", shop, "--out", tmp_path / "both", "--refit", "--refit-dev")
