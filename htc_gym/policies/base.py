"""What the self-critical trainer needs from a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from htc_gym.encoders.base import Encoder, Features, Observer
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Backend


class Encoded(NamedTuple):
    """What a policy works out once for a batch of B documents, whatever is placed later."""

    features: Tensor
    label_logits: Tensor | None  # (B, K): how likely each candidate is to be gold, if the policy says
    candidates: Tensor | None = None  # (B, K): the labels that the policy considers, in order, or None for all L
    flat_loss: Callable[[Tensor], Tensor] | None = None  # From gold to the base model's own loss


class View(NamedTuple):
    """S states of episodes on that batch."""

    documents: Tensor  # (S,): positions in the batch
    current: Tensor  # (S,)
    placed: Tensor  # bool (S, K)
    mask: Tensor  # bool (S, K + 1), with STOP last
    actions: Tensor | None = None  # (S, K + 1): what each column stands for, where that differs between states

    def map(self, change: Callable[[Tensor], Tensor]) -> "View":
        return View(*(part if part is None else change(part) for part in self))  # type: ignore[arg-type]


Actor = Callable[[Encoded, View], Tensor]
"""Gives action logits."""


class Policy(nn.Module, ABC):
    """Scores actions, in two steps so that a document is read once for all its episodes.

    Attributes:
        supervised: Whether it has supervised losses, and so a pre-training stage.
        reinforced: Whether it has a policy-gradient stage.
        takes_frontier: Whether `action_logits` can score a view's own `actions`.
    """

    supervised = True
    reinforced = True
    takes_frontier = False

    def prepare(self, task: Task) -> None:
        """Take what is needed from the training data, before any training."""

    def reader(self, encoder: Encoder, features: Features, backend: Backend) -> Observer:
        """Documents in the form that `encode` takes most cheaply: whole, even where an observation is cut."""
        return encoder.reader(features, backend)

    @abstractmethod
    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        """Read the document part of a batch of observations."""

    @abstractmethod
    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        """`(S, K + 1)` logits before masking. They may not be random, since rollouts are scored a second time."""

    def pretrained_actor(self, encoded: Encoded) -> Actor:
        """What to act on while only the supervised stage has run, for one episode on each of these documents."""
        return self.action_logits

    def supervised_losses(self, encoded: Encoded, gold: Tensor) -> dict[str, Tensor]:
        """`supervised_loss`, which is minimised, and any parts of it worth a curve."""
        return {}
