"""Metrics on reweighted users, for the bootstrap and for half-sampling."""

from collections.abc import Iterable, Sequence

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.catalogue import find_metric_class
from recbole_fair.measure.declared.score_gaps import MEASURED
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.metric import Context


class ReplicateEvaluator:
    """Evaluates metrics on `evidence` under user weights. `measured` has the unweighted values."""

    def __init__(
        self, evidence: Evidence, options: MeasuringOptions, measured: MetricValues
    ) -> None:
        self._context = Context(evidence, options)
        self._context.shared(MEASURED, lambda: measured)

    def compute_replicates(
        self, keys: Sequence[MetricKey], weight_blocks: Iterable[np.ndarray]
    ) -> dict[MetricKey, np.ndarray]:
        """Return the replicates of each of `keys` that can be resampled. Shape (replicate_count,).

        Args:
            keys: The metrics to evaluate.
            weight_blocks: The users' weights, in blocks of shape (block_size, user_count).
        """
        blocks: dict[MetricKey, list[np.ndarray]] = {}
        for weights in weight_blocks:
            for key in keys:
                metric = find_metric_class(key)
                values = metric.resampled_on(self._context, key, weights) if metric else None
                if values is not None:
                    blocks.setdefault(key, []).append(values)
        return {key: np.concatenate(parts) for key, parts in blocks.items()}
