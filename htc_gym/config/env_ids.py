"""Env ids. This is imported with the package, so it loads nothing slow."""

import os
from pathlib import Path
from typing import Any

import gymnasium as gym

ENTRY_POINT = "htc_gym.envs.env:HTCEnv"
_VECTOR_ENTRY_POINT = "htc_gym.envs.vector:HTCVectorEnv"


def register(env_id: str, data: str | os.PathLike[str] | None = None, **settings: Any) -> None:
    """Make a task available to `gym.make` and `gym.make_vec` as `env_id`. Its files are read when it is made.

    Args:
        env_id: The new id, such as "HTC-Mine-v0".
        data: A corpus folder, one file, an env definition (TOML) or another env id.
        **settings: Any other arguments of the env, such as `taxonomy`, `encoder`, `reward` or `max_episode_steps`.

    Raises:
        InputError: If `data` is an unknown env id, or an env definition that cannot be read. A mistake in the data or
            in a setting is raised later, by `gym.make`.

    Example:
        >>> import gymnasium as gym, htc_gym
        >>> htc_gym.register("HTC-Recall-v0", "HTC-Synthetic-v0", reward="f2", max_labels=5)
        >>> gym.make("HTC-Recall-v0").spec.kwargs["reward"]
        'f2'
    """
    from htc_gym.config.layering import anchor_paths, env_arguments, merge

    of_data = {} if data is None else env_arguments(data)
    _register(env_id, merge(of_data, anchor_paths(settings, Path())))


def register_built_in() -> None:
    with_ask_twin = ("HPO", "CLINC150", "GoEmotions", "Reuters", "NAICS", "EisenGO", "RCV1", "Synthetic")
    for name in (*with_ask_twin, "NYT", "Yelp"):
        _register(f"HTC-{name}-v0", {"dataset": name.lower()})
    _register("HTC-XNLI-v0", {"dataset": "xnli", "ordered": True})
    for name in with_ask_twin:
        _register(f"HTC-{name}-Ask-v0", {"dataset": name.lower(), "encoder": "evidence", "ask": 0.02})


def _register(env_id: str, settings: dict[str, Any]) -> None:
    # Gymnasium keeps the step limit beside an env's arguments, and applies it to a single env itself.
    limit = settings.pop("max_episode_steps", None)
    gym.register(env_id, ENTRY_POINT, max_episode_steps=limit, vector_entry_point=_VECTOR_ENTRY_POINT, kwargs=settings)
