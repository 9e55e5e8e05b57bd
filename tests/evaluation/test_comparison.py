import json

import numpy as np
from scipy import sparse, stats

from htc_gym.evaluation.comparison import METRICS, as_latex, as_markdown, gain_intervals, resampled_scores
from htc_gym.metrics import score_predictions
from tests.config.test_user_code import CODE
from tests.helpers import refuse, succeed


def test_compare_survives_a_failure_resumes_and_takes_recipes_and_own_agents(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CODE + "\nclass Broken(Frequent):\n    def fit(self, task, tracker): 1 / 0\n")
    (tmp_path / "weak.toml").write_text('agent = "flat"\nepochs = 0\n')
    command = [
        "compare",
        shop,
        "--out",
        "out",
        "--seeds",
        2,
        "--agents",
        "mine.py:Broken,weak.toml,svm,mine.py:Frequent",
    ]
    first = succeed(*command)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    weak, svm, own = results["methods"]
    assert [failure["error"] for failure in results["failures"]] == ["ZeroDivisionError: division by zero"] * 2
    assert (results["reference"]["agent"], weak["agent"], len(own["runs"])) == ("svm", "weak", 2)
    low, high = own["interval"]["samples_f1"]
    assert low < own["test"]["mean"]["samples_f1"] - svm["test"]["mean"]["samples_f1"] < high < 0
    scored = json.loads(succeed("evaluate", tmp_path / "out" / svm["runs"][0]["run"], "--json").stdout)
    assert scored.items() <= svm["runs"][0]["test"].items()
    assert all(
        "mine.py:Frequent" in (tmp_path / "out" / name).read_text()
        for name in ("results.md", "results.tex", "report.html")
    )
    again = succeed(*command)
    assert (again.stdout, again.stderr.count("finished already")) == (first.stdout, 6)
    refuse("unknown agent", "compare", shop, "--out", "other", "--agents", "svm,nothing")


def test_the_interval_is_scipys_paired_bootstrap():
    rng = np.random.default_rng(0)
    gold = rng.random((300, 6)) < 0.4
    theirs = gold ^ (rng.random(gold.shape) < 0.2)
    ours = np.where(rng.random(gold.shape) < 0.2, gold, theirs)
    our_scores = resampled_scores(sparse.csr_array(ours), sparse.csr_array(gold))
    their_scores = resampled_scores(sparse.csr_array(theirs), sparse.csr_array(gold))
    found = gain_intervals(our_scores, their_scores)

    def gains(rows):
        first, second = (score_predictions(said[rows], gold[rows]) for said in (ours, theirs))
        return [first[key] - second[key] for key in found]

    expected = stats.bootstrap([np.arange(300)], gains, n_resamples=400, method="percentile", vectorized=False, rng=0)
    np.testing.assert_allclose(list(found.values()), np.transpose(expected.confidence_interval), atol=0.005)


def test_names_stay_text_in_markdown_and_latex():
    scores = {"mean": dict.fromkeys(METRICS, 0.5), "sd": {}}
    results = {"methods": [{"agent": r"\input{a_b}", "encoder": "<b>|x", "test": scores, "seconds": 1, "bytes": 1}]}
    assert r"\textbackslash{}input\{a\_b\} & $<$b$>$$|$x" in as_latex(results)
    assert r"| \\input{a\_b} | \<b\>\|x |" in as_markdown(results)
