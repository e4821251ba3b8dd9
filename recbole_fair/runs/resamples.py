"""resamples.parquet: what a later report needs to test its changes against this one."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recbole_fair.errors import InputError
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.result import Result
from recbole_fair.measure.tracks import Track, Tracks
from recbole_fair.runs.tables import write_parquet
from recbole_fair.storage.run_files import read_result

RESAMPLES = "resamples.parquet"


def write_tracks(directory: Path, tracks: Tracks, sources: Sequence[Path] = ()) -> None:
    columns = {
        "figure": pa.array(map(str, tracks), pa.string()),
        "value": pa.array([track.value for track in tracks.values()], pa.float64()),
        "users": pa.array([track.n_users for track in tracks.values()], pa.int64()),
        "errors": pa.array([track.errors for track in tracks.values()], pa.list_(pa.float64())),
    }
    write_parquet(directory / RESAMPLES, columns, sources)


def read_previous(directory: Path) -> Result:
    """Return the result in `directory`, with its replicates if it stored them."""
    result = Result.from_json(read_result(directory))
    if (directory / RESAMPLES).is_file():
        result.test.tracks = _read_tracks(directory / RESAMPLES, result.attributes)
    return result


def _read_tracks(path: Path, attributes: Collection[str]) -> Tracks:
    try:
        return {
            MetricKey.parse(row["figure"], attributes)[0]: Track(
                row["value"], np.array(row["errors"], float), row["users"]
            )
            for row in pq.read_table(path).to_pylist()
        }
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it.") from error
