"""Playing a batch of episodes to the end, all at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from htc_gym.agents.policy import Encoded, View
from htc_gym.envs.rules import State


class Choices(NamedTuple):
    """Every sampled choice of a rollout, for one pass with gradients to score again."""

    episodes: Tensor
    view: View
    columns: Tensor


@torch.no_grad()
def roll_out(
    logits_of: Callable[[Encoded, View], Tensor],
    encoded: Encoded,
    state: State,
    advance: Callable[[Tensor, Tensor], Any],
) -> Choices | None:
    """Finish every episode in `state`, dropping each from the work as it ends.

    With B encoded documents, episode i labels document `i % B`. The first B episodes are greedy, and any others
    are sampled.

    Args:
        logits_of: The policy.
        encoded: The documents.
        state: Fresh episodes.
        advance: Takes rows and their actions, and changes `state`.

    Returns:
        The sampled choices, or None if there were none.
    """
    batch, stop = len(encoded.features), state.placed.shape[1]
    actions_by_column = None
    if encoded.candidates is not None:
        actions_by_column = torch.nn.functional.pad(encoded.candidates, (0, 1), value=stop)
    rows = torch.arange(len(state.done), device=state.done.device)
    steps = []
    while len(rows):
        documents = rows % batch
        if actions_by_column is None:
            view = View(documents, state.current[rows], state.placed[rows], state.mask[rows])
        else:
            offered = actions_by_column[documents]
            placed, mask = state.placed[rows[:, None], offered[:, :-1]], state.mask[rows[:, None], offered]
            view = View(documents, state.current[rows], placed, mask)
        logits = mask_logits(logits_of(encoded, view), view.mask)
        columns = logits.argmax(1)
        free = view.mask.any(1)
        sampled = torch.nonzero((rows >= batch) & free)[:, 0]
        if len(sampled):
            columns[sampled] = torch.multinomial(logits[sampled].softmax(1), 1)[:, 0]
            steps.append((rows[sampled], *(part[sampled] for part in view), columns[sampled]))
        actions = columns
        if actions_by_column is not None:
            actions = actions_by_column[documents, columns]
            # `min_labels` can outlast the candidates, and then the first legal label must do.
            actions[~free] = state.mask[rows[~free]].byte().argmax(1)
        advance(rows, actions)
        rows = rows[~state.done[rows]]
    if not steps:
        return None
    episodes, *parts, columns = map(torch.cat, zip(*steps, strict=True))
    return Choices(episodes, View(*parts), columns)


def mask_logits(logits: Tensor, mask: Tensor) -> Tensor:
    # Finite, since entropy over -inf logits is NaN.
    return logits.masked_fill(~mask, -1e9)
