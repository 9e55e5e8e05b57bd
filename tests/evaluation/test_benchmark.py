import json

import numpy as np
import pytest
from scipy import stats

from htc_gym.config.layering import merge
from htc_gym.envs.task import Task
from htc_gym.evaluation import benchmark, leaderboard, suite
from htc_gym.training.train import resolve_config
from tests.datasets.pinning import RELEASES
from tests.helpers import refuse, shop_rows, succeed, write_jsonl, write_shop

MINE = """
import numpy as np
import htc_gym

def stop_at_once(name, task, seed):
    return lambda observations, masks: np.full(len(masks), len(task.taxonomy))

def ask_once(name, task, seed):
    stop = len(task.taxonomy)
    return lambda observations, masks: np.where(masks[:, stop + 1], stop + 1, stop)

class Spendthrift(htc_gym.StepwiseAgent):
    def fit(self, task, tracker):
        env = htc_gym.envs.make_vec(task, 4)
        env.reset(seed=0)
        env.step(env.action_masks().argmax(1))
        tracker.log({}, 2 * self.config.env_steps)
    def action_values(self, observations, masks):
        return np.ones(masks.shape)
    def get_state(self):
        return {}
    def set_state(self, state):
        pass
"""
GOLD = [{"id": row["id"], "labels": row["labels"]} for row in shop_rows(20, 2)]
ON_SHOP = ["benchmark", "--out", "out", "--tasks", "shop"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shop(tmp_path / "shop")
    (tmp_path / "asking.toml").write_text('data = "shop"\nencoder = "evidence"\nask = 0.05\n')
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "theirs").mkdir()


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.slow
def test_all_agents_get_the_same_terms_whatever_their_defaults_and_recipes_say(tmp_path):
    (tmp_path / "own.toml").write_text('agent = "hilap"\nepochs = 1\nreward = "f2"\nmax_labels = 1\nenv_steps = 9\n')
    command = ["benchmark", "--out", "out", "--tasks", "shop,asking.toml", "--reviewers", "specialists"]
    command += ["--agents", "self-critical,own.toml,ask-never,mine.py:Spendthrift", "--steps", 1000, "--seeds", 2]
    first = succeed(*command)
    assert "Ignoring reward, max_labels, env_steps in own.toml" in first.stderr
    results = read_json(tmp_path / "out" / "results.json")
    assert results["failures"] == []
    assert [list(track["methods"]) for track in results["tracks"].values()] == [
        ["self-critical", "own", "mine.py:Spendthrift"],
        ["self-critical", "own", "ask-never", "mine.py:Spendthrift"],
    ]
    for run in results["runs"]:
        config = read_json(tmp_path / "out" / run["run"] / "run.json")["config"]
        assert (config["reward"]["beta"], config["reward"]["rarity"]) == (1, 0)
        assert (config["env_steps"], config["eval_interval"]) == (1000, 100)
        assert (config["min_labels"], config["max_labels"], config["paths"]) == (0, None, "many")
        if run["task"] == "asking-specialists":
            assert [config["ask"][key] for key in ("cost", "false_yes", "false_no")] == [0.05, 0.2, 0.11]
    over = [line.split()[0] for line in first.stdout.splitlines() if "over the budget" in line]
    assert over == ["mine.py:Spendthrift"] * 2
    again = succeed(*command)
    assert (again.stdout, again.stderr.count("finished already")) == (first.stdout, 14)


def test_a_policy_and_predictions_from_outside_are_scored_on_test(tmp_path):
    (tmp_path / "theirs" / "shop").mkdir()
    write_jsonl(tmp_path / "theirs" / "shop" / "0.jsonl", GOLD[::-1])
    write_jsonl(tmp_path / "theirs" / "shop" / "7.jsonl", GOLD[:10] + [row | {"labels": []} for row in GOLD[10:]])
    command = [*ON_SHOP, "--predictions", "theirs", "--policy", "mine.py:stop_at_once", "--reference", "theirs"]
    succeed(*command)
    methods = read_json(tmp_path / "out" / "results.json")["tracks"]["no questions"]["methods"]
    assert methods["theirs"]["tasks"]["shop"] == {
        "seeds": 2,
        "mean": 0.75,
        "margin": pytest.approx(0.25 * 12.706, 1e-4),
    }
    assert (methods["mine.py:stop_at_once"]["iqm"], methods["mine.py:stop_at_once"]["gain"]) == (0, -0.75)
    assert "| theirs |  | unknown | 2 | 75.0" in (tmp_path / "out" / "results.md").read_text()


