import numpy as np
import pytest
from scipy import sparse, stats

from htc_gym import Taxonomy
from htc_gym.datasets.loading import load_corpus
from htc_gym.evaluation import bootstrap
from htc_gym.evaluation.breakdown import break_down
from htc_gym.evaluation.tables import as_latex, as_markdown
from htc_gym.metrics import score_predictions
from htc_gym.model.model import PredictionsWithGold
from htc_gym.taxonomy import indicator
from tests.helpers import SHOP, run

SHOES, OUTDOOR, SANDALS, BOOTS, TENTS = range(5)


def test_scores_by_label_level_and_popularity():
    gold = indicator([[SHOES, SANDALS]] * 2 + [[OUTDOOR, TENTS]], 5)
    predicted = indicator([[SHOES, SANDALS], [OUTDOOR, TENTS], [OUTDOOR]], 5)
    found = break_down(
        PredictionsWithGold(predicted, gold, Taxonomy(SHOP), None, 0, None), popularity=np.array([9, 1, 8, 0, 2])
    )
    assert [[label[key] for key in ("precision", "recall")] for label in found["labels"][:2]] == [[1, 0.5], [0.5, 1]]
    assert [group["macro_f1"] for group in found["levels"]] == pytest.approx([2 / 3, 2 / 9])
    assert [group["macro_f1"] for group in found["popularity_thirds"]] == pytest.approx([2 / 3, 1 / 3, 0])
    assert found["confusions"] == [{"missed": "shoes", "given": "outdoor", "documents": 1}]


@pytest.mark.parametrize(("agent", "share"), [("svm", 0.5), ("td-svm", 0)])
def test_only_a_method_that_adds_ancestors_can_be_inconsistent(shop, agent, share):
    model = run(data=shop, agent=agent)
    model.agent.margins = lambda _: np.array([[-1, -1, 1, -1, -1], [1, -1, 1, -1, -1]], np.float32)
    two = load_corpus(model.agent.config).test.take(np.arange(2))
    assert model.predict_with_gold(two).inconsistent == share


def test_the_interval_is_scipys_paired_bootstrap():
    rng = np.random.default_rng(0)
    gold = rng.random((300, 6)) < 0.4
    theirs = gold ^ (rng.random(gold.shape) < 0.2)
    ours = np.where(rng.random(gold.shape) < 0.2, gold, theirs)
    found = bootstrap.interval(
        *(bootstrap.resampled_scores(*map(sparse.csr_array, (said, gold))) for said in (ours, theirs))
    )

    def gains(rows):
        first, second = (score_predictions(said[rows], gold[rows]) for said in (ours, theirs))
        return [first[key] - second[key] for key in found]

    expected = stats.bootstrap([np.arange(300)], gains, n_resamples=400, method="percentile", vectorized=False, rng=0)
    np.testing.assert_allclose(list(found.values()), np.transpose(expected.confidence_interval), atol=0.005)


def test_names_stay_text_in_markdown_and_latex():
    scores = {"mean": dict.fromkeys(bootstrap.METRICS, 0.5), "sd": {}}
    results = {"methods": [{"agent": r"\input{a_b}", "encoder": "<b>|x", "test": scores, "seconds": 1, "bytes": 1}]}
    assert r"\textbackslash{}input\{a\_b\} & $<$b$>$$|$x" in as_latex(results)
    assert r"| \\input{a\_b} | \<b\>\|x |" in as_markdown(results)
