"""Reduces a command's tables to a stratified sample of users, if one is too large for memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.data.group_encoder import GroupEncoder
from recbole_fair.data.groups import split_attribute
from recbole_fair.data.ids import IdMap, argsort_ids, lookup_indices
from recbole_fair.io.arrays import is_array
from recbole_fair.io.batches import estimate_entry_count
from recbole_fair.io.files import Source
from recbole_fair.io.ids import find_pair_columns, match_ids, require_id_column
from recbole_fair.io.long_form import PAIR_TABLES
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.streaming import StreamingTable
from recbole_fair.io.users import find_attribute_columns, find_user_column, read_attributes
from recbole_fair.metrics.stratification import draw_stratified_sample

_SERVED_TABLES = ("candidates", "recommendations", "scores")
# A group with no more users than this is kept whole, and a larger one keeps at least this many.
SMALL_GROUP = 500
_MIN_USERS = 2000


@dataclass(frozen=True)
class Sample:
    sources: dict[str, Source]
    # Notes on the sample. Empty if all users were kept.
    notes: list[str] = field(default_factory=list)
    # The table whose users were drawn from, if it is large.
    whole: StreamingTable | None = None
    # The inverse of each sampled user's inclusion probability, indexed by user id.
    user_weights: pd.Series | None = None
    # Each item's row count in all of `interactions`, indexed by item id, for exposure targets.
    item_counts: pd.Series | None = None


def sample_tables(sources: Mapping[str, Source | None], settings: Mapping[str, Any]) -> Sample:
    """Return `sources`, reduced to a sample of users if one has over `sample_rows` entries.

    Users who are only in the user table are sampled too, so that a group with no rows in the large
    table is still reported. `settings` hold `sample_rows`, `seed` and the table options.
    """
    tables = {key: source for key, source in sources.items() if source is not None}
    options, max_rows = ExportOptions.read(settings), settings["sample_rows"]
    sizes = {
        key: estimate_entry_count(tables[key])
        for key in _SERVED_TABLES
        if key in tables and max_rows
    }
    if not sizes or max(sizes.values()) <= max_rows:
        return Sample(tables)
    largest = max(sizes, key=sizes.__getitem__)
    whole = StreamingTable(tables[largest], largest, options)
    served_ids = whole.user_ids.tokens
    entry_count = whole.row_counts.sum() * whole.entries_per_row
    sampling_rate = max(max_rows / entry_count, _MIN_USERS / len(served_ids))
    if sampling_rate >= 1:
        return Sample(tables)
    user_ids, attribute_codes = _read_population(tables.get("users"), options, whole)
    is_served = np.arange(len(user_ids)) < len(served_ids)
    weights = draw_stratified_sample(
        attribute_codes, is_served, sampling_rate, SMALL_GROUP, settings["seed"]
    )
    user_weights = pd.Series(weights, user_ids)[weights > 0]
    item_counts = None
    for key in tables.keys() & {*PAIR_TABLES, "users", "user_vectors"}:
        if not is_array(tables[key]):
            rows = (
                whole if key == largest else StreamingTable(tables[key], key, options, served_ids)
            )
            match_ids(user_weights.index, rows.user_ids.tokens, "user", whole.name, rows.name)
            tables[key] = rows.select_users(user_weights.index)
            if key == "interactions" and options.item_attributes:
                item_counts = _count_item_rows(rows, options)
    note = (
        f"The metrics are estimated from a sample of {np.count_nonzero(weights[is_served]):,} of "
        f"the {len(served_ids):,} users, weighted back to all of them (see --sample_rows)."
    )
    return Sample(tables, [note], whole, user_weights, item_counts)


def _count_item_rows(rows: StreamingTable, options: ExportOptions) -> pd.Series:
    """Return the number of `rows` of each item id, reading one batch at a time."""
    counts, column = pd.Series(dtype=float), None
    for batch in filter(len, rows.read_batches()):
        table = options.read_table(batch, rows.key)
        if column is None:
            _, column = find_pair_columns(table, rows.column, options.item_column, {})
            column = column or require_id_column(table, "item", options.item_column)
        items = table.get_text(column)
        batch_counts = np.bincount(items.codes + 1, minlength=len(items.categories) + 1)[1:]
        counts = counts.add(pd.Series(batch_counts, items.categories), fill_value=0)
    return counts


def _read_population(
    source: Source | None, options: ExportOptions, served: StreamingTable
) -> tuple[pd.Index, list[np.ndarray]]:
    """Return the ids of the `served` users followed by those only in the user table `source`, and
    for each attribute their group codes, or -1."""
    served_ids = served.user_ids.tokens
    if source is None or not options.sensitive_attributes:
        return served_ids, []
    table = options.read_table(source, "users")
    columns = find_attribute_columns(table, options.sensitive_attributes)
    id_column = find_user_column(table, columns, options, served_ids)
    users, _ = read_attributes(table, id_column, columns, options)
    match_ids(served_ids, users.index, "user", served.name, table.name)
    user_ids = IdMap(served_ids).extend(users.index[argsort_ids(users.index)]).tokens
    attributes = [
        name
        for name in options.sensitive_attributes
        if set(split_attribute(name, users.columns)) <= set(users.columns)
    ]
    _, user_groups = GroupEncoder.fit_transform(users, attributes, options)
    rows = lookup_indices(user_ids, users.index)
    return user_ids, [np.append(groups.codes, -1)[rows] for groups in user_groups.values()]
