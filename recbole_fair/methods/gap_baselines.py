"""GapReg and FairMixup (Chuang and Mroueh 2021): MACE's two penalties, on the true groups only."""

from collections.abc import Mapping
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.methods.ecgf import GapOptions, GapPenalised


class GapReg(GapPenalised):
    Options = GapOptions
    constraint = "gapreg"

    @classmethod
    def check(cls, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        if GapOptions.read(settings).fair_constraint != cls.constraint:
            raise InputError(
                f"{cls.__name__} always uses fair_constraint={cls.constraint}. "
                "Choose between --model=GapReg and --model=FairMixup instead."
            )

    def build(self) -> None:
        self.options = GapOptions.read(self.settings)


class FairMixup(GapReg):
    constraint = "mixup"
