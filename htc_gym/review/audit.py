"""Finding the rows whose labels are most likely wrong, and the pairs of labels that may be one.

Shapes use N for documents and L for labels.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import EnvConfig, TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Documents, RowNumber, Split
from htc_gym.encoders.registry import encoder_class
from htc_gym.envs.task import Task
from htc_gym.evidence import copy_keys
from htc_gym.model.backoff import assignable_labels, end_probabilities
from htc_gym.review.doubt import doubt_log_odds, settle_copies
from htc_gym.review.shared import expected_f1, ranked, unit_vectors
from htc_gym.taxonomy import Taxonomy, indicator, marked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_FEW_DOCUMENTS = 50
# A confused pair is listed only with this many documents under each label, and this much confusion.
_MIN_PAIR_DOCUMENTS = 5
_MIN_CONFUSION = 0.5
# A label that gets far less than its share of the two is one that the evidence has not learned, and is not confused.
_MIN_LEARNED_SHARE = 0.25


@dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found in N labelled documents. `HTCClassifier.audit` makes one.

    Attributes:
        suspects: A dict for every document, the most suspect first. It has the document's `id`, its `labels` and the
            `suggested` ones, both with their ancestors, and the `doubt` that its labels are right, from 0 to 1.
        pairs: A dict for each pair of labels that may be one, the best supported first. It has their ids as `labels`,
            their `names`, their numbers of `documents`, and their `confusion`, which is 1 if nothing tells them apart.
        documents: The documents, in the order of `suspects`.

    Example:
        >>> import htc_gym
        >>> texts = [f"{words} {size}" for words in ("mud boots", "a roomy tote") for size in range(30)]
        >>> labels = ["Bags"] + ["Shoes"] * 29 + ["Bags"] * 30
        >>> worst = htc_gym.HTCClassifier().audit(texts, labels).suspects[0]
        >>> worst["id"], worst["labels"], worst["suggested"]
        ('0', ['Bags'], ['Shoes'])
    """

    suspects: list[dict[str, Any]]
    pairs: list[dict[str, Any]]
    documents: Documents

    def __repr__(self) -> str:
        return f"Audit({len(self.suspects)} documents, {len(self.pairs)} confused pairs)"


def audit_corpus(corpus: Corpus, config: EnvConfig, seed: int = 0) -> Audit:
    """Judge the labels of every labelled document in every split, each by evidence from the other documents.

    Args:
        corpus: The documents and their taxonomy.
        config: Its `encoder`, `encoder_options` and `device` say how the evidence is made.
        seed: Seeds the mistakes that the doubt is learned from.

    Raises:
        InputError: If fewer than two different documents have labels, or the encoder gives no probabilities of labels.
    """
    labelled = Split.join([corpus.split(name) for name in SPLITS])
    probabilities = held_out_probabilities(labelled, corpus.taxonomy, config)
    return audit_probabilities(labelled, probabilities, corpus.taxonomy, seed)


def for_audit(config: TrainConfig) -> TrainConfig:
    """Return the settings of a training run, with the evidence in place of an encoder that gives no probabilities."""
    if encoder_class(config.encoder).gives_shortlists:
        return config
    changes: dict[str, Any] = {"encoder": "evidence"}
    if "encoder" in config.model_fields_set:
        changes["encoder_options"] = {}  # Options that came with another encoder do not fit this one.
    return config.model_copy(update=changes)


def held_out_probabilities(labelled: Split, taxonomy: Taxonomy, config: EnvConfig) -> sparse.csr_array:
    """Return `(N, L)` probabilities, each row made without that document's labels or those of its copies."""
    if not encoder_class(config.encoder).gives_shortlists:
        raise InputError(f"an audit needs the encoder `evidence` or `evidence:MODEL`, and not {config.encoder}")
    distinct_count = len(np.unique(copy_keys(labelled.documents)))
    if distinct_count < 2 or not labelled.gold.nnz:
        raise InputError("an audit judges each document by the others, so at least two different ones need labels")
    if distinct_count < _FEW_DOCUMENTS:
        log.warning("With only %d different documents, the audit has little to go on", distinct_count)
    log.info("Weighing the evidence for %s labelled documents", f"{len(labelled):,}")
    empty = labelled.take(np.arange(0))
    task = Task(config, Corpus(taxonomy, labelled, empty, empty))
    return sparse.csr_array(task.features("train"))


def audit_probabilities(labelled: Split, probabilities: sparse.csr_array, taxonomy: Taxonomy, seed: int = 0) -> Audit:
    """Audit N documents, given their `held_out_probabilities`."""
    documents = labelled.documents
    gold = taxonomy.close(labelled.gold)
    probabilities = probabilities.sorted_indices()
    _, distinct_rows, copy_of = np.unique(copy_keys(documents), return_index=True, return_inverse=True)
    vectors = unit_vectors(documents.take(distinct_rows))
    log_odds = doubt_log_odds(probabilities, gold, vectors, copy_of, taxonomy, seed)
    doubt, better_copy = settle_copies(log_odds, gold, copy_of)
    suggestions = _suggest_labels(probabilities, gold, taxonomy)

    order = np.lexsort((-log_odds, -doubt))
    suspects = []
    for row in order:
        suggested = marked(suggestions, row)
        if better_copy[row] >= 0:
            suggested = marked(gold, better_copy[row])
        suspects.append(
            {
                "id": str(documents.ids[row]),
                "labels": [taxonomy.labels[label] for label in marked(gold, row)],
                "suggested": [taxonomy.labels[label] for label in suggested],
                "doubt": round(float(doubt[row]), 6),
            }
        )
    pairs = confused_pairs(probabilities[distinct_rows], gold[distinct_rows], taxonomy)
    return Audit(suspects, pairs, documents.take(order))


