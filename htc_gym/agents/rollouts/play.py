"""Playing a batch of episodes to the end, all at once, and scoring one episode on each document of a split."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.policies.base import Actor, View
from htc_gym.agents.policies.placement import PlacementLogits
from htc_gym.agents.rollouts.episodes import ShortlistEpisodes, Step, start_episodes
from htc_gym.agents.rollouts.shortlist_rules import rules_for_candidates
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.rules import Rules
from htc_gym.metrics import score_predictions
from htc_gym.utils.arrays import Array, backend_of, chunks, csr_of
from htc_gym.utils.processes import distributed_map

# The logit of an illegal action. It is finite, because the entropy of logits that hold -inf is NaN.
_MASKED = -1e9
_BATCH_SIZE = 512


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
    steps: Sequence[Step] = ()  # Empty for one episode alone. They may be on NumPy where the rest is on torch

    def as_matrix(self, values: Array = None) -> sparse.csr_array:
        """Return an `(episodes, L)` matrix with an entry for each pair: True, or one of the `(P,)` values."""
        to_numpy = backend_of(self.labels).to_numpy
        episode_count, label_count = self.shape
        starts = to_numpy(self.episodes).searchsorted(np.arange(episode_count + 1))
        data = np.ones(len(self.labels), bool) if values is None else to_numpy(values)
        return csr_of(data, to_numpy(self.labels), starts, label_count)


def roll_out(actor: Actor, rules: Rules, samples: int = 0) -> Rollout:
    """Play one greedy episode and `samples` sampled ones on each of the actor's B documents.

    The first B episodes are the greedy ones, and episode i labels document `i % B`. The actor and the rules are both
    on torch or both on NumPy, and so is the result.
    """
    logits = actor.action_logits
    if isinstance(logits, PlacementLogits) and ShortlistEpisodes.supports(actor, rules):
        device = rules.backend.device
        if device is not None and device.type == "cpu":
            # A step is dozens of calls on small arrays, and one in NumPy costs a fraction of one in torch.
            return _as_tensors(roll_out(logits.numpy_actor(), rules.on_numpy, samples))
        if device is None and actor.documents == 1 and not samples:
            return _roll_out_one_document(logits, actor.candidates, rules)

    episodes = start_episodes(actor, rules, 1 + samples)
    choices = play_out(episodes, logits, actor.documents)
    placed_in, labels = episodes.placed()
    return Rollout(placed_in, labels, ((1 + samples) * actor.documents, rules.stop), choices, episodes.steps)


@torch.no_grad()
def play_out(episodes: Playable, action_logits: Callable[[Any], Tensor], documents: int) -> Choices | None:
    """Play until all episodes end. The first `documents` of them are greedy. Return the choices of the others."""
    xp = backend_of(episodes.rows).xp
    has_samples = len(episodes.rows) > documents
    steps = []
    while len(episodes.rows):
        rows = episodes.rows
        view = episodes.view()
        logits = xp.where(view.mask, action_logits(view), _MASKED)
        greedy_count = int((rows < documents).sum()) if has_samples else len(rows)
        if greedy_count == len(rows):
            columns = logits.argmax(1)
        else:
            sampled = slice(greedy_count, None)
            drawn, probabilities = _sample(logits[sampled])
            columns = xp.concatenate([logits[:greedy_count].argmax(1), drawn])
            steps.append(Choices(rows[sampled], view.map(itemgetter(sampled)), drawn, probabilities))
        episodes.advance(view, columns)
    return _concatenate(steps) if steps else None


@torch.no_grad()
def predict_greedily(actor: Actor, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that a greedy episode places, and every label's logit of being gold. Both are `(B, L)`.

    If the actor estimates no such logits, a label's is its margin over STOP at the last step at which it was legal.
    """
    logits = torch.full((actor.documents, rules.stop), -torch.inf, device=rules.backend.device)
    if actor.label_logits is None:
        actor = _recording_margins(actor, logits)
    elif actor.candidates is None:
        logits = actor.label_logits
    else:
        logits = logits.scatter(1, actor.candidates, actor.label_logits)
    placed = roll_out(actor, rules).as_matrix().toarray()
    return placed, logits.cpu().numpy()


def mask_logits(logits: Array, mask: Array) -> Array:
    return backend_of(logits).xp.where(mask, logits, _MASKED)


def draw(count: int, device: torch.device) -> Tensor:
    """Return a random number in (0, 1] for each choice. Every rollout samples by these."""
    return 1 - torch.rand(count, device=device)


