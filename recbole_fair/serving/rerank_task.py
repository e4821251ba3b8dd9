"""The inputs of `rerank`, prepared for the fit: its users, cutoffs, goals and hidden users."""

from collections.abc import Mapping
from copy import replace
from typing import Any

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.groups import Groups
from recbole_fair.data.ids import PADDING_INDEX, argsort_ids
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.pairs import UserItems, is_among_pairs
from recbole_fair.data.splits import draw_hidden_users
from recbole_fair.errors import InputError
from recbole_fair.io.candidates import has_complete_scores, score_candidates
from recbole_fair.io.exports import Exports
from recbole_fair.measure.catalogue import check_metrics
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.from_exports import build_evidence
from recbole_fair.metrics.permutation import MIN_TESTED_USERS
from recbole_fair.postprocessing.reranking import RerankGoals, Reranking, fit_reranker

_DEFAULT_CUTOFF = 10


class RerankTask:
    """What one run of `rerank` fits on.

    Args:
        exports: The tables, with candidates.
        settings: The options of `rerank`.
    """

    def __init__(self, exports: Exports, settings: Mapping[str, Any]) -> None:
        assert exports.candidates and exports.lists
        self.exports, self.settings = exports, settings
        self.options = MeasuringOptions.read(settings)
        self.uses_scores = has_complete_scores(exports.candidates)
        lists, score_notes = score_candidates(exports.candidates.lists, self.uses_scores)
        if location := exports.candidates.missing_score_location:
            score_notes.insert(0, f"a score is missing ({location}).")
        self.score_notes = [f"In the candidates: {note}" for note in score_notes]
        self.candidates = replace(exports.candidates, lists=lists)
        # The index in `exports` of the user of each list of candidates.
        self.users = exports.lists.users
        evidence, self.group_encoder, self.notes = build_evidence(exports, settings)
        check_metrics(settings["metrics"], "ranking")
        hidden = exports.hidden if exports.hidden.any() else self._draw_hidden_users()
        if hidden[self.users].all():
            raise _build_hidden_error()
        # No list can be longer than its user's candidates.
        max_length = int(lists.lengths[~hidden[self.users]].max())
        self.cutoffs = sorted({min(k, max_length) for k in self.options.topk})
        self.aims = self._build_aims(evidence)
        self.evidence = replace(
            evidence,
            hidden=hidden,
            fitted=True,
            aim=MetricKey("dp", k=self.aims.k) if self.aims.for_users else None,
            aimed_items=tuple(evidence.catalogue.groups) if self.aims.for_items else (),
        )

    def fit(self) -> Reranking:
        """Fit the re-ranker on the users who are not hidden."""
        # Users are reindexed in id order, or their table's row order would decide the folds.
        user_order = argsort_ids(self.exports.user_ids)
        evidence = self.evidence.of_users(user_order, ("history",))
        sorted_indices = np.argsort(user_order)
        attributes = select_fitted_groups(evidence)
        if any(len(groups.names) < 2 for groups in attributes.values()):
            raise _build_hidden_error()
        lists = self.select_candidates(~self.evidence.hidden)
        lists = replace(lists, users=sorted_indices[lists.users])
        relevant_items = None
        if pairs := self.exports.valid_pairs:
            relevant_items = UserItems(sorted_indices[pairs.users], pairs.items)
            entry_users = lists.users.repeat(lists.lengths)
            if not is_among_pairs(entry_users, lists.items, *relevant_items).any():
                raise InputError(
                    "No row of valid_interactions is among its user's candidates, so they cannot "
                    "show what a change costs. Give rows from after the candidates were made."
                )
        evidence = replace(
            evidence, attributes=attributes, hidden=np.zeros_like(evidence.hidden), is_test=False
        )
        options = self.options.model_copy(update={"topk": self.cutoffs})
        return fit_reranker(lists, evidence, relevant_items, options, self.aims)

    def select_candidates(self, user_mask: np.ndarray, max_count: int | None = None) -> ItemLists:
        """Return the candidates of the users in `user_mask`, in id order and `exports`' indices.

        If there are more than `max_count` of them, that many are selected at even intervals.
        """
        rows = argsort_ids(self.candidates.user_map.tokens)
        is_selected: np.ndarray = user_mask[self.users]
        rows = rows.compress(is_selected[rows])
        if max_count and len(rows) > max_count:
            rows = rows[np.arange(max_count) * len(rows) // max_count]
        return self.reindex_lists(self.candidates.lists.select_lists(rows))

    def reindex_lists(self, lists: ItemLists) -> ItemLists:
        """Convert `lists` from the candidates' own indices to those of `self.exports`."""
        item_indices = self.exports.item_map.encode(self.candidates.item_map.tokens)
        items = np.append(PADDING_INDEX, item_indices)[lists.items]
        return ItemLists(self.users[lists.users - 1], lists.offsets, items, lists.scores)

    def _build_aims(self, evidence: Evidence) -> RerankGoals:
        settings = self.settings
        balance, weight = settings["balance"], settings["fair_weight"]
        return RerankGoals(
            for_users=bool(evidence.attributes) and balance != "items",
            for_items=bool(evidence.catalogue.groups) and balance != "users",
            k=_DEFAULT_CUTOFF if _DEFAULT_CUTOFF in self.cutoffs else self.cutoffs[-1],
            weight=None if weight == "auto" else weight,
            max_accuracy_loss=settings["max_accuracy_loss"],
            max_group_loss=settings["max_group_loss"],
            use_known_groups=settings["use_known_groups"],
        )

    def _draw_hidden_users(self) -> np.ndarray:
        """Return a random mask of users. It is drawn in id order, so row order has no effect."""
        # `draw_hidden_users` counts RecBole's padding user.
        is_drawn = draw_hidden_users(
            len(self.users) + 1, self.settings["hidden_attribute_ratio"], self.options.seed
        )
        hidden = np.zeros(len(self.exports.user_map), dtype=bool)
        hidden[self.users[argsort_ids(self.candidates.user_map.tokens)]] = is_drawn[1:]
        return hidden


def select_fitted_groups(evidence: Evidence) -> dict[str, Groups]:
    """Return each attribute without the hidden users, and without groups too small to test."""
    return {
        name: groups.among(~evidence.hidden).drop_small(MIN_TESTED_USERS)
        for name, groups in evidence.attributes.items()
    }


def _build_hidden_error() -> InputError:
    return InputError("Too few users are left once some are hidden. Lower hidden_attribute_ratio.")
