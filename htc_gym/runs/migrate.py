"""Turns what an earlier release stored into today's form, as it is read. No other module knows an old format."""

from htc_gym.runs.store import State


def agent_state(state: State, version: int) -> State:
    record = state.get("record", {})
    if version <= 2 and "ladders" in record:
        record["ladders"]["probabilities"] = record["ladders"].pop("chances")
    return state
