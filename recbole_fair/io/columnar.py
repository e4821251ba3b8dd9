"""Reads the formats that store typed columns: Parquet, Feather, ORC and DataFrames."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather


def read_parquet(parquet: pq.ParquetFile, entry_count: int) -> Iterator[pa.Table]:
    """Yield the rows of `parquet` in tables of about `entry_count` values for each column."""
    tables = _read_row_groups(parquet, entry_count)
    return restore_range_index(tables, parquet.schema_arrow, parquet.metadata.num_rows)


def count_row_group_entries(parquet: pq.ParquetFile) -> list[int]:
    """Return each row group's row count in long form: a list column has several values a row."""
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    return [
        max((group.column(index).num_values for index in range(group.num_columns)), default=0)
        for group in groups
    ]


def read_feather(file: IO[bytes]) -> Iterator[pa.Table]:
    """Yield the record batches of a Feather file. Version 1 has none, and is read whole."""
    is_version_1 = file.read(4) == b"FEA1"
    file.seek(0)
    if is_version_1:
        return iter([feather.read_table(file)])
    reader = pa.ipc.open_file(file)
    indices = range(reader.num_record_batches)
    tables = (pa.Table.from_batches([reader.get_batch(index)]) for index in indices)
    if not _list_range_indices(reader.schema):
        return tables
    row_count = sum(len(reader.get_batch(index)) for index in indices)
    return restore_range_index(tables, reader.schema, row_count)


def read_orc(file: IO[bytes]) -> Iterator[pa.Table]:
    """Yield the stripes of an ORC file."""
    from pyarrow import orc

    reader = orc.ORCFile(file)
    return (pa.Table.from_batches([reader.read_stripe(index)]) for index in range(reader.nstripes))


def restore_range_index(
    tables: Iterable[pa.Table], schema: pa.Schema, row_count: int
) -> Iterator[pa.Table]:
    """Yield a file's `tables`, with a column for a named pandas index of consecutive ids.

    pandas stores such an index in the metadata of `schema`. The metadata is stale if its length
    is not the file's `row_count`.
    """
    indices = {
        name: ids for name, ids in _list_range_indices(schema).items() if len(ids) == row_count
    }
    start = 0
    for table in tables:
        for name, all_ids in indices.items():
            ids = all_ids[start : start + len(table)]
            table = table.append_column(name, pa.array(np.arange(ids.start, ids.stop, ids.step)))
        start += len(table)
        yield table


def convert_dataframe(frame: pd.DataFrame) -> pa.Table:
    """Return `frame` as an Arrow table, with its named index levels as columns."""
    if any(name and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [_convert_series(column) for _, column in frame.items()]
    return pa.table(columns, [str(name) for name in frame.columns])


def _read_row_groups(parquet: pq.ParquetFile, entry_count: int) -> Iterator[pa.Table]:
    # With all row groups in one call, Arrow would keep what it has read until the end.
    pending: list[int] = []
    pending_entry_count = 0
    for group, group_entry_count in enumerate(count_row_group_entries(parquet)):
        if pending and pending_entry_count + group_entry_count > entry_count:
            yield parquet.read_row_groups(pending)
            pending, pending_entry_count = [], 0
        if group_entry_count <= entry_count:
            pending.append(group)
            pending_entry_count += group_entry_count
            continue
        row_count = parquet.metadata.row_group(group).num_rows * entry_count // group_entry_count
        for batch in parquet.iter_batches(max(1, row_count), [group]):
            yield pa.Table.from_batches([batch])
    if pending:
        yield parquet.read_row_groups(pending)


def _list_range_indices(schema: pa.Schema) -> dict[str, range]:
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and index["name"] and index["name"] not in schema.names
    }


def _convert_series(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype) and isinstance(
        column.cat.categories, pd.IntervalIndex
    ):
        column = column.cat.rename_categories(str)
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError:
        # The column mixes numbers and strings.
        return pa.array(column.astype("string"), from_pandas=True)
