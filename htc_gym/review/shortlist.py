"""The few labels that a reviewer is offered to choose from."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy import sparse

from htc_gym.model.backoff import end_probabilities
from htc_gym.model.model import Model
from htc_gym.review.shared import ranked


def shortlist(
    model: Model, scores: np.ndarray, answers: Mapping[str, bool | None], count: int, suggested: Collection[str] = ()
) -> dict[str, float]:
    """Return the likeliest labels to file one document under, best first, with their probabilities.

    Args:
        scores: `(L,)`: the document's row of `Model.all_scores`.
        answers: What a reviewer has said of single labels. No label that contradicts it is offered.
        suggested: The ids of labels that get a place however unlikely they are, unless they contradict that.
    """
    taxonomy = model.taxonomy
    is_confirmed = np.zeros(len(taxonomy), bool)
    is_denied = np.zeros(len(taxonomy), bool)
    for label, reply in answers.items():
        is_confirmed[taxonomy.index[label]] = reply is True
        is_denied[taxonomy.index[label]] = reply is False

    has_one_path = model.config.paths == "one"
    is_allowed = model.assignable_labels & ~(taxonomy.lineage @ is_denied)
    if has_one_path:
        is_allowed &= taxonomy.lineage @ is_confirmed.astype(int) == is_confirmed.sum()
    labels, probabilities = next(ranked(end_probabilities(sparse.csr_array(scores[None]), is_allowed, taxonomy)))
    if has_one_path and (is_confirmed.any() or is_denied.any()):
        probabilities = probabilities / probabilities.sum()
    is_suggested = np.isin(labels, [taxonomy.index[label] for label in suggested])
    shown = np.sort(np.argsort(~is_suggested, kind="stable")[:count])
    best = zip(labels[shown], probabilities[shown].round(4).tolist(), strict=True)
    return {taxonomy.labels[label]: probability for label, probability in best}
