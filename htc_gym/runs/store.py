"""Nested state on disk with no pickle: its structure as JSON, and its arrays as safetensors."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError
from scipy import sparse

from htc_gym.formats.output import write_atomically
from htc_gym.utils.errors import InputError

State = dict[str, Any]
"""JSON values, NumPy arrays and CSR arrays, in dicts and lists."""

_DAMAGE = (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError)


def save_state(state: State, folder: Path, name: str) -> None:
    """Write the state as NAME.json and NAME.safetensors."""
    structure, arrays = _separate_arrays(state)
    write_atomically(folder / f"{name}.safetensors", safetensors.numpy.save(arrays))
    write_atomically(folder / f"{name}.json", structure)


def load_state(folder: Path, name: str) -> State:
    path = folder / f"{name}.safetensors"
    try:
        arrays = safetensors.numpy.load_file(path)
        path = folder / f"{name}.json"
        return _restore_arrays(path.read_bytes(), arrays)
    except _DAMAGE as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def save_packed(state: State, path: Path) -> None:
    """Write the state as one safetensors file with its own checksum, which a single rename puts in place."""
    structure, arrays = _separate_arrays(state)
    arrays["structure"] = np.frombuffer(structure, np.uint8)
    write_atomically(path, safetensors.numpy.save(arrays | {"checksum": _checksum(arrays)}))


def load_packed(path: Path) -> State:
    try:
        arrays = safetensors.numpy.load_file(path)
        if not np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
            raise ValueError("its checksum differs")
        return _restore_arrays(arrays["structure"].tobytes(), arrays)
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: {error}. Delete it to train that stage again") from None


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for key in sorted(arrays):
        digest.update(arrays[key].reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _separate_arrays(state: State) -> tuple[bytes, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, sparse.csr_array):
            return {"$csr": [value.data, value.indices, value.indptr], "shape": list(map(int, value.shape))}
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a saved state holds JSON values and NumPy arrays, not a {type(value).__name__}")
        key = str(len(arrays))
        arrays[key] = np.require(value, requirements="C")
        return {"$array": key}

    return json.dumps(state, default=set_aside).encode(), arrays


def _restore_arrays(structure: bytes, arrays: dict[str, np.ndarray]) -> State:
    def put_back(value: dict[str, Any]) -> Any:
        if "$csr" in value:
            return sparse.csr_array(tuple(value["$csr"]), shape=tuple(value["shape"]))
        return arrays[value["$array"]] if "$array" in value else value

    return json.loads(structure, object_hook=put_back)
