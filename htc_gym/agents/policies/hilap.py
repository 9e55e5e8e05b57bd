"""The network of "End-to-end hierarchical text classification with label assignment policy" (Mao et al. 2019)."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from htc_gym.agents.policies.base import Actor, Encoded, View
from htc_gym.agents.policies.flat import Flat
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.utils.arrays import Backend, RaggedRows

_STATES_A_DOCUMENT = 8


class HiLAP(Flat):
    """`s = ReLU(W1 ReLU(W2 [document; current label]))`, and each action's logit is its embedding times `s`."""

    takes_frontier = True

    def __init__(self, encoder: Encoder, config: TrainConfig, backend: Backend) -> None:
        super().__init__(encoder, config, backend)
        self._root = len(encoder.taxonomy)
        self._children = RaggedRows(encoder.taxonomy.children, backend)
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
        features = linear(encoded.features, self.inner.weight[:, : self.base.size])
        if self._root > _STATES_A_DOCUMENT * len(features):
            return encoded._replace(features=features)
        # With fewer labels than the batch is likely to have states, it pays to take their part once too.
        return encoded._replace(features=features, context=(self._label_part(self.labels.weight), self._actions()))

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        # Rollouts of a document mostly visit the same labels, so each distinct state is computed once.
        distinct, inverse = torch.unique(view.documents * (self._root + 1) + view.current, return_inverse=True)
        documents, current = distinct // (self._root + 1), distinct % (self._root + 1)
        if view.actions is None:
            return self.state_logits(encoded, documents, current).index_select(0, inverse)
        states = self._states(encoded, documents, current)
        rows, columns = torch.where(view.mask[:, :-1])
        legal = (states.index_select(0, inverse[rows]) * self.labels(view.actions[rows, columns])).sum(1)
        logits = legal.new_zeros(view.placed.shape).index_put((rows, columns), legal)
        return torch.cat([logits, (states @ self.stop.T).index_select(0, inverse)], 1)

    def state_logits(self, encoded: Encoded, documents: Tensor, current: Tensor) -> Tensor:
        """Return the `(S, L + 1)` logits of all actions, which do not depend on the labels placed before `current`."""
        actions = self._actions() if encoded.context is None else encoded.context[1]
        return linear(self._states(encoded, documents, current), actions)

    def as_actor(self, encoded: Encoded) -> Actor:
        return super().as_actor(encoded)._replace(state_logits=partial(self.state_logits, encoded))

    def as_supervised_actor(self, encoded: Encoded) -> Actor:
        """Act top-down: place a label if the state of a placed parent gives it a probability above 0.5."""
        best = encoded.features.new_full((len(encoded.features), self._root), -1e6)  # (B, L): each label's best logit
        expanded = torch.zeros(len(best), self._root + 1, dtype=torch.bool, device=best.device)

        def action_logits(view: View) -> Tensor:
            parents = pad(view.placed, (0, 1), value=True)
            rows, children, logits = self.child_logits(encoded, view.documents, parents & ~expanded[view.documents])
            expanded[view.documents] = parents
            best.view(-1).scatter_reduce_(0, view.documents[rows] * self._root + children, logits, "amax")
            return pad(best[view.documents], (0, 1))

        return Actor(len(best), action_logits, encoded.label_logits)

    def _states(self, encoded: Encoded, documents: Tensor, current: Tensor) -> Tensor:
        # With plain indexing a CPU sums the gradient in no fixed order, and a seed would not fix the model.
        hidden = encoded.features.index_select(0, documents)
        if encoded.context is None:
            hidden += self._label_part(self.labels(current))
        else:
            hidden += encoded.context[0].index_select(0, current)
        return linear(hidden.relu_(), self.outer.weight).relu_()

    def _actions(self) -> Tensor:
        """Return the `(L + 1, label size)` embeddings of the labels and of STOP."""
        return torch.cat([self.labels.weight[:-1], self.stop])

    def _label_part(self, embeddings: Tensor) -> Tensor:
        return linear(embeddings, self.inner.weight[:, self.base.size :])

    def child_logits(self, encoded: Encoded, documents: Tensor, parents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the row, label and local logit of every child of `parents`: bool `(S, L + 1)`, with the root last."""
        rows, current = torch.where(parents)
        owners, children = self._children.pairs(current)
        states = self._states(encoded, documents[rows], current).index_select(0, owners)
        return rows[owners], children, (states * self.labels(children)).sum(1)


class ResidualHiLAP(HiLAP):
    """HiLAP with the flat logits added to the action logits, so that labels away from the current one keep a score."""

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        assert encoded.label_logits is not None
        if view.actions is None:
            return super().action_logits(encoded, view)  # It calls `state_logits`.
        places = view.documents[:, None] * self._root + view.actions[:, :-1]
        flat = encoded.label_logits.flatten().index_select(0, places.flatten()).view(places.shape)
        return super().action_logits(encoded, view) + pad(flat, (0, 1))

    def state_logits(self, encoded: Encoded, documents: Tensor, current: Tensor) -> Tensor:
        assert encoded.label_logits is not None
        flat = encoded.label_logits.index_select(0, documents)
        return super().state_logits(encoded, documents, current) + pad(flat, (0, 1))
