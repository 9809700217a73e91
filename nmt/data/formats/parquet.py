"""Parquet, as the Hugging Face Hub serves it."""

import io
from collections.abc import Iterator
from typing import Any

from nmt.data.files import File, check_size
from nmt.data.formats.table import Table, table_of_records
from nmt.errors import InputError, extra

_BATCH_ROWS = 1024


def read_parquet(file: File) -> Table:
    with extra("parquet", f"Reading {file.path}"):
        import pyarrow as arrow
        from pyarrow import parquet

    def without_times(kind: Any) -> Any:
        """Python has no type for nanoseconds."""
        if arrow.types.is_struct(kind):
            return arrow.struct([field.with_type(without_times(field.type)) for field in kind])
        if arrow.types.is_list(kind):
            return arrow.list_(without_times(kind.value_type))
        return arrow.int64() if getattr(kind, "unit", None) == "ns" else kind

    def records() -> Iterator[Any]:
        opened, size = parquet.ParquetFile(io.BytesIO(file.data)), 0
        check_size(file.path, sum(opened.metadata.row_group(n).total_byte_size for n in range(opened.num_row_groups)))
        for batch in opened.iter_batches(_BATCH_ROWS, use_threads=False):
            size += batch.nbytes  # the size on record counts a repeated sentence once
            check_size(file.path, size)
            schema = arrow.schema([field.with_type(without_times(field.type)) for field in batch.schema])
            yield from batch.cast(schema).to_pylist(maps_as_pydicts="lossy")

    try:
        return table_of_records(file.path, enumerate(records(), start=1))
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {file.path} as Parquet: {str(error).splitlines()[0]}") from error
