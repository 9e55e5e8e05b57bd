import pytest

from htc_gym import HTCClassifier
from htc_gym.agents.learning import self_critical
from htc_gym.training.train import resolve_config
from tests.helpers import shop_rows

TEXTS, LABELS = zip(*((row["text"], row["labels"]) for row in shop_rows(50)), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 10),
        ({"epoch_rollouts": 70, "epoch_documents": 20}, 3),
        ({"epoch_rollouts": 70, "epoch_documents": 20, "rollouts": 2}, 2),
        ({"epoch_rollouts": 5}, 1),
    ],
)
def test_an_epochs_rollouts_are_shared_among_its_documents(settings, expected, monkeypatch):
    played = set()
    policy_gradient = self_critical.policy_gradient

    def watched(actor, env, rows, rollouts, config):
        played.add(rollouts)
        return policy_gradient(actor, env, rows, rollouts, config)

    monkeypatch.setattr(self_critical, "policy_gradient", watched)
    HTCClassifier(settings={"rl_epochs": 1} | settings).fit(TEXTS, LABELS)
    assert played == {expected}


@pytest.mark.parametrize("own", [{"rollouts": 20}, {"epoch_documents": None}])
def test_the_default_limit_on_rollouts_yields_to_the_users_own_sizes(own):
    assert resolve_config({}).epoch_rollouts is not None
    assert resolve_config(own).epoch_rollouts is None
