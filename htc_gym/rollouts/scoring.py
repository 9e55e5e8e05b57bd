"""Scoring one episode on each document of a split."""

from collections.abc import Callable

from scipy import sparse

from htc_gym.envs.batch import EpisodeBatch
from htc_gym.metrics import score_predictions
from htc_gym.utils.arrays import Array, chunks
from htc_gym.utils.processes import distributed_map

_BATCH = 512


def score_episodes(env: EpisodeBatch, play: Callable[[Array], tuple[sparse.csr_array, Array]]) -> dict[str, float]:
    """Return the metrics and the mean return of one episode on each document of the env's split.

    `play` takes N rows of the split, and returns the bool `(N, L)` labels placed and the N returns.
    """

    def play_batch(rows: Array) -> tuple[sparse.csr_array, float]:
        placed, returns = play(rows)
        return placed, float(returns.sum())

    batches = chunks(env.backend.arange(len(env.documents)), _BATCH)
    placed, totals = zip(*distributed_map(play_batch, batches), strict=True)
    scores = score_predictions(sparse.vstack(placed), env.sparse_gold, env.ordered)
    return scores | {"mean_reward": sum(totals) / len(env.documents)}
