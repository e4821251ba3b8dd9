from pathlib import Path

import pytest
from support import config

import recbole_fair
from recbole_fair import InputError
from recbole_fair.runs.experiment import Experiment


@pytest.mark.parametrize(
    ("key", "size", "options"),
    [
        ("max_rows", 1800, {}),
        ("max_users", 120, {}),
        ("max_items", 40, {}),
        ("max_ranked_pairs", 120 * 40, {"model": "PMF", "task": "ranking"}),
        ("max_ranked_pairs", 120 * 40 * 100, {"model": "DIN", "task": "ranking"}),
    ],
)
def test_data_just_past_a_limit_is_refused_before_training(key, size, options):
    Experiment(config(**options, **{key: size}))
    with pytest.raises(InputError, match=key):
        recbole_fair.run(**{"model": "DMF", "dataset": "tiny", key: size - 1} | options)
    assert not any(Path("runs").iterdir())


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet", None])
def test_a_table_past_the_limit_is_refused(tables, name):
    rows, users = (table.rename(columns=lambda name: name.split(":")[0]) for table in tables)
    if name:
        (rows.to_parquet if name.endswith("parquet") else rows.to_csv)(name, index=False)
    with pytest.raises(InputError, match="more than 1,799 rows"):
        recbole_fair.import_data("own", name or rows, users, max_rows=1799)
    with pytest.raises(InputError, match="more than 1,799 rows"):
        recbole_fair.audit(users, "gender", scores=name or rows, max_rows=1799)
    assert recbole_fair.import_data("own", name or rows, users, max_rows=1800)["folder"].is_dir()
