"""Recognizes a request log that was passed as something else: as lists, or as held-out rows."""

import re

import numpy as np

from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.pairs import is_among_pairs
from recbole_fair.errors import InputError
from recbole_fair.io.column_names import ROLE_NAMES, normalize_column_name
from recbole_fair.io.selecting import count_duplicates
from recbole_fair.io.table import Table

_REQUEST_NAME = re.compile(r"(request|req|impression|slate|list|query|session|pageview)(id|uuid)?")
# A held-out table with one of these columns records what was shown.
_IMPRESSION_NAME = re.compile(r"(request|impression|slate)id|position|propensity")
# Fewer repeated rows are more likely to be duplicates or padding than further lists.
_MIN_REPEATED_FRACTION = 0.1
_SAMPLED_USER_COUNT, _MIN_PAIR_COUNT, _MIN_LISTED_FRACTION = 300, 50, 0.995
# The longest top of a list of candidates that is taken to have been shown.
_MAX_SHOWN_LENGTH = 20


def check_request_column(table: Table, users: np.ndarray, keys: np.ndarray) -> None:
    """Raise `InputError` if a column with a request's or a time's name separates a user's lists.

    Args:
        table: A table of lists, read without `request_column`.
        users: The user code of each row. Shape (row_count,).
        keys: An integer for each row that is unique within one list. Shape (row_count,).
    """
    keys = np.unique(keys, return_inverse=True)[1]
    for column in table.get_unassigned():
        name = normalize_column_name(column)
        if table.holds_lists(column) or not (
            _REQUEST_NAME.fullmatch(name) or name in ROLE_NAMES["time"]
        ):
            continue
        codes = table.get_text(column).codes.astype(np.int64) + 1
        # A value for each row, such as an event's time, separates the rows and not the lists.
        is_shared = 3 * count_duplicates(users.astype(np.int64) << 32 | codes) >= len(table)
        if is_shared and not count_duplicates(keys << 32 | codes):
            raise InputError(
                f"{table.name} has several lists for one user, one for each value of '{column}'. "
                f"To audit it as a log of requests, run `audit` with --request_column='{column}'. "
                "Other commands need one list for each user."
            )


def check_repeated_ranks(table: Table, rank_keys: np.ndarray) -> None:
    """Raise `InputError` if many `rank_keys`, one for each row's (user, rank), are repeats."""
    if (repeat_count := count_duplicates(rank_keys)) >= _MIN_REPEATED_FRACTION * len(table):
        raise InputError(
            f"{table.name} has several lists for one user: {repeat_count:,} rows repeat a user's "
            "rank. To audit it as a log of requests, run `audit` with --request_column=NAME, the "
            "column that identifies each request. Other commands need one list for each user."
        )


def find_impression_column(table: Table) -> str | None:
    """Return a column which shows that the held-out `table` is a log of impressions, if any."""
    names = (column for column in table.columns if column not in table.roles)
    return next((c for c in names if _IMPRESSION_NAME.fullmatch(normalize_column_name(c))), None)


def get_shown_length(lists: ItemLists, k: int, are_candidates: bool) -> int:
    """Return how many entries of each of `lists` may have been shown, or 0 if that says nothing.

    Relevant items are normally among the candidates, so only a short top of those is evidence.
    """
    if not are_candidates:
        return int(lists.lengths.max())
    median_length = int(np.median(lists.lengths))
    length = max(k, min(_MAX_SHOWN_LENGTH, median_length // 4))
    return length if 2 * length <= median_length else 0


def are_pairs_listed(users: np.ndarray, items: np.ndarray, lists: ItemLists, k: int) -> bool:
    """Return whether nearly every (`users`, `items`) pair is in the top `k` of its user's `lists`.

    Pairs whose user has no list do not count. Only the first users are checked.
    """
    has_pair = np.bincount(users, minlength=lists.users.max() + 1) > 0
    checked_users = np.unique(lists.users[has_pair[lists.users]])[:_SAMPLED_USER_COUNT]
    is_checked = np.isin(users, checked_users, kind="table")
    if is_checked.sum() < _MIN_PAIR_COUNT:
        return False
    top = lists.select_lists(np.flatnonzero(np.isin(lists.users, checked_users, kind="table")), k)
    is_listed = is_among_pairs(
        users[is_checked], items[is_checked], top.users.repeat(top.lengths), top.items
    )
    return bool(is_listed.mean() >= _MIN_LISTED_FRACTION)


def describe_logged_clicks(table_name: str, evidence: str) -> str:
    """Return the caveat for held-out clicks. `evidence` is a clause that says how they show."""
    return (
        f"The rows of {table_name} appear to be clicks on logged lists: {evidence}. An item that "
        "was not shown could not be clicked, so accuracy on them is biased: it favours the lists "
        "that were shown, and overstates the loss of any other lists. Compare lists in an A/B "
        "test, with `audit --arm_column`."
    )