def _roll_out_one_document(logits: PlacementLogits, candidates: Array, rules: Rules) -> Rollout:
    """Play one greedy episode on NumPy. Keeping track of a batch would take longer than the episode itself."""
    action_logits = logits.of_only_document()
    tables = rules_for_candidates(rules, candidates)
    stop = candidates.shape[1]
    document = np.zeros(1, np.int64)
    placed, opened = tables.start(document)
    while True:
        mask = tables.mask(document, placed, opened)
        column = np.where(mask, action_logits(placed[0, :stop]), _MASKED).argmax(1)
        if column[0] == stop:
            break
        placed, opened = tables.step(column, placed, opened)
    labels = candidates[placed[:, :stop]]
    episodes: Array = np.zeros(len(labels), np.int64)
    return Rollout(episodes, labels, (1, rules.stop), None)


def _sample(logits: Array) -> tuple[Array, Array]:
    """Draw a column from each row, with its probability. torch.multinomial would draw a number for every action."""
    if isinstance(logits, np.ndarray):
        columns, probabilities = _sample(torch.from_numpy(logits))  # So that a seed draws alike on both.
        return columns.numpy(), probabilities.numpy()
    probabilities = logits.softmax(1)
    cumulative = probabilities.cumsum(1)
    draws = draw(logits.shape[0], logits.device)
    columns = torch.searchsorted(cumulative, draws.unsqueeze(1) * cumulative[:, -1:])
    return columns.squeeze(1), probabilities.gather(1, columns).squeeze(1)


def _recording_margins(actor: Actor, margins: Tensor) -> Actor:
    """Wrap `actor` so that playing it fills the `(B, L)` margins."""
    placed_before = torch.zeros_like(margins, dtype=torch.bool)

    def action_logits(view: View) -> Tensor:
        logits = actor.action_logits(view)
        known = margins[view.documents]
        # An ancestor that was placed along with the last label is at least as likely as that label.
        last_margin = known.gather(1, view.current[:, None].clamp(max=known.shape[1] - 1))
        newly_placed = view.placed & ~placed_before[view.documents]
        known = torch.where(newly_placed, known.maximum(last_margin), known)
        margins[view.documents] = torch.where(view.mask[:, :-1], logits[:, :-1] - logits[:, -1:], known)
        placed_before[view.documents] = view.placed
        return logits

    return actor._replace(action_logits=action_logits, takes_frontier=False)


def _concatenate(steps: list[Choices]) -> Choices:
    """Return the choices of all steps as one batch."""
    concatenate = backend_of(steps[0].columns).xp.concatenate
    width = max(step.view.mask.shape[1] for step in steps)
    steps = [_widen(step, width) for step in steps]
    views = [step.view for step in steps]
    fields = [concatenate(parts) for parts in zip(*views, strict=True) if parts[0] is not None]
    return Choices(
        episodes=concatenate([step.episodes for step in steps]),
        view=type(views[0])(*fields),
        columns=concatenate([step.columns for step in steps]),
        probabilities=concatenate([step.probabilities for step in steps]),
    )


def _widen(step: Choices, width: int) -> Choices:
    """Frontiers differ in width. Pad a narrow one in front, so that STOP stays last."""
    extra = width - step.view.mask.shape[1]
    if not extra:
        return step

    def pad_columns(field: Tensor) -> Tensor:
        return pad(field, (extra, 0)) if field.dim() == 2 else field

    return step._replace(view=step.view.map(pad_columns), columns=step.columns + extra)


def _as_tensors(rollout: Rollout) -> Rollout:
    """Return a rollout that was played on NumPy as CPU tensors."""
    choices = rollout.choices
    if choices is not None:
        choices = Choices(
            episodes=torch.as_tensor(choices.episodes),
            view=choices.view.map(torch.as_tensor),
            columns=torch.as_tensor(choices.columns),
            probabilities=torch.as_tensor(choices.probabilities),
        )
    episodes = torch.as_tensor(rollout.episodes)
    return rollout._replace(episodes=episodes, labels=torch.as_tensor(rollout.labels), choices=choices)


def score_episodes(
    env: EpisodeBatch, play: Callable[[Array], tuple[sparse.csr_array, dict[str, Array]]]
) -> dict[str, float]:
    """Return the metrics of one episode on each document of the env's split.

    `play` takes N rows of the split, and returns the bool `(N, L)` labels placed and some named `(N,)` values, such as
    the returns under `mean_reward`. The mean of each is given beside the metrics.
    """

    def play_batch(rows: Array) -> tuple[sparse.csr_array, dict[str, float]]:
        placed, values = play(rows)
        return placed, {name: float(column.sum()) for name, column in values.items()}

    batches = chunks(env.backend.arange(len(env.documents)), _BATCH_SIZE)
    placed, totals = zip(*distributed_map(play_batch, batches), strict=True)
    scores = score_predictions(sparse.vstack(placed), env.sparse_gold, env.ordered)
    for name in totals[0]:
        scores[name] = sum(batch[name] for batch in totals) / len(env.documents)
    return scores
