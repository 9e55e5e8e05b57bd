"""Scoring any policy on a split."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from scipy import sparse

from htc_gym.agents.rollouts.play import score_episodes
from htc_gym.envs.asking import document_keys
from htc_gym.envs.batch import episode_batch
from htc_gym.envs.rules import step_limit
from htc_gym.envs.task import Source, Task, task_settings
from htc_gym.evaluation.text_policies import TextPolicy, TextPolicyScorer
from htc_gym.utils.arrays import NUMPY, Array
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

BatchPolicy = Callable[[dict[str, np.ndarray], np.ndarray], Any]


def evaluate(
    policy: BatchPolicy | TextPolicy,
    data: Source,
    /,
    split: str = "test",
    *,
    seed: int = 0,
    text: bool = False,
    choices: int = 100,
    patience: int = 3,
    **settings: Any,
) -> dict[str, float]:
    """Play one episode on each document of a split, and score the labels placed.

    Args:
        policy: A function of a dict of batched observations and a bool `(N, actions)` mask of the legal
            actions. It returns `(N,)` integer actions. It sees only unfinished episodes, so N varies. An illegal
            action ends its episode. With `text`, it is a function of a list of up to 64 prompts and a list of each
            one's legal replies, and it returns a list of replies.
        data: An env id, an env definition, a corpus folder or a file.
        split: "train", "dev" or "test".
        seed: Decides which answers are wrong, where the task has a reviewer who errs.
        text: Whether the policy plays in text, with the prompts and replies of `htc_gym.llm.TextInterface`.
        choices: With `text`, how many labels a prompt lists.
        patience: With `text`, the number of invalid replies that ends an episode. What it has filed is scored.
        **settings: The same settings as the training env's, such as `encoder` or `max_episode_steps`.

    Returns:
        The metrics of `htc-gym evaluate`, but for those of ranking, since actions rank nothing. Also `mean_reward`, the
        mean final score under the task's reward less the cost of any questions, and `illegal_actions`, the number of
        episodes that ended on one. With `ask` there is also `questions`, the mean number a document. With `text`
        there is also `invalid_replies`, the share of all replies that were invalid.

    Raises:
        InputError: If the data or a setting cannot be used, the split is empty, or the policy does not return one
            integer action, or with `text` one string, for each episode.

    Example:
        A policy that always takes the first legal action places every label, and so misses none.

        >>> import htc_gym
        >>> def first_legal(observations, masks):
        ...     return masks.argmax(axis=1)
        >>> scores = htc_gym.evaluate(first_legal, "HTC-Synthetic-v0", encoder="index")
        >>> scores["micro_recall"]
        1.0
        >>> def stop_at_once(prompts, legal_replies):
        ...     return ["STOP. No label applies."] * len(prompts)
        >>> scores = htc_gym.evaluate(stop_at_once, "HTC-Synthetic-v0", text=True, encoder="index")
        >>> scores["micro_recall"], scores["invalid_replies"]
        (0.0, 0.0)
    """
    if text:
        return TextPolicyScorer(data, split, settings, choices, patience)(cast(TextPolicy, policy), seed)
    scores = PolicyScorer(data, split, settings)(cast(BatchPolicy, policy), seed)
    if scores["illegal_actions"]:
        log.warning(
            "%d episode(s) ended on an illegal action. Does the policy use its masks?", scores["illegal_actions"]
        )
    return scores


class PolicyScorer:
    """Opens a split once, to score any number of policies on it."""

    def __init__(self, data: Source, split: str, settings: dict[str, Any]) -> None:
        settings = task_settings(data, settings)
        self._step_limit = step_limit(settings.pop("max_episode_steps", None))
        self._env = episode_batch(Task.of(settings), split, NUMPY)

    def __call__(self, policy: BatchPolicy, seed: int = 0) -> dict[str, float]:
        scores = score_episodes(self._env, lambda document_rows: self._play(policy, document_rows, seed))
        # Each value comes as a mean over the episodes, and this one is wanted as a count.
        scores["illegal_actions"] = round(scores["illegal_actions"] * len(self._env.documents))
        return scores

    def _play(self, policy: BatchPolicy, document_rows: Array, seed: int) -> tuple[sparse.csr_array, dict[str, Array]]:
        """Play an episode on each of these documents. Return the labels placed, and each episode's other values."""
        env = self._env
        env.start(document_rows, document_keys(document_rows, seed))
        ended_illegally = np.zeros(len(document_rows), bool)
        steps = 0
        while steps != self._step_limit and not env.state.done.all():
            rows = env.rows[~env.state.done]
            observations = env.observe(rows)
            masks = env.rules.action_mask(env.state)[rows]
            actions = checked_actions(policy(observations, masks), len(rows))
            legal = env.rules.legal(env.state, rows, actions)
            env.advance(rows, actions, legal)
            ended_illegally[rows] = ~legal
            steps += 1
        values = {"mean_reward": env.returns(), "illegal_actions": ended_illegally} | env.counts()
        return sparse.csr_array(env.state.placed), values


def checked_actions(chosen: Any, count: int) -> np.ndarray:
    """Return what a policy chose as int64 `(count,)` actions, or raise `InputError` if it is anything else."""
    if isinstance(chosen, tuple):
        raise InputError("the policy must return the actions alone. From SB3's predict, take item [0]")
    if hasattr(chosen, "cpu"):
        chosen = chosen.cpu()
    actions = np.asarray(chosen)
    if actions.dtype.kind == "U":
        raise InputError("the policy must return integer actions, not text. For a text policy, pass text=True")
    if actions.shape != (count,) or actions.dtype.kind not in "iu":
        raise InputError(
            f"the policy must return {count} integer actions, not {actions.dtype} of shape {actions.shape}"
        )
    return actions.astype(np.int64)
