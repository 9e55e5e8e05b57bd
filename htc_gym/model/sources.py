"""What a run was made from: which files, whether they have changed, and reading its data again as training did."""

import os
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from htc_gym.agents.registry import is_user_agent
from htc_gym.config.settings import TrainConfig
from htc_gym.config.user_code import code_digest
from htc_gym.corpus import Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.encoders.registry import is_user_encoder
from htc_gym.encoders.transformer.model_files import checksums
from htc_gym.io.detect.readings import Ambiguous, Reading
from htc_gym.io.documents.corpus_files import split_files, taxonomy_file
from htc_gym.io.taxonomies import listed_files
from htc_gym.runs import folder
from htc_gym.runs.migrate import earlier_readings
from htc_gym.runs.results import DataInfo
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

_MAX_READINGS = 30


class CorpusLookup(NamedTuple):
    """The outcome of looking for the corpus that a run was trained on."""

    corpus: Corpus | None
    why_missing: str = ""  # If there is no corpus, a clause that can follow "because"


def read_training_corpus(config: TrainConfig, data_info: DataInfo, taxonomy: Taxonomy) -> CorpusLookup:
    """Read the corpus of a run that keeps no documents from the files that it names, if they are unchanged."""

    def missing(cause: str) -> CorpusLookup:
        return CorpusLookup(None, f"it keeps no documents, and its data{cause}")

    if config.dataset is None and config.data is None:
        return missing(" came from Python")
    if config.dataset is None and config.data and not config.data.exists():
        return missing(f" is no longer at {config.data}")
    try:
        corpus = load_as_trained(config, data_info.corpus, data_info.text_columns, taxonomy)
    except InputError as error:
        return missing(f" cannot be read ({error.args[0]})")
    if corpus.fingerprint != data_info.corpus:
        return missing(f", {config.data or config.dataset}, has changed since training")
    return CorpusLookup(corpus)


def load_as_trained(
    config: TrainConfig, fingerprint: str | None, text_columns: Sequence[str] = (), taxonomy: Taxonomy | None = None
) -> Corpus:
    """Load the data in the way that gives the run's fingerprint. If no way does, load it as a new run would.

    Detection may have changed since training. The run's own taxonomy says which columns and signs make its labels.
    Where the user would be asked, the readings on offer are tried in turn.
    """
    untried = deque([config])
    if taxonomy is not None and config.data is not None:
        untried.append(config.model_copy(update={"taxonomy": taxonomy}))
    untried += earlier_readings(config)
    for _ in range(_MAX_READINGS):
        if not untried:
            break
        settings = untried.popleft()
        try:
            corpus = load_corpus(settings, text_columns)
        except Ambiguous as error:
            untried += [_with_reading(settings, reading) for reading in error.readings]
        except InputError:
            continue
        else:
            if corpus.fingerprint == fingerprint:
                return corpus
    return load_corpus(config)


def _with_reading(config: TrainConfig, reading: Reading) -> TrainConfig:
    values = defaultdict(list)
    for setting, value in reading.flags:
        values[setting].append(value)
    settings: dict[str, Any] = {}
    for setting, given in values.items():
        settings[setting] = given if len(given) > 1 else given[0]
    parsed = validate(TrainConfig, settings)
    return config.model_copy(update={setting: getattr(parsed, setting) for setting in settings})


def user_code(config: TrainConfig) -> dict[str, Any]:
    """Return the settings that name code of the user's own."""
    named: dict[str, Any] = {}
    if is_user_agent(config.agent):
        named["agent"] = config.agent
    if is_user_encoder(config.encoder):
        named["encoder"] = config.encoder
    if config.reward.function:
        named["reward"] = config.reward.function
    return named


def input_files(config: TrainConfig) -> list[Path]:
    """Return the files and folders that the settings name. No code is imported to find them."""
    paths = [config.taxonomy] if isinstance(config.taxonomy, Path) else list(listed_files(config.taxonomy))
    if config.data is not None:
        paths += _corpus_files(config.data.expanduser())
    modules = [name.rpartition(":")[0] for name in user_code(config).values() if isinstance(name, str)]
    paths += [Path(module) for module in modules if module.endswith(".py")]
    for path in _encoder_files(config).values():
        if folder.is_finished(path):
            paths += folder.run_files(path)
        else:
            paths.append(path)
    return paths


def code_digests(config: TrainConfig) -> dict[str, str]:
    """Return a hash of the user's code, by the setting that names it."""
    return {key: code_digest(name) for key, name in user_code(config).items() if isinstance(name, str)}


def source_digests(config: TrainConfig) -> dict[str, Any]:
    """Return a hash of each source of a run but its data: the user's code, word vectors, and a model's folder."""
    digests: dict[str, Any] = code_digests(config)
    for key, path in _encoder_files(config).items():
        if folder.is_finished(path):
            digests[key] = folder.digest(path / "run.json")
        elif path.is_dir():
            digests[key] = checksums(str(path))
        else:
            digests[key] = folder.digest(path)
    return digests


def require_same_sources(out: Path, recorded: Mapping[str, Any], config: TrainConfig) -> None:
    """Refuse to go on with the run in `out` if a source has changed. A finished run can do without one that is gone."""
    if not recorded:
        return
    names = user_code(config) | _encoder_files(config)
    for key, digest in source_digests(config).items():
        if key in recorded and recorded[key] != digest:
            raise InputError(
                f"{out} cannot be resumed: its {key}, {names[key]}, has changed. Restore it, or train into a new folder"
            )


def _encoder_files(config: TrainConfig) -> dict[str, Path]:
    """Return the files and folders that the encoder reads and that are present, by what a message calls them."""
    options = config.encoder_options
    model = options.get("model")
    if not model and not is_user_encoder(config.encoder):
        model = config.encoder.partition(":")[2]
    named = {"vectors": options.get("vectors"), "model": options.get("model_folder")}
    if _is_present(model) and folder.is_finished(Path(model)):
        named["base run"] = model
    elif not named["model"]:
        named["model"] = model
    return {key: Path(path) for key, path in named.items() if _is_present(path)}


def _is_present(path: Any) -> TypeGuard[str | Path]:
    """Whether it names a file or folder that can be read. A run may name places that this user cannot enter."""
    if not isinstance(path, str | Path) or not os.access(path, os.R_OK):
        return False
    return Path(path).is_file() or Path(path).is_dir()


def _corpus_files(data: Path) -> list[Path]:
    """A corpus folder may also hold a user's reports and predictions, so only the files that are read count."""
    # Where it is unclear which files are read, all of them count.
    with suppress(InputError, OSError):
        splits = split_files(data) if data.is_dir() else {}
        if splits:
            taxonomy = taxonomy_file(data)
            if taxonomy is not None:
                return [*splits.values(), taxonomy]
            if "train" in splits:
                return list(splits.values())
    return [data]
