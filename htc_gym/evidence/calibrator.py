"""A small network, shared by all labels, that corrects the blended logits from the rest of the shortlist.

Shapes use N for documents, L for labels, K for those on a shortlist and H for the network's width.
"""

import copy
import math
from functools import cached_property

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from htc_gym.encoders.networks.base import load_weights
from htc_gym.evidence.shortlist import CHILD, PARENT, SIBLING, Shortlists
from htc_gym.utils.adamw import AdamW
from htc_gym.utils.arrays import take_flat
from htc_gym.utils.devices import seeded
from htc_gym.utils.threads import map_in_threads

# With fewer documents there is nothing for a network to learn but noise, and the blend stands as it is.
FEWEST_DOCUMENTS = 200
# The pairs of a document and a label that are kept to learn from, which bounds the memory whatever the corpus.
MOST_PAIRS = 2_000_000

_WIDTH = 32
# A small corpus can afford a network twice as wide, which fits it better.
_MOST_DOCUMENTS_IF_WIDE = 4096
_CO_OCCURRENCE_RANK = 32
_SLOPE_SCALE = 0.1
# Only this many labels have weights of their own. Every step updates all of those, and most labels of more are rare.
_MOST_SLOTS = 4096
# The relatives that send a label messages.
_SENDERS = np.array([PARENT, CHILD, SIBLING], np.uint8)[:, None, None]

# The pairs that the final network and each fold's are trained on, repeats included, which bounds the time.
_FINAL_PAIRS = 2_500_000
_FOLD_PAIRS = 1_250_000
# Whatever those allow, each pair is seen between these numbers of times.
_FEWEST_EPOCHS = 2
_EPOCHS = 10
_FEWEST_STEPS = 300
_SMALLEST_BATCH = 16
_LARGEST_BATCH = 96
_WARM_UP = 0.1
_WEIGHT_DECAY = 0.3
# The learning rate grows with the number of documents, within these bounds, since a high one overfits a small corpus.
_RATE_PER_DOCUMENT = 1.4e-6
_LOWEST_RATE = 5e-3
_HIGHEST_RATE = 1.6e-2


