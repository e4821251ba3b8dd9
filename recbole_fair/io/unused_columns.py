"""Refuses a table with an unused column that could say which rows are liked.

Passing over such a column would count dislikes as relevant items. No value is read by its spelling
here: the words below only decide whether to ask.
"""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.io.cells import MISSING_TOKENS, is_number
from recbole_fair.io.column_names import (
    ANY_ID_NAME,
    COMMON_ATTRIBUTES,
    INDEX_NAME,
    ROLE_NAMES,
    normalize_column_name,
)
from recbole_fair.io.table import Table, format_names
from recbole_fair.io.targets import is_binary, is_constant_within

_MAX_LABEL_VALUES = 5
# In a shorter table, any column has few values.
_MIN_ROWS = 10
_MAX_EVENT_TYPES = 30
# Columns that say when, where or to whom an item was shown, or what it is.
_CONTEXT_COLUMN = re.compile(
    r".*(device|platform|browser|channel|source|surface|placement|variant|experiment|segment"
    r"|country|region|city|market|locale|language|currency|payment|store|category|genre|brand"
    r"|session|price|discount|weekday|dayofweek)(type|method|id|name|code)?"
    r"|os|hour|day|week|month|year|date.*|.*date|split|fold|page|"
    + "|".join((*ANY_ID_NAME, *COMMON_ATTRIBUTES, *ROLE_NAMES["time"], *ROLE_NAMES["rank"]))
    + "|"
    + "|".join(ROLE_NAMES["title"])
)
_AMOUNT = re.compile(
    r"(play|click|view|listen|purchase|order|event)?"
    r"(quantity|qty|units|count|plays|clicks|weight|amount)|(watch|dwell).*"
)
_EVENT_TYPE = re.compile(r".*(type|kind|event|action|behaviou?r|status|feedback)(id|code)?")
_DATE = r"\d+[-/.]\d+[-/.]\d+"
_SOME_ID = re.compile(r".*([\W_](id|ID)|Id)")
_INTEREST = re.compile(
    r"(page|product|item|detail)?(view|click|purchase|buy|bought|order|play|listen|watch|read"
    r"|like|love|save|share|download|bookmark|fav(ou?rite)?|wishlist|transaction|checkout|pv"
    r"|(add(ed)?to)?(cart|basket))(s|d|ed)?"
)
_NO_INTEREST = re.compile(
    r"(dis|un)liked?|(thumbs?)?down(voted?)?|neg(ative)?|bad|hated?|skip(ped)?|hid(e|den)"
    r"|dismiss(ed)?|ignored?|reject(ed)?|not(interested|relevant|clicked)|irrelevant|impression"
)


def refuse_unnamed_labels(table: Table, option: str) -> None:
    for column in table.get_unassigned():
        if _is_zero_or_one(table.try_numbers(column)):
            raise _build_label_error(table, column, option)


def refuse_unused_feedback(
    table: Table, user: str, item: str, are_answers: bool, will_be_split: bool
) -> None:
    """For interactions with no label or rating: refuses a column that could be one. The check is
    strictest for rows that are relevant items, then for rows that will be split."""
    few = _MAX_LABEL_VALUES if are_answers else 2 if will_be_split else 0

    def belongs_to_ids(values: np.ndarray) -> bool:
        return any(is_constant_within(values, table.get_text(ids).codes) for ids in (user, item))

    for column in table.get_unassigned():
        normalized_name = normalize_column_name(column)
        if table.holds_lists(column) or pa.types.is_temporal(table.table[column].type):
            continue
        if _CONTEXT_COLUMN.fullmatch(normalized_name) or INDEX_NAME.fullmatch(normalized_name):
            continue
        values = table.try_numbers(column)
        if values is None:
            sample = table.sample_text(column)
            if len(sample) > _MAX_EVENT_TYPES or (len(sample) and sample.str.match(_DATE).all()):
                continue
            cells = table.get_text(column)
            words = [normalize_column_name(text) for text in cells.categories[:1000]]
            # An empty cell beside a single mark, such as x, is its opposite.
            n_values = len(cells.categories) + (len(words) == 1 and (cells.codes < 0).any())
            is_few = 2 <= n_values <= few
            if n_values > 1 and any(map(_NO_INTEREST.fullmatch, words)):
                raise _build_category_error(table, column)
            is_all_interest = len(words) > 1 and all(map(_INTEREST.fullmatch, words))
            is_unclear = is_few and not is_all_interest and len(table) >= _MIN_ROWS
            if is_unclear and not belongs_to_ids(cells.codes):
                raise _build_category_error(table, column)
        elif _is_zero_or_one(values):
            if are_answers or not belongs_to_ids(values):
                raise _build_label_error(table, column, "label_column")
        else:
            is_amount = bool(_AMOUNT.fullmatch(normalized_name))
            if is_amount or (are_answers and not _SOME_ID.fullmatch(column)):
                _refuse_zeros(table, column, values, is_amount, belongs_to_ids)
            # Event types are often stored as integer codes, which say even less than words do.
            max_codes = few if are_answers and not is_amount else 0
            if few and _EVENT_TYPE.fullmatch(normalized_name):
                max_codes = _MAX_EVENT_TYPES
            if max_codes and _has_few_values(values, max_codes) and not belongs_to_ids(values):
                raise _build_category_error(table, column)


def refuse_text_labels(table: Table, column: str, missing: Collection[str]) -> None:
    if not table.holds_lists(column):
        cells = table.get_text(column, missing).categories
        words = [text for text in cells[:100] if text.lower() not in MISSING_TOKENS]
        if words and not any(map(is_number, words)):
            raise _build_category_error(table, column)


def _refuse_zeros(
    table: Table,
    column: str,
    values: np.ndarray,
    is_amount: bool,
    belongs_to_ids: Callable[[np.ndarray], bool],
) -> None:
    zero_count = int((values <= 0).sum())
    # A single 0 is where a counter starts.
    if int(not is_amount) < zero_count < len(values) and (is_amount or not belongs_to_ids(values)):
        raise InputError(
            f"{table.name} has a column '{column}' that is 0 or less in {zero_count:,} rows. "
            f"If that means no interest, pass --rating_column='{column}'; if not, "
            f"--ignore_columns=\"['{column}']\"."
        )


def _has_few_values(values: np.ndarray, max_count: int) -> bool:
    """Return whether `values` has 2 to `max_count` distinct numbers, in enough rows to tell."""
    distinct_count = len(pd.unique(values[~np.isnan(values)]))
    return 2 <= distinct_count <= max_count and len(values) >= max(_MIN_ROWS, 2 * distinct_count)


def _is_zero_or_one(values: np.ndarray | None) -> bool:
    return values is not None and is_binary(values) and 0 < (values == 1).sum() < len(values)


def _build_label_error(table: Table, column: str, option: str) -> InputError:
    return InputError(
        f"{table.name} has a column '{column}' that could be a 0/1 label. If it is, pass "
        f"--{option}='{column}'; if not, --ignore_columns=\"['{column}']\"."
    )


def _build_category_error(table: Table, column: str) -> InputError:
    return InputError(
        f"{table.name} has a column '{column}' that could say which rows are liked: it holds "
        f"{format_names(table.get_text(column).categories)}. If it does, pass "
        f"--label_column='{column}' and the liked values as --positive_values=[VALUE]; if not, "
        f"--ignore_columns=\"['{column}']\"."
    )
