"""Slow results, such as the features of a corpus's splits, kept on disk by a hash of all that they depend on.

Deleting the cache loses only time.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from htc_gym.config.user_code import class_digest
from htc_gym.corpus import Corpus, matrix_digest
from htc_gym.datasets.home import data_home
from htc_gym.encoders.base import Encoder, Features, in_parts
from htc_gym.io.output import PRIVATE_FOLDER, write_atomically
from htc_gym.runs.folder import FORMAT_VERSION, digest
from htc_gym.runs.store import State, load_state, save_state
from htc_gym.utils.errors import InputError, is_out_of_memory
from htc_gym.utils.processes import gather
from htc_gym.utils.progress import log

# An entry, or the draft of one that a killed process left. Anything else in the folder is not ours.
_ENTRY = re.compile(r"\w+-[0-9a-f]{32}(\.\w+\.partial)?")
# The folders of the package whose code decides what an encoder computes.
_SOURCE_FOLDERS = ("encoders", "evidence", "sparse", "utils")
_may_write = ContextVar("may_write", default=True)


def cached(kind: str, key: Any, compute: Callable[[], State]) -> State:
    """Return the state stored for `key`, any JSON value. If there is none, or it is damaged, compute and store it."""
    # An entry is never migrated, so one of another format must not be found.
    key_hash = hashlib.sha256(json.dumps([FORMAT_VERSION, key]).encode()).hexdigest()
    folder = cache_folder() / f"{kind}-{key_hash[:32]}"
    stored = None
    try:
        if os.access(folder, os.R_OK):  # Another user's entry is private, and not damaged.
            stored = _read(folder)
    except (InputError, OSError) as error:
        if is_out_of_memory(error):
            raise
        log.warning("The cache entry %s is damaged, so it is computed again", folder)
        shutil.rmtree(folder, ignore_errors=True)
    # Processes may share the computing, so all do it or none does.
    if all(gather(stored is not None)) and stored is not None:
        return stored
    state = compute()
    try:
        if _may_write.get():
            _write(state, folder)
    except OSError as error:
        if not os.access(folder, os.F_OK):
            log.warning("Could not cache features in %s: %s", folder.parent, error.strerror)
    return state


@contextmanager
def read_only_cache() -> Iterator[None]:
    """Add no entries meanwhile. This is for work on texts that must be erasable, of which an entry would be a copy."""
    token = _may_write.set(False)
    try:
        yield
    finally:
        _may_write.reset(token)


def cache_folder() -> Path:
    return data_home() / "cache"


def cache_entries() -> dict[Path, int]:
    """Return the folder of each of this user's entries, with its size in bytes."""
    sizes = {}
    for entry in cache_folder().glob("*"):
        if _ENTRY.fullmatch(entry.name) and os.access(entry, os.R_OK):
            sizes[entry] = sum(file.stat().st_size for file in entry.rglob("*") if file.is_file())
    return sizes


@cache
def encoders_digest() -> str:
    """Return a hash of the encoders' source, so that no version is served what another computed."""
    package = Path(__file__).parents[1]
    source_hash = hashlib.sha256()
    for folder in _SOURCE_FOLDERS:
        for path in sorted((package / folder).rglob("*.py")):
            source_hash.update(path.read_bytes())
    return source_hash.hexdigest()


def model_version(model: str) -> list[Any]:
    """Return what identifies a model in a cache key. A folder's name is not enough, since it can be overwritten."""
    version: list[Any] = [model]
    if Path(model).is_dir():
        for file in sorted(Path(model).iterdir()):
            version.append([file.name, file.stat().st_size, file.stat().st_mtime_ns])
    return version


def _read(folder: Path) -> State:
    if (folder / "sha256").read_bytes() != _checksums(folder):
        raise InputError(f"{folder} does not match its checksums")
    return load_state(folder, "state")


def _write(state: State, folder: Path) -> None:
    folder.parent.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    # Renamed into place, since several worker processes may fill the same entry at once.
    with tempfile.TemporaryDirectory(".partial", f"{folder.name}.", folder.parent) as scratch:
        draft = Path(scratch, "entry")
        draft.mkdir(PRIVATE_FOLDER)
        save_state(state, draft, "state")
        write_atomically(draft / "sha256", _checksums(draft))
        draft.rename(folder)


def _checksums(folder: Path) -> bytes:
    return "".join(f"{digest(folder / name)}  {name}\n" for name in ("state.json", "state.safetensors")).encode()


class SplitFeatures:
    """Fits `encoder` on first use, and encodes each split once. A slow encoder and its features are kept on disk."""

    def __init__(self, encoder: Encoder, corpus: Corpus) -> None:
        self._encoder = encoder
        self._corpus = corpus
        self._by_split: dict[str, Features] = {}

    def __getitem__(self, split: str) -> Features:
        if not self._by_split:
            self._by_split["train"] = self._fit()
        if split not in self._by_split:
            self._by_split[split] = self._transform(split)
        return self._by_split[split]

    def _fit(self) -> Features:
        encoder = self._encoder
        train = self._corpus.train
        encoder.pin_model()
        if not encoder.needs_labels:
            self._give_unlabelled()
        if not encoder.cached:
            return encoder.fit(train)

        def fit() -> State:
            features = encoder.fit(train)
            return {"features": features, "encoder": encoder.get_state()}

        entry = cached(type(encoder).__name__, self._key(), fit)
        # The state is restored after a fresh fit too, so that a run is the same whether or not the cache held it.
        encoder.set_state(entry["encoder"])
        return entry["features"]

    def _give_unlabelled(self) -> None:
        """Give the encoder the unlabelled documents, and the dev split if there are no training documents."""
        encoder = self._encoder
        corpus = self._corpus
        encoder.unlabelled = corpus.unlabelled_documents
        if len(corpus.train) or not len(corpus.dev):
            return
        encoder.dev = corpus.dev
        if not encoder.unlabelled:
            # With nothing else to go on, dev's texts show what documents are like. Test's are never used.
            encoder.unlabelled = corpus.dev.documents

    def _transform(self, split: str) -> Features:
        encoder = self._encoder
        documents = self._corpus.split(split).documents
        if not encoder.cached:
            return encoder.transform_split(documents)

        def transform() -> State:
            return {"features": in_parts(encoder.transform, documents, f"encoding {split}")}

        key = [*self._key(), documents.fingerprint, matrix_digest(documents.gaps).hex()]
        return cached(type(encoder).__name__, key, transform)["features"]

    def _key(self) -> list[object]:
        """Return all that decides what the encoder learns."""
        encoder = self._encoder
        train = self._corpus.train
        taxonomy = self._corpus.taxonomy
        options = encoder.options.model_dump(mode="json")
        key: list[object] = [
            encoders_digest(),
            class_digest(type(encoder)),
            options,
            encoder.token_rules,
            encoder.keeps_documents,
            train.documents.fingerprint,
            matrix_digest(train.documents.gaps).hex(),
            matrix_digest(train.gold).hex(),
            [taxonomy.edges, taxonomy.names, taxonomy.descriptions, taxonomy.synonyms],
        ]
        if options.get("model"):
            key.append(["model", model_version(options["model"])])
        if encoder.unlabelled:
            key.append(["unlabelled", encoder.unlabelled.fingerprint])
        if encoder.dev:
            key.append(["dev", encoder.dev.documents.fingerprint, matrix_digest(encoder.dev.gold).hex()])
        return key
