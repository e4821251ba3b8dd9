"""Puts the filters of `postprocessing.filters` on a frozen base model."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor, nn

from recbole_fair.backbones.base import Encoded
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.measure.declared.probes import NeighbourhoodProbe, Probe
from recbole_fair.methods.schedule import Stage
from recbole_fair.methods.two_stage import TwoStage
from recbole_fair.nn.neighbourhood import rating_weights
from recbole_fair.postprocessing.filters.filters import Filters
from recbole_fair.postprocessing.filters.fitting import (
    BaseVectors,
    FilterFitter,
    OptimiserSettings,
    Targets,
)
from recbole_fair.postprocessing.filters.options import FilterOptions
from recbole_fair.postprocessing.filters.penalty import Penalty
from recbole_fair.postprocessing.filters.subsets import Subsets
from recbole_fair.postprocessing.weight_search import ValidationEvidence, search_weight
from recbole_fair.progress import create_progress_bar
from recbole_fair.scoring.batches import drawn_batches
from recbole_fair.scoring.snapshot import Snapshot


class Filtering(TwoStage):
    """A subclass gives the penalty."""

    Options: ClassVar[type[FilterOptions]] = FilterOptions
    holds_out_users = False
    # Whether fair_weight=auto also lowers the leak in neighbourhoods, if graph_weight is above 0.
    searches_neighbourhoods: ClassVar[bool] = False

    @classmethod
    def check(cls, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        Subsets(settings)
        cls.Options.read(settings).check()

    def new_penalty(self) -> Penalty:
        raise NotImplementedError

    def build(self) -> None:
        self.options = self.Options.read(self.settings)
        self.filters = Filters(
            self.options,
            Subsets(self.settings),
            (self.n_users, self.backbone.width),
            min(int((codes >= 0).sum()) for codes in self.groups.values()),
            is_ranking=self.settings.task == "ranking",
            base_scorer=self.backbone.scorer,
            new_scorer=self.backbone.new_scorer,
        )
        # In a tuple, so that it is no part of the finished model.
        self._penalty = (self.new_penalty(),)
        if self.dial is not None:
            self.fit = self._search

    def later_stages(self) -> list[Stage]:
        """With a fixed fair_weight the trainer runs the epochs, and keeps the best on validation
        data."""
        if self.dial is not None:
            return []
        if self._is_idle:
            return [Stage("filter", [], 0)]
        stage = Stage(
            "filter",
            [],
            self.options.filter_epochs,
            begin=lambda: self.fitter.start(),
            stops_early=False,
            converged=lambda: self.fitter.has_converged(),
            own=_Epochs(self),
        )
        return [stage]

    @cached_property
    def fitter(self) -> FilterFitter:
        """The object that trains the filters. Read it only after the base model is trained."""
        settings, graph = self.settings, self.dataset.graph(rating_weights(self.dataset.feedback()))
        users, items = Snapshot(self.plain() or self).tables
        base = BaseVectors(
            users,
            items,
            self.backbone.scorer,
            graph,
            self.groups,
            self.n_groups,
            is_ranking=settings.task == "ranking",
            hides_seen=not settings.repeatable,
        )
        falls = settings.learning_rate_schedule == "linear"
        learning = OptimiserSettings(
            settings.seed, settings.network_learner, falls, settings.clip_grad_norm
        )
        penalty, targets = self._penalty[0].to(self.device), Targets(self._batches, self.task.loss)
        fix = FilterFitter(self.filters, penalty, base, self.options, learning, targets)
        fix.set_weight(self.fair_weight, self.options.filter_epochs)
        return fix

    @property
    def is_off(self) -> bool:
        return super().is_off or self._is_idle

    @property
    def targeted_figures(self) -> tuple[str, ...]:
        return ("neighbourhood_probe",) if self.options.graph_weight else ()

    @property
    def row_dependent(self) -> bool:
        return False

    @property
    def scorer(self) -> nn.Module:
        return self.filters.scorer

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.filter_vectors(*self.backbone.tables())

    def encode(self, rows: Rows) -> Encoded:
        return Encoded.from_tables(*self.tables(), rows)

    def filter_vectors(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        return self.filters(users, items)

    @property
    def _is_idle(self) -> bool:
        """Whether there is nothing to train: distilling with no penalty gives the base model."""
        return self.options.distils and self.fair_weight == 0

    def _search(self, valid: FairDataset | None) -> dict[str, Any]:
        validation = self.validation_on(valid)
        if self.searches_neighbourhoods and validation.fairness_metric is Probe:
            validation.other_metrics = [NeighbourhoodProbe] * bool(self.options.graph_weight)
        with self.seeded("judge"):
            evaluator = validation.create_evaluator(validation.collect_evidence(validation.base))

        def mitigate(weight: float) -> ValidationEvidence:
            self.set_weight(weight)
            self.fitter.at(weight)
            bar.update()
            with self.seeded("judge"):
                return validation.collect_evidence(self)

        if not evaluator.base.at_floor:
            self.fitter.start()
        bar_format = "filter: {n} weights tried in {elapsed}"
        with create_progress_bar(self.settings.show_progress, bar_format=bar_format) as bar:
            strength = search_weight(mitigate, evaluator, self._penalty[0].ladder).to_record()
        if weight := self.choose(strength):
            self.fitter.at(weight)
        self.fit_history = [] if evaluator.base.at_floor else self.fitter.history
        return strength | validation.remarks

    def _batches(self, n_batches: int, size: int) -> Iterable[Rows]:
        return drawn_batches(self.dataset.rows().to(self.device), self.task, n_batches, size)


class _Epochs:
    """Delegates to the fitter, which can be made only once the base model is trained."""

    def __init__(self, model: Filtering) -> None:
        self.model, self.epochs = model, model.options.filter_epochs

    def run_epoch(self, number: int) -> dict[str, float]:
        return self.model.fitter.run_epoch(number)

    def state(self) -> dict[str, Tensor]:
        return self.model.fitter.state()

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.model.fitter.restore(tensors)
