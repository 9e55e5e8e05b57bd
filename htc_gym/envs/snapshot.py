"""The state of an env at one moment, for tree search."""

from typing import Any, NamedTuple

from htc_gym.utils.errors import InputError


class Snapshot(NamedTuple):
    """It can be pickled and used any number of times. Its fields are no part of the public interface."""

    origin: tuple[str, str]
    content: Any

    @classmethod
    def of(cls, env: Any, content: Any) -> "Snapshot":
        return cls(_origin(env), content)

    @classmethod
    def content_for(cls, env: Any, state: Any) -> Any:
        if not isinstance(state, cls) or state.origin != _origin(env):
            raise InputError("set_state needs what get_state gave in an env with the same documents and actions")
        return state.content


def _origin(env: Any) -> tuple[str, str]:
    actions = getattr(env, "single_action_space", env.action_space)
    return env.documents.fingerprint, f"{type(env).__name__} {env.action_space.shape} {actions}"
