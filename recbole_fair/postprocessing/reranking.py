"""Fits the re-ranker of `rerank` on a ranker's candidates."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.pairs import UserItems
from recbole_fair.measure.declared.accuracy import NDCG
from recbole_fair.measure.declared.list_gaps import DP
from recbole_fair.measure.evidence import Evidence, Lists, hits_of
from recbole_fair.measure.figures import MetricKey
from recbole_fair.postprocessing.accuracy_loss import AccuracyBudget, AccuracyEvaluator
from recbole_fair.postprocessing.candidate_adjustment import CandidateAdjustment
from recbole_fair.postprocessing.candidate_features import (
    RELEVANCE_DECAY,
    CandidateFeatures,
    compute_rank_decay,
)
from recbole_fair.postprocessing.candidate_sets import CandidateSets, argsort_top_k
from recbole_fair.postprocessing.excess import Excess, JointExcess
from recbole_fair.postprocessing.exposure_disparity import ExposureDisparity
from recbole_fair.postprocessing.exposure_solver import ExposureTargets
from recbole_fair.postprocessing.gains import RankGains
from recbole_fair.postprocessing.list_search import ListSearch
from recbole_fair.postprocessing.list_solver import ListSolution, ListSolver
from recbole_fair.postprocessing.masked_scores import count_unmasked_scores
from recbole_fair.postprocessing.propensities import encode_one_hot_groups
from recbole_fair.postprocessing.selection_rule import LIMIT_REASONS
from recbole_fair.postprocessing.weight_search import ValidationEvidence

# The exponents of `RankGains`. A steep one meets item targets at the lowest accuracy loss.
# User groups need a flatter one, or the top of their lists would stay unequal.
_GAIN_DECAY, _USER_GAIN_DECAY = 0.3, 0.15
# The solver's matrices are as wide as this quantile of the candidate counts, so that a few very
# long lists do not widen every row.
_WIDTH_QUANTILE = 0.95


@dataclass(frozen=True)
class RerankGoals:
    """What `rerank` is asked for.

    Attributes:
        for_users: Whether user groups are balanced.
        for_items: Whether item groups are balanced.
        k: The cutoff at which accuracy is measured.
        weight: The `fair_weight`, or None to search for it.
        max_accuracy_loss: See `AccuracyBudget`.
        max_group_loss: See `AccuracyBudget`.
        use_known_groups: Whether a known group replaces the predicted one.
    """

    for_users: bool
    for_items: bool
    k: int
    weight: float | None = None
    max_accuracy_loss: float | None = None
    max_group_loss: float = 0.2
    use_known_groups: bool = False


@dataclass(frozen=True)
class Reranking:
    """The result of `fit_reranker`.

    Attributes:
        prices: The fitted re-ranker.
        strength: The record of the weight search, or None if the weight was given.
        solution: The dual variables, and the weights that they were solved at.
        targets: The exposure targets, or None without item groups.
        share_ranges: `targets.compute_share_ranges` of the candidates, or None.
    """

    prices: CandidateAdjustment
    strength: dict[str, Any] | None
    solution: ListSolution
    targets: ExposureTargets | None
    share_ranges: tuple[np.ndarray, np.ndarray] | None

    @property
    def is_limited_for_users(self) -> bool:
        """Whether the user specified `fair_weight`, or a limit on accuracy chose it."""
        return self.strength is None or self.strength["stopped_by"] in LIMIT_REASONS

    @property
    def is_limited_for_items(self) -> bool:
        """Whether either of those left the item groups short of their targets."""
        record = (self.strength or {}).get("items", self.strength)
        is_by_choice = record is None or record["stopped_by"] in LIMIT_REASONS
        return is_by_choice and self.solution.item_fraction < 1


def fit_reranker(
    candidates: ItemLists,
    evidence: Evidence,
    relevant_items: UserItems | None,
    options: MeasuringOptions,
    aims: RerankGoals,
) -> Reranking:
    """Fit a re-ranker. Its limits on accuracy are verified on all of `candidates`.

    Args:
        candidates: The users to fit on, with all the scored candidates that will be re-ranked.
            Masked ones are ignored.
        evidence: The groups that may be used, the catalogue, and the sampling weights.
        relevant_items: The validation rows, or None to estimate accuracy from the ranks.
        options: The cutoffs and the exposure targets.
        aims: The sides to balance, and the limits.
    """
    problem = _RerankProblem(_drop_masked(candidates), evidence, relevant_items, options, aims)
    solver, record = problem.solver, None
    if aims.weight is None:
        solution, record = problem.create_search().run(solver)
        record |= {"cost_is_estimated": relevant_items is None}
    else:
        solution = solver.solve(aims.weight * aims.for_users, aims.weight)
    targets, items = solver.exposure_targets, solver.candidates.items
    share_ranges = targets.compute_share_ranges(items, solver.row_weights) if targets else None
    reranker = problem.create_reranker(solver, solution)
    return Reranking(reranker, record, solution, targets, share_ranges)


class _RerankProblem:
    """The solver and the evaluations for the arguments of `fit_reranker`."""

    def __init__(
        self,
        candidates: ItemLists,
        evidence: Evidence,
        relevant_items: UserItems | None,
        options: MeasuringOptions,
        aims: RerankGoals,
    ) -> None:
        self._candidates, self._evidence, self._relevant_items = (
            candidates,
            evidence,
            relevant_items,
        )
        self._options, self._aims, self._max_k = options, aims, max(options.topk)
        width = max(int(np.quantile(candidates.lengths, _WIDTH_QUANTILE)), self._max_k)
        truncated, users = candidates.select_top_k(width), candidates.users
        items, scores = truncated.to_item_matrix(), truncated.to_score_matrix()
        self._relevance = compute_rank_decay(int(candidates.lengths.max()), RELEVANCE_DECAY)
        self._gains = RankGains(_USER_GAIN_DECAY if aims.for_users else _GAIN_DECAY)
        gains = self._gains.transform(scores).astype(np.float32)
        item_count, seen = len(evidence.catalogue.names), np.zeros(items.shape, bool)
        hits, relevant_counts = self._get_hits(items, np.arange(items.shape[1]))
        candidate_sets = CandidateSets(users, items, gains, item_count, hits, relevant_counts, seen)
        targets = None
        if aims.for_items:
            targets = ExposureTargets.from_evidence(
                evidence, options, options.topk, per_cutoff=True
            )

        def create_solver(rank_decay: float) -> tuple[ListSolver, CandidateFeatures]:
            features = CandidateFeatures(candidate_sets, evidence.n_users, rank_decay)
            solver = ListSolver(
                candidate_sets,
                features.compute_features,
                list(evidence.attributes.values()),
                np.ones(evidence.n_users),
                cutoffs=options.topk,
                user_weights=evidence.user_weights,
                use_known_groups=aims.use_known_groups,
                exposure_targets=targets,
            )
            return solver, features

        # Behind a personalised retriever, a group shows best in which items are candidates. If all
        # users get much the same items, it shows only in their order.
        self.solver, self._features = create_solver(0.0)
        if aims.for_users:
            self.solver, self._features = max(
                [(self.solver, self._features), create_solver(RELEVANCE_DECAY)],
                key=lambda pair: pair[0].unweighted_propensities.cohorts[0].explained_variance,
            )

    def create_reranker(self, solver: ListSolver, solution: ListSolution) -> CandidateAdjustment:
        return CandidateAdjustment.from_solution(solver, solution, self._gains, self._features)

    def create_search(self) -> ListSearch:
        aims, evidence, candidates = self._aims, self._evidence, self.solver.candidates
        options, k = self._options.model_copy(update={"topk": [aims.k]}), aims.k
        if evidence.history:
            popularity = evidence.history.popularity
        else:
            listed = candidates.items[:, :k]
            weights = self.solver.row_weights.repeat(listed.shape[1])
            popularity = np.bincount(listed.ravel(), weights, candidates.item_count)
        base = self._rank_candidates(candidates.scores)
        baseline = self._rank_candidates(
            np.where(candidates.items > 0, popularity[candidates.items], -np.inf)
        )
        budget = AccuracyBudget(
            MetricKey("ndcg", k=k), True, aims.max_accuracy_loss, aims.max_group_loss
        )
        user_disparity = None
        if aims.for_users:
            cutoffs = sorted(self._options.topk, key=lambda cutoff: cutoff != k)
            first, *others = (
                Excess(
                    base,
                    DP,
                    MetricKey("dp", k=cutoff),
                    options.model_copy(update={"topk": [cutoff]}),
                )
                for cutoff in cutoffs
            )
            user_disparity = JointExcess(first, others)
        return ListSearch(
            self._evaluate_served,
            self._evaluate_candidates,
            AccuracyEvaluator(base, baseline, budget, [NDCG], options),
            user_disparity,
            ExposureDisparity(base, evidence.catalogue, options, self._options.topk)
            if aims.for_items
            else None,
        )

    def _evaluate_candidates(
        self, solver: ListSolver, solution: ListSolution
    ) -> ValidationEvidence:
        evidence = self._rank_candidates(solver.rescore(solver.candidates, solution))
        return ValidationEvidence(evidence, evidence)

    def _evaluate_served(self, solver: ListSolver, solution: ListSolution) -> ValidationEvidence:
        """Return the lists that the exported re-ranker gives for all candidates."""
        candidates, reranker = self._candidates, self.create_reranker(solver, solution)
        memberships = encode_one_hot_groups(solver.attributes) if solver.attributes else None
        shape = len(candidates), min(self._max_k, len(self._relevance))
        listed, base_ranks = np.zeros(shape, candidates.items.dtype), np.zeros(shape, int)
        for rows in candidates.iterate_blocks():
            block = candidates.select_lists(rows)
            items, known = (
                block.to_item_matrix(),
                None if memberships is None else memberships[block.users],
            )
            columns = argsort_top_k(
                reranker.rescore(items, block.to_score_matrix(), known, shape[1])[0], shape[1]
            )
            listed[rows, : columns.shape[1]] = np.take_along_axis(items, columns, axis=1)
            base_ranks[rows, : columns.shape[1]] = columns
        lists = Lists(candidates.users, listed, *self._get_hits(listed, base_ranks))
        served = replace(self._evidence, lists=lists)
        if solution.multipliers is None:
            return ValidationEvidence(served, served)
        # The exported classifier was trained on these users, so their lists look too equal.
        return replace(self._evaluate_candidates(solver, solution), accuracy=served)

    def _rank_candidates(self, scores: np.ndarray) -> Evidence:
        top = self.solver.candidates.select_top_k(scores, self._max_k)
        return replace(self._evidence, lists=top.to_validation_lists(self._max_k))

    def _get_hits(self, items: np.ndarray, base_ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the hits among `items`, and each user's number of relevant items.

        Without validation rows, they are expected hits at the ranker's zero-based `base_ranks`.
        """
        if self._relevant_items:
            return hits_of(self._candidates.users, items, self._relevant_items)
        return (items > 0) * self._relevance[base_ranks], np.full(len(items), self._aims.k)


def _drop_masked(candidates: ItemLists) -> ItemLists:
    """Return `candidates` without the entries whose scores are masked."""
    lengths = np.zeros(len(candidates), np.int64)
    for rows in candidates.iterate_blocks():
        lengths[rows] = count_unmasked_scores(candidates.select_lists(rows).to_score_matrix())
    if (lengths == candidates.lengths).all():
        return candidates
    assert candidates.scores is not None
    is_kept = candidates.get_ranks() < lengths.repeat(candidates.lengths)
    items, scores = candidates.items[is_kept], candidates.scores[is_kept]
    return ItemLists.from_lengths(candidates.users, lengths, items, scores)
