"""Episodes as data sets for offline RL."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from htc_gym.config.env_ids import ENTRY_POINT
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Source, Task, task_settings
from htc_gym.envs.vector import HTCVectorEnv
from htc_gym.evaluation.policies import BatchPolicy, checked_actions
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError, require

__all__ = ["export_to_minari"]

_BATCH = 64


def export_to_minari(
    policy: BatchPolicy,
    data: Source,
    dataset_id: str,
    /,
    split: str = "train",
    episodes: int | None = None,
    seed: int = 0,
    metadata: dict[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """Play a policy, and store its episodes as a Minari data set. It needs the `minari` extra.

    An episode's `infos["action_mask"]` has the mask of each observation. Minari keeps its data sets in
    `MINARI_DATASETS_PATH`, or else in `~/.minari/datasets`.

    Args:
        policy: A function of batched observations and masks, as `htc_gym.evaluate` takes. A trained run gives one by
            `as_policy()`.
        data: An env id, an env definition, a corpus folder or a file.
        dataset_id: Minari's name for the data set, such as "hpo/greedy-v0".
        split: "train", "dev" or "test".
        episodes: How many to play, in a seeded shuffle of the documents. The default is one for each.
        seed: Seeds that shuffle, and any wrong answers.
        metadata: More arguments for Minari's `create_dataset_from_buffers`, such as `author` or `description`.
        **settings: The task's settings, such as `encoder` or `ask`.

    Returns:
        The `minari.MinariDataset`. Its `recover_environment()` makes the env again, unless a setting was a function
        or `data` was a task.

    Raises:
        InputError: If the data or a setting cannot be used, the policy does not return actions, or the id is taken.

    Example:
        >>> import os, tempfile, unittest.mock
        >>> from htc_gym.offline import export_to_minari
        >>> def last_legal(observations, masks):
        ...     return masks.cumsum(axis=1).argmax(axis=1)
        >>> with tempfile.TemporaryDirectory() as home, unittest.mock.patch.dict(os.environ, MINARI_DATASETS_PATH=home):
        ...     export_to_minari(last_legal, "HTC-Synthetic-v0", "stop-v0", episodes=5, encoder="index").total_steps
        5
    """
    minari = require("minari", "minari", "exporting episodes")
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}")
    settings = task_settings(data, settings)
    limit = settings.pop("max_episode_steps", None)
    task = Task.of(settings)
    env = HTCEnv(split, task=task)
    env.spec = _spec(settings | {"split": split}, limit)
    batch = HTCVectorEnv(_BATCH, split, autoreset_mode="Disabled", max_episode_steps=limit, task=task)
    # All are played before anything is written, so that a policy that fails leaves no half of a data set.
    played = _play(policy, batch, episodes or len(env.documents), seed)
    buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in played]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`.*` is set to None|env_spec is None")  # Each field of metadata is optional.
        try:
            return minari.create_dataset_from_buffers(dataset_id, buffers, env, **metadata or {})
        except ValueError as error:
            raise InputError(f"Minari cannot store {dataset_id!r}: {error}") from None


def _spec(arguments: dict[str, Any], limit: int | None) -> EnvSpec | None:
    """Return how to make the env again, if its arguments can be written as JSON."""
    try:
        plain = json.loads(json.dumps(arguments, default=os.fspath))
    except TypeError:
        return None
    return EnvSpec("HTC-Exported-v0", ENTRY_POINT, max_episode_steps=limit, kwargs=plain)


def _play(policy: BatchPolicy, env: HTCVectorEnv, count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Yield the fields of each episode. There is one more observation and mask than there are actions."""
    for part in chunks(np.arange(count), env.num_envs):
        observations, info = env.reset(seed=None if part[0] else seed)
        seen, steps = [observations | {"action_mask": info["action_mask"]}], defaultdict(list)
        rows, lengths = np.arange(len(part)), np.zeros(env.num_envs, int)
        while len(rows):
            actions = env.action_masks().argmax(1)  # For the rows that are over, or spare
            chosen = policy({key: values[rows] for key, values in observations.items()}, env.action_masks()[rows])
            actions[rows] = checked_actions(chosen, len(rows))
            observations, *outcome, info = env.step(actions)
            seen.append(observations | {"action_mask": info["action_mask"]})
            for key, values in zip(
                ("actions", "rewards", "terminations", "truncations"), (actions, *outcome), strict=True
            ):
                steps[key].append(values)
            lengths[rows] += 1
            rows = rows[~(outcome[1] | outcome[2])[rows]]
        for row, length in enumerate(lengths[: len(part)]):
            own = {key: np.array([step[key][row] for step in seen[: length + 1]]) for key in seen[0]}
            fields = {key: np.array([step[row] for step in values[:length]]) for key, values in steps.items()}
            yield fields | {"infos": {"action_mask": own.pop("action_mask")}, "observations": own}
