"""Reads vectors from a table: an id column, and a list column or one column per dimension."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.data.ids import IdMap, argsort_ids, lookup_indices
from recbole_fair.data.limits import handle_memory_error
from recbole_fair.errors import InputError
from recbole_fair.io.arrays import is_array, read_array
from recbole_fair.io.dimensions import find_dimension_columns, find_vector_column
from recbole_fair.io.ids import require_id_column
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.table import Table
from recbole_fair.io.text_encoding import encode_as_text

MAX_DIMENSION_COUNT = 4096


@dataclass(frozen=True)
class Vectors:
    """User or item vectors.

    Attributes:
        ids: The distinct, normalized ids.
        values: Shape (len(ids), dimensions), float32.
        name: The table's name in messages.
        understood: Messages on how the table was read.
        columns: All of the table's columns.
        dimensions: The columns that are one dimension each, in order.
        bias_column: The column of item biases, if any. It is the last column of `values`.
        id_type: The ids' type in the input. None if the format has no types.
    """

    ids: pd.Index
    values: np.ndarray
    name: str
    understood: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    dimensions: list[str] = field(default_factory=list)
    bias_column: str | None = None
    id_type: pa.DataType | None = None

    def sort_by_id(self) -> Vectors:
        """Return the vectors sorted by `argsort_ids`."""
        order = argsort_ids(self.ids)
        return replace(self, ids=self.ids[order], values=self.values[order])

    def get_values(self, ids: pd.Index | np.ndarray) -> np.ndarray:
        """Return the vectors of `ids`, which must all be present but need not be normalized."""
        tokens = encode_as_text(pa.chunked_array([pa.array(ids, pa.string())]))
        return self.values[lookup_indices(tokens.categories, self.ids)[tokens.codes]]


def load_vectors(
    source: Any,
    role: str,
    options: ExportOptions,
    ignored_columns: Collection[str] = (),
    known_ids: pd.Index | None = None,
) -> Vectors:
    """Return the vectors in `source`: a table, a NumPy array or a NumPy file.

    Args:
        source: The vectors.
        role: user or item.
        options: The options for reading tables.
        ignored_columns: Columns, such as attributes, that are never dimensions.
        known_ids: Ids of this role from another table, which help to find the id column.
    """
    name = str(source) if isinstance(source, str | PathLike) else f"the {role} vectors"
    with handle_memory_error(name):
        if not is_array(source):
            table = options.read_table(source, f"{role}_vectors")
            id_column, bias = options.get_id_column(role), options.item_bias_column
            if role == "user" or bias is None:
                return read_vectors(
                    table, role, id_column, ignored_columns, options.dimension_columns, known_ids
                )
            bias = table.assign_role(table.find_column(bias), "item bias")
            dimensions = [name for name in options.dimension_columns if name != bias]
            vectors = read_vectors(table, role, id_column, ignored_columns, dimensions, known_ids)
            values = np.column_stack(
                [vectors.values, table.get_finite_numbers(bias).astype(np.float32)]
            )
            dimensions = vectors.dimensions and [*vectors.dimensions, bias]
            return replace(vectors, values=values, dimensions=dimensions, bias_column=bias)
        row_ids, values = read_array(source, name, role, options)
        table = Table(pd.DataFrame({"id": row_ids.ids, "row": range(len(values))}), name)
        if values.shape[1] > MAX_DIMENSION_COUNT:
            raise _create_dimension_error(table)
        message = f"Read {len(values):,} rows of {name}: {role} id from {row_ids.origin}."
        understood = [message, *row_ids.understood]
        vectors = _create_vectors(table, "id", values.astype(np.float32), role, understood)
        return replace(vectors, columns=row_ids.columns, id_type=row_ids.get_arrow_type())


def read_vectors(
    table: Table,
    role: str,
    id_column: str | None = None,
    ignored_columns: Collection[str] = (),
    dimension_columns: Collection[str] = (),
    known_ids: pd.Index | None = None,
) -> Vectors:
    """Return the vectors in `table`. `id_column` and `dimension_columns` are user-specified. The
    other arguments are as in `load_vectors`."""
    table.ignore_columns([*ignored_columns, "attribute_hidden"])
    key = require_id_column(table, role, id_column, known_ids)
    if vector_column := find_vector_column(table, dimension_columns):
        dimensions, values = (
            [],
            _parse_vector_column(table, table.assign_role(vector_column, "vector")),
        )
    else:
        dimensions = find_dimension_columns(table, dimension_columns)
        if not dimensions:
            raise InputError(
                f"{table.name} has no vectors. Add a `vector` column, or one per dimension."
            )
        if len(dimensions) > MAX_DIMENSION_COUNT:
            raise _create_dimension_error(table)
        values = np.empty((len(table), len(dimensions)), dtype=np.float32)
        for index, name in enumerate(dimensions):
            values[:, index] = table.get_numbers(
                table.assign_role(table.find_column(name), "dimensions")
            )
    vectors = _create_vectors(table, key, values, role, table.describe_roles())
    return replace(
        vectors,
        columns=table.columns,
        dimensions=dimensions,
        id_type=table.get_arrow_type(key),
    )


def _create_vectors(
    table: Table, key: str, values: np.ndarray, role: str, understood: list[str]
) -> Vectors:
    ids = table.get_ids(key, unique=True)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        row = int(is_finite.argmin())
        raise InputError(
            f"{table.describe_row(row)}: the vector of '{ids[row]}' has an empty, NaN or infinite "
            f"value. Correct or remove that row."
        )
    index = pd.Index(ids.categories.take(ids.codes), name=f"{role}_id")
    return Vectors(index, values, table.name, understood)


def check_same_dimensions(users: Vectors, items: Vectors) -> None:
    """Raise InputError unless `users` and `items` have the same dimensions in the same order."""
    if users.values.shape[1] != items.values.shape[1]:
        raise InputError(
            f"The user vectors have {users.values.shape[1]} dimensions, but the item vectors have "
            f"{items.values.shape[1]}. Export both from one model, with no extra numeric columns."
        )
    if users.dimensions != items.dimensions and set(users.dimensions) == set(items.dimensions):
        raise InputError(
            f"{users.name} and {items.name} have the same dimensions in another order. Order "
            "them alike, or number them."
        )


def to_vector_table(vectors: Vectors) -> pa.Table:
    """Return `vectors` as a table of an id column and a `vector` column."""
    ids = IdMap(vectors.ids, vectors.id_type).to_arrow()
    return pa.table({vectors.ids.name: ids, "vector": to_list_array(vectors.values)})


def to_list_array(vectors: np.ndarray) -> pa.Array:
    """Return `vectors`, of shape (rows, dimensions), as an Arrow list array."""
    return pa.ListArray.from_arrays(np.arange(len(vectors) + 1) * vectors.shape[1], vectors.ravel())


def _parse_vector_column(table: Table, name: str) -> np.ndarray:
    lists = table.table[name].combine_chunks()
    if isinstance(lists, pa.ExtensionArray):
        lists = lists.storage
    if not pa.types.is_nested(lists.type):
        # In a text file: [0.1, 0.2] as JSON writes it, or [0.1 0.2] as NumPy does.
        text = pc.replace_substring_regex(lists.cast(pa.string()), r"[\[\](){},;|]", " ")
        lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text))
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = int(np.bincount(lengths).argmax())
    if width > MAX_DIMENSION_COUNT:
        raise _create_dimension_error(table)
    if (is_invalid := (lengths != width) | (lengths == 0)).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{table.describe_row(row)}: the vector has {lengths[row]} values, where most have "
            f"{width}. Correct or remove that row."
        )
    flat = lists.flatten()
    try:
        values = flat.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        # What is not a number becomes NaN, and is then reported with its row.
        values = pd.to_numeric(flat.to_pandas().astype(str), errors="coerce").to_numpy(np.float32)
    return values.reshape(len(lengths), width)


def _create_dimension_error(table: Table) -> InputError:
    return InputError(
        f"{table.name} has vectors of over {MAX_DIMENSION_COUNT:,} dimensions. Reduce them."
    )
