"""Rebalance: post-processing of scores or lists, on any base model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field

from recbole_fair.backbones.imported import Imported
from recbole_fair.config.schema import AnyCase, key
from recbole_fair.config.training_keys import Balance, WeightOptions
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.io.similarity import normalize_rows
from recbole_fair.measure.figures import MetricKey
from recbole_fair.methods.post_hoc import PostHoc
from recbole_fair.postprocessing.adjustments import (
    IndexedAdjustment,
    VectorAdjustment,
    compute_score_scales,
)
from recbole_fair.postprocessing.anchor_regression import AnchorRegression
from recbole_fair.postprocessing.candidate_sets import CandidateSets
from recbole_fair.postprocessing.exposure_disparity import ExposureDisparity
from recbole_fair.postprocessing.exposure_solver import ExposureTargets
from recbole_fair.postprocessing.history_vectors import compute_history_vectors
from recbole_fair.postprocessing.list_search import ListSearch
from recbole_fair.postprocessing.list_solver import ListSolution, ListSolver
from recbole_fair.postprocessing.propensities import encode_one_hot_groups
from recbole_fair.postprocessing.score_solver import ScoreSample, ScoreSolver
from recbole_fair.postprocessing.selection_rule import SearchSchedule
from recbole_fair.postprocessing.transform import Transform
from recbole_fair.postprocessing.weight_search import (
    ValidationEvaluator,
    ValidationEvidence,
    WeightSearchResult,
    compare_known_groups,
    search_weight,
)
from recbole_fair.scoring.of_split import catalogue_of
from recbole_fair.scoring.snapshot import Snapshot
from recbole_fair.scoring.validation import Validation

# Candidate sets are wide because multipliers can promote an item from far down, and an item that
# was left out of the fit could open a new gap. Item-group multipliers reach further still.
_MIN_CANDIDATES, _MIN_CANDIDATES_FOR_ITEM_GROUPS, _CANDIDATES_PER_RANK = 256, 1024, 10
# A user's score scale is measured on this many of the most listed items.
_REFERENCE_ITEM_COUNT, _USERS_PER_BATCH = 256, 1024
_SCORE_LADDER = SearchSchedule(1, ratio=3, max_weights=8)


class RebalanceOptions(WeightOptions):
    fair_criterion: AnyCase[Literal["dp", "eo"]] = key(
        "dp equalises all scores, or all listed items. eo equalises scores of the same label, or "
        "the hits in lists."
    )
    use_known_groups: bool = key(
        "Uses a user's true group where it is known, instead of a predicted one."
    )
    balance: Balance = key(
        "Whose groups the lists are balanced for: users, items or both. The default is both if "
        "min_exposure or exposure_target is given."
    )
    rebalance_users: Annotated[int, Field(ge=2)] = key(
        "With more users than this, the adjustments to lists are fitted on a sample of this size."
    )


class Rebalance(PostHoc):
    Options = RebalanceOptions
    maps = (IndexedAdjustment, VectorAdjustment)
    needs_vectors = False
    caveat = (
        "Rebalance equalises outcomes and hides nothing: it serves each user by their predicted "
        "group, or with use_known_groups by the group itself. Equal lists or scores are not equal "
        "service, so read the accuracy of each group too."
    )
    # If item groups are balanced: their names by attribute, and their multipliers. Set by `fit`.
    group_boosts: tuple[Mapping[str, list[str]], np.ndarray] | None = None

    @classmethod
    def check(cls, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        if RebalanceOptions.read(settings).balance == "users":
            return
        if settings["min_per_list"]:
            raise InputError(
                "Rebalance's fixed offsets to scores cannot meet min_per_list. Use `rerank`."
            )
        if settings["task"] != "ranking":
            raise InputError(
                "Targets for groups of items are met in lists. Use --task=ranking, or to measure "
                "them only, --balance=users."
            )
        if not settings["item_attributes"]:
            raise InputError("Name the groups of items to balance: --item_attributes=[NAME].")

    @property
    def aim(self) -> MetricKey | None:
        return None if self.options.balance == "items" else super().aim

    @property
    def aimed_items(self) -> tuple[str, ...]:
        table = self.dataset.item_table
        return () if self.options.balance == "users" or table is None else tuple(table.columns)

    def build(self) -> None:
        super().build()
        self.options = RebalanceOptions.read(self.settings)
        self.changes_vectors = self.is_dot_product
        if self.options.use_known_groups:
            memberships = encode_one_hot_groups(list(self.dataset.known_attributes.values()))
            self.members = torch.from_numpy(memberships).to(self.device)

    def fit(self, valid: FairDataset | None) -> dict[str, Any] | None:
        if self.dial is None and not self.fair_weight:
            return None
        validation = self.validation_on(valid)
        problem_type = _ListProblem if self.settings.task == "ranking" else _ScoreProblem
        problem = problem_type(self, validation)
        adjustment, record = problem.solve(None if self.dial else self.fair_weight)
        self.serve(adjustment)
        if record is None:
            return None
        self.choose(record)
        return record | validation.remarks


class _Problem:
    """The arrays that a solver needs, read from the base model once."""

    def __init__(self, model: Rebalance, validation: Validation) -> None:
        self.model, self.validation, self.base = model, validation, Snapshot(validation.base)
        self.attributes = list(model.dataset.known_attributes.values())
        self.by_label = model.options.fair_criterion == "eo"
        # The export of `debias` must also serve new users and items, which have no index.
        self.serves_vectors = isinstance(model.backbone, Imported)

    @cached_property
    def vectors(self) -> list[np.ndarray]:
        """The base model's user vectors and item vectors."""
        return [table.cpu().numpy() for table in self.base.tables]

    @cached_property
    def features(self) -> np.ndarray:
        """The group classifier's input. Shape (user_count, feature_count)."""
        dataset, model = self.model.dataset, self.model
        if model.backbone.has_vectors:
            return self.vectors[0]
        columns = dataset.rows().users, dataset.rows().items, dataset.feedback().double()
        users, items, feedback = (column.numpy() for column in columns)
        return compute_history_vectors(users, items, feedback, (model.n_users, model.n_items))

    def solve(self, fair_weight: float | None) -> tuple[Transform | None, dict[str, Any] | None]:
        """Return the adjustment, and the record of the weight search if `fair_weight` is None."""
        raise NotImplementedError


