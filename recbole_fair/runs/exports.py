"""The Parquet files of a run directory, under the user's own ids and with no padding row."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.io.vectors import to_list_array
from recbole_fair.measure.assessment import Assessment
from recbole_fair.runs.resamples import RESAMPLES
from recbole_fair.runs.tables import (
    argsort_rows_by_id,
    write_exposure,
    write_parquet,
    write_per_user,
)
from recbole_fair.scoring.of_model import scores_of
from recbole_fair.scoring.snapshot import Snapshot

# The files that are derived from attributes. They get no wider permissions than the user file.
PRIVATE_FILES = ("users.parquet", "probes.parquet", RESAMPLES)


def write_exports(
    directory: Path, test: Assessment, snapshot: Snapshot, split: FairDataset
) -> None:
    """Write the tables of `test`, which is the assessment of `snapshot` on `split`."""
    # Element 0 is the padding, as null.
    user_ids = split.user_map.decode(np.arange(split.user_num))
    item_ids = split.item_map.decode(np.arange(split.item_num))
    evidence, rows = test.evidence, split.rows()

    def build_sorted_table(users: np.ndarray, **columns: Any) -> pa.Table:
        table = pa.table({"user_id": user_ids.take(users), **columns})
        return table.take(argsort_rows_by_id(split.user_tokens[1:], users - 1))

    tables: dict[str, Any] = {
        "predictions": build_sorted_table(
            rows.users.numpy(),
            item_id=item_ids.take(rows.items.numpy()),
            target=rows.labels.double().numpy(),
            score=evidence.rows.scores if evidence.rows else scores_of(snapshot, rows),
        ),
        "users": {
            "user_id": user_ids[1:],
            **{name: groups.labels[1:] for name, groups in split.attributes.items()},
            "attribute_hidden": split.hidden[1:],
        },
        "items": {"item_id": item_ids[1:]},
    }
    if snapshot.model.encoder.has_vectors:
        for name, vectors in zip(("users", "items"), snapshot.exported_tables(), strict=True):
            tables[name]["vector"] = to_list_array(vectors[1:].cpu().numpy())
    if lists := evidence.lists:
        list_indices, ranks = lists.items.nonzero()
        tables["lists"] = build_sorted_table(
            lists.users[list_indices],
            rank=ranks + 1,
            item_id=item_ids.take(lists.items[list_indices, ranks]),
        )
    probe_tables = [
        pa.table(
            {
                "user_id": user_ids.take(test_users),
                "chances": to_list_array(probabilities.astype(np.float32)),
            }
        )
        .append_column("figure", pa.repeat(f"{name}/{attribute}", len(test_users)))
        .append_column("fold", pa.repeat(fold, len(test_users)))
        for (name, attribute), predictions in test.found.guesses.items()
        for fold, (test_users, probabilities) in enumerate(predictions.folds)
    ]
    if probe_tables:
        tables["probes"] = pa.concat_tables(probe_tables)
    for name, columns in tables.items():
        sources = split.private_files if f"{name}.parquet" in PRIVATE_FILES else []
        write_parquet(directory / f"{name}.parquet", columns, sources)
    write_exposure(directory, test.found)
    write_per_user(directory, test, split.user_tokens, user_ids.type)
