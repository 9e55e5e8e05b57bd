"""Scoring any policy on a split."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.arrays import NUMPY, Array
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.definitions import Source, task_settings
from htc_gym.envs.task import Task
from htc_gym.errors import InputError
from htc_gym.metrics import score_predictions
from htc_gym.processes import shared_map

BatchPolicy = Callable[[dict[str, np.ndarray], np.ndarray], Any]

_BATCH = 512


def evaluate(policy: BatchPolicy, data: Source, /, split: str = "test", **settings: Any) -> dict[str, float]:
    """Play one episode on each document of a split, and score the labels placed.

    Args:
        policy: Takes a dict of batched observations and bool `(N, L + 1)` masks, and returns N actions. It sees
            only unfinished episodes, so N varies. An illegal action ends its episode.
        data: An env id, an env definition, a corpus folder or a file.
        split: "train", "dev" or "test".
        **settings: The same settings as the training env's, such as `encoder`.

    Returns:
        The metrics of `htc-gym evaluate`, and `mean_reward`, the mean final score under the task's reward.
    """
    return score_policy(policy, open_split(data, split, settings))


def open_split(data: Source, split: str, settings: dict[str, Any]) -> EpisodeBatch:
    return EpisodeBatch(Task.of(task_settings(data, settings)), split, NUMPY)


def score_policy(policy: BatchPolicy, env: EpisodeBatch) -> dict[str, float]:
    def play(document_rows: Array) -> tuple[sparse.csr_array, Array]:
        env.start(document_rows)
        while len(rows := env.rows[~env.state.done]):
            chosen = policy(env.observe(rows), env.state.mask[rows])
            if isinstance(chosen, tuple):
                raise InputError("the policy must return the actions alone. From SB3's predict, take item [0]")
            actions = np.asarray(chosen.cpu() if hasattr(chosen, "cpu") else chosen)
            if actions.shape != rows.shape or actions.dtype.kind not in "iu":
                raise InputError(
                    f"the policy must return {len(rows)} integer actions, not {actions.dtype} of shape {actions.shape}"
                )
            env.advance(rows, actions.astype(np.int64))
        return sparse.csr_array(env.state.placed), env.scores()

    return score_episodes(env, play)


def score_episodes(env: EpisodeBatch, play: Callable[[Array], tuple[sparse.csr_array, Array]]) -> dict[str, float]:
    """The metrics and the mean return of one episode on each document. `play` gives some rows' labels and returns."""
    rows = env.backend.arange(len(env.documents))

    def batch(start: int) -> tuple[sparse.csr_array, float]:
        placed, returns = play(rows[start : start + _BATCH])
        return placed, float(returns.sum())

    placed, totals = zip(*shared_map(batch, range(0, len(rows), _BATCH)), strict=True)
    scores = score_predictions(sparse.vstack(placed), env.sparse_gold, env.ordered)
    return scores | {"mean_reward": sum(totals) / len(rows)}


def dev_merit(scores: Mapping[str, float]) -> float:
    """What settings and epochs are chosen by: the reward, or on a scale the kappa, for which a near miss counts."""
    return next(scores[key] for key in ("qwk", "mean_reward", "samples_f1") if key in scores)


def describe_scores(scores: Mapping[str, float]) -> str:
    if "qwk" in scores:
        return "accuracy {accuracy:.3f}, kappa {qwk:.3f}".format_map(scores)
    return "Micro-F1 {micro_f1:.3f}, Macro-F1 {macro_f1:.3f}, Samples-F1 {samples_f1:.3f}".format_map(scores)


def eval_tags(scores: Mapping[str, float]) -> dict[str, float]:
    """Dev scores under the TensorBoard tags that every agent shares."""
    return {f"eval/{name}": value for name, value in scores.items()}
