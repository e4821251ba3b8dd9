"""Measures and removes group unfairness in recommenders, as a RecBole plugin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recbole_fair.api import (
    apply,
    audit,
    compare,
    convert,
    debias,
    evaluate,
    import_data,
    load,
    recommend,
    rerank,
    run,
    save_figures,
    shift,
    sweep,
)
from recbole_fair.config.registry import register_base_model, register_method, register_metric
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.hooks import install_hooks

if TYPE_CHECKING:
    from recbole_fair.serving.reranker import Reranker

__all__ = [
    "InputError",
    "Reranker",
    "apply",
    "audit",
    "compare",
    "convert",
    "debias",
    "evaluate",
    "import_data",
    "load",
    "recommend",
    "register_base_model",
    "register_method",
    "register_metric",
    "rerank",
    "run",
    "save_figures",
    "shift",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """Imports some public names on first use, since they need pandas and `--help` must be quick."""
    if name == "Reranker":
        return import_module("recbole_fair.serving.reranker").Reranker
    if name == "metrics":
        return import_module("recbole_fair.metrics")
    raise AttributeError(f"module 'recbole_fair' has no attribute '{name}'")


install_hooks()
