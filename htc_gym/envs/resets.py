"""Where an env starts from: the next document of a shuffle, the one that `reset` names, or a saved state."""

import operator
from typing import Any, NamedTuple

import numpy as np

from htc_gym.utils.errors import InputError, unknown


class Shuffle:
    """Serves every document once in a random order, and then again in another."""

    def __init__(self, documents: int) -> None:
        self._documents = documents
        self.restart()

    def restart(self) -> None:
        self.remaining = np.empty(0, np.int64)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        while len(self.remaining) < count:
            self.remaining = np.concatenate([self.remaining, rng.permutation(self._documents)])
        drawn = self.remaining[:count]
        self.remaining = self.remaining[count:]
        return drawn


def requested_rows(options: dict[str, Any] | None, documents: int, count: int) -> np.ndarray | None:
    """Return the `count` rows that `reset(options={"document": ...})` asks for, or None if it asks for none."""
    if not options:
        return None
    for key in options:
        if key != "document":
            raise unknown("reset option", key, ["document"])

    requested = options["document"]
    if hasattr(requested, "tolist"):
        requested = requested.tolist()
    try:
        numbers = [operator.index(row) for row in np.ravel(requested)]
        rows = np.broadcast_to(numbers, count).astype(np.int64)
    except (TypeError, ValueError):
        raise InputError(f"`document` must be a row number, or one for each env, not {requested!r}") from None

    outside = rows[(rows < 0) | (rows >= documents)]
    if len(outside):
        raise InputError(f"there is no document {outside[0]}: the split has rows 0 to {documents - 1}")
    return rows


class Snapshot(NamedTuple):
    """The state of an env at one moment, for tree search.

    It can be pickled and used any number of times. Its fields are no part of the public interface.
    """

    origin: tuple[str, str]
    content: Any

    @classmethod
    def of(cls, env: Any, content: Any) -> "Snapshot":
        return cls(_origin(env), content)

    @classmethod
    def content_for(cls, env: Any, state: Any) -> Any:
        """Return the content of `state`, after checking that it came from an env like this one."""
        if not isinstance(state, cls) or state.origin != _origin(env):
            raise InputError("set_state needs what get_state gave in an env with the same documents and actions")
        return state.content


def _origin(env: Any) -> tuple[str, str]:
    actions = getattr(env, "single_action_space", env.action_space)
    return env.documents.fingerprint, f"{type(env).__name__} {env.action_space.shape} {actions}"
