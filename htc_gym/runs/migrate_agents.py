"""Turns the stored state of the agents, and of their optimizer in a checkpoint, into today's form."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.store import State


def migrate_agents(state: State, config: TrainConfig, version: int) -> State:
    """Return the state of a run's agent and belief in today's form."""
    if version <= 2 and "belief" in state:
        state["belief"].setdefault("one_path", False)
    return state


def migrate_optimizer(state: State, rate_shares: Mapping[str, float | None], tables: Collection[str]) -> State:
    """Return the optimizer's state from a checkpoint, with Adam's moments by the name of their weights.

    Format 1 has a list of numbered moments for the dense weights and then, if the tables were sparse, one for those.
    The state's own shape shows that format. The version in checkpoints/settings.json does not, since a run that is
    resumed writes its new checkpoints beside that file.

    Args:
        rate_shares: The name of all the network's weights, in its order, each with its share of the learning rate.
        tables: The names of the tables that were built sparse.
    """
    if not isinstance(state["moments"], list):
        return state
    if len(state["moments"]) == 1:
        names_by_optimizer = [list(rate_shares)]
    else:
        dense_names = [name for name in rate_shares if name not in tables]
        sparse_names = [name for name in rate_shares if name in tables]
        names_by_optimizer = [dense_names, sparse_names]

    moments = {}
    for names, numbered_moments in zip(names_by_optimizer, state["moments"], strict=True):
        numbered_names = _in_format_1_order(names, rate_shares)
        for number, saved in numbered_moments:
            moments[numbered_names[number]] = saved
    return state | {"moments": moments}


def _in_format_1_order(names: list[str], rate_shares: Mapping[str, float | None]) -> list[str]:
    """Return the names as torch numbered them: group by group, with a group for each share of the learning rate."""
    groups = defaultdict(list)
    for name in names:
        groups[rate_shares[name]].append(name)
    ordered = []
    for group in groups.values():
        ordered += group
    return ordered