class Calibrator(nn.Module):
    """Adds three terms to each blended logit.

    - A two-layer network on the label's features. Between its layers, a label gets messages from its parents, children
      and siblings on the shortlist, and a summary of the whole list.
    - How well it goes with the list's likely labels. `seeks` and `offers` are the two factors of a low-rank table of
      which labels tend to occur together.
    - Its own `slopes` on the features: one label is found by its name, and another by its neighbours.
    """

    centre: Tensor  # (features,): the mean of each in training
    spread: Tensor  # (features,): the standard deviation
    bounds: Tensor  # (2, features): the range in training, beyond which the network would only be guessing
    slots: Tensor  # (L,): the row of each label in the tables `own`, `seeks`, `offers` and `slopes`
    senders: Tensor

    def __init__(self, labels: int, features: int, width: int = _WIDTH, most_slots: int = _MOST_SLOTS) -> None:
        super().__init__()
        slot_count = min(labels, most_slots)
        self.register_buffer("slots", torch.arange(labels).clamp(max=slot_count - 1))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("bounds", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, features))
        self.register_buffer("senders", torch.tensor(_SENDERS).float(), persistent=False)
        self.first = nn.Linear(features, width)
        self.second = nn.Linear(width, width)
        self.messages = nn.Linear(3 * (width // 4), width, bias=False)
        self.summary = nn.Linear(width, width)
        self.last = nn.Linear(width, 1)
        self.own = nn.Embedding(slot_count, width)
        self.seeks = nn.Embedding(slot_count, _CO_OCCURRENCE_RANK)
        self.offers = nn.Embedding(slot_count, _CO_OCCURRENCE_RANK)
        self.slopes = nn.Embedding(slot_count, features)
        with torch.no_grad():
            # Untrained, it leaves the logits as they are.
            for weights in (self.own.weight, self.seeks.weight, self.slopes.weight, self.last.weight, self.last.bias):
                weights.zero_()
            self.offers.weight *= 0.1

    @classmethod
    def for_lists(cls, labels: int, lists: Shortlists) -> "Calibrator":
        """Return an untrained network of the size that suits these training shortlists."""
        count, _, features = lists.features.shape
        width = 2 * _WIDTH if FEWEST_DOCUMENTS <= count <= _MOST_DOCUMENTS_IF_WIDE else _WIDTH
        return cls(labels, features, width)

    @classmethod
    def restore(cls, weights: dict[str, np.ndarray]) -> "Calibrator":
        slot_count, width = weights["own.weight"].shape
        with seeded(0, torch.device("cpu")):  # So that the caller's random numbers are left alone
            network = cls(len(weights["slots"]), len(weights["centre"]), width, slot_count)
        load_weights(network, weights)
        return network

    def forward(self, lists: Shortlists) -> Tensor:
        """Return corrected `(N, K)` logits."""
        slots = take_flat(self.slots, lists.labels)
        probabilities = lists.logits.sigmoid()[:, None]  # (N, 1, K)
        inputs = lists.features.clamp(self.bounds[0], self.bounds[1]).sub_(self.centre).div_(self.spread)

        # Adding to a linear layer's output in place would cost the backward pass several copies.
        hidden = silu(self.first(inputs).add(self.own(slots), alpha=0.5))  # (N, K, H)
        messages = self._gather_messages(hidden, probabilities, lists.relations)
        summary = self.summary(probabilities / probabilities.sum(2, keepdim=True).add_(1) @ hidden)  # (N, 1, H)
        hidden = silu(self.second(hidden) + self.messages(messages) + summary)

        co_occurrence = (self.seeks(slots) * (probabilities @ self.offers(slots))).sum(2)
        own_blend = (self.slopes(slots) * inputs).sum(2)
        return (lists.logits + self.last(hidden).squeeze(2) + co_occurrence).add(own_blend, alpha=_SLOPE_SCALE)

    def _gather_messages(self, hidden: Tensor, probabilities: Tensor, relations: Tensor) -> Tensor:
        """Return `(N, K, 3 H / 4)`: for each kind of sender, a quarter of their hidden units, in a weighted mean."""
        count, size, _ = hidden.shape
        weights = hidden.new_empty(count, 3, size, size)
        torch.eq(relations[:, None].float(), self.senders, out=weights)
        weights.mul_(probabilities[:, None] + 0.05)
        # With the labels in the last axis, the rows of these small products are long, which is twice as fast.
        sent = hidden[..., : self.messages.in_features].mT.reshape(count, 3, -1, size)
        received = sent @ weights.mT / weights.sum(3)[:, :, None].add_(0.5)
        return received.flatten(1, 2).mT.contiguous()

    def correct(self, lists: Shortlists) -> np.ndarray:
        """Return what `forward` does. For one list on a CPU, torch's calls would take longer than their work."""
        if len(lists.logits) == 1 and lists.logits.is_cpu:
            labels, logits, features, relations = (tensor.numpy()[0] for tensor in lists)
            return _correct_one(self._arrays, labels, logits, features, relations)[None]
        with torch.inference_mode():
            return self(lists).cpu().numpy()

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def fit(self, lists: Shortlists, gold: Tensor, ignored: slice | None = None) -> Tensor:
        """Train on the shortlists' `(N, K)` gold.

        Args:
            ignored: Features to leave out. If there are any, it also learns nothing about single labels.

        Returns:
            Held-out logits, from two folds: each half is scored by a network that has seen only the other half.
        """
        count, size = gold.shape
        if count < FEWEST_DOCUMENTS:
            return lists.logits
        vars(self).pop("_arrays", None)
        self._fit_scaling(lists.features)
        self._assign_slots(lists.labels)
        if ignored is not None:
            self.spread[ignored] = torch.inf
            for table in (self.own, self.seeks, self.offers, self.slopes):
                table.requires_grad_(False)

        even = torch.arange(0, count, 2)
        odd = torch.arange(1, count, 2)
        trained_on_odd = copy.deepcopy(self)
        trained_on_even = copy.deepcopy(self)
        # The final network takes as long as the other two together, so two threads end at the same time.
        jobs = [
            (self, _batches(torch.arange(count), _FINAL_PAIRS, size)),
            (trained_on_odd, _batches(odd, _FOLD_PAIRS, size)),
            (trained_on_even, _batches(even, _FOLD_PAIRS, size)),
        ]
        rate = min(max(_RATE_PER_DOCUMENT * count, _LOWEST_RATE), _HIGHEST_RATE)
        map_in_threads(lambda job: _train(*job, lists, gold, rate), jobs, gold.device, "calibrating")

        logits = torch.empty_like(lists.logits)

        @torch.no_grad()
        def score_fold(fold: tuple[Calibrator, Tensor]) -> None:
            network, rows = fold
            for part in rows.split(128):
                logits[part] = network(lists.take(part))

        map_in_threads(score_fold, [(trained_on_odd, even), (trained_on_even, odd)], gold.device)
        return logits

    def _fit_scaling(self, features: Tensor) -> None:
        # A CPU reduces long rows far faster than short ones, so the documents are reduced first.
        self.centre = features.mean(0).mean(0)
        # In parts, since a copy of all the features would take hundreds of megabytes.
        squares = torch.stack([(part - self.centre).square_().sum(0) for part in features.split(1024)])
        self.spread = (squares.sum(0).mean(0) / len(features)).sqrt() + 1e-3
        self.bounds = torch.stack([features.amin(0).amin(0), features.amax(0).amax(0)])

    def _assign_slots(self, labels: Tensor) -> None:
        """If the slots are too few, the labels that are shortlisted most get one each, and the rest share the last."""
        slot_count = self.own.num_embeddings
        if len(self.slots) > slot_count:
            times_listed = np.bincount(labels.cpu().numpy().ravel(), minlength=len(self.slots))
            ranks = np.argsort(-times_listed, kind="stable").argsort()
            self.slots = torch.as_tensor(ranks, device=labels.device).clamp(max=slot_count - 1)


def _correct_one(
    weights: dict[str, np.ndarray], labels: np.ndarray, logits: np.ndarray, features: np.ndarray, relations: np.ndarray
) -> np.ndarray:
    """`Calibrator.forward` on one shortlist, in NumPy. A test holds the two equal."""
    size = len(labels)
    slots = weights["slots"].take(labels)

    def linear(name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def embedding(name: str) -> np.ndarray:
        return weights[f"{name}.weight"].take(slots, 0)

    probabilities = expit(logits)
    lowest, highest = weights["bounds"]
    inputs = (np.minimum(np.maximum(features, lowest), highest) - weights["centre"]) / weights["spread"]
    hidden = linear("first", inputs) + 0.5 * embedding("own")
    hidden *= expit(hidden)

    mixing = weights["messages.weight"].T
    shares = (relations == _SENDERS) * (probabilities + 0.05)
    sent = hidden[:, : len(mixing)].reshape(size, 3, -1).transpose(1, 0, 2)
    received = shares @ sent / (shares.sum(2, keepdims=True) + 0.5)
    messages = received.transpose(1, 0, 2).reshape(size, -1)
    summary = linear("summary", probabilities @ hidden / (probabilities.sum() + 1))
    hidden = linear("second", hidden) + messages @ mixing + summary
    hidden *= expit(hidden)

    co_occurrence = embedding("seeks") @ (probabilities @ embedding("offers"))
    own_blend = (embedding("slopes") * inputs).sum(1)
    return logits + linear("last", hidden)[:, 0] + co_occurrence + _SLOPE_SCALE * own_blend


def _batches(rows: Tensor, pairs: int, size: int) -> tuple[Tensor, ...]:
    """Return shuffled batches that hold about `pairs` labels in all, for shortlists of this `size`."""
    count = max(pairs // size, _FEWEST_EPOCHS * len(rows))
    order = torch.cat([rows[torch.randperm(len(rows))] for _ in range(_EPOCHS)])[:count]
    batch_size = min(_LARGEST_BATCH, max(_SMALLEST_BATCH, len(order) // _FEWEST_STEPS))
    return order.split(batch_size)


@torch.enable_grad()
def _train(network: nn.Module, batches: tuple[Tensor, ...], lists: Shortlists, gold: Tensor, rate: float) -> None:
    optimizer = AdamW(network.parameters(), _WEIGHT_DECAY)
    for step, batch in enumerate(batches):
        loss = binary_cross_entropy_with_logits(network(lists.take(batch)), gold[batch])
        loss.backward()
        # One cycle: the rate rises and then falls along cosines, and the momentum does the opposite.
        progress = (step + 0.5) / len(batches)
        height = math.sin(math.pi / 2 * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))) ** 2
        optimizer.step(rate * height, 0.95 - 0.1 * height)
        optimizer.zero_grad()
