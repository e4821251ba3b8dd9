"""Reads the time of each row of a table."""

from collections.abc import Callable

import numpy as np

from recbole_fair.errors import InputError
from recbole_fair.io.cells import is_time_of_day, parse_times_of_day
from recbole_fair.io.column_names import ROLE_NAMES, normalize_column_name
from recbole_fair.io.table import Table
from recbole_fair.io.targets import find_named_columns

_SECONDS_PER_DAY = 86_400


def read_times(
    table: Table,
    time_column: str | None,
    get_missing_values: Callable[[str], list[str]],
    day_first: bool | None,
) -> np.ndarray | None:
    """Return each row's time, NaN if it is missing, or None if `table` has no time column.

    A date and a time of day in two columns are added.

    Args:
        table: The table.
        time_column: The user-specified column, if any.
        get_missing_values: Returns the values that mean missing in a column.
        day_first: As in `parse_times`.
    """
    columns = sorted(
        find_named_columns(table, "time"),
        key=lambda c: ROLE_NAMES["time"].index(normalize_column_name(c)),
    )
    is_specified = bool(time_column and table.has_column(time_column))
    if time_column and is_specified:
        columns = list(dict.fromkeys([table.find_column(time_column), *columns]))
    clock_columns = [column for column in columns if is_time_of_day(table.sample_text(column))]
    date_columns = [column for column in columns if column not in clock_columns]
    if clock_columns and not date_columns:
        raise InputError(
            f"{table.name} has times of day in '{clock_columns[0]}', but no dates. Name their "
            f"column with --time_column, or pass --ignore_columns=\"['{clock_columns[0]}']\"."
        )
    if not date_columns:
        return None
    times = table.parse_times(
        table.assign_role(date_columns[0], "time"), get_missing_values(date_columns[0]), day_first
    )
    if clock_columns and _are_whole_days(times):
        if np.nanmax(times) < 100_000_000 and table.try_numbers(date_columns[0]) is not None:
            # Dates as numbers, such as 20240131, of which only the order matters.
            times = times * _SECONDS_PER_DAY
        clock_column = table.assign_role(clock_columns[0], "time")
        return times + table.parse_column(
            clock_column, get_missing_values(clock_column), parse_times_of_day
        )
    if (
        not is_specified
        and normalize_column_name(date_columns[0]) == "time"
        and len(date_columns) > 1
    ):
        # `time` may be a duration, or 1530 for half past three.
        other_times = table.parse_times(
            date_columns[1], get_missing_values(date_columns[1]), day_first
        )
        has_both = ~np.isnan(times + other_times)
        if (
            np.diff(other_times[has_both][np.lexsort((other_times[has_both], times[has_both]))]) < 0
        ).any():
            raise InputError(
                f"{table.name} has the columns '{date_columns[0]}' and '{date_columns[1]}', which "
                "order the rows differently. Name the one to use with --time_column."
            )
    return times


def _are_whole_days(times: np.ndarray) -> bool:
    known = times[~np.isnan(times)]
    return bool(
        (known % _SECONDS_PER_DAY == 0).all() or ((known % 1 == 0) & (known < 100_000_000)).all()
    )
