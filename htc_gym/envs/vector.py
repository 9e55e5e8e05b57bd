"""Vector environments that step all their rows in a few array operations, on NumPy or on a torch device."""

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
from htc_gym.envs.asking import draw_keys
from htc_gym.envs.batch import episode_batch
from htc_gym.envs.resets import Shuffle, Snapshot, requested_rows
from htc_gym.envs.rules import raises_on_illegal, step_limit
from htc_gym.envs.task import Source, Task, task_settings
from htc_gym.utils.arrays import NUMPY, Array, Backend
from htc_gym.utils.errors import InputError, unknown

Arrays = dict[str, Array]

# The attributes that change as episodes go on, beside those of the batch
_PROGRESS = ("_order", "_row_orders", "_np_random", "_steps", "_truncated")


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
        self._mode = _autoreset_mode(autoreset_mode)
        if render_mode is not None:
            raise InputError('a batched env does not render: use gym.make, or vectorization_mode="sync"')
        self._step_limit = step_limit(max_episode_steps)

        task = Task.of(settings)
        self.ask = task.config.ask
        self._backend = self._choose_backend(task.config)
        self.episodes = episode_batch(task, split, self._backend, num_envs)
        self.taxonomy = task.taxonomy
        self.encoder = task.encoder
        self.documents = self.episodes.documents

        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": self._mode, "render_modes": []}
        self.single_observation_space = spaces.observation_space(task.encoder, self.ask)
        self.single_action_space = spaces.action_space(task.encoder, self.ask)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        self._order = Shuffle(len(self.documents))
        # After a reset with a list of seeds, each row has a shuffle and a generator of its own.
        self._row_orders: list[tuple[Shuffle, np.random.Generator]] = []
        self._ids = np.array(self.documents.ids).view(spaces.Unconvertible)
        self._all_rows = ~self._backend.zeros(num_envs, self._backend.xp.bool)
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, Arrays]:
        """Restart all rows, or those that the option `reset_mask` picks. The option `document` names their documents.

        One seed starts a shuffle that all rows share. With a list, each row serves what a single env with its seed
        would.
        """
        backend = self._backend
        options = dict(options or {})
        reset_mask = options.pop("reset_mask", None)
        rows = backend.arange(self.num_envs)
        if reset_mask is not None:
            reset_mask = self._one_per_env(backend.array(reset_mask), "reset_mask")
            rows = rows[reset_mask != 0]
        if seed is not None:
            self._seed(np.asarray(seed).tolist(), rows)

        if reset_mask is None:
            documents, keys = self._draw(rows, options)
            self.episodes.start(documents, keys)
            self._steps = backend.zeros(self.num_envs, backend.xp.int64)
            self._truncated = backend.zeros(self.num_envs, backend.xp.bool)
            self._started = True
        else:
            self._restart(rows, options)
        return self.episodes.observe(), self._mask_info()

    def step(self, actions: Array) -> tuple[Arrays, Array, Array, Array, dict[str, Any]]:
        batch = self.episodes
        xp = self._backend.xp
        actions = self._one_per_env(spaces.as_actions(actions, self._backend), "actions")
        was_truncated = self._truncated
        was_over = batch.state.done | was_truncated
        if self._raise_on_illegal:
            self._require_legal(actions, was_over)

        if self._step_limit:
            # A truncated row keeps its mask until now, since a value is bootstrapped from that state.
            batch.rules.finish(batch.state, xp.where(was_truncated)[0])
        rewards, illegal = batch.step(actions)
        if self._step_limit:
            self._steps += ~was_over
            self._truncated = self._steps >= self._step_limit
        if self._mode == AutoresetMode.NEXT_STEP:
            self._restart(xp.where(was_over)[0])

        terminated = batch.state.done & ~was_truncated
        truncated = self._backend.copy(self._truncated)
        is_over = terminated | truncated
        ended = xp.where(is_over)[0]
        info = {}
        if len(ended):
            info = self._end_info(ended, is_over, illegal)
        if len(ended) and self._mode == AutoresetMode.SAME_STEP:
            info = {
                "final_info": info | self._mask_info(),
                "final_obs": self._final_observations(ended),
                "_final_info": is_over,
                "_final_obs": is_over,
            }
            self._restart(ended)
        info |= self._mask_info()
        return batch.observe(), rewards, terminated, truncated, info

    def action_masks(self) -> Array:
        """The legal actions, bool `(num_envs, actions)`."""
        return self.episodes.rules.action_mask(self.episodes.state)

    def get_state(self) -> Snapshot:
        """Return a copy of all that `step` and `reset` change, in every row. It holds the documents' gold labels."""
        if not self._started:
            raise gym.error.ResetNeeded("call reset() before get_state()")
        of_env = {name: getattr(self, name) for name in _PROGRESS}
        of_episodes = {name: getattr(self.episodes, name) for name in self.episodes.progress}
        return Snapshot.of(self, deepcopy((of_env, of_episodes)))

    def set_state(self, state: Snapshot) -> tuple[Arrays, Arrays]:
        """Go back to what `get_state` returned, here or in an env of the same task. Return what `reset` does."""
        of_env, of_episodes = deepcopy(Snapshot.content_for(self, state))
        vars(self).update(of_env)
        vars(self.episodes).update(of_episodes)
        self._started = True
        return self.episodes.observe(), self._mask_info()

    def _choose_backend(self, config: EnvConfig) -> Backend:
        return NUMPY

    def _one_per_env(self, values: Any, name: str) -> Array:
        if not self._started:
            raise gym.error.ResetNeeded("call reset() on all rows first")
        if tuple(values.shape) != (self.num_envs,):
            raise InputError(f"{name} must have shape ({self.num_envs},), not {tuple(values.shape)}")
        return values

    def _require_legal(self, actions: Array, is_over: Array) -> None:
        batch = self.episodes
        allowed = batch.rules.legal(batch.state, batch.rows, actions) | is_over
        if not allowed.all():
            row = int(batch.rows[~allowed][0])
            raise InputError(f"illegal action {int(actions[row])} in env {row}")

    def _seed(self, seed: Any, rows: Array) -> None:
        if not isinstance(seed, list):
            super().reset(seed=seed)
            self._order.restart()
            self._row_orders = []
            return
        if len(seed) != self.num_envs:
            raise InputError(f"a list of seeds needs one for each of the {self.num_envs} envs, not {len(seed)}")
        size = len(self.documents)
        if not self._row_orders:
            self._row_orders = [(Shuffle(size), rng) for rng in self.np_random.spawn(self.num_envs)]
        for row in rows.tolist():
            if seed[row] is not None:
                rng, _ = seeding.np_random(seed[row])
                self._row_orders[row] = (Shuffle(size), rng)

    def _draw(self, rows: Array, options: dict[str, Any] | None) -> tuple[Array, Array]:
        """Return the documents and the noise keys of new episodes in these rows."""
        documents = requested_rows(options, len(self.documents), len(rows))
        if self._row_orders:
            sources = [self._row_orders[row] for row in rows.tolist()]
            if documents is None:
                documents = np.concatenate([order.draw(1, rng) for order, rng in sources])
            keys = np.concatenate([draw_keys(self.ask, 1, rng) for _, rng in sources])
        else:
            if documents is None:
                documents = self._order.draw(len(rows), self.np_random)
            keys = draw_keys(self.ask, len(rows), self.np_random)
        return self._backend.array(documents), self._backend.array(keys)

    def _restart(self, rows: Array, options: dict[str, Any] | None = None) -> None:
        if not len(rows):
            return
        documents, keys = self._draw(rows, options)
        self.episodes.restart(rows, documents, keys)
        if self._step_limit:
            self._steps[rows] = 0
            self._truncated[rows] = False

    def _mask_info(self) -> Arrays:
        mask = self.action_masks().view(self._backend.xp.int8)
        return {"action_mask": mask, "_action_mask": self._backend.copy(self._all_rows)}

    def _end_info(self, ended: Array, is_over: Array, illegal: Array) -> dict[str, Any]:
        """Return the info of a step on which the rows `ended` are over. `is_over` marks the same rows."""
        f1 = self._backend.zeros(self.num_envs, self._backend.real)
        f1[ended] = self.episodes.f1(ended)
        info = {"f1": f1, "illegal_action": illegal, "document": self._backend.copy(self.episodes.document_rows)}
        info |= self.episodes.counts()
        if self._backend.device is None:
            info["document_id"] = self._ids.take(info["document"])
        return info | {f"_{key}": is_over for key in info}

    def _final_observations(self, ended: Array) -> Any:
        """One observation for each env that ended, and None for the others, as Gymnasium's own vector envs give."""
        observations = self.episodes.observe(ended)
        final = np.full(self.num_envs, None).view(spaces.Unconvertible)
        for position, row in enumerate(ended.tolist()):
            final[row] = {key: values[position] for key, values in observations.items()}
        return final


