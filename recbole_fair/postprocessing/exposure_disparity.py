"""The exposure shortfall of item groups on validation data, by the verdict's own test."""

from dataclasses import replace

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.declared.exposure import ItemExposure
from recbole_fair.measure.engine import measure
from recbole_fair.measure.evidence import Catalogue, Evidence
from recbole_fair.measure.figures import SHORTFALL, MetricKey
from recbole_fair.measure.verdicts import MIN_PERMUTATION_COUNT
from recbole_fair.metrics.permutation import ALPHA
from recbole_fair.postprocessing.excess import ORDINARY, RemainingDisparity, TestedMetric


class ExposureDisparity:
    """The counterpart of `Excess` for item groups.

    Args:
        base: The base model's validation lists.
        catalogue: The item groups.
        options: The exposure targets.
        cutoffs: The list lengths at which exposure is measured. Their shortfalls are averaged.
    """

    stops_at_null = False

    def __init__(
        self, base: Evidence, catalogue: Catalogue, options: MeasuringOptions, cutoffs: list[int]
    ) -> None:
        self.tested_key, self._catalogue = MetricKey(SHORTFALL, k=cutoffs[-1]), catalogue
        self._options = options.model_copy(update={"topk": cutoffs})
        shortfall, null_mean, p_value = self._test_shortfall(base)
        self.base = RemainingDisparity(shortfall, null_mean, p_value > ALPHA, 1.0, 1.0)

    def of(self, evidence: Evidence, own: TestedMetric | None = None) -> RemainingDisparity:
        """Return the shortfall that remains in `evidence`. `own` is not used."""
        base, (shortfall, null_mean, p_value) = self.base, self._test_shortfall(evidence)
        disparity_share = max(shortfall - null_mean, 0) / max(base.value - base.floor, 1e-12)
        shares = disparity_share, shortfall / max(base.value, 1e-12)
        return RemainingDisparity(shortfall, null_mean, p_value > ORDINARY, *shares)

    def _test_shortfall(self, evidence: Evidence) -> tuple[float, float, float]:
        """Return the attributes' mean shortfall, its null mean, and the Bonferroni p-value."""
        evidence = replace(evidence, catalogue=self._catalogue)
        measurement = measure(evidence, [ItemExposure], self._options)
        tests = {test.figure: test.answer for test in measurement.questions if test.answer}
        values = [(measurement.figures.value(key), measurement.figures.floor(key)) for key in tests]
        shortfall, null_mean = np.mean(values or [(0, 0)], axis=0).tolist()
        min_p_value = min(
            (run_test(MIN_PERMUTATION_COUNT).p for run_test in tests.values()), default=1
        )
        return shortfall, null_mean, max(len(tests), 1) * min_p_value
