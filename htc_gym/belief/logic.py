"""What answers imply through the hierarchy alone. It needs no training, and the network corrects it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from htc_gym.belief.focus import FLOOR, Focus

# The least share of a label's probability that is put down to the label itself, and not to its children.
_OWN_SHARE = 0.05
_TINY = 1e-9


class Implied(NamedTuple):
    """All are `(N, K)`."""

    after_denials: Tensor  # Each label's probability from the answers of no alone
    probabilities: Tensor  # Its probability from all the answers
    unexplained: Tensor  # The probability that it applies because of a yes about itself, with no yes below it
    supported: Tensor  # The probability that a yes about itself or a descendant is right


def imply(focus: Focus, answers: Tensor, error: float) -> Implied:
    """Revise the priors by the `(N, K)` answers, each of which is wrong with the chance `error`.

    The model is a noisy-OR: each label is chosen for itself at some rate, and applies if it or a descendant is chosen.
    A no removes the rates at and below a label. A yes confirms the ancestors, and scales up the rates below.
    """
    wrong = min(max(error, _TINY), 1 - _TINY)
    yes, no = answers == 1, answers == -1
    total = -(-focus.priors).log1p()
    own = (total - from_below(focus.parents, total)).maximum(_OWN_SHARE * total)
    denied = _after(focus.priors, wrong / (1 - wrong)) / focus.priors
    kept = from_above(focus.lineage, denied.log() * no).exp()
    share = from_below(focus.lineage, own * kept) / from_below(focus.lineage, own)
    after_denials = -(-total * share).expm1()
    after_denials = torch.where(no, after_denials.minimum(focus.priors * denied), after_denials).clamp(_TINY, 1 - FLOOR)

    trusted = _after(after_denials, (1 - wrong) / wrong if error else 1e20) * yes
    supported = (focus.lineage * trusted[:, :, None]).amax(1)
    raised = supported
    if error:
        # If that yes is wrong, the label may still apply for another reason.
        before = (focus.lineage * (after_denials * yes)[:, :, None]).amax(1)
        raised = supported + (1 - supported) * ((after_denials - before) / (1 - before)).clamp(min=0)
    explained = from_below(focus.lineage, yes.float()) > 1
    unexplained = trusted * ~explained
    lift = (focus.lineage * (unexplained / after_denials)[:, None]).amax(2).clamp(min=1)
    probabilities = (after_denials * lift).minimum(1 - FLOOR * ~yes).maximum(raised)
    return Implied(after_denials, probabilities, unexplained, supported)


def on_one_path(focus: Focus, answers: Tensor, error: float) -> Tensor:
    """Return the `(N, K)` chances by Bayes' rule, where a document ends at just one label of a tree.

    Unlike in `imply`, a no then raises the chances of all the other branches.
    """
    wrong, yes, no = min(max(error, _TINY), 1 - _TINY), (answers == 1).float(), (answers == -1).float()
    priors, lineage = focus.priors, focus.lineage
    ends_here = (priors - from_below(focus.parents, priors)).maximum(_OWN_SHARE**2 * priors)
    elsewhere = (1 - ends_here.sum(1, keepdim=True)).clamp(min=FLOOR)
    # How many fewer answers are wrong if the document ends here, than if it ends out of focus.
    logs = ends_here.log() + math.log((1 - wrong) / wrong) * from_above(lineage, yes - no)
    return from_below(lineage, torch.cat([logs, elsewhere.log()], 1).softmax(1)[:, :-1]).clamp(_TINY, 1)


def from_above(links: Tensor, values: Tensor) -> Tensor:
    """Sum the `(N, K)` values over each label's parents or lineage, as `links` has them."""
    return (values[:, None] @ links.mT)[:, 0]


def from_below(links: Tensor, values: Tensor) -> Tensor:
    """Sum the `(N, K)` values over the labels that have each label among their `links`."""
    return (values[:, None] @ links)[:, 0]


def _after(probabilities: Tensor, likelihood_ratio: float) -> Tensor:
    return probabilities * likelihood_ratio / (probabilities * likelihood_ratio + 1 - probabilities)
