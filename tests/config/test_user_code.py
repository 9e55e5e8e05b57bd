import json
import sys

import pytest

import htc_gym
from htc_gym.config.user_code import import_object
from tests.helpers import refuse, succeed

CODE = """
from pathlib import Path
import numpy as np
from gymnasium import spaces
import htc_gym

Path("imported").touch()

class Muddy(htc_gym.Encoder):
    def fit(self, train): return self.transform(train.documents)
    def transform(self, documents): return np.array([["mud" in text] for text in documents.texts], np.float32)
    def spaces(self): return {"document": spaces.Box(0, 1, (1,), np.float32)}
    def get_state(self): return {}
    def set_state(self, state): pass

class Frequent(htc_gym.StepwiseAgent):
    def fit(self, task, tracker): self.shares = task.gold("train").mean(axis=0)
    def action_values(self, observations, masks): return np.tile([*self.shares, 0.6], (len(masks), 1))
    def get_state(self): return {"shares": self.shares}
    def set_state(self, state): self.shares = state["shares"]

class Half(htc_gym.StepwiseAgent):
    pass
"""


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("flags", [["--agent", "mine.py:Frequent"], ["--agent", "flat", "--encoder", "mine.py:Muddy"]])
def test_own_code_trains_and_is_imported_again_only_when_trusted(shop, tmp_path, flags):
    succeed("train", shop, "--out", "run", "--set", "epochs=2", *flags)
    (tmp_path / "imported").unlink()
    refuse("--trust-code", "evaluate", "run")
    refuse("--trust-code", "predict", "run", shop / "test.jsonl")
    refuse("name that", "train", shop, "--out", "run", "--resume")
    with pytest.raises(htc_gym.InputError, match="trust_code"):
        htc_gym.load("run")
    assert not (tmp_path / "imported").exists()
    stored = json.loads((tmp_path / "run" / "run.json").read_text())["results"]["test"]
    assert json.loads(succeed("evaluate", "run", "--json", "--trust-code").stdout) == stored
    assert "outdoor" in htc_gym.load("run", trust_code=True).predict(["mud"])[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--agent", "mine.py:Muddy"], "subclass of htc_gym.Agent"),
        (["--agent", "mine.py:Half"], "must define action_values, fit"),
        (["--encoder", "tokn:bert"], "Did you mean 'token'"),
        (["--encoder", "token"], "as in token:MODEL"),
        (["--agent", "maskable-ppo", "--set", "agent_options.n_env=2"], "Did you mean 'n_envs'"),
    ],
)
def test_mistakes_are_named(shop, flags, message):
    refuse(message, "train", shop, "--out", "run", *flags)


def test_importing_leaves_the_search_path_in_its_order(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    before = list(sys.path)
    import_object("json:loads")
    assert sys.path == before
