"""Times prediction for benchmark_speed.py, in a process that has loaded a run and done nothing else.

Usage: time_prediction.py RUN FOLDER REPEATS. It reads the documents and the linear peer from FOLDER, and writes the
seconds of every call back there. It uses only htc-gym's public interface, so that it can time any checkout.
"""

import json
import pickle
import sys
from functools import partial
from pathlib import Path

from measuring import seconds_of

import htc_gym

SINGLE_DOCUMENTS = 500
# A turn is many calls, so that neither side is timed just after the other has emptied the CPU's caches.
CALLS_PER_TURN = 50


def predict_linearly(peer: dict, documents) -> list[list[str]]:
    """tf-idf and LinearSVC, as one product. scikit-learn's own `predict` would go through the labels one by one."""
    vectors = documents
    if peer["tf_idf"] is not None:
        vectors = peer["tf_idf"].transform(documents)
    margins = vectors @ peer["weights"] + peer["intercepts"]
    return [peer["labels"][row].tolist() for row in margins > 0]


def main() -> None:
    run = Path(sys.argv[1])
    folder = Path(sys.argv[2])
    repeats = int(sys.argv[3])
    inputs = pickle.loads((folder / "inputs.pickle").read_bytes())
    documents = inputs["documents"]
    predictors = {"ours": htc_gym.load(run).predict, "peer": partial(predict_linearly, inputs["peer"])}

    # Single documents come first, so that whatever a first call costs is counted.
    singles = [documents[row : row + 1] for row in range(min(SINGLE_DOCUMENTS, inputs["count"]))]
    single_seconds = {name: [] for name in predictors}
    for start in range(0, len(singles), CALLS_PER_TURN):
        turn = singles[start : start + CALLS_PER_TURN]
        for name, predict in predictors.items():
            single_seconds[name] += [seconds_of(predict, document) for document in turn]

    bulk_seconds = {name: [] for name in predictors}
    for _ in range(repeats):
        for name, predict in predictors.items():
            bulk_seconds[name].append(seconds_of(predict, documents))
    (folder / "seconds.json").write_text(json.dumps({"single": single_seconds, "bulk": bulk_seconds}))


if __name__ == "__main__":
    main()
