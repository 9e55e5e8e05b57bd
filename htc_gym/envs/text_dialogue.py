"""The prompt and the legal replies of an episode's state, and the actions that a reply stands for there."""

import json
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from htc_gym.config.settings import EnvConfig
from htc_gym.corpus import Documents
from htc_gym.encoders.base import Encoder
from htc_gym.envs.text_replies import LINE_BREAK_ESCAPES, InvalidReply, Replies
from htc_gym.envs.text_routes import Routes
from htc_gym.utils.errors import InputError

_MAX_DOCUMENT_CHARACTERS = 6000


class Situation(NamedTuple):
    """One episode at one moment."""

    row: int  # The document's row of the split
    observation: dict[str, Any]
    mask: np.ndarray  # bool: the legal actions

    @property
    def placed(self) -> np.ndarray:
        return self.observation["placed"] == 1


class Turn(NamedTuple):
    prompt: str
    legal_replies: list[str]


class Dialogue:
    """The text of a split's episodes. It holds no episode's state, so one serves any number of them."""

    def __init__(self, config: EnvConfig, encoder: Encoder, documents: Documents, choices: int) -> None:
        if documents.texts is None:
            raise InputError("a language model needs texts, but these documents are vectors")
        self._choices = checked_count("choices", choices)
        self._texts = documents.full_texts()
        self._taxonomy = encoder.taxonomy
        self._stop = len(self._taxonomy)
        self._ask = config.ask
        self._has_probabilities = encoder.gives_shortlists
        self._replies = Replies(self._taxonomy)
        self._routes = Routes(self._taxonomy, config)

    def turn(self, situation: Situation, problem: str | None = None) -> Turn:
        """Return the prompt and the legal replies. `problem` is what was wrong with the last reply."""
        labels = self._ranked_labels(situation)
        text = self._texts[situation.row][:_MAX_DOCUMENT_CHARACTERS]
        # As a JSON string, a document cannot pass for a part of the prompt around it.
        quoted_text = json.dumps(text, ensure_ascii=False).translate(LINE_BREAK_ESCAPES)
        lines = [
            "File this document under every label that applies.",
            f"Document: {quoted_text}",
            *self._progress_lines(situation),
            "Labels:",
            *self._choice_lines(labels),
            self._instructions(situation),
        ]
        if problem:
            lines = [problem, "", *lines]
        return Turn("\n".join(lines), self._legal_replies(labels, situation.mask))

    def actions_for(self, reply: str, situation: Situation) -> list[int]:
        """Return the env's actions that a reply stands for, or raise `InvalidReply`."""
        placed = situation.placed
        mask = situation.mask
        command = self._replies.read(reply, filed=set(np.flatnonzero(placed).tolist()))
        if command.verb == "STOP":
            if not mask[self._stop]:
                raise InvalidReply("More labels must be filed before STOP.")
            return [self._stop]

        (label,) = command.labels
        name = self._replies.write("FILE", label)
        if command.verb == "ASK":
            if not self._may_ask(label, mask):
                raise InvalidReply(f"{name!r} cannot be asked about: it is settled, or there are no questions left.")
            return [self._stop + 1 + label]
        route = self._routes.to(label, placed, mask)
        if not route:
            raise InvalidReply(f"{name!r} is filed already, or filing it would pass a limit on the labels.")
        return route

    def _ranked_labels(self, situation: Situation) -> np.ndarray:
        """Return the labels that can be filed: likeliest first, then those one step away, then the shallowest."""
        labels = np.flatnonzero(self._routes.reachable(situation.placed, situation.mask))
        keys = [self._taxonomy.levels[labels], ~situation.mask[labels]]
        if self._has_probabilities:
            probabilities = situation.observation.get("belief", situation.observation["document"])
            keys.append(-probabilities[labels])
        return labels[np.lexsort(keys)]

    def _legal_replies(self, labels: np.ndarray, mask: np.ndarray) -> list[str]:
        listed = labels[: self._choices].tolist()
        replies = [self._replies.write("FILE", label) for label in listed]
        replies += [self._replies.write("ASK", label) for label in listed if self._may_ask(label, mask)]
        if mask[self._stop]:
            replies.append("STOP")
        # A prompt with `choices=0` lists no label, and `min_labels` may forbid STOP.
        return replies or [self._replies.write("FILE", int(labels[0]))]

    def _may_ask(self, label: int, mask: np.ndarray) -> bool:
        return self._ask is not None and bool(mask[self._stop + 1 + label])

    def _progress_lines(self, situation: Situation) -> list[str]:
        """Return the lines that list the labels filed and the reviewer's answers, where there are any."""
        masks = {"Filed so far": situation.placed}
        if self._ask is not None:
            masks["The reviewer said yes to"] = situation.observation["answers"] == 1
            masks["The reviewer said no to"] = situation.observation["answers"] == -1
        lines = []
        for title, mask in masks.items():
            names = [self._replies.write("FILE", label) for label in np.flatnonzero(mask).tolist()]
            if names:
                lines.append(f"{title}: {'; '.join(names)}")
        return lines

    def _choice_lines(self, labels: np.ndarray) -> list[str]:
        lines = [f"- {self._replies.write('FILE', label)}" for label in labels[: self._choices].tolist()]
        if len(labels) > self._choices:
            lines.append(f"and {len(labels) - self._choices} more")
        return lines

    def _instructions(self, situation: Situation) -> str:
        instructions = "Reply with one line: a label's name to file it, or STOP when you have finished."
        if self._ask is None or not situation.observation["questions_left"]:
            return instructions
        questions_left = situation.observation["questions_left"]
        return (
            f"{instructions} ASK and a label's name asks a reviewer whether it applies."
            f" A perfect answer scores 1, and each of your {questions_left} questions costs {self._ask.cost:g}."
        )


def checked_count(name: str, value: Any) -> int:
    """Return the argument of that name, or raise `InputError` if it is no count."""
    if not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"{name} must be a whole number that is not negative, not {value!r}")
    return int(value)
