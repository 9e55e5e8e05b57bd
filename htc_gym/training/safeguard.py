"""The last defence of an update: a paired comparison with the model that it would replace, on held-out documents."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Split
from htc_gym.envs.rules import target_labels
from htc_gym.metrics import ratio
from htc_gym.model.model import Model
from htc_gym.runs.folder import TRAINED_ON
from htc_gym.training.remap_labels import LabelChanges
from htc_gym.utils.errors import InputError

# A fall in Samples-F1 is clear if it is this large, and this many standard errors: a one-sided test at 1%.
_LEAST_FALL = 0.02
_STANDARD_ERRORS = 2.33
# So many documents show a fall of a few points, and keep a small update quick.
_MOST_DOCUMENTS = 500


class WorseUpdate(InputError):
    """An update was refused, because the new model is clearly worse than the old one on held-out documents.

    It is an `InputError`. The message gives both scores. The old model is as it was.

    Args:
        *args: The message.

    Example:
        >>> import htc_gym
        >>> texts = [f"{('boots', 'tote')[number % 2]} {number * 7919 % 100_000}" for number in range(1000)]
        >>> model = htc_gym.HTCClassifier().fit(texts[:200], ["Shoes", "Bags"] * 100)
        >>> try:
        ...     model.update(texts[200:], ["Bags", "Shoes"] * 400)  # The wrong way round
        ... except htc_gym.WorseUpdate as error:
        ...     print(str(error).split(":")[0])
        the updated model is clearly worse
    """


class Comparison(NamedTuple):
    """The Samples-F1 of an old and a new model on the same documents."""

    documents: int
    before: float
    after: float
    standard_error: float  # Of the difference

    @property
    def is_clearly_worse(self) -> bool:
        return self.before - self.after > max(_LEAST_FALL, _STANDARD_ERRORS * self.standard_error)

    def refusal(self, advice: str) -> WorseUpdate:
        return WorseUpdate(
            f"the updated model is clearly worse: on {self.documents:,} held-out documents, Samples-F1 falls from "
            f"{self.before:.3f} to {self.after:.3f}. The new labels may be wrong, shifted by a row, or given by other "
            f"rules than the old ones. {advice}"
        )


def compare(old: Model, new: Model, changes: LabelChanges | None = None) -> Comparison | None:
    """Score both models in the labels of the new one. Return None if no document is held out from both."""
    split = _held_out_from_both(old, new)
    if split is None:
        return None
    gold = target_labels(new.taxonomy, new.agent.config, split.gold)
    no_gold = sparse.csr_array((len(split), len(old.taxonomy)), dtype=bool)
    before = old.predict_with_gold(Split(split.documents, no_gold if changes else split.gold)).predicted
    if changes:
        before = old.taxonomy.deepest(before) @ changes.certain()
    after = new.predict_with_gold(split).predicted

    old_scores = _f1(before, gold)
    new_scores = _f1(after, gold)
    standard_error = np.std(new_scores - old_scores, ddof=1) / math.sqrt(len(split))
    return Comparison(len(split), float(old_scores.mean()), float(new_scores.mean()), float(standard_error))


def _held_out_from_both(old: Model, new: Model) -> Split | None:
    """Return documents of the new model's dev split, or if that has none to give, of its test split."""
    if isinstance(new.own_data, str):
        return None
    learned = np.frombuffer(old.results.get(TRAINED_ON, b""), "<u8")
    for name in ("dev", "test"):
        if name in new.agent.config.learned_splits:
            continue
        split = new.own_data.split(name)
        hashes = split.documents.hashes()
        is_fair = ~np.isin(hashes, learned)
        if not isinstance(old.own_data, str):
            # Documents that came with the update share its mistakes, and would vouch for them.
            was_held_out = is_fair & np.isin(hashes, old.own_data.split(name).documents.hashes())
            if was_held_out.sum() > 1:
                is_fair = was_held_out
        rows = np.flatnonzero(is_fair)
        if len(rows) > 1:
            return split.take(rows[np.argsort(hashes[rows], kind="stable")[:_MOST_DOCUMENTS]])
    return None


def _f1(predicted: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
    return ratio(2 * (predicted * gold).sum(axis=1), predicted.sum(axis=1) + gold.sum(axis=1))
