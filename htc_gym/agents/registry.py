"""Agents by name."""

from htc_gym.agents.base import Agent
from htc_gym.config.user_code import import_class
from htc_gym.utils.errors import unknown

_AGENTS = {
    "self-critical": "htc_gym.agents.self_critical:SelfCriticalAgent",
    "hilap": "htc_gym.agents.self_critical:HiLAPAgent",
    "hilap-sl": "htc_gym.agents.self_critical:SupervisedHiLAPAgent",
    "flat": "htc_gym.agents.supervised:FlatAgent",
    "maskable-ppo": "htc_gym.agents.ppo:MaskablePpoAgent",
    "ppo": "htc_gym.agents.ppo:PpoAgent",
    "hmcn": "htc_gym.agents.supervised:HmcnAgent",
    "svm": "htc_gym.agents.svm:SvmAgent",
    "leaf-svm": "htc_gym.agents.svm:LeafSvmAgent",
    "td-svm": "htc_gym.agents.svm:TopDownSvmAgent",
    "hsvm": "htc_gym.agents.svm:HsvmAgent",
    "hr-svm": "htc_gym.agents.svm:HrSvmAgent",
    "random": "htc_gym.agents.references:RandomAgent",
    "oracle": "htc_gym.agents.references:OracleAgent",
    "ask-never": "htc_gym.agents.asking.rules:NeverAsk",
    "ask-band": "htc_gym.agents.asking.rules:Band",
    "ask-top-down": "htc_gym.agents.asking.rules:TopDown",
    "ask-doubtful": "htc_gym.agents.asking.rules:MostDoubtful",
    "ask-voi": "htc_gym.agents.asking.rules:ValueOfInformation",
    "ask-oracle": "htc_gym.agents.asking.rules:KnowsGold",
}
# What a name stands for instead, where the task has `ask`.
_ASKING = {
    "self-critical": "htc_gym.agents.asking.learned:SelfCriticalAsker",
    "maskable-ppo": "htc_gym.agents.asking.learned:PpoAsker",
}


def is_user_agent(name: str) -> bool:
    return ":" in name


def agent_class(name: str, asking: bool = False) -> type[Agent]:
    """Import the class of a built-in agent or of a user's. `asking` is whether the task has `ask`."""
    if name not in _AGENTS and not is_user_agent(name):
        raise unknown("agent", name, [*_AGENTS, "module:Class"])
    path = _AGENTS.get(name, name)
    if asking and name in _ASKING:
        path = _ASKING[name]
    return import_class(path, Agent)  # type: ignore[type-abstract]
