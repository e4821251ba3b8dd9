"""One rule for which column is a table's label or rating, and for the task that this implies."""

import numpy as np

from recbole_fair.errors import InputError
from recbole_fair.io.column_names import ROLE_NAMES, normalize_column_name
from recbole_fair.io.table import Table, format_names

# With fewer rows for each user or item, a label could be constant for each by chance.
_MIN_ROWS_PER_ID = 3
# Enough too: this many rows that repeat an id.
_MIN_REPEATS = 100


def is_binary(values: np.ndarray) -> bool:
    """Whether all are 0 or 1, or all are -1 or 1, apart from NaN."""
    is_one = (values == 1) | np.isnan(values)
    return bool((is_one | (values == 0)).all() or (is_one | (values == -1)).all())


def has_fractions(values: np.ndarray) -> bool:
    return bool((np.floor(values) < values).any())


def infer_task(targets: np.ndarray | None) -> str:
    if targets is None or targets.min() == targets.max() != 0:
        return "ranking"
    return "click" if is_binary(targets) else "rating"


def to_labels(values: np.ndarray, table: Table, column: str, remedy: str) -> np.ndarray:
    if is_binary(values):
        return values.clip(min=0)
    odd = int((~np.isnan(values) & (values != 0) & (values != 1)).argmax())
    raise InputError(
        f"{table.describe_row(odd)}: {column} is {values[odd]:g}, but a label is 0 or 1. {remedy}"
    )


def select_column(table: Table, role: str, candidates: list[str], option: str) -> str | None:
    """The candidate with the role's own name, or the only one. Copies count as one."""
    preferred = [
        column for column in candidates if normalize_column_name(column) == ROLE_NAMES[role][0]
    ]
    candidates = preferred or candidates
    if any(not table.table[column].equals(table.table[candidates[0]]) for column in candidates[1:]):
        raise InputError(
            f"{table.name} has more than one column that could be the {role}: "
            f"{format_names(candidates)}. Name it with --{option}."
        )
    return candidates[0] if candidates else None


def find_named_columns(table: Table, role: str) -> list[str]:
    """Free columns with one of the role's common names, and something in them."""
    return [
        column for column in table.get_unassigned(ROLE_NAMES[role]) if not table.is_empty(column)
    ]


def is_constant_within(values: np.ndarray, codes: np.ndarray) -> bool:
    """Whether the values are constant for each id, and so describe the ids, not the rows."""
    n_ids = int(codes.max()) + 1
    value_by_id = np.zeros(n_ids + 1)
    value_by_id[codes] = values
    enough_rows = len(values) >= min(_MIN_ROWS_PER_ID * n_ids, n_ids + _MIN_REPEATS)
    return enough_rows and np.array_equal(value_by_id[codes], values, equal_nan=True)
