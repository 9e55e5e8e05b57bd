"""An env that gives a prompt and takes a reply."""

from typing import Any, cast

import gymnasium as gym
import numpy as np

from htc_gym.envs.env import HTCEnv
from htc_gym.envs.text_dialogue import Dialogue, Situation, checked_count
from htc_gym.envs.text_replies import InvalidReply
from htc_gym.utils.errors import InputError

TextStep = tuple[str, float, bool, bool, dict[str, Any]]


class AnyText(gym.spaces.Text):
    """Gymnasium's own space lists the characters that it allows, and a document may hold any."""

    def __init__(self) -> None:
        super().__init__(max_length=64)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class TextInterface(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Makes each observation a prompt, and each action a line of text.

    A reply is a label's name or `FILE name`, `ASK name` or `name?` where the task has `ask`, or `STOP`. Case, quotes,
    a list's bullet, a lead-in such as `Label:` and an explanation after the answer are ignored. Filing a label takes
    the steps down to it, and pays their rewards together. Any other reply changes nothing and pays 0: the next prompt
    says what was wrong, as does `info["invalid_reply"]`. Every `info` has `legal_replies`.

    An episode that is truncated, by `patience` or by a step limit, ends with the reward and the `info` of a STOP.

    Args:
        env: One of our single envs, on texts.
        choices: How many labels a prompt lists, of those that can be filed. With the evidence encoder these are the
            likeliest, and otherwise the nearest to those filed. A reply may name any label.
        patience: The number of invalid replies that truncates an episode, or None for no limit.

    Raises:
        InputError: If the env's documents are vectors, or `choices` or `patience` is no count.

    Example:
        >>> import gymnasium as gym
        >>> from htc_gym.llm import TextInterface
        >>> env = TextInterface(gym.make("HTC-Synthetic-v0", encoder="index", ask=0.02))
        >>> prompt, info = env.reset(seed=0)
        >>> prompt, reward, terminated, truncated, info = env.step(f"ASK {env.unwrapped.taxonomy.labels[0]}")
        >>> info["legal_replies"][-1]
        'STOP'
        >>> reward, env.step("STOP")[4]["questions"]
        (-0.02, 1)
    """

    def __init__(self, env: gym.Env, choices: int = 100, patience: int | None = 3) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, choices=choices, patience=patience)
        super().__init__(env)
        base_env = cast(HTCEnv, env.unwrapped)
        self._base_env = base_env
        self._dialogue = Dialogue(base_env.config, base_env.encoder, base_env.documents, choices)
        self._patience = None if patience is None else checked_count("patience", patience)
        self._stop = len(base_env.taxonomy)
        self.observation_space = AnyText()
        self.action_space = AnyText()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._n_invalid_replies = 0
        self._truncated = False
        turn = self._dialogue.turn(self._situation())
        return turn.prompt, info | {"legal_replies": turn.legal_replies}

    def step(self, action: Any) -> TextStep:
        if not isinstance(action, str):
            raise InputError(f"this env takes a line of text as its action, not {action!r:.200}")
        situation = self._situation()
        if self._base_env.is_finished:
            return self.truncate()
        try:
            env_actions = self._dialogue.actions_for(action, situation)
        except InvalidReply as problem:
            return self._refuse(str(problem))

        total_reward = 0.0
        for env_action in env_actions:
            _, reward, _, self._truncated, info = self.env.step(env_action)
            total_reward += float(reward)
            if self._truncated:
                break
        terminated = self._base_env.is_finished
        if self._truncated and not terminated:
            # The wrappers in between have seen this episode end, so they are not stepped again.
            reward, final_info = self._force_stop(self._base_env)
            total_reward += reward
            info |= final_info
        return self._result(total_reward, terminated, info)

    def legal_replies(self) -> list[str]:
        """Return replies that `step` accepts now, for constrained decoding.

        They are the labels that the prompt lists, then the legal questions about those, and then STOP if it is legal.
        There is always at least one.
        """
        return self._dialogue.turn(self._situation()).legal_replies

    def truncate(self) -> TextStep:
        """End the episode as a STOP would, even before `min_labels` are filed, and return what `step` does.

        An episode that has ended already stays put and pays 0.
        """
        if self._base_env.is_finished:
            reward, info = self._force_stop(self._base_env)
        else:
            self._truncated = True
            reward, info = self._force_stop(self.env)
        return self._result(reward, not self._truncated, info)

    def _refuse(self, problem: str) -> TextStep:
        """Count an invalid reply, and end the episode if it is one too many."""
        self._n_invalid_replies += 1
        reward = 0.0
        info = {"action_mask": self._base_env.action_masks().astype(np.int8)}
        self._truncated = self._patience is not None and self._n_invalid_replies >= self._patience
        if self._truncated:
            reward, info = self._force_stop(self.env)
        return self._result(reward, False, info | {"invalid_reply": problem})

    def _force_stop(self, env: gym.Env) -> tuple[float, dict[str, Any]]:
        """Take STOP through `env`, whether or not it is legal. Return the reward and the info."""
        self._base_env.allow_stop()
        _, reward, _, _, info = env.step(self._stop)
        return float(reward), info

    def _result(self, reward: float, terminated: bool, info: dict[str, Any]) -> TextStep:
        turn = self._dialogue.turn(self._situation(), info.get("invalid_reply"))
        return turn.prompt, reward, terminated, self._truncated, info | {"legal_replies": turn.legal_replies}

    def _situation(self) -> Situation:
        env = self._base_env
        if env.row is None:
            raise gym.error.ResetNeeded("call reset() first")
        return Situation(env.row, env.observe(), env.action_masks())
