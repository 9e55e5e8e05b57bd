"""Turning feedback into entries of the record and labels to learn from, and adding those to a corpus."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.model.model import Model
from htc_gym.model.promises import DEV_SHARE, MAX_NEW_SHARE_FOR_DEV, MIN_LABELLED_FOR_DEV
from htc_gym.model.record import LabelRecord, Origin
from htc_gym.sparse.rows import with_rows
from htc_gym.taxonomy import Label, Taxonomy, find_all, indicator, marked
from htc_gym.training.feedback import Feedback
from htc_gym.utils.progress import list_first_few, log

_GUESSED_AT_ONCE = 256


class MergedFeedback(NamedTuple):
    """M distinct documents that someone has labelled or answered about, and the rest of the feedback's documents."""

    split: Split  # With only answers, a document's gold is partly the model's own guess
    record: LabelRecord  # Of the same documents, in the same order
    unlabelled: Documents


class SplitCounts(NamedTuple):
    """Where the documents of some feedback went."""

    new: int  # Added to train
    relabelled: int  # Learned before, with other labels
    held_out: int  # In dev or test


@dataclass
class _KnownLabels:
    """All that is known of one document. `yes` is closed over ancestors."""

    yes: set[int] = field(default_factory=set)
    no: set[int] = field(default_factory=set)
    complete: bool = False

    @classmethod
    def from_labels(cls, labels: Sequence[Label], taxonomy: Taxonomy) -> Self:
        known = cls(complete=True)
        for label in labels:
            for position in find_all(taxonomy, label):
                known.yes |= _lineage(taxonomy, position)
        return known

    @classmethod
    def from_record(cls, record: LabelRecord, position: int) -> Self:
        yes = set(marked(record.yes, position))
        no = set(marked(record.no, position))
        return cls(yes, no, bool(record.complete[position]))

    def answer(self, label: int, applies: bool, taxonomy: Taxonomy) -> None:
        """A later answer overrules whatever it contradicts."""
        if applies:
            lineage = _lineage(taxonomy, label)
            self.complete &= label in self.yes
            self.yes |= lineage
            self.no -= lineage
        else:
            self.complete &= label not in self.yes
            self.yes = {other for other in self.yes if label not in _lineage(taxonomy, other)}
            self.no.add(label)


def merge_feedback(feedback: Feedback, taxonomy: Taxonomy, earlier: LabelRecord) -> MergedFeedback:
    """Gather what is said of each document, with what was said before. Its gold holds only what is confirmed."""
    hashes = feedback.documents.hashes().tolist()
    earlier_rows, earlier_positions = earlier.find(feedback.documents)
    earlier_by_row = dict(zip(earlier_rows, earlier_positions, strict=True))
    is_missing = _are_missing(feedback.documents)

    known: dict[int, _KnownLabels] = {}  # By a document's hash
    last_rows = {}
    conflicts = []
    for row, (key, labels) in enumerate(zip(hashes, feedback.labels, strict=True)):
        if is_missing[row]:
            continue
        answers = _answers_in_row(feedback, row, taxonomy)
        if labels is not None:
            new = _KnownLabels.from_labels(labels, taxonomy)
            if key in known and known[key].complete and known[key].yes != new.yes:
                conflicts.append(feedback.documents.ids[row])
            known[key] = new
        elif answers and key not in known:
            known[key] = _KnownLabels()
            if row in earlier_by_row:
                known[key] = _KnownLabels.from_record(earlier, earlier_by_row[row])
        for label, applies in answers:
            known[key].answer(label, applies, taxonomy)
        last_rows[key] = row
    if conflicts:
        log.warning("A text is given again with other labels, and the later ones count: %s", list_first_few(conflicts))

    keys = sorted(known)
    record = LabelRecord.of(
        keys=np.array(keys, np.uint64),
        yes=indicator([sorted(known[key].yes) for key in keys], len(taxonomy)),
        no=indicator([sorted(known[key].no) for key in keys], len(taxonomy)),
        complete=np.array([known[key].complete for key in keys], bool),
        names=feedback.by,
        times=int(time.time()),
    )
    split = Split(feedback.documents.take([last_rows[key] for key in keys]), taxonomy.deepest(record.yes))
    unlabelled = [row for row, key in enumerate(hashes) if key not in known and not is_missing[row]]
    return MergedFeedback(split, record, feedback.documents.take(unlabelled))


