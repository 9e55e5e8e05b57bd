"""The files that a run is made from: which they are, so that no output replaces one, and whether they have changed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from htc_gym.agents.registry import is_user_agent
from htc_gym.config.settings import TrainConfig
from htc_gym.config.user_code import code_digest
from htc_gym.encoders.registry import is_user_encoder
from htc_gym.encoders.transformer.model_files import checksums
from htc_gym.io.documents.corpus_files import split_files, taxonomy_file
from htc_gym.io.taxonomies import listed_files
from htc_gym.runs import folder
from htc_gym.utils.errors import InputError


def user_code(config: TrainConfig) -> dict[str, Any]:
    """Return the settings that name code of the user's own."""
    named = {
        "agent": is_user_agent(config.agent) and config.agent,
        "encoder": is_user_encoder(config.encoder) and config.encoder,
        "reward": config.reward.function,
    }
    return {key: name for key, name in named.items() if name}


def input_files(config: TrainConfig) -> list[Path]:
    """Return the files and folders that the settings name. No code is imported to find them."""
    paths = [config.taxonomy] if isinstance(config.taxonomy, Path) else [*listed_files(config.taxonomy)]
    if config.data is not None:
        paths += _corpus_files(config.data.expanduser())
    code = [name.rpartition(":")[0] for name in user_code(config).values() if isinstance(name, str)]
    paths += [Path(file) for file in code if file.endswith(".py")]
    for path in _encoder_files(config).values():
        paths += folder.run_files(path) if folder.is_finished(path) else [path]
    return paths


def code_digests(config: TrainConfig) -> dict[str, str]:
    """Return a hash of the user's code, by the setting that names it."""
    return {key: code_digest(name) for key, name in user_code(config).items() if isinstance(name, str)}


def source_digests(config: TrainConfig) -> dict[str, Any]:
    """Return a hash of each source of a run but its data: the user's code, word vectors, and a model's folder."""
    digests: dict[str, Any] = code_digests(config)
    for key, path in _encoder_files(config).items():
        file = path / "run.json" if folder.is_finished(path) else path
        digests[key] = checksums(str(path)) if file.is_dir() else folder.digest(file)
    return digests


def require_same_sources(out: Path, recorded: Mapping[str, Any], config: TrainConfig) -> None:
    """Refuse to go on with the run in `out` if a source has changed. A finished run can do without one that is gone."""
    if not recorded:
        return
    names = user_code(config) | _encoder_files(config)
    for key, digest in source_digests(config).items():
        if recorded.get(key, digest) != digest:
            raise InputError(
                f"{out} cannot be resumed: its {key}, {names[key]}, has changed. Restore it, or train into a new folder"
            )


def _encoder_files(config: TrainConfig) -> dict[str, Path]:
    options = config.encoder_options
    model = options.get("model") or (not is_user_encoder(config.encoder) and config.encoder.partition(":")[2])
    named = {"vectors": options.get("vectors"), "model": options.get("model_folder") or model}
    if _is_present(model) and folder.is_finished(Path(model)):
        named |= {"base run": model, "model": options.get("model_folder")}
    return {key: Path(path) for key, path in named.items() if _is_present(path)}


def _is_present(path: Any) -> TypeGuard[str | Path]:
    """Whether it names a file or folder that can be read. A run may name places that this user cannot enter."""
    return isinstance(path, str | Path) and os.access(path, os.R_OK) and (Path(path).is_file() or Path(path).is_dir())


def _corpus_files(data: Path) -> list[Path]:
    """A corpus folder may also hold a user's reports and predictions, so only the files that are read count."""
    # Where it is unclear which files are read, all of them count.
    with suppress(InputError, OSError):
        if data.is_dir() and (splits := split_files(data)) and ("train" in splits or taxonomy_file(data)):
            return [*splits.values(), *filter(None, [taxonomy_file(data)])]
    return [data]
