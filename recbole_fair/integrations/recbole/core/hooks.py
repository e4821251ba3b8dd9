"""Plugs our classes into RecBole, each at the moment the part that needs it is imported."""

import os
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from recbole_fair.config.registry import is_plugin_model
from recbole_fair.integrations.recbole.core import repairs, script_repairs

_METRICS_MODULE = "recbole_fair.integrations.recbole.evaluation.metrics"


def install_hooks() -> None:
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        # On large data, page faults would otherwise take as long as the arithmetic.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    hooks: list[tuple[str, Callable[[ModuleType], None]]] = [
        ("utils", repairs.restore_numpy_aliases),
        ("utils", repairs.guard_checkpoints),
        ("config.configurator", _route_config),
        ("evaluator", _register_metrics),
        (
            "trainer",
            _register_class("Trainer", "recbole_fair.integrations.recbole.scripts:Trainer"),
        ),
        ("trainer.trainer", _measure_in_trainers),
        (
            "data.dataset",
            _register_class("Dataset", "recbole_fair.integrations.recbole.scripts:Dataset"),
        ),
        ("data.dataset.dataset", repairs.restore_pandas),
        ("data.dataloader.abstract_dataloader", script_repairs.restore_fork_workers),
        ("trainer.hyper_tuning", script_repairs.restore_exhaustive_search),
        ("model.abstract_recommender", repairs.restore_dok_update),
        ("model.sequential_recommender.sine", repairs.end_anomaly_mode),
    ]
    for module, hook in hooks:
        register_post_import_hook(hook, f"recbole.{module}")
    repairs.register_model_repairs()


def _resolve_lazily(target: str) -> Callable[..., Any]:
    return lambda *arguments: resolve_name(target)(*arguments)


def _register_metrics(evaluator: ModuleType) -> None:
    resolve_name(f"{_METRICS_MODULE}:register_with_recbole")()
    wrap_function_wrapper(
        evaluator,
        "Collector.data_collect",
        _resolve_lazily(f"{_METRICS_MODULE}:store_training_rows"),
    )


def _measure_in_trainers(trainers: ModuleType) -> None:
    evaluate = _resolve_lazily(f"{_METRICS_MODULE}:evaluate_with_plugin_metrics")
    wrap_function_wrapper(trainers, "Trainer.evaluate", evaluate)


def _route_config(configurator: ModuleType) -> None:
    """Makes RecBole's `Config(model="MACE")` give our configuration, with our defaults."""
    recbole_model = configurator.Config

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        if cls is recbole_model:
            cls = resolve_name("recbole_fair.integrations.recbole.core.config:select_config_class")(
                *args, **kwargs
            )
        return object.__new__(cls)

    recbole_model.__new__ = staticmethod(new)
    # The original reads aliases that NumPy 2 no longer has.
    recbole_model.compatibility_settings = repairs.restore_numpy_aliases
    accept = _resolve_lazily(f"{_METRICS_MODULE}:accept_plugin_metrics")
    wrap_function_wrapper(configurator, "Config._set_default_parameters", accept)


def _register_class(suffix: str, target: str) -> Callable[[ModuleType], None]:
    """RecBole looks for `<Model>Trainer` and `<Model>Dataset` as attributes of its packages."""

    def find(attribute: str) -> Any:
        if attribute.endswith(suffix) and is_plugin_model(attribute.removesuffix(suffix)):
            return resolve_name(target)
        raise AttributeError(attribute)

    return lambda package: package.__dict__.update(__getattr__=find)