def _answers_in_row(feedback: Feedback, row: int, taxonomy: Taxonomy) -> list[tuple[int, bool]]:
    """Return each label with whether it applies. The yeses come last, since one outweighs a no above it."""
    if not feedback.answers:
        return []
    replies: dict[int, bool | None] = {}
    for label, reply in feedback.answers[row].items():
        # That a label below the run's `level` does not apply says nothing about its ancestors.
        if reply or not taxonomy.standing_for(label):
            replies |= dict.fromkeys(find_all(taxonomy, label), reply)
    answers = [(label, bool(reply)) for label, reply in replies.items() if reply is not None]
    return sorted(answers, key=lambda answer: answer[1])


def _are_missing(documents: Documents) -> list[bool]:
    """Rows with no text are all one document by their hash, so the label of one would go to every other."""
    if documents.vectors is not None:
        return [False] * len(documents)
    is_missing = [not text.strip() for text in documents.full_texts()]
    if any(is_missing):
        ids = list(compress(documents.ids, is_missing))
        log.warning("%d row(s) have no text, and are left out: %s", len(ids), list_first_few(ids))
    return is_missing


def _lineage(taxonomy: Taxonomy, label: int) -> set[int]:
    return set(marked(taxonomy.lineage, label))


def with_guesses(
    feedback: MergedFeedback, taxonomy: Taxonomy, corpus: Corpus | None, model: Model, old_to_new: sparse.csr_array
) -> MergedFeedback:
    """Complete the gold of documents that have only answers, from their earlier labels or else from the model.

    Args:
        old_to_new: Bool `(old labels, L)`: what each of the model's labels is in `taxonomy`, if it is one.
    """
    documents = feedback.split.documents
    record = feedback.record
    rows = np.flatnonzero(~record.complete)
    if not len(rows):
        return feedback
    earlier_gold = _earlier_gold(corpus, record.keys[rows])
    has_one_path = model.config.paths == "one" and taxonomy.is_tree
    condition_on = _given_one_path if has_one_path else _given_confirmed

    gold = feedback.split.gold.tolil()
    no = record.no.tolil()
    for batch in np.array_split(rows, math.ceil(len(rows) / _GUESSED_AT_ONCE)):
        scores = model.all_scores(documents.take(batch)) @ old_to_new
        for row, prior in zip(batch, scores, strict=True):
            key = int(record.keys[row])
            if key in earlier_gold:
                # Its earlier labels come first, and the model only chooses among the others.
                prior = np.where(taxonomy.close(earlier_gold[key]).toarray()[0], 1.0, prior / 100)
            verdicts = record.verdicts(row, taxonomy)
            posterior = condition_on(prior, verdicts, taxonomy)
            is_likely = taxonomy.cap_by_parents(posterior[None])[0] > 0.5
            chosen = np.where(verdicts == 0, is_likely, verdicts == 1)
            gold[[row]] = taxonomy.deepest(chosen[None])
            # Where a document has one path, a yes also denies the path that the model would have taken.
            no[row, np.flatnonzero((posterior == 0) & (prior > 0.1) & (verdicts == 0))] = True
    return MergedFeedback(Split(documents, gold.tocsr()), replace(record, no=no.tocsr()), feedback.unlabelled)


def _earlier_gold(corpus: Corpus | None, keys: np.ndarray) -> dict[int, sparse.csr_array]:
    """Return the bool `(1, L)` labels of each of these documents that the corpus has, by its hash."""
    if corpus is None:
        return {}
    labelled = Split.join([corpus.split(name) for name in SPLITS])
    hashes = labelled.documents.hashes()
    return {int(hashes[row]): labelled.gold[[row]] for row in np.flatnonzero(np.isin(hashes, keys))}


