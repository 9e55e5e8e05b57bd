"""What answers imply through the hierarchy alone. It needs no training, and the network corrects it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from htc_gym.belief.focus import MIN_PROBABILITY, Focus

# The least share of a label's probability that is attributed to the label itself, and not to its children.
_MIN_OWN_SHARE = 0.05
_EPSILON = 1e-9
# The likelihood ratio of a yes from a reviewer who is never wrong.
_CERTAIN_RATIO = 1e20


class Implied(NamedTuple):
    """What `imply` finds for each label in focus. All are `(N, K)`."""

    after_denials: Tensor  # Each label's probability from the answers of no alone
    probabilities: Tensor  # Its probability from all the answers
    unexplained: Tensor  # The probability that it applies because of a yes about itself, with no yes below it
    supported: Tensor  # The probability that a yes about itself or a descendant is right


def imply(focus: Focus, answers: Tensor, error: float) -> Implied:
    """Revise the priors by the `(N, K)` answers, each of which is wrong with probability `error`.

    The model is a noisy-OR: each label is chosen for itself at some rate, and applies if it or a descendant is chosen.
    A no removes the rates at and below a label. A yes confirms the ancestors, and scales up the rates below.
    """
    yes = answers == 1
    after_denials = _apply_denials(focus, answers == -1, error)

    # A yes confirms the label and its ancestors.
    yes_ratio = _odds_of_right_answer(error) if error else _CERTAIN_RATIO
    yes_is_right = _posterior(after_denials, yes_ratio) * yes
    supported = _max_from_below(focus.lineage, yes_is_right)
    lower_bound = supported
    if error:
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


def _apply_denials(focus: Focus, no: Tensor, error: float) -> Tensor:
    """Return the `(N, K)` probabilities of the noisy-OR, given only the labels whose answer was `no`."""
    error = _clip_error(error)
    total_rates = -(-focus.priors).log1p()  # Of a label together with its descendants
    own_rates = (total_rates - from_below(focus.parents, total_rates)).maximum(_MIN_OWN_SHARE * total_rates)
    # A no multiplies the rates at and below its label by this factor.
    factors = _posterior(focus.priors, error / (1 - error)) / focus.priors
    own_share_kept = from_above(focus.lineage, factors.log() * no).exp()
    total_share_kept = from_below(focus.lineage, own_rates * own_share_kept) / from_below(focus.lineage, own_rates)
    probabilities = -(-total_rates * total_share_kept).expm1()
    probabilities = torch.where(no, probabilities.minimum(focus.priors * factors), probabilities)
    return probabilities.clamp(_EPSILON, 1 - MIN_PROBABILITY)


def on_one_path(focus: Focus, answers: Tensor, error: float) -> Tensor:
    """Return the `(N, K)` probabilities by Bayes' rule, where a document ends at just one label of a tree.

    Unlike in `imply`, a no then raises the probabilities of all the other branches.
    """
    yes = (answers == 1).float()
    no = (answers == -1).float()
    priors = focus.priors
    ends_here = (priors - from_below(focus.parents, priors)).maximum(_MIN_OWN_SHARE**2 * priors)
    ends_elsewhere = (1 - ends_here.sum(1, keepdim=True)).clamp(min=MIN_PROBABILITY)
    # How many fewer answers are wrong if the document ends here, than if it ends out of focus.
    fewer_wrong = from_above(focus.lineage, yes - no)
    logits = ends_here.log() + math.log(_odds_of_right_answer(error)) * fewer_wrong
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


def _clip_error(error: float) -> float:
    return min(max(error, _EPSILON), 1 - _EPSILON)


def _odds_of_right_answer(error: float) -> float:
    error = _clip_error(error)
    return (1 - error) / error


def _posterior(priors: Tensor, likelihood_ratio: float) -> Tensor:
    return priors * likelihood_ratio / (priors * likelihood_ratio + 1 - priors)
