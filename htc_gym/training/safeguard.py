"""The last defence of an update: comparing it with the model that it would replace, on held-out documents."""

import math
from typing import Literal, TypeGuard

import numpy as np
from scipy import sparse

from htc_gym.corpus import Split
from htc_gym.envs.rules import target_labels
from htc_gym.metrics import f1_by_document
from htc_gym.model.model import Model
from htc_gym.runs.results import UpdateCheck
from htc_gym.sparse.rows import stored
from htc_gym.training.remap_labels import LabelChanges
from htc_gym.utils.errors import InputError

# A fall in Samples-F1 is clear if it is this large, and this many standard errors: a one-sided test at 1%.
_MIN_FALL = 0.02
_STANDARD_ERRORS = 2.33
_STANDARD_ERRORS_TO_DIFFER = 1.64
# So many documents show a fall of a few points, and keep a small update quick.
_MAX_DOCUMENTS = 500
# New labels seem unrelated to their texts if the model keeps less than this share of its lead over chance on them.
_SKILL_LEFT = 0.15
_STANDARD_ERRORS_UNRELATED = 4.0
_FEWEST_DRAWN = 10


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


def compare(old: Model, new: Model, changes: LabelChanges | None = None) -> UpdateCheck | None:
    """Score both models in the labels of the new one. Return None if no document is held out from both."""
    split = _held_out_from_both(old, new)
    if split is None:
        return None
    if changes is None:
        before = old.predict_with_gold(split).predicted
    else:
        no_gold = sparse.csr_array((len(split), len(old.taxonomy)), dtype=bool)
        in_old_labels = old.predict_with_gold(Split(split.documents, no_gold)).predicted
        before = old.taxonomy.deepest(in_old_labels) @ changes.certain()
    after = new.predict_with_gold(split).predicted

    return _check(before, after, target_labels(new.taxonomy, new.config, split.gold))


def compare_out_of_fold(old: Model, new: Model) -> UpdateCheck | None:
    """As `compare`, for runs that grow by `pick` and have no dev split: on the random rows that the new one learned."""
    sample = new.validation
    if sample.size < _FEWEST_DRAWN or old.trained_on is None:
        return None
    learned = old.answered.take(np.flatnonzero(np.isin(old.answered.hashes, old.trained_on)))
    _, rows, old_rows = np.intersect1d(sample.hashes, learned.hashes, return_indices=True)
    unseen = np.flatnonzero(~np.isin(sample.hashes, old.trained_on))
    before = sparse.vstack([learned.logits[old_rows], old.answers(sample.split.documents.take(unseen))], format="csr")
    sample = sample.take(np.concatenate([rows, unseen]))
    if sample.size < _FEWEST_DRAWN:
        return None
    return _check(stored(before), sample.predicted, target_labels(new.taxonomy, new.config, sample.split.gold))


def _check(before: sparse.csr_array, after: sparse.csr_array, gold: sparse.csr_array) -> UpdateCheck:
    old_scores = f1_by_document(before, gold)
    new_scores = f1_by_document(after, gold)
    standard_error = np.std(new_scores - old_scores, ddof=1) / math.sqrt(len(old_scores))
    return UpdateCheck(
        documents=len(old_scores), before=old_scores.mean(), after=new_scores.mean(), standard_error=standard_error
    )


def is_clearly_worse(check: UpdateCheck | None) -> TypeGuard[UpdateCheck]:
    if check is None:
        return False
    return check.before - check.after > max(_MIN_FALL, _STANDARD_ERRORS * check.standard_error)


def verdict(check: UpdateCheck) -> Literal["better", "worse", "same"]:
    """Say how the new model compares with the old one. A difference that chance may explain counts as none."""
    gain = check.after - check.before
    if abs(gain) <= _STANDARD_ERRORS_TO_DIFFER * check.standard_error:
        return "same"
    return "better" if gain > 0 else "worse"


def refusal(check: UpdateCheck, old: Model, from_llm: int, advice: str) -> WorseUpdate:
    """Name the likely causes. `from_llm` is how many labels from a language model the new model has learned."""
    causes = "The new labels may be wrong, shifted by a row, or given by other rules than the old ones"
    had = 0 if old.results.update is None else old.results.update.from_llm
    if from_llm < had / 2:
        causes = (
            f"It has {from_llm:,} labels from a language model, where the old one had {had:,}. If another language "
            "model has taken over, go back to the earlier one. If not, look for wrong labels among the new ones"
        )
    return WorseUpdate(
        f"the updated model is clearly worse: on {check.documents:,} held-out documents, Samples-F1 falls from "
        f"{check.before:.3f} to {check.after:.3f}. {causes}. {advice}"
    )


def require_related(old: Model, drawn: Split) -> None:
    """Refuse labels that have nothing to do with their texts, as when a column was shifted by a row or sorted alone.

    A run that grows by `pick` has no dev split to show that. But it is right about some of the newly `drawn` rows.
    """
    if len(drawn) < _FEWEST_DRAWN or old.validation.size < _FEWEST_DRAWN:
        return
    taxonomy = old.taxonomy
    before = f1_by_document(old.validation.predicted, taxonomy.close(old.validation.split.gold))
    predicted = stored(old.answers(drawn.documents))
    gold = taxonomy.close(drawn.gold)
    now = f1_by_document(predicted, gold)
    by_chance = np.mean(
        [f1_by_document(predicted, gold[np.roll(np.arange(len(drawn)), step)]) for step in range(1, _FEWEST_DRAWN)]
    )
    standard_error = before.std() * math.sqrt(1 / len(before) + 1 / len(now))
    has_lost_its_skill = now.mean() - by_chance < _SKILL_LEFT * (before.mean() - by_chance)
    if has_lost_its_skill and before.mean() - now.mean() > _STANDARD_ERRORS_UNRELATED * standard_error:
        raise WorseUpdate(
            f"the new labels seem unrelated to their texts: on {len(drawn):,} random rows among them, the model's "
            f"Samples-F1 is {now.mean():.3f}, where it was {before.mean():.3f} and chance gives {by_chance:.3f}. They "
            "may be shifted by a row. If they are right, pass --allow-worse, or allow_worse=True in Python"
        )


def _held_out_from_both(old: Model, new: Model) -> Split | None:
    """Return documents of the new model's dev split, or if that has none to give, of its test split."""
    if new.training_corpus is None:
        return None
    for name in ("dev", "test"):
        if name in new.config.learned_splits:
            continue
        split = new.training_corpus.split(name)
        hashes = split.documents.hashes()
        is_fair = np.ones(len(split), bool)
        if old.trained_on is not None:
            is_fair = ~np.isin(hashes, old.trained_on)
        if old.training_corpus is not None:
            # Documents that came with the update share its mistakes, and would vouch for them.
            was_held_out = is_fair & np.isin(hashes, old.training_corpus.split(name).documents.hashes())
            if was_held_out.sum() > 1:
                is_fair = was_held_out
        rows = np.flatnonzero(is_fair)
        if len(rows) > 1:
            return split.take(rows[np.argsort(hashes[rows], kind="stable")[:_MAX_DOCUMENTS]])
    return None
