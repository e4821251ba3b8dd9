"""A comparison's trade-off curves, and their form in comparison.json."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CurvePoint:
    """One point of a curve: its test metrics, with an entry for each seed."""

    accuracy: list[float]
    fairness: list[float]
    floor: list[float]
    fair_weight: list[float | None]
    runs: list[str]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> CurvePoint:
        accuracy, fairness, null_mean = (
            [math.nan if value is None else value for value in stored[name]]
            for name in ("accuracy", "fairness", "floor")
        )
        return cls(accuracy, fairness, null_mean, stored["fair_weight"], stored["runs"])


@dataclass(frozen=True)
class Curve:
    label: str
    base_model: str
    base: CurvePoint
    # By rising weight.
    points: list[CurvePoint]
    # For each allowed loss of accuracy: the point that validation metrics chose.
    within: list[CurvePoint]
    # With `datasets`, the label of its data set.
    dataset: str | None = None


@dataclass(frozen=True)
class TradeOff:
    accuracy_key: str
    fairness_key: str
    losses: list[float]
    curves: list[Curve]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TradeOff:
        curves = [
            Curve(
                curve["label"],
                curve["base_model"],
                CurvePoint.from_json(curve["base"]),
                list(map(CurvePoint.from_json, curve["points"])),
                list(map(CurvePoint.from_json, curve["within"])),
                curve.get("dataset"),
            )
            for curve in stored["curves"]
        ]
        return cls(stored["accuracy_key"], stored["fairness_key"], stored["losses"], curves)
