"""Gymnasium vector environments that step all their rows in a few array operations."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from htc_gym.config.settings import EnvConfig
from htc_gym.envs import spaces
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.order import Shuffle, asked_rows
from htc_gym.envs.rules import raises_on_illegal
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import NUMPY, Array, Backend
from htc_gym.utils.errors import InputError, unknown

Arrays = dict[str, Array]


class HTCVectorEnv(VectorEnv):
    """`num_envs` copies of `HTCEnv` that share one shuffle of the documents. `gym.make_vec` makes this.

    Info holds arrays only. `action_mask` is int8 `(num_envs, L + 1)`. On a step that ends any episode there are also
    `f1`, `illegal_action`, `document` (the row in the split) and `document_id`. As usual in Gymnasium, `_key` says
    which rows `key` holds for.

    Args:
        num_envs: The number of rows.
        split: "train", "dev" or "test".
        on_illegal: "end" the row's episode, or "raise" an `InputError` and step no row.
        autoreset_mode: Any of Gymnasium's. Under "Disabled", a finished row stays put and pays 0 until
            `reset(options={"reset_mask": ...})` restarts it.
        render_mode: Only None. Render a single env instead.
        **settings: The task, as for `HTCEnv`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        split: str = "train",
        on_illegal: Literal["end", "raise"] = "end",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        if num_envs < 1:
            raise InputError(f"num_envs must be at least 1, not {num_envs}")
        self._raise_on_illegal = raises_on_illegal(on_illegal)
        if autoreset_mode not in (*AutoresetMode, *(modes := [mode.value for mode in AutoresetMode])):
            raise unknown("autoreset_mode", str(autoreset_mode), modes)
        if render_mode is not None:
            raise InputError('a batched env does not render: use gym.make, or vectorization_mode="sync"')
        task = Task.of(settings)
        self._backend = self._choose_backend(task.config)
        self.episodes = EpisodeBatch(task, split, self._backend)
        self.taxonomy, self.encoder, self.documents = task.taxonomy, task.encoder, self.episodes.documents
        self.num_envs = num_envs
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self._mode, "render_modes": []}
        self.single_observation_space = spaces.observation_space(task.encoder)
        self.single_action_space = spaces.action_space(task.encoder)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._order = Shuffle(len(self.documents))
        self._ids = np.array(self.documents.ids)
        self._started = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, Arrays]:
        """Options: `reset_mask` picks the rows to restart, and `document` gives a row of the split for each of them."""
        super().reset(seed=seed)
        if seed is not None:
            self._order.restart()
        options = dict(options or {})
        if (mask := options.pop("reset_mask", None)) is None:
            self.episodes.start(self._next_documents(self.num_envs, options))
            self._started = True
        else:
            self._restart(self._backend.xp.where(self._one_per_env(mask, "reset_mask"))[0], options)
        return self.episodes.observe(), self._mask_info()

    def step(self, actions: Array) -> tuple[Arrays, Array, Array, Array, dict[str, Any]]:
        batch, xp = self.episodes, self._backend.xp
        actions = self._backend.array(self._one_per_env(actions, "actions"), xp.int64)
        was_done = self._backend.copy(batch.state.done)
        if self._raise_on_illegal:
            for row in batch.rows[~(batch.rules.legal(batch.state, batch.rows, actions) | was_done)][:1]:
                raise InputError(f"illegal action {int(actions[row])} in env {int(row)}")
        rewards, illegal = batch.step(actions)

        if self._mode == AutoresetMode.NEXT_STEP:
            self._restart(xp.where(was_done)[0])
        terminated = self._backend.copy(batch.state.done)
        ended = xp.where(terminated)[0]
        info = self._end_info(ended, terminated, illegal) if len(ended) else {}
        if self._mode == AutoresetMode.SAME_STEP and len(ended):
            info = {"final_info": info | self._mask_info(), "final_obs": self._final_observations(ended)}
            info |= {"_final_info": terminated, "_final_obs": terminated}
            self._restart(ended)
        return batch.observe(), rewards, terminated, xp.zeros_like(terminated), info | self._mask_info()

    def action_masks(self) -> Array:
        """The legal actions, bool `(num_envs, L + 1)`."""
        return self._backend.copy(self.episodes.state.mask)

    def _choose_backend(self, config: EnvConfig) -> Backend:
        return NUMPY

    def _one_per_env(self, values: Any, name: str) -> Array:
        if not self._started:
            raise gym.error.ResetNeeded("call reset() on all rows first")
        values = self._backend.array(values)
        if tuple(values.shape) != (self.num_envs,):
            raise InputError(f"{name} must have shape ({self.num_envs},), not {tuple(values.shape)}")
        return values

    def _next_documents(self, count: int, options: dict[str, Any] | None) -> Array:
        rows = asked_rows(options, len(self.documents), count)
        return self._backend.array(self._order.draw(count, self.np_random) if rows is None else rows)

    def _restart(self, rows: Array, options: dict[str, Any] | None = None) -> None:
        if len(rows):
            self.episodes.restart(rows, self._next_documents(len(rows), options))

    def _mask_info(self) -> Arrays:
        xp, done = self._backend.xp, self.episodes.state.done
        return {"action_mask": self.action_masks().view(xp.int8), "_action_mask": xp.ones_like(done)}

    def _end_info(self, ended: Array, terminated: Array, illegal: Array) -> dict[str, Any]:
        f1 = self._backend.zeros(self.num_envs, self._backend.real)
        f1[ended] = self.episodes.f1(ended)
        info = {"f1": f1, "illegal_action": illegal, "document": self._backend.copy(self.episodes.document_rows)}
        if self._backend is NUMPY:
            info["document_id"] = self._ids.take(info["document"])
        return info | {f"_{key}": terminated for key in info}

    def _final_observations(self, ended: Array) -> Any:
        """One observation for each env that ended, and None for the others, as Gymnasium's own vector envs give."""
        last, final = self.episodes.observe(ended), np.full(self.num_envs, None)
        for position, row in enumerate(ended.tolist()):
            final[row] = {key: values[position] for key, values in last.items()}
        return final
