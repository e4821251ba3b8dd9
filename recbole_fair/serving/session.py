"""The re-ranking step of every serving path, with its statistics and its online adaptation."""

import math
from collections.abc import Sequence
from copy import replace

import numpy as np

from recbole_fair.data.ids import PADDING_INDEX
from recbole_fair.postprocessing.gains import RankGains
from recbole_fair.postprocessing.list_solver import ACTIVE_SET_FACTOR
from recbole_fair.serving.disparity_control import DisparityController
from recbole_fair.serving.exposure_control import ExposureController
from recbole_fair.serving.reranker_export import RerankerExport
from recbole_fair.serving.statistics import ServingStatistics, TrafficTotals
from recbole_fair.serving.traffic import ServedBatch, Traffic

# The state is updated after each interval of requests. An interval is 1 / _INTERVAL_DIVISOR of the
# requests since the last alarm, so updates are frequent only while they matter.
_MIN_INTERVAL, _MAX_INTERVAL, _INTERVAL_DIVISOR = 32, 512, 16
# The time constant of the totals that decide warnings.
_RECENT_REQUESTS = 2000
# Further new items get no multipliers of their own, which bounds memory.
_MAX_NEW_ITEMS = 1 << 20


class ServingSession:
    """Serves a sequence of requests from an export. It is not thread-safe.

    The multipliers stay as stored until a sequential test detects drift. The lists depend only on
    the order of the requests, and not on how they are divided into batches.

    Args:
        export: The fitted re-ranker.
        adaptive: Whether the multipliers may change.
    """

    def __init__(self, export: RerankerExport, adaptive: bool) -> None:
        self.export, self.adaptive = export, adaptive
        manifest, adjustment = export.manifest, export.prices
        self._exposure: ExposureController | None = None
        self._disparity: DisparityController | None = None
        if adaptive and isinstance(adjustment.gains, RankGains):
            gain_scale = float(adjustment.gains.get_values(ACTIVE_SET_FACTOR * manifest.k).std())
            goals = manifest.item_groups and manifest.item_groups.goals
            if goals and (rules := adjustment.item_rules):
                self._exposure = ExposureController(goals, rules.multipliers, gain_scale)
            if goal := manifest.disparity_goal:
                self._disparity = DisparityController(
                    goal, manifest.cutoffs, gain_scale, adjustment.prices.shape[1]
                )
                adjustment = replace(adjustment, prices=adjustment.prices.copy())
        self._adjustment, self._is_adapting = adjustment, False
        self._is_known = np.arange(len(adjustment.hints)) != PADDING_INDEX
        if adjustment.tilting:
            self._is_known = adjustment.hints.any(axis=1)
        self._new_items: dict[str, int] = {}
        self._batches: list[ServedBatch] = []
        self._totals = self._recent = TrafficTotals()
        self._requests_since_alarm, self.capacity = 0, _MIN_INTERVAL

    def index_new_items(self, tokens: Sequence[str]) -> list[int]:
        """Return the index for `serve` of each of `tokens`, which are ids that the export lacks."""
        if self._disparity is None:
            return [PADDING_INDEX] * len(tokens)
        new_items, first_index = self._new_items, len(self._is_known)
        for token in tokens:
            if len(new_items) < _MAX_NEW_ITEMS:
                new_items.setdefault(token, first_index + len(new_items))
        if first_index + len(new_items) > len(prices := self._adjustment.prices):
            added_rows = 0, first_index + 2 * len(new_items) - len(prices)
            prices = np.pad(prices, (added_rows, (0, 0)))
            self._adjustment = replace(self._adjustment, prices=prices)
        return [new_items.get(token, PADDING_INDEX) for token in tokens]

    def serve(
        self, items: np.ndarray, scores: np.ndarray, memberships: np.ndarray | None, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of each request's top `k`, best first, and all the new scores.

        Args:
            items: Indices of the export or from `index_new_items`, best first, for at most
                `capacity` requests. Shape (request_count, width).
            scores: Descending in each row, and padded with -inf. Shape (request_count, width).
            memberships: The users' known groups, if any. Shape (request_count, group_count).
            k: The maximum length of the lists.
        """
        batch, new_scores = ServedBatch.serve(self._adjustment, items, scores, memberships, k)
        self._batches.append(batch)
        self.capacity -= len(items)
        if self.capacity <= 0:
            self._update_state()
        return batch.columns, new_scores

    def get_statistics(self) -> ServingStatistics:
        """Return the statistics of all requests so far. It does not affect later lists."""
        pending = self._sum_traffic(Traffic.from_batches(self._batches)) if self._batches else None
        pending = pending or TrafficTotals()
        totals, recent = self._totals.add(pending), self._recent.add(pending)
        return ServingStatistics(totals, recent, self._is_adapting)

    def build_export(self) -> RerankerExport:
        """Return an export with the current multipliers, including those of new items."""
        new_items = {
            token: index
            for token, index in self._new_items.items()
            if self._adjustment.prices[index].any()
        }
        rows = np.append(np.arange(len(self._is_known)), np.array([*new_items.values()], int))
        return self.export.replace_parameters(self._adjustment.select_items(rows), [*new_items])

    def _update_state(self) -> None:
        batches, self._batches = self._batches, []
        traffic = Traffic.from_batches(batches)
        exposure, disparity = self._exposure, self._disparity
        totals, request_count = self._sum_traffic(traffic), len(traffic)
        self._totals = self._totals.add(totals)
        self._recent = self._recent.add(totals, math.exp(-request_count / _RECENT_REQUESTS))
        has_drift = bool(exposure and exposure.detect_drift(totals.shares, request_count))
        if disparity and not self._is_adapting:
            has_drift |= disparity.detect_drift(batches, self._adjustment)
        # A change that moves one side's target is likely to move the other's.
        self._is_adapting |= has_drift
        if self._is_adapting and disparity:
            self._adjustment = disparity.adapt(traffic, self._adjustment)
        if self._is_adapting and exposure and (rules := self._adjustment.item_rules):
            exposure.adapt(totals.shares, request_count)
            rules = replace(rules, multipliers=exposure.multipliers)
            self._adjustment = replace(self._adjustment, item_rules=rules)
        self._requests_since_alarm = 0 if has_drift else self._requests_since_alarm + request_count
        interval = self._requests_since_alarm // _INTERVAL_DIVISOR
        self.capacity = min(max(interval, _MIN_INTERVAL), _MAX_INTERVAL)

    def _sum_traffic(self, traffic: Traffic) -> TrafficTotals:
        candidates = self._adjustment.mask_new_items(traffic.candidates)
        candidate_count = int(traffic.lengths.sum())
        unknown_count = candidate_count - np.count_nonzero(self._is_known.take(candidates))
        exposure = traffic.sum_exposure(self._adjustment)
        return TrafficTotals(len(traffic), candidate_count, int(unknown_count), exposure)
