"""The logits of the pretrained model, fine-tuned once for each fold. New documents get the folds' mean."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from htc_gym.corpus import Documents, matrix_digest
from htc_gym.encoders.cache import cached
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.transformer.fine_tuning import LowerLayers, States, StoredStates, UpperLayers
from htc_gym.encoders.transformer.layers import training_precision
from htc_gym.encoders.transformer.options import FineTuning
from htc_gym.evidence.calibrator import FEWEST_DOCUMENTS
from htc_gym.evidence.change import Change
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.runs.store import State
from htc_gym.utils.arrays import chunks
from htc_gym.utils.devices import seeded, to_device
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import distributed_map
from htc_gym.utils.progress import log

# The head's rows for the candidates of this many documents are gathered at once.
_SCORED_AT_ONCE = 64


class FineTunedModel(Signal):
    """Training row i is held out of fold i modulo the number of folds, since the rows are in random order.

    The state holds each fold's weights, and each row's embedding by the fold that never saw it, both in float16.
    """

    name = "fine_tuned"
    needs_texts = True
    needs_documents = False
    _lower: LowerLayers
    _folds: list[UpperLayers]

    def applies(self) -> bool:
        if self.train.fine_tune and self.train.gold.shape[0] < FEWEST_DOCUMENTS:
            log.warning("The model is not fine-tuned, since that takes %d labelled documents", FEWEST_DOCUMENTS)
            return False
        return self.train.fine_tune is not None

    def fit(self, batch: Batch) -> None:
        if self._tuning.folds > len(batch.rows):
            raise InputError(f"fine_tune has {self._tuning.folds} folds, but only {len(batch.rows)} distinct documents")
        key = [
            self._embedder.cache_key(batch.documents),
            self._tuning.model_dump(),
            matrix_digest(self.train.gold).hex(),
        ]
        self.set_state(cached("FineTuned", key, partial(self._fit_folds, batch.documents)))

    def update(self, old: Signal, change: Change) -> None:
        """The folds stay as they are until the run is trained again, and so hold out the new rows too."""
        assert isinstance(old, FineTunedModel)
        self._lower = old._lower
        self._folds = old._folds
        known = old._state["held_out"]
        added = self._embed(self._folds, self._lower.read(change.added), len(change.added)).half().cpu().numpy()
        rows = np.arange(len(change.added))
        folds = (len(known) + rows) % len(self._folds)
        self._state = old._state | {"held_out": np.vstack([known, added[folds, rows]])}

    def score_held_out(self, batch: Batch) -> Columns:
        embeddings = to_device(self._state["held_out"][batch.rows], self._lower.device).float()
        logits = self._logits(embeddings.expand(len(self._folds), -1, -1), batch.candidates).cpu().numpy()
        return {"logit": logits[batch.rows % len(self._folds), np.arange(len(batch.rows))]}

    def score(self, batch: Batch) -> Columns:
        embeddings = self._embed(self._folds, self._lower.read(batch.documents), len(batch.rows))
        return {"logit": self._logits(embeddings, batch.candidates).mean(0)}

    def get_state(self) -> State:
        if self.train.keeps_documents:
            return self._state
        return {"folds": self._state["folds"]}

    def set_state(self, state: State) -> None:
        self._state = state
        self._lower = LowerLayers(self._embedder, self._tuning.layers)
        self._folds = [self._new_fold() for _ in state["folds"]]
        for fold, weights in zip(self._folds, state["folds"], strict=True):
            load_weights(fold, weights)

    @property
    def _tuning(self) -> FineTuning:
        assert self.train.fine_tune
        return self.train.fine_tune

    @property
    def _embedder(self) -> Embedder:
        assert self.train.featurizer.embedder
        return self.train.featurizer.embedder

    def _new_fold(self) -> UpperLayers:
        return UpperLayers(self._lower, self._tuning.head, len(self.train.taxonomy))

    def _fit_folds(self, documents: Documents) -> State:
        """Fine-tune every fold, and return the state."""
        self._lower = LowerLayers(self._embedder, self._tuning.layers)
        rows = np.arange(len(documents))
        count = self._tuning.folds
        log.info("Fine-tuning the model's last %d layers in %d folds", len(self._lower.above), count)
        with self._lower.stored(documents) as stored:
            batches = stored.in_order(rows, self._tuning.token_share, np.random.default_rng(0))
            with training_precision(self._lower.device):
                pretrained = self._embed([self._new_fold()], batches, len(rows))[0]
            fitted = list(distributed_map(partial(self._fit_fold, stored, pretrained), range(count)))
        held_out = np.empty((len(rows), self._lower.size), np.float16)
        for number, (_, embeddings) in enumerate(fitted):
            held_out[number::count] = embeddings
        return {"folds": [weights for weights, _ in fitted], "held_out": held_out}

    def _fit_fold(self, stored: StoredStates, pretrained: Tensor, number: int) -> tuple[State, np.ndarray]:
        """Return the fold's weights, and its embeddings of the rows that it holds out."""
        count = self._tuning.folds
        device = self._lower.device
        rows = np.arange(len(pretrained))
        seen = rows[rows % count != number]
        unseen = rows[number::count]
        rng = np.random.default_rng(number)
        with seeded(number, device), torch.enable_grad():
            fold = self._new_fold()
            fold.start_from_probe(pretrained[to_device(seen, device)], self.train.gold[seen], rng)
            fold.fine_tune(stored, seen, self.train.gold, self._tuning, rng, f"fine-tuning {number + 1}/{count}")
        with training_precision(device):
            of_all_rows = self._embed([fold], stored.in_order(unseen, 1, rng), len(rows))[0]
        embeddings = of_all_rows.half().cpu().numpy()[unseen]
        if not np.isfinite(embeddings).all():
            raise InputError("fine-tuning diverged. Lower encoder_options.fine_tune.learning_rate")
        return weights_of(fold.half()), embeddings

    def _embed(self, folds: list[UpperLayers], batches: Iterable[States], count: int) -> Tensor:
        """Return `(folds, count, size)` embeddings, which are 0 for rows that are in no batch."""
        embeddings = torch.zeros(len(folds), count, self._lower.size, device=self._lower.device)
        for batch in batches:
            rows = to_device(batch.rows, self._lower.device)
            embeddings[:, rows] = torch.stack([fold.embed(batch) for fold in folds])
        return embeddings

    def _logits(self, embeddings: Tensor, candidates: np.ndarray | None) -> Tensor:
        """Return `(folds, N, C)` logits from each fold's `(N, size)` embeddings."""
        parts = []
        for rows in chunks(np.arange(embeddings.shape[1]), _SCORED_AT_ONCE):
            labels = None
            if candidates is not None:
                labels = to_device(candidates[rows].astype(np.int64), embeddings.device)
            by_fold = zip(self._folds, embeddings[:, rows[0] : rows[-1] + 1], strict=True)
            parts.append(torch.stack([fold.logits(own, labels) for fold, own in by_fold]))
        return torch.cat(parts, 1)
