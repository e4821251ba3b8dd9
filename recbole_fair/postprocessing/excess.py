"""How much unfairness a mitigation leaves on validation data, by the verdicts' own metrics and
tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.groups import UNKNOWN, Groups
from recbole_fair.errors import InputError
from recbole_fair.measure.catalogue import is_higher_better
from recbole_fair.measure.engine import measure
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.verdicts import count_permutations
from recbole_fair.metrics.permutation import ALPHA, INITIAL_PERMUTATION_COUNT
from recbole_fair.metrics.sampler import default_distributions
from recbole_fair.metrics.significance import apply_holm_correction

# A mitigation starts if the p-value is at most ALPHA. It has reached the null mean only once the
# p-value is above this.
ORDINARY = 0.25
# The suffix for the test of the group that stands out most. As in an outcome, that group counts as
# repaired once this share of its disparity is left.
_ONE_GROUP, _ONE_GROUP_TOLERANCE = "\0one group", 0.5


@dataclass(frozen=True)
class TestedMetric:
    """The fairness metric for one attribute, with its null mean and its test."""

    value: float
    floor: float
    # The share of permutations that are at min_size as unfair.
    p: float
    # The group that stands out most, if the test names one.
    group: int | None = None


@dataclass(frozen=True)
class RemainingDisparity:
    value: float
    floor: float
    at_floor: bool
    # What is left of the disparity above the null mean, and of the whole metric, as shares of the
    # base model's.
    of_excess: float
    of_figure: float


class Excess:
    """Measures the remaining unfairness, for the attributes on which the base model has a finding.

    `held_out` marks known users whose groups the mitigation is not shown. They are also tested on
    their own, to expose a mitigation that memorises users. `own` replaces the base model's metrics.
    """

    def __init__(
        self,
        base: Evidence,
        metric: type[Metric],
        key: MetricKey,
        options: MeasuringOptions,
        held_out: np.ndarray | None = None,
        own: TestedMetric | None = None,
    ) -> None:
        # `tested_key` becomes that of the metric's dispersion, if the metric has one.
        self.key, self.tested_key, self._options = key, key, options
        # Even a metric that gets no verdict in a report is put to its test here.
        self._metric = type(metric.__name__, (metric,), {"judged": True, "name": metric.name})
        # A method's `own` metric does not inherit the stopping rule of `metric`.
        self.tolerated, is_ratio = 0.0 if own else metric.tolerated_excess, is_higher_better(key)
        self.stops_at_null = metric.search_stops_at_null and not own
        self._sign, self._origin = (-1, 1.0) if is_ratio else (1, metric.origin)
        named = {
            name: _mask_small_groups(groups, base.measured, options.small_group_size)
            for name, groups in base.attributes.items()
            if key.attribute in (None, name.lower())
        }
        figures = {"": own} if own else self._test(base, named, count_permutations(len(named)))
        corrected = dict(
            zip(figures, apply_holm_correction([one.p for one in figures.values()]), strict=True)
        )
        found = {name: one for name, one in figures.items() if corrected[name] <= ALPHA}
        self._groups = {name: named[name] for name in found if name in named}
        self._shown = list(found or figures)
        for name, groups in list(self._groups.items()):
            # A size-weighted dispersion gives one small group little weight, so the group that the
            # test names is also set against all the others.
            if len(groups.names) > 2 and (group := found[name].group) is not None:
                sides = np.where(groups.codes < 0, UNKNOWN, groups.codes == group)
                self._groups[name + _ONE_GROUP] = Groups(["others", "it"], sides)
            if held_out is not None and held_out.any():
                among = np.where(held_out, groups.codes, UNKNOWN)
                self._groups[f"{name}\0held out"] = Groups(groups.names, among)
        if added := {name: groups for name, groups in self._groups.items() if name not in found}:
            found |= self._test(base, added)
        self._base_metrics = found
        self._before = self._sum_disparities(list(found.values()))
        self.base = RemainingDisparity(*self._average_metrics(figures), not found, 1.0, 1.0)

    def of(self, evidence: Evidence, own: TestedMetric | None = None) -> RemainingDisparity:
        figures = {"": own} if own else self._test(evidence, self._groups)
        excess, figure = self._sum_disparities(list(figures.values())) / self._before.clip(1e-12)
        is_chance = all(one.p > ORDINARY for one in figures.values())
        at_floor = bool(figures) and (is_chance or self._is_within_tolerance(figures))
        return RemainingDisparity(
            *self._average_metrics(figures), bool(at_floor), float(excess), float(figure)
        )

    def _is_within_tolerance(self, figures: dict[str, TestedMetric]) -> bool:
        """Return whether the share of the disparity that is left is one that is tolerated."""

        def is_reduced(names: list[str], tolerance: float) -> bool:
            before, after = (
                self._sum_disparities([metrics[name] for name in names if name in metrics])[0]
                for metrics in (self._base_metrics, figures)
            )
            return bool(after <= tolerance * before)

        single = [name for name in figures if name.endswith(_ONE_GROUP)]
        return (
            self.tolerated > 0
            and is_reduced([name for name in self._groups if name not in single], self.tolerated)
            and all(
                figures[name].p > ORDINARY or is_reduced([name], _ONE_GROUP_TOLERANCE)
                for name in single
            )
        )

    def _test(
        self,
        evidence: Evidence,
        groups: dict[str, Groups],
        permutation_count: int = INITIAL_PERMUTATION_COUNT,
    ) -> dict[str, TestedMetric]:
        """Return the tested metric for each of `groups`, without those that are NaN. The default
        `permutation_count` is enough to compare a p-value with ORDINARY."""
        mixes = {name: default_distributions(one.sizes) for name, one in groups.items()}
        evidence = replace(evidence, attributes=groups, mixes=mixes)
        found, figures = measure(evidence, [self._metric], self._options), {}
        target_key = replace(self.key, attribute=None)
        keys = [key for key in found.figures if replace(key, attribute=None) == target_key]
        if not keys:
            raise InputError(
                f"Validation gives no metric '{self.key}'. Choose another valid_fair_metric."
            )
        tests = {one.figure: one.answer for one in found.questions if one.can_be_tested}
        for key in keys:
            tested = found.figures.get_tested_key(key)
            self.tested_key = replace(self.key, dispersion=tested.dispersion)
            value, floor = found.figures.value(tested), found.figures.floor(tested)
            floor = self._origin if np.isnan(floor) else floor
            figure = TestedMetric(value, floor, float(self._sign * (value - floor) <= 0))
            if test := tests.get(key):
                answer = test(permutation_count)
                figure = replace(figure, p=answer.p, group=answer.group)
            if not np.isnan(value):
                figures[key.attribute or ""] = figure
        return figures

    def _sum_disparities(self, figures: Sequence[TestedMetric]) -> np.ndarray:
        """The sum of the disparities above the null means, and that of the distances from perfect
        fairness."""
        pairs = [(one.value - one.floor, one.value - self._origin) for one in figures]
        return (self._sign * np.reshape(pairs, (-1, 2))).clip(0).sum(axis=0)

    def _average_metrics(self, figures: dict[str, TestedMetric]) -> tuple[float, float]:
        shown = [(one.value, one.floor) for name, one in figures.items() if name in self._shown]
        value, floor = np.mean(shown or [(np.nan, np.nan)], axis=0)
        return float(value), float(floor)


class JointExcess:
    """Several metrics that one method lowers. The first decides whether there is anything to
    remove, and is the one that is recorded. The shares that are left are averaged."""

    def __init__(self, first: Excess, others: Sequence[Excess]) -> None:
        self.base, self.tested_key = first.base, first.tested_key
        self.stops_at_null = first.stops_at_null
        self._parts = [first, *(one for one in others if not one.base.at_floor)]

    def of(self, evidence: Evidence, own: TestedMetric | None = None) -> RemainingDisparity:
        parts = [part.of(evidence, own) for part in self._parts]
        return replace(
            parts[0],
            at_floor=all(part.at_floor for part in parts),
            of_excess=float(np.mean([part.of_excess for part in parts])),
            of_figure=float(np.mean([part.of_figure for part in parts])),
        )


def _mask_small_groups(groups: Groups, measured: np.ndarray, min_size: int) -> Groups:
    """Marks the users of small groups as unknown, since their gaps are mostly noise. Nothing
    changes if fewer than two groups would be left."""
    large = np.bincount(groups.codes[measured] + 1, minlength=len(groups.names) + 1)[1:] >= min_size
    if large.sum() < 2:
        return groups
    return Groups(groups.names, np.where(large[groups.codes], groups.codes, UNKNOWN))
