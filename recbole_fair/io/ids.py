"""Finds the column of ids in a table, and matches ids between tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.data.ids import fold_id, lookup_indices
from recbole_fair.errors import InputError
from recbole_fair.io.column_names import ANY_ID_NAME, ID_NAMES, normalize_column_name
from recbole_fair.io.table import Table, format_names
from recbole_fair.io.targets import has_fractions

# A long number that a spreadsheet has rounded, such as 1.23457E+11.
_SCIENTIFIC_NOTATION = r"^\d(\.\d+)?E\+\d+$|^\d\.\d+e\+\d+$"


def find_id_column(
    table: Table, kind: str, specified_column: str | None = None, known_ids: pd.Index | None = None
) -> str | None:
    """Return the id column of `table`, if it has one, and assign its role.

    Args:
        table: The table.
        kind: user or item.
        specified_column: The user-specified name. It may be another table's, so a table that
            lacks it is searched by the common names.
        known_ids: Ids of this kind from another table, which decide between columns.
    """
    if specified_column and table.has_column(specified_column):
        return _assign_id_column(table, table.find_column(specified_column), kind)
    tiers = [
        [column for column in table.get_unassigned(names) if not table.holds_lists(column)]
        for names in ID_NAMES[kind]
    ]
    if known_ids is not None and not tiers[0] and sum(map(len, tiers)) > 1:
        matching = [[c for c in tier if _count_shared_ids(table, c, known_ids)] for tier in tiers]
        tiers = matching if any(matching) else tiers
    candidates = next((tier for tier in tiers if tier), [])
    if [normalize_column_name(column) for column in candidates] == ["id"]:
        candidates += _find_competing_columns(table, candidates[0], known_ids)
    if len(candidates) > 1:
        candidates = _drop_equivalent_columns(table, candidates)
    if len(candidates) > 1:
        raise InputError(
            f"{table.name} has more than one column that could hold the {kind} ids: "
            f"{format_names(candidates)}. Name it with --{kind}_column."
        )
    return _assign_id_column(table, candidates[0], kind) if candidates else None


def require_id_column(
    table: Table, kind: str, specified_column: str | None = None, known_ids: pd.Index | None = None
) -> str:
    """Return `find_id_column` of the arguments, or raise InputError if it is None."""
    if column := find_id_column(table, kind, specified_column, known_ids):
        return column
    raise InputError(
        f"{table.name} has no {kind} column that is known by name. Its columns were read as: "
        f"{format_names(table.columns)}. Name it with --{kind}_column. If the table has no header, "
        "name all its columns, as in --columns=[user_id,item_id,score], or those of each table, "
        "as in --columns='{recommendations: [...], test_interactions: [...]}'."
    )


def find_pair_columns(
    table: Table, user: str | None, item: str | None, known_ids: dict[str, pd.Index]
) -> tuple[str, str | None]:
    """Return the user and item columns of `table`, which has many rows for each.

    A column named `id` usually numbers the rows, so it is never the item, and the user only as a
    last resort.

    Args:
        table: The table.
        user: The user-specified column of user ids.
        item: The user-specified column of item ids.
        known_ids: Other tables' ids, by kind.
    """
    generic_columns = [
        column
        for column in table.get_unassigned({"id"})
        if normalize_column_name(item or "") != "id"
    ]
    table.roles |= dict.fromkeys(generic_columns, "")
    item_column = find_id_column(table, "item", item, known_ids.get("item"))
    user_column = find_id_column(table, "user", user, known_ids.get("user"))
    for column in generic_columns:
        if not table.roles[column]:
            del table.roles[column]
    return user_column or require_id_column(table, "user", user, known_ids.get("user")), item_column


def match_ids(
    query_ids: pd.Index, vocabulary: pd.Index, kind: str, query_name: str, vocabulary_name: str
) -> tuple[np.ndarray, str | None]:
    """Return `lookup_indices(query_ids, vocabulary)`, and a message on the absent ids, if any.

    Raises InputError if no id matches, or if the absent ids differ only in their spelling.

    Args:
        query_ids: The ids to look up.
        vocabulary: The ids of another table.
        kind: user or item.
        query_name: The name of the table of `query_ids`.
        vocabulary_name: The name of the table of `vocabulary`.
    """
    indices = lookup_indices(query_ids, vocabulary)
    absent = query_ids[indices < 0]
    if not len(absent):
        return indices, None
    if len(absent) == len(query_ids):
        list_hint = " If a cell holds a list, pass its --list_separator." * (kind == "item")
        raise InputError(
            f"No {kind} id in {query_name} is in {vocabulary_name}. The first has "
            f"{_format_examples(query_ids)}; the second has {_format_examples(vocabulary)}. Spell "
            f"the ids alike in both.{list_hint}"
        )
    unmatched = vocabulary.delete(indices[indices >= 0])
    near_matches = lookup_indices(absent.map(fold_id), unmatched.map(fold_id))
    if 2 * (near_matches >= 0).sum() > len(absent):
        first = int((near_matches >= 0).argmax())
        raise InputError(
            f"{(near_matches >= 0).sum():,} {kind} ids differ between {query_name} and "
            f"{vocabulary_name} only in case, Unicode form or leading zeros, such as "
            f"'{absent[first]}' and '{unmatched[near_matches[first]]}'. Spell the ids alike in "
            "both."
        )
    return indices, (
        f"{len(absent):,} of the {len(query_ids):,} {kind}s in {query_name} are not in "
        f"{vocabulary_name}, such as {_format_examples(absent)}."
    )


def _assign_id_column(table: Table, column: str, kind: str) -> str:
    """Assign the role of `kind` ids to `column`. Raises InputError if its ids have lost digits."""
    ids = table.get_text(table.find_column(column))
    is_rounded = pc.match_substring_regex(
        pa.array(ids.categories, pa.large_string()), _SCIENTIFIC_NOTATION
    )
    if pc.any(is_rounded).as_py():
        code = pc.index(is_rounded, True).as_py()
        raise InputError(
            f"{table.describe_row(int((ids.codes == code).argmax()))}: {column} is "
            f"'{ids.categories[code]}', a long id that has lost digits. Export the ids as text."
        )
    if pa.types.is_floating(data_type := table.table[column].type):
        max_exact_integer = 2.0 ** (np.finfo(data_type.to_pandas_dtype()).nmant + 1)
        if (np.abs(table.get_numbers(column)) >= max_exact_integer).any():
            raise InputError(
                f"{table.name}: {column} holds long ids as floats, which lose digits. Export the "
                "ids as text."
            )
    return table.assign_role(column, f"{kind} id")


def _count_shared_ids(table: Table, column: str, known_ids: pd.Index) -> int:
    return int((lookup_indices(table.get_text(column).categories, known_ids) >= 0).sum())


def _find_competing_columns(table: Table, id_column: str, known_ids: pd.Index | None) -> list[str]:
    """Return the columns of any name that match `known_ids` about as well as `id_column` does."""
    if known_ids is None:
        return []
    min_shared_count = max(2, 0.8 * _count_shared_ids(table, id_column, known_ids))
    columns = []
    for column in table.get_unassigned():
        if (
            column == id_column
            or table.holds_lists(column)
            or normalize_column_name(column) in ANY_ID_NAME
        ):
            continue
        numbers = table.try_numbers(column)
        if numbers is not None and has_fractions(numbers):
            continue
        # An age or a rating may lie among the ids too, but it covers few of them.
        if _count_shared_ids(table, column, known_ids) >= max(
            min_shared_count, 0.5 * min(len(known_ids), len(table))
        ):
            columns.append(column)
    return columns


def _drop_equivalent_columns(table: Table, candidates: list[str]) -> list[str]:
    """Return `candidates` without copies, and without `movie` beside `movie_id`, which is its
    title."""
    names = set(map(normalize_column_name, candidates))
    kept: list[str] = []
    for column in candidates:
        is_copy = any(table.get_text(column).equals(table.get_text(other)) for other in kept)
        if not is_copy and f"{normalize_column_name(column)}id" not in names:
            kept.append(column)
    return kept


def _format_examples(ids: pd.Index) -> str:
    return ", ".join(repr(str(token)) for token in ids[:3])
