import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.config.test_user_code import CODE
from tests.helpers import SHOP, refuse, shop_rows, succeed, write_corpus

SCRIPT = "<script>document.title='run'</script>"


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    succeed("train", shop, "--out", out := tmp_path_factory.mktemp("run"), "--set", "rl_epochs=1")
    return out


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


def test_explain_walks_the_episode_that_predict_plays(run):
    found = json.loads(succeed("explain", run, "lace mud hike", "--json").stdout)
    placed = [label for step in found["steps"] for label in [step["chosen"], *step["ancestors"]]]
    assert (set(placed[:-1]), placed[-1]) == (set(found["scores"]), None)
    assert set(found["scores"]) == {"shoes", "outdoor", "boots"}
    assert all(step["choices"][0]["label"] == step["chosen"] for step in found["steps"])
    assert sum(choice["probability"] for choice in found["steps"][0]["choices"]) == pytest.approx(1)
    text = succeed("explain", run, "lace mud hike").stdout
    assert "min_labels rules out STOP" in text
    assert "It stopped because STOP was likelier than the best label left" in text


def test_explain_names_the_limit_that_ended_an_episode(shop, tmp_path):
    succeed("train", shop, "--out", tmp_path, "--agent", "svm", "--set", "max_labels=1")
    assert "would pass max_labels=1" in succeed("explain", tmp_path, "pole peg").stdout


def test_the_report_also_gives_its_figures_as_json(run, tmp_path):
    succeed("report", run, "--out", tmp_path / "a.json")
    scores = json.loads((tmp_path / "a.json").read_text())["scores"]
    assert json.loads(succeed("evaluate", run, "--json").stdout).items() <= scores.items()
    refuse("new .json file", "report", run, "--out", run / "run.json")


def test_a_frame_shows_what_is_placed(shop):
    env = gym.make("HTC-HPO-v0", data=shop, encoder="index", render_mode="rgb_array")
    env.reset(seed=0)
    frames = [env.render() for _ in map(env.step, [0, 2])]
    assert (frames[0].shape, frames[0].dtype) == (frames[1].shape, np.uint8)
    blue = [(frame == (0x9E, 0xCA, 0xE1)).all(2).sum() for frame in frames]
    assert blue[1] > blue[0] > 0


def test_a_browser_shows_5000_labels_and_users_markup_as_text_with_no_request(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    edges = [*SHOP, ("shoes", SCRIPT), *((f"group {number % 50}", f"label {number}") for number in range(5000))]
    test = [*shop_rows(5, 1), {"text": f'{SCRIPT} <img src="x.png"> pole peg camp', "labels": [SCRIPT]}]
    succeed(
        "train",
        write_corpus(tmp_path, edges, train=shop_rows(30), test=test),
        "--out",
        tmp_path / "mine",
        "--agent",
        "flat",
        "--set",
        "epochs=2",
    )
    succeed("report", tmp_path / "mine", "--out", tmp_path / "report.html")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert (page.title(), requests) == ("mine", [page.url])
        assert [page.locator(kind).count() for kind in ("script, img", "#tree .f1", "svg")] == [0, 5056, 4]
        assert test[-1]["text"] in page.locator("article p").all_inner_texts()
        assert page.locator("article .missed", has_text=SCRIPT).is_visible()
        leaf = page.locator("#tree .leaf", has_text=SCRIPT)
        assert not leaf.is_visible()
        page.locator("#tree summary", has_text="shoes").click()
        assert leaf.is_visible()
