"""Finding the rows whose labels are most likely wrong, and the labels that may be one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import EnvConfig, TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Documents, RowNumber, Split
from htc_gym.encoders.registry import encoder_class
from htc_gym.envs.task import Task
from htc_gym.review.confusion import confused_pairs
from htc_gym.review.doubt import doubt_log_odds, settle_copies
from htc_gym.review.likeness import copy_keys, unit_vectors
from htc_gym.review.suggestions import suggest_labels
from htc_gym.taxonomy import Taxonomy, marked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_FEW_DOCUMENTS = 50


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
        InputError: If fewer than two different documents have labels, or the encoder gives no chances of labels.
    """
    labelled = Split.join([corpus.split(name) for name in SPLITS])
    return audit_probabilities(
        labelled, held_out_probabilities(labelled, corpus.taxonomy, config), corpus.taxonomy, seed
    )


def for_audit(config: TrainConfig) -> TrainConfig:
    """Return the settings of a training run, with the evidence in place of an encoder that gives no chances."""
    if encoder_class(config.encoder).gives_shortlists:
        return config
    is_named = "encoder" in config.model_fields_set  # Options that came with another encoder do not fit this one.
    return config.model_copy(update={"encoder": "evidence"} | ({"encoder_options": {}} if is_named else {}))


def held_out_probabilities(labelled: Split, taxonomy: Taxonomy, config: EnvConfig) -> sparse.csr_array:
    """Return `(N, L)` chances, each row made without that document's labels or those of its copies."""
    if not encoder_class(config.encoder).gives_shortlists:
        raise InputError(f"an audit needs the encoder `evidence` or `evidence:MODEL`, and not {config.encoder}")
    distinct = len(np.unique(copy_keys(labelled.documents)))
    if distinct < 2 or not labelled.gold.nnz:
        raise InputError("an audit judges each document by the others, so at least two different ones need labels")
    if distinct < _FEW_DOCUMENTS:
        log.warning("With only %d different documents, the audit has little to go on", distinct)
    log.info("Weighing the evidence for %s labelled documents", f"{len(labelled):,}")
    nothing = labelled.take(np.arange(0))
    return sparse.csr_array(Task(config, Corpus(taxonomy, labelled, nothing, nothing)).features("train"))


def audit_probabilities(labelled: Split, probabilities: sparse.csr_array, taxonomy: Taxonomy, seed: int = 0) -> Audit:
    """Audit N documents, given their `held_out_chances`."""
    documents, gold = labelled.documents, taxonomy.close(labelled.gold)
    probabilities = probabilities.sorted_indices()
    _, distinct, copy_of = np.unique(copy_keys(documents), return_index=True, return_inverse=True)
    log_odds = doubt_log_odds(probabilities, gold, unit_vectors(documents.take(distinct)), copy_of, taxonomy, seed)
    doubt, better_copy = settle_copies(log_odds, gold, copy_of)
    suggested = suggest_labels(probabilities, gold, taxonomy)

    def ids_in(labels: sparse.csr_array, row: int) -> list[str]:
        return [taxonomy.labels[label] for label in marked(labels, row)]

    order = np.lexsort((-log_odds, -doubt))
    suspects = [
        {
            "id": str(documents.ids[row]),
            "labels": ids_in(gold, row),
            "suggested": ids_in(suggested, row) if better_copy[row] < 0 else ids_in(gold, better_copy[row]),
            "doubt": round(float(doubt[row]), 6),
        }
        for row in order
    ]
    return Audit(suspects, confused_pairs(probabilities[distinct], gold[distinct], taxonomy), documents.take(order))


def with_distinct_ids(corpus: Corpus, files: dict[str, str]) -> Corpus:
    """Put the file's name before each id of dev or test that is a row's number or is used twice, as in `test.csv:17`.

    Args:
        files: The name of the file of each split that has its own. The others were cut from the training file.
    """
    splits = {}
    for name in files.keys() - {"train"}:
        split = corpus.split(name)
        elsewhere = {one for other in SPLITS if other != name for one in corpus.split(other).documents.ids}
        ids = [
            f"{files[name]}:{one}" if isinstance(one, RowNumber) or one in elsewhere else one
            for one in split.documents.ids
        ]
        splits[name] = Split(replace(split.documents, ids=ids), split.gold)
    return replace(corpus, **splits)  # type: ignore[arg-type]
