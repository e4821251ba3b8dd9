"""The user's own table of interactions: ratings on any scale, binary labels or bare events."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fair.config.data_keys import get_missing_values
from recbole_fair.data.groups import get_attribute_columns
from recbole_fair.data.ids import lookup_indices
from recbole_fair.data.limits import handle_memory_error
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.files import write_atomic
from recbole_fair.io.cell_lists import check_ids_not_joined
from recbole_fair.io.cells import is_number
from recbole_fair.io.column_names import ROLE_NAMES, normalize_column_name
from recbole_fair.io.ids import find_pair_columns, require_id_column
from recbole_fair.io.options import TableOptions
from recbole_fair.io.table import Table, format_names
from recbole_fair.io.targets import (
    find_named_columns,
    infer_task,
    is_binary,
    select_column,
    to_labels,
)
from recbole_fair.io.times import read_times
from recbole_fair.io.unused_columns import (
    refuse_text_labels,
    refuse_unnamed_labels,
    refuse_unused_feedback,
)


def read_interactions(
    table: Table,
    options: TableOptions,
    known: dict[str, pd.Index] | None = None,
    with_times: bool = True,
    are_answers: bool = False,
    will_be_split: bool = True,
) -> tuple[pd.DataFrame, list[str]]:
    """`user_id`, `item_id` and whichever of `rating`, `label` and `timestamp` there are; and what
    was understood. `known` holds `user` and `item` ids from other tables. Held-out rows
    `are_answers`, where any column with few values could say which are right. Of rows that
    `will_be_split`, some become answers."""
    with handle_memory_error(table.name):
        user, item = find_pair_columns(table, options.user_column, options.item_column, known or {})
        item = item or require_id_column(table, "item", options.item_column)
        ignore_attribute_columns(table, options)
        rows = pd.DataFrame({"user_id": table.get_text(user), "item_id": table.get_text(item)})
        for role, values in _read_feedback(table, options).items():
            rows[role] = values
        if with_times:
            missing = partial(_get_missing_values, options)
            times = read_times(table, options.time_column, missing, options.day_first)
            if times is not None:
                rows["timestamp"] = times
        if not {"rating", "label"} & set(rows):
            refuse_unused_feedback(table, user, item, are_answers, will_be_split)
        elif are_answers and "label" not in rows and not options.rating_column:
            refuse_unnamed_labels(table, "label_column")
        users, items = table.get_text(user), table.get_text(item)
        if len(users.categories) == len(users) and options.list_separator is None:
            others = (known or {}).get("item")
            if others is None or (lookup_indices(items.categories, others) < 0).all():
                check_ids_not_joined(items.categories, table.name)

        for name in list(rows):
            if blank := rows[name].isna().sum():
                what = "time" if name == "timestamp" else name.replace("_", " ")
                table.add_note(f"left out {blank:,} rows with no {what}.")
                rows = rows.dropna(subset=[name])
    if rows.empty:
        raise InputError(f"{table.name} has no complete row. {' '.join(table.describe_roles())}")
    return rows.reset_index(drop=True), table.describe_roles()


def ignore_attribute_columns(table: Table, options: TableOptions) -> None:
    """So that a 0/1 attribute among the rows is not taken for a label without a label's name."""
    common_names = {
        name for role in ("label", "rating", "target", "score") for name in ROLE_NAMES[role]
    }
    names = get_attribute_columns(options.sensitive_attributes or [], table.columns)
    names += [*options.attribute_bins, *(getattr(options, "item_attributes", None) or [])]
    table.ignore_columns(name for name in names if normalize_column_name(name) not in common_names)


def infer_interaction_task(rows: pd.DataFrame) -> str:
    """The task that suits what `read_interactions` found."""
    target = rows.get("label", rows.get("rating"))
    return infer_task(None if target is None else target.to_numpy())


def is_liked(rows: pd.DataFrame) -> np.ndarray:
    """The rows that can be relevant items: never a label of 0, or a rating of 0 or less."""
    target = rows.get("label", rows.get("rating"))
    return np.ones(len(rows), dtype=bool) if target is None else target.to_numpy() > 0


def write_interactions(path: Path, rows: pd.DataFrame) -> None:
    write_atomic(
        path,
        rows.rename(columns=lambda name: f"{name}:{'token' if name.endswith('_id') else 'float'}"),
    )


def _read_feedback(table: Table, options: TableOptions) -> dict[str, np.ndarray]:
    named = {"rating": options.rating_column, "label": options.label_column}
    stated = {
        role: table.find_column(name)
        for role, name in named.items()
        if name and table.has_column(name)
    }
    # One stated target is the target; a column that merely has a common name is not a second.
    columns = stated or {
        role: column
        for role in named
        if (column := select_column(table, role, find_named_columns(table, role), f"{role}_column"))
    }
    feedback = {}
    for role, column in columns.items():
        if role == "label" and stated and options.positive_values:
            feedback[role] = read_stated_labels(table, table.assign_role(column, role), options)
            continue
        if role == "label" and table.try_numbers(column) is None:
            refuse_text_labels(table, column, _get_missing_values(options, column))
        values = table.get_numbers(column, _get_missing_values(options, column))
        if (odd := np.isinf(values)).any():
            raise InputError(
                f"{table.describe_row(int(odd.argmax()))}: {column} is infinite. Correct it."
            )
        are_thumbs = not stated and len(columns) == 1 and is_binary(values) and (values < 0).any()
        if role == "label" or are_thumbs:
            remedy = f"If it is a rating, pass --rating_column='{column}'."
            feedback["label"] = to_labels(values, table, table.assign_role(column, "label"), remedy)
        else:
            table.assign_role(column, "rating")
            feedback["rating"] = values
        _note_kept_values(table, column, values, options)
    return feedback


def read_stated_labels(table: Table, column: str, options: TableOptions) -> np.ndarray:
    """1 for the `positive_values`, and 0 for all others, an empty cell included."""
    is_positive = table.match_values(column, options.positive_values)
    if not is_positive.any():
        raise InputError(
            f"No row of {table.name} has one of the positive_values in '{column}'. It has "
            f"{format_names(table.get_text(column).categories)}."
        )
    is_missing = table.match_values(column, _get_missing_values(options, column))
    return np.where(is_missing, np.nan, is_positive)


def _get_missing_values(options: TableOptions, column: str) -> list[str]:
    """A number that is listed for no column in particular, such as an age of 0, is meant for the
    attributes."""
    texts = get_missing_values(options.missing_values, column)
    if isinstance(options.missing_values, dict):
        return texts
    return [text for text in texts if not is_number(text)]


def _note_kept_values(table: Table, column: str, values: np.ndarray, options: TableOptions) -> None:
    for text in options.missing_values if isinstance(options.missing_values, list) else []:
        if (values == pd.to_numeric(text, errors="coerce")).any():
            table.add_note(
                f"{text} is kept as a value of {column}, since missing_values applies to "
                f"attributes. To leave such rows out, write it as '{{{column}: [{text}]}}'."
            )
