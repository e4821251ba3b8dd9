"""Parses one partition of a request log: all rows of some of its users, in any order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_fair.data.ids import IdMap
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.request_log import LogCounts
from recbole_fair.errors import InputError
from recbole_fair.io.column_names import ROLE_NAMES
from recbole_fair.io.interactions import ignore_attribute_columns
from recbole_fair.io.list_order import argsort_entries, break_ties, find_ties
from recbole_fair.io.lists import find_id_columns, get_cell_ranks, read_sort_keys
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.padding import PLACEHOLDER_IDS, KnownItems
from recbole_fair.io.selecting import count_duplicates
from recbole_fair.io.table import Table
from recbole_fair.io.targets import select_column, to_labels


@dataclass(frozen=True)
class LogColumns:
    """The values of the options `request_column`, `arm_column` and `propensity_column`."""

    request: str | None
    arm: str | None
    propensity: str | None


@dataclass(frozen=True)
class LogPartition:
    """The requests of some users. User and arm indices count from 0, and item indices from 1.

    Attributes:
        user_ids: The users who have a request, sorted as strings.
        item_ids: The items, sorted as strings.
        arm_names: The arms, sorted as strings. One empty name if the log has no arms.
        lists: One list for each request, sorted by user, arm and request id.
        arms: The arm of each list. Shape (len(lists),).
        counts: The totals by user and arm.
        clicked_list_length: The total length of the lists that have a click.
    """

    user_ids: pd.Index
    item_ids: pd.Index
    arm_names: pd.Index
    lists: ItemLists
    arms: np.ndarray
    counts: LogCounts
    clicked_list_length: int


def read_partition(
    table: Table,
    columns: LogColumns,
    options: ExportOptions,
    known_items: KnownItems,
    has_clicks: bool,
) -> LogPartition | None:
    """Return the requests in `table`, or None if it holds only padding.

    Args:
        table: The partition, in long form. Its columns receive their roles, and its padding
            rows are dropped.
        columns: The columns that make it a log.
        options: The options that name its other columns.
        known_items: Items that are real, even if their id is among `PLACEHOLDER_IDS`.
        has_clicks: Whether a column of labels holds clicks. Candidates were not all shown.
    """
    names = {"request id": columns.request, "arm": columns.arm, "propensity": columns.propensity}
    request_column, arm_column, propensity_column = (
        name and table.assign_role(table.find_column(name), role) for role, name in names.items()
    )
    user_column, item_column = find_id_columns(table, options, {})
    ignore_attribute_columns(table, options)
    click_column = _find_click_column(table, options) if has_clicks else None
    if propensity_column and not click_column:
        raise InputError(
            f"propensity_column weights clicks, and {table.name} has none. Pass the log as "
            "--recommendations, and name its column of clicks with --label_column."
        )
    _drop_padding(table, item_column, known_items)
    if not len(table):
        return None

    users, items = table.get_ids(user_column), table.get_ids(item_column)
    arms, requests = (_get_optional_ids(table, name) for name in (arm_column, request_column))
    # The rows of a request are usually adjacent, so runs of rows are sorted instead of rows.
    is_new_run = np.logical_or.reduce(
        [np.diff(ids.codes, prepend=np.int8(-1)) != 0 for ids in (users, arms, requests)]
    )
    run_starts = np.flatnonzero(is_new_run)
    pair_keys = users.codes[run_starts].astype(np.int64) * len(arms.categories)
    pair_keys += arms.codes[run_starts]
    list_keys = pair_keys * len(requests.categories) + requests.codes[run_starts]
    order, offsets, first_runs = _group_runs(run_starts, list_keys, len(table))
    first_rows, list_indices = run_starts[first_runs], np.arange(len(first_runs))
    list_indices = list_indices.repeat(np.diff(offsets))
    sort_keys, is_rank = _read_order(table, options)
    sorted_keys = sort_keys[order]
    if ((sorted_keys[1:] < sorted_keys[:-1]) & (list_indices[1:] == list_indices[:-1])).any():
        order = order[argsort_entries(list_indices, sorted_keys)]
        sorted_keys = sort_keys[order]
    lists = ItemLists(
        users.codes[first_rows].astype(np.int64),
        offsets,
        np.add(items.codes[order], 1, dtype=np.int32),
    )
    is_tied = find_ties(lists, sorted_keys)
    if is_rank and is_tied.any():
        raise _create_repeat_error(table, int(order[is_tied.argmax()]), "a rank", columns)
    if count_duplicates(item_keys := list_indices << 32 | lists.items):
        row = int(order[pd.Index(item_keys).duplicated().argmax()])
        raise _create_repeat_error(table, row, "an item", columns)
    if is_tied.any():
        lists = break_ties(lists, is_tied, IdMap(items.categories))

    pairs, list_pairs = np.unique(pair_keys[first_runs], return_inverse=True)
    clicks, ips_clicks, clicked_list_length = None, None, 0
    if click_column:
        is_clicked = _read_clicks(table, click_column, options)[order]
        clicked_lists = list_indices[is_clicked]
        clicked_list_length = int(
            lists.lengths[np.bincount(clicked_lists, minlength=len(lists)) > 0].sum()
        )
        clicked_pairs = list_pairs[clicked_lists]
        clicks = np.bincount(clicked_pairs, minlength=len(pairs))
        if propensity_column:
            weights = 1 / _read_propensities(table, propensity_column, order[is_clicked])
            # A fixed order of summation makes the sums independent of the order of the rows.
            by_weight = np.argsort(weights)
            ips_clicks = np.bincount(clicked_pairs[by_weight], weights[by_weight], len(pairs))
    pair_users, pair_arms = np.divmod(pairs, len(arms.categories))
    impressions = np.bincount(list_pairs, lists.lengths).astype(np.int64)
    return LogPartition(
        users.categories,
        items.categories,
        arms.categories,
        lists,
        arms.codes[first_rows],
        LogCounts(pair_users, pair_arms, np.bincount(list_pairs), impressions, clicks, ips_clicks),
        clicked_list_length,
    )


def _group_runs(
    run_starts: np.ndarray, list_keys: np.ndarray, row_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group runs of consecutive rows into lists, in the order of their keys.

    Args:
        run_starts: The first row of each run. Shape (run_count,).
        list_keys: The non-negative key of each run's list. Shape (run_count,).
        row_count: The number of rows.

    Returns:
        The stable permutation that sorts the rows by list, `ItemLists.offsets` for that order, and
        the index of each list's first run.
    """
    run_order = np.argsort(list_keys, kind="stable")
    lengths = np.diff(run_starts, append=row_count)[run_order]
    sorted_starts = lengths.cumsum() - lengths
    order = (run_starts[run_order] - sorted_starts).repeat(lengths)
    order += np.arange(row_count)
    is_first = np.diff(list_keys[run_order], prepend=-1) > 0
    return order, np.append(sorted_starts[is_first], row_count), run_order[is_first]


