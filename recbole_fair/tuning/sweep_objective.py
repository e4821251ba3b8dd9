"""The objective of a sweep. It reads validation metrics only."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recbole_fair.metrics.pareto import count_dominators, find_pareto_front
from recbole_fair.training.selection import Selection, figure

Trial = dict[str, Any]
# Worse than any accuracy, so that a trial within the limit always beats one outside it.
_INFEASIBLE = 1e6


@dataclass(frozen=True)
class SweepObjective:
    """Accuracy as in `selection`, and `fair_metric`, which `fair_limit` may constrain."""

    selection: Selection
    fair_metric: str
    fair_limit: float | None

    def extract_values(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Return a trial's values from its validation `metrics`.

        Undefined fairness is the worst.
        """
        fairness = figure(metrics, self.fair_metric)
        return {
            "accuracy": figure(metrics, self.selection.accuracy),
            "fairness": _INFEASIBLE if math.isnan(fairness) else fairness,
            "valid_score": self.selection.score(metrics),
        }

    def get_costs(self, trial: Trial) -> list[float]:
        """Return the accuracy and fairness of `trial`, both as costs to minimize."""
        return [self._to_cost(trial["accuracy"]), trial["fairness"]]

    def get_search_costs(self, trial: Trial) -> list[float]:
        """Return what Optuna minimizes: both costs, or one if there is a `fair_limit`."""
        error, disparity = self.get_costs(trial)
        if self.fair_limit is None:
            return [error, disparity]
        return [error if disparity <= self.fair_limit else _INFEASIBLE + disparity]

    def select_pareto_front(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return those of `trials` that no other one dominates."""
        on_front = find_pareto_front(np.array([self.get_costs(trial) for trial in trials]))
        return [trial for trial, is_on_front in zip(trials, on_front, strict=True) if is_on_front]

    def select_best(self, trials: Sequence[Trial]) -> Trial:
        """Return the one of `trials` to evaluate on test data."""
        if self.fair_limit is not None:
            return min(trials, key=self.get_search_costs)
        return min(
            self.select_pareto_front(trials), key=lambda trial: self._to_cost(trial["valid_score"])
        )

    def is_dominated(self, trial: Trial, other_trials: Sequence[Trial]) -> bool:
        """Return whether a third of `other_trials`, and at least two, dominate `trial`."""
        if not other_trials:
            return False
        dominator_counts = count_dominators(
            np.array([self.get_costs(trial)]), np.array(list(map(self.get_costs, other_trials)))
        )
        return bool(dominator_counts[0] >= max(2, len(other_trials) / 3))

    def _to_cost(self, accuracy: float) -> float:
        return -accuracy if self.selection.bigger else accuracy
