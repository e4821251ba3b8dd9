"""Reads JSON and JSON Lines. A string stays a string, even if it looks like a UUID or a date."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.io.column_names import LIST_NAMES, has_id_name, normalize_column_name
from recbole_fair.io.columnar import convert_dataframe
from recbole_fair.io.decoding import read_head
from recbole_fair.io.read_options import ReadOptions

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

_SUPPORTED_SHAPES = (
    "The supported shapes are one object for each row, on its own line or in a list; "
    "{column: [values]}; {user: {item: score}}; {user: [items]}; {id: {column: value}}; and "
    "{id: [vector]}."
)
# The DuckDB types that hold a JSON value unchanged. It infers others from the text of strings.
_JSON_TYPES = ("bigint", "ubigint", "double", "boolean", "varchar")
_NUMERIC_TYPES = ("bigint", "double")


def read_json(
    blocks: Iterator[bytes], path: Path, is_json_lines: bool, options: ReadOptions
) -> Iterator[tuple[pa.Table, bool]]:
    """Yield the rows of a JSON file, and whether its ids have types. An object's keys have none.

    JSON Lines are read a block at a time, and a single document is read whole.

    Args:
        blocks: The file's text, as `read_text_blocks` yields it.
        path: The file's name in messages.
        is_json_lines: Whether a file with one line is one row, and not a document of rows.
        options: The table's options.
    """
    head = read_head(blocks, line_count=3)
    first_line, _, other_lines = head.lstrip().partition(b"\n")
    if not first_line:
        return
    if first_line.rstrip().endswith(b"}") and (is_json_lines or other_lines.strip()):
        line_offset = 0
        for block in chain([head], blocks):
            location = f"{path}, after line {line_offset:,}," if line_offset else str(path)
            if not block.isspace():
                yield _parse_records(block, location), True
            line_offset += block.count(b"\n")
        return
    text, document = b"".join([head, *blocks]), None
    if first_line.startswith(b"{"):
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            # More data after the first object is a sequence of indented rows, which DuckDB reads.
            if error.msg != "Extra data":
                raise InputError(f"{path} is not valid JSON: {error}. Correct it.") from error
        except RecursionError:
            raise InputError(f"{path} is not a table. {_SUPPORTED_SHAPES}") from None
    if document is None:
        yield _parse_records(text, str(path)), True
    elif document:
        yield _convert_document(document, path, options)


def _convert_document(
    document: dict[str, Any], path: Path, options: ReadOptions
) -> tuple[pa.Table, bool]:
    """Return the rows in one JSON object, and whether their ids have types."""
    if (records := _extract_records(document, options)) is not None:
        return _parse_records(json.dumps(records).encode(), str(path)), True
    values = list(document.values())
    if all(isinstance(value, list) for value in values):
        id_name, list_name = ("user_id", "items") if options.has_pairs else ("id", "vector")
        records = [{id_name: key, list_name: value} for key, value in document.items()]
    elif not all(isinstance(value, dict) for value in values):
        raise InputError(f"{path} is not a table. {_SUPPORTED_SHAPES}")
    elif not options.has_pairs:
        records = [{"id": key} | record for key, record in document.items()]
    else:
        scores = [score for by_item in values for score in by_item.values()]
        if any(isinstance(score, list | dict) for score in scores):
            raise InputError(f"{path} has a score that is not a number. {_SUPPORTED_SHAPES}")
        columns = {
            "user_id": [user for user, by_item in document.items() for _ in by_item],
            "item_id": [item for by_item in values for item in by_item],
            "score": pd.Series(scores),
        }
        return convert_dataframe(pd.DataFrame(columns)), False
    return _parse_records(json.dumps(records).encode(), str(path)), False


def _extract_records(document: dict[str, Any], options: ReadOptions) -> list[Any] | None:
    """Return the rows of a `document` that names its id columns, or None if its keys are ids."""
    names, values = list(document), list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        # pandas' orient="split".
        with suppress(TypeError, ValueError):
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    record_lists = [
        name
        for name, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    is_record = any(
        options.has_known_name([name]) and not isinstance(value, list | dict)
        for name, value in document.items()
    )
    if is_record:
        return [document]
    if len(record_lists) == 1 and normalize_column_name(record_lists[0]).isalpha():
        # An envelope, such as {"data": [...], "count": 9}.
        return document[record_lists[0]]
    if options.has_known_name(names):
        # Columns, as lists or as pandas' default {row label: value}.
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)]
        if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            return [{name: document[name][label] for name in names} for label in values[0]]
    if all(isinstance(value, dict) for value in values) and has_id_name(list(values[0])):
        # pandas' orient="index".
        return values if all(value.keys() == values[0].keys() for value in values) else None
    return None


def _parse_records(text: bytes, location: str) -> pa.Table:
    """Return the objects in `text` as rows. `location` is the text's name in messages."""
    import duckdb

    # DuckDB would otherwise download extensions, and spill the rows to disk.
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
    try:
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false")
            rows = database.read_json(io.BytesIO(text), sample_size=-1)
            inferred = dict(zip(rows.columns, rows.types, strict=True))
            if list(inferred) == ["json"]:
                if text.strip(b"[] \t\r\n"):
                    raise InputError(f"{location} is not a table. {_SUPPORTED_SHAPES}")
                return pa.table({})
            types = {name: str(_get_lossless_type(name, inferred[name])) for name in inferred}
            table = database.read_json(io.BytesIO(text), columns=types).to_arrow_table()
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except duckdb.Error as error:
        cause = " ".join(str(error).split("\n")[0].split('", ')[-1].split())[:300].rstrip(".")
        raise InputError(f"{location} is not valid JSON: {cause}. {_SUPPORTED_SHAPES}") from error
    columns = map(_restore_type, table.columns, map(str, inferred.values()), strict=True)
    return pa.table(list(columns), table.column_names)


