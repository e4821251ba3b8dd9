"""What one filter or penalty step costs, by batch size: `python benchmarks/steps.py DATA_PATH`."""

import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from recbole_fair.data.rows import Rows
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.methods.base import Recommender
from recbole_fair.runs.experiment import Experiment

SIZES = 4096, 32768
Stepper = Callable[[Rows], Callable[[], object]]


def filter_step(model: Recommender) -> Stepper:
    """The discriminators' steps and the filter's, with their optimisers."""
    fix = model.fitter
    fix.start()
    fix.run_epoch(0)
    return lambda rows: lambda: [optimiser.take(rows[:], 1.0) for optimiser in fix._optimisers]


def penalty_step(model: Recommender) -> Stepper:
    """All that MACE adds to its base model's step, forward and backward."""

    def on(rows: Rows) -> Callable[[], object]:
        with torch.no_grad():
            encoded = model.backbone.encode(rows)
        encoded.users.requires_grad_()

        def step() -> None:
            users, items = model.transform(encoded.users, encoded.items, encoded.owners)
            rebuilt = replace(encoded, users=users, items=items)
            penalty = model.fair_losses(rows[:], rebuilt, rebuilt.scored(model.scorer))
            (penalty["fairness"] + model._information(encoded.users, encoded.owners)).backward()

        return step

    return on


def base_step(model: Recommender) -> Stepper:
    """For comparison: DMF reads the whole matrix, so its own step does grow with the data."""

    def step(rows: Rows) -> None:
        model.backbone.encode(rows[:]).scored(model.scorer).sum().backward()

    return lambda rows: partial(step, rows)


if __name__ == "__main__":
    for method, base, steps in [
        ("FairGo", "PMF", [filter_step]),
        ("MACE", "DMF", [penalty_step, base_step]),
    ]:
        experiment = Experiment(
            FairConfig(method, "lastfm-360k", base_model=base, data_path=sys.argv[1])
        )
        every_row = experiment.train_split.rows()
        for step in steps:
            on = step(experiment.model.train())
            batches = [every_row[torch.randint(len(every_row), (size,))] for size in SIZES]
            best = [min(timeit.repeat(on(rows), number=1, repeat=7)) for rows in batches]
            costs = [f"{1e3 * s:.0f} ms for {n:,} rows" for s, n in zip(best, SIZES, strict=True)]
            print(f"  {method} {step.__name__}: {', '.join(costs)}")
