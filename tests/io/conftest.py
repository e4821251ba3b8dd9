import numpy as np
import pandas as pd
import pytest

from recbole_fair.config.layers import resolve_command_options
from recbole_fair.io.export_reader import read_exports

SHARED = ("encoding", "missing_values", "sensitive_attributes", "attribute_bins", "max_groups")


@pytest.fixture
def people():
    return pd.DataFrame({"user_id": range(1, 41), "gender": ["F", "M"] * 20})


@pytest.fixture
def pairs():
    """Five items for each of `people`, none twice."""
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.permutation(30)[:5] for _ in range(40)])
    return pd.DataFrame({"user_id": np.repeat(np.arange(1, 41), 5), "item_id": items + 100})


@pytest.fixture
def read(people):
    """`read_exports` with the default settings, for `people` unless other users are given."""
    defaults = resolve_command_options(
        "tables", [*SHARED, "max_rows"], {"sensitive_attributes": "gender"}
    )

    def call(options=None, **sources):
        return read_exports({"users": people} | sources, defaults | (options or {}))

    return call