class _ScoreProblem(_Problem):
    def solve(self, fair_weight: float | None) -> tuple[Transform | None, dict[str, Any] | None]:
        validation, use_known_groups = self.validation, self.model.options.use_known_groups
        solver, record = self._create_solver(use_known_groups), None
        if fair_weight is None:
            evaluator = validation.create_evaluator(validation.collect_evidence(validation.base))
            result = self._search(solver, evaluator)
            fair_weight, record = result.best.fair_weight, result.to_record()
            if not use_known_groups:
                record |= compare_known_groups(
                    result, lambda: self._search(self._create_solver(True), evaluator)
                )
        if not fair_weight:
            return None, record
        indexed = solver.solve(fair_weight)
        if not self.serves_vectors:
            return indexed, record
        model = solver.propensities.model
        return VectorAdjustment(model, indexed.multipliers, indexed.slopes), record

    def _search(self, solver: ScoreSolver, evaluator: ValidationEvaluator) -> WeightSearchResult:
        def mitigate(fair_weight: float) -> ValidationEvidence:
            self.model.serve(solver.solve(fair_weight))
            return self.validation.collect_evidence(self.model)

        return search_weight(mitigate, evaluator, _SCORE_LADDER)

    def _create_solver(self, use_known_groups: bool) -> ScoreSolver:
        rows, validation = self.validation.split.rows(), self.validation
        sample = ScoreSample(
            rows.users.numpy(),
            self.base.raw(rows).cpu().numpy(),
            validation.get_strata(rows) * self.by_label,
            validation.get_score_offsets(self.by_label) / self.model.task.unit,
            are_logits=self.model.settings.task == "click",
        )
        return ScoreSolver(
            sample, self.features, self.attributes, use_known_groups=use_known_groups
        )


