"""Episodes as data sets for offline RL."""

import json
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec

from htc_gym._version import __version__
from htc_gym.config.env_ids import ENTRY_POINT
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Source, Task, task_settings
from htc_gym.envs.vector import HTCVectorEnv
from htc_gym.evaluation.policies import BatchPolicy, checked_actions
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError, require

__all__ = ["export_to_minari"]

_N_ENVS = 64


class _Step(NamedTuple):
    """One step of a vector env, with a row for each of its envs."""

    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray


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
        or `data` was a task. `storage.metadata["observations"]` is the fingerprint of what the policy saw.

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
    max_steps = settings.pop("max_episode_steps", None)
    task = Task.of(settings)
    env = HTCEnv(split, task=task)
    env.spec = _env_spec(settings | {"split": split}, max_steps)
    vector_env = HTCVectorEnv(_N_ENVS, split, autoreset_mode="Disabled", max_episode_steps=max_steps, task=task)
    if episodes is None:
        episodes = len(env.documents)
    # All are played before anything is written, so that a policy that fails leaves no partial data set.
    played = _play(policy, vector_env, episodes, seed)
    buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in played]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`.*` is set to None|env_spec is None")  # Each field of metadata is optional.
        try:
            dataset = minari.create_dataset_from_buffers(dataset_id, buffers, env, **(metadata or {}))
        except ValueError as error:
            raise InputError(f"Minari cannot store {dataset_id!r}: {error}") from None
    dataset.storage.update_metadata({"htc_gym_version": __version__, "observations": task.fingerprint})
    return dataset


def _env_spec(arguments: dict[str, Any], max_steps: int | None) -> EnvSpec | None:
    """Return how to make the env again, if its arguments can be written as JSON."""
    try:
        json_arguments = json.loads(json.dumps(arguments, default=os.fspath))
    except TypeError:
        return None
    return EnvSpec("HTC-Exported-v0", ENTRY_POINT, max_episode_steps=max_steps, kwargs=json_arguments)


def _play(policy: BatchPolicy, env: HTCVectorEnv, n_episodes: int, seed: int) -> Iterator[dict[str, Any]]:
    """Yield the fields of each episode's `EpisodeBuffer`."""
    for number, episodes in enumerate(chunks(np.arange(n_episodes), env.num_envs)):
        batch_seed = seed if number == 0 else None
        yield from _play_batch(policy, env, len(episodes), batch_seed)


def _play_batch(policy: BatchPolicy, env: HTCVectorEnv, n_episodes: int, seed: int | None) -> Iterator[dict[str, Any]]:
    """Play an episode in each of the first `n_episodes` envs. Each has one more observation and mask than actions."""
    observations, info = env.reset(seed=seed)
    all_observations = [observations]
    all_masks = [info["action_mask"]]
    steps = []
    lengths = np.zeros(n_episodes, int)
    rows = np.arange(n_episodes)  # The unfinished episodes
    while len(rows):
        masks = env.action_masks()
        actions = masks.argmax(1)  # For the envs that are finished or unused
        chosen = policy({key: values[rows] for key, values in observations.items()}, masks[rows])
        actions[rows] = checked_actions(chosen, len(rows))
        observations, rewards, terminations, truncations, info = env.step(actions)
        all_observations.append(observations)
        all_masks.append(info["action_mask"])
        steps.append(_Step(actions, rewards, terminations, truncations))
        lengths[rows] += 1
        is_finished = terminations | truncations
        rows = rows[~is_finished[rows]]

    for row, length in enumerate(lengths):
        episode: dict[str, Any] = {"observations": {}}
        for key in observations:
            episode["observations"][key] = np.array([batch[key][row] for batch in all_observations[: length + 1]])
        for field in _Step._fields:
            episode[field] = np.array([getattr(step, field)[row] for step in steps[:length]])
        episode["infos"] = {"action_mask": np.array([masks[row] for masks in all_masks[: length + 1]])}
        yield episode