def _find_click_column(table: Table, options: ExportOptions) -> str | None:
    """Only names decide, because a partition's column of clicks may be empty."""
    for name in (options.label_column, options.target_column):
        if name and table.has_column(name):
            return table.assign_role(table.find_column(name), "click")
    candidates = table.get_unassigned({*ROLE_NAMES["label"], "clicks"})
    column = select_column(table, "label", candidates, "label_column")
    return column and table.assign_role(column, "click")


def _drop_padding(table: Table, item_column: str, known_items: KnownItems) -> None:
    """Drop the rows whose item is blank or a placeholder."""
    items = table.get_text(item_column)
    is_placeholder = np.array(items.categories.str.lower().isin(PLACEHOLDER_IDS))
    if is_placeholder.any():
        is_placeholder[is_placeholder] = ~known_items.contains(items.categories[is_placeholder])
    if is_placeholder.any() or items.codes.min() < 0:
        is_padding = np.append(is_placeholder, True)[items.codes]
        table.take_rows(np.flatnonzero(~is_padding))


def _get_optional_ids(table: Table, column: str | None) -> pd.Categorical:
    if column:
        return table.get_ids(column)
    return pd.Categorical.from_codes(np.zeros(len(table), np.int8), pd.Index([""]))


def _read_order(table: Table, options: ExportOptions) -> tuple[np.ndarray, bool]:
    """Return each row's ascending sort key, and whether the keys are ranks and not scores."""
    return read_sort_keys(table, options) or (get_cell_ranks(table).astype(float), True)


def _create_repeat_error(table: Table, row: int, what: str, columns: LogColumns) -> InputError:
    if what == "a rank" and "rank" not in table.roles.values():
        return InputError(
            f"{table.describe_row(row)} belongs to the same request as another row, and no column "
            "orders them. Name the column of positions with --rank_column, or that of scores with "
            "--score_column."
        )
    if columns.request is None:
        return InputError(
            f"{table.describe_row(row)} repeats {what} of the same user. If users have several "
            "lists, name the column that identifies each request with --request_column."
        )
    return InputError(
        f"{table.describe_row(row)} repeats {what} within one request. Remove duplicate rows. If "
        f"one value of '{columns.request}' covers several lists of a user, pass a "
        "--request_column that identifies each list."
    )


def _read_clicks(table: Table, column: str, options: ExportOptions) -> np.ndarray:
    """Return whether each row was clicked. An empty cell, as a left join leaves, is no click."""
    if options.positive_values:
        return table.match_values(column, options.positive_values)
    remedy = (
        f"List the values that mean a click: --label_column='{column}' --positive_values=[...]."
    )
    if (values := table.try_numbers(column)) is None:
        raise InputError(f"{table.name}: the column '{column}' does not hold 0 and 1. {remedy}")
    return to_labels(values, table, column, remedy) > 0


def _read_propensities(table: Table, column: str, rows: np.ndarray) -> np.ndarray:
    """Return the propensities of the clicked `rows`. Those of other rows are not needed."""
    values = table.get_numbers(column)[rows]
    if not (is_valid := (values > 0) & (values <= 1)).all():
        index = int(is_valid.argmin())
        value = "empty" if np.isnan(values[index]) else f"{values[index]:g}"
        raise InputError(
            f"{table.describe_row(int(rows[index]))}: {column} is {value}, but a clicked item's "
            "propensity is a probability above 0 and at most 1. Correct or remove that row."
        )
    return values
