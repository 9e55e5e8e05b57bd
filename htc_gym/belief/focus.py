"""Each document's focus, the few labels that are revised together, and what answers imply about them.

The implications follow from the hierarchy alone. They need no training, and the belief's network corrects them.
Shapes use N for documents, L for all labels and K for the labels in focus. Answers are int8, with 1 for yes and -1 for
no. Any other value tells nothing.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.config.settings import ErrorRates
from htc_gym.sparse.rows import row_lengths
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Backend, RaggedRows

# Before any answer, no label's probability is nearer than this to 0 or to 1.
MIN_PROBABILITY = 1e-5
# How many labels off the shortlist are in focus at a time.
_UNLISTED_IN_FOCUS = 8
# The smoothing of a label's rate, in documents.
_PRIOR_DOCUMENTS = 0.3
_MAX_RATE = 0.9
# The least share of a label's probability that is attributed to the label itself, and not to its children.
_MIN_OWN_SHARE = 0.05
_EPSILON = 1e-9
# The likelihood ratio of a yes from a reviewer who is never wrong.
_CERTAIN_RATIO = 1e20


class Focus(NamedTuple):
    """K labels for each document, ascending and closed over ancestors."""

    labels: Tensor  # (N, K)
    priors: Tensor  # (N, K): each label's probability before any answer
    listed: Tensor  # bool (N, K): whether it is on the evidence's shortlist
    lineage: Tensor  # float (N, K, K): 1 where label j is label i or an ancestor of it
    parents: Tensor  # float (N, K, K): 1 where label j is a parent of label i
    others: Tensor  # (N,): how many labels out of focus are expected to apply

    def take(self, rows: Tensor) -> "Focus":
        return Focus(*(part.index_select(0, rows) for part in self))


def unlisted_rates(taxonomy: Taxonomy, evidence: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
    """Return `(L,)`: how often each label applies when its parents do and the shortlist has left it out."""
    parents = taxonomy.children.T.tocsr()  # (L, L + 1), with the root last
    first_edges = parents.indptr[:-1]
    # The prior is that a parent passes half of its documents on to one child or another.
    n_children = row_lengths(taxonomy.children)
    n_siblings = np.maximum.reduceat(n_children[parents.indices], first_edges)
    if not evidence.shape[0]:
        return (0.5 / n_siblings).astype(np.float32)

    gold = sparse.hstack([gold, np.ones((gold.shape[0], 1))], format="csr", dtype=np.float32)  # All have the root.
    counts = gold.sum(axis=0)
    documents, labels = evidence.nonzero()
    n_missed = counts[:-1] - np.bincount(labels, gold[documents, labels], len(taxonomy))

    # For each edge, count the documents that have the parent and whose shortlist lacks the child.
    entries, entry_parents = RaggedRows(parents, Backend()).pairs(labels)
    has_parent = gold[documents[entries], entry_parents]
    n_listed = sparse.csr_array((has_parent, (labels[entries], entry_parents)), parents.shape)
    n_unlisted_by_edge = counts[parents.indices] - n_listed[parents.nonzero()]
    n_unlisted = np.minimum.reduceat(n_unlisted_by_edge, first_edges)

    rates = (n_missed + _PRIOR_DOCUMENTS / (2 * n_siblings)) / (n_unlisted + _PRIOR_DOCUMENTS)
    return rates.clip(0, _MAX_RATE).astype(np.float32)


class _Level(NamedTuple):
    """The labels at one level of the taxonomy, and the E edges to their parents."""

    labels: Tensor
    edge_children: Tensor  # (E,): positions in `labels`
    edge_parents: Tensor  # (E,): labels


class FocusSelector:
    """Estimates every label's probability from its parents', and puts the likeliest labels in focus.

    A label off the shortlist comes into focus once an answer confirms it or its parent, or rules out the others.

    Args:
        rates: What `unlisted_rates` returned.
    """

    def __init__(self, taxonomy: Taxonomy, rates: np.ndarray, shortlist_size: int, backend: Backend) -> None:
        self._size = min(shortlist_size + _UNLISTED_IN_FOCUS, len(taxonomy))
        self._backend = backend
        self._lineage = RaggedRows(taxonomy.lineage, backend)
        self._parents = RaggedRows(taxonomy.parents, backend)
        self._rates = backend.array(rates)
        self._depths = backend.array(taxonomy.levels, torch.float32)
        self._lower_levels = []
        for depth in range(2, taxonomy.depth + 1):
            labels = np.flatnonzero(taxonomy.levels == depth)
            edge_children, edge_parents = taxonomy.parents[labels].nonzero()
            level = _Level(
                backend.array(labels, torch.int64),
                backend.array(edge_children, torch.int64),
                backend.array(edge_parents, torch.int64),
            )
            self._lower_levels.append(level)

    def select(self, evidence: sparse.csr_array, answers: Tensor | None) -> Focus:
        """Return the focus of each document, given its `(N, L)` evidence and answers."""
        dense_evidence = self._backend.array(evidence.toarray())
        listed = dense_evidence > 0
        priors = self.propagate_down(dense_evidence, listed)
        if answers is not None and answers.any():
            confirmed = self.with_ancestors(answers == 1)
            ruled_out = (answers == -1) & ~confirmed
            answered_evidence = dense_evidence.masked_fill(ruled_out, 0).masked_fill(confirmed, 1)
            estimates = self.propagate_down(answered_evidence, listed | ruled_out | confirmed)
        else:
            confirmed = torch.zeros_like(listed)
            estimates = priors

        # Confirmed labels come first, and then the shortlist. A parent's priority is higher, so it is never left out.
        priorities = (estimates + 1e-12).log() + 40 * listed + 80 * confirmed - 1e-3 * self._depths
        labels = priorities.topk(self._size).indices.sort().values
        return Focus(
            labels=labels,
            priors=priors.gather(1, labels).clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY),
            listed=listed.gather(1, labels),
            lineage=self._lineage.links(labels).float(),
            parents=self._parents.links(labels).float(),
            others=(estimates.sum(1) - estimates.gather(1, labels).sum(1)).clamp(min=0),
        )

    def propagate_down(self, probabilities: Tensor, known: Tensor, factors: Tensor | float = 1) -> Tensor:
        """Keep the `(N, L)` probabilities that are `known`. Give any other label its rate times its parents' least.

        `factors` scale the rates. No probability ends above a parent's.
        """
        result = torch.where(known, probabilities, self._rates * factors)
        # Both become (L, N), so that a label is one row.
        result = result.T.contiguous()
        known = known.T
        for labels, edge_children, edge_parents in self._lower_levels:
            ceiling = result[edge_parents]
            if len(edge_parents) > len(labels):  # Some label has several parents.
                index = edge_children[:, None].expand_as(ceiling)
                ceiling = result.new_ones(len(labels), result.shape[1]).scatter_reduce_(0, index, ceiling, "amin")
            own = result[labels]
            result[labels] = torch.where(known[labels], own.minimum(ceiling), own * ceiling)
        return result.T

    def with_ancestors(self, label_sets: Tensor) -> Tensor:
        """Close bool `(N, L)` label sets over ancestors."""
        rows, labels = label_sets.nonzero(as_tuple=True)
        entries, ancestors = self._lineage.pairs(labels)
        return torch.zeros_like(label_sets).index_put_((rows[entries], ancestors), label_sets.new_ones(()))


class Implied(NamedTuple):
    """What `imply` finds for each label in focus. All are `(N, K)`."""

    after_denials: Tensor  # Each label's probability from the answers of no alone
    probabilities: Tensor  # Its probability from all the answers
    unexplained: Tensor  # The probability that it applies because of a yes about itself, with no yes below it
    supported: Tensor  # The probability that a yes about itself or a descendant is right


def imply(focus: Focus, answers: Tensor, error_rates: ErrorRates) -> Implied:
    """Revise the priors by the `(N, K)` answers, some of which may be wrong.

    The model is a noisy-OR: each label is chosen for itself at some rate, and applies if it or a descendant is chosen.
    A no removes the rates at and below a label. A yes confirms the ancestors, and scales up the rates below.
    """
    yes = answers == 1
    after_denials = _apply_denials(focus, answers == -1, error_rates)

    # A yes confirms the label and its ancestors.
    yes_ratio = _likelihood_ratio_of_yes(error_rates) if error_rates.false_yes else _CERTAIN_RATIO
    yes_is_right = _posterior(after_denials, yes_ratio) * yes
    supported = _max_from_below(focus.lineage, yes_is_right)
    lower_bound = supported
    if error_rates.false_yes:
        # If that yes is wrong, the label may still apply for another reason.
        before_yes = _max_from_below(focus.lineage, after_denials * yes)
        other_reason = ((after_denials - before_yes) / (1 - before_yes)).clamp(min=0)
        lower_bound = supported + (1 - supported) * other_reason

    # It also raises the descendants, unless a yes about one of them explains it.
    explained = from_below(focus.lineage, yes.float()) > 1
    unexplained = yes_is_right * ~explained
    lift = _max_from_above(focus.lineage, unexplained / after_denials).clamp(min=1)
    upper_bound = 1 - MIN_PROBABILITY * ~yes
    probabilities = (after_denials * lift).minimum(upper_bound).maximum(lower_bound)
    return Implied(after_denials, probabilities, unexplained, supported)


def _apply_denials(focus: Focus, no: Tensor, error_rates: ErrorRates) -> Tensor:
    """Return the `(N, K)` probabilities of the noisy-OR, given only the labels whose answer was `no`."""
    total_rates = -(-focus.priors).log1p()  # Of a label together with its descendants
    own_rates = (total_rates - from_below(focus.parents, total_rates)).maximum(_MIN_OWN_SHARE * total_rates)
    # A no multiplies the rates at and below its label by this factor.
    factors = _posterior(focus.priors, likelihood_ratio_of_no(error_rates)) / focus.priors
    own_share_kept = from_above(focus.lineage, factors.log() * no).exp()
    total_share_kept = from_below(focus.lineage, own_rates * own_share_kept) / from_below(focus.lineage, own_rates)
    probabilities = -(-total_rates * total_share_kept).expm1()
    probabilities = torch.where(no, probabilities.minimum(focus.priors * factors), probabilities)
    return probabilities.clamp(_EPSILON, 1 - MIN_PROBABILITY)


def on_one_path(focus: Focus, answers: Tensor, error_rates: ErrorRates) -> Tensor:
    """Return the `(N, K)` probabilities by Bayes' rule, where a document ends at just one label of a tree.

    Unlike in `imply`, a no then raises the probabilities of all the other branches.
    """
    yes = (answers == 1).float()
    no = (answers == -1).float()
    priors = focus.priors
    ends_here = (priors - from_below(focus.parents, priors)).maximum(_MIN_OWN_SHARE**2 * priors)
    ends_elsewhere = (1 - ends_here.sum(1, keepdim=True)).clamp(min=MIN_PROBABILITY)
    # How much likelier the answers are if the document ends here than if it ends out of focus, as a logarithm.
    yes_weight = math.log(_likelihood_ratio_of_yes(error_rates))
    no_weight = math.log(likelihood_ratio_of_no(error_rates))
    logits = ends_here.log() + from_above(focus.lineage, yes_weight * yes + no_weight * no)
    posterior = torch.cat([logits, ends_elsewhere.log()], 1).softmax(1)[:, :-1]
    return from_below(focus.lineage, posterior).clamp(_EPSILON, 1)


def from_above(links: Tensor, values: Tensor) -> Tensor:
    """Sum the `(N, K)` values over each label's parents or lineage, as the `(N, K, K)` links have them."""
    return (values[:, None] @ links.mT)[:, 0]


