"""A stored run's metrics on bootstrap resamples of its users, the same for every run."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.replicates import ReplicateEvaluator
from recbole_fair.measure.result import Result
from recbole_fair.metrics.significance import resample_counts
from recbole_fair.runs.stored_evidence import stored_evidence
from recbole_fair.storage.run_files import read_result

Replicates = dict[MetricKey, np.ndarray]


class StoredRun:
    """The finished run in `directory`, to be resampled with `options`."""

    def __init__(self, directory: Path, options: MeasuringOptions) -> None:
        self.directory, self.options = directory, options
        self.result = Result.from_json(read_result(directory))
        self.figures = self.result.test.figures

    @cached_property
    def test_hashes(self) -> tuple[int, int]:
        """Hashes of the run's users and test rows, to check that two runs can be paired."""
        users = pd.read_parquet(self.directory / "users.parquet", columns=["user_id"])
        rows = pd.read_parquet(
            self.directory / "predictions.parquet", columns=["user_id", "item_id"]
        )
        user_hash, row_hash = (
            int(hash_pandas_object(table, index=False).sum()) for table in (users, rows)
        )
        return user_hash, row_hash

    def bootstrap(self, keys: Sequence[MetricKey]) -> Replicates:
        """Return the bootstrap replicates of those of `keys` that this run has a value for."""
        defined_keys = [key for key in keys if not np.isnan(self.figures.value(key))]
        return bootstrap_metrics(
            stored_evidence(self.directory, self.result), defined_keys, self.options, self.figures
        )


def bootstrap_metrics(
    evidence: Evidence,
    keys: Sequence[MetricKey],
    options: MeasuringOptions,
    measured: MetricValues | None = None,
) -> Replicates:
    """Return the bootstrap replicates of those of `keys` that `evidence` can give.

    `measured` has the metrics' values on all users.
    """
    weight_blocks = resample_counts(evidence.n_users, options.bootstrap_resamples, seed=0)
    evaluator = ReplicateEvaluator(evidence, options, measured or MetricValues())
    return evaluator.compute_replicates(keys, weight_blocks)
