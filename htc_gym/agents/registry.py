"""Agents by name."""

from htc_gym.agents.base import Agent
from htc_gym.errors import unknown
from htc_gym.runs.user_code import import_object

_AGENTS = {
    "self-critical": "htc_gym.agents.policy_agents:SelfCriticalAgent",
    "hilap": "htc_gym.agents.policy_agents:HiLAPAgent",
    "hilap-sl": "htc_gym.agents.policy_agents:SupervisedHiLAPAgent",
    "flat": "htc_gym.agents.policy_agents:FlatAgent",
}


def agent_class(name: str) -> type[Agent]:
    if name not in _AGENTS:
        raise unknown("agent", name, _AGENTS)
    return import_object(_AGENTS[name])
