"""Reports the users whose attribute is unknown. No verdict covers them, and they may differ."""

from collections.abc import Iterator

import numpy as np

from recbole_fair.measure.catalogue import find_accuracy_key, format_metric_label
from recbole_fair.measure.declared.score_gaps import MEAN_SCORE
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.wording import format_amount, format_percent, join_names
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.per_user import Ratio

# A stricter significance level than a verdict's, to add few false alarms to a report.
_ALPHA = 0.01


def describe_missing(evidence: Evidence, measurement: Measurement) -> Iterator[str]:
    keys = [find_accuracy_key(measurement.per_user, evidence.task), MetricKey(MEAN_SCORE)]
    per_user_metrics = {
        format_metric_label(key): measurement.per_user[key]
        for key in keys
        if key in measurement.per_user
    }
    if evidence.history:
        counts = np.where(evidence.measured, evidence.history.by_user.counts, np.nan)
        per_user_metrics["The number of past interactions"] = Ratio.of_users(counts)
    users = np.flatnonzero(evidence.measured)
    for attribute, groups in evidence.attributes.items():
        is_unknown, weights = groups.codes < 0, evidence.get_weights(users)
        n_users = round(weights.sum())
        if not (n_unknown := round(weights @ is_unknown[users])):
            continue
        differences = []
        for name, per_user in per_user_metrics.items():
            sides = GroupComparison(per_user, is_unknown.astype(int), 2)
            if sides.tested.all() and sides.welch_p() * len(per_user_metrics) <= _ALPHA:
                known, unknown = map(format_amount, sides.values)
                differences.append(f"{name} is {unknown} for them, against {known}")
        description = (
            f"The {attribute} of {n_unknown:,} of the {n_users:,} users "
            f"({format_percent(n_unknown / n_users)}) is not known, and no verdict on it covers "
            "them."
        )
        yield (
            f"{description} They are unlike the others: {join_names(differences)}."
            if differences
            else description
        )
