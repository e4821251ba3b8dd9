"""Reads one sheet of an Excel workbook."""

from typing import IO

import pandas as pd

from recbole_fair.errors import InputError
from recbole_fair.io.column_names import has_id_name
from recbole_fair.io.files import PartFile
from recbole_fair.io.header import HEADER_SEARCH_ROWS, find_header_row
from recbole_fair.io.read_options import ReadOptions


def read_workbook(file: IO[bytes], part: PartFile, options: ReadOptions) -> pd.DataFrame:
    """Return `part.sheet` of the open workbook `file` as strings, or else its sheet with ids."""
    path = part.path
    try:
        sheets = pd.read_excel(
            file, None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (ValueError, KeyError, SyntaxError) as error:
        raise InputError(f"{path} is not a complete workbook ({error}). Save it again.") from error
    tables = {
        name: _apply_header(cells.fillna(""), options)
        for name, cells in sheets.items()
        if not cells.empty
    }
    if not tables:
        return pd.DataFrame()
    # A sheet of notes has no id column.
    id_sheets = [name for name, cells in tables.items() if has_id_name(list(cells))] or list(tables)
    selected = id_sheets if part.sheet is None else [name for name in tables if name == part.sheet]
    if len(selected) != 1:
        raise InputError(
            f"{path} has the sheets {', '.join(tables)}. Name one, as in '{path}#{id_sheets[0]}'."
        )
    return tables[selected[0]]


def _apply_header(cells: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    index = find_header_row(cells[:HEADER_SEARCH_ROWS].to_numpy().tolist()) or 0
    names = list(cells.iloc[index])
    if len(names) == len(options.column_names) and not options.is_header(names):
        return cells.set_axis(options.column_names, axis=1)
    return cells[index + 1 :].set_axis(names, axis=1)
