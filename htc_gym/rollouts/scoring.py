"""Scoring one episode on each document of a split."""

from collections.abc import Callable

from scipy import sparse

from htc_gym.envs.batch import EpisodeBatch
from htc_gym.metrics import score_predictions
from htc_gym.utils.arrays import Array
from htc_gym.utils.processes import distributed_map

_BATCH = 512


def score_episodes(env: EpisodeBatch, play: Callable[[Array], tuple[sparse.csr_array, Array]]) -> dict[str, float]:
    """The metrics and the mean return of one episode on each document. `play` gives some rows' labels and returns."""
    rows = env.backend.arange(len(env.documents))

    def batch(start: int) -> tuple[sparse.csr_array, float]:
        placed, returns = play(rows[start : start + _BATCH])
        return placed, float(returns.sum())

    placed, totals = zip(*distributed_map(batch, range(0, len(rows), _BATCH)), strict=True)
    scores = score_predictions(sparse.vstack(placed), env.sparse_gold, env.ordered)
    return scores | {"mean_reward": sum(totals) / len(rows)}
