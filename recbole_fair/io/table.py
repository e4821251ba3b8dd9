"""A table in memory: parses its columns as ids, numbers or times, and records each one's role."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_fair.data.limits import handle_memory_error
from recbole_fair.errors import InputError, suggest
from recbole_fair.io.batches import is_filled, read_batches
from recbole_fair.io.cells import CellError, parse_numbers, parse_times
from recbole_fair.io.column_names import normalize_column_name
from recbole_fair.io.files import Source, TableBatch, concat_batches
from recbole_fair.io.read_options import ReadOptions
from recbole_fair.io.schemas import (
    DUPLICATE_SUFFIX,
    UNNAMED_PREFIX,
    is_nested_field,
    is_string_type,
)
from recbole_fair.io.text_encoding import encode_as_text

_MAX_LISTED_NAMES = 12
# The number of cells from which a column's kind is inferred.
_SAMPLE_SIZE = 200


class Table:
    """All rows of a source. Raises InputError if it has none.

    Args:
        source: A file, a directory, a DataFrame, or rows that were read before.
        name: What messages call a DataFrame. A file is called by its path.
        options: How to read `source`.
        ignored_columns: Columns that get a role only if an option names them.

    Attributes:
        table: The cells.
        row_numbers: Each row's number among the source's data rows, from 1.
        roles: What each column was read as, by column.
        notes: Messages on what was omitted or changed.
    """

    def __init__(
        self,
        source: Source,
        name: str,
        options: ReadOptions | None = None,
        ignored_columns: Collection[str] = (),
    ) -> None:
        self.name = get_source_name(source, name)
        with handle_memory_error(self.name):
            batches = read_batches(source, options or ReadOptions(), self.name)
            rows = concat_batches(list(batches), self.name)
        if not len(rows):
            raise InputError(f"{self.name} has no rows. Add the data.")
        self._set_rows(_drop_redundant_columns(rows.table), rows.row_numbers)
        self.notes, self.has_types = rows.notes, rows.has_types
        for reason, row_count in rows.dropped_rows.items():
            self.add_note(f"left out {row_count:,} rows {reason}.")
        self.roles: dict[str, str] = {}
        self._ignored = set(map(normalize_column_name, ignored_columns))

    def __len__(self) -> int:
        return len(self.table)

    def take_rows(self, rows: np.ndarray, columns: dict[str, Any] | None = None) -> None:
        """Keep or repeat the rows at the indices `rows`. Messages still cite the source's rows.

        Args:
            rows: The old index of each new row.
            columns: Columns of length `len(rows)` to add or replace. None removes a column.
        """
        columns = columns or {}
        table = self.table.drop_columns([name for name in columns if name in self.columns])
        table = table.take(rows)
        for name, cells in columns.items():
            table = table if cells is None else table.append_column(name, cells)
        self._set_rows(table, self.row_numbers.take(rows))

    def describe_row(self, row: int) -> str:
        """Return the location of the row at index `row`, for a message."""
        return f"{self.name}, data row {self.row_numbers[row]}"

    def add_note(self, message: str) -> None:
        """Add `message`, which starts in lower case, to `notes`."""
        self.notes.append(f"In {self.name}: {message}")

    def describe_roles(self) -> list[str]:
        """Return a message with each column's role, followed by `notes`."""
        return [f"Read {len(self):,} rows of {self.name}: {self.format_roles()}", *self.notes]

    def format_roles(self) -> str:
        """Return the end of a sentence that gives each column's role."""
        by_role: dict[str, list[str]] = {}
        for column, role in self.roles.items():
            by_role.setdefault(role, []).append(column)
        roles = "; ".join(
            f"{role} from {format_names(columns)}" for role, columns in by_role.items()
        )
        unused = [column for column in self.columns if column not in self.roles]
        suffix = f" Not used: {format_names(unused)}." if unused else ""
        return f"{roles}.{suffix}"

    def has_column(self, name: str) -> bool:
        """Return whether a column matches `name`, ignoring letter case and punctuation."""
        return bool(self._match_columns(name))

    def find_column(self, name: str) -> str:
        """Return the one column that matches `name`, ignoring letter case and punctuation."""
        matches = self._match_columns(name)
        if len(matches) > 1:
            raise InputError(f"{self.name} has more than one column '{name}'. Rename one.")
        if not matches:
            raise InputError(f"{self.name} has no column '{name}'. {suggest(name, self.columns)}")
        return matches[0]

    def get_unassigned(self, names: Collection[str] | None = None) -> list[str]:
        """Return the columns with no role that are not ignored.

        With `names`, these are the columns with one of those normalized names. Without, they
        exclude the fields of nested records, whose values never decide a role.
        """
        return [
            column
            for column, normalized in self._normalized_names.items()
            if column not in self.roles
            and normalized not in self._ignored
            and (column not in self._nested_columns if names is None else normalized in names)
        ]

    def find_nested_columns(self, names: Collection[str]) -> list[str]:
        """Return the unassigned fields of nested records whose own name, such as `scores` in
        `output.scores`, is one of the normalized `names`."""
        unassigned = self.get_unassigned(
            {self._normalized_names[column] for column in self._nested_columns}
        )
        return [
            column
            for column in unassigned
            if column in self._nested_columns
            and normalize_column_name(column.rpartition(".")[2]) in names
        ]

    def assign_role(self, column: str, role: str) -> str:
        """Record that `column` is read as `role`, and return `column`."""
        self.roles[column] = role
        return column

    def get_role_column(self, role: str) -> str:
        """Return the first column that has `role`."""
        return next(column for column, assigned in self.roles.items() if assigned == role)

    def ignore_columns(self, names: Iterable[str]) -> None:
        """Exclude the columns `names` from the search for roles."""
        self._ignored |= set(map(normalize_column_name, names))

    def holds_lists(self, column: str) -> bool:
        """Return whether the Arrow type of `column` is nested."""
        data_type = self.table[column].type
        return pa.types.is_nested(data_type) or isinstance(data_type, pa.FixedShapeTensorType)

    def get_arrow_type(self, column: str) -> pa.DataType | None:
        """Return the input's type of `column`, or None if its format has no types, as CSV."""
        return self.table[column].type if self.has_types else None

    def is_empty(self, column: str) -> bool:
        """Return whether every cell of `column` is null or blank."""
        return _is_empty(self.table[column])

    def sample_text(self, column: str) -> pd.Series:
        """Return the distinct strings in the first filled cells of `column`."""
        cells = self.table[column]
        if not is_filled(cells[:_SAMPLE_SIZE]).any():
            cells = cells.filter(is_filled(cells))
        try:
            return pd.Series(encode_as_text(cells[:_SAMPLE_SIZE]).categories)
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            return pd.Series([], dtype=str)

    def get_text(self, column: str, missing_values: Collection[str] = ()) -> pd.Categorical:
        """Return `column` as normalized strings. Blanks and `missing_values` have the code -1."""
        if column not in self._texts:
            if self.holds_lists(column):
                raise InputError(
                    f"{self.name}: the column '{column}' holds lists, not single values."
                )
            try:
                self._texts[column] = encode_as_text(self.table[column])
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(f"{self.name}: the column '{column}' is not text.") from error
        cells = self._texts[column]
        if not missing_values:
            return cells
        missing = cells.categories.intersection(_normalize_values(missing_values))
        return cells.remove_categories(missing)

    def match_values(self, column: str, values: Collection[object]) -> np.ndarray:
        """Return whether each cell of `column` is one of an option's `values`, in any case."""
        cells = self.get_text(column)
        is_listed = cells.categories.str.casefold().isin(_normalize_values(values).str.casefold())
        return np.append(is_listed, False)[cells.codes]

    def get_ids(self, column: str, unique: bool = False) -> pd.Categorical:
        """Return the ids in `column`. Raises InputError for a blank, or a repeat if `unique`."""
        ids = self.get_text(column)
        self.check_ids_present(column, ids.codes >= 0)
        if unique and len(ids.categories) < len(ids):
            row = pd.Series(ids.codes).duplicated().to_numpy().argmax()
            raise InputError(
                f"{self.describe_row(row)}: {column} '{ids[row]}' is repeated. Keep one row for "
                f"each."
            )
        return ids

    def check_ids_present(self, column: str, has_id: np.ndarray) -> None:
        """Raise InputError for the first row of `column` where `has_id` is false."""
        if not has_id.all():
            location = self.describe_row(int(has_id.argmin()))
            raise InputError(f"{location}: {column} is empty. Correct or remove that row.")

    def get_numbers(self, column: str, missing_values: Collection[str] | None = None) -> np.ndarray:
        """Return `column` as float64, with NaN for blanks and `missing_values`.

        `missing_values` is None where that option does not apply, so that no error suggests it.
        """
        cells = self.table[column]
        if not (pa.types.is_temporal(cells.type) or missing_values):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                # Arrow would scan a whole column of words before it raised.
                cells[:_SAMPLE_SIZE].cast(pa.float64(), safe=False)
                return cells.cast(pa.float64(), safe=False).to_numpy()
        return self.parse_column(column, missing_values, parse_numbers)

    def get_finite_numbers(self, column: str) -> np.ndarray:
        """Return `column` as float64. Raises InputError for a value that is not finite."""
        values = self.get_numbers(column)
        self.check_finite(column, np.isfinite(values))
        return values

    def check_finite(self, column: str, is_finite: np.ndarray) -> None:
        """Raise InputError for the first row of `column` where `is_finite` is false."""
        if not is_finite.all():
            raise InputError(
                f"{self.describe_row(int(is_finite.argmin()))}: {column} is empty, NaN or "
                f"infinite. Correct or remove that row."
            )

    def try_numbers(self, column: str) -> np.ndarray | None:
        """Return `column` as float64, or None if it holds words, lists or dates."""
        if self.holds_lists(column) or pa.types.is_temporal(self.table[column].type):
            return None
        try:
            parse_numbers(self.sample_text(column))
            return self.get_numbers(column)
        except CellError, InputError:
            return None

    def parse_times(
        self, column: str, missing_values: Collection[str], day_first: bool | None
    ) -> np.ndarray:
        """Return `cells.parse_times` of `column`, with NaN for blanks and `missing_values`."""
        cells = self.table[column]
        is_numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        if not missing_values and is_numeric:
            return self.get_numbers(column)
        if not missing_values and is_string_type(cells.type):
            with suppress(pa.ArrowInvalid):
                cells[:_SAMPLE_SIZE].cast(pa.int64())
                return cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy()
        return self.parse_column(
            column, missing_values, lambda texts: parse_times(texts, day_first)
        )

    def parse_column(
        self,
        column: str,
        missing_values: Collection[str] | None,
        parse: Callable[[pd.Series], np.ndarray],
    ) -> np.ndarray:
        """Return each row's value, where `parse` maps the distinct strings of `column` to floats.

        A CellError becomes an InputError that cites the row.
        `missing_values` is as in `get_numbers`.
        """
        cells = self.get_text(column, missing_values or ())
        try:
            return np.append(parse(pd.Series(cells.categories)), np.nan)[cells.codes]
        except CellError as error:
            row = int((cells.codes == error.index).argmax())
            remedy = ""
            if error.may_be_missing and missing_values is None:
                remedy = " Correct or remove that row."
            elif error.may_be_missing:
                remedy = " If it means missing, list it in --missing_values."
            message = f"{self.describe_row(row)}: {column} is '{cells[row]}', {error}{remedy}"
            raise InputError(message) from None

    def _set_rows(self, table: pa.Table, row_numbers: pd.Index) -> None:
        self.table, self.row_numbers = table, row_numbers
        self.columns: list[str] = table.column_names
        self._normalized_names = {column: normalize_column_name(column) for column in self.columns}
        self._nested_columns = {field.name for field in table.schema if is_nested_field(field)}
        self._texts: dict[str, pd.Categorical] = {}

    def _match_columns(self, name: str) -> list[str]:
        names = self._normalized_names
        if name in names and name + DUPLICATE_SUFFIX not in names:
            return [name]
        normalized = normalize_column_name(name)
        return [column for column in self.columns if normalized and names[column] == normalized]


