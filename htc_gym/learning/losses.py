"""The losses of HiLAP, as pure functions. Each is a mean over documents or episodes."""

from torch import Tensor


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