class _ListProblem(_Problem):
    def __init__(self, model: Rebalance, validation: Validation) -> None:
        super().__init__(model, validation)
        self.cutoffs = sorted({*model.settings.topk, validation.fairness_key.k or 0} - {0})
        self.users = validation.sample_users(model.options.rebalance_users)
        self.width = max(
            _MIN_CANDIDATES_FOR_ITEM_GROUPS if model.aimed_items else _MIN_CANDIDATES,
            _CANDIDATES_PER_RANK * max(*self.cutoffs, validation.cutoff),
        )
        self.candidates = validation.select_candidates(self.base, self.users, self.width)
        self._multiplier_models: dict[ListSolution, AnchorRegression] = {}

    def solve(self, fair_weight: float | None) -> tuple[Transform | None, dict[str, Any] | None]:
        model, solver, record = self.model, self._create_solver(), None
        if fair_weight is None:
            solution, record = self._create_search(solver).run(solver)
        else:
            solution = solver.solve(fair_weight if model.aim else 0, fair_weight)
        if solver.exposure_targets and solution.item_rules and solution.item_offsets is not None:
            model.group_boosts = solver.exposure_targets.names, solution.item_rules.multipliers[0]
        if solution.multipliers is None and solution.item_offsets is None:
            return None, record
        if self.serves_vectors:
            return self._create_vector_adjustment(solver, solution), record
        return solver.create_adjustment(solution), record

    def _create_solver(self) -> ListSolver:
        model, validation, hit_probabilities, targets = self.model, self.validation, None, None
        if self.by_label:
            activity = validation.history.by_user.counts
            hit_probabilities = self.candidates.predict_hit_probabilities(activity)
        if model.aimed_items:
            evidence = replace(validation.empty_evidence, catalogue=catalogue_of(model.dataset))
            targets = ExposureTargets.from_evidence(
                evidence, model.settings, self.cutoffs, per_cutoff=False
            )
        return ListSolver(
            self.candidates if self.by_label else self.candidates.drop_seen(),
            lambda: normalize_rows(self.features) if model.backbone.has_vectors else self.features,
            self.attributes,
            self._compute_score_scales(),
            cutoffs=self.cutoffs,
            entry_weights=hit_probabilities,
            use_known_groups=model.options.use_known_groups,
            exposure_targets=targets,
            hidden=model.dataset.hidden,
        )

    def _create_search(self, solver: ListSolver) -> ListSearch:
        model, validation, item_disparity = self.model, self.validation, None
        evaluate_served, approximate = self._evaluate_served, None
        if validation.needs_only_top_items:
            approximate = self._evaluate_candidates
            if self.width >= model.n_items - 1 and not self.serves_vectors:
                # The candidates are the whole catalogue, so their lists are the served ones.
                evaluate_served, approximate = approximate, None
        base = (approximate or evaluate_served)(solver, ListSolution())
        if model.aimed_items:
            catalogue, k = catalogue_of(model.dataset), validation.cutoff
            item_disparity = ExposureDisparity(base.fairness, catalogue, model.settings, [k])
        user_disparity = validation.create_disparity_evaluator(base) if model.aim else None
        accuracy = validation.create_accuracy_evaluator(base)
        return ListSearch(evaluate_served, approximate, accuracy, user_disparity, item_disparity)

    def _evaluate_served(self, solver: ListSolver, solution: ListSolution) -> ValidationEvidence:
        """Return the lists from the whole catalogue, including items that are not candidates."""
        model, validation = self.model, self.validation
        if self.serves_vectors and validation.needs_only_top_items:
            return self._evaluate_exported(solver, solution)
        model.serve(solver.create_adjustment(self._predict_multipliers(solver, solution)))
        evidence = validation.collect_evidence(model, self.users)
        if evidence.fairness.lists is not None or not model.aimed_items:
            return evidence
        # The exposure of item groups needs lists, whatever the metric for user groups needs.
        top = validation.select_candidates(Snapshot(model), self.users, validation.depth)
        lists = top.to_served_lists(validation.cutoff)
        return replace(evidence, fairness=replace(evidence.fairness, lists=lists))

    def _evaluate_exported(self, solver: ListSolver, solution: ListSolution) -> ValidationEvidence:
        """Return the accuracy of the exported vectors, on the whole catalogue.

        The exported classifier was trained on these users, so their lists look too equal. The
        disparity is therefore that of `_evaluate_candidates`.
        """
        model, validation = self.model, self.validation
        # Looked up by index, so that the adjustment is the same if validation rows are unlearnt.
        adjustment = solver.create_adjustment(self._predict_multipliers(solver, solution))
        if solution.multipliers is not None:
            exported = self._create_vector_adjustment(solver, solution)
            memberships = (
                encode_one_hot_groups(self.attributes) if solver.use_known_groups else None
            )
            propensities = exported.compute_list_propensities(self.vectors[0], memberships)
            adjustment.propensities[:, : propensities.shape[1]] = propensities
        model.serve(adjustment)
        snapshot = Snapshot.unlearnt(model, validation.split) or Snapshot(model)
        top = validation.select_candidates(snapshot, self.users, validation.depth)
        accuracy = validation.convert_candidates(top, top).accuracy
        return replace(self._evaluate_candidates(solver, solution), accuracy=accuracy)

    def _evaluate_candidates(
        self, solver: ListSolver, solution: ListSolution
    ) -> ValidationEvidence:
        """Return the lists from the candidates alone, under out-of-fold propensities."""
        solution, depth = self._predict_multipliers(solver, solution), self.validation.depth
        tops = [
            candidates.select_top_k(solver.rescore(candidates, solution), depth)
            for candidates in (self.candidates, self._unlearnt_candidates)
            if candidates is not None
        ]
        return self.validation.convert_candidates(tops[0], tops[-1])

    def _predict_multipliers(self, solver: ListSolver, solution: ListSolution) -> ListSolution:
        """Return `solution` with the multipliers that will be served for the known items."""
        regression = self._get_multiplier_model(solver, solution) if self.serves_vectors else None
        if regression is None:
            return solution
        return replace(solution, multipliers=regression.predict(self.vectors[1]))

    def _get_multiplier_model(
        self, solver: ListSolver, solution: ListSolution
    ) -> AnchorRegression | None:
        if solution.multipliers is None:
            return None
        if solution not in self._multiplier_models:
            listed = solver.candidates.items[:, : solver.k]
            list_counts = np.bincount(listed.ravel(), minlength=self.model.n_items)
            regression = AnchorRegression.fit(self.vectors[1], solution.multipliers, list_counts)
            self._multiplier_models[solution] = regression
        return self._multiplier_models[solution]

    def _create_vector_adjustment(
        self, solver: ListSolver, solution: ListSolution
    ) -> VectorAdjustment:
        if solution.multipliers is None:
            return VectorAdjustment(item_offsets=solution.item_offsets)
        return VectorAdjustment(
            solver.propensities.model,
            multiplier_model=self._get_multiplier_model(solver, solution),
            item_covariance=(solver.scale_factor**2 * self._item_covariance).astype(np.float32),
            item_offsets=solution.item_offsets,
        )

    @cached_property
    def _unlearnt_candidates(self) -> CandidateSets | None:
        """The candidates if the model had not learnt the validation rows. None if it did not."""
        validation = self.validation
        snapshot = Snapshot.unlearnt(validation.base, validation.split)
        return validation.select_candidates(snapshot, self.users, self.width) if snapshot else None

    @cached_property
    def _reference_items(self) -> np.ndarray:
        listed = self.candidates.items[:, : self.cutoffs[-1]]
        list_counts = np.bincount(listed.ravel(), minlength=self.model.n_items)
        return 1 + np.argsort(-list_counts[1:], kind="stable")[:_REFERENCE_ITEM_COUNT]

    @cached_property
    def _item_covariance(self) -> np.ndarray:
        return np.cov(self.vectors[1][self._reference_items].T, ddof=0)

    def _compute_score_scales(self) -> np.ndarray:
        """Return the standard deviation of each user's scores for the reference items."""
        if self.model.is_dot_product:
            return compute_score_scales(self.vectors[0], self._item_covariance)
        items, scales = torch.from_numpy(self._reference_items), []
        for users in torch.arange(self.model.n_users).split(_USERS_PER_BATCH):
            scores = self.base.raw(Rows(*torch.cartesian_prod(users, items).T))
            scales.append(scores.cpu().numpy().reshape(-1, len(items)).std(1))
        return np.concatenate(scales)