def _get_lossless_type(name: str, inferred: DuckDBPyType) -> DuckDBPyType:
    """Return the type in which the field `name` keeps its values, given the `inferred` type."""
    import duckdb

    string = duckdb.sqltypes.VARCHAR
    if inferred.id == "list":
        return duckdb.list_type(_get_lossless_type("", _get_children(inferred)["child"]))
    if inferred.id == "map":
        return duckdb.map_type(string, _get_lossless_type("", _get_children(inferred)["value"]))
    if inferred.id != "struct":
        return inferred if inferred.id in _JSON_TYPES and str(inferred) != "JSON" else string
    fields = _get_children(inferred)
    if (
        normalize_column_name(name) in {*LIST_NAMES, "scores"}
        and not has_id_name(list(fields))
        and all(field.id in _NUMERIC_TYPES for field in fields.values())
    ):
        # {item: score}. DuckDB infers a map only if there are many distinct items.
        return duckdb.map_type(string, duckdb.sqltypes.DOUBLE)
    return duckdb.struct_type({key: _get_lossless_type(key, fields[key]) for key in fields})


def _get_children(nested_type: DuckDBPyType) -> dict[str, Any]:
    return dict(nested_type.children)


def _restore_type(column: pa.ChunkedArray, inferred_type: str) -> pa.ChunkedArray:
    """Return `column` in the type of its JSON values, where it was read as strings."""
    if column.null_count == len(column):
        # The null type unifies with the type that the column has in other blocks.
        return pa.chunked_array([pa.nulls(len(column))])
    if inferred_type == "JSON[]" and not len(column.combine_chunks().flatten()):
        return pa.chunked_array([pa.array(column.to_pylist(), pa.list_(pa.null()))])
    if inferred_type in ("HUGEINT", "HUGEINT[]"):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.list_(pa.uint64()) if "[" in inferred_type else pa.uint64())
    return column
