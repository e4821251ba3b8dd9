"""Parses delimited text into string columns, and refuses rows that do not match the header."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recbole_fair.errors import InputError
from recbole_fair.io.header import SEPARATOR_NAMES, Header

# Arrow's unit of parallel parsing, and thereby the maximum size of a row.
_MAX_ROW_BYTES = 1 << 22
# An even number of adjacent quotes neither opens nor closes a cell.
_ODD_QUOTE_RUN = re.compile(rb'"(?<!"")(?:"")*(?!")')


def parse_delimited(
    head: bytes, blocks: Iterable[bytes], header: Header, table_name: str
) -> Iterator[pa.Table]:
    """Yield the rows of a text, a block at a time.

    Args:
        head: The first block, in which `header` was found.
        blocks: The other blocks, as `read_text_blocks` yields them.
        header: The separator and the column names.
        table_name: The table's name in messages.
    """
    line_offset, row_count = len(head[: header.end].splitlines()), 0
    for block in _align_blocks(chain([head[header.end :]], blocks), header.separator):
        if block and not block.isspace():
            table = _parse_block(block, header, table_name, line_offset)
            row_count += len(table)
            yield table
        line_offset += block.count(b"\n")
    if header.row_count not in (None, row_count):
        raise InputError(
            f"{table_name} has {row_count:,} vectors, but its first line declares "
            f"{header.row_count:,}. Export it again, or correct that line."
        )


def _align_blocks(blocks: Iterable[bytes], separator: str) -> Iterator[bytes]:
    """Yield `blocks`, with a row whose quoted cell continues in the next block moved there."""
    remainder = b""
    for block in blocks:
        block = remainder + block
        end = len(block)
        while (start := _find_open_quote(block[:end], separator)) is not None:
            if len(block) - start > _MAX_ROW_BYTES:
                break
            end = block.rfind(b"\n", 0, start) + 1
        yield block[:end]
        remainder = block[end:]
    yield remainder


def _find_open_quote(text: bytes, separator: str) -> int | None:
    """Return the offset of the quote that opens a cell which `text` does not close, if any."""
    if b'"' not in text:
        return None
    cell_starts, offsets = (b"", b"\n", b"\r", separator.encode()), []
    reversed_text = text[::-1]
    for run in _ODD_QUOTE_RUN.finditer(reversed_text):
        if reversed_text[run.end() : run.end() + 1] not in cell_starts:
            # This quote closes a cell or is a literal. In both cases, no cell is open after it.
            break
        offsets.append(len(text) - run.end())
    return offsets[0] if len(offsets) % 2 else None


def _parse_block(text: bytes, header: Header, table_name: str, line_offset: int) -> pa.Table:
    """Return the rows in `text`, which follows `line_offset` lines of the file."""
    if header.separator == " ":
        if isinstance(table := _parse_rows(text, header, is_quoted=False), pa.Table):
            return table
        # TREC allows any run of spaces and tabs, and word2vec ends each line with a space.
        text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
    is_quoted = b'"' in text and header.row_count is None
    if header.separator == "\t" and is_quoted:
        # Between tabs a quote is a literal, such as an inch mark, unless rows are then ragged.
        table = _parse_rows(text, header, is_quoted=False)
        if isinstance(table, pa.Table):
            return pa.table([_unquote_cells(column) for column in table.columns], header.names)
    table = _parse_rows(text, header, is_quoted)
    if not isinstance(table, pa.Table):
        row = table
        line_number = line_offset + _find_line_number(text, row.text)
        raise InputError(f"{table_name}, line {line_number}: {_describe_ragged_row(row, header)}")
    if is_quoted and (cell := _find_merged_rows(table, text, header)):
        line_number = line_offset + _find_line_number(text, f'"{cell}')
        raise InputError(
            f"{table_name}, line {line_number}: a quote opens there and includes the rows that "
            'follow. Remove it, or enclose that cell in quotes and write its own quote as "".'
        )
    return table


def _parse_rows(
    text: bytes, header: Header, is_quoted: bool, use_threads: bool = True
) -> pa.Table | csv.InvalidRow:
    """Return the rows in `text`, or else the first row that has the wrong number of cells."""
    invalid_rows = []

    def handle_invalid_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(header.separator + " \t"):
            return "skip"
        invalid_rows.append(row)
        return "error"

    names = [str(index) for index in range(len(header.names))]
    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=names, block_size=_MAX_ROW_BYTES, use_threads=use_threads),
            csv.ParseOptions(
                delimiter=header.separator,
                quote_char='"' if is_quoted else False,
                newlines_in_values=is_quoted,
                invalid_row_handler=handle_invalid_row,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        # Only a single thread reports the first invalid row first.
        return _parse_rows(text, header, is_quoted, False) if use_threads else invalid_rows[0]
    return table.rename_columns(header.names)


def _unquote_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.ascii_trim(column, " ")
    if not pc.any(pc.starts_with(trimmed, '"')).as_py():
        return column
    is_quoted = pc.match_substring_regex(trimmed, r'^"([^"]|"")*"$')
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(trimmed, 1, -1), '""', '"')
    return pc.if_else(is_quoted, unquoted, column)


def _find_merged_rows(table: pa.Table, text: bytes, header: Header) -> str | None:
    """Return a cell in which a stray quote merged all lines up to the next quote, if any.

    Such a cell has one row's separators for each line, which real text has only by chance.
    """
    if text.count(b"\n") + (not text.endswith(b"\n")) == len(table):
        return None
    for column in table.columns:
        cells = column.filter(pc.match_substring(column, "\n")).to_pylist()
        merged_cells = [
            cell
            for cell in cells
            if (break_count := len(re.findall(r"\n(?=[^\r\n])", cell)))
            and cell.count(header.separator) == break_count * (len(header.names) - 1)
        ]
        if 2 * len(merged_cells) > len(cells):
            return merged_cells[0]
    return None


def _describe_ragged_row(row: csv.InvalidRow, header: Header) -> str:
    column_count = len(header.names)
    separators = [key for key in (*SEPARATOR_NAMES, " ") if row.text.count(key) == column_count - 1]
    if row.actual_columns == 1 and separators:
        actual, expected = (
            SEPARATOR_NAMES.get(key, repr(key)) for key in (separators[0], header.separator)
        )
        return (
            f"the row {row.text[:80]!r} is separated by {actual}, but the header by {expected}. "
            "Use one separator for both."
        )
    return (
        f"the row {row.text[:80]!r} has {row.actual_columns} cells, but the header has "
        f"{column_count}. Give every row as many cells as the header."
    )


def _find_line_number(text: bytes, row: str) -> int:
    """Return the line of `text` where `row` starts, from 1. A whole line is matched first, since
    a short row may also be the prefix of an earlier one."""
    pattern = re.escape(row.splitlines()[0].encode())
    match = re.search(rb"(?<![^\r\n])" + pattern + rb"(?![^\r\n])", text)
    match = match or re.search(pattern, text)
    return len(text[: (match.start() if match else 0) + 1].splitlines())
