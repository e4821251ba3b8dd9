"""Our metrics as RecBole's metric classes, so that its `Config` and `Evaluator` know them."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any, ClassVar

from recbole.evaluator import register
from recbole.evaluator.base_metric import AbstractMetric
from recbole.utils import EvaluatorType

from recbole_fair.config.foreign import translate_foreign_options
from recbole_fair.errors import InputError
from recbole_fair.measure.catalogue import GROUP_ACCURACY, OFFERED, list_declared_metrics

# Under this name the collector leaves a function from a metric's name to its metrics.
FIGURES = "fair.figures"


class Derived(AbstractMetric):
    metric_need: ClassVar[list[str]] = []

    def calculate_metric(self, dataobject: Any) -> dict[str, float]:
        if FIGURES not in dataobject:
            raise InputError(f"The metric {type(self).__name__} needs RecBole's Trainer, or ours.")
        compute_metrics: Callable[[str], dict[str, float]] = dataobject.get(FIGURES)
        return compute_metrics(type(self).__name__)


def register_with_recbole() -> None:
    """Accuracy stays RecBole's own, and so does any name that a user's script has added."""
    smaller = {
        name: metric.bigger_is_better is False for name, metric in list_declared_metrics().items()
    }
    for name, is_smaller in (smaller | {GROUP_ACCURACY: False}).items():
        if name not in register.metrics_dict:
            register.metrics_dict[name] = type(name, (Derived,), {"smaller": is_smaller})
            register.metric_information[name] = Derived.metric_need
            register.metric_types[name] = EvaluatorType.RANKING
            if is_smaller:
                register.smaller_metrics.append(name)


def select_plugin_metrics(metrics: Iterable[str]) -> list[str]:
    kinds = {name: register.metrics_dict.get(name.lower(), object) for name in metrics}
    return [name for name, kind in kinds.items() if issubclass(kind, Derived)]


def accept_plugin_metrics(settle: Callable[[], None], config: Any, *_: Any) -> None:
    """Wraps the step of RecBole's `Config` that wants all metrics to be of lists, or all of values.

    Ours go with either.
    """
    # Some may have been registered since RecBole was imported.
    register_with_recbole()
    values = config.final_config_dict
    listed = [values["metrics"]] if isinstance(values["metrics"], str) else values["metrics"]
    if not all(name.lower() in register.metrics_dict for name in listed):
        listed = translate_foreign_options({"metrics": listed})["metrics"]
    if not (plugin_names := select_plugin_metrics(listed)):
        return settle()
    known = list_declared_metrics()
    needs = {
        need for name in plugin_names if name.lower() in known for need in known[name.lower()].needs
    }
    ranks = needs <= OFFERED["ranking"] and "labeled" not in str(values["eval_args"].get("mode"))
    # Fairness is never reported alone, so an accuracy metric is added if none is listed.
    default_name = "NDCG" if ranks else "AUC"
    recbole_names = [name for name in listed if name not in plugin_names] or [default_name]
    values["metrics"] = recbole_names
    settle()
    values["metrics"] = [*recbole_names, *plugin_names]


def store_training_rows(
    collect: Callable[..., None], collector: Any, arguments: Any, options: Any
) -> None:
    """Wraps `Collector.data_collect`: some of our metrics read the training rows."""
    collect(*arguments, **options)
    if select_plugin_metrics(collector.config["metrics"]):
        collector.training_rows = (arguments[0] if arguments else options["train_data"])._dataset


def evaluate_with_plugin_metrics(
    evaluate: Callable[..., Any], trainer: Any, arguments: Any, options: Any
) -> Any:
    """Wraps `Trainer.evaluate`."""
    loader = arguments[0] if arguments else options["eval_data"]
    if not (loader and select_plugin_metrics(trainer.config["metrics"])):
        return evaluate(*arguments, **options)
    watcher = resolve_name("recbole_fair.integrations.recbole.evaluation.collector:FairCollector")(
        trainer, loader._dataset
    )
    collector, trainer.eval_collector = trainer.eval_collector, watcher
    try:
        return evaluate(*arguments, **options)
    finally:
        trainer.eval_collector = collector
