"""The signals that the evidence is made from. To add one, write a `Signal` in a module here and list it below."""

from htc_gym.evidence.signals import (
    fine_tuned,
    hard_negatives,
    kernel_ridge,
    label_weights,
    low_dimensional,
    meanings,
    mentions,
    names,
    neighbours,
    siblings,
    svm,
    taxonomy,
)
from htc_gym.evidence.signals.base import Signal

# A signal that prunes the labels to candidates must come first, and one that learns from candidates must come after
# those that nominate them. A stored run names its own signals, in its own order.
SIGNALS: list[type[Signal]] = [
    siblings.SiblingModels,
    svm.LinearSvms,
    label_weights.LabelWeights,
    kernel_ridge.KernelRidge,
    meanings.Meanings,
    neighbours.NeighbourVotes,
    low_dimensional.Networks,
    low_dimensional.Forest,
    names.NameMatches,
    mentions.Mentions,
    taxonomy.TaxonomyMatch,
    hard_negatives.HardNegativeSvms,
    fine_tuned.FineTunedModel,
]
