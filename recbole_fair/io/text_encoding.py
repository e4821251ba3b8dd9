"""Encodes a column of any type as categories of normalized strings."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.data.ids import normalize_ids
from recbole_fair.io.schemas import is_string_type

# The number of cells that show whether a column has runs of equal values.
_SAMPLE_SIZE = 200
# Integers are looked up in an array if their range is at most this many times their count.
_MAX_RANGE_PER_CELL = 4
_POWERS_OF_TEN = 10 ** np.arange(19)


def encode_as_text(column: pa.ChunkedArray) -> pd.Categorical:
    """Return `normalize_ids` of `column`, with the code -1 for a null or blank cell.

    The categories are sorted, so that the codes do not depend on the order of the rows.
    """
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([pa.array(column.to_pandas().astype("string"))])
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    # Most tables are grouped by user or request, and one cell of each run is quicker to encode.
    run_lengths = None
    if _has_long_runs(column):
        runs = pc.run_end_encode(column).chunks
        run_lengths = np.concatenate([np.diff(run.run_ends.to_numpy(), prepend=0) for run in runs])
        column = pa.chunked_array([run.values for run in runs])
    encode = _encode_integers if _holds_natural_numbers(column) else _encode_values
    codes, categories = encode(column)
    codes = codes if run_lengths is None else codes.repeat(run_lengths)
    return pd.Categorical.from_codes(codes, pd.Index(categories.to_pandas()), validate=False)


def _encode_values(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return the codes and the sorted categories of `column`."""
    encoded = column.dictionary_encode().combine_chunks()
    tokens = normalize_ids(encoded.dictionary)
    is_unchanged = pa.types.is_integer(column.type) or tokens.equals(encoded.dictionary)
    if is_unchanged and pc.all(pc.not_equal(tokens, "")).as_py():
        # The tokens are still distinct, which saves hashing them twice more.
        order = pc.sort_indices(tokens).to_numpy()
        categories, token_codes = tokens.take(order), _invert_permutation(order)
    else:
        categories = pc.unique(tokens.filter(pc.not_equal(tokens, ""))).sort()
        token_codes = pc.index_in(tokens, categories).fill_null(-1).to_numpy()
    codes = np.append(token_codes, np.int32(-1))[encoded.indices.fill_null(-1).to_numpy()]
    return codes, categories


def _encode_integers(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return `_encode_values` of `column`, without hashing or comparing strings."""
    values = column.to_numpy().astype(np.int64, copy=False)
    minimum = values.min()
    if values.max() - minimum <= _MAX_RANGE_PER_CELL * len(values):
        indices = values - minimum
        is_present = np.zeros(indices.max() + 1, dtype=bool)
        is_present[indices] = True
        distinct_indices = np.flatnonzero(is_present)
        distinct = distinct_indices + minimum
    else:
        indices, distinct = pd.factorize(values, sort=True)
        distinct_indices = np.arange(len(distinct))
    # Strings of digits sort as their numbers do once zeros pad them to one length.
    digit_counts = np.searchsorted(_POWERS_OF_TEN, distinct, "right")
    order = np.argsort(distinct * _POWERS_OF_TEN[digit_counts[-1] - digit_counts], kind="stable")
    code_by_index = np.empty(distinct_indices[-1] + 1, dtype=np.int32)
    code_by_index[distinct_indices] = _invert_permutation(order)
    return code_by_index[indices], pa.array(distinct[order]).cast(pa.string())


def _holds_natural_numbers(column: pa.ChunkedArray) -> bool:
    """Return whether `column` is a long one of integers from 0, with at most 18 digits."""
    if not pa.types.is_integer(column.type) or column.null_count or len(column) <= _SAMPLE_SIZE:
        return False
    extremes = pc.min_max(column).as_py()
    return extremes["min"] >= 0 and extremes["max"] < 10**18


def _has_long_runs(column: pa.ChunkedArray) -> bool:
    can_encode = is_string_type(column.type) or pa.types.is_integer(column.type)
    if not can_encode or len(column) <= _SAMPLE_SIZE:
        return False
    return 4 * len(pc.run_end_encode(column[:_SAMPLE_SIZE].combine_chunks()).values) < _SAMPLE_SIZE


def _invert_permutation(order: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(order), dtype=np.int32)
    inverse[order] = np.arange(len(order))
    return inverse
