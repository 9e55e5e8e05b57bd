"""Reading the evidence of runs in earlier formats."""

from htc_gym.encoders.evidence.featurizer import Points
from htc_gym.runs.store import State


def from_format_1(state: State) -> State:
    """Run format 1 kept the states of the index and of all signals in one table."""
    old, names = state["signals"], state["names"]
    if state["among_siblings"]:
        signals = {"siblings": {"weights": old["siblings"]}}
    else:
        signals = {"svm": {"coefficients": old["svm"]}, "kernel_ridge": {"coefficients": old["ridge"]}}
    signals |= {"neighbours": {}} | ({"names": Points(*names)._asdict()} if names else {})
    return state | {"index": {"regions": old["regions"], "postings": old["postings"]}, "signals": signals}
