"""Turns the stored state of the evidence into today's form."""

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.store import State


def migrate_evidence(state: State, config: TrainConfig, version: int) -> State:
    return state
