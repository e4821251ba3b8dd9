"""Item multipliers as a function of item vectors: a linear model, plus narrow Gaussian kernels
that reproduce the multipliers of the most important items (the anchors)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from array_api_compat import array_namespace

from recbole_fair.postprocessing.transform import Array, ArrayRecord

_MAX_ANCHORS = 2048
# An anchor's kernel decays to exp(-_KERNEL_DECAY) at the nearest other anchor.
_KERNEL_DECAY = 12
# Few enough for their distances to stay in the CPU cache.
_ITEMS_PER_BATCH = 256


@dataclass(frozen=True)
class AnchorRegression(ArrayRecord):
    """A fitted regression from item vectors to multipliers.

    Attributes:
        anchors: The anchors' vectors. Shape (anchor_count, width).
        bandwidths: The squared distance over which each kernel decays. Shape (anchor_count,).
        coefficients: Those of an item's vector, of a constant, and of each anchor's kernel.
            Shape (width + 1 + anchor_count, propensity_count).
    """

    anchors: Array
    bandwidths: Array
    coefficients: Array

    @classmethod
    def fit(cls, items: np.ndarray, multipliers: np.ndarray, list_counts: np.ndarray) -> Self:
        """Fit the regression. The anchors have the largest list count times multiplier norm.

        Args:
            items: Item vectors. Row 0 is padding. Shape (item_count, width).
            multipliers: Shape (item_count, propensity_count).
            list_counts: The number of lists that hold each item. Shape (item_count,).
        """
        importance = (1 + list_counts) * np.linalg.norm(multipliers, axis=1)
        indices = 1 + np.argsort(-importance[1:], kind="stable")[:_MAX_ANCHORS]
        anchors, targets = items[indices], multipliers[indices]
        design = np.column_stack([anchors, np.ones(len(indices))])
        root_weights = np.sqrt(1 + list_counts[indices])[:, None]
        linear = np.linalg.lstsq(design * root_weights, targets * root_weights, rcond=1e-3)[0]

        distances = np.matmul(*_factorize_distances(anchors, anchors))
        # Vectors that are this close are equal in float32, and share one multiplier.
        min_distance = 1e-4 * distances.mean() + 1e-12
        distances[distances <= min_distance] = 1e4 * min_distance
        bandwidths = np.maximum(distances.min(axis=1) / _KERNEL_DECAY, min_distance)
        kernel_sums = _sum_kernels(np.ones_like(anchors[:, :1]), anchors, anchors, bandwidths)
        coefficients = np.vstack([linear, (targets - design @ linear) / kernel_sums])
        return cls(*(array.astype(np.float32) for array in (anchors, bandwidths, coefficients)))

    def predict(self, items: Array) -> Array:
        """Return the multipliers of `items` (count, width). Shape (count, propensity_count)."""
        width, coefficients = items.shape[1], self.coefficients
        residuals = _sum_kernels(coefficients[width + 1 :], items, self.anchors, self.bandwidths)
        return items @ coefficients[:width] + coefficients[width] + residuals


def _sum_kernels(values: Array, items: Array, anchors: Array, bandwidths: Array) -> Array:
    """Return, for each of `items`, the sum of the anchors' `values` weighted by their kernels."""
    xp = array_namespace(items)
    left, right = _factorize_distances(items, anchors)
    right = -right / bandwidths

    def sum_batch(batch: Array) -> Array:
        # Denormal numbers would slow the last product many times over.
        return xp.exp((batch @ right).clip(-30, 0)) @ values

    if len(items) <= _ITEMS_PER_BATCH:
        return sum_batch(left)
    starts = range(0, len(items), _ITEMS_PER_BATCH)
    return xp.concat([sum_batch(left[start : start + _ITEMS_PER_BATCH]) for start in starts])


def _factorize_distances(items: Array, anchors: Array) -> tuple[Array, Array]:
    """Return two matrices whose product is the squared distance of each item from each anchor."""
    # Centring first keeps an offset that all items share from using up float32's precision.
    xp, centre = array_namespace(items), anchors.mean(axis=0)
    items, anchors = items - centre, anchors - centre
    item_norms, anchor_norms = ((v * v).sum(axis=1, keepdims=True) for v in (items, anchors))
    left = xp.concat([items, item_norms, xp.ones_like(item_norms)], axis=1)
    return left, xp.concat([-2 * anchors, xp.ones_like(anchor_norms), anchor_norms], axis=1).T
