"""Reading the data that a run was trained on again, although detection may have changed since."""

from collections import defaultdict, deque
from typing import Any

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.io.detect.readings import Ambiguous, Reading
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

_MOST_READINGS = 30


def read_own_data(config: TrainConfig, results: dict[str, Any], taxonomy: Taxonomy) -> Corpus | str:
    """Return the corpus that the run was trained on, or else a clause that says why it cannot be had."""
    if config.dataset is None and config.data is None:
        return "it keeps no documents, and its data came from Python"
    if config.dataset is None and config.data and not config.data.exists():
        return f"it keeps no documents, and its data is no longer at {config.data}"
    try:
        corpus = load_as_trained(config, results, taxonomy)
    except InputError as error:
        return f"it keeps no documents, and its data cannot be read ({error.args[0]})"
    if corpus.fingerprint != results.get("corpus"):
        return f"it keeps no documents, and its data, {config.data or config.dataset}, has changed since training"
    return corpus


def load_as_trained(config: TrainConfig, results: dict[str, Any], taxonomy: Taxonomy | None = None) -> Corpus:
    """Load the data in the way that gives the run's fingerprint. If no way does, load it as a new run would.

    The run's own taxonomy says which columns and signs make its labels. Where the user would be asked, the readings
    on offer are tried in turn.
    """
    untried = deque([config])
    if taxonomy is not None and config.data is not None:
        untried.append(config.model_copy(update={"taxonomy": taxonomy}))
    if config.encoding is None and config.data is not None:
        # Earlier releases replaced bad bytes, or took them for a sign of Windows-1252.
        untried += [config.model_copy(update={"encoding": name}) for name in ("utf-8:replace", "cp1252:replace")]
    for _ in range(_MOST_READINGS):
        if not untried:
            break
        settings = untried.popleft()
        try:
            corpus = load_corpus(settings, results.get("text_columns", ()))
        except Ambiguous as error:
            untried += [_with_reading(settings, reading) for reading in error.readings]
        except InputError:
            continue
        else:
            if corpus.fingerprint == results.get("corpus"):
                return corpus
    return load_corpus(config)


def _with_reading(config: TrainConfig, reading: Reading) -> TrainConfig:
    values = defaultdict(list)
    for setting, value in reading.flags:
        values[setting].append(value)
    parsed = validate(TrainConfig, {key: given if len(given) > 1 else given[0] for key, given in values.items()})
    return config.model_copy(update={setting: getattr(parsed, setting) for setting in values})
