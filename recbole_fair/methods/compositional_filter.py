"""Compositional filters (Bose and Hamilton 2019): FairGo without its graph term."""

from collections.abc import Mapping
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.methods.fairgo import FairGo


class CompositionalFilter(FairGo):
    @classmethod
    def check(cls, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        if settings["graph_weight"]:
            raise InputError("CompositionalFilter has no graph term. Use --model=FairGo for one.")
