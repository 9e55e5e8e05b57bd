"""The spaces that every form of the environment shares."""

from gymnasium import spaces

from htc_gym.encoders.base import Encoder


def observation_space(encoder: Encoder) -> spaces.Dict:
    labels = len(encoder.taxonomy)
    return spaces.Dict(
        {**encoder.spaces(), "placed": spaces.MultiBinary(labels), "current": spaces.Discrete(labels + 1)}
    )


def action_space(encoder: Encoder) -> spaces.Discrete:
    return spaces.Discrete(len(encoder.taxonomy) + 1)
