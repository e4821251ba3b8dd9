"""Reads vectors in NumPy form: a matrix, and separately the id of each row."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.data.limits import check_count
from recbole_fair.errors import InputError
from recbole_fair.io.column_names import ID_NAMES, normalize_column_name
from recbole_fair.io.files import open_file
from recbole_fair.io.options import TableOptions
from recbole_fair.io.row_ids import RowIds, read_row_ids

_OTHER_KIND = {"user": "item", "item": "user"}


def is_array(source: Any) -> bool:
    """Return whether `source` is a NumPy file, an array or a list, and not a table."""
    if isinstance(source, str | PathLike):
        return Path(source).suffix.lower() in (".npy", ".npz")
    return isinstance(source, np.ndarray | list)


def read_array(
    source: Any, name: str, kind: str, options: TableOptions
) -> tuple[RowIds, np.ndarray]:
    """Return the `kind` ids, user or item, and their vectors, of shape (len(ids), dimensions).

    A row's index is never used as its id. `name` is what messages call `source`.
    """
    if isinstance(source, str | PathLike):
        arrays = _load_arrays(Path(source).expanduser())
    else:
        arrays = {"": _convert_to_matrix(source, name)}
    matrices = _select_matrices({k: a for k, a in arrays.items() if a.ndim == 2}, kind)
    if len(matrices) != 1 or next(iter(matrices.values())).dtype.kind not in "fiub":
        raise InputError(
            f"{name} must hold one matrix of numbers with a row for each {kind}, or one named "
            f"{kind}_vectors. It has: {', '.join(f'{k} {a.shape}' for k, a in arrays.items())}."
        )
    (values,) = matrices.values()
    check_count(len(values), options.max_rows, "rows", name)
    id_source = options.user_ids if kind == "user" else options.item_ids
    id_names = set().union(*ID_NAMES[kind])
    id_arrays = [
        k for k, a in arrays.items() if normalize_column_name(k).removesuffix("s") in id_names
    ]
    id_arrays = [k for k in id_arrays if arrays[k].ndim == 1]
    if id_source is not None:
        row_ids = read_row_ids(_load_numpy_ids(id_source), kind, len(values), options)
    elif len(id_arrays) == 1:
        row_ids = RowIds(pd.Series(arrays[id_arrays[0]]), f"'{id_arrays[0]}'")
    else:
        raise InputError(
            f"{name} does not say whose vector each row is. Pass --{kind}_ids=FILE, with one id "
            "on each line."
        )
    if row_ids.rows is not None:
        return row_ids, values[row_ids.rows]
    if len(row_ids.ids) != len(values):
        raise InputError(
            f"{name} has {len(values):,} vectors, but {row_ids.origin} has {len(row_ids.ids):,} "
            "ids. Give one id for each row, padding included."
        )
    return row_ids, values


def _convert_to_matrix(source: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(source, dtype=np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"Give {name} as a matrix of numbers ({error}).") from error


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    with open_file(path) as (file, _):
        try:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError as error:
            raise InputError(
                f"{path} is damaged or holds Python objects, which are never loaded. Save plain "
                "arrays, and the ids with .astype(str)."
            ) from error


def _select_matrices(matrices: dict[str, np.ndarray], kind: str) -> dict[str, np.ndarray]:
    named = {key: matrix for key, matrix in matrices.items() if kind in key.lower()}
    return named or {
        k: matrix for k, matrix in matrices.items() if _OTHER_KIND[kind] not in k.lower()
    }


def _load_numpy_ids(ids: Any) -> Any:
    if isinstance(ids, str | PathLike) and Path(ids).suffix.lower() == ".npy":
        return _load_arrays(Path(ids).expanduser())[""].ravel()
    return ids
