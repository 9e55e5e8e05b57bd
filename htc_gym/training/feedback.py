"""Turning feedback into corrections to remember and into labels to learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.io.detect.separators import survey
from htc_gym.io.detect.verdict_column import holds_answers
from htc_gym.io.documents.answers import read_answers
from htc_gym.io.documents.in_memory import rows_from
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import LABEL_SPELLING, ReadOptions
from htc_gym.io.text import line_error
from htc_gym.model.corrections import Corrections
from htc_gym.model.model import Model
from htc_gym.model.thresholds import DEV_SHARE, FEWEST_LABELLED_FOR_DEV, MOST_NEW_FOR_DEV
from htc_gym.taxonomy import Label, Taxonomy, UnknownLabel, indicator, marked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log


# JOINED What a person has said about documents: all their labels, or single yes/no answers.
@dataclass(frozen=True)
class Feedback:
    """N documents, each with its labels, with answers, with both, or with neither if it is not labelled yet.

    Attributes:
        labels: All of a document's labels, as ids, names or paths, or None if they are not given.
        answers: For each document, whether single labels apply. None is "don't know". It may be left empty.
    """

    documents: Documents
    labels: Sequence[Sequence[Label] | None]
    answers: Sequence[Mapping[str, bool | None]] = field(default_factory=list)


def feedback_in_file(path: Path, options: ReadOptions, model: Model, taxonomy: Taxonomy | None) -> Feedback:
    """Read labelled documents, or answers, in the labels of `taxonomy` or else of the model."""
    taxonomy, config = taxonomy or model.taxonomy, model.agent.config
    stream = RowStream(path, options, True, model.text_columns, True, taxonomy, config.reading(), may_lack_labels=True)
    table = stream.first_table()
    if table is None or options.label_column or options.verdict_column is not None or not holds_answers(table):
        kept = {key: getattr(options, key) or getattr(config, key) for key in LABEL_SPELLING}
        return _of_rows(stream.first_batch, options.model_copy(update=kept), taxonomy)
    documents, answers, lines = read_answers(table, stream.request)
    log.info("%s: reading yes/no answers about single labels", path)
    for line, given in zip(lines, answers, strict=True):
        try:
            for label in given:
                taxonomy.find(label)
        except InputError as error:
            raise line_error(path, line, error) from None
    return Feedback(documents, [None] * len(documents), answers)


def feedback_in_memory(
    X: Any, y: Any, answers: Any, model: Model, taxonomy: Taxonomy | None, levels: bool | None, columns: Sequence[str]
) -> Feedback | None:
    """Read the arguments of `HTCClassifier.update`."""
    if X is None:
        if y is not None or answers is not None:
            raise InputError("labels and answers need the documents that they are about")
        return None
    # However the run's own data was read, a blank here is not labelled yet.
    taxonomy, config = taxonomy or model.taxonomy, model.agent.config.model_copy(update={"blank_means_none": False})
    found = _of_rows(rows_from(X, y, config, taxonomy, levels, model.text_columns, columns), config, taxonomy)
    if answers is None:
        return found
    answers = [] if isinstance(answers, str | Mapping) else [{} if given is None else given for given in answers]
    if len(answers) != len(found.documents) or not all(isinstance(given, Mapping) for given in answers):
        raise InputError(f"answers must hold a dict of labels for each of the {len(found.documents)} document(s)")
    for reply in (reply for given in answers for reply in given.values()):
        check_reply(reply)
    return Feedback(found.documents, found.labels, answers)


def check_reply(reply: Any) -> None:
    if not (reply is None or (isinstance(reply, int | np.integer | np.bool) and reply in (0, 1))):
        raise InputError(f"an answer must be True, False or None, not {reply!r:.200}")


def _of_rows(rows: Rows, options: ReadOptions, taxonomy: Taxonomy) -> Feedback:
    """A taxonomy that was derived from labels may gain new ones. Any other must hold them all."""
    rows = rows.split_label_cells(survey([[rows]], options, taxonomy)[0])
    blank, skipped = set(rows.unlabelled()), set()
    for row, labels in enumerate(rows.labels):
        try:
            for label in labels if options.skip_unknown_labels or not taxonomy.derived else []:
                taxonomy.find(label)
        except InputError as error:
            if not (isinstance(error, UnknownLabel) and options.skip_unknown_labels):
                raise line_error(rows.path, rows.lines[row], error) from None
            skipped.add(row)
    if skipped:
        log.warning("%s: skipped %d row(s) with a label outside the taxonomy", rows.path, len(skipped))
    blank |= skipped
    return Feedback(rows.documents, [None if row in blank else one for row, one in enumerate(rows.labels)])


class MergedFeedback(NamedTuple):
    """M distinct documents that someone has labelled or answered about, and the rest of the feedback's documents."""

    split: Split  # With only answers, a document's gold is partly the model's own guess
    corrections: Corrections  # Of the same documents, in the same order
    unlabelled: Documents


