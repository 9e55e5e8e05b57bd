"""The Gymnasium environment."""

import textwrap
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from htc_gym.encoders.base import Observer
from htc_gym.envs import spaces
from htc_gym.envs.asking import AskEpisode, draw_keys, simulated_answers
from htc_gym.envs.episode import Episode
from htc_gym.envs.render import draw_episode, render_answers, render_episode
from htc_gym.envs.resets import Shuffle, Snapshot, requested_rows
from htc_gym.envs.rules import raises_on_illegal
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import printable

Observation = dict[str, Any]

_INTEGERS = (int, np.integer)
# The attributes that change as an episode goes on, beside the episode itself
_PROGRESS = ("row", "_key", "_document", "_gold", "_positives", "_true_positives", "_false_positives", "_paid")


class HTCEnv(gym.Env[Observation, np.int64]):
    """One episode files one document into a hierarchy of L labels, one label a step.

    Actions:
        `Discrete(L + 1)`. `i < L` places `taxonomy.labels[i]`, and L is STOP. STOP and every unplaced child of
        the root or of a placed label are legal. On a DAG, placing a label also places its missing ancestors,
        unless `ancestors="any"`. The limits `max_labels`, `min_labels` and `paths` only narrow the mask, which
        is never empty.

    Observations:
        A dict of `document` (as the encoder gives it; `sparse` gives `indices` and `values` instead), `placed`
        (`MultiBinary(L)`) and `current` (the last label chosen, or L at the root). A document's own gold never
        enters it.

    Rewards:
        The score after the action minus the score before it, starting from 0, so the undiscounted return is the
        final score. The default score is F1 against the gold labels, and 0 for a document with none.

    Questions:
        With `ask`, the actions are `Discrete(2L + 1)`, and `L + 1 + i` pays to ask a simulated reviewer whether label
        i applies. Observations add `answers` and `questions_left`, and the score is paid only on STOP.
        docs/asking.md has the rules.

    End of an episode:
        STOP or an illegal action terminates it. An illegal action pays 0. Nothing truncates it.

    Info:
        `action_mask` (int8) always. At the end also `labels` (the ids placed), `f1`, `document_id`,
        `questions` if it may ask any, and `illegal_action` if that was the cause.

    Args:
        split: "train", "dev" or "test".
        on_illegal: "end" the episode, or "raise" an `InputError` and leave the episode as it was.
        render_mode: "ansi" writes out the placed sub-tree and the open choices, and "rgb_array" draws them.
        **settings: The task: `data`, `encoder`, `reward`, the limits and the rest of docs/settings.md. An agent
            that is given a task passes that alone, as `task`.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(
        self,
        split: str = "train",
        on_illegal: Literal["end", "raise"] = "end",
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self._raise_on_illegal = raises_on_illegal(on_illegal)
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise unknown("render_mode", str(render_mode), self.metadata["render_modes"])
        task = Task.of(settings)
        self.config = task.config
        self.taxonomy = task.taxonomy
        self.encoder = task.encoder
        self.documents = task.split(split).documents
        self.render_mode = render_mode
        self._features = task.features(split)
        self.ask = task.config.ask
        self.observation_space = spaces.observation_space(task.encoder, self.ask)
        self.action_space = spaces.action_space(task.encoder, self.ask)

        # A step reads single items, which is faster from lists than from arrays.
        self.gold = task.gold(split)
        self._gold_starts = self.gold.indptr.tolist()
        self._gold_labels = self.gold.indices.tolist()
        self._reward = task.reward()
        self._worth = self._reward.worth.tolist()
        self._penalty = self._reward.penalty.tolist()

        self._episode: Any
        if self.ask is None:
            self._episode = Episode(task.taxonomy, task.config)
        else:
            self._episode = AskEpisode(task.taxonomy, task.config, self.ask.budget)
        self._belief = task.belief if self.ask and self.ask.belief else None
        self._order = Shuffle(len(self.documents))
        self.row: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        # An encoder's observer is a closure, which cannot be pickled.
        return {key: value for key, value in vars(self).items() if key != "_observe_document"}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        """Start on the next document of a seeded shuffle, or on the split's row `options["document"]`."""
        if seed is not None:
            super().reset(seed=seed)
            self._order.restart()
        rows = requested_rows(options, len(self.documents), 1)
        if rows is None:
            rows = self._order.draw(1, self.np_random)
        row = int(rows[0])
        self.row = row
        self._key = int(draw_keys(self.ask, 1, self.np_random)[0]) if self.ask else 0
        self._document = {key: batch[0] for key, batch in self._observe_document(rows).items()}
        self._gold = set(self._gold_labels[self._gold_starts[row] : self._gold_starts[row + 1]])

        # The weighted totals of `Reward.from_totals`, and the score that rewards have paid so far
        self._positives = sum([self._worth[label] for label in self._gold])
        self._true_positives = 0.0
        self._false_positives = 0.0
        self._paid = 0.0
        self._episode.restart()
        self._revise_belief()
        return self.observe(), {"action_mask": self._episode.mask.copy()}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        action = int(action) if isinstance(action, _INTEGERS) else _one_action(action)
        if self.row is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        episode = self._episode
        reward = 0.0
        illegal = False
        if episode.done:
            pass  # A finished episode stays put and pays 0.
        elif 0 <= action < len(episode.legal) and episode.legal[action]:
            reward = self._act(action)
        elif self._raise_on_illegal:
            raise InputError(f"illegal action {action}: the legal ones are {np.flatnonzero(episode.mask).tolist()}")
        else:
            illegal = True
            episode.finish()

        info: dict[str, Any] = {"action_mask": episode.mask.copy()}
        if episode.done:
            info |= self._end_info(self.row, illegal)
        return self.observe(), reward, episode.done, False, info

    def action_masks(self) -> np.ndarray:
        """The legal actions, one bool for each, under the name that sb3-contrib looks for."""
        return self._episode.mask.astype(bool)

    def observe(self) -> Observation:
        """Return the present observation, in new arrays."""
        observation = self._episode.observe()
        for key, value in self._document.items():
            observation[key] = value.copy()
        return observation

    @property
    def is_finished(self) -> bool:
        return self._episode.done

    def allow_stop(self) -> None:
        """Make STOP legal now despite `min_labels`, for a wrapper that cuts an episode short and wants its score."""
        self._episode.legal[self._episode.stop] = 1

    def get_state(self) -> Snapshot:
        """Return a small copy of all that `step` and `reset` change. It holds the document's gold labels."""
        if self.row is None:
            raise gym.error.ResetNeeded("call reset() before get_state()")
        # No attribute named here is changed in place, so sharing its value is safe.
        values = {name: getattr(self, name) for name in _PROGRESS}
        content = (values, self._episode.get_state(), self._order.remaining, self.np_random.bit_generator.state)
        return Snapshot.of(self, content)

    def set_state(self, state: Snapshot) -> tuple[Observation, dict[str, Any]]:
        """Go back to what `get_state` returned, here or in an env of the same task. Return what `reset` does."""
        values, episode_state, remaining, rng_state = Snapshot.content_for(self, state)
        vars(self).update(values)
        self._episode.set_state(episode_state)
        self._order.remaining = remaining
        self.np_random.bit_generator.state = rng_state
        return self.observe(), {"action_mask": self._episode.mask.copy()}

    def render(self) -> Any:
        if self.render_mode is None or self.row is None:
            return None
        title = f"document {self.documents.ids[self.row]}"
        if self.documents.texts is not None:
            title += f": {textwrap.shorten(self.documents.texts[self.row][:1000], 100)}"
        episode = self._episode
        answers = episode.answers if self.ask else {}
        if self.render_mode == "rgb_array":
            return draw_episode(self.taxonomy, title, episode, answers)
        lines = [printable(title)]
        if self.ask:
            lines += render_answers(self.taxonomy, answers, self.ask.budget)
        lines += render_episode(self.taxonomy, episode)
        return "\n".join(lines) + "\n"

    @cached_property
    def _observe_document(self) -> Observer:
        return self.encoder.observer(self._features, NUMPY)

    def _act(self, action: int) -> float:
        """Take a legal action, and return its reward."""
        episode = self._episode
        if action > episode.stop:
            return self._answer(action - episode.stop - 1)
        if action == episode.stop:
            episode.finish()
        else:
            for label in episode.place(action):
                if label in self._gold:
                    self._true_positives += self._worth[label]
                else:
                    self._false_positives += self._penalty[label]
        if not (self._reward.stepwise or episode.done):
            return 0.0
        score = self._score()
        reward = score - self._paid
        self._paid = score
        return reward

    def _answer(self, label: int) -> float:
        """Answer a question, and return its reward."""
        assert self.ask is not None
        # Under `ancestors="any"` the gold is not closed, and an ancestor of a gold label applies all the same.
        lineage = self.taxonomy.lineage
        applies = any(label in lineage.indices[lineage.indptr[gold] : lineage.indptr[gold + 1]] for gold in self._gold)
        self._episode.record(label, simulated_answers(applies, self._key, label, self.ask.error_rates))
        self._revise_belief()
        return -self.ask.cost

    def _revise_belief(self) -> None:
        if self._belief is None or self.row is None:
            return
        answers = self._episode.observe()["answers"]
        probabilities = self._belief.probabilities(self._features[[self.row]], answers[None])
        self._document = self._document | {"belief": probabilities[0]}  # A snapshot may share the old dict.

    def _score(self) -> float:
        if self._reward.function is None:
            count = len(self._episode.labels)
            return self._reward.from_totals(self._true_positives, self._false_positives, self._positives, count)
        gold = np.zeros((1, len(self.taxonomy)), bool)
        gold[0, list(self._gold)] = True
        placed = self._episode.placed[None].astype(bool)
        return float(self._reward.score(placed, gold)[0])

    def _end_info(self, row: int, illegal: bool) -> dict[str, Any]:
        labels = self._episode.labels
        hits = len(self._gold.intersection(labels))
        info: dict[str, Any] = {
            "labels": [self.taxonomy.labels[label] for label in sorted(labels)],
            "f1": 2 * hits / max(len(self._gold) + len(labels), 1),
            "document_id": self.documents.ids[row],
        }
        if self.ask:
            info["questions"] = len(self._episode.answers)
        if illegal:
            info["illegal_action"] = True
        return info


def _one_action(action: Any) -> int:
    actions = spaces.as_actions(action, NUMPY)
    if actions.size != 1:
        raise InputError(f"a single env takes one action a step, not an array of shape {actions.shape}")
    return actions.item()
