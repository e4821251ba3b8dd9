"""The metrics that exist, and their labels and definitions."""

import pkgutil
from collections.abc import Collection, Iterable
from functools import cache
from importlib import import_module

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.config.registry import METRICS
from recbole_fair.errors import InputError, OptionsError, suggest
from recbole_fair.measure import declared
from recbole_fair.measure.evidence import Need
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.recbole_metrics import list_recbole_metrics, lookup_recbole_metric
from recbole_fair.measure.user_metric import UserMetric

# Two names in `metrics` stand for more than one metric.
USUAL, GROUP_ACCURACY = "usual", "groupaccuracy"

_OF_EVERY_RUN: set[Need] = {"lists", "history", "item_groups", "user_vectors", "neighbourhoods"}
_OF_SCORED_ROWS: set[Need] = {"scores", "targets", "chances", "items"}
# The kinds of evaluation data that a run of each task provides.
OFFERED: dict[str, set[Need]] = {
    "click": {*_OF_EVERY_RUN, *_OF_SCORED_ROWS, "labels"},
    "rating": _OF_EVERY_RUN | _OF_SCORED_ROWS,
    "ranking": {*_OF_EVERY_RUN, "answers"},
}
# The accuracy metrics that are measured beside any fairness metric, to show what it cost.
_ACCURACY = {"click": ["auc", "logloss"], "rating": ["rmse"], "ranking": ["ndcg"]}
# The fairness metric that is always measured on test data, so that a result has a verdict.
_MAIN_GAP = {"click": "delta_dp", "rating": "delta_dp", "ranking": "dp"}


def list_declared_metrics() -> dict[str, type[Metric]]:
    """The built-in and the registered metrics, by their names in lower case."""
    return _load_built_in_metrics() | {name.lower(): metric for name, metric in METRICS.items()}


@cache
def _load_built_in_metrics() -> dict[str, type[Metric]]:
    first = ["accuracy", "score_gaps", "list_gaps", "probes"]
    files = dict.fromkeys(
        [*first, *(file.name for file in pkgutil.iter_modules(declared.__path__))]
    )
    modules = [import_module(f"{declared.__name__}.{name}") for name in files]
    return {
        kind.figure_name(): kind
        for module in modules
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Metric) and kind.name
    }


def lookup_metric(name: str) -> type[Metric]:
    known = list_declared_metrics()
    if metric := known.get(name.lower()) or lookup_recbole_metric(name.lower()):
        return metric
    choices = [*known, *list_recbole_metrics(), USUAL, GROUP_ACCURACY]
    raise InputError(f"Unknown metric '{name}'. {suggest(name, choices, max_listed=60)}")


def check_metrics(names: Iterable[str], task: str) -> None:
    problems = []
    for name in names:
        try:
            _check_metric(name, task)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise OptionsError({"metrics": "\n".join(problems)})


def _check_metric(name: str, task: str) -> None:
    needs = set() if name.lower() in (USUAL, GROUP_ACCURACY) else set(lookup_metric(name).needs)
    # Any model can rank, so the metrics of lists suit every task.
    if not needs <= {*OFFERED[task], "answers"}:
        suiting = [other for other, offered in OFFERED.items() if needs <= offered]
        remedy = f"Choose another, or use --task={suiting[0]}." if suiting else "Choose another."
        raise InputError(f"The metric {name} does not apply to the {task} task. {remedy}")


def list_default_metrics(task: str | None) -> list[type[Metric]]:
    return [
        metric
        for metric in list_declared_metrics().values()
        if (task in metric.usual_tasks if task else metric.usual_tasks)
    ]


