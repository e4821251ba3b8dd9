"""What `rerank` removes and costs: python benchmarks/rerank.py DIRECTORY [DIRECTORY ...]

A directory holds candidates, users, items, interactions and test_interactions, as Parquet files.
The directories are replicates, the first with --seed and each later one with the next seed. The
script prints their means.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import recbole_fair

TAIL = {"item_attributes": ["tier"], "min_exposure": {"tier": {"tail": 0.1}}}
DECADES = {"item_attributes": ["decade"], "exposure_target": "equal"}


def list_cases(items: pd.DataFrame) -> Iterator[tuple[str, dict[str, Any]]]:
    gender = {"sensitive_attributes": ["gender"]}
    yield "gender", gender
    yield "gender, known groups", gender | {"use_known_groups": True}
    if "tier" in items:
        yield "tail", TAIL
        yield "tail and gender", TAIL | gender
    if "decade" in items:
        yield "decades", DECADES
        for share in (0.1, 0.25, 0.45, 0.65, 0.8, 0.94):
            yield f"decades, {share}", DECADES | {"fair_weight": share}


def measure_case(directory: Path, options: dict[str, Any], seed: int) -> dict[str, float]:
    names = ["candidates", "interactions", "test_interactions"]
    names += ["users"] * ("sensitive_attributes" in options) + ["items"] * (
        "item_attributes" in options
    )
    tables = {name: directory / f"{name}.parquet" for name in names}
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory, "out")
        result = recbole_fair.rerank(**tables, **options, seed=seed, output_dir=output_directory)
        before, after = result["before"], result["test"]
        values = {"NDCG@10 kept": after["ndcg@10"] / before["ndcg@10"]}
        if "users" in tables:
            # Measured separately, since a cutoff in topk is also optimized.
            common = {
                "users": output_directory / "users.parquet",
                "sensitive_attributes": ["gender"],
                "topk": [3, 10],
            }
            audits = [
                recbole_fair.audit(**common, **source, output_dir=Path(temporary_directory, name))[
                    "test"
                ]
                for name, source in (
                    ("before", {"candidates": tables["candidates"]}),
                    ("after", {"recommendations": output_directory / "lists.parquet"}),
                )
            ]
            for k in (10, 3):
                disparity_before, disparity_after = (
                    metrics[f"dp@{k}_hidden/gender"] - metrics[f"dp@{k}_hidden_floor/gender"]
                    for metrics in audits
                )
                values[f"DP@{k} removed"] = 1 - disparity_after / disparity_before
    metric_keys = {
        "tail, hidden users": "weighted_exposure@10_hidden/tier/tail",
        "Gini": "exposure_gini@10/decade",
    }
    values |= {name: after[key] for name, key in metric_keys.items() if key in after}
    return values | {"seconds": result["seconds"]["rerank"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--only", default="", help="Runs the cases whose names start with this.")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    for case, options in list_cases(pd.read_parquet(arguments.directories[0] / "items.parquet")):
        if case.startswith(arguments.only):
            runs = [
                measure_case(directory, options, arguments.seed + n)
                for n, directory in enumerate(arguments.directories)
            ]
            means = (f"{name} {np.mean([run[name] for run in runs]):.3f}" for name in runs[0])
            print(f"{case}: {', '.join(means)}", flush=True)