def get_source_name(source: Source, default: str) -> str:
    """Return what messages call `source`: its path, or `default` for a DataFrame."""
    if isinstance(source, TableBatch):
        return source.name
    return str(source) if isinstance(source, str | PathLike) else default


def get_table_name(source: Source, key: str) -> str:
    """Return what messages call `source`, which the option `key` gave."""
    return get_source_name(source, f"the {key.replace('_', ' ')}")


def format_names(names: Iterable[str]) -> str:
    """Return the first of `names`, quoted and separated by commas, for a message."""
    quoted = [f"'{name}'" for name in names]
    omitted_count = len(quoted) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(quoted[:_MAX_LISTED_NAMES]) + suffix


def _normalize_values(values: Collection[object]) -> pd.Index:
    return encode_as_text(pa.chunked_array([list(map(str, values))], pa.string())).categories


def _is_empty(column: pa.ChunkedArray) -> bool:
    return not (is_filled(column[:_SAMPLE_SIZE]).any() or is_filled(column).any())


def _drop_redundant_columns(table: pa.Table) -> pa.Table:
    """Drop each empty column with no name, and each copy of a column with the same name."""
    redundant = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        original = name.rstrip(DUPLICATE_SUFFIX)
        is_copy = original != name and original in table.column_names and table[original] == column
        if is_copy or (name.startswith(UNNAMED_PREFIX) and _is_empty(column)):
            redundant.append(name)
    return table.drop_columns(redundant)