def _given_one_path(probabilities: np.ndarray, verdicts: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return the `(L,)` probabilities, given that the document ends at one label that agrees with the verdicts."""
    ends_here = (probabilities - taxonomy.children[:-1] @ probabilities).clip(min=0) + 1e-9
    is_confirmed = verdicts == 1
    is_below_all_confirmed = taxonomy.lineage @ is_confirmed.astype(int) == is_confirmed.sum()
    weights = ends_here * ((verdicts != -1) & is_below_all_confirmed)
    if not weights.any():
        return probabilities
    return weights @ taxonomy.lineage / weights.sum()


def _given_confirmed(probabilities: np.ndarray, verdicts: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return the `(L,)` probabilities, given the confirmed labels above each."""
    # The ratio of two tiny probabilities says nothing, hence the floor.
    of_confirmed = np.where(verdicts == 1, probabilities.clip(min=0.05), 1)
    of_condition = taxonomy.cap_by_parents(of_confirmed[None])[0]
    return np.where(verdicts == 1, 1, probabilities / of_condition)


def add_to_corpus(
    corpus: Corpus, feedback: MergedFeedback, learned_splits: Sequence[str], cross_validates: bool
) -> tuple[Corpus, MergedFeedback, SplitCounts]:
    """Relabel the documents that the corpus has, in whichever split, and add the others to train or dev.

    Args:
        cross_validates: Whether the model can learn from the random rows, and still be scored on them.

    Returns:
        The new corpus, the feedback with its held-out documents marked, and the counts.
    """
    count = len(feedback.split)
    splits = {}
    is_new = np.ones(count, bool)
    was_learned = np.zeros(count, bool)
    for name in SPLITS:
        split = corpus.split(name)
        rows, positions = feedback.record.find(split.documents)
        splits[name] = Split(split.documents, with_rows(split.gold, rows, feedback.split.gold[positions]))
        is_new[positions] = False
        if name in learned_splits:
            was_learned[positions] = True

    to_dev = np.zeros(count, bool)
    if "dev" not in learned_splits:
        # The feedback is in the order of its hashes, which is a random one. A guess is no gold to be scored against.
        is_eligible = is_new & feedback.record.complete
        fair_rows = np.flatnonzero(is_eligible & (feedback.record.origins == Origin.FAIR_BATCH))
        to_dev[fair_rows[: _dev_quota(corpus, int(is_new.sum()))]] = True
        if not cross_validates:
            to_dev |= is_eligible & (feedback.record.origins == Origin.RANDOM)
    to_train = is_new & ~to_dev
    for name, is_added in (("train", to_train), ("dev", to_dev)):
        if is_added.any():
            splits[name] = Split.join([splits[name], feedback.split.take(np.flatnonzero(is_added))])

    held_out = ~to_train & ~was_learned
    unlabelled = _still_unlabelled(corpus, feedback)
    return (
        replace(corpus, train=splits["train"], dev=splits["dev"], test=splits["test"], unlabelled_documents=unlabelled),
        feedback._replace(record=replace(feedback.record, held_out=held_out)),
        SplitCounts(int(to_train.sum()), int(was_learned.sum()), int(held_out.sum())),
    )


def _dev_quota(corpus: Corpus, new: int) -> int:
    """Return how many of the new documents dev needs. It takes none that was learned, so no update unlearns any."""
    labelled = len(corpus.train) + len(corpus.dev) + new
    if labelled < MIN_LABELLED_FOR_DEV:
        return 0
    missing = round(DEV_SHARE * labelled) - len(corpus.dev)
    return max(0, min(missing, int(MAX_NEW_SHARE_FOR_DEV * new)))


def _still_unlabelled(corpus: Corpus, feedback: MergedFeedback) -> Documents | None:
    """Return the distinct unlabelled documents of both, apart from those that the feedback labels."""
    parts = [part for part in (corpus.unlabelled_documents, feedback.unlabelled) if part]
    if not parts:
        return None
    documents = Documents.join(parts)
    keys, first_rows = np.unique(documents.hashes(), return_index=True)
    rows = np.sort(first_rows[~np.isin(keys, feedback.record.keys)])
    return documents.take(rows) if len(rows) else None
