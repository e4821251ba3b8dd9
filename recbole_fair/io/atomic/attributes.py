"""Reads the attributes in a data set's user and item files. They are not model features."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fair.config.data_keys import get_missing_values
from recbole_fair.config.settings import Settings
from recbole_fair.data.ids import PADDING_INDEX, lookup_indices
from recbole_fair.data.popularity import POPULARITY, get_item_columns
from recbole_fair.data.spellings import build_item_column, merge_spellings
from recbole_fair.errors import InputError, suggest
from recbole_fair.io.atomic.columns import list_attribute_columns, load_columns
from recbole_fair.io.atomic.files import read_atomic, read_header
from recbole_fair.io.column_names import ROLE_NAMES, normalize_column_name


def get_user_attributes(users: pd.DataFrame, settings: Settings) -> tuple[pd.DataFrame, list[str]]:
    """Return the attributes in `users`, the loaded user file, by id, and notes on changed
    values."""
    table = users[list_attribute_columns(settings, users.columns)].copy()
    notes = []
    for name in table.select_dtypes("category"):
        table[name], changes = merge_spellings(table[name].array, name, settings)
        notes += changes
    for name in table.select_dtypes("float") if settings.merge_spellings else []:
        # The file may have 0.0 where the option has 0.
        missing = pd.to_numeric(get_missing_values(settings.missing_values, name), errors="coerce")
        table[name] = table[name].mask(table[name].isin(missing))
    return table.set_axis(pd.Index(users[settings.USER_ID_FIELD].astype(object))), notes


def read_user_attributes(path: Path, settings: Settings) -> tuple[pd.DataFrame, list[str]]:
    """Return the attributes in the user file `path`, and notes, for data that RecBole loaded. As
    in RecBole, a user's first row is used."""
    users = load_columns(path, "user", settings)[0]
    return get_user_attributes(users.drop_duplicates(settings.USER_ID_FIELD), settings)


def read_item_titles(path: Path, settings: Settings) -> pd.Series | None:
    """Return the titles in the item file `path` by id, if it has any."""
    header = read_header(path, settings.field_separator, settings.encoding)
    names_in_file = {normalize_column_name(name): name for name in header.types}
    title = next(
        (names_in_file[name] for name in ROLE_NAMES["title"] if name in names_in_file), None
    )
    if title is None:
        return None
    # The words of a title are often stored as a token_seq.
    header = replace(header, types=dict.fromkeys(header.types, "token"))
    id_column = names_in_file[normalize_column_name(settings.ITEM_ID_FIELD)]
    rows = read_atomic(path, header, [id_column, title], encoding=settings.encoding).astype(object)
    return rows.dropna().drop_duplicates(id_column).set_index(id_column)[title]


def read_item_attributes(path: Path, settings: Settings) -> tuple[pd.DataFrame, list[str]]:
    """Return the attributes in the item file `path` by id, as cells of `build_item_column`, and
    notes on changed values. `popularity` is among them only if the file has that column."""
    if not path.is_file():
        if not get_item_columns(settings.item_attributes, has_popularity_column=False):
            return pd.DataFrame(), []
        raise InputError(f"{path} does not exist. Add it, or leave out item_attributes.")
    header = read_header(path, settings.field_separator, settings.encoding)
    names_in_file = {name.casefold(): name for name in header.types}
    if not (attributes := get_item_columns(settings.item_attributes, POPULARITY in names_in_file)):
        return pd.DataFrame(), []
    columns = {}
    for name in (settings.ITEM_ID_FIELD, *attributes):
        if name.casefold() not in names_in_file:
            raise InputError(f"{path} has no column '{name}'. {suggest(name, header.types)}")
        columns[name] = names_in_file[name.casefold()]
        if not (column_type := header.types[columns[name]]).startswith("token"):
            raise InputError(
                f"{path}: the column {name}:{column_type} must be a token or a token_seq."
            )
    id_column = columns[settings.ITEM_ID_FIELD]
    rows = read_atomic(
        path,
        header,
        columns.values(),
        required=[id_column],
        encoding=settings.encoding,
        seq_separator=settings.seq_separator,
        max_rows=settings.max_rows,
    )
    codes, ids = pd.factorize(rows[id_column])
    table, notes = pd.DataFrame(index=pd.Index(ids.astype(object))), []
    for name in attributes:
        values = rows[columns[name]].astype(object).explode()
        cells, changes = build_item_column(
            codes[values.index], pd.Categorical(values), len(ids), name, settings
        )
        table[name] = pd.Series(cells, table.index, dtype=object)
        notes += changes
    return table, notes


def reindex_by_token(table: pd.DataFrame, tokens: np.ndarray) -> pd.DataFrame:
    """Return the row of `table` for each of `tokens`, RecBole's ids in index order. The padding
    id and absent ids get missing values."""
    rows = lookup_indices(tokens, table.index)
    rows[PADDING_INDEX] = -1
    columns = {}
    for name, column in table.items():
        if pd.api.types.is_float_dtype(column):
            columns[name] = pd.Series(np.append(column.to_numpy(), np.nan)[rows])
        else:
            cells = np.append(column.to_numpy(object, na_value=None), [None])
            columns[name] = pd.Series(cells[rows], dtype=object)
    return pd.DataFrame(columns, index=range(len(tokens)))
