"""Sweeps and comparisons that earlier releases wrote."""

import json
import shutil
from pathlib import Path

import pytest
from support import STORED

import recbole_fair
from recbole_fair import InputError
from recbole_fair.config.layers import resolve
from recbole_fair.storage.run_files import RUNTIME_OPTIONS, read_config
from recbole_fair.tuning.plans import StoredPlan

LOOKS_AT_FIGURES = True
FORMAT_1 = STORED / "format_1"
# The rest of these folders' settings were defaults.
CHOSEN = ("model", "base_model", "dataset", "task", "seed", "epochs", "embedding_size", "metrics")


@pytest.mark.parametrize("name", ["sweep", "comparison"])
def test_their_charts_are_drawn(name):
    assert len(recbole_fair.save_figures(FORMAT_1 / name, "svg", "figures")) >= 2


@pytest.mark.parametrize("name", ["comparison/runs/GapReg-PMF-seed1", "comparison/runs/PMF-seed1"])
def test_a_plan_of_format_1_means_what_its_runs_stored(name):
    stored = read_config(FORMAT_1 / name)
    given = {key: stored[key] for key in CHOSEN} | {"shift_draws": 3}
    planned = resolve(StoredPlan({}, 1).add_defaults(given))
    differing = {key for key in stored.keys() - RUNTIME_OPTIONS if planned[key] != stored[key]}
    assert differing == {"threshold"}
    assert planned != resolve(given)


def test_a_finished_comparison_gives_its_metrics_again_and_takes_no_newer_model():
    shutil.copytree(FORMAT_1 / "comparison", "out")
    before = json.loads(Path("out/comparison.json").read_text())
    options = {"config_file_list": "out/compare.yaml", "output_dir": "out"}
    for _ in range(2):
        found = recbole_fair.compare(**options)
        for row, old in zip(found["rows"], before["rows"], strict=True):
            assert all(row["figures"][k]["mean"] == c["mean"] for k, c in old["figures"].items())
    with pytest.raises(InputError, match="had no Rebalance"):
        recbole_fair.compare(["PMF", "Rebalance"], **options)


@pytest.mark.parametrize(
    ("version", "loss", "steps"), [(1, "bpr", 0), (2, "bpr", 0), (3, "squared", 2)]
)
def test_a_plan_keeps_the_loss_and_the_club_of_its_format(version, loss, steps):
    planned = resolve(StoredPlan({}, version).add_defaults({"model": "FairMI", "dataset": "tiny"}))
    assert (planned["ranking_loss"], planned["club_steps"]) == (loss, steps)
    assert planned["epochs"] == (20 if loss == "bpr" else 12)
