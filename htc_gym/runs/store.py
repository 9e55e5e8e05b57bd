"""Nested state on disk with no pickle: its structure in NAME.json, its arrays in NAME.safetensors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError
from scipy import sparse

from htc_gym.errors import InputError

State = dict[str, Any]
"""JSON values, NumPy arrays and CSR arrays, in dicts and lists."""


def save_state(state: State, folder: Path, name: str) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, sparse.csr_array):
            return {"$csr": [value.data, value.indices, value.indptr], "shape": list(map(int, value.shape))}
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a saved state cannot hold a {type(value).__name__}")
        key = str(len(arrays))
        arrays[key] = np.require(value, requirements="C")
        return {"$array": key}

    structure = json.dumps(state, default=set_aside)
    # Not save_file, which makes a file that only its owner can read.
    (folder / f"{name}.safetensors").write_bytes(safetensors.numpy.save(arrays))
    (folder / f"{name}.json").write_text(structure, encoding="utf-8")


def load_state(folder: Path, name: str) -> State:
    def put_back(value: dict[str, Any]) -> Any:
        if "$csr" in value:
            return sparse.csr_array(tuple(value["$csr"]), shape=tuple(value["shape"]))
        return arrays[value["$array"]] if "$array" in value else value

    path = folder / f"{name}.safetensors"
    try:
        arrays = safetensors.numpy.load_file(path)
        path = folder / f"{name}.json"
        return json.loads(path.read_text(encoding="utf-8"), object_hook=put_back)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None
