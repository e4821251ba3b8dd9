"""The fitted forms of Rebalance on a model. Both compute

    score * exp(propensities @ slopes) - propensities @ multipliers + item offset.

For a dot-product model, the added terms become extra columns of the user and item vectors.
"""

from dataclasses import dataclass

from array_api_compat import array_namespace

from recbole_fair.io.similarity import normalize_rows
from recbole_fair.postprocessing.anchor_regression import AnchorRegression
from recbole_fair.postprocessing.propensities import PropensityModel
from recbole_fair.postprocessing.transform import Array, Transform, TransformContext


@dataclass(frozen=True)
class IndexedAdjustment(Transform):
    """An adjustment that is looked up by user and item index.

    Attributes:
        propensities: Shape (user_count, propensity_count). Item offsets have a column of ones.
        multipliers: For lists, shape (item_count, propensity_count). For mean scores all items
            share them, and the shape is (propensity_count,).
        slopes: For mean scores only. Shape (propensity_count,).
    """

    propensities: Array
    multipliers: Array
    slopes: Array | None = None

    def apply(self, users: Array, items: Array, owners: TransformContext) -> tuple[Array, Array]:
        propensities = self.propensities[owners.users]
        if self.slopes is not None:
            return _calibrate_vectors(users, items, propensities, self.multipliers, self.slopes)
        return _append_columns(users, items, -propensities, self.multipliers[owners.items])

    def rescore(self, raw: Array, users: Array, items: Array) -> Array:
        if self.slopes is not None:
            propensities = self.propensities[users]
            scales = array_namespace(raw).exp(propensities @ self.slopes)
            return raw * scales - propensities @ self.multipliers
        for propensities, multipliers in zip(self.propensities.T, self.multipliers.T, strict=True):
            raw = raw - propensities[users] * multipliers[items]
        return raw


@dataclass(frozen=True)
class VectorAdjustment(Transform):
    """An adjustment that is a function of a dot-product model's vectors, so it covers new ones.

    Attributes:
        propensity_model: None if only item groups are balanced.
        multipliers: For mean scores. Shape (propensity_count,).
        slopes: For mean scores. Shape (propensity_count,).
        multiplier_model: For lists: the multipliers as a function of an item's vector.
        item_covariance: For lists: a user's propensities are scaled by `compute_score_scales`
            under this covariance. Shape (width, width).
        item_offsets: The sum of the multipliers of each known item's groups. A vector does not show
            its item's groups, so a new item's offset is passed in. Shape (item_count,).
    """

    propensity_model: PropensityModel | None = None
    multipliers: Array | None = None
    slopes: Array | None = None
    multiplier_model: AnchorRegression | None = None
    item_covariance: Array | None = None
    item_offsets: Array | None = None

    def apply(self, users: Array, items: Array, owners: TransformContext) -> tuple[Array, Array]:
        if self.propensity_model and self.multiplier_model:
            propensities = self.compute_list_propensities(users, owners.members)
            multipliers = self.multiplier_model.predict(items)
            users, items = _append_columns(users, items, -propensities, multipliers)
        elif self.propensity_model:
            propensities = self.propensity_model(users, owners.members)
            return _calibrate_vectors(users, items, propensities, self.multipliers, self.slopes)
        if self.item_offsets is None:
            return users, items
        offsets = 0 * items[:, :1] if owners.boosts is None else owners.boosts
        if owners.items is not None:
            offsets = self.item_offsets[owners.items][:, None]
        ones = array_namespace(users).ones_like(users[:, :1])
        return _append_columns(users, items, ones, offsets)

    def compute_list_propensities(self, users: Array, memberships: Array | None) -> Array:
        """Return the propensities of the vectors `users`, in the units of their scores."""
        assert self.propensity_model is not None
        scales = compute_score_scales(users, self.item_covariance)
        return self.propensity_model(normalize_rows(users), memberships) * scales[:, None]


def compute_score_scales(users: Array, item_covariance: Array) -> Array:
    """Return the standard deviation of each user's dot products with items. Shape (user_count,)."""
    return ((users @ item_covariance) * users).sum(axis=1).clip(0, None) ** 0.5


def _calibrate_vectors(
    users: Array, items: Array, propensities: Array, multipliers: Array, slopes: Array
) -> tuple[Array, Array]:
    xp = array_namespace(users)
    scaled, shifts = (
        users * xp.exp(propensities @ slopes[:, None]),
        propensities @ multipliers[:, None],
    )
    return _append_columns(scaled, items, -shifts, xp.ones_like(items[:, :1]))


def _append_columns(
    users: Array, items: Array, user_columns: Array, item_columns: Array
) -> tuple[Array, Array]:
    xp = array_namespace(users)
    return xp.concat([users, user_columns], axis=1), xp.concat([items, item_columns], axis=1)
