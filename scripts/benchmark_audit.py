"""Sets `audit` beside cleanlab and the plain log loss, all on the same held-out chances.

python scripts/benchmark_audit.py naics biotools --seeds 3

docs/labelling.md gives the protocol. The mistakes are simulated. cleanlab is left out unless it is installed.
"""

import argparse
from importlib.util import find_spec

import numpy as np
from measuring import print_cells, print_head
from scipy import sparse

from htc_gym.config.definitions import settings_for
from htc_gym.config.settings import EnvConfig
from htc_gym.corpus import SPLITS, Split
from htc_gym.datasets.loading import load_corpus
from htc_gym.review.audit import audit_probabilities, held_out_probabilities
from htc_gym.taxonomy import Taxonomy

SHARE = 0.05
# The chance of a label that is off the shortlist. The peers are given each of these, and keep their best.
FLOORS = (1e-6, 1e-3)


def with_mistakes(clean: Split, taxonomy: Taxonomy, near: bool, rng: np.random.Generator) -> Split:
    """Give one row in twenty the labels of any other row, or with `near` of another row under the same grandparent."""
    lenders, closed = np.arange(len(clean)), taxonomy.close(clean.gold)
    grandparents, members = taxonomy.deepest(closed) @ taxonomy.parents @ taxonomy.parents, closed.T.tocsr()
    for row in rng.choice(len(clean), int(SHARE * len(clean)), replace=False):
        if not near:
            lenders[row] = rng.integers(len(clean))
        elif len(above := grandparents[[row]].indices):
            lenders[row] = rng.choice(members[[rng.choice(above)]].indices)
    return Split(clean.documents, clean.gold[lenders])


def peer_doubts(probabilities: np.ndarray, closed: sparse.csr_array, taxonomy: Taxonomy) -> dict[str, np.ndarray]:
    """Each peer's doubt of every row, under the name of the method and then of its setting."""
    gold = closed.toarray()
    doubts = {"Log loss": -np.where(gold, np.log(probabilities), np.log1p(-probabilities)).sum(axis=1)}
    if not find_spec("cleanlab"):
        return doubts
    from cleanlab import multilabel_classification, rank

    listed = [row.nonzero()[0].tolist() for row in gold]
    for alpha, adjusted in ((1.0, False), (0.8, False), (0.4, False), (0.1, False), (0.8, True)):
        pooling = {"method": "exponential_moving_average", "alpha": alpha}
        quality = multilabel_classification.get_label_quality_scores(
            listed, probabilities, adjust_pred_probs=adjusted, aggregator_kwargs=pooling
        )
        doubts[f"cleanlab, multi-label: alpha {alpha}{', adjusted' * adjusted}"] = -quality
    if ((ends := taxonomy.deepest(closed)).sum(axis=1) == 1).all():
        classes, given = np.unique(ends.indices, return_inverse=True)
        shares = probabilities[:, classes] / probabilities[:, classes].sum(axis=1, keepdims=True)
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
            doubts[f"cleanlab, one class a row: {method}"] = -rank.get_label_quality_scores(
                given, shares, method=method
            )
    return doubts


def trial(clean: Split, taxonomy: Taxonomy, config: EnvConfig, near: bool, seed: int) -> dict[str, float]:
    """The share of the wrong rows that each method puts among as many top suspects."""
    noisy = with_mistakes(clean, taxonomy, near, np.random.default_rng(seed))
    closed = taxonomy.close(noisy.gold)
    wrong = np.flatnonzero((closed != taxonomy.close(clean.gold)).sum(axis=1))
    probabilities = held_out_probabilities(noisy, taxonomy, config)
    suspects = audit_probabilities(noisy, probabilities, taxonomy).suspects[: len(wrong)]
    found = {"audit": len({row["id"] for row in suspects} & {noisy.documents.ids[row] for row in wrong})}
    for floor in FLOORS:
        for name, doubt in peer_doubts(probabilities.toarray().clip(floor, 1 - floor), closed, taxonomy).items():
            key = f"{name}{', ' if ':' in name else ': '}floor {floor}"
            found[key] = int(np.isin(np.argsort(-doubt, kind="stable")[: len(wrong)], wrong).sum())
    return {name: 100 * hits / len(wrong) for name, hits in found.items()}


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
        trials = [trial(clean, corpus.taxonomy, config, arguments.near, seed) for seed in range(arguments.seeds)]
        means = {name: np.mean([one[name] for one in trials]) for name in trials[0]}
        best = {name.partition(":")[0]: name for name in sorted(means, key=means.__getitem__)}
        for name in sorted(best.values(), key=means.__getitem__, reverse=True):
            print_cells(data, name, f"{means[name]:.1f}", ", ".join(f"{one[name]:.1f}" for one in trials))


if __name__ == "__main__":
    main()
