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

# A gap in logits that leaves the lower action no probability.
_LOGIT_GAP = 1e4


def flat_loss(encoded: Encoded, gold: Tensor) -> Measures:
    """The base model's own loss, which is binary cross-entropy unless its head says otherwise."""
    assert encoded.flat_loss is not None
    return {"train/supervised_loss": encoded.flat_loss(gold)}


def hilap_loss(policy: HiLAP, flat_weight: float, encoded: Encoded, gold: Tensor) -> Measures:
    """The flat loss, mixed with a local loss on the children of the root and of each gold label."""
    documents = torch.arange(len(gold), device=gold.device)
    children = policy.child_logits(encoded, documents, pad(gold, (0, 1), value=True))
    local = label_loss(children.logits, gold[children.rows, children.labels], len(gold))
    flat = flat_loss(encoded, gold)["train/supervised_loss"]
    total = flat_weight * flat + (1 - flat_weight) * local
    if not flat_weight:
        # The flat layer is then detached from the embedding. It still learns, since it scores the predictions.
        total = local + flat - flat.detach()
    return {"train/supervised_loss": total, "train/flat_loss": flat, "train/local_loss": local}


def hmcn_loss(edges: Tensor, options: Any, encoded: Encoded, gold: Tensor) -> Measures:
    """Cross-entropy on HMCN's outputs, plus a penalty on each of the `(2, E)` edges whose child beats its parent."""
    assert encoded.label_logits is not None
    kind = options.loss
    if kind is None:
        kind = "mixed" if options.mix == "logits" else "separate"
    outputs = [encoded.label_logits] if kind == "mixed" else encoded.features.unbind(1)

    parent_probabilities = encoded.label_logits.sigmoid().index_select(1, edges[0])
    child_probabilities = encoded.label_logits.sigmoid().index_select(1, edges[1])
    violations = (child_probabilities - parent_probabilities).relu()
    loss = options.violation_weight * violations.square().sum() / len(gold)
    for logits in outputs:
        loss = loss + label_loss(logits, gold, len(gold))
    return {"train/supervised_loss": loss}


def imitation_loss(policy: Policy, rules: Rules, encoded: Encoded, gold: Tensor) -> Measures:
    """Cross-entropy against a teacher that places the legal gold labels in a random order, and then stops."""
    # (B, L + 1): the gold labels are far above STOP, which is far above the other labels.
    teacher_logits = pad(torch.where(gold, 0, -2 * _LOGIT_GAP), (0, 1), value=-_LOGIT_GAP)
    teacher = Actor(len(gold), lambda view: teacher_logits[view.documents])
    choices = roll_out(teacher, rules, samples=1).choices
    assert choices is not None
    view = choices.view
    targets = mask_logits(teacher_logits[view.documents], view.mask).softmax(1)
    log_probabilities = mask_logits(policy.action_logits(encoded, view), view.mask).log_softmax(1)
    loss = -(targets * log_probabilities).sum() / len(gold)
    if encoded.flat_loss is not None:
        loss = loss + encoded.flat_loss(gold)
    return {"train/supervised_loss": loss}


def self_critical_advantages(returns: Tensor) -> Tensor:
    """Each return less the greedy return on the same document. `returns` is `(1 + rollouts, B)`, greedy first.

    Stepwise rewards telescope, so what is left to earn at any step is the final score less what the state has
    already earned. That part depends on no later action, and leaving it out biases nothing.
    """
    return returns - returns[0]


def discounted_advantages(rewards: Tensor, discount: float) -> Tensor:
    """Each step's discounted return, less that of the greedy episode from the same step on, as in HiLAP's code.

    `rewards` is `(steps, 1 + rollouts, B)`, greedy first, and 0 once an episode has ended.
    """
    advantages = rewards - rewards[:, :1]
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += discount * advantages[step + 1]
    return advantages


def reinforce_loss(log_probabilities: Tensor, advantages: Tensor, episodes: int) -> Tensor:
    """Its gradient is minus REINFORCE's estimate. The tensors hold one entry for each choice of every episode."""
    return -(log_probabilities * advantages).sum() / episodes


def entropy(log_probabilities: Tensor) -> Tensor:
    """The mean entropy of `(S, actions)` distributions. softmax is exp here, but far faster on masked actions."""
    return -(log_probabilities.softmax(1) * log_probabilities).sum(1).mean()
