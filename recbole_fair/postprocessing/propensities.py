"""Centred group propensities: how much likelier a user is to be in some groups than in others.

Rebalance subtracts a multiplier times each propensity from the user's scores. Propensities have
mean 0, so the adjustment transfers between groups and leaves the overall level unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from array_api_compat import array_namespace
from scipy.linalg import block_diag

from recbole_fair.data.groups import Groups
from recbole_fair.postprocessing.group_classifier import (
    GroupClassifier,
    compute_explained_variance,
    fit_group_classifier,
)
from recbole_fair.postprocessing.transform import Array, ArrayRecord

# Beyond this the probability is 0 or 1 anyway, and exp() may overflow.
MAX_LOGIT = 40


@dataclass(frozen=True)
class PropensityModel(ArrayRecord):
    """Maps user features to propensities. The groups of all attributes are concatenated.

    The field names are stored in checkpoints and exports.

    Attributes:
        weight: The group classifiers' weights. Shape (feature_count, group_count).
        bias: Their biases. Shape (group_count,).
        siblings: 1 where two groups belong to one attribute. Shape (group_count, group_count).
        bases: For each cohort, the linear map from group probabilities to propensities.
            Shape (cohort_count, group_count, propensity_count).
        centres: Each cohort's mean propensity. Shape (cohort_count, propensity_count).
        longest: The maximum norm of a user's propensities. A scalar.
        cost_weights: A user's propensities are divided by the mean of these under their group
            probabilities (see `equal_cost`). Shape (cohort_count, group_count), or None.
    """

    weight: Array
    bias: Array
    siblings: Array
    bases: Array
    centres: Array
    longest: Array
    cost_weights: Array | None = None

    def __call__(self, features: Array, memberships: Array | None = None) -> Array:
        """Return the propensities. Shape (user_count, cohort_count * propensity_count).

        Args:
            features: Shape (user_count, feature_count).
            memberships: The known groups, as `encode_one_hot_groups` returns them, or None.
        """
        return self.transform_probabilities(self.predict_probabilities(features), memberships)

    def predict_probabilities(self, features: Array) -> Array:
        """Return the group probabilities for `features`. Shape (user_count, group_count)."""
        logits = (features @ self.weight + self.bias).clip(-MAX_LOGIT, MAX_LOGIT)
        odds = array_namespace(logits).exp(logits)
        return odds / (odds @ self.siblings)

    def transform_probabilities(self, probabilities: Array, memberships: Array | None) -> Array:
        """Return the propensities for `probabilities` of shape (user_count, group_count)."""
        predicted = self.transform_cohort(0, probabilities)
        if len(self.bases) == 1:
            return predicted
        memberships = 0 * probabilities if memberships is None else memberships
        is_known = memberships.sum(axis=1, keepdims=True).clip(0, 1)
        merged = _merge_known_groups(probabilities, memberships, self.siblings)
        known = self.transform_cohort(1, merged)
        xp = array_namespace(probabilities)
        return xp.concat([predicted * (1 - is_known), known * is_known], axis=1)

    def transform_cohort(self, index: int, probabilities: Array) -> Array:
        """Return the propensities of users with `probabilities`, as members of cohort `index`."""
        centred = _clip_norm(probabilities @ self.bases[index], self.longest) - self.centres[index]
        if self.cost_weights is None:
            return centred
        return centred / (probabilities @ self.cost_weights[index][:, None])


@dataclass(frozen=True)
class Cohort:
    """Users among whom one set of multipliers must close the gaps.

    Attributes:
        mask: Whether each user is in the cohort. Shape (user_count,).
        probabilities: The groups of all users, as members of this cohort.
            Shape (user_count, group_count).
        propensities: Their propensities. Shape (user_count, propensity_count).
        unclipped: The same, before norm clipping, centring and cost weights.
        explained_variance: The largest `compute_explained_variance` of any attribute.
    """

    mask: np.ndarray
    probabilities: np.ndarray
    propensities: np.ndarray
    unclipped: np.ndarray
    explained_variance: float

    def scale_cost_weights(self, cost_weights: np.ndarray) -> np.ndarray:
        """Return the multiple of `cost_weights` (group_count,) under which multipliers close as
        much of a gap as they do without any. Step sizes and `fair_weight` then keep their scale."""
        squares = np.square(self.propensities[self.mask]).sum(axis=1) + 1e-12
        user_weights = self.probabilities[self.mask] @ cost_weights
        return (cost_weights * np.average(1 / user_weights, weights=squares)).astype(np.float32)

    def apply_cost_weights(self, cost_weights: np.ndarray) -> Self:
        user_weights = self.probabilities @ cost_weights
        return replace(self, propensities=self.propensities / user_weights[:, None])


@dataclass(frozen=True)
class Propensities:
    """The result of `fit_propensities`.

    Attributes:
        model: The function that serves new users.
        cohorts: All users, by predicted group; then, if known groups are used, the users of known
            group. They are solved separately, so that the latter are not over-corrected.
        memberships: The known groups, as `encode_one_hot_groups` returns them.
    """

    model: PropensityModel
    cohorts: list[Cohort]
    memberships: np.ndarray

    @cached_property
    def out_of_fold(self) -> np.ndarray:
        """Each user's propensities, from a classifier that was not trained on them.

        Shape (user_count, cohort_count * propensity_count).
        """
        return self.model.transform_probabilities(self.cohorts[0].probabilities, self.memberships)

    def apply_cost_weights(self, cost_weights: np.ndarray) -> Self:
        """Return these propensities under `cost_weights` (cohort_count, group_count)."""
        cohorts = list(map(Cohort.apply_cost_weights, self.cohorts, cost_weights, strict=True))
        return replace(self, model=replace(self.model, cost_weights=cost_weights), cohorts=cohorts)


def encode_one_hot_groups(attributes: Sequence[Groups]) -> np.ndarray:
    """Return the one-hot groups, with zeros for unknown ones. Shape (user_count, group_count)."""
    columns = [groups.codes[:, None] == np.arange(len(groups.names)) for groups in attributes]
    return np.hstack(columns).astype(np.float32)


def fit_classifiers(
    features: np.ndarray, attributes: Sequence[Groups], user_weights: np.ndarray | None = None
) -> list[GroupClassifier]:
    """Return `fit_group_classifier` for each of `attributes`."""
    return [
        fit_group_classifier(features, groups.codes, len(groups.names), user_weights)
        for groups in attributes
    ]


def fit_propensities(
    classifiers: Sequence[GroupClassifier],
    attributes: Sequence[Groups],
    activity: np.ndarray,
    *,
    user_weights: np.ndarray | None = None,
    use_known_groups: bool = False,
    max_norm: float = np.inf,
    max_count: int | None = None,
) -> Propensities:
    """Fit propensities whose mean, weighted by `activity` times `user_weights`, is 0.

    Args:
        classifiers: The result of `fit_classifiers`.
        attributes: The groups of each attribute.
        activity: Each user's row count or total exposure. Shape (user_count,).
        user_weights: Sampling weights, or None for equal ones. Shape (user_count,).
        use_known_groups: Whether users of known group form a second cohort.
        max_norm: A user's propensities are clipped to this norm.
        max_count: The maximum number of propensities for each attribute.
    """
    probabilities = np.hstack([classifier.chances for classifier in classifiers])
    memberships, group_counts = (
        encode_one_hot_groups(attributes),
        [len(g.names) for g in attributes],
    )
    siblings = block_diag(*(np.ones((count, count), np.float32) for count in group_counts))
    inputs = [(activity > 0, probabilities)]
    if use_known_groups and (is_known := memberships.any(axis=1) & (activity > 0)).any():
        inputs.append((is_known, _merge_known_groups(probabilities, memberships, siblings)))

    bases, centres, cohorts = [], [], []
    for mask, cohort_probabilities in inputs:
        sample_weights = None if user_weights is None else user_weights[mask]
        weights = activity[mask] * (1 if sample_weights is None else sample_weights)
        blocks = np.hsplit(cohort_probabilities[mask], np.cumsum(group_counts)[:-1])
        # An attribute that is hard to predict gets small propensities, which cost little accuracy.
        explained = np.array(
            [compute_explained_variance(block, sample_weights) for block in blocks]
        )
        pairs = zip(blocks, np.sqrt(explained / explained.max()), strict=True)
        basis = block_diag(
            *(scale * _fit_basis(block, weights, max_count) for block, scale in pairs)
        )
        unclipped = cohort_probabilities @ basis
        clipped = _clip_norm(unclipped, max_norm)
        centre = np.average(clipped[mask], axis=0, weights=weights)
        centred = (clipped - centre).astype(np.float32)
        cohorts.append(Cohort(mask, cohort_probabilities, centred, unclipped, explained.max()))
        bases.append(basis)
        centres.append(centre)
    weight = np.hstack([classifier.weight for classifier in classifiers])
    bias = np.hstack([classifier.bias for classifier in classifiers])
    arrays = weight, bias, siblings, bases, centres, max_norm
    model = PropensityModel(*(np.asarray(array, np.float32) for array in arrays))
    return Propensities(model, cohorts, memberships)


def _clip_norm(propensities: Array, max_norm: Array) -> Array:
    norms = (propensities * propensities).sum(axis=1, keepdims=True) ** 0.5
    return propensities / (norms / max_norm).clip(1, None)


def _merge_known_groups(probabilities: Array, memberships: Array, siblings: Array) -> Array:
    """Return `probabilities`, with the one-hot true group for each attribute that is known."""
    return memberships + probabilities * (1 - memberships @ siblings)


def _fit_basis(probabilities: np.ndarray, weights: np.ndarray, max_count: int | None) -> np.ndarray:
    """Return a basis such that the columns of `probabilities @ basis` are uncorrelated and centred.

    The first column has variance 1. The others are not whitened, which would spend accuracy on
    noise. A small group counts as much as a large one, as in the maximum pairwise difference.
    """
    shares = np.average(probabilities, axis=0, weights=weights)
    # Gives probability / share - 1. Probabilities sum to 1, so the -1 can be part of the matrix.
    to_ratios = (np.diag(1 / shares.clip(1e-9)) - 1) * (shares > 1e-9)
    ratios = probabilities @ to_ratios
    variances, axes = np.linalg.eigh((ratios.T * weights) @ ratios / weights.sum())
    count = min(len(shares) - 1, max_count or len(shares))
    return to_ratios @ axes[:, ::-1][:, :count] / np.sqrt(max(variances[-1], 1e-12))
