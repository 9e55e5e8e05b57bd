"""The losses, as pure functions. Each is a mean over documents or episodes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Actor, Encoded, Policy
from htc_gym.agents.policies.hilap import HiLAP
from htc_gym.agents.rollouts.play import mask_logits, roll_out
from htc_gym.encoders.networks.base import label_loss
from htc_gym.envs.rules import Rules

Measures = dict[str, Tensor]
"""Scalars by their TensorBoard tags: a loss, and any other values that are worth a curve."""

SupervisedLoss = Callable[[Encoded, Tensor], Measures]
"""A function from a batch and its bool `(B, L)` gold to measures that include `train/supervised_loss`."""

_NEVER = -1e4


def flat_loss(encoded: Encoded, gold: Tensor) -> Measures:
    """The base model's own loss, which is binary cross-entropy unless its head says otherwise."""
    assert encoded.flat_loss is not None
    return {"train/supervised_loss": encoded.flat_loss(gold)}


def hilap_loss(policy: HiLAP, flat_weight: float, encoded: Encoded, gold: Tensor) -> Measures:
    """The flat loss, mixed with a local loss on the children of the root and of each gold label."""
    documents = torch.arange(len(gold), device=gold.device)
    rows, children, logits = policy.child_logits(encoded, documents, pad(gold, (0, 1), value=True))
    local, (flat,) = label_loss(logits, gold[rows, children], len(gold)), flat_loss(encoded, gold).values()
    # At a weight of 0 the flat layer is detached from the embedding. It still learns, since it scores the predictions.
    total = flat_weight * flat + (1 - flat_weight) * local if flat_weight else local + flat - flat.detach()
    return {"train/supervised_loss": total, "train/flat_loss": flat, "train/local_loss": local}


def hmcn_loss(edges: Tensor, options: Any, encoded: Encoded, gold: Tensor) -> Measures:
    """Cross-entropy on HMCN's outputs, plus a penalty on each of the `(2, E)` edges whose child beats its parent."""
    assert encoded.label_logits is not None
    fits_mix = options.loss == "mixed" if options.loss else options.mix == "logits"
    fitted = [encoded.label_logits] if fits_mix else encoded.features.unbind(1)
    parents, children = (encoded.label_logits.sigmoid().index_select(1, labels) for labels in edges)
    violation = options.violation_weight * (children - parents).relu().square().sum() / len(gold)
    return {"train/supervised_loss": sum((label_loss(part, gold, len(gold)) for part in fitted), violation)}


def imitation_loss(policy: Policy, rules: Rules, encoded: Encoded, gold: Tensor) -> Measures:
    """Cross-entropy against a teacher that places the legal gold labels in a random order, and then stops."""
    teacher = pad(torch.where(gold, 0, 2 * _NEVER), (0, 1), value=_NEVER)  # (B, L + 1) logits
    choices = roll_out(Actor(len(gold), lambda view: teacher[view.documents]), rules, samples=1).choices
    assert choices is not None
    view = choices.view
    wanted = mask_logits(teacher[view.documents], view.mask).softmax(1)
    loss = -(wanted * mask_logits(policy.action_logits(encoded, view), view.mask).log_softmax(1)).sum() / len(gold)
    return {"train/supervised_loss": loss if encoded.flat_loss is None else loss + encoded.flat_loss(gold)}


def self_critical_advantages(returns: Tensor) -> Tensor:
    """Each return less the greedy return on the same document. `returns` is `(1 + rollouts, B)`, greedy first.

    Stepwise rewards telescope, so what is left to earn at any step is the final score less what the state has
    already earned. That part depends on no later action, and leaving it out biases nothing.
    """
    return returns - returns[0]


def reinforce_loss(log_probabilities: Tensor, advantages: Tensor, episodes: int) -> Tensor:
    """Its gradient is minus REINFORCE's estimate. The tensors hold one entry for each choice of every episode."""
    return -(log_probabilities * advantages).sum() / episodes


def entropy(log_probabilities: Tensor) -> Tensor:
    """The mean entropy of `(S, actions)` distributions. softmax is exp here, but far faster on masked actions."""
    return -(log_probabilities.softmax(1) * log_probabilities).sum(1).mean()
