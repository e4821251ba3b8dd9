"""Builds lists from a table of scores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_fair.data.ids import IdMap
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.pairs import is_among_pairs
from recbole_fair.io.exports import IndexedScores, Interactions
from recbole_fair.io.list_order import argsort_entries, break_ties, find_ties
from recbole_fair.io.order_checks import ScoreDirection, check_score_direction

# If this fraction of the scored rows are held-out rows, the table is a log and not candidates.
_MIN_LOG_FRACTION = 0.9


@dataclass(frozen=True)
class ScoredListBuilder:
    """Builds lists of `k` items from `scores`, the table `name`. `notes` receives the outcome."""

    scores: IndexedScores
    name: str
    k: int
    notes: list[str]

    def are_candidates(
        self, is_relevant: np.ndarray | None, test: Interactions | None, task: str | None
    ) -> bool:
        """Return whether the scores cover both relevant and other items, so that lists can be
        evaluated. `is_relevant` is their own target, and `test` the held-out interactions."""
        users, items = self.scores.users, self.scores.items
        if items is None:
            return False
        if test:
            is_held_out = is_among_pairs(users, items, test.users, test.items)
            is_log = bool(is_held_out.mean() >= _MIN_LOG_FRACTION)
        elif task == "ranking" and is_relevant is not None:
            slot_count = self.k * np.count_nonzero(np.bincount(users))
            is_log = bool(is_relevant.mean() >= _MIN_LOG_FRACTION or len(users) <= slot_count)
        else:
            return False
        if is_log:
            self._note_no_lists()
        return not is_log

    def build_lists(
        self,
        train: Interactions | None,
        item_map: IdMap,
        score_column: str,
        direction: ScoreDirection | None,
    ) -> ItemLists | None:
        """Return each user's best items, without their pairs in `train`. If `direction` is None,
        the values of `score_column` must look as if higher is better."""
        users, items, scores = self.scores.users, self.scores.items, self.scores.scores
        assert items is not None
        is_unseen = np.ones(len(users), dtype=bool)
        if train:
            is_unseen = ~is_among_pairs(users, items, train.users, train.items)
        if not is_unseen.any():
            self._note_no_lists()
            return None
        if direction is None:
            check_score_direction(self.name, score_column, users, scores)
        seen_count = int((~is_unseen).sum())
        excluded = f", without the {seen_count:,} that are interactions" if seen_count else ""
        self.notes.append(f"Lists were made from each user's best rows in {self.name}{excluded}.")
        sign = -1 if direction == "lower" else 1
        lists = build_scored_lists(
            users[is_unseen], items[is_unseen], sign * scores[is_unseen], item_map
        )
        return lists.select_top_k(self.k)

    def _note_no_lists(self) -> None:
        self.notes.append(
            f"No lists were made from {self.name}: it scores little beyond the users' own rows. "
            "For lists, score each user's candidates."
        )


def build_scored_lists(
    users: np.ndarray, items: np.ndarray, scores: np.ndarray, item_map: IdMap
) -> ItemLists:
    """Return each user's items by descending score. A repeated pair keeps its highest score.

    Args:
        users: The user index of each row. Shape (row_count,).
        items: The index in `item_map` of each row's item. Shape (row_count,).
        scores: Finite, and higher is better. Shape (row_count,).
        item_map: The item ids, which break ties.
    """
    order = argsort_entries(users, -scores)
    order = order[~pd.Index(users[order] << 32 | items[order]).duplicated()]
    list_users, lengths = np.unique(users[order], return_counts=True)
    lists = ItemLists.from_lengths(list_users, lengths, items[order], scores[order])
    return break_ties(lists, find_ties(lists, scores[order]), item_map)
