"""What triage needs to know about a model. Each part is worked out when it is first wanted, and then kept."""

from functools import cached_property

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import in_parts
from htc_gym.evidence.term_space import TermSpace
from htc_gym.model.assignable import implying_labels
from htc_gym.model.model import Model
from htc_gym.model.scope import Likeness, are_empty, familiarity, least_familiarity
from htc_gym.model.thresholds import NO_RECORD, PrecisionThresholds, Reach, Record
from htc_gym.utils.progress import log

# Why a document needs review.
EMPTY = "empty"
UNFAMILIAR = "unfamiliar"
UNSURE = "unsure"
UNPROMISED = "unpromised"


class TriageContext:
    def __init__(self, model: Model) -> None:
        self._model = model

    @staticmethod
    def of(model: Model) -> "TriageContext":
        return model.worked_out.setdefault("grounds", TriageContext(model))

    @cached_property
    def filing(self) -> np.ndarray:
        """Bool `(L,)`: the labels that documents are filed under directly."""
        return self._model.assignable_labels()

    @cached_property
    def implying(self) -> np.ndarray:
        return implying_labels(self._model.taxonomy, self.filing)

    def cuts(self, precision: float) -> PrecisionThresholds:
        """Return the cuts that keep a promise, or raise `CannotPromise`."""
        record = self._record
        if isinstance(record, str):
            raise Reach().refusal(precision, record)
        return record.cuts(precision, sum(self._model.results.get("documents", {}).values()))

    def likeness(self, documents: Documents) -> Likeness | None:
        return None if self.space is None else Likeness.of(self.space, documents)

    def out_of_scope(self, documents: Documents, likeness: Likeness | None) -> np.ndarray:
        """Return `(N,)` objects: `EMPTY`, `UNFAMILIAR`, or "" for a document that is in scope."""
        found = np.full(len(documents), "", object)
        if likeness is not None:
            found[likeness.familiarity < self._least_familiarity] = UNFAMILIAR
        found[are_empty(documents)] = EMPTY
        return found

    @cached_property
    def space(self) -> TermSpace | None:
        """The encoder's own space, or else one of the training documents, or else one of the encoder's vocabulary."""
        encoder = self._model.agent.encoder
        space = TermSpace.of(encoder)
        if space is not None:
            return space
        corpus = self._model.own_data
        if not isinstance(corpus, str):
            return TermSpace.fit(corpus.train, encoder.taxonomy, encoder.token_rules) if len(corpus.train) else None
        space = TermSpace.of_vocabulary(encoder)
        if space is None:
            log.warning("This run cannot tell an unfamiliar document from a familiar one, because %s", corpus)
        return space

    @cached_property
    def examples(self) -> tuple[Documents, sparse.csc_array, sparse.csr_array] | None:
        """The documents that the model learned from, their gold with its ancestors, and their vectors in `space`."""
        if isinstance(corpus := self._model.own_data, str):
            log.warning("This run cannot show the nearest labelled documents, because %s", corpus)
            return None
        parts = [corpus.split(name) for name in self._model.agent.config.learned_splits]
        if not any(parts) or self.space is None:
            return None
        split = Split.join([part for part in parts if len(part)])
        vectors = in_parts(self.space.vectors, split.documents, "reading the labelled documents")
        return split.documents, self._model.taxonomy.close(split.gold).tocsc(), sparse.csr_array(vectors)

    @cached_property
    def _record(self) -> Record | str:
        """The model's own record, or one that is made now from its dev split, or a clause on why there is none."""
        model = self._model
        if model.record:
            return model.record
        if model.results.get("documents", {}).get("dev") == 0:
            return NO_RECORD
        lacking = "the run has no record of how it did on its dev split"
        if model.agent.config.refit:
            return f"{lacking}, and was refitted on that split. Train it again"
        if isinstance(corpus := model.own_data, str):
            return f"{lacking}, and {corpus}. Put the data back, or train it again"
        if not len(corpus.dev):
            return NO_RECORD
        return model.record_on(corpus.dev, model.predict_with_gold(corpus.dev))

    @cached_property
    def _least_familiarity(self) -> float:
        model = self._model
        if self.space is None or self.space.training is None:
            return 0.0  # With no neighbours to measure by, only a document with no known term is unfamiliar.
        if model.record and model.record.least_familiarity is not None:
            return model.record.least_familiarity
        # After a refit the encoder's own space holds dev too, which would then look wholly familiar.
        holds_dev = model.agent.config.refit and TermSpace.of(model.agent.encoder) is not None
        if holds_dev or isinstance(corpus := model.own_data, str):
            return 0.0
        return least_familiarity(familiarity(self.space, corpus.dev.documents))
