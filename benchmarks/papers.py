"""Do MACE's and FairGo's mechanisms work? `python benchmarks/papers.py DATA WORK [options]`.

DATA and WORK are those of `fixes.py`, whose base models are shared. WORK keeps each run, so a
second call goes on where the first stopped.
"""

import argparse
import logging
import re
from pathlib import Path
from typing import Any

import pandas as pd
from fixes import ACCURACY, REAL, Case, prepare, train_base_model

import recbole_fair

GATES_ONLY = {"config_files": "ablation/gates_only"}
MACE_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "MACE": ("MACE", {}),
    "GapReg": ("GapReg", {}),
    "gates_only": ("MACE", GATES_ONLY),
    "gates_only+random_iv": ("MACE", GATES_ONLY | {"train_exogenous": False}),
    "gates_only+no_club": ("MACE", {"config_files": ["ablation/gates_only", "ablation/no_club"]}),
}
PROBES = {"metrics": ["probe", "neighbourhood_probe"]}
# By data set, task and attribute: each variant's model and options.
EXPERIMENTS: dict[tuple[str, str, str], dict[str, tuple[str, dict[str, Any]]]] = {
    ("ml-1m", "click", "occupation"): {
        "MACE": ("MACE", {"metrics": ["usual"]}),
        "GapReg": ("GapReg", {"metrics": ["delta_dp", "cgf_dp"]}),
    },
    ("ml-1m", "click", "gender"): MACE_VARIANTS,
    ("ml-1m", "ranking", "gender"): MACE_VARIANTS | {"FairGo": ("FairGo", PROBES)},
    ("ml-1m", "rating", "gender"): {"FairGo": ("FairGo", PROBES)},
    ("lfm2b", "ranking", "gender"): {name: MACE_VARIANTS[name] for name in ("MACE", "GapReg")},
}


def compute_removed_share(result: dict[str, Any], figure: str, attribute: str) -> float | None:
    """Return the share of the figure's disparity that is gone, among any hidden users."""
    before, after = result["before"], result["test"]
    stem = f"{figure}_hidden" if f"{figure}_hidden/{attribute}" in after else figure
    if f"{stem}/{attribute}" not in after:
        return None
    then, now = (
        one[f"{stem}/{attribute}"] - one[f"{stem}_floor/{attribute}"] for one in (before, after)
    )
    return 1 - now / then


def summarise_run(result: dict[str, Any], attribute: str) -> dict[str, Any]:
    (outcome,), accuracy = result["outcomes"], ACCURACY[result["task"]]
    gap = "dp@10" if result["task"] == "ranking" else "delta_dp"
    return {
        "status": outcome["status"],
        "removed": outcome["removed"]["value"],
        "widest gap removed": compute_removed_share(result, gap, attribute),
        "neighbourhood removed": compute_removed_share(result, "neighbourhood_probe", attribute),
        "accuracy": result["test"][accuracy],
        "accuracy lost": outcome["accuracy_loss"],
        "CGF-DP": result["test"].get(f"cgf_dp/{attribute}"),
        "standardised": result["test"].get(f"cgf_dp_std/{attribute}"),
        **result["diagnostics"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    parser.add_argument("--only", default="", help="a pattern for DATASET-TASK-ATTRIBUTE-VARIANT")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    work, rows = options.work.absolute(), []
    for seed in options.seeds:
        for (dataset, task, attribute), variants in EXPERIMENTS.items():
            for variant, (model, settings) in variants.items():
                name = f"{dataset}-{task}-{attribute}-{variant}"
                if not re.search(options.only, name):
                    continue
                prepare(dataset, options.data, work / "atomic")
                base = train_base_model(Case(dataset, task, REAL[dataset][2], (), seed, work))
                result = recbole_fair.run(
                    model,
                    pretrained_run=base["output_dir"],
                    sensitive_attributes=[attribute],
                    output_dir=work / "papers" / f"{name}-{seed}",
                    resume=True,
                    show_progress=False,
                    **{"metrics": ["dp" if task == "ranking" else "delta_dp"]} | settings,
                )
                rows.append({"run": name, "seed": seed} | summarise_run(result, attribute))
    table = pd.DataFrame(rows)
    print(table.to_markdown(index=False, floatfmt=".4f"))
    means = table.drop(columns=["seed", "status"]).set_index("run").astype(float)
    print(means.groupby("run", sort=False).mean().to_markdown(floatfmt=".4f"))


if __name__ == "__main__":
    main()
