"""Sets `audit` beside cleanlab and the plain log loss, all on the same held-out probabilities.

python scripts/benchmark_audit.py naics biotools --seeds 3

docs/results-review.md gives the protocol. The mistakes are simulated. cleanlab is left out unless it is installed.
"""

import argparse
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from measuring import print_cells, print_head
from scipy import sparse

from htc_gym.config.layering import settings_for
from htc_gym.config.settings import EnvConfig
from htc_gym.corpus import SPLITS, Split
from htc_gym.datasets.loading import load_corpus
from htc_gym.review.audit import audit_probabilities, held_out_probabilities
from htc_gym.taxonomy import Taxonomy

WRONG_SHARE = 0.05
# The probability of a label that is off the shortlist. The peers are given each of these, and keep their best.
FLOORS = (1e-6, 1e-3)


class Method(NamedTuple):
    name: str
    setting: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.setting}" if self.setting else self.name


def with_mistakes(clean: Split, taxonomy: Taxonomy, near: bool, rng: np.random.Generator) -> Split:
    """Give one row in twenty the labels of any other row, or with `near` of another row under the same grandparent."""
    label_sources = np.arange(len(clean))  # The row whose labels each row gets
    closed = taxonomy.close(clean.gold)
    grandparents_by_row = taxonomy.deepest(closed) @ taxonomy.parents @ taxonomy.parents
    rows_by_label = closed.T.tocsr()
    for row in rng.choice(len(clean), int(WRONG_SHARE * len(clean)), replace=False):
        if not near:
            label_sources[row] = rng.integers(len(clean))
            continue
        grandparents = grandparents_by_row[[row]].indices
        if len(grandparents):
            grandparent = rng.choice(grandparents)
            label_sources[row] = rng.choice(rows_by_label[[grandparent]].indices)
    return Split(clean.documents, clean.gold[label_sources])


def peer_doubts(
    held_out: sparse.csr_array, floor: float, closed: sparse.csr_array, taxonomy: Taxonomy
) -> dict[Method, np.ndarray]:
    """Return each peer's doubt of every row."""
    probabilities = held_out.toarray().clip(floor, 1 - floor)
    gold = closed.toarray()
    log_loss = -np.where(gold, np.log(probabilities), np.log1p(-probabilities)).sum(axis=1)
    doubts = {Method("Log loss", f"floor {floor}"): log_loss}
    if not find_spec("cleanlab"):
        return doubts
    from cleanlab import multilabel_classification, rank

    label_lists = [row.nonzero()[0].tolist() for row in gold]
    for alpha, adjusted in ((1.0, False), (0.8, False), (0.4, False), (0.1, False), (0.8, True)):
        pooling = {"method": "exponential_moving_average", "alpha": alpha}
        quality = multilabel_classification.get_label_quality_scores(
            label_lists, probabilities, adjust_pred_probs=adjusted, aggregator_kwargs=pooling
        )
        setting = f"alpha {alpha}, adjusted" if adjusted else f"alpha {alpha}"
        doubts[Method("cleanlab, multi-label", f"{setting}, floor {floor}")] = -quality

    deepest = taxonomy.deepest(closed)
    if (deepest.sum(axis=1) == 1).all():
        classes, class_of_row = np.unique(deepest.indices, return_inverse=True)
        shares = probabilities[:, classes] / probabilities[:, classes].sum(axis=1, keepdims=True)
        for setting in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
            quality = rank.get_label_quality_scores(class_of_row, shares, method=setting)
            doubts[Method("cleanlab, one class a row", f"{setting}, floor {floor}")] = -quality
    return doubts


def run_trial(clean: Split, taxonomy: Taxonomy, config: EnvConfig, near: bool, seed: int) -> dict[Method, float]:
    """Return the percentage of the wrong rows that each method puts among as many top suspects."""
    noisy = with_mistakes(clean, taxonomy, near, np.random.default_rng(seed))
    closed = taxonomy.close(noisy.gold)
    wrong_rows = np.flatnonzero((closed != taxonomy.close(clean.gold)).sum(axis=1))
    if not len(wrong_rows):
        raise SystemExit("no row was made wrong: the corpus is too small, or too shallow for --near")
    probabilities = held_out_probabilities(noisy, taxonomy, config)

    suspects = audit_probabilities(noisy, probabilities, taxonomy).suspects[: len(wrong_rows)]
    suspect_ids = {suspect["id"] for suspect in suspects}
    wrong_ids = {noisy.documents.ids[row] for row in wrong_rows}
    hits = {Method("audit"): len(suspect_ids & wrong_ids)}
    for floor in FLOORS:
        for method, doubt in peer_doubts(probabilities, floor, closed, taxonomy).items():
            suspect_rows = np.argsort(-doubt, kind="stable")[: len(wrong_rows)]
            hits[method] = int(np.isin(suspect_rows, wrong_rows).sum())
    return {method: 100 * count / len(wrong_rows) for method, count in hits.items()}


def print_best_settings(data: str, trials: list[dict[Method, float]]) -> None:
    means = {}
    for method in trials[0]:
        means[method] = np.mean([trial[method] for trial in trials])
    # A later, better setting of a method replaces an earlier one.
    best = {method.name: method for method in sorted(means, key=means.get)}
    for method in sorted(best.values(), key=means.get, reverse=True):
        by_seed = ", ".join(f"{trial[method]:.1f}" for trial in trials)
        print_cells(data, method, f"{means[method]:.1f}", by_seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="Corpus folders or env ids, with a distinct id for each row")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--near", action="store_true", help="Make the mistakes within the right branch")
    arguments = parser.parse_args()
    print_head("Corpus", "Method, at its best setting", "Found, %", "By seed")
    for data in arguments.data:
        config = EnvConfig(**settings_for(data) | {"encoder": "evidence"})
        corpus = load_corpus(config)
        clean = Split.join([corpus.split(name) for name in SPLITS])
        trials = [run_trial(clean, corpus.taxonomy, config, arguments.near, seed) for seed in range(arguments.seeds)]
        print_best_settings(data, trials)


if __name__ == "__main__":
    main()
