"""An env that gives a prompt and takes a reply."""

import json
import re
from collections import defaultdict
from typing import Any, cast

import gymnasium as gym
import numpy as np

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError, suggest

_COMMAND = re.compile(r"(file|ask)\b:?\s+(.+)", re.IGNORECASE | re.DOTALL)
_BULLET = re.compile(r"^([-*•]|\d+[.)])\s+")
# What a model may put around a name or a command.
_SURROUNDING_MARKS = "`*\"'. "
_MAX_DOCUMENT_CHARACTERS = 6000
# Every character at which `str.splitlines` ends a line, with its escape in JSON.
_LINE_BREAK_ESCAPES = {ord(mark): json.dumps(mark)[1:-1] for mark in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"}


class _InvalidReply(Exception):
    """A reply that stands for no legal action. The message is shown to the model."""


class AnyText(gym.spaces.Text):
    """Gymnasium's own space lists the characters that it allows, and a document may hold any."""

    def __init__(self) -> None:
        super().__init__(max_length=64)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class TextInterface(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Makes each observation a prompt, and each action a line of text.

    A reply is a label's name or `FILE name`, `ASK name` or `name?` where the task has `ask`, or `STOP`. Case, quotes
    and a list's bullet are ignored. Filing a label takes the steps down to it, and pays their rewards together. Any
    other reply changes nothing and pays 0: the next prompt says what was wrong, as does `info["invalid_reply"]`.

    Args:
        env: One of our single envs, on texts.
        choices: How many labels a prompt lists. With the evidence encoder these are the likeliest, and otherwise the
            nearest to those filed. A reply may name any label.
        patience: The number of invalid replies that truncates an episode.

    Raises:
        InputError: If the env's documents are vectors.

    Example:
        >>> import gymnasium as gym
        >>> from htc_gym.llm import TextInterface
        >>> env = TextInterface(gym.make("HTC-Synthetic-v0", encoder="index", ask=0.02))
        >>> prompt, info = env.reset(seed=0)
        >>> prompt, reward, terminated, truncated, info = env.step(f"ASK {env.unwrapped.taxonomy.labels[0]}")
        >>> reward, env.step("STOP")[4]["questions"]
        (-0.02, 1)
    """

    def __init__(self, env: gym.Env, choices: int = 100, patience: int = 3) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, choices=choices, patience=patience)
        super().__init__(env)
        self._base_env = cast(Any, env.unwrapped)
        if self._base_env.documents.texts is None:
            raise InputError("a language model needs texts, but these documents are vectors")
        self._taxonomy = self._base_env.taxonomy
        self._texts = self._base_env.documents.full_texts()
        self._names = _LabelNames(self._taxonomy)
        self._choices = choices
        self._patience = patience
        self.observation_space = AnyText()
        self.action_space = AnyText()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._n_invalid_replies = 0
        return self._prompt(), info

    def step(self, action: Any) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not isinstance(action, str):
            raise InputError(f"this env takes a line of text as its action, not {action!r:.200}")
        try:
            env_actions = self._actions_for(action.strip())
        except _InvalidReply as problem:
            self._n_invalid_replies += 1
            truncated = self._n_invalid_replies >= self._patience
            info = {"action_mask": self._base_env.action_masks().astype(np.int8), "invalid_reply": str(problem)}
            return f"{problem}\n\n{self._prompt()}", 0.0, False, truncated, info
        total_reward = 0.0
        for env_action in env_actions:
            self._observation, reward, terminated, truncated, info = self.env.step(env_action)
            total_reward += float(reward)
            if truncated:
                break
        return self._prompt(), total_reward, terminated, truncated, info

    def _actions_for(self, reply: str) -> list[int]:
        """Return the env's actions that a reply stands for."""
        stop = len(self._taxonomy)
        mask = self._base_env.action_masks()
        if not self._names.find(reply):
            reply = _BULLET.sub("", reply)
        if _normalise(reply) == "stop":
            if not mask[stop]:
                raise _InvalidReply("More labels must be filed before STOP.")
            return [stop]

        name, is_question = self._parse(reply)
        label = self._names.find_one(name)
        if not is_question:
            return self._actions_to_place(label)
        question = stop + 1 + label
        if question >= len(mask) or not mask[question]:  # A task without `ask` has no such action.
            raise _InvalidReply(f"{name!r} cannot be asked about: it is settled, or there are no questions left.")
        return [question]

    def _parse(self, reply: str) -> tuple[str, bool]:
        """Return the label's name in a reply, and whether the reply asks about that label."""
        # A label whose own name reads as a command is taken as that label.
        if self._names.find(reply):
            return reply, False
        name = reply
        is_question = False
        command = _COMMAND.fullmatch(reply.strip(_SURROUNDING_MARKS))
        if command:
            name = command[2]
            is_question = command[1].lower() == "ask"
        if name.endswith("?") and not self._names.find(name):
            return name[:-1], True
        return name, is_question

    def _actions_to_place(self, label: int) -> list[int]:
        """Return the actions that lead down to a label. They are found by taking them, and then restoring the env."""
        env = self._base_env
        saved_state = env.get_state()
        lineage = self._taxonomy.lineage[[label]].indices
        actions: list[int] = []
        while label not in actions:
            legal = lineage[env.action_masks()[lineage]]
            if not len(legal):
                break
            deepest = int(legal[self._taxonomy.levels[legal].argmax()])
            env.step(deepest)
            actions.append(deepest)
        env.set_state(saved_state)
        if label not in actions:
            name = self._names.display(label)
            raise _InvalidReply(f"{name!r} is filed already, or filing it would pass a limit on the labels.")
        return actions

    def _prompt(self) -> str:
        text = self._texts[self._base_env.row][:_MAX_DOCUMENT_CHARACTERS]
        # As a JSON string, a document cannot pass for a part of the prompt around it.
        quoted_text = json.dumps(text, ensure_ascii=False).translate(_LINE_BREAK_ESCAPES)
        lines = [
            "File this document under every label that applies.",
            f"Document: {quoted_text}",
            *self._progress_lines(),
            "Labels:",
            *self._choice_lines(),
            self._instructions(),
        ]
        return "\n".join(lines)

    def _progress_lines(self) -> list[str]:
        """Return the lines that list the labels filed and the reviewer's answers, where there are any."""
        masks = {"Filed so far": self._observation["placed"] == 1}
        if self._base_env.ask is not None:
            masks["The reviewer said yes to"] = self._observation["answers"] == 1
            masks["The reviewer said no to"] = self._observation["answers"] == -1
        lines = []
        for title, mask in masks.items():
            names = [self._names.display(label) for label in np.flatnonzero(mask).tolist()]
            if names:
                lines.append(f"{title}: {'; '.join(names)}")
        return lines

    def _choice_lines(self) -> list[str]:
        """Return the list of labels that are not filed yet: likeliest first, then the legal, then the shallowest."""
        n_labels = len(self._taxonomy)
        if self._base_env.encoder.gives_shortlists:
            probabilities = self._observation.get("belief", self._observation["document"])
        else:
            probabilities = np.zeros(n_labels)
        is_illegal = ~self._base_env.action_masks()[:n_labels]
        order = np.lexsort((self._taxonomy.levels, is_illegal, -probabilities))
        unplaced = order[self._observation["placed"][order] == 0]
        lines = [f"- {self._names.display(label)}" for label in unplaced[: self._choices]]
        if len(unplaced) > self._choices:
            lines.append(f"and {len(unplaced) - self._choices} more")
        return lines

    def _instructions(self) -> str:
        instructions = "Reply with one line: a label's name to file it, or STOP when you have finished."
        ask = self._base_env.ask
        questions_left = 0 if ask is None else self._observation["questions_left"]
        if questions_left:
            instructions += " ASK and a label's name asks a reviewer whether it applies."
            instructions += (
                f" A perfect answer scores 1, and each of your {questions_left} questions costs {ask.cost:g}."
            )
        return instructions


class _LabelNames:
    """How a prompt writes each label, and which labels a name in a reply stands for."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._taxonomy = taxonomy
        self._escaped_ids = _escape_ids(taxonomy.labels)
        self._by_escaped_id = {escaped: label for label, escaped in enumerate(self._escaped_ids)}
        self._by_normalised_id = {_normalise(label_id): label for label, label_id in enumerate(taxonomy.labels)}
        self._by_normalised_id |= {_normalise(escaped): label for label, escaped in enumerate(self._escaped_ids)}
        self._by_normalised_name: dict[str, list[int]] = defaultdict(list)
        for label, name in enumerate(taxonomy.names):
            self._by_normalised_name[_normalise(name)].append(label)

    def find(self, name: str) -> list[int]:
        """Return the labels that `name` may stand for. An id wins over a name, and an exact match over a loose one."""
        if name in self._taxonomy.index:
            return [self._taxonomy.index[name]]
        if name in self._by_escaped_id:
            return [self._by_escaped_id[name]]
        normalised = _normalise(name)
        if normalised in self._by_normalised_id:
            return [self._by_normalised_id[normalised]]
        if normalised in self._by_normalised_name:
            return self._by_normalised_name[normalised]
        return self._taxonomy.matches(name)

    def find_one(self, name: str) -> int:
        """Return the label that `name` stands for. It is an invalid reply if there is none, or more than one."""
        labels = self.find(name)
        if len(labels) == 1:
            return labels[0]
        name = name[:200]
        if not labels:
            raise _InvalidReply(f"{name!r} names no label.{suggest(name, self._taxonomy.names)}")
        ids = ", ".join(self._escaped_ids[label] for label in labels[:10])
        raise _InvalidReply(f"{name!r} names several labels. Give one of these ids: {ids}")

    def display(self, label: int) -> str:
        """Return a label's name if a reply with it would mean that label, and otherwise its id."""
        name = " ".join(self._taxonomy.names[label].split())
        if self.find(name) != [label]:
            name = self._escaped_ids[label]
        if _normalise(name) == "stop":
            return f"FILE {name}"
        return name


def _escape_ids(ids: list[str]) -> list[str]:
    """Return each id with its line breaks escaped, and still unlike every other."""
    taken = set(ids)
    escaped_ids = []
    for original in ids:
        escaped = original.translate(_LINE_BREAK_ESCAPES)
        while escaped != original and escaped in taken:
            escaped += "~"
        taken.add(escaped)
        escaped_ids.append(escaped)
    return escaped_ids


def _normalise(name: str) -> str:
    """Return a name in lower case, with single spaces and no marks around it."""
    return " ".join(name.casefold().split()).strip(_SURROUNDING_MARKS)
