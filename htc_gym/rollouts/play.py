"""Playing a batch of episodes to the end, all at once."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.rules import Rules
from htc_gym.policies.base import Actor, Encoded, View
from htc_gym.rollouts.episodes import Board, FrontierBoard, LabelBoard, ShortlistBoard

# Up to this many labels, scoring them all is quicker than picking out the open ones, and tables of pairs are small.
FRONTIER_LABELS = 600


class Choices(NamedTuple):
    """Every sampled choice of a rollout, for one pass with gradients to score again."""

    episodes: Tensor
    view: View
    columns: Tensor
    chances: Tensor


class Played(NamedTuple):
    board: Board
    choices: Choices | None
    returns: Tensor  # (copies, B)


@torch.no_grad()
def roll_out(logits_of: Actor, encoded: Encoded, board: Board) -> Choices | None:
    """Finish every episode on `board`, and return the sampled choices if there were any.

    With B encoded documents, the first B episodes are greedy and any others are sampled.
    """
    steps, batch, greedy = [], len(encoded.features), 0
    sampling = len(board.rows) > batch
    while (rows := board.rows).numel():
        view = board.view()
        logits = mask_logits(logits_of(encoded, view), view.mask)
        if not sampling or (greedy := int((rows < batch).sum())) == len(rows):
            columns = logits.argmax(1)
        else:
            drawn, chances = _sample(logits[greedy:])
            columns = torch.cat([logits[:greedy].argmax(1), drawn])
            steps.append(Choices(rows[greedy:], view.map(itemgetter(slice(greedy, None))), drawn, chances))
        board.advance(view, columns)
    return _join(steps) if steps else None


def play(
    logits_of: Actor, encoded: Encoded, env: EpisodeBatch, rows: Tensor, copies: int = 1, frontier: bool = False
) -> Played:
    """Roll out `copies` episodes on each of `rows` on the cheapest board, and score them.

    `frontier` is whether `logits_of` can score a view's own actions.
    """
    small = env.rules.stop <= FRONTIER_LABELS
    if (small or encoded.candidates is not None) and ShortlistBoard.fits(encoded, env.rules):
        short = ShortlistBoard(encoded, env.rules, copies)
        choices = roll_out(logits_of, encoded, short)
        chosen = short.chosen.view(copies, len(rows), -1)
        return Played(short, choices, env.shortlist_scores(rows, short.candidates.expand(len(rows), -1), chosen))
    env.start(rows.repeat(copies))
    board = LabelBoard(encoded, env.state, env.advance)
    if frontier and not small:
        board = FrontierBoard(encoded, env.state, env.advance, env.rules)
    return Played(board, roll_out(logits_of, encoded, board), env.scores().view(copies, len(rows)))


@torch.no_grad()
def decide(logits_of: Actor, encoded: Encoded, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """One greedy episode on each document: the labels placed, and every label's logit of being gold.

    Where the policy gives no such logits, they are how far a label was above STOP when it was last legal.
    """
    state = rules.start(len(encoded.features))
    logits = torch.full(state.placed.shape, -torch.inf, device=state.placed.device)

    def noting_margins(encoded: Encoded, view: View) -> Tensor:
        found = logits_of(encoded, view)
        logits[view.documents] = torch.where(view.mask[:, :-1], found[:, :-1] - found[:, -1:], logits[view.documents])
        return found

    def advance(rows: Tensor, actions: Tensor) -> None:
        chosen = torch.full_like(state.current, rules.stop).index_put_((rows,), actions)
        rows, labels = rules.step(state, rows, actions)
        # An ancestor that came with a label is at least as likely.
        logits[rows, labels] = logits[rows, labels].maximum(logits[rows, chosen[rows]])

    if encoded.label_logits is None:
        roll_out(noting_margins, encoded, LabelBoard(encoded, state, advance))
    else:
        roll_out(logits_of, encoded, LabelBoard(encoded, state, partial(rules.step, state)))
        given = encoded.label_logits
        logits = given if encoded.candidates is None else logits.scatter(1, encoded.candidates, given)
    return state.placed.cpu().numpy(), logits.cpu().numpy()


def mask_logits(logits: Tensor, mask: Tensor) -> Tensor:
    # Finite, since entropy over -inf logits is NaN.
    return torch.where(mask, logits, -1e9)


def _join(steps: list[Choices]) -> Choices:
    """Frontiers differ in width. A narrow one gets masked columns in front, so that STOP stays last."""
    width = max(step.view.mask.shape[1] for step in steps)
    parts = []
    for episodes, view, columns, chances in steps:
        extra = width - view.mask.shape[1]
        wide = [pad(part, (extra, 0)) if extra and part.dim() == 2 else part for part in view if part is not None]
        parts.append([episodes, columns + extra, chances, *wide])
    episodes, columns, chances, *joined = map(torch.cat, zip(*parts, strict=True))
    return Choices(episodes, View(*joined), columns, chances)


def _sample(logits: Tensor) -> tuple[Tensor, Tensor]:
    """A column and its chance, with one random number a row, where torch.multinomial draws one for every action."""
    chances = logits.softmax(1)
    cumulative = chances.cumsum(1)
    columns = torch.searchsorted(cumulative, (1 - torch.rand_like(cumulative[:, :1])) * cumulative[:, -1:])
    return columns[:, 0], chances.gather(1, columns)[:, 0]