def test_questions_from_outside_are_paid_for(tmp_path):
    command = ["benchmark", "--out", "out", "--tasks", "asking.toml", "--reviewers", "perfect", "--encoder", "index"]
    command += ["--predictions", "theirs", "--policy", "mine.py:ask_once"]
    file = tmp_path / "theirs" / "asking-perfect.jsonl"
    write_jsonl(file, GOLD)
    refuse("line 1: this task has a reviewer", *command)
    write_jsonl(file, [row | {"questions": 2} for row in GOLD])
    succeed(*command)
    methods = read_json(tmp_path / "out" / "results.json")["tracks"]["perfect"]["methods"]
    assert [method["iqm"] for method in methods.values()] == pytest.approx([0.9, -0.05])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (GOLD[1:], "lacks 1 of the 20 test documents: '2-0'"),
        (GOLD + GOLD[:1], "line 21: '2-0' is predicted twice"),
        ([{"id": 0, "labels": []}], "line 1: no test document has the id '0'. The first has '2-0'"),
        ([GOLD[0] | {"labels": ["bots"]}], "Did you mean 'boots'"),
        ([GOLD[0] | {"labels": "boots"}], "line 1: `labels`: Input should be a valid list"),
        ([{"id": "2-0"}], "line 1: `labels`: Field required"),
        ([GOLD[0] | {"questions": 1}], "the task allows 0"),
    ],
)
def test_predictions_that_do_not_fit_the_test_split_are_refused(tmp_path, rows, message):
    write_jsonl(tmp_path / "theirs" / "shop.jsonl", rows)
    refuse(message, *ON_SHOP, "--predictions", "theirs")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--predictions", "theirs"], "predictions for none of the tasks. A file is named as shop.jsonl is"),
        (["--policy", "mine.py:np"], "must be a function of (name, task, seed)"),
        (["--agents", "ask-voi"], "nothing to run"),
        (["--agents", "svm", "--reference", "smv"], "Did you mean 'svm'"),
        (["--reviewers", "experts"], "unknown reviewer"),
        (["--reference"], "no reference scores ship for these tasks"),
        (["--tasks", "shop,shop/../shop"], "both be called shop"),
    ],
)
def test_a_slip_is_named_before_anything_is_trained(tmp_path, arguments, message):
    refuse(message, *ON_SHOP, *arguments)
    assert not list(tmp_path.glob("out/*/run.json"))


def test_reference_scores_are_mixed_in_only_on_the_same_terms_data_and_observations(tmp_path, monkeypatch):
    succeed("benchmark", "--out", "first", "--tasks", "shop", "--agents", "svm,random")
    shipped = read_json(tmp_path / "first" / "results.json")
    monkeypatch.setattr(benchmark, "shipped_results", lambda: shipped)

    def methods(*arguments):
        succeed(*ON_SHOP, *arguments)
        track = read_json(tmp_path / "out" / "results.json")["tracks"]["no questions"]
        return track["reference"], list(track["methods"])

    assert methods("--reference") == ("svm (shipped)", ["svm (shipped)", "random (shipped)"])
    assert methods("--agents", "svm", "--reference", "random") == ("random (shipped)", ["random (shipped)", "svm"])
    refuse("the shipped scores are for --steps", *ON_SHOP, "--reference", "--steps", 5)

    monkeypatch.setattr("htc_gym.encoders.bag_of_words.SparseEncoder.revision", 2)
    refuse("saw different observations", *ON_SHOP, "--agents", "td-svm", "--reference")
    write_jsonl(tmp_path / "shop" / "train.jsonl", shop_rows(61))
    refuse("saw different data", *ON_SHOP, "--policy", "mine.py:stop_at_once", "--reference")


def test_a_runs_folder_has_the_whole_name_of_its_task(tmp_path):
    write_shop(tmp_path / "the-first-of-two-shops-with-long-names")
    succeed("benchmark", "--out", "out", "--tasks", "the-first-of-two-shops-with-long-names", "--agents", "svm")
    (run,) = read_json(tmp_path / "out" / "results.json")["runs"]
    assert run["run"].startswith("the-first-of-two-shops-with-long-names_svm_0_")


def runs_of(method, scores):
    """A run for each of the `(seeds, tasks)` scores."""
    runs = []
    for (seed, task), score in np.ndenumerate(scores):
        runs.append({"method": method, "task": str(task), "seed": seed, "test": {"samples_f1": score}})
    return runs


def test_the_aggregate_is_the_interquartile_mean_with_a_stratified_bootstrap():
    scores = np.random.default_rng(0).normal([0.1, 0.4, 0.5, 0.9], 0.05, (5, 4))
    tasks = [suite.SuiteTask(str(number), "track", {}) for number in range(4)]
    runs = runs_of("whole", scores) + runs_of("partial", scores[:, :3]) + runs_of("better", scores + 0.2)
    methods = leaderboard.summarise(runs, tasks, "whole")["track"]["methods"]

    def middle_half(*columns):
        return np.sort(np.concatenate(columns))[5:15].mean()

    assert methods["whole"]["iqm"] == pytest.approx(middle_half(*scores.T))
    expected = stats.bootstrap(list(scores.T), middle_half, n_resamples=2000, method="percentile", rng=0)
    assert methods["whole"]["interval"] == pytest.approx(list(expected.confidence_interval), abs=0.003)
    low, high = methods["better"]["gain_interval"]
    assert 0.15 < low < methods["better"]["gain"] == pytest.approx(0.2)
    assert 0.2 < high < 0.25
    assert "iqm" not in methods["partial"]


def test_reference_scores_ship_for_the_whole_suite():
    shipped = suite.shipped_results()
    tasks = suite.tasks_of(suite.IDS, list(suite.REVIEWERS))
    expected = {(task.name, agent, seed) for task in tasks for agent in task.reference_agents for seed in range(3)}
    assert {(run["task"], run["method"], run["seed"]) for run in shipped["runs"]} == expected
    assert shipped["terms"] == suite.Terms.of()._asdict()
    assert "over the budget" not in succeed("benchmark", "--out", "out", "--reference").stdout


@pytest.mark.slow
def test_the_shipped_scores_are_of_todays_data_and_observations(real_data):
    """If an encoder has a new revision, run the benchmark again, as CONTRIBUTING.md says."""
    for task in suite.tasks_of(suite.IDS, ["perfect"]):
        release = RELEASES.get(task.name.removesuffix("-perfect").replace("-Ask", ""))
        data = {} if release is None else {"data": real_data / release}
        for run in suite.shipped_results()["runs"]:
            if run["task"] == task.name and run["seed"] == 0:
                today = Task(resolve_config(merge(task.settings, data, {"agent": run["method"]})))
                assert (run["data"], run["observations"]) == (today.corpus.fingerprint, today.fingerprint)
