"""Scoring one episode on each document of a split."""

from collections.abc import Callable

from scipy import sparse

from htc_gym.envs.batch import EpisodeBatch
from htc_gym.metrics import score_predictions
from htc_gym.utils.arrays import Array, chunks
from htc_gym.utils.processes import distributed_map

_BATCH_SIZE = 512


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
