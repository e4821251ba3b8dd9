"""Whether the split that a RecBole checkpoint's options give is the one that it was trained on.

A checkpoint holds no rows. It does hold its validation score, which another split would not give.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from recbole.evaluator import metrics_dict

from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.evaluation.metrics import select_plugin_metrics
from recbole_fair.integrations.recbole.models.evaluation import Collected, Evaluation
from recbole_fair.integrations.recbole.models.model import RecBoleBackbone
from recbole_fair.integrations.recbole.settings.checkpoint import (
    SavedValidation,
    read_checkpoint_validation,
)

# RecBole's default. A score that was rounded more coarsely agrees with many splits.
_DECIMALS = 4
# These metrics are counts, so on small data two splits can easily agree on them.
_COUNTS = ("hit", "recall", "precision", "itemcoverage")
# The share of a score that 32-bit arithmetic can change: on a CPU, and between two devices.
_ROUNDING, _ROUNDING_ON_GPU = 1e-6, 1e-4
# In standard deviations.
_Z_THRESHOLD = 4.0
_MIXTURES, _PASSES_IF_IT_DRAWS = 30, 10


@dataclass(frozen=True)
class _Comparison:
    score: float
    # Whether sampling noise, ties or rounding can explain the distance to the recorded score.
    is_near: bool
    is_exact: bool = False


def load_verified_checkpoint(recbole_model: RecBoleBackbone, path: Path, data: FairDataset) -> None:
    """Loads the checkpoint, and refuses a split that is wrong or that nothing confirms."""
    recbole_model.load_recbole_checkpoint(path)
    if (doubt := _explain_unconfirmed_split(recbole_model, path, data)) is None:
        return
    if not data.settings.data_unchanged:
        raise InputError(
            f"The split that {path} was trained on cannot be confirmed: {doubt}. On another "
            f"split, its test rows may be training rows. If the files in {data.dataset_path} are "
            "just as they were, in the same order, and its script called init_seed just before "
            "create_dataset, add --data_unchanged=true."
        )
    data._add_notes(f"The checkpoint's split rests on data_unchanged, since {doubt}.")


def _explain_unconfirmed_split(
    recbole_model: RecBoleBackbone, path: Path, data: FairDataset
) -> str | None:
    """Why the split is not confirmed, or None if it is."""
    recorded = read_checkpoint_validation(path)
    metric = recorded.key.partition("@")[0]
    if (
        not math.isfinite(recorded.score)
        or metric not in metrics_dict
        or select_plugin_metrics([metric])
    ):
        recbole_model.reseed_as_recbole(after_split=False)
        return "it holds no validation score by one of RecBole's metrics"

    def compared_on(phase: str) -> _Comparison:
        split, mode = data.splits[phase], recorded.modes[phase]
        evaluation = Evaluation(recbole_model, split, mode, [metric], recorded.topk)
        return _compare_under_each_seeding(recbole_model, evaluation, recorded)

    # Some scripts give the trainer their test rows to validate on.
    phase = "valid" if len(data.splits["valid"]) else "test"
    comparison = compared_on(phase)
    if not comparison.is_near:
        if phase == "test" or not len(data.splits["test"]) or not compared_on("test").is_exact:
            raise InputError(_describe_mismatch(recbole_model, path, recorded, comparison.score))
        phase = "test"
    is_certain = comparison.is_exact and metric not in _COUNTS
    signs = [] if is_certain else list(_detect_changes(recbole_model, path, data))
    # A change to some of the rows can hide in the noise of a score. A count that agrees exactly may
    # still do so by chance, but it takes both signs to doubt it.
    if len(signs) > (1 if comparison.is_exact else 0):
        return f"another split could give its validation {recorded.key}, and {' and '.join(signs)}"
    if phase == "test":
        data._add_notes(
            "The checkpoint's epoch was chosen on its test rows, so its test metrics are "
            "optimistic."
        )
    return None


def _detect_changes(recbole_model: RecBoleBackbone, path: Path, data: FairDataset) -> Iterator[str]:
    files = Path(data.dataset_path).glob(f"{data.settings.dataset}.*")
    if any(file.stat().st_mtime > path.stat().st_mtime for file in files):
        yield "the data was written after it"
    is_random = data.settings.eval_args["order"] == "RO" and not data.benchmark_filename_list
    if is_random and not _fits_training_rows(recbole_model, data):
        yield "it scores its training rows like any others"


def _compare_under_each_seeding(
    recbole_model: RecBoleBackbone, evaluation: Evaluation, recorded: SavedValidation
) -> _Comparison:
    """Tries each way of seeding, since some models draw random state that they do not save."""
    if (
        not evaluation.is_sampled
        and (comparison := _compare_exactly(evaluation, recorded)).is_exact
    ):
        return comparison
    for after_split in (False, True):
        has_drawn = recbole_model.reseed_as_recbole(after_split)
        comparison = _compare_approximately(recbole_model, evaluation, recorded)
        if has_drawn and comparison.is_near and not evaluation.is_sampled:
            comparison = _compare_exactly(evaluation, recorded)
        if comparison.is_near or not has_drawn:
            break
    return comparison


def _compare_exactly(evaluation: Evaluation, recorded: SavedValidation) -> _Comparison:
    score = evaluation.figures()[recorded.key]
    agrees = abs(score - recorded.score) <= _get_rounding_tolerance(recorded)
    is_telling = recorded.decimals >= _DECIMALS and recorded.score not in (0, 1)
    return _Comparison(score, is_near=True, is_exact=agrees and is_telling)


def _compare_approximately(
    recbole_model: RecBoleBackbone, evaluation: Evaluation, recorded: SavedValidation
) -> _Comparison:
    """An approximate comparison, from passes that use other random numbers and break near ties in
    opposite ways."""
    nudge = _ROUNDING_ON_GPU if recorded.on_gpu or recbole_model.device.type != "cpu" else _ROUNDING
    passes: list[Collected] = []
    while len(passes) < (_PASSES_IF_IT_DRAWS if recbole_model.draws else 2):
        recbole_model.draw_number = number = len(passes)
        passes.append(evaluation.collect(number, nudge if number % 2 else -nudge))
    recbole_model.draw_number, standard_error = 0, 0.0
    scores = [evaluation.figures(metrics)[recorded.key] for metrics in passes]
    if recbole_model.draws:
        standard_error = np.std(scores, ddof=1).item()
    elif evaluation.is_sampled:
        # Each user's items are sampled on their own, so two passes give many. Such a mixture has
        # half the variance of a new pass, whose distance from the mean of the two has 1.5 times it.
        generator = torch.Generator().manual_seed(0)
        mixed = [
            evaluation.figures(_mix_passes(passes[0], passes[1], generator))
            for _ in range(_MIXTURES)
        ]
        standard_error = math.sqrt(3 * np.var([metrics[recorded.key] for metrics in mixed], ddof=1))
    slack = _get_rounding_tolerance(recorded) + _Z_THRESHOLD * standard_error
    # Each further process of a distributed run may have counted one user twice.
    slack += (recorded.processes - 1) / len(evaluation.rows.users.unique())
    is_near = min(scores) - slack <= recorded.score <= max(scores) + slack
    return _Comparison(np.mean(scores).item(), is_near)


def _mix_passes(first: Collected, second: Collected, generator: torch.Generator) -> Collected:
    """Each list, or each score, is taken from either pass."""
    names = [name for name, value in first.items() if torch.is_tensor(value)]
    taken = torch.rand(len(first[names[0]]), generator=generator) < 0.5
    return first | {name: first[name].index_put((taken,), second[name][taken]) for name in names}


def _get_rounding_tolerance(recorded: SavedValidation) -> float:
    return 0.5 * 10.0**-recorded.decimals + _ROUNDING * max(1.0, abs(recorded.score))


@torch.no_grad()
def _fits_training_rows(recbole_model: RecBoleBackbone, data: FairDataset) -> bool:
    """Whether the model fits its training rows differently from its held-out rows. Under a random
    split that it was not trained on, it does not."""
    means = []
    for phases in (["train"], ["valid", "test"]):
        sums = torch.zeros(2, data.user_num, dtype=torch.float64)
        for rows in (data.splits[phase].rows() for phase in phases if len(data.splits[phase])):
            fits = recbole_model.scores(rows).cpu() * (2 * rows.labels - 1)
            sums.index_add_(1, rows.users, torch.stack([fits, torch.ones_like(fits)]).double())
        means.append(sums[0] / sums[1])
    gaps = means[0] - means[1]
    gaps = gaps[gaps.isfinite()]
    return bool(gaps.sum().abs() > _Z_THRESHOLD * gaps.norm())


def _describe_mismatch(
    recbole_model: RecBoleBackbone, path: Path, recorded: SavedValidation, score: float
) -> str:
    message = (
        f"{path} recorded a validation {recorded.key} of {recorded.score:.4f}, and on the split "
        f"that its options give it has {score:.4f}. So that is not the split it was trained on, "
        "and its test rows may be training rows. Give the very files that it was trained on, with "
        "their rows in the same order. If its script did not call init_seed just before "
        "create_dataset, the split is lost: train it again."
    )
    if recbole_model.drawn and recorded.on_gpu != (recbole_model.device.type == "cuda"):
        message += (
            f" {recbole_model.name} also draws random numbers that it does not save, so it "
            "may need the kind of device that it was trained on: "
            f"--use_gpu={str(recorded.on_gpu).lower()}."
        )
    return message
