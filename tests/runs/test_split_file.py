"""A run stores its split, and loading it does not depend on drawing that again."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from planted import write

import recbole_fair
from recbole_fair import InputError

OPTIONS = {"dataset": "own", "data_path": ".", "sensitive_attributes": ["gender"], "epochs": 1}
OPTIONS |= {"hidden_attribute_ratio": 0.3, "metrics": ["AUC", "Delta_DP"], "show_progress": False}


@pytest.fixture
def result(tables):
    write(".", "own", *tables)
    return recbole_fair.run("PMF", output_dir="out", **OPTIONS)


def test_a_run_is_loaded_and_resumed_with_its_stored_split(result, monkeypatch):
    monkeypatch.setattr(
        "recbole_fair.datasets.dataset.split_rows", Mock(side_effect=AssertionError)
    )
    monkeypatch.setattr(
        "recbole_fair.datasets.dataset.draw_hidden_users",
        lambda count, *_: np.arange(count) % 2 == 0,
    )
    assert "delta_dp_hidden/gender" in result["test"]
    assert recbole_fair.evaluate("out")["test"] == result["test"]
    Path("out/result.json").unlink()
    assert recbole_fair.run(output_dir="out", resume=True)["test"] == result["test"]


def test_removed_rows_and_a_damaged_split_are_detected(result, tables):
    write("fewer", "own", tables[0][:-1], tables[1])
    with pytest.raises(InputError, match="has changed"):
        recbole_fair.load("out", data_path="fewer")
    Path("out/split.npz").write_bytes(Path("out/split.npz").read_bytes()[:-50])
    with pytest.raises(InputError, match=r"split\.npz is damaged"):
        recbole_fair.load("out")
