"""Keeps user groups' lists alike while serving, by online dual ascent on the items' multipliers."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from recbole_fair.data.ids import PADDING_INDEX
from recbole_fair.postprocessing.candidate_adjustment import CandidateAdjustment
from recbole_fair.postprocessing.list_solver import PRIOR_EXPOSURE, compute_rank_weights
from recbole_fair.serving.predicted_disparity import ItemSums, RunningDisparity
from recbole_fair.serving.traffic import ServedBatch, Traffic

# The test reads the requests since its last restart, each time that their number has doubled.
_MIN_WINDOW, MAX_WINDOW = 128, 4096
# It raises an alarm once the served lists keep more of the ranker's disparity than the fit's did,
# by _TOLERANCE of that disparity and by _MIN_Z_SCORE standard errors.
_TOLERANCE, _MIN_Z_SCORE = 0.03, 4
# An item's step is _STEP_SIZE over its exposure so far, which is capped so that it keeps moving.
# A step size well above 1 also makes up for the imbalance of earlier requests.
_STEP_SIZE, _MAX_EXPOSURE, _MAX_GAIN = 12, 2000, 2
# After drift the classifier explains less of the true disparity, so more of what it does explain
# must be removed: the weight may exceed the fit's, and the target ratio has an upper bound.
_DRIFT_WEIGHT_FACTOR, _MAX_TARGET_RATIO = 2, 0.1
# DP@k is the root of a statistic whose null mean is about the number of listed items. A disparity
# far above that number would be a large share of DP@k, so the target is at most this multiple.
_MAX_NULL_MULTIPLE = 0.5
# The gains of the log weight in the error of the remaining ratio. The integral is over requests.
_PROPORTIONAL_GAIN, _INTEGRAL_GAIN, _MAX_ERROR = 30, 0.01, 0.05
# A weight w leaves a ratio of about (_UNIT_WEIGHT / w) ** 2, which gives the initial weight. It
# stays above a fraction of that, so that it recovers quickly.
_UNIT_WEIGHT, _MIN_WEIGHT_FRACTION = 1.5, 0.5
# The remaining ratio is measured over at most this many requests.
_MAX_MEASURED_REQUESTS = 8192
# The mean propensity is a running mean over at most this many requests.
_MAX_CENTRING_REQUESTS = 5000


class DisparityGoal(BaseModel):
    """How far the fit equalized lists.

    Attributes:
        fair_weight: The maximum weight of the penalty in the objective that adaptation minimizes.
        remaining_ratio: An upper estimate of the share of the ranker's predicted disparity that
            lists keep for users who were not in the fit.
        target_ratio: The share below which adaptation relaxes, or None to keep `fair_weight`.
        base_disparity: The ranker's predicted disparity per request.
    """

    fair_weight: float
    remaining_ratio: float
    target_ratio: float | None = None
    base_disparity: float = 0

    @classmethod
    def from_traffic(
        cls,
        hidden_traffic: Traffic,
        window_traffic: Traffic,
        adjustment: CandidateAdjustment,
        cutoffs: list[int],
        fair_weight: float,
        is_limited: bool,
    ) -> Self:
        """Return the goal of the fitted `adjustment`.

        Args:
            hidden_traffic: What it serves to users who were not in the fit.
            window_traffic: What it serves to `MAX_WINDOW` users, or to all if they are fewer.
            adjustment: The fitted re-ranker.
            cutoffs: The list lengths at which exposure is equalized.
            fair_weight: The weight of the fit.
            is_limited: Whether `fair_weight` stands for a limit on accuracy, which must be kept.
        """
        served, error, base = _estimate_disparities(hidden_traffic, adjustment, cutoffs)
        *_, window_base = _estimate_disparities(window_traffic, adjustment, cutoffs)
        remaining_ratio = min(max((served + error) / max(base, 1e-12), 0), 1)
        base_disparity = max(window_base / len(window_traffic), 1e-12)
        null_ratio = len(np.unique(window_traffic.base_lists)) / (base_disparity * MAX_WINDOW)
        return cls(
            fair_weight=fair_weight * (1 if is_limited else _DRIFT_WEIGHT_FACTOR),
            remaining_ratio=remaining_ratio,
            target_ratio=min(remaining_ratio, _MAX_TARGET_RATIO, _MAX_NULL_MULTIPLE * null_ratio),
            base_disparity=base_disparity,
        )


class WeightController:
    """Sets `fair_weight`, by proportional-integral control of the remaining disparity.

    Online steps also cancel sampling noise. So at a fit's weight they would remove more than the
    fit does, and lose more accuracy.

    Args:
        goal: What the fit reached.
        propensity_count: The number of each user's propensities.
    """

    def __init__(self, goal: DisparityGoal, propensity_count: int) -> None:
        self._goal, self._request_count = goal, 0.0
        self._served, self._base = (RunningDisparity(propensity_count) for _ in range(2))
        self.fair_weight = goal.fair_weight
        expected_weight = _UNIT_WEIGHT / math.sqrt(goal.target_ratio or 1e-12)
        self._integral_weight = min(goal.fair_weight, expected_weight)
        self._min_weight = _MIN_WEIGHT_FRACTION * self._integral_weight

    def update_weight(self, served: ItemSums, base: ItemSums, request_count: int) -> None:
        """Take one step for `request_count` requests, whose `served` lists replaced the `base`."""
        if self._goal.target_ratio is None:
            return
        if self._request_count >= _MAX_MEASURED_REQUESTS:
            self._served.halve_weights()
            self._base.halve_weights()
            self._request_count /= 2
        self._served.add_sums(served)
        self._base.add_sums(base)
        self._request_count += request_count
        base_disparity = max(self._base.value, 1e-12)
        # If less disparity is predicted than in the fit, more of it may go unexplained.
        fitted_disparity = self._goal.base_disparity * self._request_count
        predicted_share = base_disparity / max(fitted_disparity, base_disparity)
        target = self._goal.target_ratio * predicted_share
        error = min(max(self._served.value / base_disparity - target, -_MAX_ERROR), _MAX_ERROR)
        self._integral_weight = self._scale_weight(_INTEGRAL_GAIN * request_count * error)
        self.fair_weight = self._scale_weight(_PROPORTIONAL_GAIN * error)

    def _scale_weight(self, log_factor: float) -> float:
        """Return the integral term times exp(`log_factor`), within the bounds of the weight."""
        weight = self._integral_weight * math.exp(log_factor)
        return min(max(weight, self._min_weight), self._goal.fair_weight)


class DisparityController:
    """Tests the served lists for drift, and adapts the multipliers once it is asked to.

    Args:
        goal: What the fit reached.
        cutoffs: The list lengths at which exposure is equalized.
        gain_scale: The standard deviation of a user's top gains.
        propensity_count: The number of each user's propensities.
    """

    def __init__(
        self, goal: DisparityGoal, cutoffs: list[int], gain_scale: float, propensity_count: int
    ) -> None:
        self._goal, self._cutoffs, self._gain_scale = goal, cutoffs, gain_scale
        self._weight_controller = WeightController(goal, propensity_count)
        self._window: list[ServedBatch] = []
        self._window_size, self._next_test_size = 0, _MIN_WINDOW
        self._exposures, self._request_count = np.zeros(0), 0

    def detect_drift(self, batches: list[ServedBatch], adjustment: CandidateAdjustment) -> bool:
        """Add `batches` to the window, and return whether its lists are too unequal."""
        self._window += batches
        self._window_size += sum(len(batch.items) for batch in batches)
        if self._window_size < self._next_test_size:
            return False
        traffic = Traffic.from_batches(self._window)
        served, error, base = _estimate_disparities(traffic, adjustment, self._cutoffs)
        if served - _MIN_Z_SCORE * error > (self._goal.remaining_ratio + _TOLERANCE) * max(base, 0):
            return True
        self._next_test_size = 2 * self._window_size
        if self._window_size >= MAX_WINDOW:
            self._window, self._window_size, self._next_test_size = [], 0, _MIN_WINDOW
        return False

    def adapt(self, traffic: Traffic, adjustment: CandidateAdjustment) -> CandidateAdjustment:
        """Return `adjustment` after one step for `traffic`. Its `prices` are changed in place."""
        if self._window:
            # The first step also corrects for the requests that raised the alarm.
            traffic, self._window = Traffic.from_batches(self._window), []
        adjustment, propensities = self._centre_propensities(traffic, adjustment)
        sums, base_sums = _sum_lists(traffic, propensities, self._cutoffs)
        self._weight_controller.update_weight(sums, base_sums, len(traffic))
        items, prices = sums.items, adjustment.prices
        if len(self._exposures) < len(prices):
            self._exposures = np.pad(self._exposures, (0, len(prices) - len(self._exposures)))
        exposures = np.minimum(self._exposures[items], _MAX_EXPOSURE) + sums.exposures
        self._exposures[items] = exposures
        # Exposures within one interval get no feedback from each other, so they share one step.
        damping = _STEP_SIZE / _MAX_GAIN * np.maximum(sums.exposures - 1, 0)
        rates = _STEP_SIZE / (exposures + PRIOR_EXPOSURE + damping)[:, None]
        # The proximal step of `ListSolver`, whose fixed point is fair_weight times the gap.
        decay = 1 + rates * sums.exposures[:, None] / self._weight_controller.fair_weight
        prices[items] = (prices[items] + self._gain_scale * rates * sums.propensities) / decay
        prices[PADDING_INDEX] = 0
        return adjustment

    def _centre_propensities(
        self, traffic: Traffic, adjustment: CandidateAdjustment
    ) -> tuple[CandidateAdjustment, np.ndarray]:
        """Return `adjustment` with the running mean of its propensities moved to 0, and those of
        `traffic`. With another mean, the multipliers would shift all users."""
        model, propensities = adjustment.tilting, _compute_propensities(traffic, adjustment)
        assert model is not None
        self._request_count = min(self._request_count, _MAX_CENTRING_REQUESTS) + len(traffic)
        shifts = propensities.sum(axis=0) / self._request_count
        centres = model.centres + shifts.reshape(model.centres.shape)
        adjustment = replace(adjustment, tilting=replace(model, centres=centres))
        return adjustment, _compute_propensities(traffic, adjustment)


def _estimate_disparities(
    traffic: Traffic, adjustment: CandidateAdjustment, cutoffs: list[int]
) -> tuple[float, float, float]:
    """Return the disparity of the served lists, its standard error, and that of the ranker's."""
    propensities = _compute_propensities(traffic, adjustment)
    served, base = _sum_lists(traffic, propensities - propensities.mean(axis=0), cutoffs)
    return served.estimate_disparity(), served.estimate_null_deviation(), base.estimate_disparity()


def _sum_lists(
    traffic: Traffic, propensities: np.ndarray, cutoffs: list[int]
) -> tuple[ItemSums, ItemSums]:
    """Return the sums of the served lists of `traffic`, and those of the ranker's."""
    rank_weights = compute_rank_weights(traffic.extend_cutoffs(cutoffs))[: traffic.lists.shape[1]]
    return (
        ItemSums.from_lists(traffic.lists, rank_weights, propensities),
        ItemSums.from_lists(traffic.base_lists, rank_weights, propensities),
    )


def _compute_propensities(traffic: Traffic, adjustment: CandidateAdjustment) -> np.ndarray:
    """Return the requests' propensities without cost weights, which measure gaps in exposure."""
    assert adjustment.tilting is not None
    model = replace(adjustment.tilting, cost_weights=None)
    return model.transform_probabilities(traffic.probabilities, traffic.memberships)