def make_vec(data: Source, /, num_envs: int = 1, **arguments: Any) -> VectorEnv:
    """Make the Gymnasium vector env that `gym.make_vec` does, for data that need not have an env id.

    Args:
        data: The task that an agent's `fit` is given, or an env id, an env definition, a corpus folder or a file.
        num_envs: The number of rows.
        **arguments: Those of the vector env, such as `split` or `autoreset_mode`.

    Returns:
        A `VectorEnv` on NumPy. Its `action_masks()` gives the legal actions of all rows.

    Raises:
        InputError: If the data or a setting cannot be used.

    Example:
        >>> from htc_gym.envs import make_vec
        >>> observations, info = make_vec("HTC-Synthetic-v0", num_envs=4).reset(seed=0)
        >>> info["action_mask"].shape
        (4, 41)
    """
    return HTCVectorEnv(num_envs, **task_settings(data, arguments))


def _autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise unknown("autoreset_mode", str(mode), [known.value for known in AutoresetMode]) from None


class TorchEnv(HTCVectorEnv):
    """The vector env with its state, masks, rewards and observations as tensors that stay on `device`.

    Finished rows stay put unless `autoreset_mode` says otherwise. Info has no `document_id`, which no tensor can
    hold, and `final_obs` is one batch of observations.

    Args:
        data: An env id, an env definition, a corpus folder or a file.
        num_envs: The number of rows.
        **arguments: Those of the vector env, such as `device`, `split` or `encoder`.

    Attributes:
        device: The torch device that holds its tensors.
        episodes: The batch of episodes behind it, with their documents, rules and reward.

    Raises:
        InputError: If the data or a setting cannot be used.

    Example:
        >>> from htc_gym.envs import TorchEnv
        >>> env = TorchEnv("HTC-Synthetic-v0", num_envs=4, device="cpu")
        >>> observations, info = env.reset(seed=0)
        >>> first_legal = env.action_masks().int().argmax(1)
        >>> observations, rewards, terminated, truncated, info = env.step(first_legal)
        >>> rewards.shape
        torch.Size([4])
    """

    def __init__(self, data: Source, /, num_envs: int = 1, **arguments: Any) -> None:
        arguments = {"autoreset_mode": AutoresetMode.DISABLED} | arguments
        super().__init__(num_envs, **task_settings(data, arguments))
        self.device = self._backend.device

    def _choose_backend(self, config: EnvConfig) -> Backend:
        from htc_gym.utils.devices import resolve_device  # It loads torch, which the other envs need not.

        return Backend(resolve_device(config.device))

    def _final_observations(self, ended: Array) -> Any:
        return self.episodes.observe()
