"""Selects a table's rows: by `keep_rows`, without padding, and of one model."""

from collections.abc import Collection, Mapping

import numpy as np

from recbole_fair.errors import InputError
from recbole_fair.io.column_names import ID_NAMES, ROLE_NAMES, normalize_column_name
from recbole_fair.io.files import TableBatch
from recbole_fair.io.table import Table, format_names

type RowFilter = Mapping[str, Collection[object]]

_RECOGNIZED_NAMES = {
    name for names in (*ROLE_NAMES.values(), *ID_NAMES["user"], *ID_NAMES["item"]) for name in names
}
_MAX_MODEL_COUNT = 100
_FILTER_REASON = "whose {} is not in keep_rows"


def filter_table(table: Table, keep_rows: RowFilter) -> None:
    """Keep the rows of `table` that have one of the listed values in each column of `keep_rows`.

    Raises InputError if no row has them.
    """
    for name, values in keep_rows.items():
        column = table.find_column(name)
        is_kept = table.match_values(column, values)
        if not is_kept.any():
            raise InputError(
                f"No row of {table.name} has the {column} that --keep_rows names. It has "
                f"{format_names(table.get_text(column).categories)}."
            )
        if not is_kept.all():
            table.add_note(f"left out {(~is_kept).sum():,} rows {_FILTER_REASON.format(column)}.")
            table.take_rows(np.flatnonzero(is_kept))
        if normalize_column_name(column) not in _RECOGNIZED_NAMES:
            table.ignore_columns([column])


def filter_batch(batch: TableBatch, keep_rows: RowFilter) -> TableBatch:
    """Return the rows of `batch` that `filter_table` would keep, which may be none.

    A column of `keep_rows` that the batch lacks is skipped.
    """
    for name, values in keep_rows.items():
        if not len(batch):
            break
        table = Table(batch, batch.name)
        if table.has_column(name):
            column = table.find_column(name)
            batch = batch.filter(table.match_values(column, values), _FILTER_REASON.format(column))
    return batch


def drop_padding_items(
    table: Table, item_column: str | None, padding_items: Collection[str]
) -> None:
    """Drop the rows of `padding_items`. `item_column` is the user-specified column, if any."""
    if not padding_items:
        return
    if item_column and table.has_column(item_column):
        columns = [table.find_column(item_column)]
    else:
        columns = next(filter(None, map(table.get_unassigned, ID_NAMES["item"])), [])
    for column in columns:
        if (is_padding := table.match_values(column, padding_items)).any():
            drop_padding(table, is_padding, "are in padding_items")


def drop_padding(table: Table, is_padding: np.ndarray, reason: str) -> None:
    """Drop the rows of `table` where `is_padding` is true, after `note_padding`."""
    note_padding(table, is_padding, reason)
    table.take_rows(np.flatnonzero(~is_padding))


def note_padding(table: Table, is_padding: np.ndarray, reason: str) -> None:
    """Note the count of `is_padding`. `reason` completes the clause "rows that ..."."""
    if is_padding.all():
        raise InputError(f"{table.name} has only padding: rows that {reason}. Add the data.")
    table.add_note(f"left out {is_padding.sum():,} rows of padding, which {reason}.")


def check_single_model(table: Table, keys: np.ndarray, description: str) -> None:
    """Raise InputError if a column distinguishes the rows with equal `keys`, as a model name does.

    Args:
        table: The table.
        keys: An integer for each row, which is unique within one model's output.
        description: What the table has for each model, such as "a list".
    """
    keys = np.unique(keys, return_inverse=True)[1]
    values = {}
    for column in table.get_unassigned():
        if table.holds_lists(column) or len(table.sample_text(column)) > _MAX_MODEL_COUNT:
            continue
        cells = table.get_text(column)
        value_count = len(cells.categories)
        if 1 < value_count <= min(_MAX_MODEL_COUNT, len(table) // 2) and not count_duplicates(
            keys * (value_count + 1) + cells.codes
        ):
            values[column] = cells.categories
    if values:
        # A column of names is likelier to identify the model than one of numbers.
        column = min(values, key=lambda c: (len(values[c]), table.try_numbers(c) is not None))
        raise InputError(
            f"{table.name} has {description} for each value of '{column}': "
            f"{format_names(values[column])}. Choose one, as in "
            f"--keep_rows=\"{{'{column}': '{values[column][0]}'}}\". If that column does not "
            f"identify a model, pass --ignore_columns=\"['{column}']\"."
        )


def count_duplicates(keys: np.ndarray) -> int:
    """Return the number of `keys` that equal an earlier one."""
    keys = np.sort(keys)
    return int(np.count_nonzero(keys[1:] == keys[:-1]))
