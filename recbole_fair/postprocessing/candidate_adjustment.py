"""The fitted form of `rerank`: a function of one user's candidates, so it also serves new users."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from recbole_fair.data.ids import PADDING_INDEX
from recbole_fair.postprocessing.candidate_features import (
    CandidateFeatures,
    compute_feature_weights,
    compute_unpadded_weights,
)
from recbole_fair.postprocessing.gains import RankGains, ScoreGains
from recbole_fair.postprocessing.item_group_rules import ItemGroupRules
from recbole_fair.postprocessing.list_solver import ListSolution, ListSolver
from recbole_fair.postprocessing.masked_scores import count_unmasked_scores, may_have_masks
from recbole_fair.postprocessing.propensities import PropensityModel


@dataclass(frozen=True)
class CandidateAdjustment:
    """A fitted re-ranker. Row 0 of its arrays is for unknown items. The names are those in exports.

    Attributes:
        gains: The map from scores to gains.
        hints: Each item's term in the logits of a user's groups. Shape (item_count, group_count).
        prices: The user-group multipliers. Shape (item_count, propensity_count). Adaptation appends
            rows for new items, which are unknown items to the other arrays.
        item_rules: None if item groups are not balanced.
        tilting: Maps the logits to propensities. None if user groups are not balanced.
        read_places: The number of candidates that the logits read. More than in the fit would bias
            them.
        read_fall: The `exponent` of `compute_feature_weights`.
    """

    gains: RankGains | ScoreGains
    hints: np.ndarray
    prices: np.ndarray
    item_rules: ItemGroupRules | None
    tilting: PropensityModel | None
    read_places: int
    read_fall: float = 0.0

    @classmethod
    def from_solution(
        cls,
        solver: ListSolver,
        solution: ListSolution,
        gains: RankGains,
        features: CandidateFeatures,
    ) -> Self:
        """Return the re-ranker for `solution`. `solver` was fitted on `gains` and `features`."""
        if solution.multipliers is None:
            empty = np.zeros((solver.candidates.item_count, 0), np.float32)
            return cls(gains, empty, empty, solution.item_rules, None, 0)
        multipliers = (solver.scale_factor * solution.multipliers).astype(np.float32)
        multipliers[PADDING_INDEX], model = 0, solver.propensities.model
        logit_model = replace(model, weight=np.eye(len(model.bias), dtype=np.float32))
        logits = features.components @ model.weight
        rank_options = features.rank_count, features.rank_decay
        return cls(gains, logits, multipliers, solution.item_rules, logit_model, *rank_options)

    @cached_property
    def changes_scores(self) -> bool:
        rules = self.item_rules
        return bool(self.tilting or (rules and (rules.multipliers.any() or rules.minimums)))

    def select_items(self, rows: np.ndarray) -> Self:
        """Return the re-ranker whose items are those at `rows` of `prices`."""
        known, rules = self.mask_new_items(rows), self.item_rules
        rules = rules and replace(rules, memberships=rules.memberships[known])
        return replace(self, hints=self.hints[known], prices=self.prices[rows], item_rules=rules)

    def mask_new_items(self, items: np.ndarray) -> np.ndarray:
        """Return `items`, with `PADDING_INDEX` for those that only `prices` has a row for."""
        return items * (items < len(self.hints)) if len(self.prices) > len(self.hints) else items

    def rescore(
        self,
        items: np.ndarray,
        scores: np.ndarray,
        members: np.ndarray | None,
        k: int,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the adjusted scores, and the users' group probabilities if they are predicted.

        Masked candidates affect no other, and stay last in their order.

        Args:
            items: Rows of `prices`. Shape (user_count, width).
            scores: Each row descending, padded with -inf. Shape (user_count, width).
            members: The users' known groups, one-hot. Shape (user_count, group_count).
            k: The length of the lists, within which per-list minimums hold.
        """
        if not self.changes_scores:
            return scores, None
        if not may_have_masks(scores):
            return self._adjust_scores(items, scores, members, k, is_padded=False)
        counts = count_unmasked_scores(scores)[:, None]
        is_unmasked = np.arange(scores.shape[1]) < counts
        unmasked_scores = np.where(is_unmasked, scores, -np.inf)
        adjusted, probabilities = self._adjust_scores(
            items, unmasked_scores, members, k, is_padded=True
        )
        lowest = adjusted.min(axis=1, where=is_unmasked, initial=np.inf, keepdims=True)
        # A masked score keeps its distance below the lowest unmasked one.
        distances = np.take_along_axis(scores, counts - 1, axis=1) - scores
        return np.where(is_unmasked, adjusted, lowest - distances), probabilities

    def _adjust_scores(
        self,
        items: np.ndarray,
        scores: np.ndarray,
        members: np.ndarray | None,
        k: int,
        is_padded: bool,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `rescore` of `scores` without masks. Unless `is_padded`, they are all finite."""
        offsets = scales = None
        if isinstance(self.gains, ScoreGains):
            gains, offsets, scales = self.gains.transform(scores)
        elif is_padded:
            gains = self.gains.transform(scores)
        else:
            gains = self.gains.get_values(scores.shape[1])
        known_items, rules, probabilities = self.mask_new_items(items), self.item_rules, None
        if rules is not None:
            gains = gains + rules.offsets[-1].take(known_items)
        if self.tilting is not None:
            width = min(self.read_places, scores.shape[1])
            weights = (
                compute_feature_weights(scores[:, :width], self.read_fall)
                if is_padded
                else compute_unpadded_weights(width, self.read_fall)
            )
            hints: np.ndarray = self.hints.take(known_items[:, :width], axis=0)
            logits = np.vecmat(weights, hints)
            probabilities = self.tilting.predict_probabilities(logits)
            propensities = self.tilting.transform_probabilities(probabilities, members)
            if scales is not None:
                propensities = propensities * scales
            gains = gains - np.einsum("uit,ut->ui", self.prices.take(items, axis=0), propensities)
        if rules is not None:
            gains = rules.reorder(known_items, gains, k)
        return gains if offsets is None else gains + offsets, probabilities
