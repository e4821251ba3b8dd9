"""Gives the batches of one table the same columns, with the same types."""

from collections.abc import Sequence
from functools import reduce

import pyarrow as pa

from recbole_fair.errors import InputError

# Marks a repeated column name. Names are compared without punctuation, so both still match.
DUPLICATE_SUFFIX = "'"
# The prefix that pandas gives a column with no name.
UNNAMED_PREFIX = "Unnamed: "
_NESTED_METADATA = {b"recbole_fair.nested": b""}


def normalize_columns(table: pa.Table) -> pa.Table:
    """Return `table` with trimmed and distinct names, and a column `a.b` for each struct field."""
    top_level_names = set(table.column_names)
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    fields: dict[str, pa.Field] = {}
    columns = []
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        metadata = None if name in top_level_names else _NESTED_METADATA
        name = name.strip(" \t\u00a0\ufeff") or f"{UNNAMED_PREFIX}{index}"
        while name in fields:
            name += DUPLICATE_SUFFIX
        if pa.types.is_string_view(column.type):
            # Polars writes string views, which few compute functions accept.
            column = column.cast(pa.large_string())
        fields[name] = pa.field(name, column.type, metadata=metadata)
        columns.append(column)
    return pa.table(columns, schema=pa.schema(fields.values()))


def is_nested_field(field: pa.Field) -> bool:
    """Return whether `normalize_columns` made `field` from a field of a struct."""
    return bool(field.metadata == _NESTED_METADATA)


def unify_schemas(schemas: Sequence[pa.Schema], table_name: str) -> pa.Schema:
    """Return a schema with all columns of `schemas`, each in a type that holds all its values."""
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    by_name: dict[str, list[pa.Field]] = {}
    for schema in schemas:
        for field in schema:
            by_name.setdefault(field.name, []).append(field)
    unified = []
    for column, fields in by_name.items():
        try:
            unified.append(fields[0].with_type(unify_types([field.type for field in fields])))
        except TypeError as error:
            raise InputError(
                f"The column '{column}' of {table_name} has {error}. Write all rows with one type."
            ) from None
    return pa.schema(unified)


def unify_types(types: Sequence[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all `types`. Numbers and strings give strings.

    Raises TypeError if there is none, as for a list and a number.
    """
    return reduce(_promote_types, dict.fromkeys(types))


def cast_to_schema(table: pa.Table, schema: pa.Schema, table_name: str) -> pa.Table:
    """Return `table` in the unified `schema`. A column that it lacks is null."""
    if table.schema == schema:
        return table
    columns = []
    for field in schema:
        is_present = field.name in table.column_names
        try:
            column = table[field.name] if is_present else pa.nulls(len(table), field.type)
            columns.append(column.cast(field.type))
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"The column '{field.name}' of {table_name} has more than one type ({error}). "
                "Write all rows with one type."
            ) from error
    return pa.table(columns, schema=schema)


def is_list_type(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_string_type(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def _promote_types(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    if {first, second} == {pa.int64(), pa.uint64()}:
        # Writers choose uint64 only for values that int64 cannot hold.
        return pa.uint64()
    if is_list_type(first) and is_list_type(second):
        return pa.list_(_promote_types(first.value_type, second.value_type))
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        fields = {field.name: field.type for field in first}
        for field in second:
            fields[field.name] = _promote_types(fields.get(field.name, field.type), field.type)
        return pa.struct(fields)
    try:
        schemas = [pa.schema({"column": data_type}) for data_type in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowInvalid, pa.ArrowTypeError:
        if pa.types.is_nested(first) or pa.types.is_nested(second):
            raise TypeError(f"the type {first} in some rows and {second} in others") from None
        return pa.large_string()
