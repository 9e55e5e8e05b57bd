"""Carrying a run's documents and corrections over to a taxonomy that has changed."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.encoders.evidence.encoder import EvidenceEncoder
from htc_gym.pipeline.corrections import Corrections
from htc_gym.pipeline.label_changes import LabelChanges
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.utils.progress import log

# A part stays open for a document unless another is over four times as likely.
_LEAST_SHARE_OF_BEST = 0.25
_MOST_COPIES = 8


def refile(corpus: Corpus, changes: LabelChanges, examples: Split | None, config: TrainConfig) -> Corpus:
    """Return the corpus in the new labels. A document that has lost all its labels is unlabelled again.

    A split label's training documents are shared out by a guess, which `examples` in the new labels improve. Where the
    guess leaves several parts open, the document is repeated with each, which teaches the model just that doubt. A
    guess is no gold to be scored against, so that label's dev and test documents become unlabelled.
    """
    certain, splits, unlabelled = changes.certain(), {}, [corpus.unlabelled_documents]
    for name in SPLITS:
        split = corpus.split(name)
        filed = changes.old.deepest(split.gold)
        gold, unsure = filed @ certain, np.zeros(len(split), bool)
        open_parts: dict[int, list[np.ndarray]] = defaultdict(list)  # By row, the choices for each split label
        for label, parts in changes.splits().items():
            rows = filed[:, [label]].nonzero()[0]
            if name != "train":
                unsure[rows] = True
            elif len(rows):
                possible = _possible_parts(split.documents.take(rows), parts, changes.new, examples, config)
                _report_guess(changes.old.names[label], [changes.new.names[part] for part in parts], possible)
                for row, is_possible in zip(rows.tolist(), possible, strict=True):
                    open_parts[row].append(np.array(parts)[is_possible])
        if open_parts:
            sources, guesses = _copies_for(open_parts, len(split), len(changes.new))
            split, filed, unsure = split.take(sources), filed[sources], unsure[sources]
            gold = gold[sources] + guesses
        lost = unsure | ((gold.sum(axis=1) == 0) & (filed.sum(axis=1) > 0))
        if lost.any():
            log.warning("%d %s document(s) have no sure label now, and are kept as unlabelled", lost.sum(), name)
            unlabelled.append(split.documents.take(np.flatnonzero(lost)))
        splits[name] = Split(split.documents, changes.new.deepest(gold)).take(np.flatnonzero(~lost))
    kept = [part for part in unlabelled if part]
    train, dev, test = splits.values()
    return Corpus(changes.new, train, dev, test, corpus.text_columns, Documents.join(kept) if kept else None)


def refile_corrections(corrections: Corrections, changes: LabelChanges) -> Corrections:
    """Return the corrections in the new labels, as far as they still hold."""
    if not len(corrections):
        return corrections
    old, new, filed = changes.old, changes.new, changes.old.deepest(corrections.yes)
    yes = new.close(filed @ changes.certain())
    # A no still holds for a new label only if all the old labels that now lie under it were denied.
    successors = indicator(changes.successors, len(new))
    gathers = new.close(successors).astype(np.int32)
    denied = (corrections.no @ old.lineage.T).astype(np.int32) @ gathers
    denied.data = denied.data == gathers.sum(axis=0)[denied.indices]
    no = sparse.csr_array(denied.astype(bool).multiply(corrections.no @ successors) > yes)
    is_unsure = filed @ np.array([len(found) > 1 for found in changes.successors])
    is_lost = (yes.sum(axis=1) == 0) & (filed.sum(axis=1) > 0)
    return replace(corrections, yes=yes, no=no, complete=corrections.complete & ~is_unsure & ~is_lost)


def _copies_for(open_parts: dict[int, list[np.ndarray]], count: int, width: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the rows, each as often as it has choices, and the bool `(copies, L)` parts that the copies get."""
    sources = []
    guesses = []
    for row in range(count):
        choices = open_parts.get(row, [])
        for copy in range(min(max(map(len, choices), default=1), _MOST_COPIES)):
            sources.append(row)
            guesses.append(sorted({int(parts[(row + copy) % len(parts)]) for parts in choices}))
    return np.array(sources), indicator(guesses, width)


def _report_guess(label: str, parts: list[str], possible: np.ndarray) -> None:
    is_decided = possible.sum(1) == 1
    shares = ", ".join(f"{count} to {name!r}" for name, count in zip(parts, possible[is_decided].sum(0), strict=True))
    log.info("Shared out the documents of %r by a guess: %s, and %d undecided", label, shares, (~is_decided).sum())


def _possible_parts(
    documents: Documents, parts: list[int], taxonomy: Taxonomy, examples: Split | None, config: TrainConfig
) -> np.ndarray:
    """Return bool `(N, parts)`: those that each document may have, by evidence that knows only these labels."""
    among = taxonomy.with_edges([(None, taxonomy.labels[part]) for part in parts])
    known = Corpus.of_taxonomy(among).train
    if examples is not None:
        gold = taxonomy.close(examples.gold)[:, parts]
        known = Split(examples.documents, gold).take(np.flatnonzero(gold.sum(axis=1)))
    chances = np.zeros((len(documents), len(parts)))
    if len(known) or documents.kind == "texts":
        options = config.encoder_options if config.encoder.partition(":")[0] == "evidence" else {}
        encoder = EvidenceEncoder(among, options | {"shortlist": len(parts)}, config.device)
        encoder.token_rules = config.token_rules
        encoder.unlabelled = documents
        encoder.fit(known)
        chances = sparse.csr_array(encoder.transform(documents)).toarray()
    return chances >= _LEAST_SHARE_OF_BEST * chances.max(1, keepdims=True)
