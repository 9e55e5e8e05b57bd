"""Nested state on disk with no pickle: its structure as JSON, and its arrays as safetensors."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from scipy import sparse

from htc_gym.io.output import replacing, write_atomically
from htc_gym.utils.errors import InputError

State = dict[str, Any]
"""JSON values, NumPy arrays and CSR arrays, in dicts and lists."""

# Any other OSError, such as a lack of memory or of permission, says nothing about the file's content.
_DAMAGE = (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError, SafetensorError)


def save_state(state: State, folder: Path, name: str) -> None:
    """Write the state as NAME.json and NAME.safetensors."""
    structure, arrays = _separate_arrays(state)
    _write_arrays(folder / f"{name}.safetensors", arrays)
    write_atomically(folder / f"{name}.json", structure)


def load_state(folder: Path, name: str) -> State:
    path = folder / f"{name}.safetensors"
    try:
        arrays = _read_arrays(path)
        path = folder / f"{name}.json"
        return _restore_arrays(path.read_bytes(), arrays)
    except _DAMAGE as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None


def save_packed(state: State, path: Path) -> None:
    """Write the state as one safetensors file with its own checksum, which a single rename puts in place."""
    structure, arrays = _separate_arrays(state)
    arrays["structure"] = np.frombuffer(structure, np.uint8)
    _write_arrays(path, arrays | {"checksum": _checksum(arrays)})


def load_packed(path: Path) -> State:
    try:
        arrays = _read_arrays(path)
        if not np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
            raise ValueError("its checksum differs")
        return _restore_arrays(arrays["structure"].tobytes(), arrays)
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: {error}. Delete it to train that stage again") from None


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read a safetensors file into arrays that NumPy allocates. The library's `load_file` panics without the memory."""
    arrays = {}
    # `safe_open` checks that the header fits the file, so a damaged one cannot ask for a huge array.
    with path.open("rb") as file, safe_open(path, "numpy"):
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
        start = file.tell()
        for key, entry in header.items():
            array = np.empty(entry["shape"], _dtype_named(entry["dtype"]))
            file.seek(start + entry["data_offsets"][0])
            file.readinto(array.reshape(-1).data)
            arrays[key] = array
    return arrays


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Write a safetensors file straight from the arrays.

    The library's `save` holds two more copies of them, which would be a large run's peak of memory, and its
    `save_file` cannot write into the draft that keeps the old file's permissions.
    """
    # The widest types come first, so that every array is aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    header = {}
    start = 0
    for key, array in ordered:
        end = start + array.nbytes
        header[key] = {"dtype": _type_name(array.dtype), "shape": array.shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, array in ordered:
            file.write(array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).data)


def _type_name(dtype: np.dtype) -> str:
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def _dtype_named(name: str) -> np.dtype:
    if name == "BOOL":
        return np.dtype(bool)
    kind = name[0].lower()
    bits = int(name[1:])
    return np.dtype(f"<{kind}{bits // 8}")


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
        if value.dtype.kind not in "biuf" or value.itemsize > 8:
            raise TypeError(f"a saved state holds arrays of real numbers or booleans, not of {value.dtype}")
        key = str(len(arrays))
        arrays[key] = np.require(value, requirements="C")
        return {"$array": key}

    return json.dumps(state, default=set_aside).encode(), arrays


def _restore_arrays(structure: bytes, arrays: dict[str, np.ndarray]) -> State:
    def put_back(value: dict[str, Any]) -> Any:
        if "$csr" in value:
            return sparse.csr_array(tuple(value["$csr"]), shape=tuple(value["shape"]))
        if "$array" in value:
            return arrays[value["$array"]]
        return value

    return json.loads(structure, object_hook=put_back)
