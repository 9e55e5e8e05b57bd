"""What triage needs to know about a model. Each part is worked out when it is first wanted, and then kept."""

from functools import cached_property

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import in_parts
from htc_gym.encoders.evidence.inspection import TermSpace
from htc_gym.pipeline.filing import implying_labels
from htc_gym.pipeline.model import Model
from htc_gym.pipeline.promise import CannotPromise, Cuts, TrackRecord, what_it_takes
from htc_gym.pipeline.scope import are_empty, familiarity, least_familiarity
from htc_gym.utils.progress import log

EMPTY, UNFAMILIAR, UNSURE = "empty", "unfamiliar", "unsure"


class Grounds:
    def __init__(self, model: Model) -> None:
        self._model = model

    @staticmethod
    def of(model: Model) -> "Grounds":
        return model.worked_out.setdefault("grounds", Grounds(model))

    @cached_property
    def filing(self) -> np.ndarray:
        """Bool `(L,)`: the labels that documents are filed under directly."""
        return self._model.filing_labels()

    @cached_property
    def implying(self) -> np.ndarray:
        return implying_labels(self._model.taxonomy, self.filing)

    def cuts(self, precision: float) -> Cuts:
        """Return the cuts that keep a promise, or raise `CannotPromise`."""
        if isinstance(record := self._record, str):
            raise CannotPromise(
                f"a precision of {precision:g} cannot be promised: {record}. {what_it_takes(precision)}"
            )
        return record.cuts(precision)

    def out_of_scope(self, documents: Documents) -> np.ndarray:
        """Return `(N,)` objects: `EMPTY`, `UNFAMILIAR`, or "" for a document that is in scope."""
        found = np.full(len(documents), "", object)
        if self.space is not None:
            found[familiarity(self.space, documents) < self._least_familiarity] = UNFAMILIAR
        found[are_empty(documents)] = EMPTY
        return found

    @cached_property
    def space(self) -> TermSpace | None:
        """The encoder's own space, or else one that is built from the training documents, if those can be had."""
        if (space := TermSpace.of(self._model.agent.encoder)) is not None:
            return space
        if isinstance(corpus := self._model.own_data, str):
            log.warning("This run cannot tell an unfamiliar document from a familiar one, because %s", corpus)
            return None
        return TermSpace.fit(corpus.train.documents) if len(corpus.train) else None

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
    def _record(self) -> TrackRecord | str:
        """The model's own record, or one that is made now from its dev split, or a clause on why there is none."""
        model = self._model
        if model.record:
            return model.record
        if model.results.get("documents", {}).get("dev") == 0:
            return "the run has no held-out documents"
        lacking = "the run has no record of how it did on its dev split"
        if model.agent.config.refit:
            return f"{lacking}, and was refitted on that split. Train it again"
        if isinstance(corpus := model.own_data, str):
            return f"{lacking}, and {corpus}. Put the data back, or train it again"
        if not len(corpus.dev):
            return "the run has no held-out documents"
        return model.record_on(corpus.dev, model.predict_with_gold(corpus.dev))

    @cached_property
    def _least_familiarity(self) -> float:
        model = self._model
        if model.record and model.record.least_familiarity is not None:
            return model.record.least_familiarity
        # After a refit the encoder's own space holds dev too, which would then look wholly familiar.
        holds_dev = model.agent.config.refit and TermSpace.of(model.agent.encoder) is not None
        if holds_dev or self.space is None or isinstance(corpus := model.own_data, str):
            return 0.0
        return least_familiarity(familiarity(self.space, corpus.dev.documents))
