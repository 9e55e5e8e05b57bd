import numpy as np
import pytest
import torch

import htc_gym
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.metrics import score_predictions

SHAPE = {"documents": 3000, "second_parents": 0.3}


def test_evaluate_visits_each_document_once_and_scores_what_was_placed():
    corpus = load_corpus(CorpusConfig(dataset="synthetic", data_options=SHAPE))
    gold, begun = corpus.test.gold.toarray(), []
    wanted = np.roll(gold, 1, axis=0)
    wanted[::2] = gold[::2]

    def policy(observations, masks):
        rows = observations["document"][:, 0]
        begun.extend(rows[~observations["placed"].any(1)])
        return torch.tensor(np.c_[wanted[rows], np.ones(len(rows))] * masks).argmax(1)

    scores = htc_gym.evaluate(policy, "HTC-Synthetic-v0", encoder="index", data_options=SHAPE)
    assert begun == list(range(len(gold)))
    expected = score_predictions(wanted, gold)
    assert scores == pytest.approx(expected | {"mean_reward": expected["samples_f1"], "illegal_actions": 0})


def test_a_policy_that_ignores_its_masks_still_ends(shop):
    scores = htc_gym.evaluate(lambda _, masks: np.full(len(masks), 4), "HTC-HPO-v0", data=shop, encoder="index")
    assert scores["samples_f1"] == 0


@pytest.mark.parametrize(
    "policy", [lambda _, masks: 0, lambda _, masks: masks[:, 0] * 1.0, lambda _, masks: (masks.argmax(1), None)]
)
def test_a_policy_that_returns_no_actions_is_told_so(shop, policy):
    with pytest.raises(htc_gym.InputError, match="the policy must return"):
        htc_gym.evaluate(policy, shop, encoder="index")
