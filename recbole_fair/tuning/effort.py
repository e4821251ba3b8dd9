"""What a row of a comparison had: the weights that it started from, and its number of trainings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recbole_fair.config.registry import load_method_class
from recbole_fair.report.comparison import Effort
from recbole_fair.report.history import read_history
from recbole_fair.storage.run_files import read_config, read_result
from recbole_fair.tuning.sweep_objective import Trial


def count_trainings(
    settings: Mapping[str, Any],
    history: Sequence[Mapping[str, Any]],
    strength: Mapping[str, Any] | None,
) -> int:
    """Return the number of models that one run trained or fitted.

    Args:
        settings: The run's options.
        history: The rows of its history.csv.
        strength: The record of its search under `fair_weight=auto`, if any.
    """
    trains_base = not settings.get("pretrained_run")
    if settings["model"] == settings["base_model"]:
        return int(trains_base)
    # A trained method also has interpolated points, which have no epochs.
    points = [row for row in history if row.get("fair_weight", 0) > 0]
    points = points or (strength["points"] if strength else [])
    weights = {point["fair_weight"] for point in points} - {0}
    return (trains_base and settings["keep_base_model"]) + (len(weights) if strength else 1)


def measure_effort(directory: Path, trials: Sequence[Trial]) -> Effort:
    """Return the effort of the run in `directory`, and of the `trials` that chose its options."""
    stored = read_config(directory)
    history = read_history(directory).to_dict("records")
    # Releases up to 0.7.0 did not record a trial's trainings.
    counts = [trial.get("training_count") for trial in trials]
    counts.append(count_trainings(stored, history, read_result(directory).get("strength")))
    training_count = None if None in counts else sum(filter(None, counts))
    return Effort(_describe_start(stored), len(trials), training_count)


def _describe_start(stored: Mapping[str, Any]) -> str:
    base_model, is_pretrained = stored["base_model"], bool(stored.get("pretrained_run"))
    if stored["model"] == base_model:
        return "pretrained_run" if is_pretrained else "random weights"
    is_warm = stored.get("warm_start", stored["keep_base_model"])
    if load_method_class(stored["model"]).changes_backbone and not is_warm:
        return "random weights"
    return f"the {base_model} row" if is_pretrained else f"its own {base_model}"
