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

    metadata = schema.metadata or {}
    match json.loads(metadata.get(b"huggingface", "{}"), object_hook=unless_numbered):
        case {"info": {"features": dict(features)}}:
            return features
    return {}


def cells_of(array: pa.Array, feature: Any) -> list[Any]:
    """A cell for each value. `feature` is Hugging Face's description of the column, if there is one."""
    match feature:
        case [inner] | {"feature": inner, "_type": str()}:  # A list, which the array's own type shows as well
            return cells_of(array, inner)
        case {"_type": "ClassLabel", "names": [_, *_] as names} if pa.types.is_integer(array.type):
            classes = pc.if_else(pc.less(array, 0), None, array)  # A negative class means that there is no label.
            return cells_of(pa.array(names).take(classes), None)
    if pa.types.is_dictionary(array.type):
        return cells_of(array.dictionary_decode(), feature)
    if pa.types.is_map(array.type):
        return _map_cells(array)
    cells: list[Any]
    if pa.types.is_struct(array.type):
        cells = _struct_cells(array, feature)
    elif pa.types.is_nested(array.type):
        cells = _list_cells(array, feature)
    elif pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        cells = _number_cells(array)
    else:
        return [_scalar_cell(scalar) for scalar in array]
    for row in np.flatnonzero(array.is_null()):
        cells[row] = ""
    return cells


def _map_cells(maps: pa.Array) -> list[Any]:
    entry_type = pa.struct([maps.type.key_field, maps.type.item_field])
    cells = cells_of(maps.cast(pa.list_(entry_type)), None)
    for row, entries in enumerate(cells):
        if entries != "":
            cells[row] = dict(entry.values() for entry in entries)
    return cells


def _struct_cells(structs: pa.Array, feature: Any) -> list[Any]:
    keys = [field.name for field in structs.type]
    features = feature if isinstance(feature, dict) else {}
    columns = [cells_of(array, features.get(key)) for key, array in zip(keys, structs.flatten(), strict=True)]
    return [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]


def _list_cells(lists: pa.Array, feature: Any) -> list[Any]:
    if _are_embeddings(lists):
        return [""] * len(lists)
    items = cells_of(lists.flatten(), feature)
    ends = np.cumsum(lists.value_lengths().fill_null(0))
    return [items[start:end] for start, end in pairwise([0, *ends])]


def _number_cells(numbers: pa.Array) -> list[Any]:
    """Each number is spelled once. NumPy spells a float32 as it was typed, where Python gives 1.100000023841858."""
    distinct, inverse = np.unique(numbers.fill_null(0).to_numpy(), return_inverse=True)
    spellings = np.array([cell_of(number) for number in distinct], object)
    return spellings[inverse].tolist()


def _are_embeddings(lists: pa.Array) -> bool:
    """Long lists of fractions are neither texts nor labels, and spelling them out would take minutes."""
    values = lists.flatten()
    is_long = len(values) >= _SHORTEST_EMBEDDING * (len(lists) - lists.null_count)
    if not is_long or not pa.types.is_floating(values.type):
        return False
    fractions, _ = np.modf(values.drop_null())
    return (fractions != 0).any()


def _scalar_cell(scalar: pa.Scalar) -> Any:
    try:
        value = scalar.as_py()
    except (ValueError, OverflowError):  # Python's own times have no nanoseconds, and no year past 9999.
        value = scalar.cast(pa.string()).as_py()
    is_image_or_sound = isinstance(value, bytes) and b"\0" in value
    return "" if is_image_or_sound else cell_of(value)
