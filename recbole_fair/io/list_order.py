"""Sorts the entries of lists, and breaks ties independently of the order of the rows.

Row order often follows the labels, as when sampled negatives come after the relevant items, and
ids often follow popularity. So tied items are ordered by a hash of their id. The hash is salted
with the list's set of items, so that no item wins its ties for every user. The user's id is not
part of it, because `Reranker.rerank` does not receive one.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from recbole_fair.data.ids import IdMap
from recbole_fair.data.item_lists import ItemLists


def argsort_entries(users: np.ndarray, sort_keys: np.ndarray | None) -> NDArray[np.int64]:
    """Return the stable permutation that sorts rows by `users`, then by ascending `sort_keys`.

    Args:
        users: Non-negative user codes. Shape (row_count,).
        sort_keys: NaN sorts last. Shape (row_count,), or None to keep each user's row order.
    """
    order = np.argsort(users, kind="stable")
    if sort_keys is None or (diff_within_lists(sort_keys[order], users[order]) >= 0).all():
        return order
    lengths = np.bincount(users)
    if len(lengths) * lengths.max() > 2 * len(users):
        return np.lexsort((sort_keys, users))
    # Lists of similar length sort several times faster as the rows of a matrix.
    is_entry = np.arange(lengths.max()) < lengths[:, None]
    key_matrix = np.full(is_entry.shape, np.nan)
    key_matrix[is_entry] = sort_keys[order]
    starts = np.cumsum(lengths) - lengths
    return order[(np.argsort(key_matrix, axis=1, kind="stable") + starts[:, None])[is_entry]]


def diff_within_lists(values: np.ndarray, list_indices: np.ndarray) -> np.ndarray:
    """Return the differences of consecutive `values` that have the same of `list_indices`."""
    with np.errstate(invalid="ignore"):
        return np.diff(values)[list_indices[1:] == list_indices[:-1]]


def find_ties(lists: ItemLists, sort_keys: np.ndarray) -> NDArray[np.bool_]:
    """Return whether each entry's value in `sort_keys` equals that of the previous entry in its
    list. `sort_keys` and the result have the shape (entry_count,)."""
    is_tied = np.append(False, sort_keys[1:] == sort_keys[:-1])
    is_tied[lists.offsets[:-1]] = False
    return is_tied


def hash_ids(tokens: pd.Index | Sequence[str]) -> NDArray[np.uint64]:
    """Return a hash of each of the normalized `tokens`, which is the same in every process."""
    return pd.util.hash_array(np.asarray(tokens, dtype=object), categorize=False)


def compute_tie_keys(id_hashes: NDArray[np.uint64], lengths: np.ndarray) -> NDArray[np.uint64]:
    """Return each entry's tie-breaking key; the lower key comes first. Shape (entry_count,).

    Args:
        id_hashes: `hash_ids` of all entries of some lists, list by list. Shape (entry_count,).
        lengths: The positive entry count of each list. Shape (list_count,).
    """
    salts = np.add.reduceat(id_hashes, lengths.cumsum() - lengths)
    # Multiplication by an odd number is a permutation of the integers modulo 2**64.
    return id_hashes * (salts | 1).repeat(lengths)


def break_ties(lists: ItemLists, is_tied: NDArray[np.bool_], item_map: IdMap) -> ItemLists:
    """Return `lists` with each run of tied entries sorted by `compute_tie_keys`.

    Args:
        lists: Non-empty lists. Tied entries must have equal scores.
        is_tied: As `find_ties` returns it. Shape (entry_count,).
        item_map: The ids of the items in `lists`.
    """
    if not is_tied.any():
        return lists
    has_ties = np.logical_or.reduceat(is_tied, lists.offsets[:-1])
    entries = np.flatnonzero(has_ties.repeat(lists.lengths))
    codes, distinct_items = pd.factorize(lists.items[entries])
    id_hashes = hash_ids(item_map.tokens[distinct_items - 1])[codes]
    tie_keys = compute_tie_keys(id_hashes, lists.lengths[has_ties])
    # One integer with the run's index in its high bits sorts several times faster than two keys.
    runs = np.cumsum(~is_tied[entries], dtype=np.uint64)
    run_bits = int(runs[-1]).bit_length()
    order = np.argsort(runs << (64 - run_bits) | tie_keys >> run_bits)
    items = lists.items.copy()
    items[entries] = lists.items[entries[order]]
    return ItemLists(lists.users, lists.offsets, items, lists.scores)
