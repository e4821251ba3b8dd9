"""Fairness metrics on plain arrays. Needs neither torch nor RecBole."""

from importlib import import_module
from typing import Any

# Loaded on first use, because the probes bring in scikit-learn.
_MODULE_BY_NAME = {
    "counterfactual": ("cgf", "cgf_dp", "cgf_eo"),
    "gaps": ("delta_dp", "delta_eo"),
    "item_gaps": ("differential_fairness", "equal_opportunity", "statistical_parity", "yao_huang"),
    "lists": ("coverage", "dp_at_k", "eo_at_k"),
    "per_group": ("by_group", "group_figures"),
    "probes": ("probe",),
}

__all__ = [name for names in _MODULE_BY_NAME.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULE_BY_NAME.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
