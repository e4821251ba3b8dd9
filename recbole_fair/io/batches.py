"""The one reader of tables. A small table and a large one differ only in their batch count."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recbole_fair.data.limits import check_count
from recbole_fair.errors import InputError
from recbole_fair.io.columnar import (
    convert_dataframe,
    count_row_group_entries,
    read_feather,
    read_orc,
    read_parquet,
    restore_range_index,
)
from recbole_fair.io.decoding import read_head, read_text_blocks
from recbole_fair.io.delimited import parse_delimited
from recbole_fair.io.files import (
    SUPPORTED_FORMATS,
    PartFile,
    Source,
    TableBatch,
    list_part_files,
    open_file,
)
from recbole_fair.io.header import HEADER_SEARCH_ROWS, find_header
from recbole_fair.io.json_tables import read_json
from recbole_fair.io.read_options import ReadOptions
from recbole_fair.io.schemas import (
    DUPLICATE_SUFFIX,
    UNNAMED_PREFIX,
    is_string_type,
    normalize_columns,
)
from recbole_fair.io.workbooks import read_workbook

# The number of values in each column of a batch. Text is read by `decoding.BLOCK_BYTES`.
BATCH_ENTRY_COUNT = 1 << 20
# These make the estimate of a text file's row count an upper bound in practice.
_MIN_BYTES_PER_ROW, _MAX_COMPRESSION_RATIO = 8, 6
# What pandas, Spark and Hive call the columns of a table that has no header.
_DEFAULT_COLUMN_NAME = re.compile(r"(_c|_col)?\d+")


def read_batches(
    source: Source, options: ReadOptions, name: str = "the table"
) -> Iterator[TableBatch]:
    """Yield the rows of `source`, without blank rows and rows that repeat the header.

    Batches may be empty. Their schemas may differ: see `concat_batches` and `unify_schemas`.

    Args:
        source: A file, a directory of part files, a DataFrame, or rows that were read before.
        options: How to read it.
        name: Its name in messages.
    """
    if isinstance(source, str | PathLike):
        yield from read_file_batches(list_part_files(source), options, name)
        return
    if isinstance(source, pd.DataFrame):
        check_count(len(source), options.max_rows, "rows", name)
        table = _name_columns(convert_dataframe(source), options, name)
        source = drop_non_data_rows(TableBatch(name, table, pd.RangeIndex(1, len(table) + 1), True))
    elif not isinstance(source, TableBatch):
        raise InputError(f"Give {name} as a file or a DataFrame, not {type(source).__name__}.")
    yield source.slice(0, BATCH_ENTRY_COUNT)
    for start in range(BATCH_ENTRY_COUNT, len(source), BATCH_ENTRY_COUNT):
        yield replace(source.slice(start, BATCH_ENTRY_COUNT), dropped_rows=Counter())


def read_file_batches(
    files: Sequence[PartFile], options: ReadOptions, name: str
) -> Iterator[TableBatch]:
    """Yield `read_batches` of the table `name` that consists of `files`."""
    row_count, first_path, first_columns = 0, None, set()
    for part in files:
        notes: list[str] = []
        for table, file_format, has_types in _read_file(part, options, notes):
            if not len(table) and not options.schema_only:
                continue
            row_numbers = pd.RangeIndex(row_count + 1, row_count + len(table) + 1)
            row_count += len(table)
            check_count(row_count, options.max_rows, "rows", name)
            table = _name_columns(table, options, name)
            batch = drop_non_data_rows(TableBatch(name, table, row_numbers, has_types, list(notes)))
            table = _append_partition_keys(batch.table, part)
            if first_path is None:
                first_path, first_columns = part.path, set(table.column_names)
            # JSON writers omit null fields, so only an unrelated file shares no column.
            is_sparse = file_format == "json" and not first_columns.isdisjoint(table.column_names)
            if set(table.column_names) != first_columns and not is_sparse:
                raise InputError(
                    f"{first_path} and {part.path} have different columns. A directory must hold "
                    "the parts of one table, each with its header."
                )
            yield replace(batch, table=table)


def estimate_entry_count(source: Source) -> int:
    """Return a rough upper bound on the row count of `source` in long form, from its metadata."""
    if isinstance(source, pd.DataFrame):
        return len(source)
    if not isinstance(source, str | PathLike):
        return 0
    entry_count = 0
    for part in list_part_files(source):
        with open_file(part.path) as (file, file_format):
            if file_format == "parquet":
                entry_count += sum(count_row_group_entries(pq.ParquetFile(file)))
            else:
                ratio = 1 if isinstance(file, pa.OSFile) else _MAX_COMPRESSION_RATIO
                entry_count += part.path.stat().st_size * ratio // _MIN_BYTES_PER_ROW
    return entry_count


def drop_non_data_rows(batch: TableBatch) -> TableBatch:
    """Return `batch` without blank rows, and without the headers of concatenated files."""
    has_content = np.zeros(len(batch), dtype=bool)
    for column in batch.table.columns:
        if not has_content.all():
            has_content |= is_filled(column)
    batch = batch.filter(has_content)
    is_header = np.full(len(batch), batch.table.num_columns > 1)
    for name, column in zip(batch.table.column_names, batch.table.columns, strict=True):
        if is_header.any() and not name.startswith(UNNAMED_PREFIX):
            is_header &= is_string_type(column.type) and (
                pc.equal(column, name.rstrip(DUPLICATE_SUFFIX)).fill_null(False).to_numpy()
            )
    return batch.filter(~is_header, "that repeat the header")


def is_filled(column: pa.ChunkedArray) -> np.ndarray:
    """Return whether each cell of `column` is neither null nor blank."""
    if not is_string_type(column.type):
        return column.is_valid().to_numpy()
    is_blank = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
    return ~is_blank.fill_null(True).to_numpy()


def _read_file(
    part: PartFile, options: ReadOptions, notes: list[str]
) -> Iterator[tuple[pa.Table, str, bool]]:
    """Yield the tables in `part`, each with the file's format and whether its ids have types."""
    path, has_types = part.path, True
    with open_file(path) as (file, file_format):
        blocks = read_text_blocks(file, path, options.encoding, notes)
        match file_format:
            case "json" | "jsonl":
                for table, has_types in read_json(blocks, path, file_format == "jsonl", options):
                    yield table, "json", has_types
                return
            case "parquet":
                parquet = pq.ParquetFile(file, pre_buffer=False)
                schema, row_count = parquet.schema_arrow, parquet.metadata.num_rows
                check_count(row_count, options.max_rows, "rows", path)
                if options.schema_only:
                    schemas = [schema.empty_table()] if row_count else []
                    tables = restore_range_index(schemas, schema, row_count)
                else:
                    tables = read_parquet(parquet, BATCH_ENTRY_COUNT)
            case "feather":
                tables = read_feather(file)
            case "orc":
                tables = read_orc(file)
            case "workbook":
                tables = iter([convert_dataframe(read_workbook(file, part, options))])
                has_types = False
            case "delimited":
                head = read_head(blocks, 2 * HEADER_SEARCH_ROWS)
                if (header := find_header(head, str(path), options)) is None:
                    return
                tables, has_types = parse_delimited(head, blocks, header, str(path)), False
                del head
            case "numpy":
                raise InputError(f"{path}: only vectors may be NumPy files. Save it as CSV.")
            case _:
                raise InputError(
                    f"{path}: such files are not read. The supported formats are "
                    f"{SUPPORTED_FORMATS}."
                )
        for table in tables:
            yield table, file_format, has_types


def _name_columns(table: pa.Table, options: ReadOptions, name: str) -> pa.Table:
    has_default_names = all(map(_DEFAULT_COLUMN_NAME.fullmatch, table.column_names))
    if (
        options.column_names
        and has_default_names
        and table.num_columns
        and options.match_column_count([table.num_columns], name)
    ):
        table = table.rename_columns(options.column_names)
    return normalize_columns(table)


def _append_partition_keys(table: pa.Table, part: PartFile) -> pa.Table:
    """Polars and DuckDB keep a partition's column in its files too. That one has the type."""
    stored_names = {name.casefold() for name in table.column_names}
    for key, value in part.partition_keys.items():
        if key.casefold() not in stored_names:
            table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table
