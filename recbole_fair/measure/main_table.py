"""The rows of a method's main table, and the paired interval of each row's change."""

from collections.abc import Collection, Sequence

import numpy as np

from recbole_fair.measure.assessment import Assessment
from recbole_fair.measure.catalogue import (
    GROUP_ACCURACY,
    find_accuracy_key,
    find_metric_class,
    is_accuracy,
)
from recbole_fair.measure.changes import compute_disparity
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.gap_metric import GapMetric
from recbole_fair.measure.replicates import ReplicateEvaluator
from recbole_fair.measure.tracks import HalfSamples
from recbole_fair.metrics.comparison import Estimate

# A figure that has no stored replicates gets this many. It is a quarter of them if the figure is
# computed from all rows again for each one.
_REPLICATE_COUNT = 64
# Beyond this many rows, such a figure gets no interval.
_MAX_RECOMPUTED_ROWS = 300_000


def select_requested_keys(figures: MetricValues, requested: Collection[str]) -> list[MetricKey]:
    """Return the overall figures of the metrics that `requested` names one by one."""
    names, keys = {name.lower() for name in requested}, []
    present = {key.name for key in figures}
    for key in figures:
        owner = find_metric_class(key)
        metric_name = owner.figure_name() if owner else key.name
        # A metric's further figures count only if it has none under its own name.
        is_main = key.name == metric_name or metric_name not in present
        is_detail = key.part is not None or key.adjusted or key.dispersion
        if key.gap and owner and is_accuracy(owner):
            metric_name = GROUP_ACCURACY
        if metric_name in names and is_main and not is_detail:
            keys.append(key)
    return keys


def select_table_keys(
    figures: MetricValues, task: str | None, aims: Sequence[MetricKey], requested: Collection[str]
) -> list[MetricKey]:
    """Return the main table's keys: accuracy, the figures that go with each of `aims`, the
    statistic that tests it, and the `requested` metrics."""
    keys = [
        key
        for key in (find_accuracy_key(figures, task), MetricKey("logloss"))
        if key and key in figures
    ]
    for aim in aims:
        owner = find_metric_class(aim)
        for name in owner.table_figures if owner else ():
            candidates = [
                key
                for key in figures
                if key.name == name
                and key.attribute in (None, aim.attribute)
                and key.k in (None, aim.k)
                and not key.dispersion
                and (key.part is None or name.startswith("shifted_"))
            ]
            on_hidden = [key for key in candidates if key.hidden == aim.hidden]
            keys += on_hidden or candidates
        keys += [key for key in (aim, figures.get_tested_key(aim)) if key in figures]
    keys += select_requested_keys(figures, requested)
    return sorted(dict.fromkeys(keys), key=lambda key: key.attribute is not None)


def estimate_changes(
    before: Assessment, after: Assessment, keys: Sequence[MetricKey]
) -> dict[MetricKey, Estimate]:
    """Return each figure's change with its 95% interval, paired over users. For a dispersion it is
    the change above the null mean. The interval is NaN if the figure cannot be resampled."""
    sides = [] if before is after else [_collect_replicates(side, keys) for side in (before, after)]
    changes = {}
    for key in keys:
        old, new = (
            compute_disparity(key, one.found.figures)
            if key.dispersion
            else one.found.figures.value(key)
            for one in (before, after)
        )
        margin = np.nan
        if sides:
            first, second = (side.get(key, np.zeros(0)) for side in sides)
            count = min(len(first), len(second))
            differences = second[:count] - first[:count]
            if np.isfinite(differences).sum() > 1:
                margin = 1.96 * float(np.nanstd(differences, ddof=1))
        changes[key] = Estimate(new - old, new - old - margin, new - old + margin)
    return changes


def _collect_replicates(
    assessment: Assessment, keys: Sequence[MetricKey]
) -> dict[MetricKey, np.ndarray]:
    """Return the half-sample replicates of those `keys` that can be resampled."""
    found, evidence = assessment.found, assessment.judged or assessment.evidence
    replicates = {key: found.tracks[key].errors for key in keys if key in found.tracks}
    by_count: dict[int, list[MetricKey]] = {}
    for key in (key for key in keys if key not in replicates):
        if not issubclass(find_metric_class(key) or object, GapMetric):
            by_count.setdefault(_REPLICATE_COUNT, []).append(key)
        elif not evidence.rows or len(evidence.rows.scores) <= _MAX_RECOMPUTED_ROWS:
            by_count.setdefault(_REPLICATE_COUNT // 4, []).append(key)
    if not by_count:
        return replicates
    evaluator = ReplicateEvaluator(evidence, assessment.options, found.figures)
    half_samples = HalfSamples(evidence)
    for count, pending in by_count.items():
        replicates |= evaluator.compute_replicates(pending, half_samples.blocks(count))
    return replicates
