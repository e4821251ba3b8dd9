"""Finds the columns of a table that hold its vectors."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.io.column_names import (
    INDEX_NAME,
    ROLE_NAMES,
    group_numbered_columns,
    normalize_column_name,
)
from recbole_fair.io.schemas import is_string_type
from recbole_fair.io.table import Table, format_names
from recbole_fair.io.targets import has_fractions, select_column

# No model's vectors hold such values, but times in seconds do.
_MIN_TIMESTAMP = 1e8
_MIN_COUNTER_ROW_COUNT = 10


def find_vector_column(table: Table, specified_columns: Collection[str]) -> str | None:
    """Return the column of `table` that holds whole vectors, preferring `specified_columns`."""
    lists = [column for column in table.get_unassigned() if _holds_vectors(table, column)]
    if not lists:
        nested = table.find_nested_columns(ROLE_NAMES["vector"])
        lists = list(filter(table.holds_lists, nested))
    named = [
        column
        for column in lists
        if normalize_column_name(column) in set(map(normalize_column_name, specified_columns))
    ]
    common = [column for column in lists if normalize_column_name(column) in ROLE_NAMES["vector"]]
    return select_column(table, "vector", named or common or lists, "dimension_columns")


def find_dimension_columns(table: Table, specified_columns: Collection[str]) -> list[str]:
    """Return the columns of `table` that are one dimension each, with `specified_columns`.

    Numbered columns are in numeric order, so that user and item files agree.
    """
    required = [table.find_column(name) for name in specified_columns if table.has_column(name)]
    unassigned = [
        c
        for c in table.get_unassigned()
        if c not in required and not INDEX_NAME.fullmatch(normalize_column_name(c))
    ]
    family = max(group_numbered_columns(unassigned).values(), key=len, default=[])
    numeric = {
        column: values
        for column in unassigned
        if column not in family
        and (values := _parse_numeric_column(table, column, bool(family))) is not None
    }
    integer_columns = [column for column, values in numeric.items() if not has_fractions(values)]
    counters = [column for column in numeric if _is_counter_or_time(column, numeric[column])]
    candidates = [column for column in numeric if column not in counters]
    if family:
        # A column of ones multiplies the other side's bias. Other whole numbers are counts.
        ambiguous = [c for c in candidates if c not in integer_columns or (numeric[c] == 1).all()]
        if not has_fractions(table.get_numbers(family[0])):
            ambiguous = candidates
    else:
        ambiguous = (
            [c for c in candidates if c in integer_columns]
            if set(candidates) - set(integer_columns)
            else []
        )
    if ambiguous:
        raise InputError(
            f"{table.name} has numbers in {format_names(ambiguous)}, unlike its other dimensions. "
            f"If "
            f'they belong to the vectors, pass --dimension_columns="{ambiguous}"; if not, '
            f'--ignore_columns="{ambiguous}".'
        )
    if family:
        return [*family, *required]
    return [column for column in table.columns if column in {*candidates, *required}]


def _holds_vectors(table: Table, column: str) -> bool:
    data_type = table.table[column].type
    if table.holds_lists(column):
        value_type = getattr(data_type, "value_type", pa.null())
        is_named = normalize_column_name(column) in ROLE_NAMES["vector"]
        return is_named or pa.types.is_floating(value_type)
    if not is_string_type(data_type):
        return False
    first = table.table[column][0].as_py() or ""
    if normalize_column_name(column) in ROLE_NAMES["vector"] or column.endswith(":float_seq"):
        return not first[:1].isalpha()
    return bool(re.match(r"\s*\[\s*-?\d*\.\d", first))


def _parse_numeric_column(
    table: Table, column: str, has_numbered_columns: bool
) -> np.ndarray | None:
    """Return the numbers in `column`, or None for text. Unless `has_numbered_columns`, a mostly
    numeric column is a dimension with an invalid cell, which is then reported."""
    if table.is_empty(column):
        return None
    values = table.try_numbers(column)
    if values is None and not has_numbered_columns and not table.holds_lists(column):
        sample = table.sample_text(column)
        if sample.str.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?").mean() > 0.5:
            return table.get_numbers(column)
    return values


def _is_counter_or_time(column: str, values: np.ndarray) -> bool:
    if normalize_column_name(column) in ROLE_NAMES["time"] or (values > _MIN_TIMESTAMP).all():
        return True
    if len(values) < _MIN_COUNTER_ROW_COUNT or has_fractions(values):
        return False
    return len(np.unique(values)) == len(values)
