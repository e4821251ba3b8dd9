"""Reads the attributes in a table of items."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.data.spellings import build_item_column
from recbole_fair.errors import InputError
from recbole_fair.io.cell_lists import split_bracketed_lists
from recbole_fair.io.column_names import ROLE_NAMES, normalize_column_name
from recbole_fair.io.ids import require_id_column
from recbole_fair.io.options import TableOptions
from recbole_fair.io.table import Table
from recbole_fair.io.text_encoding import encode_as_text

_VALUE_SEPARATOR = "|"


def read_items(
    table: Table, columns: Sequence[str], options: TableOptions, known_ids: pd.Index | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the attribute `columns` of `table` by item id, and notes on the changed values.

    A cell is None, a string or, in a column where any item has several values, a list. `table`
    may also have a row for each value. `known_ids` help to find its id column.
    """
    table.ignore_columns(columns)
    ids = table.get_ids(require_id_column(table, "item", options.item_column, known_ids))
    items, notes = pd.DataFrame(index=pd.Index(ids.categories, name="item_id")), []
    for name in columns:
        rows, values = _explode_values(
            table, table.assign_role(table.find_column(name), "attributes")
        )
        cells, changes = build_item_column(ids.codes[rows], values, len(items), name, options)
        items[name] = pd.Series(cells, items.index, dtype=object)
        notes += changes
    return items, notes


def _explode_values(table: Table, column: str) -> tuple[np.ndarray, pd.Categorical]:
    """Return the row of each single value in `column`, and the values."""
    cells = table.table[column].combine_chunks()
    if not table.holds_lists(column):
        texts = pa.array(table.get_text(column)).cast(pa.string())
        # A list that was written to a text file: ['Drama', 'War'].
        is_list = pc.match_substring_regex(texts, r"""^\[\s*(['"].*['"]\s*)?\]$""")
        joined = pc.binary_join(
            split_bracketed_lists(pc.if_else(is_list, texts, None)), _VALUE_SEPARATOR
        )
        separator = " " if column.endswith(":token_seq") else _VALUE_SEPARATOR
        cells = pc.split_pattern(pc.if_else(is_list, joined, texts), separator)
    if pa.types.is_nested(cells.flatten().type):
        raise InputError(f"{table.name}: the column '{column}' holds records, not names of groups.")
    return pc.list_parent_indices(cells).to_numpy(), encode_as_text(
        pa.chunked_array([cells.flatten()])
    )


def read_titles(table: Table) -> pd.Series | None:
    """Return the titles in `table` by item id, if any. Call `read_items` first."""
    title_columns = [
        c for c in table.get_unassigned(ROLE_NAMES["title"]) if not table.holds_lists(c)
    ]
    if not title_columns:
        return None
    column = min(
        title_columns, key=lambda name: ROLE_NAMES["title"].index(normalize_column_name(name))
    )
    ids, titles = (
        table.get_text(table.get_role_column("item id")),
        table.get_text(table.assign_role(column, "title")),
    )
    by_id = pd.Series(np.asarray(titles, dtype=object), np.asarray(ids, dtype=object)).dropna()
    return by_id[~by_id.index.duplicated()]
