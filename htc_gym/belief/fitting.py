"""Learning the belief from held-out evidence, by simulating reviews of the training documents."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from htc_gym.belief.belief import Belief
from htc_gym.belief.focus import Focus, unlisted_rates
from htc_gym.belief.logic import imply
from htc_gym.corpus import matrix_digest
from htc_gym.encoders.cache import cached
from htc_gym.evidence.shortlist import label_facts
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import chunks
from htc_gym.utils.devices import seeded
from htc_gym.utils.progress import track

_SHORTLIST = 24  # Where no training document shows the size
# Each document is reviewed up to this many times, within a total that bounds the time whatever the corpus.
_EPOCHS, _MOST_REVIEWS = 12, 70_000
_FEWEST_STEPS, _LARGEST_BATCH = 300, 64
_LEARNING_RATE, _WEIGHT_DECAY = 8e-3, 0.05
# With fewer documents there is nothing for a network to learn but noise, and the hierarchy's logic stands as it is.
_FEWEST_DOCUMENTS = 100
# A simulated reviewer is asked in rounds of this many questions. Most reviews end before the last, long round.
_ROUNDS, _USUAL_ANSWERS, _LONG_REVIEWS = (2, 3, 4, 21), 12, 0.06


def fit_belief(
    taxonomy: Taxonomy, evidence: sparse.csr_array, gold: sparse.csr_array, error: float, device: str
) -> Belief:
    """Return a belief for a reviewer who errs with the chance `error`. It is kept in the cache.

    Args:
        evidence: `(N, L)` shortlists, each made without its own document's labels.
        gold: Bool `(N, L)`, closed over ancestors.
    """
    source = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    key = [source.hexdigest(), taxonomy.edges, matrix_digest(evidence).hex(), matrix_digest(gold).hex(), error]
    return Belief(taxonomy, cached("Belief", key, partial(_fit, taxonomy, evidence, gold, error, device)), device)


def _fit(taxonomy: Taxonomy, evidence: sparse.csr_array, gold: sparse.csr_array, error: float, device: str) -> State:
    counted = {"rates": unlisted_rates(taxonomy, evidence, gold), "frequency": gold.sum(axis=0)}
    size, is_learned = int(evidence.indptr[1]) if gold.shape[0] else _SHORTLIST, gold.shape[0] >= _FEWEST_DOCUMENTS
    # A network learns that labels exclude each other. Without one, the logic must assume it.
    one_path = not is_learned and taxonomy.is_tree and bool((taxonomy.deepest(gold).sum(axis=1) <= 1).all())
    belief = Belief(taxonomy, counted | {"error": error, "shortlist": size, "one_path": one_path}, device)
    facts = label_facts(taxonomy, gold.astype(np.float32))
    belief.network.facts.copy_(torch.tensor((facts - facts.mean(0)) / (facts.std(0) + 0.1), dtype=torch.float32))
    if is_learned:
        with seeded(0, belief.backend.device), torch.enable_grad():
            _train(belief, evidence, gold)
    return belief.get_state()


def _train(belief: Belief, evidence: sparse.csr_array, gold: sparse.csr_array) -> None:
    order = np.concatenate([np.random.permutation(gold.shape[0]) for _ in range(_EPOCHS)])[:_MOST_REVIEWS]
    size, network = min(_LARGEST_BATCH, max(16, len(order) // _FEWEST_STEPS)), belief.network.requires_grad_(True)
    # Simulating is cheaper for several batches at once.
    groups = chunks(order, size * max(1, belief.documents_per_batch // size))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, -(-len(order) // size), pct_start=0.1)
    for rows in track(groups, "learning from answers"):
        focus, answers, truths = _simulate(belief, evidence[rows], belief.backend.array(gold[rows].toarray()))
        for batch in belief.backend.arange(len(rows)).split(size):
            optimizer.zero_grad()
            logits = network(focus.take(batch), answers[batch]).logits
            binary_cross_entropy_with_logits(logits, truths[batch].float()).backward()
            optimizer.step()
            schedule.step()


def _simulate(belief: Belief, evidence: sparse.csr_array, gold: Tensor) -> tuple[Focus, Tensor, Tensor]:
    """Stop a review of each document at a random point. Return the focus there, with its `(N, K)` answers and gold.

    Doubtful labels are likelier to be asked about. The choice never looks at the gold, so the belief that results holds
    for any other way of choosing too.
    """
    focus = belief.focus(evidence)
    wrong = torch.rand_like(focus.priors) < belief.error
    replies = (2 * (gold.gather(1, focus.labels) ^ wrong) - 1).to(torch.int8)
    answers, (length, kind) = torch.zeros_like(replies), torch.rand(2, len(replies), device=replies.device)
    wanted = (length**1.3 * torch.where(kind < _LONG_REVIEWS, sum(_ROUNDS), _USUAL_ANSWERS + 1)).floor()
    for count in _ROUNDS:
        probabilities = imply(focus, answers, belief.error).probabilities
        doubt = (probabilities * (1 - probabilities) + 2e-3) * (answers == 0)
        chosen = (doubt / (-torch.rand_like(doubt).log()) ** 0.7).topk(min(count, doubt.shape[1])).indices
        due = belief.backend.arange(chosen.shape[1]) < wanted[:, None]
        answers.scatter_(1, chosen, torch.where(due, replies.gather(1, chosen), answers.gather(1, chosen)))
        wanted -= count
    everywhere = torch.zeros_like(gold, dtype=torch.int8).scatter_(1, focus.labels, answers)
    focus = belief.focus(evidence, everywhere)
    return focus, everywhere.gather(1, focus.labels), gold.gather(1, focus.labels)
