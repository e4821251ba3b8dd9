"""A configuration, its data and its model, together."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import pandas as pd

from recbole_fair.config.settings import Settings
from recbole_fair.config.stored import CHECKPOINT
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.checks.model import (
    add_pooled_metrics,
    check_checkpoint_split,
    describe_recbole_model,
)
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.integrations.recbole.data.dataset import open_dataset
from recbole_fair.io.provenance import start_provenance
from recbole_fair.measure.catalogue import check_metrics
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.exposure_targets import read_stated_targets
from recbole_fair.measure.figures import MetricValues
from recbole_fair.measure.result import Details, Result
from recbole_fair.report.result_builder import build_result, compare_with_base, format_run_title
from recbole_fair.report.weight_search import build_search_notes
from recbole_fair.runs.exports import write_exports
from recbole_fair.runs.resamples import write_tracks
from recbole_fair.scoring.of_model import assess_models
from recbole_fair.scoring.of_split import catalogue_of
from recbole_fair.scoring.snapshot import Snapshot
from recbole_fair.storage.atomic import write_text
from recbole_fair.storage.checkpoint import Progress
from recbole_fair.storage.splits import SPLIT, SplitIndices, write_split
from recbole_fair.training.selection import Selection
from recbole_fair.training.trainer import FairTrainer

_LIBRARIES = ("recbole_fair", "recbole", "torch", "numpy", "pandas", "scikit-learn")

# By the phase whose rows an imported model learnt from, and whether their part was taken off.
_ON_LEARNT_ROWS = {
    (
        "test",
        True,
    ): (
        "The test rows were drawn from those that your model learnt from. Their part in its "
        "vectors was estimated and taken off, so the accuracy metrics are estimates. For exact "
        "ones, pass rows that it never saw as --test_interactions."
    ),
    (
        "test",
        False,
    ): (
        "The test rows were drawn from your interactions. If your model learnt from them, the "
        "accuracy metrics are optimistic. Pass rows that it never saw as --test_interactions."
    ),
    (
        "valid",
        False,
    ): (
        "fair_weight was chosen on rows drawn from your interactions. If your model learnt from "
        "them, the true loss may exceed the accuracy budget. Pass rows that it never saw as "
        "--valid_interactions."
    ),
}


class Experiment:
    """A model with its data and trainer.

    Args:
        config: The run's options.
        prepared: A split of a data set that is already built, to use instead of reading the data.
        stored_split: The split of a stored run, to use instead of drawing it.
    """

    def __init__(
        self,
        config: FairConfig,
        prepared: FairDataset | None = None,
        stored_split: SplitIndices | None = None,
    ) -> None:
        self.config, self.settings = config, config.settings
        self.seconds: dict[str, float] = {}
        # The checkpoint of a stored run that is evaluated again.
        self.checkpoint_path: Path | None = None
        # Refuses a mistyped metric before the data is read.
        check_metrics(self.settings.metrics, self.settings.task)
        Selection(self.settings)
        with self.time_stage("data"):
            if prepared is None:
                dataset = open_dataset(config)
                if stored_split:
                    dataset.restore_split(stored_split)
                splits = dataset.build()
            else:
                splits = prepared.rebound(config)
            self.train_split, self.valid_split, test = splits
            self.test_split = test if len(test) else _use_as_test_split(self.valid_split)
        # Refuses a mistyped group before the model is trained.
        read_stated_targets(catalogue_of(self.test_split), self.settings)
        with self.time_stage("setup"):
            self.model = config.model_class(config, self.train_split)
            self.trainer = FairTrainer(config, self.model)

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start_time

    def train(
        self, directory: Path, on_epoch: Callable[[Experiment, Progress], None] | None = None
    ) -> None:
        """Train in `directory`, from its checkpoint if any. Call `on_epoch` after each epoch."""

        def save_progress(progress: Progress) -> None:
            table = pd.DataFrame(progress.history).to_csv(index=False, lineterminator="\n")
            write_text(directory / "history.csv", table)
            # Written with the first epoch, so that an earlier interruption leaves no file.
            if self.train_split.split_indices and not (directory / SPLIT).exists():
                write_split(directory, self.train_split.split_indices)
            if on_epoch:
                on_epoch(self, progress)

        self.train_split.require_attributes()
        self.trainer.saved_model_file = str(directory / CHECKPOINT)
        self.trainer.on_progress = save_progress
        if (directory / CHECKPOINT).exists():
            self.trainer.resume_checkpoint(directory / CHECKPOINT)
        else:
            check_checkpoint_split(self.model, self.valid_split)
        with self.time_stage("train"):
            shows = self.settings.show_progress
            self.trainer.fit(self.train_split, self.valid_split, show_progress=shows)
        save_progress(self.trainer.progress)

    def take_pretrained(self) -> None:
        """Loads the base model of a plain run, and writes nothing."""
        check_checkpoint_split(self.model, self.valid_split)
        self.trainer.fit(self.train_split, self.valid_split, saved=False)

    def regroup(self, settings: Settings) -> None:
        """Measure the test split by the groups that `settings` define, from now on."""
        if not settings.sensitive_attributes:
            raise InputError("Name the attributes to measure: --sensitive_attributes=[NAME].")
        self.test_split = self.test_split.regroup(settings)

    def validate(self) -> dict[str, float]:
        return self.trainer.final_figures or self.trainer.validation_figures(self.valid_split)

    def result(self, directory: Path | None = None) -> dict[str, Any]:
        """Return `measure(directory)` as the contents of result.json."""
        return self.measure(directory).to_json()

    def measure(self, directory: Path | None = None) -> Result:
        """Evaluate the model, and write its tables to `directory` if there is one."""
        self.train_split.require_attributes()
        model, moment = self.model, "test" if len(self.train_split.splits["test"]) else "valid"
        snapshot, provenance = Snapshot(model, moment), start_provenance(self._list_inputs())
        with self.time_stage("evaluate"):
            valid = MetricValues.from_flat(self.validate(), self.train_split.attributes)
            aims = model.aim if model.is_method else None, model.aimed_items
            snapshots, base_model = [snapshot], model.plain()
            if base_model is not None and snapshot.model is model:
                snapshots.append(Snapshot(base_model, moment))
            assessments = assess_models(snapshots, self.test_split, *aims)
            test, before = assessments[0], None if base_model is None else assessments[-1]
            add_pooled_metrics(model, self.test_split, test.found.figures)
            for sentence in self.train_split.notes:
                test.found.note(sentence)
        if directory:
            with self.time_stage("export"):
                write_exports(directory, test, snapshot, self.test_split)
                write_tracks(directory, test.found.tracks, self.test_split.private_files)
        result = build_result(format_run_title(self.settings), test, self.settings.metrics)
        if before:
            strength, small_group_size = (
                self.trainer.progress.strength,
                self.settings.small_group_size,
            )
            result = compare_with_base(
                result,
                test,
                before,
                strength,
                small_group_size,
                self.test_split.untrained_attributes,
            )
        diagnostics = {} if model.is_off else model.measure_diagnostics()
        findings = [*result.findings, *self._describe_run(), *model.describe_method(diagnostics)]
        details = self._collect_details(test.evidence)
        details["diagnostics"] = diagnostics
        details["provenance"] = provenance.result()
        return replace(result, valid=valid, findings=findings, details=details)

    def _list_inputs(self) -> dict[str, Path]:
        """Return the data set's files by file name, and the checkpoint that was loaded, if any."""
        data, checkpoint_path = self.train_split, self.checkpoint_path
        paths = sorted(Path(data.dataset_path).glob(f"{data.dataset_name}.*"))
        inputs = {path.name: path for path in paths}
        if checkpoint_path is None and self.settings.pretrained_run:
            path = Path(self.settings.pretrained_run).expanduser()
            checkpoint_path = path / CHECKPOINT if path.is_dir() else path
        inputs |= {"checkpoint": checkpoint_path} if checkpoint_path else {}
        return {name: path for name, path in inputs.items() if path.is_file()}

    def _describe_run(self) -> Iterator[str]:
        data, strength = self.train_split, self.trainer.progress.strength
        if not len(data.splits["test"]):
            yield (
                "The split has no test part. These metrics are from the validation rows, which "
                "also chose the epoch, so they are optimistic."
            )
        for phase in getattr(data, "learnt_phases", ()):
            is_estimated = Snapshot.unlearnt(self.model, data.splits[phase]) is not None
            if (remark := _ON_LEARNT_ROWS.get((phase, is_estimated))) and (
                strength or phase == "test"
            ):
                yield remark
        yield from build_search_notes(strength)
        if (caveat := getattr(self.model, "caveat", None)) and self.model.aim:
            yield caveat
        yield from describe_recbole_model(self.model, self.test_split)

    def _collect_details(self, evidence: Evidence) -> Details:
        settings, data, progress = self.settings, self.train_split, self.trainer.progress
        shares = {
            attribute: {name: mix.shares[-1].tolist() for name, mix in mixes.items()}
            for attribute, mixes in evidence.mixes.items()
        }
        return {
            "model": settings.model,
            "base_model": settings.base_model,
            "dataset": settings.dataset,
            "seed": settings.seed,
            "versions": {"python": python_version()} | {name: version(name) for name in _LIBRARIES},
            "data_fingerprint": progress.fingerprint,
            "rows": {phase: len(split) for phase, split in data.splits.items()},
            "score_link": self.model.task.describe_link(),
            "hidden_users": int(data.hidden.sum()),
            "shifts": {"mode": settings.shift_mode, "shares": shares},
            "valid_fair_metric": settings.valid_fair_metric,
            "targeted_figures": list(self.model.targeted_figures),
            "best_epoch": progress.best_epochs,
            "strength": progress.strength,
            "seconds": self.seconds,
            "metric_decimal_place": settings.metric_decimal_place,
        }


def _use_as_test_split(valid: FairDataset) -> FairDataset:
    """Uses the validation rows as the test split, for a split with no test rows."""
    test = valid.copy(valid.inter_feat)
    test.phase, test.splits = "test", valid.splits | {"valid": valid.splits["test"], "test": test}
    return test
