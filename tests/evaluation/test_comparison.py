import json
import re

import numpy as np
import pytest
from scipy import sparse, stats

from htc_gym.evaluation.comparison import gain_intervals, resampled_scores
from htc_gym.evaluation.tables import as_latex, as_markdown
from htc_gym.metrics import score_predictions
from tests.config.test_user_code import CODE
from tests.helpers import refuse, succeed
from tests.test_docs import ROOT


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
    table = [["Agent", "Encoder"], [r"\input{a_b}", "<b>|x"]]
    assert r"\textbackslash{}input\{a\_b\} & $<$b$>$$|$x" in as_latex(table, text_columns=2)
    assert r"| \\input{a\_b} | \<b\>\|x |" in as_markdown(table)


def configs_by_agent(out):
    methods = json.loads((out / "results.json").read_text())["methods"]
    runs = {method["agent"]: out / method["runs"][0]["run"] for method in methods}
    return {agent: json.loads((run / "run.json").read_text())["config"] for agent, run in runs.items()}


@pytest.mark.slow
def test_a_common_recipe_changes_no_method_into_another(shop, tmp_path):
    agents = [f"{ROOT}/agents/paper/{name}.toml" for name in ("flat-only", "sl", "nosl")]
    command = ["compare", shop, "--out", tmp_path, "--config", ROOT / "agents" / "hilap-paper.toml"]
    succeed(*command, "--agents", ",".join([*agents, "hilap"]), "--set", "epochs=1", "--set", "rl_epochs=1")
    configs = configs_by_agent(tmp_path)
    agent_of = {name: config["agent"] for name, config in configs.items()}
    assert agent_of == {"flat-only": "flat", "sl": "hilap-sl", "nosl": "hilap", "hilap": "hilap"}
    assert {(config["batch_size"], config["epochs"]) for config in configs.values()} == {(32, 1)}
    assert configs["nosl"]["supervised_weight"] == 0 < configs["hilap"]["supervised_weight"]


def test_the_table_names_each_reward_and_the_reference_can_be_chosen(shop, tmp_path):
    for folder, reward in (("a", '"rare"'), ("b", "{beta = 2, cost = 0.1}")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "same.toml").write_text(f'agent = "random"\nreward = {reward}\n')
    command = [
        "compare",
        shop,
        "--out",
        tmp_path / "out",
        "--agents",
        f"svm,{tmp_path}/a/same.toml,{tmp_path}/b/same.toml",
    ]
    rows = succeed(*command, "--reference", tmp_path / "a" / "same.toml").stdout.splitlines()
    cells = [re.split("  +", row) for row in rows]
    assert [row[2] for row in cells] == ["Reward", "f1", "rare", "f2, cost=0.1"]
    assert [row[0] for row in cells if "reference" in row] == [f"{tmp_path}/a/same.toml"]
    refuse("unknown reference", *command, "--reference", "hilap")
    assert "Two trials have the same settings" in succeed(*command, "--set", "reward=f1").stderr


def test_runs_that_saw_different_observations_are_not_mixed(shop, tmp_path, monkeypatch):
    command = ["compare", shop, "--out", tmp_path, "--agents"]
    succeed(*command, "svm")
    monkeypatch.setattr("htc_gym.encoders.bag_of_words.SparseEncoder.revision", 2)
    refuse("saw different observations under the same settings", *command, "svm,td-svm")
    succeed(*command, "td-svm,leaf-svm")
