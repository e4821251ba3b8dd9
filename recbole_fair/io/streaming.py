"""Reads a table that is too large for memory: a sample of its users, or all of them in partitions.

Memory grows with the number of users, and not with the number of rows.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.data.ids import IdMap, argsort_ids, normalize_ids, parse_integer_ids
from recbole_fair.errors import InputError
from recbole_fair.io.batches import read_batches, read_file_batches
from recbole_fair.io.files import PartFile, Source, TableBatch, concat_batches, list_part_files
from recbole_fair.io.ids import find_pair_columns, require_id_column
from recbole_fair.io.long_form import PAIR_TABLES, to_long_form
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.schemas import cast_to_schema, is_string_type, unify_schemas
from recbole_fair.io.selecting import filter_batch
from recbole_fair.io.table import Table, get_table_name
from recbole_fair.io.text_encoding import encode_as_text

# The number of rows of a partition, in long form.
PARTITION_ENTRY_COUNT = 1 << 20
# Partitioning an unsorted table keeps one file open for each partition.
_MAX_PARTITION_COUNT = 500
# The size of the table's head, from which its layout and its id columns are inferred.
_HEAD_ROW_COUNT, _HEAD_BYTES = 20_000, 1 << 22
_ROW_NUMBER_COLUMN = "\0row_number"


@dataclass(frozen=True)
class _UserSummary:
    """The result of one pass over a table.

    Attributes:
        user_ids: Its users, sorted by `argsort_ids`.
        row_counts: Each user's row count. Shape (len(user_ids),).
        is_sorted: Whether the rows are in the order of `user_ids`.
        notes: `TableBatch.notes` of the whole table.
        dropped_rows: `TableBatch.dropped_rows` of the whole table.
    """

    user_ids: IdMap
    row_counts: np.ndarray
    is_sorted: bool
    notes: list[str]
    dropped_rows: Counter[str]


class StreamingTable:
    """A table with rows for each user, of which only the rows that `keep_rows` selects count.

    Attributes:
        name: The table's name in messages.
        columns: Its columns, in long form.
        column: The column of user ids.
        entries_per_row: The mean number of long-form rows in one row, which may hold a list.
    """

    def __init__(
        self, source: Source, key: str, options: ExportOptions, known_ids: pd.Index | None = None
    ) -> None:
        """`key` is the option that gave `source`. `known_ids` are another table's user ids."""
        self.name, self.key, self.options = get_table_name(source, key), key, options
        self._read_options = replace(options.get_read_options(key), max_rows=None)
        if isinstance(source, pd.DataFrame):
            batches = read_batches(source, self._read_options, self.name)
            source = concat_batches(list(batches), self.name)
        self.source = source
        head = self._read_head()
        self._schema, self._has_types = head.table.schema, head.has_types
        # The head may hold only rows that keep_rows excludes.
        table = options.model_copy(update={"keep_rows": None}).read_table(head, key)
        self.columns = table.columns
        if key in PAIR_TABLES:
            ids = {} if known_ids is None else {"user": known_ids}
            self.column = find_pair_columns(table, options.user_column, options.item_column, ids)[0]
        else:
            self.column = require_id_column(table, "user", options.user_column, known_ids)
        # A column that exists only in long form is a field of the records in a list.
        stored = Table(head, self.name)
        self._is_expanded = any(
            table.has_column(name) and not stored.has_column(name)
            for name in (self.column, *(options.keep_rows or {}))
        )
        self.entries_per_row = 1.0 if self._is_expanded else max(1.0, len(table) / len(head))
        self._long_schema = table.table.schema

    @property
    def user_ids(self) -> IdMap:
        """All users of the table, sorted by `argsort_ids`. The first use reads the table."""
        return self._summary.user_ids

    @property
    def row_counts(self) -> np.ndarray:
        """The row count of each of `user_ids.tokens`."""
        return self._summary.row_counts

    @property
    def is_sorted(self) -> bool:
        """Whether the rows are in the order of `user_ids`."""
        return self._summary.is_sorted

    @property
    def notes(self) -> list[str]:
        """`TableBatch.notes` of the whole table."""
        return self._summary.notes

    @property
    def dropped_rows(self) -> Counter[str]:
        """`TableBatch.dropped_rows` of the whole table."""
        return self._summary.dropped_rows

    def get_arrow_type(self, column: str) -> pa.DataType | None:
        """Return the input's type of `column`, or None if its format has no types, as CSV."""
        return self._long_schema.field(column).type if self._has_types else None

    def list_files(self) -> list[PartFile]:
        """Return the table's files, by absolute path."""
        if not isinstance(self.source, str | PathLike):
            raise TypeError(f"{self.name} is not a file or a directory.")
        return [replace(part, path=part.path.absolute()) for part in list_part_files(self.source)]

    def read_batches(self, files: Sequence[PartFile] | None = None) -> Iterator[TableBatch]:
        """Yield the selected rows of the table, or of some of its `files`, in one schema."""
        for batch in self._read_all_rows(files):
            yield filter_batch(batch, self.options.keep_rows or {})

    def to_batch(self, table: pa.Table) -> TableBatch:
        """Return `table`, rows from `read_batches` in any order, as a source of a `Table`."""
        name = f"one partition of {self.name}"
        return TableBatch(name, table, pd.RangeIndex(1, len(table) + 1), self._has_types)

    def select_users(self, user_ids: pd.Index) -> TableBatch:
        """Return the rows of `user_ids`. Rows with no user are kept, to be counted or refused."""
        indices = self.user_ids.encode(user_ids)
        selected_keys = self._sort_keys.take(indices[indices > 0] - 1)

        def is_selected(keys: pa.Array) -> pa.Array:
            return pc.if_else(keys.is_valid(), pc.is_in(keys, selected_keys), None)

        return self._concat_batches(
            [
                batch.filter(self._map_users(batch, is_selected).fill_null(True).to_numpy())
                for batch in self.read_batches()
            ]
        )

    def read_partitions(self, temporary_directory: Path) -> Iterator[TableBatch]:
        """Yield the table in partitions, in the order of `user_ids`. Each has all rows of its
        users. An unsorted table is first partitioned into files in `temporary_directory`."""
        entry_counts = self.row_counts.cumsum() * self.entries_per_row
        partition_size = max(PARTITION_ENTRY_COUNT, entry_counts[-1] / _MAX_PARTITION_COUNT)
        first_users = np.flatnonzero(np.diff((entry_counts - 1) // partition_size)) + 1
        slices = self._split_batches(self._sort_keys.take(first_users))
        if not self.is_sorted:
            slices = self._sort_on_disk(slices, temporary_directory)
        for _, group in groupby(slices, itemgetter(0)):
            yield self._concat_batches([batch for _, batch in group])

    def _read_head(self) -> TableBatch:
        """Return the first rows, in the schema of the whole table."""
        batches = read_batches(
            self.source, replace(self._read_options, schema_only=True), self.name
        )
        head = _take_head(batches, self.name)
        if len(head) and not head.has_types:
            return head
        schema = unify_schemas([head.table.schema, *(b.table.schema for b in batches)], self.name)
        if not len(head):
            # The format stores its schema, so no rows have been read yet.
            head = _take_head(read_batches(self.source, self._read_options, self.name), self.name)
        return replace(head, table=cast_to_schema(head.table, schema, self.name))

    def _read_all_rows(self, files: Sequence[PartFile] | None = None) -> Iterator[TableBatch]:
        if files is None:
            batches = read_batches(self.source, self._read_options, self.name)
        else:
            batches = read_file_batches(files, self._read_options, self.name)
        for batch in batches:
            batch = replace(batch, table=cast_to_schema(batch.table, self._schema, self.name))
            if not self._is_expanded:
                yield batch
            elif len(batch):
                table = Table(batch, self.name, ignored_columns=self.options.ignore_columns)
                to_long_form(table, self.key, self.options.get_list_options())
                yield replace(batch, table=table.table, row_numbers=table.row_numbers)

    @cached_property
    def _summary(self) -> _UserSummary:
        counter, dropped_rows = _IdCounter(), Counter[str]()
        notes: dict[str, None] = {}
        for batch in self.read_batches():
            counter.update(_to_hashable(batch.table[self.column]))
            notes |= dict.fromkeys(batch.notes)
            dropped_rows += batch.dropped_rows
        if not counter.run_count:
            self._raise_no_users()
        spellings, row_counts = counter.get_counts()
        # Spellings such as 7 and 7.0 give one token, and a blank cell gives the code -1.
        tokens = encode_as_text(pa.chunked_array([spellings]))
        if not len(tokens.categories):
            self._raise_no_users()
        order = argsort_ids(tokens.categories)
        indices = np.append(np.argsort(order) + 1, 0)[tokens.codes]
        return _UserSummary(
            IdMap(tokens.categories[order], self.get_arrow_type(self.column)),
            np.bincount(indices, row_counts)[1:].astype(np.int64),
            counter.run_count == len(spellings) and bool((np.diff(indices) >= 0).all()),
            list(notes),
            dropped_rows,
        )

    def _raise_no_users(self) -> None:
        """Raise the error of a small table, from one row for each value of keep_rows' columns."""
        examples = []
        for batch in filter(len, self._read_all_rows()):
            table = Table(batch, self.name)
            names = filter(table.has_column, self.options.keep_rows or {})
            codes = {name: table.get_text(table.find_column(name)).codes for name in names}
            is_repeat = pd.DataFrame(codes or {"": np.zeros(len(batch))}).duplicated()
            examples.append(batch.filter(~is_repeat.to_numpy()))
        self.options.read_table(concat_batches(examples, self.name), self.key).get_ids(self.column)
        raise InputError(f"{self.name} has no user ids in '{self.column}'. Add the data.")

    @cached_property
    def _sort_keys(self) -> pa.Array:
        """`user_ids` in a type that is ordered as they are."""
        arrow_type, tokens = self._long_schema.field(self.column).type, self.user_ids.tokens
        if pa.types.is_integer(arrow_type):
            return IdMap(tokens, arrow_type).to_arrow()
        integers = parse_integer_ids(tokens)
        return pa.array(tokens.to_numpy(object), pa.string()) if integers is None else integers

    def _map_users(
        self, batch: TableBatch, function: Callable[[pa.Array], pa.Array]
    ) -> pa.ChunkedArray:
        """Return `function` of the sort key of each row's user. A row with no user has null."""
        cells = _to_hashable(batch.table[self.column])
        if pa.types.is_integer(cells.type):
            return pa.chunked_array([function(cells)])
        # One cell of each run of equal ids is quicker to hash.
        runs = pc.run_end_encode(cells)
        encoded = runs.values.dictionary_encode()
        tokens = normalize_ids(encoded.dictionary)
        keys = pc.if_else(pc.equal(tokens, ""), None, tokens).cast(self._sort_keys.type)
        values = function(keys).take(encoded.indices)
        return pa.chunked_array(
            [pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(runs.run_ends, values))]
        )

    def _split_batches(self, boundaries: pa.Array) -> Iterator[tuple[int, TableBatch]]:
        """Yield each batch's rows by partition. `boundaries` are the partitions' first keys."""

        def find_partitions(keys: pa.Array) -> pa.Array:
            return pc.search_sorted(boundaries, keys, side="right").cast(pa.int16())

        previous_partition = 0
        for batch in filter(len, self.read_batches()):
            # A row with no user joins the row before it, which may be in the previous batch.
            filled = pc.fill_null_forward(self._map_users(batch, find_partitions))
            partitions = filled.fill_null(previous_partition).to_numpy()
            previous_partition = int(partitions[-1])
            if (np.diff(partitions) < 0).any():
                order = np.argsort(partitions, kind="stable")
                row_numbers = batch.row_numbers[order]
                batch = replace(batch, table=batch.table.take(order), row_numbers=row_numbers)
            counts = np.bincount(partitions)
            starts = (counts.cumsum() - counts).tolist()
            for partition in np.flatnonzero(counts).tolist():
                yield partition, batch.slice(starts[partition], int(counts[partition]))

    def _sort_on_disk(
        self, slices: Iterator[tuple[int, TableBatch]], directory: Path
    ) -> Iterator[tuple[int, TableBatch]]:
        """Yield `slices` sorted by partition, by way of a file for each in `directory`."""
        with ExitStack() as stack:
            files = {}
            for partition, batch in slices:
                if partition not in files:
                    path = directory / str(partition)
                    files[partition] = stack.enter_context(pa.OSFile(str(path), "wb"))
                row_numbers = pa.array(batch.row_numbers.to_numpy())
                table = batch.table.append_column(_ROW_NUMBER_COLUMN, row_numbers)
                # Each slice is a stream of its own, since its dictionaries are its own.
                with pa.ipc.new_stream(files[partition], table.schema) as writer:
                    writer.write_table(table)
        for partition in sorted(files):
            with pa.OSFile(str(path := directory / str(partition))) as file:
                while file.tell() < file.size():
                    table = pa.ipc.open_stream(file).read_all()
                    row_numbers = pd.Index(table[_ROW_NUMBER_COLUMN].to_numpy(), copy=False)
                    table = table.drop_columns(_ROW_NUMBER_COLUMN)
                    yield partition, TableBatch(self.name, table, row_numbers, self._has_types)
            path.unlink()

    def _concat_batches(self, batches: list[TableBatch]) -> TableBatch:
        """Return `batches` as one, with the notes of the whole table."""
        rows = concat_batches(batches, self.name)
        return replace(rows, notes=self.notes, dropped_rows=self.dropped_rows)


class _IdCounter:
    """Counts the rows of each distinct id, in memory that is proportional to their number.

    Attributes:
        run_count: The number of runs of equal ids. A grouped table has one for each id.
    """

    def __init__(self) -> None:
        self.run_count = 0
        self._ids: list[pa.Array] = []
        self._row_counts: list[np.ndarray] = []
        self._last_id: pa.Scalar | None = None

    def update(self, ids: pa.Array) -> None:
        """Count the next batch's `ids`. Nulls are skipped."""
        runs = pc.run_end_encode(ids.drop_null())
        if not len(runs):
            return
        self.run_count += len(runs.values) - (runs.values[0] == self._last_id)
        self._last_id = runs.values[-1]
        self._ids.append(runs.values)
        self._row_counts.append(np.diff(runs.run_ends.to_numpy(), prepend=0))
        # Merging costs time in proportion to the ids so far, so it waits for more than that.
        if sum(map(len, self._ids[1:])) > 2 * max(PARTITION_ENTRY_COUNT, len(self._ids[0])):
            distinct_ids, row_counts = self.get_counts()
            self._ids, self._row_counts = [distinct_ids], [row_counts]

    def get_counts(self) -> tuple[pa.Array, np.ndarray]:
        """Return the distinct ids in order of first appearance, and their row counts."""
        encoded = pa.chunked_array(self._ids).dictionary_encode().combine_chunks()
        row_counts = np.bincount(encoded.indices.to_numpy(), np.concatenate(self._row_counts))
        return encoded.dictionary, row_counts


def _take_head(batches: Iterator[TableBatch], name: str) -> TableBatch:
    """Consume the first `batches` of the table `name`, and return its head."""
    head_batches, row_count, byte_count = [], 0, 0
    for batch in batches:
        head_batches.append(batch)
        row_count, byte_count = row_count + len(batch), byte_count + batch.table.nbytes
        if row_count >= _HEAD_ROW_COUNT or byte_count >= _HEAD_BYTES:
            break
    return concat_batches(head_batches, name).slice(0, _HEAD_ROW_COUNT)


def _to_hashable(cells: pa.ChunkedArray) -> pa.Array:
    """Return `cells` as integers or strings, which Arrow can run-length encode and hash."""
    if pa.types.is_integer(cells.type) or is_string_type(cells.type):
        return cells.combine_chunks()
    return pa.array(encode_as_text(cells)).cast(pa.string())