@dataclass
class _Said:
    """All that is known of one document. `yes` is closed over ancestors."""

    yes: set[int] = field(default_factory=set)
    no: set[int] = field(default_factory=set)
    complete: bool = False

    def answer(self, label: int, reply: bool, taxonomy: Taxonomy) -> None:
        """A later answer overrules whatever it contradicts."""
        if reply:
            above = _lineage(taxonomy, label)
            self.complete &= label in self.yes
            self.yes, self.no = self.yes | above, self.no - above
        else:
            self.complete &= label not in self.yes
            self.yes = {other for other in self.yes if label not in _lineage(taxonomy, other)}
            self.no.add(label)


def learn(feedback: Feedback, taxonomy: Taxonomy, earlier: Corrections) -> MergedFeedback:
    """Gather what is said of each document, with what was said before. Its gold holds only what is confirmed."""
    hashes, said, rows = feedback.documents.hashes().tolist(), dict[int, _Said](), {}
    before, conflicts = dict(zip(*earlier.find(feedback.documents), strict=True)), []
    is_missing = _are_missing(feedback.documents)
    for row, (key, labels) in enumerate(zip(hashes, feedback.labels, strict=True)):
        if is_missing[row]:
            continue
        given = feedback.answers[row] if feedback.answers else {}
        replies = {taxonomy.find(label): reply for label, reply in given.items()}
        answers = [(label, bool(reply)) for label, reply in replies.items() if reply is not None]
        if labels is not None:
            new = _Said(set().union(*(_lineage(taxonomy, taxonomy.find(label)) for label in labels)), complete=True)
            if key in said and said[key].complete and said[key].yes != new.yes:
                conflicts.append(feedback.documents.ids[row])
            said[key] = new
        elif answers and key not in said:
            said[key] = _remembered(earlier, before[row]) if row in before else _Said()
        # Within one row, a yes outweighs a no above it, as it does in a review.
        for label, reply in sorted(answers, key=lambda answer: answer[1]):
            said[key].answer(label, reply, taxonomy)
        if key in said:
            rows[key] = row
    if conflicts:
        log.warning("A text is given again with other labels, and the later ones count: %s", list_first_few(conflicts))

    keys = sorted(said)
    yes, no = (indicator([sorted(getattr(said[key], part)) for key in keys], len(taxonomy)) for part in ("yes", "no"))
    complete = np.array([said[key].complete for key in keys], bool)
    corrections = Corrections(np.array(keys, np.uint64), yes, no, complete, np.zeros(len(keys), bool))
    split = Split(feedback.documents.take([rows[key] for key in keys]), taxonomy.deepest(yes))
    unlabelled = [row for row, key in enumerate(hashes) if key not in said and not is_missing[row]]
    return MergedFeedback(split, corrections, feedback.documents.take(unlabelled))


def _are_missing(documents: Documents) -> list[bool]:
    """Rows with no text are all one document by their hash, so the label of one would go to every other."""
    if documents.vectors is not None:
        return [False] * len(documents)
    is_missing = [not text.strip() for text in documents.full_texts()]
    if any(is_missing):
        ids = list(compress(documents.ids, is_missing))
        log.warning("%d row(s) have no text, and are left out: %s", len(ids), list_first_few(ids))
    return is_missing


