"""Parquet tables."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from htc_gym.io.tables.table import Table, batches, check_width
from htc_gym.io.text import check_unpacked, plain_name, read_bytes
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError, is_out_of_memory

_BATCH = 256


def read_parquet(path: Path, size: int | None = None, taxonomy: Taxonomy | None = None) -> Iterator[Table]:
    """Read a file in tables of `size` rows. Messages give a row's number, from 1, in place of a line number."""
    import pyarrow.parquet

    try:
        with _open_seekable(path) as source:
            file = pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            # Each cell takes memory however well its value compresses, so cells count towards the limit.
            check_unpacked(path, sum(part.total_byte_size + 8 * part.num_rows * part.num_columns for part in groups))
            titles = file.schema_arrow.names
            check_width(path, len(titles))
            rows = _rows(path, file, taxonomy)
            index = _range_index(file)
            if index is not None:
                name, numbers = index
                titles.append(name)
                rows = ([*cells, str(number)] for cells, number in zip(rows, numbers, strict=False))
            for batch in batches(enumerate(rows, 1), size):
                yield Table(path, titles, batch)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path}: not a readable Parquet file: {str(error)[:200]}") from None


def _open_seekable(path: Path) -> BinaryIO:
    """Parquet needs to seek, so a compressed file or a pipe is first read into memory."""
    if path.is_file() and plain_name(path).name == path.name.lower():
        return path.open("rb")
    return io.BytesIO(read_bytes(path))


def _range_index(file: Any) -> tuple[str, range] | None:
    """The name and the numbers of an index that counts evenly, such as ids from 1. pandas stores no column for it."""
    match file.schema_arrow.pandas_metadata:
        case {"index_columns": [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]}:
            numbers = range(start, stop, step)
            if len(numbers) == file.metadata.num_rows and name not in file.schema_arrow.names:
                return name, numbers
    return None


def _rows(path: Path, file: Any, taxonomy: Taxonomy | None) -> Iterator[list[Any]]:
    from htc_gym.io.tables.arrow_cells import cells_of, described_features

    features = described_features(file.schema_arrow, taxonomy)
    unpacked = 0
    for batch in file.iter_batches(_BATCH):
        unpacked += batch.nbytes
        check_unpacked(path, unpacked)
        columns = []
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            columns.append(cells_of(array, features.get(name)))
        for cells in zip(*columns, strict=True):
            yield list(cells)
