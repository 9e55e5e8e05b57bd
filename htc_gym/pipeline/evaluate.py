"""Scoring any policy on a split."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Source, Task, task_settings
from htc_gym.rollouts.scoring import score_episodes
from htc_gym.utils.arrays import NUMPY, Array
from htc_gym.utils.errors import InputError

BatchPolicy = Callable[[dict[str, np.ndarray], np.ndarray], Any]


def evaluate(policy: BatchPolicy, data: Source, /, split: str = "test", **settings: Any) -> dict[str, float]:
    """Play one episode on each document of a split, and score the labels placed.

    Args:
        policy: A function of a dict of batched observations and a bool `(N, L + 1)` mask of the legal actions, where
            L is the number of labels and the last action is STOP. It returns `(N,)` integer actions. It sees only
            unfinished episodes, so N varies. An illegal action ends its episode.
        data: An env id, an env definition, a corpus folder or a file.
        split: "train", "dev" or "test".
        **settings: The same settings as the training env's, such as `encoder`.

    Returns:
        The metrics of `htc-gym evaluate`, and `mean_reward`, the mean final score under the task's reward.

    Raises:
        InputError: If the data or a setting cannot be used, the split is empty, or the policy does not return one
            integer action for each episode.

    Example:
        A policy that always takes the first legal action places every label, and so misses none.

        >>> import htc_gym
        >>> def first_legal(observations, masks):
        ...     return masks.argmax(axis=1)
        >>> scores = htc_gym.evaluate(first_legal, "HTC-Synthetic-v0", encoder="index")
        >>> scores["micro_recall"]
        1.0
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
