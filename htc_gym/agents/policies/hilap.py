"""The network of "End-to-end hierarchical text classification with label assignment policy" (Mao et al. 2019)."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from htc_gym.agents.policies.base import Actor, Encoded, View
from htc_gym.agents.policies.flat import Flat
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.utils.arrays import Backend, RaggedRows

# About how many distinct states the episodes on one document visit.
_STATES_PER_DOCUMENT = 8


class ChildLogits(NamedTuple):
    """The local logits of C children, each from the state in which its parent is the current label."""

    rows: Tensor  # (C,): the row in which the parent was given
    labels: Tensor  # (C,)
    logits: Tensor  # (C,)


class _LabelTables(NamedTuple):
    """What HiLAP may compute once for all the states of a batch."""

    projected: Tensor  # (L + 1, hidden size): each label's part of the product with W2, with the root last
    actions: Tensor  # (L + 1, label size): the embeddings of the labels and of STOP


class HiLAP(Flat):
    """`s = ReLU(W1 ReLU(W2 [document; current label]))`, and each action's logit is its embedding times `s`."""

    takes_frontier = True

    def __init__(self, encoder: Encoder, config: TrainConfig, backend: Backend) -> None:
        super().__init__(encoder, config, backend)
        self._n_labels = len(encoder.taxonomy)
        self._children = RaggedRows(encoder.taxonomy.children, backend)
        if not config.flat_weight:
            self.base.detach_flat()  # It still gives the scores of predicted labels.
        self.labels = nn.Embedding(self._n_labels + 1, config.label_size)  # The last row is the root.
        nn.init.normal_(self.labels.weight, std=0.1)
        self.stop = nn.Parameter(0.01 * torch.randn(1, config.label_size))
        self.inner = nn.Linear(self.base.size + config.label_size, config.hidden_size, bias=False)  # W2
        self.outer = nn.Linear(config.hidden_size, config.label_size, bias=False)  # W1

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        """The document's part of the product with W2 is the same in every state, so it is computed here."""
        encoded = super().encode(observations)
        features = linear(encoded.features, self.inner.weight[:, : self.base.size])
        if self._n_labels > _STATES_PER_DOCUMENT * len(features):
            return encoded._replace(features=features)
        # With fewer labels than the batch is likely to have states, it pays to compute their part once too.
        tables = _LabelTables(self._project_labels(self.labels.weight), self._action_embeddings())
        return encoded._replace(features=features, context=tables)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        # Rollouts of a document mostly visit the same labels, so each distinct state is computed once.
        stride = self._n_labels + 1
        state_ids, inverse = torch.unique(view.documents * stride + view.current, return_inverse=True)
        documents = state_ids // stride
        current = state_ids % stride
        if view.actions is None:
            return self.state_logits(encoded, documents, current).index_select(0, inverse)

        # The view lists a frontier, so only its legal labels are scored.
        states = self._states(encoded, documents, current)
        rows, columns = torch.where(view.mask[:, :-1])
        legal_logits = (states.index_select(0, inverse[rows]) * self.labels(view.actions[rows, columns])).sum(1)
        label_logits = legal_logits.new_zeros(view.placed.shape).index_put((rows, columns), legal_logits)
        stop_logits = (states @ self.stop.T).index_select(0, inverse)
        return torch.cat([label_logits, stop_logits], 1)

    def state_logits(self, encoded: Encoded, documents: Tensor, current: Tensor) -> Tensor:
        """Return the `(S, L + 1)` logits of all actions, which do not depend on the labels placed before `current`."""
        actions = self._action_embeddings() if encoded.context is None else encoded.context.actions
        return linear(self._states(encoded, documents, current), actions)

    def child_logits(self, encoded: Encoded, documents: Tensor, parents: Tensor) -> ChildLogits:
        """Return the local logit of every child of `parents`, which is bool `(S, L + 1)` with the root last."""
        rows, current = torch.where(parents)
        parent_of_child, children = self._children.pairs(current)
        states = self._states(encoded, documents[rows], current).index_select(0, parent_of_child)
        return ChildLogits(rows[parent_of_child], children, (states * self.labels(children)).sum(1))

    def as_actor(self, encoded: Encoded) -> Actor:
        return super().as_actor(encoded)._replace(state_logits=partial(self.state_logits, encoded))

    def as_supervised_actor(self, encoded: Encoded) -> Actor:
        """Act top-down: place a label if the state of a placed parent gives it a probability above 0.5."""
        n_documents = len(encoded.features)
        # Each label's highest logit from any parent so far, and the parents whose children have been scored.
        best_logits = encoded.features.new_full((n_documents, self._n_labels), -1e6)
        expanded = torch.zeros(n_documents, self._n_labels + 1, dtype=torch.bool, device=best_logits.device)

        def action_logits(view: View) -> Tensor:
            parents = pad(view.placed, (0, 1), value=True)
            children = self.child_logits(encoded, view.documents, parents & ~expanded[view.documents])
            expanded[view.documents] = parents
            flat_indices = view.documents[children.rows] * self._n_labels + children.labels
            best_logits.view(-1).scatter_reduce_(0, flat_indices, children.logits, "amax")
            return pad(best_logits[view.documents], (0, 1))

        return Actor(n_documents, action_logits, encoded.label_logits)

    def _states(self, encoded: Encoded, documents: Tensor, current: Tensor) -> Tensor:
        """Return the `(S, label size)` state embeddings `s`."""
        # With plain indexing a CPU sums the gradient in no fixed order, and a seed would not fix the model.
        hidden = encoded.features.index_select(0, documents)
        if encoded.context is None:
            hidden += self._project_labels(self.labels(current))
        else:
            hidden += encoded.context.projected.index_select(0, current)
        return linear(hidden.relu_(), self.outer.weight).relu_()

    def _action_embeddings(self) -> Tensor:
        """Return the `(L + 1, label size)` embeddings of the labels and of STOP."""
        return torch.cat([self.labels.weight[:-1], self.stop])

    def _project_labels(self, embeddings: Tensor) -> Tensor:
        """Return the current labels' part of the product with W2."""
        return linear(embeddings, self.inner.weight[:, self.base.size :])


class ResidualHiLAP(HiLAP):
    """HiLAP with the flat logits added to the action logits, so that labels away from the current one keep a score."""

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        assert encoded.label_logits is not None
        if view.actions is None:
            return super().action_logits(encoded, view)  # It calls `state_logits`.
        indices = view.documents[:, None] * self._n_labels + view.actions[:, :-1]
        flat_logits = encoded.label_logits.flatten().index_select(0, indices.flatten()).view(indices.shape)
        return super().action_logits(encoded, view) + pad(flat_logits, (0, 1))

    def state_logits(self, encoded: Encoded, documents: Tensor, current: Tensor) -> Tensor:
        assert encoded.label_logits is not None
        flat_logits = encoded.label_logits.index_select(0, documents)
        return super().state_logits(encoded, documents, current) + pad(flat_logits, (0, 1))
