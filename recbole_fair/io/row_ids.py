"""Reads the id of each row of a matrix: a list of ids in row order, or a map to row indices."""

import io
import json
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.io.column_names import ID_NAMES, ROW_NAME, has_id_name, normalize_column_name
from recbole_fair.io.decoding import read_text_blocks
from recbole_fair.io.files import open_file
from recbole_fair.io.ids import require_id_column
from recbole_fair.io.options import TableOptions
from recbole_fair.io.table import Table
from recbole_fair.io.targets import has_fractions

_SEPARATOR = r"[,;|\t]"
_EXTERNAL_ID_NAME = re.compile(r"(?i)raw|org|orig|external")


@dataclass(frozen=True)
class RowIds:
    """The ids of a matrix's rows.

    Attributes:
        ids: The ids.
        origin: Their source, for messages.
        rows: Each id's row index, if a column gives it. Shape (len(ids),).
        understood: Messages on how their table was read.
        columns: The columns of that table.
    """

    ids: pd.Series
    origin: str
    rows: np.ndarray | None = None
    understood: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)

    def get_arrow_type(self) -> pa.DataType | None:
        """Return the type of `ids` if they are integers. Strings may come from a text file."""
        dtype = self.ids.dtype
        is_integer = isinstance(dtype, np.dtype) and dtype.kind in "iu"
        return pa.from_numpy_dtype(dtype) if is_integer else None


def read_row_ids(source: Any, kind: str, row_count: int, options: TableOptions) -> RowIds:
    """Return the `kind` ids, user or item, in `source`, for a matrix of `row_count` rows."""
    key = f"{kind}_ids"
    if isinstance(source, list | pd.Series | pd.Index | np.ndarray):
        return RowIds(pd.Series(list(source)), key)
    suffix = Path(source).suffix.lower() if isinstance(source, str | PathLike) else None
    if suffix in (".txt", ".json", ".csv", ".tsv", ""):
        with open_file(Path(source).expanduser()) as (file, _):
            text = b"".join(read_text_blocks(file, Path(source), options.encoding)).decode()
        if suffix == ".json":
            return RowIds(_parse_json_ids(text, source), key)
        lines = [line.strip() for line in io.StringIO(text, newline=None) if line.strip()]
        if not _is_table(lines, kind, options):
            _check_not_headerless_map(lines, row_count, source, key)
            if len(lines) == row_count:
                return RowIds(pd.Series(lines), key)
    table = options.read_table(source, key)
    rows = _find_row_column(table, kind, row_count, options)
    unassigned = table.get_unassigned()
    only_column = (
        unassigned[0] if len(unassigned) == 1 and (rows or len(table.columns) == 1) else None
    )
    column = (
        table.assign_role(only_column, f"{kind} id")
        if only_column
        else require_id_column(table, kind, options.get_id_column(kind))
    )
    if rows is None:
        _check_not_swapped(table, column, kind, row_count)
        _check_no_unused_row_column(table, row_count)
    indices = None if rows is None else _parse_row_indices(table, rows, row_count)
    return RowIds(
        pd.Series(table.get_ids(column)), key, indices, table.describe_roles(), table.columns
    )


def _is_table(lines: list[str], kind: str, options: TableOptions) -> bool:
    """Return whether a header in `lines`, or the option `columns`, names the columns."""
    if not lines or any(normalize_column_name(lines[0]) in tier for tier in ID_NAMES[kind]):
        return True
    cells = re.split(_SEPARATOR, lines[0])
    specified_names = {
        normalize_column_name(name)
        for name in (options.get_id_column(kind), options.row_column)
        if name
    }
    is_named = any(
        normalized in specified_names or ROW_NAME.fullmatch(normalized)
        for normalized in map(normalize_column_name, cells)
    )
    if len(cells) > 1 and (is_named or has_id_name(cells)):
        return not re.search(r"\d$", lines[0])
    read_options = options.get_read_options(f"{kind}_ids")
    widths = len(cells), len(lines[0].split())
    return read_options.requires_column_names or len(read_options.column_names) in widths


def _check_not_headerless_map(lines: list[str], row_count: int, source: object, key: str) -> None:
    """Raise InputError for `lines` such as `a7 31`, which would be read as whole ids."""
    separator = rf"\s*(?:{_SEPARATOR}| )\s*"
    for pattern in (
        rf"^(?P<row>\d+){separator}(?P<id>.+)$",
        rf"^(?P<id>.+){separator}(?P<row>\d+)$",
    ):
        if not re.match(pattern, lines[-1]):
            continue
        # The first line may be a header.
        parts = pd.Series(lines[1:]).str.extract(pattern)
        if (
            len(parts)
            and parts["id"].is_unique
            and _could_be_row_indices(parts["row"].to_numpy(float), row_count)
        ):
            names = ", ".join(parts.columns).replace("id", key.removesuffix("s"))
            raise InputError(
                f"Each line of {source}, such as {lines[-1][:60]!r}, seems to hold an id and its "
                f"row. If so, remove any header and pass --columns='{{{key}: [{names}]}}'. If each "
                "line is one id, save the ids as a JSON list."
            )


