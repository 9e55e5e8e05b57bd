import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from htc_gym import Taxonomy
from htc_gym.datasets.loading import load_corpus
from htc_gym.evaluation.reports import break_down
from htc_gym.model.model import PredictionsWithGold
from htc_gym.taxonomy import indicator
from tests.helpers import SHOP, refuse, run, shop_rows, succeed, write_corpus

SHOES, OUTDOOR, SANDALS, BOOTS, TENTS = range(5)
SCRIPT = "<script>document.title='run'</script>"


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


def test_the_report_also_gives_its_figures_as_json(shop_run, tmp_path):
    succeed("report", shop_run, "--out", tmp_path / "a.json")
    scores = json.loads((tmp_path / "a.json").read_text())["scores"]
    assert json.loads(succeed("evaluate", shop_run, "--json").stdout).items() <= scores.items()
    refuse("new .json file", "report", shop_run, "--out", shop_run / "run.json")


def test_a_frame_shows_what_is_placed(shop):
    env = gym.make("HTC-HPO-v0", data=shop, encoder="index", render_mode="rgb_array")
    env.reset(seed=0)
    frames = [env.render() for _ in map(env.step, [0, 2])]
    assert (frames[0].shape, frames[0].dtype) == (frames[1].shape, np.uint8)
    blue = [(frame == (0x9E, 0xCA, 0xE1)).all(2).sum() for frame in frames]
    assert blue[1] > blue[0] > 0


@pytest.mark.slow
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
