"""Parquet tables."""

import io
from collections.abc import Iterator
from pathlib import Path

from htc_gym.io.batches import batches
from htc_gym.io.tables.records import cell_of
from htc_gym.io.tables.table import Table, check_width
from htc_gym.io.text import check_unpacked, plain_name, read_bytes
from htc_gym.utils.errors import InputError, is_out_of_memory

_BATCH = 256


def read_parquet(path: Path, size: int | None = None) -> Iterator[Table]:
    """Read a file in tables of `size` rows. Messages give a row's number, from 1, in place of a line number."""
    import pyarrow.parquet

    def rows() -> Iterator[list]:
        unpacked = 0
        for batch in file.iter_batches(_BATCH):
            check_unpacked(path, unpacked := unpacked + batch.nbytes)
            yield from ([*map(cell_of, row)] for row in zip(*(part.to_pylist() for part in batch.columns), strict=True))

    try:
        # Parquet needs to seek, so a compressed file or a pipe is first read into memory.
        plain = path.is_file() and plain_name(path).name == path.name.lower()
        with path.open("rb") if plain else io.BytesIO(read_bytes(path)) as source:
            file = pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            # Each cell takes memory however well its value compresses, so cells count towards the limit.
            check_unpacked(path, sum(part.total_byte_size + 8 * part.num_rows * part.num_columns for part in groups))
            check_width(path, len(names := file.schema_arrow.names))
            yield from (Table(path, names, batch) for batch in batches(enumerate(rows(), 1), size))
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path}: not a readable Parquet file: {str(error)[:200]}") from None
