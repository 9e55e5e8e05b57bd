"""The signals that the evidence is made from. To add one, write a `Signal` in a module here and list it below."""

from htc_gym.evidence.signals import (
    fine_tuned,
    forest,
    hard_negatives,
    kernel_ridge,
    label_weights,
    mentions,
    names,
    neighbours,
    networks,
    siblings,
    svm,
    taxonomy,
)
from htc_gym.evidence.signals.base import Signal

# A signal that narrows a batch to candidates must come first, and one that learns from candidates must come after
# those that nominate them. A stored run names its own signals, in its own order.
SIGNALS: list[type[Signal]] = [
    siblings.SiblingModels,
    svm.LinearSvms,
    label_weights.LabelWeights,
    kernel_ridge.KernelRidge,
    neighbours.NeighbourVotes,
    networks.Networks,
    forest.Forest,
    names.NameMatches,
    mentions.Mentions,
    taxonomy.TaxonomyMatch,
    hard_negatives.HardNegativeSvms,
    fine_tuned.FineTunedModel,
]
