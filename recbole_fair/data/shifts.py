"""The group distributions under which an attribute is tested, from the options."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat

from recbole_fair.config.schema import Options
from recbole_fair.data.groups import Groups
from recbole_fair.errors import InputError, suggest
from recbole_fair.metrics.sampler import Distribution, default_distributions

_ROUNDING = 0.011


class _Shares(Options):
    shift_distributions: dict[str, NonNegativeFloat]


def build_distributions(
    attribute: str,
    user_groups: Mapping[str, Groups],
    settings: Mapping[str, Any],
    strict: bool = False,
) -> dict[str, Distribution]:
    """Return the uniform distribution, then the stated ones or else the default two extremes.

    `user_groups` has `attribute`, and each attribute that a distribution is `given`.

    Unless `strict`, a stated group that nobody here belongs to is passed over: a split or the
    known users may lack a small group.
    """
    groups, stated = user_groups[attribute], settings["shift_distributions"].get(attribute)
    distributions = default_distributions(groups.sizes)
    if not stated:
        return distributions
    distributions = {"uniform": distributions["uniform"]}
    for name, spec in stated.items():
        where = f"shift_distributions.{attribute}.{name}"
        if name in ("true", "uniform"):
            raise InputError(f"{where}: that distribution is always included. Use another name.")
        if "by_group" not in spec:
            distributions[name] = Distribution(_parse_shares(spec, groups, where, strict)[None])
            continue
        if spec.keys() != {"given", "by_group"} or not isinstance(spec["by_group"], dict):
            raise InputError(f"{where} must be {{given: COLUMN, by_group: {{VALUE: SHARES}}}}.")
        condition_groups = user_groups[str(spec["given"])]
        table = np.zeros((len(condition_groups.names), len(groups.names)))
        for row, value in enumerate(condition_groups.names):
            if value not in spec["by_group"]:
                raise InputError(f"{where} has no shares for {spec['given']} '{value}'. Add them.")
            table[row] = _parse_shares(spec["by_group"][value], groups, f"{where}.{value}", strict)
        # The last row, which code -1 picks, serves users whose `given` attribute is unknown.
        overall = condition_groups.sizes @ table / condition_groups.sizes.sum()
        distributions[name] = Distribution(np.vstack([table, overall]), condition_groups.codes)
    return distributions


def _parse_shares(spec: Any, groups: Groups, where: str, strict: bool) -> np.ndarray:
    """Groups that are not listed share what is left equally."""
    listed = _Shares.read({"shift_distributions": spec}).shift_distributions
    for name in listed if strict else ():
        if name not in groups.names:
            raise InputError(
                f"{where} names an unknown group '{name}'. {suggest(name, groups.names)}"
            )
    left = 1 - sum(listed.values())
    others = sum(name not in listed for name in groups.names)
    if left < -_ROUNDING or (strict and not others and left > _ROUNDING):
        raise InputError(f"The shares in {where} add up to {1 - left:g}. Make them add up to 1.")
    each = left / others if others and left > 1e-9 else 0.0
    shares = np.array([listed.get(name, each) for name in groups.names])
    return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))
