"""The data of a run that does not keep its documents."""

from typing import Any

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.utils.errors import InputError


def find_own_data(config: TrainConfig, results: dict[str, Any]) -> Corpus | str:
    """Return the corpus that the run was trained on, or else a clause that says why it cannot be had."""
    if not config.keep_documents:
        return "it was trained with keep_documents=false"
    return read_own_data(config, results)


def read_own_data(config: TrainConfig, results: dict[str, Any]) -> Corpus | str:
    """As `find_own_data`, but from where training read it, whatever the run was allowed to keep."""
    if config.dataset is None and config.data is None:
        return "it keeps no documents, and its data came from Python"
    if config.dataset is None and config.data and not config.data.exists():
        return f"it keeps no documents, and its data is no longer at {config.data}"
    try:
        corpus = load_corpus(config)
    except InputError as error:
        return f"it keeps no documents, and its data cannot be read ({error})"
    if corpus.fingerprint != results.get("corpus"):
        return f"it keeps no documents, and its data, {config.data or config.dataset}, has changed since training"
    return corpus
