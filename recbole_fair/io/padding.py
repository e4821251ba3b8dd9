"""Detects the rows that only pad a short list to full length."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from recbole_fair.data.ids import lookup_indices
from recbole_fair.io.cells import MISSING_TOKENS
from recbole_fair.io.selecting import note_padding
from recbole_fair.io.table import Table, format_names

# `implicit` and FAISS give padding and filtered items the worst float32 score, about 3.4e38.
_MASK_MAGNITUDE = 1e30
# Lower-case item ids that are padding, unless another table has an item with that id.
PLACEHOLDER_IDS = frozenset((*MISSING_TOKENS, "-1", "[pad]", "<pad>"))
_MIN_REPEATS = 3


@dataclass(frozen=True)
class KnownItems:
    """The item ids in a command's other tables.

    Attributes:
        vocabularies: The distinct ids of each table.
        has_catalogue: Whether one of the tables is expected to contain every item.
    """

    vocabularies: list[pd.Index]
    has_catalogue: bool

    def contains(self, item_ids: pd.Index) -> NDArray[np.bool_]:
        """Return whether each of `item_ids` is in any of the vocabularies."""
        is_known = np.zeros(len(item_ids), dtype=bool)
        for vocabulary in self.vocabularies:
            if not is_known.all():
                is_known |= lookup_indices(item_ids, vocabulary) >= 0
        return is_known


def is_masked(scores: np.ndarray, score_direction: str | None = None) -> NDArray[np.bool_]:
    """Return whether each of the raw `scores` is a sentinel for padding or for a filtered item.

    Large positive scores are sentinels only if `score_direction` is `lower`.
    """
    if score_direction == "lower":
        return np.abs(scores) >= _MASK_MAGNITUDE
    return scores <= -_MASK_MAGNITUDE


def find_trailing_items(
    list_indices: np.ndarray, items: np.ndarray, item_count: int
) -> NDArray[np.bool_]:
    """Return a mask of the items that no other item follows in any list. Shape (item_count,).

    Args:
        list_indices: The list of each entry, with entries in list order. Shape (entry_count,).
        items: The item index of each entry. Shape (entry_count,).
        item_count: The number of item indices, including the padding index.
    """
    is_followed = (list_indices[1:] == list_indices[:-1]) & (items[1:] != items[:-1])
    is_trailing = np.ones(item_count, dtype=bool)
    is_trailing[items[:-1][is_followed]] = False
    return is_trailing


def find_padding(
    table: Table,
    users: np.ndarray,
    item_cells: pd.Categorical,
    order: np.ndarray,
    has_masked_score: NDArray[np.bool_],
    known_items: KnownItems,
) -> tuple[NDArray[np.bool_], list[str]]:
    """Return a mask of the padding rows of `table`, and the item ids that were used as padding.

    Args:
        table: Receives a note on the padding.
        users: The user code of each row. Shape (row_count,).
        item_cells: The item id of each row. Shape (row_count,).
        order: The permutation that sorts the rows by user, best first.
        has_masked_score: `is_masked` of each row's score. Shape (row_count,).
        known_items: Items that are real, even if their id is among `PLACEHOLDER_IDS`.
    """
    is_padding, padding_ids = has_masked_score.copy(), []
    if is_padding.any():
        note_padding(table, is_padding, "have the worst score that a float can hold")
        order = order[~is_padding[order]]
    item_ids = item_cells.categories
    # An empty cell has the code -1, so the last element of each mask below stands for it.
    users, items, code_count = users[order], item_cells.codes[order], len(item_ids) + 1
    is_trailing = find_trailing_items(users, items, code_count)
    repeated_items = items[1:][(users[1:] == users[:-1]) & (items[1:] == items[:-1])]
    repeat_counts = np.bincount(repeated_items[repeated_items >= 0], minlength=code_count)
    is_padding_item = is_trailing & (repeat_counts >= _MIN_REPEATS)
    trailing_items = np.flatnonzero(is_trailing[:-1])
    placeholders = trailing_items[item_ids[trailing_items].str.lower().isin(PLACEHOLDER_IDS)]
    is_padding_item[placeholders[~known_items.contains(item_ids[placeholders])]] = True
    is_padding_item[-1] = is_trailing[-1] and len(item_ids) > 0 and (items < 0).any()
    if is_padding_item.any() and len(rows := order[is_padding_item[items]]):
        has_padding_item = np.zeros(len(table), dtype=bool)
        has_padding_item[rows] = True
        codes = np.unique(item_cells.codes[rows])
        padding_ids = [item_ids[code] if code >= 0 else "" for code in codes]
        is_padding |= has_padding_item
        reason = f"end lists with the item {format_names(padding_ids)}"
        note_padding(table, is_padding if is_padding.all() else has_padding_item, reason)
    table.check_ids_present(table.get_role_column("item id"), (item_cells.codes >= 0) | is_padding)
    return is_padding, list(filter(None, padding_ids))
