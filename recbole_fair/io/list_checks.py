"""Checks that the entries of lists are real items, against the other lists and the other tables."""

import numpy as np
import pandas as pd

from recbole_fair.data.ids import IdMap
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.errors import InputError
from recbole_fair.io.cell_lists import check_ids_not_joined
from recbole_fair.io.options import TableOptions
from recbole_fair.io.padding import KnownItems, find_trailing_items

# Fewer lists may be disjoint, or end with the same item, by chance.
_MIN_LIST_COUNT = 20
_MAX_SHARED_FRACTION = 0.02
# An item is frequent if it is in at least this many lists, and in at least this fraction of them.
_FREQUENT_COUNT, _FREQUENT_FRACTION = 10, 0.02
_MIN_PREDECESSORS = 5


def check_items(
    lists: ItemLists,
    item_map: IdMap,
    table_name: str,
    known_items: KnownItems,
    options: TableOptions,
) -> None:
    """Raise `InputError` if some entries of `lists` appear not to be item ids.

    Args:
        lists: Non-empty lists, without the padding that was recognized.
        item_map: The ids of the items in `lists`, and no others.
        table_name: The table's name in messages.
        known_items: The item ids of the other tables.
        options: Supplies `list_separator` and `skip_checks`.
    """
    # The arrays below are aligned with `item_ids`, so they have no element for padding.
    item_ids, list_count = item_map.tokens, len(lists)
    is_known, counts = known_items.contains(item_ids), np.bincount(lists.items)[1:]
    has_one_entry_each = list_count == len(lists.items)
    if has_one_entry_each and not is_known.any() and options.list_separator is None:
        check_ids_not_joined(item_ids, table_name)
    if list_count < _MIN_LIST_COUNT:
        return
    is_shared = is_known | (counts > 1)
    # If each cell holds a whole unsplit list, a few cells may still be equal.
    max_shared_count = _MAX_SHARED_FRACTION * list_count if has_one_entry_each else 0
    if counts[is_shared].sum() <= max_shared_count and "unshared_items" not in options.skip_checks:
        raise InputError(
            f"{(~is_shared).sum():,} of the {len(counts):,} items in {table_name}, such as "
            f"{item_ids[int(is_shared.argmin())][:60]!r}, are in no other list or table, so "
            "no two lists can be compared. If the items are in another column, pass "
            "--item_column; if a cell holds a whole list, its --list_separator; if this is "
            "right, --skip_checks=[unshared_items]."
        )
    is_suspect = ~is_known & (counts >= max(_FREQUENT_COUNT, _FREQUENT_FRACTION * list_count))
    if "unknown_items" in options.skip_checks or not is_suspect.any():
        return

    def build_error(row: int, reason: str) -> InputError:
        return InputError(
            f"The item '{item_ids[row]}' is in {counts[row]:,} lists in {table_name}, but "
            f"{reason}. If it is padding, pass --padding_items=\"['{item_ids[row]}']\"; if it is a "
            "real item, add it to --items or pass --skip_checks=[unknown_items]."
        )

    if known_items.has_catalogue and is_known.any():
        # An outdated catalogue lacks several items, which are no more frequent than the others.
        is_outlier = (~is_known).sum() == 1 or counts > counts[is_known].max()
        if is_known.mean() > 0.9 and is_suspect.sum() == 1 and (is_suspect & is_outlier).any():
            raise build_error(int(is_suspect.argmax()), "in no catalogue or other table")
    is_trailing = find_trailing_items(lists.get_list_indices(), lists.items, len(item_map) + 1)[1:]
    for row in np.flatnonzero(is_suspect).tolist():
        if item_ids[row] == "-1" and item_ids.str.startswith("-").sum() == 1:
            raise build_error(row, "in no other table")
        # An item that ends every list has a reserved slot, and is not padding.
        if is_trailing[row] and counts[row] < list_count and _is_like_padding(lists, item_map, row):
            raise build_error(row, "always last, and in no other table")


def _is_like_padding(lists: ItemLists, item_map: IdMap, row: int) -> bool:
    """Return whether the trailing item `item_map.tokens[row]` resembles padding.

    Identical lists also end with the same item, but then few distinct items precede it.
    """
    item_ids = item_map.tokens
    entries = np.flatnonzero(lists.items == item_map.encode(item_ids[[row]]))
    preceding_entries = np.setdiff1d(entries, lists.offsets) - 1
    if len(np.unique(lists.items[preceding_entries])) < _MIN_PREDECESSORS:
        return False
    if lists.scores is not None:
        is_constant = len(np.unique(lists.scores[entries])) == 1
        if is_constant and len(np.unique(lists.scores[preceding_entries])) >= _MIN_PREDECESSORS:
            return True
    numeric_ids = pd.to_numeric(pd.Series(item_ids), errors="coerce").to_numpy(float)
    other_ids = np.delete(numeric_ids, row)
    if np.isnan(other_ids).any():
        # Such as `none` or 0 among ids like B00123.
        patterns = item_ids.str.replace(r"\d+", "0", regex=True)
        return patterns.nunique() == 2 and (patterns == patterns[row]).sum() == 1
    return not other_ids.min() < numeric_ids[row] < other_ids.max()
