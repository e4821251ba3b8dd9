"""Reads a request log one partition at a time.

Memory grows with the number of users and items, and not with the number of rows. Clicks are counted
over all rows. If the lists have more than `sample_rows` entries, a sample of requests is kept.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.data.ids import IdMap, argsort_ids, fold_id
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.request_log import LogCounts, RequestLog
from recbole_fair.errors import InputError
from recbole_fair.io.files import Source, TableBatch
from recbole_fair.io.list_order import hash_ids
from recbole_fair.io.lists import ListTable
from recbole_fair.io.log_partition import LogColumns, LogPartition, read_partition
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.padding import KnownItems
from recbole_fair.io.streaming import StreamingTable
from recbole_fair.io.table import Table, format_names
from recbole_fair.metrics.sampler import seed_for

_MAX_ARM_COUNT = 20
# Arrow and NumPy release the GIL. Each thread holds one partition in memory.
_THREAD_COUNT = 2
# The size of a sample of requests, relative to `sample_rows`. At the default size, the sampling
# error of a share of exposure is under 0.1 points, so a larger sample would only cost memory.
_SAMPLE_FRACTION = 0.25
# An arm with one of these names is the reference. Otherwise the first in sorted order is.
_REFERENCE_NAMES = ("control", "baseline", "base", "holdout")
# Fewer clicks could fill all of their lists by chance.
_MIN_FULL_LIST_CLICKS = 50


@dataclass(frozen=True)
class LogTable:
    """The contents of a log.

    Attributes:
        list_table: One randomly drawn request of each user.
        log: The log. Its indices are rows of `list_table.user_map`, and indices of its `item_map`.
        understood: Messages on the role of each column, and on rows that were dropped.
        sample_note: A message on the sample of requests, if not all were kept.
    """

    list_table: ListTable
    log: RequestLog
    understood: list[str]
    sample_note: str | None


@dataclass(frozen=True)
class _Requests:
    """Lists as in `RequestLog`, with a uniform random `priorities` of shape (list_count,)."""

    users: np.ndarray
    arms: np.ndarray
    items: np.ndarray
    priorities: np.ndarray

    def select_rows(self, rows: np.ndarray) -> _Requests:
        return _Requests(self.users[rows], self.arms[rows], self.items[rows], self.priorities[rows])


class LogReader:
    """Reads the table of lists `source`, which the option `key` gave, as a log.

    Args:
        settings: The options of `audit`.
        directory: The parent of the temporary files into which an unsorted log is partitioned.

    Attributes:
        stream: The table.
    """

    def __init__(
        self, source: Source, key: str, settings: Mapping[str, Any], directory: Path
    ) -> None:
        self.stream = StreamingTable(source, key, ExportOptions.read(settings))
        self._columns = LogColumns(*(settings[f"{f.name}_column"] for f in fields(LogColumns)))
        self._directory, self._seed = directory, seed_for(settings["seed"], "requests")
        self._max_entry_count = settings["sample_rows"] or np.inf
        self._item_map = self._arm_map = IdMap(pd.Index([], dtype=str))
        self._user_ids: list[pd.Index] = []
        self._counts: list[LogCounts] = []
        self._first_requests: list[_Requests] = []
        self._sampled_requests: list[_Requests] = []
        self._entry_count = self._unthinned_entry_count = self._clicked_list_length = 0

    def read(self, known_items: KnownItems, k: int) -> LogTable:
        """Return the log, with lists cut to `k` items. `known_items` tell items from padding."""
        stream, has_clicks = self.stream, self.stream.key == "recommendations"

        def parse_batch(batch: TableBatch) -> tuple[Table, LogPartition | None, int]:
            table = stream.options.read_table(batch, stream.key)
            row_count = len(table)
            partition = read_partition(
                table, self._columns, stream.options, known_items, has_clicks
            )
            return table, partition, row_count - len(table)

        padding_count = 0
        with (
            TemporaryDirectory(dir=self._directory) as directory,
            ThreadPoolExecutor(_THREAD_COUNT) as executor,
        ):
            batches = stream.read_partitions(Path(directory))
            for parsed in executor.map(parse_batch, batches, buffersize=_THREAD_COUNT):
                # All partitions have the same columns, so the last `table` describes their roles.
                table, partition, dropped_count = parsed
                padding_count += dropped_count
                if partition:
                    self._add_partition(partition, k)
        if not self._counts:
            raise InputError(f"{stream.name} has only padding in place of items. Add the data.")
        self._check_clicks(table)
        self._check_arm_spellings()
        self._thin_sample()
        list_table, log = self._merge_partitions(table)
        request_count, note = int(log.counts.requests.sum()), None
        understood = [
            f"Read {log.counts.impressions.sum():,} listed items of {stream.name}, in "
            f"{request_count:,} requests of {len(list_table.user_map):,} users: "
            f"{table.format_roles()}",
            *stream.notes,
        ]
        dropped_rows = {**stream.dropped_rows, "of padding": padding_count}
        understood += [
            f"In {stream.name}: left out {row_count:,} rows {reason}."
            for reason, row_count in dropped_rows.items()
            if row_count
        ]
        if len(log.users) < request_count:
            note = (
                f"Exposure, DP and coverage are estimated from a random sample of "
                f"{len(log.users):,} of the {request_count:,} requests (see --sample_rows)."
            )
        return LogTable(list_table, log, understood, note)

    def _add_partition(self, partition: LogPartition, k: int) -> None:
        self._arm_map = self._arm_map.extend(partition.arm_names)
        if len(self._arm_map) > _MAX_ARM_COUNT:
            raise InputError(
                f"arm_column '{self._columns.arm}' has more than {_MAX_ARM_COUNT} values in "
                f"{self.stream.name}: {format_names(self._arm_map.tokens)}. Name the column of "
                "A/B arms, or select some of them with --keep_rows."
            )
        arm_indices = (self._arm_map.encode(partition.arm_names) - 1).astype(np.int8)
        item_indices = self._item_map.encode(partition.item_ids)
        if not item_indices.all():
            is_new = item_indices == 0
            item_indices[is_new] = len(self._item_map) + 1 + np.arange(is_new.sum())
            self._item_map = IdMap(self._item_map.tokens.append(partition.item_ids[is_new]))
        first_user, counts = sum(map(len, self._user_ids)), partition.counts
        self._user_ids.append(partition.user_ids)
        self._counts.append(
            replace(counts, users=first_user + counts.users, arms=arm_indices[counts.arms])
        )
        self._clicked_list_length += partition.clicked_list_length

        lists = partition.lists.select_top_k(k)
        starts = np.flatnonzero(np.diff(lists.users, prepend=-1))
        priorities = self._draw_priorities(partition.user_ids, lists.users, starts)
        items = np.append(0, item_indices).astype(np.int32)[lists.to_item_matrix()]
        requests = _Requests(
            first_user + lists.users, arm_indices[partition.arms], items, priorities
        )
        lowest = np.flatnonzero(priorities == np.minimum.reduceat(priorities, starts)[lists.users])
        self._first_requests.append(requests.select_rows(lowest[np.searchsorted(lowest, starts)]))
        self._entry_count += len(lists.items)
        self._sampled_requests.append(requests)
        # Thinning copies the sample, so it waits for new requests that are about as many.
        self._unthinned_entry_count += len(lists.items)
        if self._unthinned_entry_count > _SAMPLE_FRACTION * self._max_entry_count:
            self._thin_sample()

    def _thin_sample(self) -> None:
        """Drop requests from the sample if the log is larger than `sample_rows`. The rate only
        falls, so the final sample does not depend on the partitions."""
        self._unthinned_entry_count = 0
        if self._entry_count > self._max_entry_count:
            rate = _SAMPLE_FRACTION * self._max_entry_count / self._entry_count
            self._sampled_requests = [
                part.select_rows(part.priorities < rate) for part in self._sampled_requests
            ]

    def _draw_priorities(
        self, user_ids: pd.Index, users: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """Return a number in [0, 1) for each list, from a hash of the seed, its user's id and its
        index among that user's lists. `starts` has the index of each user's first list."""
        user_hashes = hash_ids(user_ids)
        indices = (np.arange(len(users)) - starts[users]).astype(np.uint64)
        hashes = pd.util.hash_array((user_hashes ^ np.uint64(self._seed))[users] + indices)
        return (hashes >> np.uint64(11)) / 2.0**53

    def _check_arm_spellings(self) -> None:
        names = self._arm_map.tokens
        if (is_repeated := names.map(fold_id).duplicated(keep=False)).any():
            raise InputError(
                f"In {self.stream.name}, the arms {format_names(sorted(names[is_repeated]))} "
                "differ only in case, Unicode form or leading zeros. Give each arm one distinct "
                "name."
            )

    def _check_clicks(self, table: Table) -> None:
        if "click" not in table.roles.values():
            return
        column = table.get_role_column("click")
        click_count = sum(
            int(part.clicks.sum()) for part in self._counts if part.clicks is not None
        )
        if not click_count:
            raise InputError(
                f"No row of {self.stream.name} has a click in '{column}'. Name the column of "
                "clicks with --label_column, and their values with --positive_values."
            )
        has_long_lists = any((part.impressions > part.requests).any() for part in self._counts)
        if has_long_lists and click_count == self._clicked_list_length >= _MIN_FULL_LIST_CLICKS:
            raise InputError(
                f"In {self.stream.name}, '{column}' is the same for all items of each request, so "
                "it does not say which item was clicked. Give every listed item a row with its own "
                f"label, or pass --ignore_columns=\"['{column}']\"."
            )

    def _merge_partitions(self, table: Table) -> tuple[ListTable, RequestLog]:
        """Return the partitions as one, with users, items and arms in the order of their ids."""
        user_ids, user_indices = _sort_ids(self._user_ids[0].append(self._user_ids[1:]))
        item_ids, item_indices = _sort_ids(self._item_map.tokens)
        item_indices = np.append(0, item_indices + 1).astype(np.int32)
        arm_ids = self._arm_map.tokens
        arm_names = sorted(
            arm_ids[argsort_ids(arm_ids)], key=lambda name: name.lower() not in _REFERENCE_NAMES
        )
        arm_indices = np.array(list(map(arm_names.index, arm_ids)), np.int8)

        def merge_requests(parts: list[_Requests]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            width = max(part.items.shape[1] for part in parts)
            users = user_indices[np.concatenate([part.users for part in parts])]
            arms = arm_indices[np.concatenate([part.arms for part in parts])]
            items = np.concatenate(
                [np.pad(part.items, ((0, 0), (0, width - part.items.shape[1]))) for part in parts]
            )
            parts.clear()
            order = np.argsort(users, kind="stable")
            return users[order], arms[order], item_indices[items[order]]

        arrays = {
            name: np.concatenate([getattr(part, name) for part in self._counts])
            for name, array in vars(self._counts[0]).items()
            if array is not None
        }
        arrays |= {"users": user_indices[arrays["users"]], "arms": arm_indices[arrays["arms"]]}
        order = np.lexsort((arrays["arms"], arrays["users"]))
        counts = replace(self._counts[0], **{name: array[order] for name, array in arrays.items()})
        log = RequestLog(
            counts, arm_names if self._columns.arm else [], *merge_requests(self._sampled_requests)
        )
        if not len(log.users):
            raise InputError(f"sample_rows={self._max_entry_count} keeps no request. Raise it.")
        users, _, items = merge_requests(self._first_requests)
        user_type, item_type = (
            table.get_arrow_type(table.get_role_column(f"{kind} id")) for kind in ("user", "item")
        )
        lists = ItemLists.from_matrix(users + 1, items)
        maps = IdMap(user_ids, user_type), IdMap(item_ids, item_type)
        return ListTable(*maps, lists, "higher", [], None), log


def _sort_ids(ids: pd.Index) -> tuple[pd.Index, np.ndarray]:
    """Return `ids` sorted, and the new row of each."""
    order = argsort_ids(ids)
    return ids[order], np.argsort(order)
