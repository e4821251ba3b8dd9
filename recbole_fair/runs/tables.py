"""Tables that runs and audits both write."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recbole_fair.data.ids import IdMap, argsort_ids
from recbole_fair.measure.assessment import Assessment
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.measurement import Measurement
from recbole_fair.metrics.per_user import Ratio
from recbole_fair.storage.atomic import write_atomically

PER_USER = "per_user.parquet"


def per_user_table(
    evidence: Evidence, found: Measurement, ids: np.ndarray | pd.Index
) -> pd.DataFrame:
    """Each measured user's own figures, and no attribute. AUC within a user's few rows says
    little, and is left out."""
    columns = {
        str(key): one.each() for key, one in found.per_user.items() if isinstance(one, Ratio)
    }
    table = pd.DataFrame(columns, pd.Index(ids, name="user_id"))
    measured = table.notna().any(axis=1).to_numpy()
    if evidence.history:
        table["activity"] = evidence.history.by_user.counts
    return table[measured].iloc[argsort_ids(table.index[measured])]


def write_per_user(
    directory: Path,
    test: Assessment,
    ids: np.ndarray | pd.Index,
    id_type: pa.DataType | None = None,
) -> None:
    """Write `per_user_table` of `test`, if it has rows.

    Args:
        directory: The output directory.
        test: The assessment.
        ids: The token of each user index of `test`.
        id_type: The type to write the ids in. By default, string.
    """
    if len(table := per_user_table(test.evidence, test.found, ids)):
        user_ids = IdMap(table.index, id_type or pa.string()).to_arrow()
        columns = pa.Table.from_pandas(table, preserve_index=False)
        write_parquet(directory / PER_USER, columns.add_column(0, "user_id", user_ids))


def write_exposure(directory: Path, found: Measurement) -> None:
    """Write the exposure of every item group in `found`. result.json may hold only some."""
    rows = [
        {"attribute": attribute, "group": name, **vars(shares)}
        for attribute, groups in found.exposure.items()
        for name, shares in groups.items()
    ]
    if rows:
        write_parquet(directory / "exposure.parquet", pa.Table.from_pylist(rows))


def argsort_rows_by_id(ids: pd.Index | np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the stable permutation that sorts rows by id. Row `i` has the id `ids[codes[i]]`."""
    return np.argsort(np.argsort(argsort_ids(ids))[codes], kind="stable")


def write_parquet(
    path: Path, columns: Mapping[str, Any] | pa.Table, sources: Sequence[Path] = ()
) -> None:
    """Write `columns` atomically, with permissions no wider than those of `sources`."""
    with write_atomically(path, sources) as temporary_path:
        pq.write_table(pa.table(columns), temporary_path)
