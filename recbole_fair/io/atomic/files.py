"""Reads and writes RecBole's atomic files: delimited text under a `name:type` header."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.data.limits import check_count, handle_memory_error
from recbole_fair.errors import InputError
from recbole_fair.io.batches import drop_non_data_rows
from recbole_fair.io.decoding import read_head, read_text_blocks
from recbole_fair.io.delimited import parse_delimited
from recbole_fair.io.files import TableBatch, open_file
from recbole_fair.io.header import HEADER_SEARCH_ROWS, Header, split_head_lines

_TYPES = ("token_seq", "float_seq", "token", "float")
_TYPED_NAME = re.compile(rf'\s*"?\s*(.+?)\s*:\s*({"|".join(_TYPES)})\s*"?\s*', re.IGNORECASE)
_FIRST_SEPARATOR = re.compile(rf':\s*(?:{"|".join(_TYPES)})"?( *[\t,;|]| |$)', re.IGNORECASE)
_MISSING_NUMBERS = ("", "na", "n/a", "nan", "null", "none")
_LINES_PER_WRITE = 1 << 20


@dataclass(frozen=True)
class AtomicHeader:
    """The header of an atomic file.

    Attributes:
        layout: The separator and the header's cells as written.
        indices: Each column's index, by name. A trailing separator leaves a cell with no name.
        types: Each column's type, by name.
    """

    layout: Header
    indices: dict[str, int]
    types: dict[str, str]


def read_header(path: Path, separator: str = "\t", encoding: str = "utf-8") -> AtomicHeader:
    """Return the header of `path`, below any title lines.

    `separator` is used if the header contains it, and is otherwise detected. `encoding` is as in
    `read_text_blocks`.
    """
    with _open_text(path, encoding) as (head, _):
        lines = split_head_lines(head, HEADER_SEARCH_ROWS)
    for line_number, line in enumerate((line.rstrip("\r\n") for line in lines), start=1):
        if not (first_separator := _FIRST_SEPARATOR.search(line)):
            continue
        if separator not in line:
            separator = first_separator[1][-1:] or separator
        if len(separator.encode()) != 1:
            raise InputError(
                f"{path}: the separator must be one character, such as a tab or a comma."
            )
        cells, indices = line.split(separator), {}
        types: dict[str, str] = {}
        for index, cell in enumerate(cells):
            if match := _TYPED_NAME.fullmatch(cell):
                if match[1].casefold() in map(str.casefold, types):
                    raise InputError(
                        f"{path}, line {line_number}: two columns have one name. Rename one."
                    )
                indices[match[1]], types[match[1]] = index, match[2].lower()
            elif cell.strip('" '):
                raise InputError(
                    f"{path}, line {line_number}: the column '{cell}' has no valid type. "
                    f"Write it as name:type, with one of {', '.join(_TYPES)}."
                )
        end = len("".join(lines[:line_number]).encode())
        return AtomicHeader(Header(separator, cells, end), indices, types)
    raise InputError(
        f"{path} has no header such as 'user_id:token<TAB>item_id:token<TAB>rating:float'. "
        "Add one as its first line."
    )


def read_atomic(
    path: Path,
    header: AtomicHeader,
    columns: Collection[str],
    *,
    required: Collection[str] = (),
    missing_values: Mapping[str, Collection[str]] = {},
    encoding: str = "utf-8",
    seq_separator: str = " ",
    max_rows: int | None = None,
) -> pd.DataFrame:
    """Return `columns` of the atomic file `path`. Tokens are categoricals, exactly as written.

    Args:
        path: The file.
        header: Its header, from `read_header`.
        columns: The names of the columns to parse.
        required: The columns that may have no missing cell.
        missing_values: The cells that mean missing besides a blank, by column.
        encoding: As in `read_text_blocks`.
        seq_separator: The separator within a `token_seq` or `float_seq` cell.
        max_rows: A file with more rows is refused.
    """
    with handle_memory_error(path):
        cells, row_numbers = _read_cells(path, header, columns, encoding, max_rows)
    table = {}
    for name, column in cells.items():
        texts = pd.Series(column.categories)
        texts = texts.mask(texts.isin(missing_values.get(name, ())), "")
        values, is_malformed = _PARSERS[header.types[name]](texts, seq_separator)
        is_missing = pd.isna(values) if name in required else False
        if (is_invalid := (is_malformed | is_missing)[column.codes]).any():
            row = int(is_invalid.argmax())
            line_number = _find_line_number(path, header, encoding, row_numbers[row])
            problem = f"is '{column[row]}', not a finite number" if column[row] else "is empty"
            raise InputError(
                f"{path}, line {line_number}: {name} {problem}. Correct or remove that row."
            )
        table[name] = values[column.codes]
    return pd.DataFrame(table, copy=False)


def write_atomic(path: Path, table: pd.DataFrame | pa.Table, append: bool = False) -> None:
    """Write `table`, whose columns are named `name:type`. With `append`, the header is omitted."""
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    cells = []
    for column in table.columns:
        text = pc.fill_null(pc.cast(column, pa.string()), "")
        if not pa.types.is_integer(column.type) and not pa.types.is_floating(column.type):
            text = pc.replace_substring_regex(text, r"[\t\r\n]", " ")
            # RecBole's own reader takes a leading quote as the start of a quoted cell.
            quoted = pc.binary_join_element_wise(
                '"', pc.replace_substring(text, '"', '""'), '"', ""
            )
            text = pc.if_else(pc.starts_with(text, '"'), quoted, text)
        cells.append(text)
    lines = pc.binary_join_element_wise(*cells, "\t")
    with path.open("a" if append else "w", encoding="utf-8", newline="") as file:
        if not append:
            file.write("\t".join(table.column_names) + "\n")
        for start in range(0, len(lines), _LINES_PER_WRITE):
            file.write("\n".join(lines[start : start + _LINES_PER_WRITE].to_pylist()) + "\n")


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[tuple[bytes, Iterator[bytes]]]:
    """Yield the first block of `path`, which has the header, and the remaining blocks."""
    with open_file(path) as (file, _):
        # As in RecBole, a stated encoding decides the tokens, which stored runs depend on.
        blocks = read_text_blocks(file, path, encoding, prefers_utf8=False)
        yield read_head(blocks, HEADER_SEARCH_ROWS), blocks


def _read_cells(
    path: Path, header: AtomicHeader, columns: Collection[str], encoding: str, max_rows: int | None
) -> tuple[dict[str, pd.Categorical], pd.Index]:
    """Return `columns` as categoricals, so that each distinct cell is parsed once, and each row's
    number among the parsed rows."""
    chunks: dict[str, list[pa.Array]] = {name: [] for name in columns}
    row_numbers, row_count = [], 0
    with _open_text(path, encoding) as (head, blocks):
        for table in parse_delimited(head, blocks, header.layout, str(path)):
            numbers = pd.RangeIndex(row_count + 1, row_count + len(table) + 1)
            row_count += len(table)
            check_count(row_count, max_rows, "rows", path)
            batch = drop_non_data_rows(TableBatch(str(path), table, numbers, has_types=False))
            if len(batch):
                row_numbers.append(batch.row_numbers)
                for name in chunks:
                    column = batch.table.column(header.indices[name])
                    chunks[name].append(column.dictionary_encode().combine_chunks())
    if not row_numbers:
        raise InputError(f"{path} has a header but no rows. Add the data.")
    cells = {}
    for name in list(chunks):
        encoded = pa.chunked_array(chunks.pop(name)).combine_chunks()
        texts = encoded.dictionary.to_pandas().str.strip()
        cells[name] = pd.Categorical(texts)[encoded.indices.to_numpy()]
    return cells, row_numbers[0].append(row_numbers[1:])


def _find_line_number(path: Path, header: AtomicHeader, encoding: str, row_number: int) -> int:
    """Return the line of the parsed row `row_number`. Both count from 1."""
    layout = header.layout
    separator = layout.separator.encode()
    with _open_text(path, encoding) as (head, blocks):
        first_line_number = len(head[: layout.end].splitlines()) + 1
        lines = (line for block in (head[layout.end :], *blocks) for line in block.splitlines())
        # The parser skips a blank line, unless it has as many cells as the header.
        line_numbers = (
            line_number
            for line_number, line in enumerate(lines, first_line_number)
            if line.strip(separator + b" \t")
            or (line and line.count(separator) == len(layout.names) - 1)
        )
        return next(islice(line_numbers, row_number - 1, None))


def _parse_tokens(texts: pd.Series, _: str) -> tuple[Any, np.ndarray]:
    return pd.Categorical(texts.mask(texts == "")), np.zeros(len(texts), dtype=bool)


def _parse_floats(texts: pd.Series, _: str) -> tuple[Any, np.ndarray]:
    is_missing = texts.str.lower().isin(_MISSING_NUMBERS)
    try:
        numbers = pc.cast(pa.array(texts.mask(is_missing)), pa.float64())
        values = numbers.to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        # This is slower, but it identifies the malformed cells.
        values = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    return values, ~np.isfinite(values) & ~is_missing.to_numpy()


def _parse_token_sequences(texts: pd.Series, separator: str) -> tuple[Any, np.ndarray]:
    cells = [np.array(list(filter(None, text.split(separator))), dtype=object) for text in texts]
    return pd.Series(cells, dtype=object).to_numpy(), np.zeros(len(texts), dtype=bool)


def _parse_float_sequences(texts: pd.Series, separator: str) -> tuple[Any, np.ndarray]:
    sequences, _ = _parse_token_sequences(texts, separator)
    cells = [pd.to_numeric(tokens, errors="coerce").astype(float) for tokens in sequences]
    is_malformed = np.array([not np.isfinite(cell).all() for cell in cells], dtype=bool)
    return pd.Series(cells, dtype=object).to_numpy(), is_malformed


# Each takes a column's distinct cells and `seq_separator`. It returns their values, and whether
# each cell is malformed.
_PARSERS: dict[str, Callable[[pd.Series, str], tuple[Any, np.ndarray]]] = {
    "token": _parse_tokens,
    "float": _parse_floats,
    "token_seq": _parse_token_sequences,
    "float_seq": _parse_float_sequences,
}