def _suggest_labels(probabilities: sparse.csr_array, gold: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return a bool `(N, L)` set of labels for each row of `probabilities`, closed over ancestors.

    The sets are like those of the closed `gold`. A path ends only at a leaf or where some document's does. A set has
    several paths, or none, only if some document has.
    """
    assignable = assignable_labels(taxonomy, [gold])
    path_counts = taxonomy.deepest(gold).sum(axis=1)
    ends = end_probabilities(probabilities, assignable, taxonomy)
    chosen = [labels[:1].tolist() for labels, _ in ranked(ends)]

    if path_counts.max() > 1:
        for row, (labels, values) in enumerate(ranked(probabilities)):
            best_prefix = labels[: expected_f1(values).argmax() + 1]
            if assignable[best_prefix].any():
                chosen[row] = best_prefix[assignable[best_prefix]].tolist()
    if path_counts.min() == 0:
        best_probabilities = probabilities.max(axis=1).toarray().ravel()
        for row in np.flatnonzero(best_probabilities < 0.5).tolist():
            chosen[row] = []
    return taxonomy.close(indicator(chosen, len(taxonomy)))


def confused_pairs(probabilities: sparse.csr_array, gold: sparse.csr_array, taxonomy: Taxonomy) -> list[dict[str, Any]]:
    """List the pairs of labels that held-out `(N, L)` probabilities do not tell apart, the best supported first.

    Take the documents that are filed under one of two labels and do not have the other. `confusion` is their
    probability of the other label, over their probability of their own, as a geometric mean of both directions.
    If one label were dealt out at random under two names, that would be 1, however uneven the two shares.
    """
    filed = taxonomy.deepest(gold).astype(np.float32)
    closed = gold.astype(np.float32)
    # Entry (a, b) sums the probability of b over the documents that are filed under a and do not have b.
    crossed = (filed.T @ (probabilities - probabilities * closed)).tocsr()
    first, second = sparse.coo_array(sparse.triu(crossed * crossed.T, 1)).coords
    if not len(first):
        return []

    # The arrays from here on are (2, pairs), with a row for each direction.
    own_labels = np.stack([first, second])
    other_labels = np.stack([second, first])

    def at_pairs(matrix: sparse.csr_array) -> np.ndarray:
        return matrix[own_labels.ravel(), other_labels.ravel()].reshape(2, -1)

    def sum_without_other(values: sparse.csr_array) -> np.ndarray:
        """Sum the own label's column of `(N, L)` values over the documents that do not have the other label."""
        return values.sum(axis=0)[own_labels] - at_pairs((values.T @ closed).tocsr())

    documents = sum_without_other(filed)
    own_mass = sum_without_other(filed * probabilities).clip(min=1e-6)
    other_mass = at_pairs(crossed)
    gets_its_share = other_mass * documents.sum(axis=0) >= _MIN_LEARNED_SHARE * documents.prod(axis=0)

    confusion = np.sqrt((other_mass / own_mass).prod(axis=0)).clip(max=1)
    smaller_size = documents.min(axis=0)
    is_confused = (confusion >= _MIN_CONFUSION) & (smaller_size >= _MIN_PAIR_DOCUMENTS) & gets_its_share.all(axis=0)
    pairs = np.flatnonzero(is_confused)
    support = confusion * smaller_size / (smaller_size + 4 * _MIN_PAIR_DOCUMENTS)
    return [
        {
            "labels": [taxonomy.labels[label] for label in own_labels[:, pair]],
            "names": [taxonomy.names[label] for label in own_labels[:, pair]],
            "documents": documents[:, pair].astype(int).tolist(),
            "confusion": round(float(confusion[pair]), 2),
        }
        for pair in pairs[np.argsort(-support[pairs], kind="stable")]
    ]


def with_distinct_ids(corpus: Corpus, files: dict[str, str]) -> Corpus:
    """Put the file's name before each id of dev or test that is a row's number or is used twice, as in `test.csv:17`.

    Args:
        files: The name of the file of each split that has its own. The others were cut from the training file.
    """
    splits = {}
    for name in files.keys() - {"train"}:
        split = corpus.split(name)
        other_ids: set[str] = set()
        for other in SPLITS:
            if other != name:
                other_ids.update(corpus.split(other).documents.ids)
        ids = list(split.documents.ids)
        for row, document_id in enumerate(ids):
            if isinstance(document_id, RowNumber) or document_id in other_ids:
                ids[row] = f"{files[name]}:{document_id}"
        splits[name] = Split(replace(split.documents, ids=ids), split.gold)
    return replace(corpus, **splits)  # type: ignore[arg-type]
