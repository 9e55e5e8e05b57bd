import math

import pytest
import torch

from htc_gym.agents.learning import losses
from htc_gym.agents.rollouts.play import mask_logits
from htc_gym.encoders.networks.base import label_loss


def test_label_loss_sums_labels_and_averages_documents():
    logits = torch.tensor([[0.0, math.log(3)], [0.0, math.log(3)]])
    gold = torch.tensor([[True, True], [False, False]])
    assert label_loss(logits, gold, 2) == pytest.approx(-math.log(1 / 2 * 3 / 4 * 1 / 2 * 1 / 4) / 2)


def test_each_document_is_its_own_baseline():
    returns = torch.tensor([[0.5, 1.0], [0.75, 0.25], [0.5, 1.0]])
    assert losses.self_critical_advantages(returns).tolist() == [[0, 0], [0.25, -0.75], [0, 0]]


def test_reinforce_loss():
    assert losses.reinforce_loss(torch.tensor([-1.0, -2.0, -4.0]), torch.tensor([0.5, 0.5, -1.0]), 2) == -1.25


def test_masked_actions_add_nothing_to_entropy():
    logits = torch.zeros(1, 3, requires_grad=True)
    entropy = losses.entropy(mask_logits(logits, torch.tensor([[True, False, True]])).log_softmax(1))
    entropy.backward()
    assert entropy.item() == pytest.approx(math.log(2))
    assert logits.grad.isfinite().all()
