"""Which attributes a compositional method filters out. A subset is a bit mask of attributes."""

from collections.abc import Mapping
from typing import Any

import torch

from recbole_fair.config.schema import (
    OneOrMore,
    Options,
    Role,
    key,
)
from recbole_fair.errors import InputError, suggest

# Each subset has its own stored statistics, or its own filter.
_MOST_ATTRIBUTES = 6


class SubsetOptions(Options):
    compositional: bool = key(
        "Trains one filter for each attribute, on random subsets of the attributes."
    )
    filtered_attributes: OneOrMore[str] | None = key(
        "With compositional=true: the attributes whose filters are applied. By default all.",
        Role.MEASUREMENT,
    )


class Subsets:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        options = SubsetOptions.read(settings)
        self.names: list[str] = list(dict.fromkeys(settings["sensitive_attributes"] or []))
        self.n_filters = len(self.names) if options.compositional else 1
        if self.n_filters > _MOST_ATTRIBUTES:
            raise InputError(
                f"A compositional filter takes at most {_MOST_ATTRIBUTES} attributes. "
                "Name fewer, or use --compositional=false."
            )
        wanted = options.filtered_attributes or self.names
        for name in wanted:
            if name not in self.names:
                hint = suggest(name, self.names)
                raise InputError(
                    f"filtered_attributes: '{name}' is not a sensitive attribute. {hint}"
                )
        if not options.compositional and set(wanted) != set(self.names):
            raise InputError("filtered_attributes needs a run trained with --compositional=true.")
        self.everything = 2**self.n_filters - 1
        self.served = self.everything
        if options.compositional:
            self.served = sum(1 << self.names.index(name) for name in set(wanted))

    def draw(self) -> int:
        return int(torch.randint(1, self.everything + 1, ()))

    def attributes(self, subset: int) -> list[str]:
        if self.n_filters == 1:
            return self.names
        return [name for number, name in enumerate(self.names) if subset >> number & 1]
