"""Turns validation figures into the one number that chooses an epoch."""

import math
import re
from collections.abc import Mapping
from typing import Any

from recbole_fair.config.training_keys import is_weight_auto
from recbole_fair.errors import InputError, suggest
from recbole_fair.measure.catalogue import (
    GROUP_ACCURACY,
    check_metrics,
    is_higher_better,
    is_quick,
    resolve_metric_name,
)
from recbole_fair.measure.figures import MetricKey


class Selection:
    """`valid_metric`, made worse by `valid_fair_weight` times `valid_fair_metric`."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.accuracy: str = settings["valid_metric"]
        self.fairness: str | None = settings["valid_fair_metric"]
        self.weight: float = settings["valid_fair_weight"] if self.fairness else 0.0
        needed = [resolve_metric_name("valid_metric", self.accuracy)]
        keys = [self.accuracy]
        if self.fairness and (self.weight or is_weight_auto(settings)):
            needed.append(resolve_metric_name("valid_fair_metric", self.fairness))
            keys.append(self.fairness)
            if self.weight and MetricKey.parse(self.fairness.lower())[0].gap:
                needed.append(GROUP_ACCURACY)
        listed = [name.lower() for name in settings["metrics"]]
        quick = [name for name in listed if is_quick(name)]
        self.metrics = [*quick, *needed, *settings["watched_metrics"]]
        # Enough for a choice by accuracy alone.
        self.accuracy_metrics = [needed[0], *settings["watched_metrics"]]
        self.cutoffs = [int(k) for key in keys for k in re.findall(r"@([1-9][0-9]{0,3})", key)]
        check_metrics(self.metrics, settings["task"])
        self.bigger: bool = is_higher_better(self.accuracy)
        if settings["valid_metric_bigger"] is not None:
            self.bigger = settings["valid_metric_bigger"]

    def score(self, figures: Mapping[str, float], fair: bool = True) -> float:
        value = figure(figures, self.accuracy)
        if math.isnan(value):
            raise InputError(f"{self.accuracy} is undefined here. Choose another valid_metric.")
        unfairness = figure(figures, self.fairness) if fair and self.weight and self.fairness else 0
        # Validation rows can lack two known groups; accuracy then decides alone.
        cost = 0.0 if math.isnan(unfairness) else self.weight * unfairness
        return value - cost if self.bigger else value + cost


def figure(figures: Mapping[str, float], key: str) -> float:
    """The figure with this key, or for `cgf_dp` the mean of `cgf_dp/<attribute>`."""
    names = matching(figures, key)
    return sum(figures[name] for name in names) / len(names)


def matching(figures: Mapping[str, float], key: str) -> list[str]:
    """The figure names that match `key`: itself, or else `key/<attribute>` for each attribute."""
    exact = [name for name in figures if name.lower() == key.lower()]
    under = [name for name in figures if name.lower().startswith(f"{key.lower()}/")]
    # An attribute's name may hold a slash, so a group's figure is known by extending another name.
    names = exact or [name for name in under if name.rpartition("/")[0] not in under]
    if not names:
        known = {name.partition("/")[0] for name in figures}
        raise InputError(f"Validation gives no metric '{key}'. {suggest(key, known)}")
    return names
