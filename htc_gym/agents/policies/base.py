"""What every policy provides, and the tensors that pass between a policy and a rollout.

Shapes use B for the documents of a batch, S for states of episodes, L for all labels and K for the labels that are
offered to the policy. K is L unless the policy names candidates or the rollout offers only the legal labels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from htc_gym.encoders.base import Encoder, Features, Observer
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import Backend


class Encoded(NamedTuple):
    """What a policy computes once for a batch of documents, because it does not depend on the labels placed."""

    features: Tensor  # (B, ...): for the policy's own use
    label_logits: Tensor | None  # (B, K): how likely each candidate is to be gold, if the policy estimates that
    candidates: Tensor | None = None  # (B, K): the labels that the policy considers, ascending, or None for all L
    flat_loss: Callable[[Tensor], Tensor] | None = None  # From bool (B, L) gold to the base model's own loss
    context: Any = None  # Whatever else the policy keeps for its own use


class View(NamedTuple):
    """The states of the unfinished episodes, as a policy sees them."""

    documents: Tensor  # (S,): each episode's document, as a position in the batch
    current: Tensor  # (S,): the label chosen last, or L at the start
    placed: Tensor  # bool (S, K)
    mask: Tensor  # bool (S, K + 1): the legal actions, with STOP last
    actions: Tensor | None = None  # (S, K + 1): the action that each column stands for, if that differs between states

    def map(self, change: Callable[[Tensor], Tensor]) -> "View":
        """Return the view with `change` applied to each of its tensors."""
        actions = None if self.actions is None else change(self.actions)
        return View(change(self.documents), change(self.current), change(self.placed), change(self.mask), actions)


class Actor(NamedTuple):
    """A way to act on one batch of documents. It is all that a rollout needs to know of a policy or an agent."""

    documents: int  # B
    action_logits: Callable[[View], Tensor]  # Gives (S, K + 1) logits, before masking
    label_logits: Tensor | None = None  # As in `Encoded`
    candidates: Tensor | None = None  # As in `Encoded`
    takes_frontier: bool = False  # As in `Policy`
    # From (S,) documents and current labels to (S, L + 1) logits, if they depend on nothing else
    state_logits: Callable[[Tensor, Tensor], Tensor] | None = None


class Policy(nn.Module, ABC):
    """Scores actions in two steps, `encode` and `action_logits`, so that a document is read once for all its episodes.

    Attributes:
        takes_frontier: Whether `action_logits` can score a view that lists only the legal labels in its `actions`.
        documents_per_batch: How many documents to predict at once.
    """

    takes_frontier = False
    documents_per_batch = 512

    def prepare(self, task: Task) -> None:
        """Take any statistics that the network needs from the training data, before training starts."""

    def set_dropout(self, probability: float) -> None:
        """Change the dropout of the base model, if the policy has one."""

    def reader(self, encoder: Encoder, features: Features, backend: Backend) -> Observer:
        """Return a function from rows to the input of `encode`. Unlike an env, it truncates no document."""
        return encoder.reader(features, backend)

    @abstractmethod
    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        """Read the document part of a batch of observations."""

    @abstractmethod
    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        """Return `(S, K + 1)` logits before masking. They must not be random, since rollouts are scored twice."""

    def as_actor(self, encoded: Encoded) -> Actor:
        """Return how the policy acts on the documents that it has encoded."""
        return Actor(
            documents=len(encoded.features),
            action_logits=partial(self.action_logits, encoded),
            label_logits=encoded.label_logits,
            candidates=encoded.candidates,
            takes_frontier=self.takes_frontier,
        )

    def numpy_actor(self, features: Features) -> Actor | None:
        """Return an actor with candidates that acts on NumPy arrays, if the policy has one. It must be on the CPU."""
        return None

    def as_supervised_actor(self, encoded: Encoded) -> Actor:
        """Return how to act when the policy has had only supervised training. It plays one episode a document."""
        return self.as_actor(encoded)
