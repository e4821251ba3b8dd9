"""Stratified samples of users, and the weights that map them back to the population."""

from collections.abc import Sequence

import numpy as np

from recbole_fair.metrics.sampler import stream

_RAKING_ITERATIONS = 20


def draw_stratified_sample(
    attribute_codes: Sequence[np.ndarray],
    is_served: np.ndarray,
    sampling_rate: float,
    min_group_size: int,
    seed: int,
) -> np.ndarray:
    """Return each user's sampling weight, which is 0 for a user who is not drawn.

    The weights of a group's served users add up to their count in the population.

    Args:
        attribute_codes: For each attribute, every user's group code or -1. Shape (user_count,).
        is_served: Which users have rows in the sampled table. Shape (user_count,).
        sampling_rate: The probability with which any user is drawn.
        min_group_size: A group's rate is raised until this many of its served users are drawn. In
            a group with no served user, it counts all users.
        seed: The seed of the draw.
    """
    priorities = stream(seed, "sample").random(len(is_served))
    strata = [codes + 1 for codes in attribute_codes]
    probabilities = np.full(len(is_served), sampling_rate)
    for codes in strata:
        is_counted = is_served | (np.bincount(codes, is_served)[codes] == 0)
        thresholds = _find_thresholds(codes[is_counted], priorities[is_counted], min_group_size)
        probabilities = np.maximum(probabilities, thresholds[codes])
    weights = (priorities < probabilities) / probabilities
    # A user who is drawn with certainty keeps the weight 1.
    is_random = is_served & (probabilities < 1)
    rows = np.flatnonzero(is_random & (weights > 0))
    margins = [
        (codes[rows], np.bincount(codes, is_random))
        for codes in strata or [np.zeros(len(is_served), dtype=int)]
    ]
    for codes, counts in margins * _RAKING_ITERATIONS:
        weights[rows] *= counts[codes] / np.bincount(codes, weights[rows])[codes]
    return weights


def equalize_weights(
    codes: np.ndarray, group_count: int, user_weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | float]:
    """Thin a weighted sample until it is a simple random sample within each group.

    Users who were drawn for another attribute's small group would bias this attribute's groups.
    Rejection sampling removes that surplus, so metrics and permutation tests need no user weights.

    Returns:
        `codes` with -1 for the rejected users, and the weight of one remaining user in each group,
        of shape (group_count,). Without `user_weights`, they are `codes` and 1.
    """
    if user_weights is None:
        return codes, 1.0
    max_weights = np.ones(group_count + 1)
    np.maximum.at(max_weights, codes, user_weights)
    is_kept = stream(0, "thinning").random(len(codes)) * max_weights[codes] < user_weights
    return np.where(is_kept, codes, -1), max_weights[:-1]


def _find_thresholds(codes: np.ndarray, priorities: np.ndarray, count: int) -> np.ndarray:
    """Return for each code the priority that exactly `count` of its users are under, or else 1."""
    sizes, order = np.bincount(codes), np.lexsort((priorities, codes))
    next_rows = order.take(np.cumsum(sizes) - sizes + count, mode="clip")
    return np.where(sizes > count, priorities[next_rows], 1.0)
