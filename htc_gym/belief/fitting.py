"""Learning the belief from held-out evidence, by simulating reviews of the training documents."""

import hashlib
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from htc_gym.belief.belief import Belief
from htc_gym.belief.focus import Focus, imply, unlisted_rates
from htc_gym.config.settings import ErrorRates
from htc_gym.corpus import matrix_digest
from htc_gym.encoders.cache import cached
from htc_gym.evidence import label_facts
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import chunks
from htc_gym.utils.devices import seeded
from htc_gym.utils.progress import track

# The size of a shortlist, where there is no training document to show it.
_DEFAULT_SHORTLIST_SIZE = 24
# With fewer documents a network would learn only noise, so the belief is what the hierarchy's logic implies.
_MIN_DOCUMENTS = 100

# Each document is reviewed up to `_EPOCHS` times, within a total that bounds the time whatever the corpus.
_EPOCHS = 12
_MAX_REVIEWS = 70_000
# A small corpus gets smaller batches, so that it still has about this many optimizer steps.
_MIN_STEPS = 300
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 64
_LEARNING_RATE = 8e-3
_WEIGHT_DECAY = 0.05

# A simulated reviewer is asked in rounds of this many questions.
_ROUND_SIZES = (2, 3, 4, 21)
# Most reviews end within this many answers. The share below may go on to the end of the last round.
_USUAL_MAX_ANSWERS = 12
_LONG_REVIEW_SHARE = 0.06


class _Examples(NamedTuple):
    """Unfinished reviews of N documents, from which the network learns."""

    focus: Focus
    answers: Tensor  # int8 (N, K)
    gold: Tensor  # bool (N, K)


def fit_belief(
    taxonomy: Taxonomy, evidence: sparse.csr_array, gold: sparse.csr_array, error_rates: ErrorRates, device: str
) -> Belief:
    """Return a belief for a reviewer who errs at these rates. It is kept in the cache.

    Args:
        evidence: `(N, L)` shortlists, each made without its own document's labels.
        gold: Bool `(N, L)`, closed over ancestors.
    """
    key = [_source_digest(), taxonomy.edges, matrix_digest(evidence).hex(), matrix_digest(gold).hex(), error_rates]
    state = cached("Belief", key, partial(_fit, taxonomy, evidence, gold, error_rates, device))
    return Belief(taxonomy, state, device)


def _source_digest() -> str:
    """Return a hash of this package's source, so that no version reads a belief that another has cached."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _fit(
    taxonomy: Taxonomy, evidence: sparse.csr_array, gold: sparse.csr_array, error_rates: ErrorRates, device: str
) -> State:
    n_documents = gold.shape[0]
    trains_network = n_documents >= _MIN_DOCUMENTS
    shortlist_size = int(evidence.indptr[1]) if n_documents else _DEFAULT_SHORTLIST_SIZE
    state = {
        "rates": unlisted_rates(taxonomy, evidence, gold),
        "frequency": gold.sum(axis=0),
        "error_rates": list(error_rates),
        "shortlist": shortlist_size,
        # A network learns that labels exclude each other. Without one, the logic must assume it.
        "one_path": not trains_network and _has_one_path_each(taxonomy, gold),
    }
    belief = Belief(taxonomy, state, device)

    facts = label_facts(taxonomy, gold.astype(np.float32))
    standardised = (facts - facts.mean(0)) / (facts.std(0) + 0.1)
    belief.network.facts.copy_(torch.tensor(standardised, dtype=torch.float32))
    if trains_network:
        with seeded(0, belief.backend.device), torch.enable_grad():
            _train(belief, evidence, gold)
    return belief.get_state()


def _has_one_path_each(taxonomy: Taxonomy, gold: sparse.csr_array) -> bool:
    """Return whether the taxonomy is a tree, and no document has more than one path in it."""
    if not taxonomy.is_tree:
        return False
    n_paths = taxonomy.deepest(gold).sum(axis=1)
    return bool((n_paths <= 1).all())


def _train(belief: Belief, evidence: sparse.csr_array, gold: sparse.csr_array) -> None:
    epochs = [np.random.permutation(gold.shape[0]) for _ in range(_EPOCHS)]
    order = np.concatenate(epochs)[:_MAX_REVIEWS]
    batch_size = min(_MAX_BATCH_SIZE, max(_MIN_BATCH_SIZE, len(order) // _MIN_STEPS))
    n_steps = math.ceil(len(order) / batch_size)
    # Simulating is cheaper for several batches at once.
    batches_per_group = max(1, belief.documents_per_batch // batch_size)
    groups = chunks(order, batch_size * batches_per_group)

    network = belief.network.requires_grad_(True)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, n_steps, pct_start=0.1)
    for rows in track(groups, "learning from answers"):
        examples = _simulate_reviews(belief, evidence[rows], belief.backend.array(gold[rows].toarray()))
        for batch in belief.backend.arange(len(rows)).split(batch_size):
            optimizer.zero_grad()
            logits = network(examples.focus.take(batch), examples.answers[batch]).logits
            loss = binary_cross_entropy_with_logits(logits, examples.gold[batch].float())
            loss.backward()
            optimizer.step()
            schedule.step()


def _simulate_reviews(belief: Belief, evidence: sparse.csr_array, gold: Tensor) -> _Examples:
    """Simulate a review of each document, and stop it after a random number of answers.

    Uncertain labels are likelier to be asked about. The choice never looks at the gold, so the belief that results
    holds for any other way of choosing too.
    """
    focus = belief.focus(evidence)
    error_rates = belief.error_rates
    applies = gold.gather(1, focus.labels)
    is_wrong = torch.rand_like(focus.priors) < torch.where(applies, error_rates.false_no, error_rates.false_yes)
    says_yes = applies ^ is_wrong
    replies = (2 * says_yes - 1).to(torch.int8)  # The answer that each question would get
    answers = torch.zeros_like(replies)
    questions_left = _draw_review_lengths(len(replies), replies.device)
    for round_size in _ROUND_SIZES:
        columns = _draw_questions(focus, answers, error_rates, round_size)
        is_asked = belief.backend.arange(columns.shape[1]) < questions_left[:, None]
        new_answers = torch.where(is_asked, replies.gather(1, columns), answers.gather(1, columns))
        answers.scatter_(1, columns, new_answers)
        questions_left -= round_size

    # The answers may bring other labels into focus.
    answers_by_label = torch.zeros_like(gold, dtype=torch.int8).scatter_(1, focus.labels, answers)
    focus = belief.focus(evidence, answers_by_label)
    return _Examples(focus, answers_by_label.gather(1, focus.labels), gold.gather(1, focus.labels))


def _draw_review_lengths(n_reviews: int, device: torch.device) -> Tensor:
    """Return a random number of questions for each review. Small numbers are likelier."""
    length_draw, kind_draw = torch.rand(2, n_reviews, device=device)
    limits = torch.where(kind_draw < _LONG_REVIEW_SHARE, sum(_ROUND_SIZES), _USUAL_MAX_ANSWERS + 1)
    return (length_draw**1.3 * limits).floor()


def _draw_questions(focus: Focus, answers: Tensor, error_rates: ErrorRates, count: int) -> Tensor:
    """Return up to `count` positions in each focus, drawn without replacement in favour of uncertain labels."""
    probabilities = imply(focus, answers, error_rates).probabilities
    weights = (probabilities * (1 - probabilities) + 2e-3) * (answers == 0)
    exponential_noise = -torch.rand_like(weights).log()
    return (weights / exponential_noise**0.7).topk(min(count, weights.shape[1])).indices
