"""A run is reused or resumed only while its code and other sources are what they were."""

import json
import shutil
from pathlib import Path

import pytest

from htc_gym.config.user_code import code_digest, import_object
from htc_gym.envs.task import Task
from tests.config.test_user_code import CODE
from tests.helpers import cli, refuse, succeed, write_model
from tests.runs.test_safe_runs import stop_at

REWARD = "def score(placed, gold):\n    return 1.0 * (placed & gold).sum(-1)\n"
TINY = ["--device", "cpu", "--set", "epochs=1", "--set", "document_size=8", "--set", "hidden_size=8"]


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)
    Path("reward.py").write_text(REWARD)


def replace(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def test_compare_trains_an_edited_agent_again_and_no_other(shop):
    def own_score():
        log = succeed("compare", shop, "--out", "out", "--agents", "random,mine.py:Frequent").stderr
        methods = json.loads(Path("out/results.json").read_text())["methods"]
        return log.count("finished already"), methods[1]["test"]["mean"]["micro_recall"]

    _, before = own_score()
    assert own_score() == (2, before)
    replace("mine.py", "0.6", "0.0")
    assert own_score() == (1, 1.0) != (1, before)


def test_search_trains_again_with_an_edited_reward(shop):
    command = ["search", shop, "--out", "out", "--agent", "random", "--set", "reward=reward.py:score", "--grid=seed=0"]
    succeed(*command)
    assert "finished already" in succeed(*command).stderr
    replace("reward.py", "1.0", "2.0")
    assert "finished already" not in succeed(*command).stderr
    assert len(list(Path("out").glob("*/run.json"))) == 2


def test_resume_refuses_edited_code_by_name_once_it_has_learned_from_it(shop):
    train = ["train", shop, "--out", "run", "--agent", "flat", "--encoder", "mine.py:Muddy", *TINY, "--resume"]
    train += ["--set", "epochs=2"]
    for saved in (1, 2):
        # No checkpoint outlives the first stop, so the edit before the second is accepted.
        Path("mine.py").write_text(f"{CODE}# version {saved}\n")
        with pytest.MonkeyPatch.context() as patch:
            stop_at(patch, saved)
            assert "--resume goes on" in cli(*train).stderr
    for _ in ("unfinished", "finished"):
        replace("mine.py", '"mud"', '"peg"')
        refuse("mine.py:Muddy, has changed", *train)
        replace("mine.py", '"peg"', '"mud"')
        succeed(*train)


def test_a_trial_is_refused_by_name_when_its_word_vectors_have_changed_but_not_when_they_are_gone(shop):
    Path("words.txt").write_text("mud 0.1 0.2\npeg 0.3 0.4\n")
    command = ["search", shop, "--out", "out", "--agent", "flat", "--encoder", "textcnn", *TINY, "--grid=seed=0"]
    command += ["--set", "encoder_options={vectors='words.txt', filters=2, max_tokens=8}"]
    succeed(*command)
    replace("words.txt", "0.1", "0.5")
    refuse("words.txt, has changed", *command)
    Path("words.txt").unlink()
    assert "finished already" in succeed(*command).stderr


def test_a_trial_is_refused_by_name_when_the_model_that_it_tuned_has_changed(shop, bert):
    shutil.copytree(bert, "tuned")
    command = ["compare", shop, "--out", "out", "--agents", "flat", "--encoders", "sequence:tuned", *TINY]
    succeed(*command)
    write_model(Path("tuned"), "Electra")
    refuse("tuned, has changed", *command)


@pytest.mark.parametrize("edited", ["shapes/rewards.py", "shapes/parts.py", "shapes/deep.py", "constants.py"])
def test_the_hash_of_code_covers_the_users_modules_that_it_imports(edited):
    Path("shapes").mkdir()
    sources = {
        "shapes/__init__.py": "",
        "shapes/rewards.py": "import numpy\nfrom . import parts\n",
        "shapes/parts.py": "def late():\n    from shapes.deep import x\n",
        "shapes/deep.py": "import constants, shapes.rewards\n",
        "constants.py": "",
    }
    for name, source in sources.items():
        Path(name).write_text(source)
    before = code_digest("shapes/rewards.py:score")
    Path("mine.py").write_text("")
    assert code_digest("shapes/rewards.py:score") == before
    Path(edited).write_text(sources[edited] + "x = 1\n")
    assert code_digest("shapes/rewards.py:score") != before


def test_an_edit_within_the_same_second_is_imported(monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    for value in (1, 2):
        Path("quick.py").write_text(f"x = {value}")
        assert import_object("quick.py:x") == value


def test_an_edited_encoder_is_not_served_the_features_that_it_cached(shop):
    Path("mine.py").write_text(CODE + "Muddy.cached = True\n")

    def features():
        return Task.of({"data": shop, "encoder": "mine.py:Muddy"}).features("dev").tolist()

    before = features()
    replace("mine.py", '"mud"', '"peg"')
    assert features() != before
