"""Playing a batch of episodes to the end, all at once."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Actor, View
from htc_gym.agents.policies.placement import PlacementLogits
from htc_gym.agents.rollouts.episodes import ShortlistEpisodes, start_episodes, tables_for
from htc_gym.envs.rules import Rules
from htc_gym.utils.arrays import Array, backend_of, csr_of
from htc_gym.utils.warm_up import is_warm


class Playable(Protocol):
    """Episodes in progress, as `Episodes` describes them. A view is a named tuple of tensors with `mask` and `map`."""

    rows: Tensor

    def view(self) -> Any: ...

    def advance(self, view: Any, columns: Tensor) -> None: ...


class Choices(NamedTuple):
    """The S sampled choices of a rollout, kept so that one pass with gradients can score them all again."""

    episodes: Tensor  # (S,)
    view: Any  # As the episodes gave it
    columns: Tensor  # (S,): the column of the view that was chosen
    probabilities: Tensor  # (S,): the probability that it had


class Rollout(NamedTuple):
    """What a batch of finished episodes placed, as P pairs sorted by episode and then by label."""

    episodes: Tensor  # (P,)
    labels: Tensor  # (P,)
    shape: tuple[int, int]  # The number of episodes, and L
    choices: Choices | None  # None if every episode was greedy

    def as_matrix(self, values: Array = None) -> sparse.csr_array:
        """Return an `(episodes, L)` matrix with an entry for each pair: True, or one of the `(P,)` values."""
        to_numpy = backend_of(self.labels).to_numpy
        starts = to_numpy(self.episodes).searchsorted(np.arange(self.shape[0] + 1))
        data = np.ones(len(self.labels), bool) if values is None else to_numpy(values)
        return csr_of(data, to_numpy(self.labels), starts, self.shape[1])


@torch.no_grad()
def roll_out(actor: Actor, rules: Rules, samples: int = 0) -> Rollout:
    """Play one greedy episode and `samples` sampled ones on each of the actor's B documents.

    The first B episodes are the greedy ones, and episode i labels document `i % B`. If the actor and the rules
    are on NumPy, there can be no samples.
    """
    shape, logits, device = ((1 + samples) * actor.documents, rules.stop), actor.action_logits, rules.backend.device
    compiles = (device is None or device.type == "cpu") and ShortlistEpisodes.supports(actor, rules)
    # Sampling does not wait for the process to warm up, since the two forms draw in different orders.
    if isinstance(logits, PlacementLogits) and compiles and (samples or is_warm(actor.documents)):
        pairs, choices = _play_compiled(logits, rules, samples)
        return Rollout(*pairs, shape, choices)
    episodes = start_episodes(actor, rules, 1 + samples)
    choices = play_out(episodes, logits, actor.documents)
    return Rollout(*episodes.placed(), shape, choices)


def _play_compiled(logits: PlacementLogits, rules: Rules, samples: int) -> tuple[tuple[Array, Array], Choices | None]:
    """Return the episode and the label of each placement, and the sampled choices."""
    from htc_gym.agents.rollouts.placement_kernel import play

    candidates, limits = rules.backend.to_numpy(logits.encoded.candidates), rules.limits
    tables, (count, size) = tables_for(rules.on_numpy, candidates), candidates.shape
    room, final = samples * count * (size + 1), np.zeros(((1 + samples) * count, size + 1), bool)
    draws = draw(room, torch.device("cpu")).numpy() if samples else np.zeros(0, np.float32)
    made = *np.empty((3, room), np.int64), *np.empty((2, room, size + 1), bool), np.empty(room, np.float32)
    rule = (tables.places, tables.opens, tables.first), limits.paths == "one", limits.max_labels or size
    used = play(*rule, *logits.as_arrays(), draws.reshape(-1, size + 1), (final, *made))

    owners, places = final.nonzero()
    pairs = rules.backend.array(owners), rules.backend.array(candidates[owners % count, places])
    if not samples:
        return pairs, None
    episodes, previous, columns, placed, mask, probabilities = (torch.from_numpy(part[:used]) for part in made)
    actions, documents = pad(torch.from_numpy(candidates), (0, 1), value=rules.stop), episodes % count
    view = View(documents, actions.take(documents * (size + 1) + previous), placed[:, :-1], mask)
    return pairs, Choices(episodes, view, columns, probabilities)


@torch.no_grad()
def play_out(episodes: Playable, action_logits: Callable[[Any], Tensor], documents: int) -> Choices | None:
    """Play until all episodes end. The first `documents` of them are greedy. Return the choices of the others."""
    steps, samples, greedy = [], len(episodes.rows) > documents, 0
    while len(rows := episodes.rows):
        view = episodes.view()
        logits = mask_logits(action_logits(view), view.mask)
        if not samples or (greedy := int((rows < documents).sum())) == len(rows):
            columns = logits.argmax(1)
        else:
            drawn, probabilities = _sample(logits[greedy:])
            columns = torch.cat([logits[:greedy].argmax(1), drawn])
            steps.append(Choices(rows[greedy:], view.map(itemgetter(slice(greedy, None))), drawn, probabilities))
        episodes.advance(view, columns)
    return _join(steps) if steps else None


@torch.no_grad()
def predict_greedily(actor: Actor, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that a greedy episode places, and every label's logit of being gold. Both are `(B, L)`.

    If the actor estimates no such logits, a label's is its margin over STOP at the last step at which it was legal.
    """
    logits = torch.full((actor.documents, rules.stop), -torch.inf, device=rules.backend.device)
    if actor.label_logits is None:
        actor = _recording_margins(actor, logits)
    else:
        logits = (
            actor.label_logits if actor.candidates is None else logits.scatter(1, actor.candidates, actor.label_logits)
        )
    return roll_out(actor, rules).as_matrix().toarray(), logits.cpu().numpy()


