"""The GPU path, on a stand-in that shows misplaced tensors and waits, but not CUDA's kernels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import BASE_MODELS, brief, config, figures

import recbole_fair
from recbole_fair import InputError
from recbole_fair.config.registry import METHODS

CASES = {
    **{method: {"model": method} for method in METHODS},
    **{f"MACE-{b}": {"model": "MACE", "base_model": b} for b in BASE_MODELS if b != "DMF"},
    "mixup": {"model": "MACE", "fair_constraint": "mixup", "attribute_input": True},
    "learned": {"model": "FairGo", "base_model": "PMF", "graph_aggregation": "learned"},
    "lists": {"model": "KernelFilter", "base_model": "PMF", "task": "ranking"},
    "value": {"model": "FOCF", "fair_objective": "value"},
    "sampled": {"model": "DIN", "task": "ranking"},
    "probed": {"model": "PMF", "metrics": ["Neighbourhood_Probe", "List_Probe"]},
    # Adam turns rounding into whole steps of a bias that batch normalisation cancels.
    "MACE-DIN": {
        "model": "MACE",
        "base_model": "DIN",
        "batch_norm": False,
        "attention_hidden_size": [8, 4],
    },
    # A batch this large is encoded in parts, whose sizes are not counted beforehand.
    "waits": {"model": "DMF", "batches_per_epoch": 2},
}
# One case for each way of measuring a point. The others fix a weight, which is far cheaper.
SEARCHING = {"MACE", "KernelFilter", "Rebalance"}


def options_of(case):
    few = {"dataset": "tiny", "epochs": 1, "batches_per_epoch": 8, "show_progress": False}
    options = brief(CASES[case], count=2) | few | CASES[case]
    if case not in SEARCHING and options["model"] in METHODS.keys() - {"LEACE"}:
        options |= {"fair_weight": 1}
    return options


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gpu")
    script = Path(__file__).with_name("on_pretend_gpu.py")
    cases = json.dumps({case: options_of(case) for case in CASES})
    subprocess.run([sys.executable, script, cases], cwd=directory, check=True)
    return directory


@pytest.mark.parametrize("case", CASES)
def test_no_step_waits_and_the_run_opens_on_a_cpu(runs, case):
    waits = json.loads((runs / f"{case}.waits").read_text())
    assert bool(waits) == (case == "waits"), set(waits)
    there, here = pd.read_parquet(runs / f"{case}.parquet"), recbole_fair.recommend(runs / case)
    pd.testing.assert_series_equal(here["score"], there["score"], atol=1e-5)


@pytest.mark.parametrize("case", ["MACE", "MACE-DIN", "KernelFilter", "value"])
def test_the_forms_that_need_no_wait_train_to_the_cpus_metrics(runs, case):
    there = json.loads((runs / case / "result.json").read_text())["test"]
    # On so few rows, one pair that changes places moves a group's AUC by more than this.
    here = figures(**options_of(case))
    kept = [key for key in here if not key.startswith(("auc/", "auc_gap"))]
    assert [here[key] for key in kept] == pytest.approx([there[key] for key in kept], abs=2e-3)


def test_gpu_id_counts_among_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert config(gpu_id=1)["device"] == torch.device("cuda", 1)
    assert config(use_gpu=False)["device"] == torch.device("cpu")
    with pytest.raises(InputError, match="only GPUs 0 to 1"):
        config(gpu_id=3)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,5"
