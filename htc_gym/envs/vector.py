"""Gymnasium vector environments that step all their rows in a few array operations."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from htc_gym.config.settings import EnvConfig
from htc_gym.envs import spaces
from htc_gym.envs.ask_batch import episode_batch
from htc_gym.envs.conversion import Unconvertible
from htc_gym.envs.order import Shuffle, asked_rows, noise_keys
from htc_gym.envs.rules import raises_on_illegal, step_limit
from htc_gym.envs.snapshot import Snapshot
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import NUMPY, Array, Backend
from htc_gym.utils.errors import InputError, unknown

Arrays = dict[str, Array]


class HTCVectorEnv(VectorEnv):
    """`num_envs` copies of `HTCEnv` that share one shuffle of the documents. `gym.make_vec` makes this.

    Info holds arrays only. `action_mask` is int8 `(num_envs, actions)`. On a step that ends any episode there are also
    `f1`, `illegal_action`, `document` (the row in the split), `document_id` and, with `ask`, `questions`. As usual in
    Gymnasium, `_key` says which rows `key` holds for.

    Args:
        num_envs: The number of rows.
        split: "train", "dev" or "test".
        on_illegal: "end" the row's episode, or "raise" an `InputError` and step no row.
        autoreset_mode: Any of Gymnasium's. Under "Disabled", a finished row stays put and pays 0 until
            `reset(options={"reset_mask": ...})` restarts it.
        render_mode: Only None. Render a single env instead.
        max_episode_steps: Truncates an episode after this many actions, as it does in `gym.make`.
        **settings: The task, as for `HTCEnv`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        split: str = "train",
        on_illegal: Literal["end", "raise"] = "end",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        if num_envs < 1:
            raise InputError(f"num_envs must be at least 1, not {num_envs}")
        self._raise_on_illegal = raises_on_illegal(on_illegal)
        if autoreset_mode not in (*AutoresetMode, *(modes := [mode.value for mode in AutoresetMode])):
            raise unknown("autoreset_mode", str(autoreset_mode), modes)
        if render_mode is not None:
            raise InputError('a batched env does not render: use gym.make, or vectorization_mode="sync"')
        self._step_limit = step_limit(max_episode_steps)
        task = Task.of(settings)
        self.ask = task.config.ask
        self._backend = self._choose_backend(task.config)
        self.episodes = episode_batch(task, split, self._backend, num_envs)
        self.taxonomy, self.encoder, self.documents = task.taxonomy, task.encoder, self.episodes.documents
        self.num_envs = num_envs
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self._mode, "render_modes": []}
        self.single_observation_space = spaces.observation_space(task.encoder, self.ask)
        self.single_action_space = spaces.action_space(task.encoder, self.ask)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._order = Shuffle(len(self.documents))
        # After a reset with a list of seeds, each row has a shuffle and a generator of its own.
        self._own_orders: list[tuple[Shuffle, np.random.Generator]] = []
        self._ids = np.array(self.documents.ids).view(Unconvertible)
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, Arrays]:
        """Restart all rows, or those that the option `reset_mask` picks. The option `document` names their documents.

        One seed starts a shuffle that all rows share. With a list, each row serves what a single env with its seed
        would.
        """
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        rows = self._backend.arange(self.num_envs)
        if mask is not None:
            rows = rows[self._one_per_env(self._backend.array(mask), "reset_mask") != 0]
        if seed is not None:
            self._seed(np.asarray(seed).tolist(), rows)
        if mask is None:
            self.episodes.start(*self._draw(rows, options))
            self._steps = self._backend.xp.zeros_like(rows)
            self._truncated, self._started = self._steps > 0, True
        else:
            self._restart(rows, options)
        return self.episodes.observe(), self._mask_info()

    def step(self, actions: Array) -> tuple[Arrays, Array, Array, Array, dict[str, Any]]:
        batch, xp = self.episodes, self._backend.xp
        actions = self._one_per_env(spaces.as_actions(actions, self._backend), "actions")
        was_done, was_cut = batch.state.done | self._truncated, self._truncated
        if self._raise_on_illegal:
            for row in batch.rows[~(batch.rules.legal(batch.state, batch.rows, actions) | was_done)][:1]:
                raise InputError(f"illegal action {int(actions[row])} in env {int(row)}")
        if self._step_limit:
            # A truncated row keeps its mask until now, since a value is bootstrapped from that state.
            batch.rules.finish(batch.state, xp.where(was_cut)[0])
        rewards, illegal = batch.step(actions)
        if self._step_limit:
            self._steps += ~was_done
            self._truncated = self._steps >= self._step_limit

        if self._mode == AutoresetMode.NEXT_STEP:
            self._restart(xp.where(was_done)[0])
        terminated, truncated = batch.state.done & ~was_cut, self._backend.copy(self._truncated)
        over = terminated | truncated
        ended = xp.where(over)[0]
        info = self._end_info(ended, over, illegal) if len(ended) else {}
        if self._mode == AutoresetMode.SAME_STEP and len(ended):
            info = {"final_info": info | self._mask_info(), "final_obs": self._final_observations(ended)}
            info |= {"_final_info": over, "_final_obs": over}
            self._restart(ended)
        return batch.observe(), rewards, terminated, truncated, info | self._mask_info()

    def action_masks(self) -> Array:
        """The legal actions, bool `(num_envs, actions)`."""
        return self.episodes.rules.action_mask(self.episodes.state)

    def get_state(self) -> Snapshot:
        """Return a copy of all that `step` and `reset` change, in every row. It holds the documents' gold labels."""
        if not self._started:
            raise gym.error.ResetNeeded("call reset() before get_state()")
        own = {name: getattr(self, name) for name in ("_order", "_own_orders", "_np_random", "_steps", "_truncated")}
        return Snapshot.of(
            self, deepcopy((own, {name: getattr(self.episodes, name) for name in self.episodes.progress}))
        )

    def set_state(self, state: Snapshot) -> tuple[Arrays, Arrays]:
        """Go back to what `get_state` returned, here or in an env of the same task. Return what `reset` does."""
        own, episodes = deepcopy(Snapshot.content_for(self, state))
        vars(self).update(own, _started=True)
        vars(self.episodes).update(episodes)
        return self.episodes.observe(), self._mask_info()

    def _choose_backend(self, config: EnvConfig) -> Backend:
        return NUMPY

    def _one_per_env(self, values: Any, name: str) -> Array:
        if not self._started:
            raise gym.error.ResetNeeded("call reset() on all rows first")
        if tuple(values.shape) != (self.num_envs,):
            raise InputError(f"{name} must have shape ({self.num_envs},), not {tuple(values.shape)}")
        return values

    def _seed(self, seed: Any, rows: Array) -> None:
        if not isinstance(seed, list):
            super().reset(seed=seed)
            self._order.restart()
            self._own_orders = []
            return
        if len(seed) != self.num_envs:
            raise InputError(f"a list of seeds needs one for each of the {self.num_envs} envs, not {len(seed)}")
        size = len(self.documents)
        self._own_orders = self._own_orders or [(Shuffle(size), rng) for rng in self.np_random.spawn(self.num_envs)]
        for row in rows.tolist():
            if seed[row] is not None:
                self._own_orders[row] = Shuffle(size), seeding.np_random(seed[row])[0]

    def _draw(self, rows: Array, options: dict[str, Any] | None) -> tuple[Array, Array]:
        """Return the documents and the noise keys of new episodes in these rows."""
        documents = asked_rows(options, len(self.documents), len(rows))
        if self._own_orders:
            sources = [self._own_orders[row] for row in rows.tolist()]
            if documents is None:
                documents = np.concatenate([order.draw(1, rng) for order, rng in sources])
            keys = np.concatenate([noise_keys(self.ask, 1, rng) for _, rng in sources])
        else:
            documents = self._order.draw(len(rows), self.np_random) if documents is None else documents
            keys = noise_keys(self.ask, len(rows), self.np_random)
        return self._backend.array(documents), self._backend.array(keys)

    def _restart(self, rows: Array, options: dict[str, Any] | None = None) -> None:
        if len(rows):
            self.episodes.restart(rows, *self._draw(rows, options))
            if self._step_limit:
                self._steps[rows], self._truncated[rows] = 0, False

    def _mask_info(self) -> Arrays:
        xp, done = self._backend.xp, self.episodes.state.done
        return {"action_mask": self.action_masks().view(xp.int8), "_action_mask": xp.ones_like(done)}

    def _end_info(self, ended: Array, over: Array, illegal: Array) -> dict[str, Any]:
        f1 = self._backend.zeros(self.num_envs, self._backend.real)
        f1[ended] = self.episodes.f1(ended)
        info = {"f1": f1, "illegal_action": illegal, "document": self._backend.copy(self.episodes.document_rows)}
        info |= self.episodes.counts()
        if self._backend.device is None:
            info["document_id"] = self._ids.take(info["document"])
        return info | {f"_{key}": over for key in info}

    def _final_observations(self, ended: Array) -> Any:
        """One observation for each env that ended, and None for the others, as Gymnasium's own vector envs give."""
        last, final = self.episodes.observe(ended), np.full(self.num_envs, None).view(Unconvertible)
        for position, row in enumerate(ended.tolist()):
            final[row] = {key: values[position] for key, values in last.items()}
        return final
