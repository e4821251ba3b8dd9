"""`recommend`: each user's top-k unseen items from a stored run."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_fair.commands.load import load
from recbole_fair.report.tables import format_csv
from recbole_fair.storage.output_directory import write_output_file

if TYPE_CHECKING:
    import pandas as pd


def recommend(
    run: str | PathLike[str],
    user_ids: Any = None,
    k: int = 10,
    output_path: str | PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame | Path:
    """Return the table, or the path that it was written to. See `recbole_fair.recommend`."""
    if output_path is None:
        return load(run, **options).recommend(user_ids, k)
    path = Path(output_path).expanduser()
    with write_output_file(path) as temporary_path:
        trained_run = load(run, **options)
        table, dataset = trained_run.recommend(user_ids, k), trained_run.experiment.train_split
        if path.suffix.lower() == ".parquet":
            for column, id_map in {
                "user_id": dataset.user_map,
                "item_id": dataset.item_map,
            }.items():
                table[column] = id_map.decode(id_map.encode(table[column].array)).to_pandas()
            table.to_parquet(temporary_path, index=False)
        else:
            temporary_path.write_text(format_csv(table), encoding="utf-8", newline="")
    return path
