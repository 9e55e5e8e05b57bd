"""Scoring a policy that reads prompts and writes replies."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.agents.rollouts.play import score_episodes
from htc_gym.envs.asking import document_keys
from htc_gym.envs.batch import episode_batch
from htc_gym.envs.rules import step_limit
from htc_gym.envs.task import Source, Task, task_settings
from htc_gym.envs.text_dialogue import Dialogue, Situation, checked_count
from htc_gym.envs.text_replies import InvalidReply
from htc_gym.utils.arrays import NUMPY, Array
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track

TextPolicy = Callable[[list[str], list[list[str]]], Sequence[str]]

# Enough for a client to send side by side, and few enough that episodes finish, and the bar moves, all along.
_PROMPTS_AT_ONCE = 64


class TextPolicyScorer:
    """Plays the dialogue of `TextInterface` on the batch of episodes that scores a numeric policy."""

    def __init__(self, data: Source, split: str, settings: dict[str, Any], choices: int, patience: int) -> None:
        self._patience = checked_count("patience", patience)
        settings = task_settings(data, settings)
        self._step_limit = step_limit(settings.pop("max_episode_steps", None))
        task = Task.of(settings)
        self._dialogue = Dialogue(task.config, task.encoder, task.split(split).documents, choices)
        self._env = episode_batch(task, split, NUMPY)

    def __call__(self, policy: TextPolicy, seed: int = 0) -> dict[str, float]:
        progress = iter(track(range(len(self._env.documents)), "episodes"))
        next(progress)  # The bar counts an item when the next one is asked for.
        scores = score_episodes(self._env, lambda document_rows: self._play(policy, document_rows, seed, progress))
        scores["illegal_actions"] = 0  # An invalid reply takes no action.
        # Both come as means over the episodes.
        scores["invalid_replies"] = scores.pop("invalid") / scores.pop("replies")
        return scores

    def _play(
        self, policy: TextPolicy, document_rows: Array, seed: int, progress: Iterator[int]
    ) -> tuple[sparse.csr_array, dict[str, Array]]:
        """Play an episode on each of these documents. Return the labels placed, and each episode's other values."""
        env = self._env
        env.start(document_rows, document_keys(document_rows, seed))
        n_replies = np.zeros(len(document_rows), np.int64)
        n_invalid = np.zeros(len(document_rows), np.int64)
        n_steps = np.zeros(len(document_rows), np.int64)
        problems: dict[int, str] = {}  # What was wrong with an episode's last reply
        while not env.state.done.all():
            rows = env.rows[~env.state.done][:_PROMPTS_AT_ONCE]
            situations = self._situations(rows)
            turns = [self._dialogue.turn(situation, problems.pop(row, None)) for row, situation in situations.items()]
            returned = policy([turn.prompt for turn in turns], [turn.legal_replies for turn in turns])
            replies = _checked_replies(returned, len(rows))
            n_replies[rows] += 1

            routes = {}
            for (row, situation), reply in zip(situations.items(), replies, strict=True):
                try:
                    routes[row] = self._dialogue.actions_for(reply, situation)
                except InvalidReply as problem:
                    problems[row] = str(problem)
                    n_invalid[row] += 1
                    if n_invalid[row] >= self._patience:
                        env.rules.finish(env.state, np.array([row]))
            self._follow(routes, n_steps)
            for _ in range(env.state.done[rows].sum()):
                next(progress, None)
        values = {"mean_reward": env.returns(), "replies": n_replies, "invalid": n_invalid} | env.counts()
        return sparse.csr_array(env.state.placed), values

    def _situations(self, rows: np.ndarray) -> dict[int, Situation]:
        env = self._env
        observations = env.observe(rows)
        masks = env.rules.action_mask(env.state)[rows]
        situations = {}
        for position, row in enumerate(rows.tolist()):
            observation = {key: values[position] for key, values in observations.items()}
            situations[row] = Situation(int(env.document_rows[row]), observation, masks[position])
        return situations

    def _follow(self, routes: dict[int, list[int]], n_steps: np.ndarray) -> None:
        """Take each episode's actions, adding them to `n_steps`. The step limit may end an episode on the way."""
        env = self._env
        while routes:
            rows = np.array(list(routes))
            env.advance(rows, np.array([route[0] for route in routes.values()]))
            n_steps[rows] += 1
            if self._step_limit is not None:
                env.rules.finish(env.state, rows[n_steps[rows] >= self._step_limit])
            routes = {row: route[1:] for row, route in routes.items() if len(route) > 1 and not env.state.done[row]}


def _checked_replies(returned: Any, count: int) -> Sequence[str]:
    """Return what a policy gave as `count` replies, or raise `InputError` if it is anything else."""
    if isinstance(returned, np.ndarray):
        returned = returned.tolist()
    if not isinstance(returned, list | tuple):
        raise InputError(f"a text policy must return a list with a reply for each prompt, not {returned!r:.200}")
    if len(returned) != count:
        raise InputError(f"a text policy must return a reply for each of its {count} prompts, not {len(returned)}")
    for reply in returned:
        if not isinstance(reply, str):
            raise InputError(f'a text policy must return strings, with "" for no reply, not {reply!r:.200}')
    return returned