def with_guesses(
    lessons: MergedFeedback, taxonomy: Taxonomy, corpus: Corpus | None, model: Model, columns: sparse.csr_array
) -> MergedFeedback:
    """Complete the gold of documents that have only answers, from their earlier labels or else from the model.

    Args:
        columns: Bool `(old labels, L)`: what each of the model's labels is in the lessons' taxonomy, if it is one.
    """
    split, corrections = lessons.split, lessons.corrections
    if not len(rows := np.flatnonzero(~corrections.complete)):
        return lessons
    known = Split.join([corpus.split(name) for name in SPLITS]) if corpus else None
    places = {key: row for row, key in enumerate(known.documents.hashes().tolist())} if known else {}
    gold, no = split.gold.tolil(), corrections.no.tolil()
    for part in np.array_split(rows, -(-len(rows) // 256)):
        for row, probabilities in zip(part, model.all_scores(split.documents.take(part)) @ columns, strict=True):
            if known and (place := places.get(int(corrections.keys[row]))) is not None:
                # Its earlier labels come first, and the model only chooses among the others.
                probabilities = np.where(taxonomy.close(known.gold[[place]]).toarray()[0], 1.0, probabilities / 100)
            verdicts = corrections.verdicts(row, taxonomy)
            on_one_path = model.agent.config.paths == "one" and taxonomy.is_tree
            revised = (_on_one_path if on_one_path else _below_confirmed)(probabilities, verdicts, taxonomy)
            chosen = np.where(verdicts == 0, taxonomy.cap_by_parents(revised[None])[0] > 0.5, verdicts == 1)
            gold[[row]] = taxonomy.deepest(chosen[None])
            # Where a document has one path, a yes also denies the path that the model would have taken.
            no[row, np.flatnonzero((revised == 0) & (probabilities > 0.1) & (verdicts == 0))] = True
    return lessons._replace(split=Split(split.documents, gold.tocsr()), corrections=replace(corrections, no=no.tocsr()))


def with_lessons(
    corpus: Corpus, lessons: MergedFeedback, learned_splits: Sequence[str]
) -> tuple[Corpus, MergedFeedback, dict[str, int]]:
    """Relabel the documents that the corpus has, in whichever split, and add the others to train or dev."""
    taught, splits, found = lessons.split, {}, {}
    for name in SPLITS:
        split = corpus.split(name)
        rows, places = lessons.corrections.find(split.documents)
        sources = np.arange(len(split))
        sources[rows], found[name] = len(split) + places, np.isin(np.arange(len(taught)), places)
        splits[name] = Split(split.documents, sparse.vstack([split.gold, taught.gold], format="csr")[sources])
    is_new = ~(found["train"] | found["dev"] | found["test"])
    held_out = ~is_new & ~np.any([found[name] for name in learned_splits], axis=0)
    to_dev = np.zeros(len(taught), bool)
    if "dev" not in learned_splits:
        # The lessons are in the order of their hashes, which is a random one. A guess is no gold to be scored against.
        eligible = np.flatnonzero(is_new & lessons.corrections.complete)
        to_dev[eligible[: _dev_quota(corpus, int(is_new.sum()))]] = True
    for name, is_added in (("train", is_new & ~to_dev), ("dev", to_dev)):
        if is_added.any():
            splits[name] = Split.join([splits[name], taught.take(np.flatnonzero(is_added))])
    pool = None
    if parts := [part for part in (corpus.unlabelled_documents, lessons.unlabelled) if part]:
        unlabelled = Documents.join(parts)
        keys, first = np.unique(unlabelled.hashes(), return_index=True)
        pool = unlabelled.take(np.sort(first[~np.isin(keys, lessons.corrections.keys)])) or None
    held_out |= to_dev
    counts = {"new": is_new & ~to_dev, "relabelled": ~is_new & ~held_out, "held_out": held_out}
    return (
        replace(corpus, train=splits["train"], dev=splits["dev"], test=splits["test"], unlabelled_documents=pool),
        lessons._replace(corrections=replace(lessons.corrections, held_out=held_out)),
        {key: int(rows.sum()) for key, rows in counts.items()},
    )


def _dev_quota(corpus: Corpus, new: int) -> int:
    """Return how many of the new documents dev needs. It takes none that was learned, so no update unlearns any."""
    labelled = len(corpus.train) + len(corpus.dev) + new
    if labelled < FEWEST_LABELLED_FOR_DEV:
        return 0
    missing = round(DEV_SHARE * labelled) - len(corpus.dev)
    return max(0, min(missing, int(MOST_NEW_FOR_DEV * new)))


def _on_one_path(probabilities: np.ndarray, verdicts: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return the `(L,)` chances, given that the document ends at one label that agrees with the verdicts."""
    ends_here = (probabilities - taxonomy.children[:-1] @ probabilities).clip(min=0) + 1e-9
    agrees = (verdicts != -1) & (taxonomy.lineage @ (verdicts == 1).astype(int) == (verdicts == 1).sum())
    weights = ends_here * agrees
    return weights @ taxonomy.lineage / weights.sum() if weights.any() else probabilities


def _below_confirmed(probabilities: np.ndarray, verdicts: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return the `(L,)` chances given the confirmed labels above them. The ratio of two tiny chances says nothing."""
    given = taxonomy.cap_by_parents(np.where(verdicts == 1, probabilities.clip(min=0.05), 1)[None])[0]
    return np.where(verdicts == 1, 1, probabilities / given)


def _remembered(corrections: Corrections, place: int) -> _Said:
    yes, no = (set(part[[place]].indices.tolist()) for part in (corrections.yes, corrections.no))
    return _Said(yes, no, bool(corrections.complete[place]))


def _lineage(taxonomy: Taxonomy, label: int) -> set[int]:
    return set(marked(taxonomy.lineage, label))
