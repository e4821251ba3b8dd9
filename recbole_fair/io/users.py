"""Reads the attributes in a table of users."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recbole_fair.data.groups import ACTIVITY, get_attribute_columns
from recbole_fair.data.limits import handle_memory_error
from recbole_fair.data.spellings import merge_spellings
from recbole_fair.errors import InputError
from recbole_fair.io.ids import require_id_column
from recbole_fair.io.options import TableOptions
from recbole_fair.io.table import Table


def find_attribute_columns(table: Table, attributes: Sequence[str]) -> list[str]:
    """Return the columns that `attributes`, which may be crossed, need from `table`."""
    # An atomic file's header also has `activity`, as `activity:token`.
    return get_attribute_columns(
        attributes, [*table.columns, *filter(table.has_column, [ACTIVITY])]
    )


def find_user_column(
    table: Table, columns: Sequence[str], options: TableOptions, known_ids: pd.Index | None
) -> str:
    """Return the user id column of `table`, which is none of the attribute `columns`."""
    table.ignore_columns(columns)
    return require_id_column(table, "user", options.user_column, known_ids)


def read_attributes(
    table: Table, id_column: str, columns: Sequence[str], options: TableOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Return the attribute `columns` of `table`, with one row for each id in `id_column`, and
    notes on the values that were merged or read as unknown."""
    with handle_memory_error(table.name):
        users, notes = pd.DataFrame(index=range(len(table))), []
        for name in columns:
            column = table.find_column(name)
            table.roles.setdefault(column, "attributes")
            users[name], changes = merge_spellings(table.get_text(column), name, options)
            notes += changes
        return _deduplicate_users(users, table, id_column), notes


def _deduplicate_users(rows: pd.DataFrame, table: Table, id_column: str) -> pd.DataFrame:
    """Return `rows` indexed by id. The rows of one id must agree where they are not missing."""
    ids = table.get_text(id_column)
    has_id = ids.codes >= 0
    if not has_id.all():
        table.add_note(f"left out {(~has_id).sum():,} rows with no user id.")
    if len(ids.categories) < len(ids):
        by_id = rows.groupby(ids.codes, sort=False)
        first_values = pd.DataFrame(
            {name: by_id[name].transform("first") for name in rows}, rows.index
        )
        for name in rows:
            differs = (rows[name].notna() & (rows[name] != first_values[name])).to_numpy() & has_id
            if differs.any():
                row = differs.argmax()
                raise InputError(
                    f"{table.describe_row(row)}: the user '{ids[row]}' is repeated with another "
                    f"{name}. Keep one value for each user."
                )
        is_first = has_id & ~pd.Series(ids.codes).duplicated().to_numpy()
        rows, ids = first_values[is_first], ids[np.flatnonzero(is_first)]
    return rows.set_axis(pd.Index(ids.categories.take(ids.codes), name="user_id"))
