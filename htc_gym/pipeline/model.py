"""A trained encoder and agent together: what a run folder holds, and what predicts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.agents.base import Agent, Decisions
from htc_gym.agents.registry import agent_class
from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Features
from htc_gym.encoders.pinned_options import with_model_folder
from htc_gym.encoders.registry import make_encoder
from htc_gym.envs.rules import target_labels
from htc_gym.metrics import score_predictions
from htc_gym.pipeline.calibration import Calibration
from htc_gym.pipeline.sources import user_code
from htc_gym.runs.folder import SavedRun, read_run, require_unused, write_run
from htc_gym.runs.lock import locked
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError
from htc_gym.utils.processes import distributed_map
from htc_gym.utils.progress import track

# `all_scores` makes several dense arrays of a batch by all labels.
_DENSE_BATCH = 512
_DECIMALS = 4


class PredictionsWithGold(NamedTuple):
    """A model's labels for N documents, beside the gold ones."""

    predicted: sparse.csr_array  # bool (N, L)
    gold: sparse.csr_array  # bool (N, L)
    taxonomy: Taxonomy  # The gold's: the model's own labels, followed by any that it has never met
    logits: np.ndarray  # One for each entry of `predicted`
    inconsistent: float  # The share of documents that lacked the ancestor of a label until the agent added it


@dataclass
class Model:
    """A fitted agent, which holds its encoder, with the calibration of its scores and the results of its training."""

    agent: Agent
    calibration: Calibration = field(default_factory=Calibration)
    results: dict[str, Any] = field(default_factory=dict)

    @property
    def taxonomy(self) -> Taxonomy:
        return self.agent.encoder.taxonomy

    @property
    def text_columns(self) -> list[str]:
        return self.results.get("text_columns", [])

    def predict(self, documents: Documents) -> Iterator[dict[str, float]]:
        """Yield each document's labels, in the taxonomy's order, with the probability that each is right."""
        for decided in self._decide(documents):
            logits, labels = decided.logits, self.taxonomy.labels
            names = [labels[label] for label in logits.indices.tolist()]
            scores = self._scores(logits.data).tolist()
            for start, end in pairwise(logits.indptr.tolist()):
                yield dict(zip(names[start:end], scores[start:end], strict=True))

    def all_scores(self, documents: Documents) -> np.ndarray:
        """Return the `(N, L)` probabilities of all labels, whether or not they are placed."""
        scores = np.empty((len(documents), len(self.taxonomy)))
        for rows in track(chunks(np.arange(len(documents)), _DENSE_BATCH), "predicting"):
            _, logits = self.agent.predict(self.agent.encoder.transform(documents.take(rows)))
            scores[rows] = self._scores(self.taxonomy.cap_by_parents(logits))
        return scores

    def predict_with_gold(
        self, split: Split, features: Features | None = None, wider: Taxonomy | None = None
    ) -> PredictionsWithGold:
        """Predict the labels of `split`, and return them beside its gold.

        Args:
            features: The split's features, if they are at hand. They spare encoding it again.
            wider: The taxonomy of the gold, if it has new labels after the model's own. Those count as missed.
        """
        gold = target_labels(wider or self.taxonomy, self.agent.config, split.gold)
        shown = gold[:, : len(self.taxonomy)] if self.agent.reads_gold else None
        parts = list(self._decide(split.documents, features, shown))
        logits = sparse.vstack([part.logits for part in parts], format="csr")
        predicted = sparse.csr_array((np.ones(logits.nnz, bool), logits.indices, logits.indptr), gold.shape)
        inconsistent = sum(part.inconsistent for part in parts) / len(split)
        return PredictionsWithGold(predicted, gold, wider or self.taxonomy, logits.data, inconsistent)

    def evaluate(
        self, split: Split, features: Features | None = None, wider: Taxonomy | None = None
    ) -> dict[str, float]:
        found = self.predict_with_gold(split, features, wider)
        return score_predictions(found.predicted, found.gold, self.agent.config.ordered)

    def calibrate(self, split: Split, features: Features) -> None:
        """Fit the scores to how often the labels predicted for held-out documents are right."""
        if (found := self.predict_with_gold(split, features)).predicted.nnz:
            self.calibration = Calibration.fit(found.logits, found.gold[found.predicted.nonzero()])

    def save(self, folder: Path) -> None:
        """Write a run into a folder that is new or empty."""
        with locked(folder):
            require_unused(folder)
            self.write(folder)

    def write(self, folder: Path) -> None:
        agent, encoder = self.agent, self.agent.encoder
        # With every option spelled out, so that a later change of a default cannot change this model.
        options = {"encoder_options": encoder.options, "agent_options": agent.options}
        config = agent.config.model_copy(update={key: part.model_dump(mode="json") for key, part in options.items()})
        state = {"agent": agent.get_state(), "calibration": self.calibration._asdict()}
        write_run(SavedRun(config, self.taxonomy, encoder.get_state(), state, self.results), folder)

    @classmethod
    def load(
        cls, folder: Path, device: str = "auto", trust_code: bool = False, model_folder: Path | None = None
    ) -> "Model":
        """Open a run. `model_folder` is where its pretrained model is now, if that has moved."""
        run = read_run(folder)
        config = with_model_folder(run.config.model_copy(update={"device": device}), model_folder)
        for key, name in user_code(config).items():
            if key != "reward" and not trust_code:  # Predicting needs no reward.
                raise InputError(
                    f"{folder} needs the code of {name}, which loading would run. "
                    "If you trust it, pass --trust-code, or trust_code=True in Python"
                )
        encoder = make_encoder(config, run.taxonomy)
        try:
            encoder.set_state(run.encoder)
            agent = agent_class(config.agent)(config, encoder)
            agent.set_state(run.agent["agent"])
            return cls(agent, Calibration(**run.agent["calibration"]), run.results)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{folder} is damaged: its files do not fit together ({error})") from None

    def _decide(
        self, documents: Documents, features: Features | None = None, gold: sparse.csr_array | None = None
    ) -> Iterator[Decisions]:
        def decide(rows: np.ndarray) -> Decisions:
            encoded = self.agent.encoder.transform(documents.take(rows)) if features is None else features[rows]
            return self.agent.decide_batch(encoded, None if gold is None else gold[rows])

        batches = chunks(np.arange(len(documents)), self.agent.documents_per_batch)
        return distributed_map(decide, track(batches, "predicting"))

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        return self.calibration.probabilities(logits).round(_DECIMALS)
