"""Reading the evidence of runs in earlier formats."""

from htc_gym.evidence.featurizer import Points
from htc_gym.runs.store import State


def from_format_1(state: State) -> State:
    """Run format 1 kept the states of the index and of all signals in one table."""
    old, names = state["signals"], state["names"]
    if state["among_siblings"]:
        signals = {"siblings": {"weights": old["siblings"]}}
    else:
        signals = {
            "svm": {"coefficients": old["svm"], "cost": 0.5},
            "kernel_ridge": {"coefficients": old["ridge"], "ridge": 0.2},
        }
    signals |= {"neighbours": {}} | ({"names": Points(*names)._asdict()} if names else {})
    index = {"regions": old["regions"], "postings": old["postings"], "compared": 32}
    return state | {"index": index, "signals": signals}
