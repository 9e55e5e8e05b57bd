"""Arrow's typed values as cells: text, or lists and dicts of cells, as JSON gives them."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from htc_gym.io.tables.records import cell_of
from htc_gym.taxonomy import Taxonomy

_SHORTEST_EMBEDDING = 32


def described_features(schema: pa.Schema, taxonomy: Taxonomy | None) -> dict[str, Any]:
    """Hugging Face's description of each column, without the names of classes that `taxonomy` knows only by number."""

    def unless_numbered(feature: dict[str, Any]) -> dict[str, Any]:
        match feature:
            case {"_type": "ClassLabel", "names": list(names)} if taxonomy:
                is_named = any(taxonomy.matches(str(name)) for name in names)
                if not is_named and any(taxonomy.matches(str(number)) for number in range(len(names))):
                    return {}
        return feature

    match json.loads((schema.metadata or {}).get(b"huggingface", "{}"), object_hook=unless_numbered):
        case {"info": {"features": dict(features)}}:
            return features
    return {}


def cells_of(array: pa.Array, feature: Any) -> list[Any]:
    """A cell for each value. `feature` is Hugging Face's description of the column, if there is one."""
    match feature:
        case [inner] | {"feature": inner, "_type": str()}:  # A list, which the array's own type shows as well
            return cells_of(array, inner)
        case {"_type": "ClassLabel", "names": [_, *_] as names} if pa.types.is_integer(array.type):
            return cells_of(pa.array(names).take(pc.if_else(pc.less(array, 0), None, array)), None)
    if pa.types.is_dictionary(array.type):
        return cells_of(array.dictionary_decode(), feature)
    if pa.types.is_map(array.type):
        entries = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
        return [row if row == "" else dict(entry.values() for entry in row) for row in cells_of(entries, None)]
    if pa.types.is_struct(array.type):
        keys = [field.name for field in array.type]
        features = feature if isinstance(feature, dict) else {}
        columns = map(cells_of, array.flatten(), map(features.get, keys))
        cells: list[Any] = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    elif pa.types.is_nested(array.type):
        if _are_embeddings(array):
            return [""] * len(array)
        values = cells_of(array.flatten(), feature)
        ends = np.cumsum(array.value_lengths().fill_null(0))
        cells = [values[start:end] for start, end in pairwise([0, *ends])]
    elif pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        # Each number is spelled once. NumPy spells a float32 as it was typed, where Python gives 1.100000023841858.
        numbers, places = np.unique(array.fill_null(0).to_numpy(), return_inverse=True)
        cells = np.array([*map(cell_of, numbers)], object)[places].tolist()
    else:
        return [*map(_cell, array)]
    for row in np.flatnonzero(array.is_null()):
        cells[row] = ""
    return cells


def _are_embeddings(lists: pa.Array) -> bool:
    """Long lists of fractions are neither texts nor labels, and spelling them out would take minutes."""
    values = lists.flatten()
    is_long = len(values) >= _SHORTEST_EMBEDDING * (len(lists) - lists.null_count)
    return is_long and pa.types.is_floating(values.type) and (np.modf(values.drop_null())[0] != 0).any()


def _cell(scalar: pa.Scalar) -> Any:
    try:
        value = scalar.as_py()
    except (ValueError, OverflowError):  # Python's own times have no nanoseconds, and no year past 9999.
        value = scalar.cast(pa.string()).as_py()
    is_image_or_sound = isinstance(value, bytes) and b"\0" in value
    return "" if is_image_or_sound else cell_of(value)