def select_run_metrics(
    names: Iterable[str], task: str, options: MeasuringOptions, is_test: bool
) -> list[type[Metric]]:
    """The metrics that `names` stand for. On validation rows, `usual` stands only for the metrics
    that are cheap enough to repeat after each epoch."""
    listed = [name.lower() for name in names]
    chosen = [lookup_metric(name) for name in listed if name not in (USUAL, GROUP_ACCURACY)]
    if USUAL in listed:
        suiting = [
            metric for metric in list_default_metrics(task) if set(metric.needs) <= OFFERED[task]
        ]
        chosen += [metric for metric in suiting if is_test or task in metric.watched_tasks]
    if is_test:
        chosen.append(lookup_metric(_MAIN_GAP[task]))
    if not all(map(is_accuracy, chosen)) or GROUP_ACCURACY in listed:
        chosen = [*map(lookup_metric, _ACCURACY[task]), *chosen]
    return [metric for metric in dict.fromkeys(chosen) if metric.is_wanted(options, is_test)]


def is_accuracy(metric: type[Metric]) -> bool:
    return issubclass(metric, UserMetric) and metric.is_accuracy


def is_quick(name: str) -> bool:
    """Whether a listed metric is worth repeating after each epoch."""
    if name.lower() in (USUAL, GROUP_ACCURACY):
        return name.lower() == USUAL
    return bool(lookup_metric(name).watched_tasks)


def find_metric_class(key: MetricKey) -> type[Metric] | None:
    """The metric class that computes `key`. None if it is RecBole's own, or is not registered."""
    metric_classes = list_declared_metrics().values()
    return next((metric for metric in metric_classes if key.name in metric.labels()), None)


def resolve_metric_name(option: str, key: str) -> str:
    """The name of the metric that gives the value which `option` names."""
    parsed = MetricKey.parse(key.lower())[0]
    if metric := find_metric_class(parsed) or lookup_recbole_metric(parsed.name):
        return metric.figure_name()
    metric_names = [
        name for metric_class in list_declared_metrics().values() for name in metric_class.labels()
    ]
    hint = suggest(parsed.name, [*metric_names, *list_recbole_metrics()], max_listed=60)
    raise InputError(f"Unknown {option} '{key}'. {hint}")


def is_higher_better(key: str | MetricKey) -> bool:
    key = MetricKey.parse(key.lower())[0] if isinstance(key, str) else key
    if key.name in ("coverage", "distinct_items", "selection_ratio", "worst_target_share"):
        return True
    metric = find_metric_class(key) or lookup_recbole_metric(key.name)
    return bool(metric and metric.bigger_is_better and not key.gap)


def format_metric_label(key: MetricKey) -> str:
    """The metric's name in reports, such as `CGF-DP (occupation)`."""
    metric = find_metric_class(key)
    text = metric.labels()[key.name] if metric else key.name.replace("_", " ").capitalize()
    if key.dispersion:
        text = (metric and metric.dispersion_label) or f"Between-group s.d. of {text}"
    parts = [text if key.k is None else f"{text}@{key.k}"]
    is_gap = key.gap and not key.dispersion
    endings = {"gap": is_gap, "at equal activity": key.adjusted, "hidden users": key.hidden}
    parts += [ending for ending, present in endings.items() if present]
    within = ": ".join(name for name in (key.attribute, key.part) if name is not None)
    return ", ".join(parts) + (f" ({within})" if within else "")


def get_metric_definition(key: MetricKey) -> tuple[str, str]:
    """The metric's term and its definition. Both are empty if its metric is unknown."""
    if (metric := find_metric_class(key)) is None:
        return "", ""
    if key.dispersion:
        return format_metric_label(MetricKey(key.name, dispersion=True)), metric.dispersion_meaning
    if key.name in metric.other_meanings:
        return metric.labels()[key.name], metric.other_meanings[key.name]
    if key.name == metric.figure_name() and (own := metric.part_meanings.get(key.part or "")):
        return f"{metric.label} ({key.part})", own
    return metric.label or metric.name, metric.meaning


def find_accuracy_key(keys: Collection[MetricKey], task: str | None = None) -> MetricKey | None:
    """The main accuracy metric among these. In a log it is the click rate."""
    overall = [key for key in keys if key.attribute is None]
    for name in (*_ACCURACY.get(task or "", []), "auc", "rmse", "ndcg", "click_rate"):
        if matches := [key for key in overall if key.name == name]:
            return next((key for key in matches if key.k == 10), matches[-1])
    return None
