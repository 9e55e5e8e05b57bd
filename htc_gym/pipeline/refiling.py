"""Carrying a run's documents and corrections over to a taxonomy that has changed."""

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


def refile(corpus: Corpus, changes: LabelChanges, examples: Split | None, config: TrainConfig) -> Corpus:
    """Return the corpus in the new labels. A document that has lost all its labels is unlabelled again.

    A split label's training documents are shared out by a guess, which `examples` in the new labels improve. A guess is
    no gold to be scored against, so that label's dev and test documents become unlabelled.
    """
    certain, splits, unlabelled = changes.certain(), {}, [corpus.unlabelled_documents]
    for name in SPLITS:
        split = corpus.split(name)
        filed = changes.old.deepest(split.gold)
        gold, unsure = filed @ certain, np.zeros(len(split), bool)
        for label, parts in changes.splits().items():
            rows = filed[:, [label]].nonzero()[0]
            if name != "train":
                unsure[rows] = True
            elif len(rows):
                guesses = _guess(split.documents.take(rows), parts, changes.new, examples, config)
                gold = gold + sparse.csr_array((np.ones(len(rows), bool), (rows, guesses)), gold.shape)
                shares = ", ".join(f"{(guesses == part).sum()} to {changes.new.names[part]!r}" for part in parts)
                log.info("Shared out the documents of %r by a guess: %s", changes.old.names[label], shares)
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


def _guess(
    documents: Documents, parts: list[int], taxonomy: Taxonomy, examples: Split | None, config: TrainConfig
) -> np.ndarray:
    """Choose one of `parts` for each document, with evidence that knows only those labels."""
    among = taxonomy.with_edges([(None, taxonomy.labels[part]) for part in parts])
    known = Corpus.of_taxonomy(among).train
    if examples is not None:
        gold = taxonomy.close(examples.gold)[:, parts]
        known = Split(examples.documents, gold).take(np.flatnonzero(gold.sum(axis=1)))
    chances = np.zeros((len(documents), len(parts)))
    if len(known) or documents.kind == "texts":
        options = config.encoder_options if config.encoder.partition(":")[0] == "evidence" else {}
        encoder = EvidenceEncoder(among, options | {"shortlist": len(parts)}, config.device)
        encoder.unlabelled = documents
        encoder.fit(known)
        chances = sparse.csr_array(encoder.transform(documents)).toarray()
    # Documents that give no hint are shared out evenly, which teaches the model just that doubt.
    turns = (np.arange(len(documents))[:, None] + np.arange(len(parts))) % len(parts) == 0
    return np.array(parts)[(chances + 1e-3 * turns).argmax(1)]
