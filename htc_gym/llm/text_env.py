"""An env that gives a prompt and takes a reply."""

import json
import re
from collections import defaultdict
from typing import Any, cast

import gymnasium as gym
import numpy as np

from htc_gym.utils.errors import InputError, suggest

_COMMAND = re.compile(r"(file|ask)\b:?\s+(.+)", re.IGNORECASE | re.DOTALL)
_BULLET = re.compile(r"^([-*•]|\d+[.)])\s+")
_MARKS = "`*\"'. "
_LONGEST_TEXT = 6000
# Every character at which `str.splitlines` ends a line, with its escape in JSON.
_LINE_BREAKS = {ord(each): json.dumps(each)[1:-1] for each in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"}


class _Unusable(Exception):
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
        self._inner = cast(Any, env.unwrapped)
        if self._inner.documents.texts is None:
            raise InputError("a language model needs texts, but these documents are vectors")
        self._taxonomy, self._choices, self._patience = self._inner.taxonomy, choices, patience
        self._texts = self._inner.documents.full_texts()
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for label, name in enumerate(self._taxonomy.names):
            self._by_name[_plain(name)].append(label)
        self._ids = _ids_on_one_line(self._taxonomy.labels)
        self._by_shown_id = {name: label for label, name in enumerate(self._ids)}
        self._by_id = {_plain(name): label for label, name in enumerate(self._taxonomy.labels)}
        self._by_id |= {_plain(name): label for label, name in enumerate(self._ids)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._invalid = 0
        return self._prompt(), info

    def step(self, action: Any) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not isinstance(action, str):
            raise InputError(f"this env takes a line of text as its action, not {action!r:.200}")
        try:
            actions = self._actions(action.strip())
        except _Unusable as problem:
            self._invalid += 1
            info = {"action_mask": self._inner.action_masks().astype(np.int8), "invalid_reply": str(problem)}
            return f"{problem}\n\n{self._prompt()}", 0.0, False, self._invalid >= self._patience, info
        total = 0.0
        for each in actions:
            self._observation, reward, terminated, truncated, info = self.env.step(each)
            total += float(reward)
            if truncated:
                break
        return self._prompt(), total, terminated, truncated, info

    def _actions(self, reply: str) -> list[int]:
        stop, mask = len(self._taxonomy), self._inner.action_masks()
        reply = reply if self._labels_named(reply) else _BULLET.sub("", reply)
        if _plain(reply) == "stop":
            if not mask[stop]:
                raise _Unusable("More labels must be filed before STOP.")
            return [stop]
        asks, name = False, reply
        # A label whose own name reads as a command is taken as that label.
        if not self._labels_named(reply):
            if command := _COMMAND.fullmatch(reply.strip(_MARKS)):
                asks, name = command[1].lower() == "ask", command[2]
            if name.endswith("?") and not self._labels_named(name):
                asks, name = True, name[:-1]
        labels = self._labels_named(name)
        if len(labels) != 1:
            several = f" Give one of these ids: {', '.join(self._ids[label] for label in labels[:10])}"
            hint = several if labels else suggest(name[:200], self._taxonomy.names)
            raise _Unusable(f"{name[:200]!r} names {'several labels' if labels else 'no label'}.{hint}")
        if not asks:
            return self._way_down(labels[0])
        if not mask[stop + 1 + labels[0] : stop + 2 + labels[0]].any():
            raise _Unusable(f"{name!r} cannot be asked about: it is settled, or there are no questions left.")
        return [stop + 1 + labels[0]]

    def _labels_named(self, name: str) -> list[int]:
        if name in self._taxonomy.index:
            return [self._taxonomy.index[name]]
        if name in self._by_shown_id:
            return [self._by_shown_id[name]]
        key = _plain(name)
        return [self._by_id[key]] if key in self._by_id else self._by_name.get(key) or self._taxonomy.matches(name)

    def _way_down(self, label: int) -> list[int]:
        """Return the actions that place a label, found by trying them and then going back."""
        env, levels, actions = self._inner, self._taxonomy.levels, list[int]()
        before, lineage = env.get_state(), self._taxonomy.lineage[[label]].indices
        while label not in actions and len(legal := lineage[env.action_masks()[lineage]]):
            actions.append(int(legal[levels[legal].argmax()]))
            env.step(actions[-1])
        env.set_state(before)
        if label not in actions:
            raise _Unusable(f"{self._shown(label)!r} is filed already, or filing it would pass a limit on the labels.")
        return actions

    def _prompt(self) -> str:
        env, seen = self._inner, self._observation
        # As a JSON string, a document cannot pass for a part of the prompt around it.
        text = json.dumps(self._texts[env.row][:_LONGEST_TEXT], ensure_ascii=False).translate(_LINE_BREAKS)
        lines = ["File this document under every label that applies.", f"Document: {text}"]
        facts = {"Filed so far": seen["placed"] == 1}
        commands = "Reply with one line: a label's name to file it, or STOP when you have finished."
        if env.ask is not None:
            facts |= {
                "The reviewer said yes to": seen["answers"] == 1,
                "The reviewer said no to": seen["answers"] == -1,
            }
            if left := seen["questions_left"]:
                commands += " ASK and a label's name asks a reviewer whether it applies."
                commands += f" A perfect answer scores 1, and each of your {left} questions costs {env.ask.cost:g}."
        for title, chosen in facts.items():
            if chosen.any():
                lines.append(f"{title}: {'; '.join(map(self._shown, np.flatnonzero(chosen).tolist()))}")
        return "\n".join([*lines, "Labels:", *self._listing(), commands])

    def _listing(self) -> list[str]:
        env, seen, taxonomy = self._inner, self._observation, self._taxonomy
        likely = seen.get("belief", seen["document"]) if env.encoder.gives_shortlists else np.zeros(len(taxonomy))
        order = np.lexsort((taxonomy.levels, ~env.action_masks()[: len(taxonomy)], -likely))
        unplaced = order[seen["placed"][order] == 0]
        lines = [f"- {self._shown(label)}" for label in unplaced[: self._choices]]
        return lines + [f"and {len(unplaced) - self._choices} more"] * (len(unplaced) > self._choices)

    def _shown(self, label: int) -> str:
        """A label's name if a reply with it would mean that label, and otherwise its id."""
        name = " ".join(self._taxonomy.names[label].split())
        shown = name if self._labels_named(name) == [label] else self._ids[label]
        return f"FILE {shown}" if _plain(shown) == "stop" else shown


def _ids_on_one_line(ids: list[str]) -> list[str]:
    """Each id with its line breaks escaped, and still unlike every other."""
    taken = set(ids)
    shown = []
    for original in ids:
        escaped = original.translate(_LINE_BREAKS)
        while escaped != original and escaped in taken:
            escaped += "~"
        taken.add(escaped)
        shown.append(escaped)
    return shown


def _plain(name: str) -> str:
    return " ".join(name.casefold().split()).strip(_MARKS)