def _could_be_row_indices(values: np.ndarray | None, row_count: int) -> bool:
    if values is None or not ((values >= 0) & (values <= row_count)).all() or has_fractions(values):
        return False
    return len(np.unique(values)) == len(values)


def _find_row_column(table: Table, kind: str, row_count: int, options: TableOptions) -> str | None:
    if options.row_column and table.has_column(options.row_column):
        return table.assign_role(table.find_column(options.row_column), "row")
    specified_id = normalize_column_name(options.get_id_column(kind) or "")
    named = [
        column
        for column in table.get_unassigned()
        if ROW_NAME.fullmatch(normalize_column_name(column))
        and normalize_column_name(column) != specified_id
        # An invalid cell among the numbers is then reported.
        and table.sample_text(column).str.fullmatch(r"\d+").mean() > 0.5
    ]
    # pandas' reset_index() also makes an `index`, of an order that the matrix may not have.
    named = [c for c in named if normalize_column_name(c) != "index" or c != table.columns[0]]
    # Increasing numbers that are not row indices add nothing to the order of the lines.
    named = [
        c
        for c in named
        if len(table) != row_count or not _is_only_increasing(table.try_numbers(c), row_count)
    ]
    return (
        table.assign_role(named[0], "row")
        if len(named) == 1 and len(table.get_unassigned()) > 1
        else None
    )


def _is_only_increasing(values: np.ndarray | None, row_count: int) -> bool:
    return (
        values is not None
        and not _could_be_row_indices(values, row_count)
        and bool((np.diff(values) > 0).all())
    )


def _parse_row_indices(table: Table, column: str, row_count: int) -> np.ndarray:
    numbers = table.get_finite_numbers(column)
    if not _could_be_row_indices(numbers, row_count) or numbers.max() - numbers.min() >= row_count:
        raise InputError(
            f"{table.name}: '{column}' does not give each id a row of its own among the "
            f"{row_count:,} rows of the vectors. Correct it, or if the ids are in the rows' "
            f"order already, pass --ignore_columns=\"['{column}']\"."
        )
    # Only the last row's number can show that they count from 1.
    first = int(numbers.max() == row_count)
    table.add_note(f"{column} counts the rows of the vectors from {first}.")
    if len(numbers) < row_count:
        table.add_note(
            f"{row_count - len(numbers):,} rows of the vectors have no id, and are left out."
        )
    return numbers.astype(np.int64) - first


def _check_not_swapped(table: Table, column: str, kind: str, row_count: int) -> None:
    """Raise InputError if `column` may index the rows, beside the id that other tables use."""
    if not _could_be_row_indices(ids := table.try_numbers(column), row_count):
        return
    for other in table.get_unassigned():
        values = table.try_numbers(other) if _EXTERNAL_ID_NAME.search(other) else None
        if values is None or ids is None or (values == ids).all():
            continue
        if len(np.unique(values)) == len(values) and np.isin(values, ids).mean() > 0.2:
            raise InputError(
                f"In {table.name}, '{column}' could number the rows, and '{other}' hold the ids. "
                f"If so, pass --{kind}_column='{other}' --row_column='{column}'; if not, "
                f"--ignore_columns=\"['{other}']\"."
            )


def _check_no_unused_row_column(table: Table, row_count: int) -> None:
    for column in table.get_unassigned():
        values = table.try_numbers(column)
        if values is None or not (np.diff(values) < 0).any():
            continue
        if _could_be_row_indices(values, row_count) or ROW_NAME.fullmatch(
            normalize_column_name(column)
        ):
            raise InputError(
                f"{table.name} has a column '{column}' that could be each id's row in the vectors. "
                f"If it is, pass --row_column='{column}'; if the ids are in the rows' order "
                f"already, --ignore_columns=\"['{column}']\"."
            )


def _parse_json_ids(text: str, source: object) -> pd.Series:
    try:
        ids = json.loads(text)
    except ValueError:
        ids = None
    if not isinstance(ids, list):
        raise InputError(f"{source} must be a JSON list of ids, in the order of the rows.")
    return pd.Series(ids)
