"""Re-ranks one request."""

import math
import threading
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.config.layers import resolve_command_options
from recbole_fair.data.ids import PADDING_INDEX, normalize_id
from recbole_fair.errors import InputError
from recbole_fair.io.candidates import MAX_CANDIDATES, compute_rank_scores
from recbole_fair.io.list_order import compute_tie_keys, hash_ids
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.padding import PLACEHOLDER_IDS, is_masked
from recbole_fair.serving.known_groups import encode_memberships
from recbole_fair.serving.reranker_export import RerankerExport
from recbole_fair.serving.session import ServingSession
from recbole_fair.storage.output_directory import OutputDirectory

_RUN_OPTIONS = (
    *("sensitive_attributes", "missing_values", "attribute_bins", "max_groups"),
    *("encoding", "max_rows"),
)
_INVALID_REQUEST = "Give each candidate once, and one finite score for each."


class Reranker:
    """Serves what `rerank` exported, one request at a time. Threads may share one.

    If the served exposure leaves its targets, it adapts its multipliers. Replicas do that
    independently.
    """

    # Shared by all instances, so that an instance can be pickled. The work under it holds the GIL.
    _lock = threading.Lock()

    def __init__(
        self,
        export: str | PathLike[str],
        items: pd.DataFrame | str | None = None,
        *,
        adaptive: bool = True,
        padding_items: Collection[object] = (),
        skip_checks: Collection[str] = (),
    ) -> None:
        """Load an export.

        Args:
            export: The directory that `rerank` wrote, or its `export` directory alone.
            items: A table with the groups of items that are new since then.
            adaptive: If false, the stored multipliers never change.
            padding_items: Item ids to drop from requests, besides those that `rerank` found.
            skip_checks: With `unknown_items`, item ids are not checked against the export's.
        """
        stated = {"padding_items": padding_items, "skip_checks": skip_checks}
        stated = {name: values for name, values in stated.items() if values}
        options = ExportOptions.read(resolve_command_options("apply", _RUN_OPTIONS, stated))
        self._export = RerankerExport.read(Path(export).expanduser())
        if items is not None:
            self._export, _ = self._export.add_items(items, options)
        self._session = ServingSession(self._export, adaptive)
        self._checks_ids = "unknown_items" not in options.skip_checks
        item_map = self._export.item_map
        padding_ids = {
            normalize_id(value).casefold()
            for value in (*self._export.manifest.padding_items, *options.padding_items)
        }
        # By item index. A known item in this mask is padding; an unknown one depends on its id.
        self._may_be_padding = np.append(True, item_map.tokens.str.casefold().isin(padding_ids))
        self._padding_ids = padding_ids | PLACEHOLDER_IDS | {""}
        self._id_hashes = np.append(np.uint64(0), hash_ids(item_map.tokens))
        # Fill the cached lookup tables now, so that no request pays for them.
        item_map.encode_values([])
        _ = self._export.id_checker.indices_by_folded_id

    def rerank[ItemId](
        self,
        item_ids: Sequence[ItemId],
        scores: Sequence[float],
        groups: Mapping[str, Any] | None = None,
        ranks: Sequence[float] | None = None,
        k: int | None = None,
    ) -> list[ItemId]:
        """Return one user's list, best first.

        Args:
            item_ids: The candidates, in any order. Padding is dropped.
            scores: The ranker's score of each, in the direction that `rerank` was given.
            groups: The user's attributes, such as `{"gender": "F"}`. They are used only if the
                export was made with `use_known_groups`.
            ranks: The rank of each candidate. As in a table, ranks take precedence over scores.
            k: The maximum length of the list. By default, the largest `topk` of `rerank`.
        """
        export, manifest = self._export, self._export.manifest
        ids, raw_scores = list(item_ids), np.asarray(scores, float)
        if raw_scores.shape != (len(ids),):
            raise InputError(_INVALID_REQUEST)
        if k is not None and not (isinstance(k, int | np.integer) and k >= 1):
            raise InputError(f"k is {k!r}. Give a whole number of at least 1.")
        memberships = None
        if groups is not None and (encoder := manifest.known_groups):
            memberships = encode_memberships(encoder, encoder.transform_row(groups))
        if not ids:
            return []
        items = export.item_map.encode_values(ids)
        # Ascending keys, of which the last is the primary one, as `np.lexsort` takes them.
        sort_keys = [-raw_scores if manifest.score_direction == "higher" else raw_scores]
        if ranks is not None:
            sort_keys.append(_check_ranks(ranks, len(ids)))
        order, unknown_ids = self._drop_padding(np.lexsort(sort_keys), ids, items, raw_scores)
        if not len(order):
            return []
        sorted_scores = -sort_keys[0][order]
        if ranks is not None:
            sorted_scores = -np.sort(-sorted_scores)
        self._check_candidates(items[order], sorted_scores, list(unknown_ids.values()))
        if manifest.tie_break == "hash" and _count_repeats(sorted_scores):
            order = self._break_ties(order, sort_keys, items, unknown_ids)
        if manifest.uses_scores is False:
            sorted_scores = compute_rank_scores(np.arange(len(order)))
        order, sorted_scores = order[:MAX_CANDIDATES], sorted_scores[None, :MAX_CANDIDATES]
        with self._lock:
            if unknown_ids:
                items[list(unknown_ids)] = self._session.index_new_items([*unknown_ids.values()])
            columns, _ = self._session.serve(
                items[order][None], sorted_scores, memberships, k or manifest.k
            )
        return [ids[entry] for entry in order[columns[0]].tolist()]

    def get_statistics(self) -> dict[str, Any]:
        """Return `request_count`, `is_adapting`, each item group's `exposure` beside its target,
        `exposure_by_cutoff`, `unknown_item_ratio` and `warnings`, for the requests so far."""
        with self._lock:
            statistics = self._session.get_statistics()
        return statistics.to_dict(self._export.manifest, self._session.adaptive)

    def save(self, output_dir: str | PathLike[str]) -> None:
        """Write an export with the current multipliers to the new or empty `output_dir`."""
        with self._lock:
            export = self._session.build_export()
        with OutputDirectory.from_path(output_dir).write() as directory:
            export.write(directory)

    def _drop_padding(
        self, order: np.ndarray, ids: Sequence[object], items: np.ndarray, raw_scores: np.ndarray
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Return `order` without the padding, and the normalized unknown `ids` by their entry.

        `order` permutes the request's entries. All arguments have one element for each entry.
        """
        is_padding = is_masked(raw_scores, self._export.manifest.score_direction)
        unknown_ids = {}
        for entry in self._may_be_padding[items].nonzero()[0].tolist():
            token = normalize_id(ids[entry])
            if items[entry] != PADDING_INDEX or token.casefold() in self._padding_ids:
                is_padding[entry] = True
            elif not is_padding[entry]:
                unknown_ids[entry] = token
        return order[~is_padding[order]] if np.count_nonzero(is_padding) else order, unknown_ids

    def _check_candidates(
        self, items: np.ndarray, sorted_scores: np.ndarray, unknown_ids: list[str]
    ) -> None:
        """Validate a request without padding. Any NaN must be last in `sorted_scores`."""
        # All unknown ids have the same index.
        repeat_count = _count_repeats(np.sort(items)) - max(len({*unknown_ids}) - 1, 0)
        is_finite = math.isfinite(sorted_scores[0]) and math.isfinite(sorted_scores[-1])
        if repeat_count or not is_finite:
            raise InputError(_INVALID_REQUEST)
        if unknown_ids and self._checks_ids:
            self._export.check_item_ids(items, unknown_ids, "the request")

    def _break_ties(
        self,
        order: np.ndarray,
        sort_keys: list[np.ndarray],
        items: np.ndarray,
        unknown_ids: Mapping[int, str],
    ) -> np.ndarray:
        """Return the entries in `order`, sorted by `sort_keys` and then by `compute_tie_keys`."""
        id_hashes = self._id_hashes[items]
        if unknown_ids:
            id_hashes[list(unknown_ids)] = hash_ids(list(unknown_ids.values()))
        tie_keys = compute_tie_keys(id_hashes[order], np.array([len(order)]))
        return order[np.lexsort([tie_keys, *(keys[order] for keys in sort_keys)])]


def _count_repeats(sorted_values: np.ndarray) -> int:
    return int(np.count_nonzero(sorted_values[1:] == sorted_values[:-1]))


def _check_ranks(ranks: Sequence[float], candidate_count: int) -> np.ndarray:
    """Return `ranks` as an array. Raise `InputError` unless each candidate has a finite one."""
    values = np.asarray(ranks, float)
    if values.shape != (candidate_count,) or not np.isfinite(values).all():
        raise InputError("Give one finite number in `ranks` for each candidate.")
    return values
