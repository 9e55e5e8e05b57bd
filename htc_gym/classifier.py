"""The scikit-learn face."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from htc_gym.corpus import Corpus
from htc_gym.formats.in_memory import documents_of, rows_from
from htc_gym.formats.rows import survey
from htc_gym.formats.taxonomies import as_taxonomy
from htc_gym.pipeline.held_out import labelled_for
from htc_gym.pipeline.model import Model
from htc_gym.pipeline.train import resolve_config, train
from htc_gym.runs import folder
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

_ARGUMENTS = ("agent", "encoder", "reward", "seed", "device")


class HTCClassifier(BaseEstimator):
    """Files texts, or the rows of a sparse matrix, into a label hierarchy. A tenth of them is held out as dev.

    Args:
        taxonomy: A `Taxonomy`, a file, a networkx DiGraph or a dict. By default the labels' paths make one.
        agent: The agent's name.
        encoder: The encoder's name, or None for the agent's own choice.
        reward: A reward's name, table or function, as in `gym.make`, or None for the agent's own choice.
        seed: The same seed gives the same model on a CPU.
        device: "auto", "cpu", "cuda" or "mps".
        levels: Whether a row of `y` such as `["Animal", "Mammal"]` is the levels of one path, as in HiClass, or
            separate labels. None leaves that to what the rows look like.
        settings: Any other settings of docs/settings.md, such as `{"max_labels": 3}`.

    Attributes:
        classes_: The label ids, once fitted.
    """

    def __init__(
        self,
        *,
        taxonomy: Any = None,
        agent: str = "self-critical",
        encoder: str | None = None,
        reward: Any = None,
        seed: int = 0,
        device: str = "auto",
        levels: bool | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.taxonomy = taxonomy
        self.agent = agent
        self.encoder = encoder
        self.reward = reward
        self.seed = seed
        self.device = device
        self.levels = levels
        self.settings = settings

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from documents `X` and, for each, a list of labels or a single one."""
        given = {name: value for name in _ARGUMENTS if (value := getattr(self, name)) is not None}
        config = resolve_config(given | (self.settings or {}))
        source = config.taxonomy if self.taxonomy is None else self.taxonomy
        taxonomy = None if source is None else as_taxonomy(source)
        rows = rows_from(X, y, config, taxonomy, self.levels)
        separators, (labels,) = survey([[rows]], config, taxonomy)
        if not labels:
            raise InputError("no document has a label")
        taxonomy = taxonomy or Taxonomy.from_paths(labels)
        split = rows.split_label_cells(separators).to_split(taxonomy, config.skip_unknown_labels)
        corpus = Corpus.from_splits(taxonomy, split, test=split.take(np.arange(0)), split_seed=config.split_seed)
        return self._adopt(train(config, corpus=corpus))

    def predict(self, X: Any) -> list[list[str]]:
        """Each document's label ids, with all their ancestors."""
        return [list(scores) for scores in self.predict_scores(X)]

    def predict_scores(self, X: Any) -> list[dict[str, float]]:
        """Each document's predicted label ids, with the chance that each is right."""
        check_is_fitted(self)
        return list(self._model.predict(documents_of(X, self._model.agent.config)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """`(documents, labels)` chances, in the order of `classes_`. A label's is never above its parent's."""
        check_is_fitted(self)
        return self._model.all_scores(documents_of(X, self._model.agent.config))

    def score(self, X: Any, y: Any) -> float:
        """Samples-F1. A label that `fit` never met counts as missed."""
        check_is_fitted(self)
        config, taxonomy = self._model.agent.config, self._model.taxonomy
        splits, wider = labelled_for(taxonomy, [rows_from(X, y, config, taxonomy, self.levels)], config)
        return self._model.evaluate(next(splits), wider=wider)["samples_f1"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a run folder, which must not hold anything yet."""
        check_is_fitted(self)
        folder.create(Path(path))
        self._model.write(Path(path))

    def __sklearn_tags__(self) -> Tags:
        # Not tagged a classifier: cross-validation would then refuse lists of labels, in trying to stratify by them.
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _adopt(self, model: Model) -> Self:
        self._model = model
        self.classes_ = np.array(model.taxonomy.labels, object)
        return self


def load(path: str | os.PathLike[str], *, device: str = "auto", trust_code: bool = False) -> HTCClassifier:
    """The fitted classifier in a run folder, from `htc-gym train` or from `HTCClassifier.save`.

    A run with an agent or encoder of the user's own loads only with `trust_code`, since that imports the code.
    """
    model = Model.load(Path(path), device, trust_code)
    config = model.agent.config
    settings = config.model_dump(exclude={"dataset", "data", "data_options", "taxonomy"})
    arguments = {name: settings.pop(name) for name in _ARGUMENTS}
    taxonomy = None if model.taxonomy.derived else model.taxonomy
    return HTCClassifier(taxonomy=taxonomy, settings=settings, **arguments)._adopt(model)
