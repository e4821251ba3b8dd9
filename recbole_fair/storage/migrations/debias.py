"""Migration of the directories that `debias` writes.

Format 1 has atomic files, no ONNX maps and no checksum of its vectors. The trained model replaces
the last two, in memory.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.config.schema import Values
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.io.similarity import Similarity
from recbole_fair.io.vectors import Vectors
from recbole_fair.runs.trained_run import TrainedRun
from recbole_fair.scoring.snapshot import Snapshot
from recbole_fair.serving import debias_data
from recbole_fair.serving.same_model import Profile
from recbole_fair.serving.tracing import ExportedMap, traced
from recbole_fair.serving.vector_export import ROLES, Columns, Filter, read_stored_vectors


def load_debias_run(directory: Path, run_options: Values, result: dict[str, Any]) -> TrainedRun:
    """Return the run in `directory`, of any format. `result` holds its result.json."""
    version = result["format_version"]
    if version == 1:
        dataset = _read_atomic_dataset(FairConfig(**run_options))
        run = debias_data.create_trained_run(directory, run_options, result, dataset)
        _check_vectors_are_unchanged(run)
        return run
    # Up to format 4, accuracy was not corrected for held-out rows that the model was trained on.
    return debias_data.load_run(directory, run_options, result, [] if version <= 4 else None)


def build_filter(run: TrainedRun, role: str) -> Filter:
    """Return the filter that an export of `run`, of format 1, would hold for `role`."""
    vectors = run.model.dataset.imported_vectors[role]
    onnx_map = traced(ExportedMap(run.model, role, Similarity()), vectors.values)
    filtered = replace(vectors, values=onnx_map(vectors.values))

    def lookup_vectors(ids: pd.Index) -> Vectors:
        known_ids = ids.intersection(filtered.ids)
        return replace(filtered, ids=known_ids, values=filtered.get_values(known_ids))

    attributes = list(run.model.dataset.user_table.columns) if role == "user" else []
    columns = Columns(ignored=attributes, dimensions=[])
    return Filter(onnx_map, Profile.of(vectors.values, filtered.values), columns, lookup_vectors)


def _read_atomic_dataset(config: FairConfig) -> FairDataset:
    dataset = FairDataset(config)
    dataset.imported_vectors = {
        role: read_stored_vectors(dataset.dataset_path / f"{role}_vectors.parquet", role)
        for role in ROLES
    }
    return dataset


def _check_vectors_are_unchanged(run: TrainedRun) -> None:
    """Raise `InputError` unless the stored input vectors still give the stored output vectors."""
    users, items = (table.detach() for table in Snapshot(run.model).tables)
    for role, table in zip(ROLES, (users, run.model.task.exported_items(items)), strict=True):
        actual = table[1:].cpu().numpy()
        expected = read_stored_vectors(run.folder / f"{role}s.parquet", role).values
        tolerance = 1e-4 * np.abs(expected).max()
        if actual.shape != expected.shape or not np.allclose(actual, expected, 0, tolerance):
            raise debias_data.create_changed_data_error(run.folder)
