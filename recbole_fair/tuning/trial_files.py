"""The files of a sweep's trials."""

import json
from pathlib import Path

from recbole_fair.tuning.sweep_objective import Trial


def read_trials(directory: Path) -> list[Trial]:
    """Return the completed trials of the sweep in `directory`.

    Resuming needs only these files, and none of Tune's pickles.
    """
    return [json.loads(path.read_bytes()) for path in sorted(directory.glob("trials/*.json"))]


def get_trial_directory(directory: Path, number: int) -> Path:
    """Return the run directory of trial `number` of the sweep in `directory`."""
    return directory / "trials" / f"{number:04}"
