"""The network of "End-to-end hierarchical text classification with label assignment policy", and its parts."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.encoders.networks.base import label_loss
from htc_gym.envs.task import Task
from htc_gym.policies.base import Actor, Encoded, Policy, View
from htc_gym.utils.arrays import Backend, RaggedRows

# On a scale, the likeliest label is too often the commonest. Dividing by this power of each label's share undoes that.
_SCALE_TILT = 0.5


class Flat(Policy):
    """The base model with the flat component: one sigmoid a label, cut at 0.5, with ancestors added."""

    reinforced = False
    tilt: Tensor

    def __init__(self, encoder: Encoder, config: TrainConfig, backend: Backend) -> None:
        super().__init__()
        self.base = encoder.network(config)
        self._tilts = config.ordered and self.base.gives_chances
        self.register_buffer("tilt", torch.zeros(len(encoder.taxonomy)))
        lineage = encoder.taxonomy.lineage.tocoo()
        self._below, self._above = (backend.array(part, torch.int64) for part in lineage.coords)

    def prepare(self, task: Task) -> None:
        gold = task.gold("train")
        shares = (gold.sum(axis=0) + 0.5) / (gold.shape[0] + 1)
        self.base.start_from(shares)
        if self._tilts:
            self.tilt.copy_(-_SCALE_TILT * torch.tensor(shares * len(shares)).log())

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        reading = self.base(observations)
        return Encoded(reading.embedding, reading.label_logits, flat_loss=reading.loss)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        # A label is worth placing if it, or any label below it, beats STOP's logit of 0.
        assert encoded.label_logits is not None
        logits = encoded.label_logits[view.documents] + self.tilt
        above = self._above.expand(len(logits), -1)
        return pad(logits.scatter_reduce(1, above, logits[:, self._below], "amax"), (0, 1))

    def supervised_losses(self, encoded: Encoded, gold: Tensor) -> dict[str, Tensor]:
        assert encoded.flat_loss is not None
        return {"supervised_loss": encoded.flat_loss(gold)}


class HiLAP(Flat):
    """`s = ReLU(W1 ReLU(W2 [document; current label]))`, and each action's logit is its embedding times `s`."""

    reinforced = True
    takes_frontier = True

    def __init__(self, encoder: Encoder, config: TrainConfig, backend: Backend) -> None:
        super().__init__(encoder, config, backend)
        self._root = len(encoder.taxonomy)
        self._children = RaggedRows(encoder.taxonomy.children, backend)
        self._flat_weight = config.flat_weight
        if not config.flat_weight:
            self.base.detach_flat()  # It still gives the scores of predicted labels.
        self.labels = nn.Embedding(self._root + 1, config.label_size)  # The last row is the root.
        nn.init.normal_(self.labels.weight, std=0.1)
        self.stop = nn.Parameter(0.01 * torch.randn(1, config.label_size))
        self.inner = nn.Linear(self.base.size + config.label_size, config.hidden_size, bias=False)
        self.outer = nn.Linear(config.hidden_size, config.label_size, bias=False)

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        """The document's part of the product with W2 is the same in every state, so it is taken here."""
        encoded = super().encode(observations)
        return encoded._replace(features=linear(encoded.features, self.inner.weight[:, : self.base.size]))

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        # Rollouts of a document mostly visit the same labels, so each distinct state is computed once.
        distinct, inverse = torch.unique(view.documents * (self._root + 1) + view.current, return_inverse=True)
        states = self._states(encoded, distinct // (self._root + 1), distinct % (self._root + 1))
        if view.actions is None:
            return (states @ torch.cat([self.labels.weight[:-1], self.stop]).T).index_select(0, inverse)
        rows, columns = torch.where(view.mask[:, :-1])
        legal = (states.index_select(0, inverse[rows]) * self.labels(view.actions[rows, columns])).sum(1)
        logits = legal.new_zeros(view.placed.shape).index_put((rows, columns), legal)
        return torch.cat([logits, (states @ self.stop.T).index_select(0, inverse)], 1)

    def pretrained_actor(self, encoded: Encoded) -> Actor:
        """Top-down: a label is placed if the state of a placed parent gives it a probability above 0.5."""
        best = encoded.features.new_full((len(encoded.features), self._root), -1e6)
        asked = torch.zeros(len(best), self._root + 1, dtype=torch.bool, device=best.device)

        def logits_of(_: Encoded, view: View) -> Tensor:
            parents = pad(view.placed, (0, 1), value=True)
            rows, children, logits = self._child_logits(encoded, view.documents, parents & ~asked[view.documents])
            asked[view.documents] = parents
            best.view(-1).scatter_reduce_(0, view.documents[rows] * self._root + children, logits, "amax")
            return pad(best[view.documents], (0, 1))

        return logits_of

    def supervised_losses(self, encoded: Encoded, gold: Tensor) -> dict[str, Tensor]:
        documents = torch.arange(len(gold), device=gold.device)
        rows, children, logits = self._child_logits(encoded, documents, pad(gold, (0, 1), value=True))
        local = label_loss(logits, gold[rows, children], len(gold))
        flat, weight = super().supervised_losses(encoded, gold)["supervised_loss"], self._flat_weight
        total = weight * flat + (1 - weight) * local if weight else local + flat - flat.detach()
        return {"supervised_loss": total, "flat_loss": flat, "local_loss": local}

    def _states(self, encoded: Encoded, documents: Tensor, current: Tensor) -> Tensor:
        # index_select, since the gradient of plain indexing is summed in no fixed order on a CPU.
        hidden = encoded.features.index_select(0, documents)
        hidden.addmm_(self.labels(current), self.inner.weight[:, self.base.size :].T)
        return self.outer(hidden.relu_()).relu()

    def _child_logits(self, encoded: Encoded, documents: Tensor, parents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Row, label and local logit for every child of the bool `(S, L + 1)` `parents`, with the root last."""
        rows, current = torch.where(parents)
        owners, children = self._children.pairs(current)
        states = self._states(encoded, documents[rows], current).index_select(0, owners)
        return rows[owners], children, (states * self.labels(children)).sum(1)


class SupervisedHiLAP(HiLAP):
    """HiLAP-SL: the same network, left at its top-down pre-training."""

    reinforced = False


class ResidualHiLAP(HiLAP):
    """HiLAP with the flat logits added to the action logits, so that labels away from the current one keep a score."""

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        assert encoded.label_logits is not None
        if view.actions is None:
            flat = encoded.label_logits.index_select(0, view.documents)
        else:
            places = view.documents[:, None] * self._root + view.actions[:, :-1]
            flat = encoded.label_logits.flatten().index_select(0, places.flatten()).view(places.shape)
        return super().action_logits(encoded, view) + pad(flat, (0, 1))
