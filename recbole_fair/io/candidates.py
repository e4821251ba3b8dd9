"""The scores by which a ranker's candidates are re-ranked."""

from copy import replace

import numpy as np

from recbole_fair.data.item_lists import ItemLists
from recbole_fair.io.lists import ListTable

# Only this many of each user's best candidates are re-ranked.
MAX_CANDIDATES = 1000


def has_complete_scores(candidates: ListTable) -> bool:
    """Return whether every one of `candidates` has a finite score."""
    return candidates.lists.scores is not None and candidates.missing_score_location is None


def compute_rank_scores(ranks: np.ndarray) -> np.ndarray:
    """Return the scores that stand in for a ranker's, from the zero-based `ranks`."""
    return -np.log1p(ranks)


def score_candidates(lists: ItemLists, use_scores: bool) -> tuple[ItemLists, list[str]]:
    """Return `lists` cut to `MAX_CANDIDATES`, with descending scores, and notes on the changes.

    Args:
        lists: The candidates. If `use_scores` is true, all their scores must be finite.
        use_scores: Whether to keep the scores, or to replace them with `compute_rank_scores`.
    """
    scores, notes = lists.scores, []
    if scores is None or not use_scores:
        notes.append("scores are made from the order alone.")
        scores = compute_rank_scores(lists.get_ranks())
    else:
        is_rising = np.append(False, scores[1:] > scores[:-1])
        is_rising[lists.offsets[:-1]] = False
        if is_rising.any():
            notes.append("ranks and scores disagree, so each user's scores are reassigned by rank.")
            scores = scores[np.lexsort((-scores, lists.get_list_indices()))]
    if unused_count := int((lists.lengths - MAX_CANDIDATES).clip(min=0).sum()):
        notes.append(f"{unused_count:,} rows come after rank {MAX_CANDIDATES:,}, and are not used.")
    return replace(lists, scores=scores).select_top_k(MAX_CANDIDATES), notes
