"""Measures evidence. Every command that gives a figure or a verdict comes through here."""

from collections.abc import Iterable

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Context, Metric


def measure(
    evidence: Evidence,
    metrics: Iterable[type[Metric]],
    options: MeasuringOptions,
    per_group: bool = True,
    judged: Evidence | None = None,
    found: Measurement | None = None,
) -> Measurement:
    """Computes figures and floors. A metric is skipped if the evidence lacks what it needs.

    If `judged` is given, metrics that read targets or right answers use it instead of `evidence`.
    If `found` is given, the results are added to it.
    """
    context, found = Context(evidence, options, per_group), found or Measurement()
    of_truth = context if judged is None else Context(judged, options, per_group)
    for metric in metrics:
        if set(metric.needs) <= evidence.offers:
            metric(of_truth if reads_truth(metric) else context).measure(found)
    return found


def reads_truth(metric: type[Metric]) -> bool:
    return not {"targets", "labels", "answers"}.isdisjoint(metric.needs)