def from_below(links: Tensor, values: Tensor) -> Tensor:
    """Sum the `(N, K)` values over the labels that have each label among their `links`."""
    return (values[:, None] @ links)[:, 0]


def _max_from_above(links: Tensor, values: Tensor) -> Tensor:
    """As `from_above`, with the maximum in place of the sum. No value may be negative."""
    return (links * values[:, None]).amax(2)


def _max_from_below(links: Tensor, values: Tensor) -> Tensor:
    """As `from_below`, with the maximum in place of the sum. No value may be negative."""
    return (links * values[:, :, None]).amax(1)


def _likelihood_ratio_of_yes(error_rates: ErrorRates) -> float:
    """How much likelier a yes is if the label applies than if it does not."""
    return (1 - _clip_rate(error_rates.false_no)) / _clip_rate(error_rates.false_yes)


def likelihood_ratio_of_no(error_rates: ErrorRates) -> float:
    """The same for a no."""
    return _clip_rate(error_rates.false_no) / (1 - _clip_rate(error_rates.false_yes))


def _clip_rate(rate: float) -> float:
    return min(max(rate, _EPSILON), 1 - _EPSILON)


def _posterior(priors: Tensor, likelihood_ratio: float) -> Tensor:
    return priors * likelihood_ratio / (priors * likelihood_ratio + 1 - priors)
