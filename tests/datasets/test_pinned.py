"""An id means one task, and a fingerprint one kind of observation. Never edit a pinned value to pass these."""

import json

import gymnasium as gym
import numpy as np
import pytest

from htc_gym.config.env_ids import ENTRY_POINT
from htc_gym.config.layering import settings_for
from htc_gym.envs.task import Task
from htc_gym.training.train import resolve_config
from tests.datasets.pinning import PINNED_IDS, RELEASES, describe
from tests.helpers import SHOP, shop_rows, write_corpus

PINNED = json.loads(PINNED_IDS.read_text(encoding="utf-8"))
QUICK = ("HTC-Synthetic-v0", "HTC-RCV1-v0", "HTC-NYT-v0", "HTC-Yelp-v0", "HTC-XNLI-v0")
# By encoder and revision: sums that stand for the first test observations of HTC-Synthetic-v0
PINNED_ENCODERS = {
    ("lsa", 1): [-0.619, 0.966, 0.491, 0.144, 1.349, 1.279],
    ("sparse", 1): [15212.173, 1718.808, 12183.598, 13462.79, 12357.193, -2794.656],
    ("word-ids", 1): [-283.295, -1301.482, 404.56, 1743.73, 258.923, -2609.249],
    ("han", 1): [-283.295, -1301.482, 404.56, 1743.73, 258.923, -2609.249],
    ("graph-cnn", 1): [-913.419, -187.873, -618.941, 850.436, -848.339, -1106.219],
    ("evidence", 1): [-0.507, -0.319, -0.205, -0.618, -0.007, -1.193],
    ("evidence", 2): [-0.524, -0.322, -0.205, -0.62, -0.013, -1.187],
}


def test_every_plain_id_is_pinned():
    built_in = [spec for spec in gym.registry.values() if spec.entry_point == ENTRY_POINT and "dataset" in spec.kwargs]
    assert {spec.kwargs["dataset"] for spec in built_in} == {gym.spec(name).kwargs["dataset"] for name in PINNED}


@pytest.mark.parametrize(
    "env_id", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PINNED]
)
def test_an_id_has_the_data_the_actions_and_the_observations_of_its_first_release(env_id, tmp_path, request):
    real_data = request.getfixturevalue("real_data") if env_id in RELEASES else None
    found = describe(env_id, real_data, tmp_path)
    expected = dict(PINNED[env_id])
    np.testing.assert_allclose(found.pop("observation"), expected.pop("observation"), atol=1e-3)
    assert found == expected


def summary_of(encoder):
    """Return the encoder's revision, and for each of a few documents a sum that any change to its features moves."""
    ask = {"belief": True} if encoder == "evidence" else None
    env = gym.make_vec("HTC-Synthetic-v0", 6, split="test", encoder=encoder, ask=ask, device="cpu")
    observations, _ = env.reset(options={"document": list(range(6))})
    features = np.hstack(
        [observations[key] for key in ("document", "indices", "values", "belief") if key in observations]
    )
    return env.encoder.revision, features @ np.cos(np.arange(features.shape[1]))


@pytest.mark.parametrize("encoder", ["lsa", "sparse", "word-ids", "han", "graph-cnn", "evidence"])
def test_an_encoder_that_gives_other_features_has_a_new_revision(encoder):
    """If you meant to change the features, raise the encoder's `revision`, and add an entry for it."""
    revision, sums = summary_of(encoder)
    np.testing.assert_allclose(sums, PINNED_ENCODERS[encoder, revision], atol=0.01)


def test_a_fingerprint_follows_all_that_decides_the_features_and_nothing_else(tmp_path, monkeypatch):
    def fingerprint(folder="shop", rows=8, **settings):
        return Task.of({"data": write_corpus(tmp_path / folder, SHOP, train=shop_rows(rows))} | settings).fingerprint

    first = fingerprint()
    assert fingerprint("moved", reward="f2", max_labels=2, device="cpu", encoder_options={"dimensions": 256}) == first
    others = [fingerprint("more", 9), fingerprint(encoder="sparse"), fingerprint(encoder_options={"dimensions": 8})]
    monkeypatch.setattr("htc_gym.encoders.bag_of_words.LsaEncoder.revision", 2)
    assert len({first, fingerprint(), *others}) == 5


def test_an_agent_that_is_trained_on_an_id_sees_what_the_env_shows():
    settings = settings_for("HTC-Synthetic-Ask-v0")
    assert Task(resolve_config(settings)).fingerprint == Task.of(settings).fingerprint
