"""Migrates the checkpoint keys of a fitted Rebalance from formats 4 to 6."""

import re
from collections.abc import Mapping

_VECTOR_FIELDS = {
    "tilting": "propensity_model",
    "spread": "item_covariance",
    "anchors": "multiplier_model__anchors",
    "reach": "multiplier_model__bandwidths",
    "prices": "multiplier_model__coefficients",
    "by_number": "item_offsets",
}
_SCORE_FIELDS = {
    "tilts": "propensities",
    "tilting": "propensity_model",
    "prices": "multipliers",
    "slopes": "slopes",
}
# For each old prefix: the new one, and the new name of each field.
_PREFIXES = {
    "ScoreShifts": ("IndexedAdjustment", _SCORE_FIELDS),
    "ListPrices": ("IndexedAdjustment", _SCORE_FIELDS),
    "VectorScoreShifts": ("VectorAdjustment", _SCORE_FIELDS),
    "VectorListPrices": ("VectorAdjustment", _VECTOR_FIELDS),
    "ItemBoosts": ("VectorAdjustment", _VECTOR_FIELDS),
    "BoostedListPrices__prices": ("VectorAdjustment", _VECTOR_FIELDS),
    "BoostedListPrices__boosts": ("VectorAdjustment", _VECTOR_FIELDS),
}
_OLD_KEY = re.compile(rf"^fix\.({'|'.join(_PREFIXES)})__(\w+?)(?=__|$)")


def migrate_rebalance_keys[T](state: Mapping[str, T]) -> dict[str, T]:
    """Return the model `state` with the current key names. Other keys are unchanged."""

    def rename_key(match: re.Match[str]) -> str:
        prefix, fields = _PREFIXES[match[1]]
        return f"fix.{prefix}__{fields[match[2]]}"

    return {_OLD_KEY.sub(rename_key, name): tensor for name, tensor in state.items()}