def _recording_margins(actor: Actor, margins: Tensor) -> Actor:
    """Wrap `actor` so that playing it fills the `(B, L)` margins."""
    placed = torch.zeros_like(margins, dtype=torch.bool)

    def action_logits(view: View) -> Tensor:
        logits, known = actor.action_logits(view), margins[view.documents]
        # An ancestor that was placed along with the last label is at least as likely as that label.
        last = known.gather(1, view.current[:, None].clamp(max=known.shape[1] - 1))
        known = torch.where(view.placed > placed[view.documents], known.maximum(last), known)
        margins[view.documents] = torch.where(view.mask[:, :-1], logits[:, :-1] - logits[:, -1:], known)
        placed[view.documents] = view.placed
        return logits

    return actor._replace(action_logits=action_logits, takes_frontier=False)


def mask_logits(logits: Array, mask: Array) -> Array:
    # The fill is finite, because the entropy of logits that hold -inf is NaN.
    return backend_of(logits).xp.where(mask, logits, -1e9)


def _join(steps: list[Choices]) -> Choices:
    """Concatenate the steps. Frontiers differ in width, so a narrow one is padded in front, and STOP stays last."""
    width = max(step.view.mask.shape[1] for step in steps)
    parts = []
    for episodes, view, columns, probabilities in steps:
        extra = width - view.mask.shape[1]
        wide = [pad(part, (extra, 0)) if extra and part.dim() == 2 else part for part in view if part is not None]
        parts.append([episodes, columns + extra, probabilities, *wide])
    episodes, columns, probabilities, *joined = map(torch.cat, zip(*parts, strict=True))
    return Choices(episodes, type(view)(*joined), columns, probabilities)


def draw(count: int, device: torch.device) -> Tensor:
    """Return a random number in (0, 1] for each choice. Every rollout samples by these."""
    return 1 - torch.rand(count, device=device)


def _sample(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a column from each row, with its probability. torch.multinomial would draw a number for every action."""
    probabilities = logits.softmax(1)
    cumulative = probabilities.cumsum(1)
    columns = torch.searchsorted(cumulative, draw(len(logits), logits.device)[:, None] * cumulative[:, -1:])
    return columns[:, 0], probabilities.gather(1, columns)[:, 0]
