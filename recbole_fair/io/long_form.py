"""Converts a table with a user's whole list in one row to long form: one row for each item."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.io.cell_lists import BRACKETED_PATTERN, parse_bracketed_lists
from recbole_fair.io.column_names import (
    ID_NAMES,
    INDEX_NAME,
    LIST_NAMES,
    ROLE_NAMES,
    group_numbered_columns,
    normalize_column_name,
    strip_type_suffix,
)
from recbole_fair.io.schemas import is_list_type, is_string_type
from recbole_fair.io.table import Table, format_names

_LIST_TABLES = ("recommendations", "candidates")
PAIR_TABLES = (*_LIST_TABLES, "scores", "interactions", "valid_interactions", "test_interactions")
_ITEM_NAMES = set().union(*ID_NAMES["item"]) - {"id"}
_USER_NAMES = set().union(*ID_NAMES["user"])
# The names of the values that may accompany each item of a list.
_VALUE_NAMES = {
    name
    for role in ("score", "rank", "rating", "label", "target", "time")
    for name in ROLE_NAMES[role]
}


@dataclass(frozen=True)
class ListOptions:
    """The user-specified options of the same names."""

    user_column: str | None
    item_column: str | None
    list_separator: str | None


def to_long_form(table: Table, key: str, options: ListOptions) -> None:
    """Convert `table`, which the option `key` gave, in place. Long form is left unchanged."""
    if options.item_column and table.has_column(options.item_column):
        named_columns = item_columns = [table.find_column(options.item_column)]
    else:
        item_columns = table.get_unassigned(_ITEM_NAMES)
        named_columns = list(dict.fromkeys([*item_columns, *table.get_unassigned(LIST_NAMES)]))
    # A table of scores may have one score for each user, and no item.
    score_columns = table.get_unassigned(ROLE_NAMES["score"]) if key == "scores" else []
    if any(not _is_list_column(table, c, options) for c in (*item_columns, *score_columns)):
        return
    others = [
        column
        for column in table.get_unassigned()
        if not (
            _is_user_column(column, options) or INDEX_NAME.fullmatch(normalize_column_name(column))
        )
    ]
    candidates = named_columns or [
        column for column in others if _find_item_field(table.table[column].type, options)
    ]
    candidates = candidates or (others if len(others) == 1 and key in _LIST_TABLES else [])
    candidates = [column for column in candidates if _is_list_column(table, column, options)]
    if not (candidates or named_columns):
        candidates = list(filter(table.holds_lists, table.find_nested_columns(LIST_NAMES)))
    if len(candidates) > 1:
        raise InputError(
            f"{table.name} has more than one column of lists: {format_names(candidates)}. Name "
            f"the one to read with --item_column."
        )
    if candidates:
        _explode_lists(table, candidates[0], options)
    elif key in _LIST_TABLES:
        _stack_rank_columns(table, options)


def _is_user_column(column: str, options: ListOptions) -> bool:
    return normalize_column_name(column) in (
        *_USER_NAMES,
        normalize_column_name(options.user_column or "id"),
    )


def _has_one_row_per_user(table: Table, options: ListOptions) -> bool:
    columns = [c for c in table.columns if _is_user_column(c, options) and not table.holds_lists(c)]
    columns = [column for column in columns if normalize_column_name(column) != "id"] or columns
    return any(len(table.get_text(column).categories) == len(table) for column in columns)


def _is_list_column(table: Table, column: str, options: ListOptions) -> bool:
    """Return whether `column` holds lists, as its Arrow type or written as text."""
    cells, separator = table.table[column], options.list_separator
    if not is_string_type(cells.type):
        return table.holds_lists(column)
    if separator == "":
        return False
    if column.endswith("_seq") and column != strip_type_suffix(column):
        return True
    sample = table.sample_text(column)
    if len(sample) and sample.str.match(BRACKETED_PATTERN).all():
        # An id too may have brackets, as {GUID} and (shop, article) do.
        return bool(sample.str.contains(r"[,\s]").any()) and (
            sample.iloc[0][0] == "[" or _has_one_row_per_user(table, options)
        )
    return bool(separator and pc.any(pc.match_substring(cells, separator)).as_py())


def _parse_lists(table: Table, column: str, options: ListOptions) -> pa.Array:
    """Return `column`, for which `_is_list_column` is true, as an Arrow list array."""
    cells, separator = table.table[column].combine_chunks(), options.list_separator
    if isinstance(cells, pa.ExtensionArray):
        return cells.storage
    if pa.types.is_map(cells.type):
        fields = {"item_id": cells.type.key_type, "score": cells.type.item_type}
        records = [
            cell and [dict(zip(fields, pair, strict=True)) for pair in cell]
            for cell in cells.to_pylist()
        ]
        return pa.array(records, pa.list_(pa.struct(fields)))
    if table.holds_lists(column):
        return cells
    texts = pa.array(table.get_text(column)).cast(pa.string())
    if not table.sample_text(column).str.match(BRACKETED_PATTERN).all():
        if separator in (None, "", " "):
            return pc.utf8_split_whitespace(texts)
        return pc.split_pattern(texts, separator)
    if (row := pc.index(pc.match_substring_regex(texts, BRACKETED_PATTERN), False).as_py()) >= 0:
        raise InputError(
            f"{table.describe_row(row)}: {column} is not a complete list, as the others are. "
            f"Correct it."
        )
    try:
        if separator and separator not in ", ":
            return pc.split_pattern(pc.utf8_slice_codeunits(texts, 1, -1), separator)
        return parse_bracketed_lists(texts)
    except ValueError as error:
        raise InputError(
            f"{table.name}: the lists in '{column}' cannot be read, since {error}. Save the table "
            "as Parquet, or with a row for each item. If each cell is one id, pass "
            "--list_separator=''."
        ) from None


def _find_item_field(list_type: pa.DataType, options: ListOptions) -> str | None:
    """Return the field with the item id, if `list_type` is a list of records."""
    record_type = getattr(list_type, "value_type", pa.null())
    fields = [field.name for field in record_type] if pa.types.is_struct(record_type) else []
    tiers = ({normalize_column_name(options.item_column or "")} - {""}, *ID_NAMES["item"])
    return next(
        (name for names in tiers for name in fields if normalize_column_name(name) in names), None
    )


def _explode_lists(table: Table, column: str, options: ListOptions) -> None:
    """Give each entry of the lists in `column` a row, with the entries of parallel lists."""
    lists = _parse_lists(table, column, options)
    lengths = _get_lengths(lists)
    columns: dict[str, Any] = {column: None} | _get_entry_columns(lists, column, options)
    record = column.rpartition(".")[0]
    value_columns = table.find_nested_columns({*_VALUE_NAMES, *(f"{n}s" for n in _VALUE_NAMES)})
    siblings = [other for other in value_columns if other.rpartition(".")[0] == record]
    for other in (*table.get_unassigned(), *siblings):
        if other == column or not _is_list_column(table, other, options):
            continue
        name = _get_singular_name(other)
        if name in table.columns and name != other:
            name = other
        try:
            parallel_lists = _parse_lists(table, other, options)
        except InputError:
            if normalize_column_name(name) in _VALUE_NAMES:
                raise
            continue
        if not (differs := _get_lengths(parallel_lists) != lengths).any():
            columns |= {other: None} | {name: parallel_lists.flatten()}
        elif normalize_column_name(name) in _VALUE_NAMES:
            raise InputError(
                f"{table.describe_row(int(differs.argmax()))}: {column} and {other} differ in "
                f"length. Correct that row, or pass --ignore_columns=\"['{other}']\"."
            )
    _repeat_rows(table, lengths, columns, f"'{column}' holds")


def _get_entry_columns(lists: pa.Array, column: str, options: ListOptions) -> dict[str, pa.Array]:
    """Return the long-form columns for the entries of `lists`: ids, pairs or records."""
    entries, specified_name = lists.flatten(), normalize_column_name(options.item_column or "")
    is_specified = normalize_column_name(column) == specified_name
    item_name = (
        column if is_specified or normalize_column_name(column) in _ITEM_NAMES else "item_id"
    )
    if is_list_type(entries.type) and (_get_lengths(entries) == 2).all():
        # JSON has no tuples, so an (item, score) pair is a list.
        items = pc.list_element(entries, 0)
        with suppress(pa.ArrowInvalid):
            items = items.cast(pa.int64()) if pa.types.is_floating(items.type) else items
        return {item_name: items, "score": pc.list_element(entries, 1)}
    if not pa.types.is_struct(entries.type):
        return {item_name: entries}
    fields = dict(zip([field.name for field in entries.type], entries.flatten(), strict=True))
    if is_specified or not _ITEM_NAMES.intersection(map(normalize_column_name, fields)):
        field = _find_item_field(lists.type, options)
        if field and normalize_column_name(field) != specified_name:
            fields[item_name] = fields.pop(field)
    return fields


def _get_lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _get_singular_name(column: str) -> str:
    """Return `score` for `scores` or `output.scores`, and likewise for all `_VALUE_NAMES`."""
    if normalize_column_name(column) in _VALUE_NAMES:
        return column
    name = normalize_column_name(column.rpartition(".")[2])
    return next((form for form in (name, name.removesuffix("s")) if form in _VALUE_NAMES), column)


def _stack_rank_columns(table: Table, options: ListOptions) -> None:
    """Convert a column for each rank, such as item_1 and item_2, with any score_1 and score_2."""
    families = {
        normalize_column_name(stem): columns
        for stem, columns in group_numbered_columns(table.get_unassigned()).items()
    }
    specified_name = normalize_column_name(options.item_column or "")
    is_specified = bool(specified_name) and specified_name in families
    stems = [specified_name] if is_specified else [stem for stem in families if stem in LIST_NAMES]
    if not stems and len(families) == 1 and _has_one_row_per_user(table, options):
        stems = list(families)
    if len(stems) != 1:
        return
    rank_columns = families.pop(stems[0])
    first_values = table.try_numbers(rank_columns[0])
    if first_values is not None and (first_values % 1 > 0).any():
        # These are scores with a column for each item, and not ids.
        return
    items = _interleave_columns(table, rank_columns)
    # Blank cells end a short list. One that precedes an item is kept, and is reported later.
    has_item = items.is_valid().to_numpy(zero_copy_only=False).reshape(len(table), -1)
    is_in_list = np.logical_or.accumulate(has_item[:, ::-1], axis=1)[:, ::-1]
    mask = pa.array(is_in_list.ravel())
    columns: dict[str, Any] = dict.fromkeys(rank_columns)
    columns[specified_name if is_specified else "item_id"] = items.filter(mask)
    for stem, value_columns in families.items():
        if len(value_columns) == len(rank_columns) and stem in _VALUE_NAMES:
            values = _interleave_columns(table, value_columns).filter(mask)
            columns |= dict.fromkeys(value_columns) | {stem: values}
    if columns.keys().isdisjoint(ROLE_NAMES["rank"]):
        columns["rank"] = pa.array(is_in_list.nonzero()[1] + 1)
    description = f"'{rank_columns[0]}' to '{rank_columns[-1]}' hold"
    _repeat_rows(table, is_in_list.sum(axis=1), columns, description)


def _interleave_columns(table: Table, columns: list[str]) -> pa.Array:
    """Return the cells of `columns` in row-major order. Integers keep the first column's type."""
    # Strings are the common type, since pandas makes floats of the columns that have a blank.
    cells = pa.concat_arrays(
        [pa.array(table.get_text(column)).cast(pa.string()) for column in columns]
    )
    types = [table.table[column].type for column in columns]
    if all(pa.types.is_primitive(data_type) or pa.types.is_null(data_type) for data_type in types):
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(types[0] if pa.types.is_integer(types[0]) else pa.int64())
    return cells.take(np.arange(len(cells)).reshape(len(columns), -1).T.ravel())


def _repeat_rows(
    table: Table, lengths: np.ndarray, columns: dict[str, Any], description: str
) -> None:
    """Repeat each row by `lengths`, and set `columns`. `description` names the list columns."""
    if not lengths.any():
        raise InputError(f"In {table.name}, {description} only empty lists. Add the data.")
    suffix = f" {(lengths == 0).sum():,} empty ones are left out." if not lengths.all() else ""
    table.add_note(
        f"{description} {len(table):,} lists, which are read as a row for each item.{suffix}"
    )
    table.take_rows(np.repeat(np.arange(len(table)), lengths), columns)
