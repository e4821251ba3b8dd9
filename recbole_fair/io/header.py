"""Finds the header and the separator of delimited text.

DuckDB's `sniff_csv` is not used: it takes a padded title for the header, and it skips the header
and the first rows if later rows have one more cell.
"""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from recbole_fair.io.column_names import has_id_name
from recbole_fair.io.read_options import ReadOptions

HEADER_SEARCH_ROWS = 20
SEPARATOR_NAMES = {
    ",": "commas",
    "\t": "tabs",
    ";": "semicolons",
    "|": "vertical bars",
    "\x01": "Hive's Ctrl-A characters",
}
# The first line of word2vec's text format: the vector count and the dimension count.
_WORD2VEC_HEADER = re.compile(r"(\d+) (\d+)\s*")


@dataclass(frozen=True)
class Header:
    """The layout of delimited text.

    Attributes:
        separator: One character. A space stands for any run of spaces and tabs.
        names: The column names.
        end: The byte offset of the first data row.
        row_count: The number of data rows, if the header declares it.
    """

    separator: str
    names: list[str]
    end: int
    row_count: int | None = None


def find_header(text: bytes, table_name: str, options: ReadOptions) -> Header | None:
    """Return the header in `text`, the UTF-8 start of a table. None if it has only blank lines."""
    lines = split_head_lines(text, 2 * HEADER_SEARCH_ROWS)
    if header := _find_word2vec_header(lines):
        return header
    header = _detect_header(lines)
    if header and options.column_names and not options.is_header(header.names):
        return _apply_column_names(header, text, table_name, options)
    return header


def split_head_lines(text: bytes, line_count: int) -> list[str]:
    """Return the first `line_count` lines of the UTF-8 `text`, with their line ends."""
    reader = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")
    return list(islice(reader, line_count))


def find_header_row(rows: list[list[str]]) -> int | None:
    """Return the index of the header in a table's first `rows`. Titles and blanks may precede."""
    filled_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, count in zip(rows, filled_counts, strict=True) if count)
    if not widths:
        return None
    modal_width = max(widths, key=lambda width: (widths[width], width))
    full_rows = [i for i, row in enumerate(rows) if len(row) == modal_width and filled_counts[i]]
    id_rows = [
        index
        for index, row in enumerate(rows)
        if filled_counts[index] >= min(2, modal_width) and has_id_name(row)
    ]
    if id_rows:
        return next((index for index in id_rows if index in full_rows), id_rows[0])
    min_filled_count = min(2, max(filled_counts[index] for index in full_rows))
    return next(index for index in full_rows if filled_counts[index] >= min_filled_count)


def _find_word2vec_header(lines: list[str]) -> Header | None:
    if len(lines) < 2 or not (match := _WORD2VEC_HEADER.fullmatch(lines[0])):
        return None
    row_count, dimension_count = map(int, match.groups())
    # With one dimension, the first line could be a row of a table with no header.
    if dimension_count < 2 or len(lines[1].encode().split()) != dimension_count + 1:
        return None
    names = ["id", *(f"dimension_{index}" for index in range(dimension_count))]
    return Header(" ", names, len(lines[0].encode()), row_count)


def _detect_header(lines: list[str]) -> Header | None:
    candidates = []
    for separator in SEPARATOR_NAMES:
        rows = [_split_line(line, separator) for line in lines]
        if (index := find_header_row(rows)) is not None:
            names = rows[index]
            matching_row_count = sum(len(row) == len(names) for row in rows)
            # A separator that never occurs matches every row, and is right only for one column.
            priority = has_id_name(names), len(names) > 1, matching_row_count, len(names)
            end = len("".join(lines[: index + 1]).encode())
            candidates.append((priority, Header(separator, names, end)))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _apply_column_names(
    detected: Header, text: bytes, table_name: str, options: ReadOptions
) -> Header:
    """Return a header with `options.column_names` if they fit. `detected` is then a data row."""
    line = text[: detected.end].decode().splitlines()[-1]
    widths = {detected.separator: len(detected.names)}
    if detected.separator == "\t" or len(detected.names) == 1:
        widths[" "] = len(line.split())
    if not options.match_column_count(list(widths.values()), table_name):
        return detected
    separator = next(key for key, width in widths.items() if width == len(options.column_names))
    if separator == " " and options.is_header(line.split()):
        return Header(separator, line.split(), detected.end)
    return Header(separator, options.column_names, 0)


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        # The cell exceeds the csv module's size limit, so it is not a column name.
        return []
