"""The batched environment on a torch device."""

from typing import Any

from gymnasium.vector import AutoresetMode

from htc_gym.config.settings import EnvConfig
from htc_gym.envs.task import Source, task_settings
from htc_gym.envs.vector import HTCVectorEnv
from htc_gym.utils.arrays import Array, Backend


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
