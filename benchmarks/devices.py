"""Every method's figures on a GPU, beside the CPU's:
python benchmarks/devices.py [--dataset ml-1m --data_path DATA_PATH] [--only CASE ...] [--jobs N]

A GPU draws other random numbers, so its runs should differ from the CPU's as seeds do. Each run
is also measured again on the CPU, where the same weights should give the same accuracy.
"""

import argparse
import tempfile
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from fixes import ACCURACY, gap_of
from threadpoolctl import threadpool_limits

import recbole_fair
from recbole_fair.config.registry import METHODS

CASES = {
    **{method: {"model": method} for method in METHODS},
    "MACE, Mixup": {"model": "MACE", "fair_constraint": "mixup"},
    "MACE on DIN": {"model": "MACE", "base_model": "DIN"},
    **{
        f"{method}, ranking": {"model": method, "base_model": "LightGCN", "task": "ranking"}
        for method in ("MACE", "KernelFilter", "Rebalance")
    },
}


def measure(job: tuple[str, int, str], data: dict[str, Any]) -> dict[str, Any]:
    case, seed, device = job
    torch.set_num_threads(1)
    options = data | CASES[case] | {"seed": seed, "use_gpu": device == "GPU"}
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        folder = Path(scratch) / "run"
        result = recbole_fair.run(output_dir=folder, show_progress=False, **options)
        test, task = result["test"], result["task"]
        accuracy, gap = ACCURACY[task], gap_of(task)
        metrics = [accuracy.partition("@")[0]]
        again = recbole_fair.evaluate(folder, use_gpu=False, metrics=metrics)["test"]
    return {
        "case": case,
        "device": device,
        "accuracy": test[accuracy],
        "gap": test[f"{gap}/gender"],
        "gap floor": test[f"{gap}_floor/gender"],
        "probe": test["probe/gender"],
        "probe floor": test["probe_floor/gender"],
        "training seconds": result["seconds"]["train"],
        "change on the CPU": abs(again[accuracy] - test[accuracy]),
    }


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    by_case = runs.groupby(["case", "device"], sort=False)
    table = by_case.mean()
    table["change on the CPU"] = by_case["change on the CPU"].max()
    for figure in ("accuracy", "gap", "probe"):
        table.insert(table.columns.get_loc(figure) + 1, f"{figure} s.d.", by_case[figure].std())
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="ml-100k")
    parser.add_argument("--data_path", default="dataset_atomic")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--jobs", type=int, default=1, help="Runs at a time, each on one thread.")
    given = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU.")
    data = {"dataset": given.dataset, "data_path": given.data_path}
    data["sensitive_attributes"] = ["gender"]
    jobs = list(product(given.only, given.seeds, ("CPU", "GPU")))
    with get_context("spawn").Pool(given.jobs) as pool:
        runs = pd.DataFrame(pool.imap(partial(measure, data=data), jobs))
    print(torch.cuda.get_device_name())
    print(summary(runs).to_csv(float_format="%.4g"))
