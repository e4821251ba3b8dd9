"""RecBole's own metrics, such as GAUC and GiniIndex, on our evaluation data."""

from collections import Counter
from functools import cache
from typing import Any, ClassVar

import numpy as np

from recbole_fair.measure.evidence import Need
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import TASKS, Metric

# RecBole rounds every metric, by default to 4 decimal places.
_UNROUNDED = 20
MEAN_RANK = "rec.meanrank"
_NEEDS: dict[str, tuple[Need, ...]] = {
    "rec.score": ("scores",),
    "data.label": ("scores", "targets"),
    "rec.items": ("lists",),
    "rec.topk": ("lists", "answers"),
    MEAN_RANK: ("lists", "answers"),
    "data.count_items": ("history",),
    "data.count_users": ("history",),
}


class RecBoleMetric(Metric):
    stock: ClassVar[Any]
    judged = False
    watched_tasks = TASKS

    def measure(self, found: Measurement) -> None:
        from recbole.evaluator.collector import DataStruct

        collected = DataStruct()
        for name in self.stock.metric_need:
            collected.set(name, self._collect(name))
        config = dict(self.options) | {"topk": self.cutoffs(), "metric_decimal_place": _UNROUNDED}
        for text, value in self.stock(config).calculate_metric(collected).items():
            found.figures.add(MetricKey.parse(text)[0], value)

    def _collect(self, name: str) -> object:
        import torch

        if name in self.evidence.collected:
            return self.evidence.collected[name]
        if name in ("rec.score", "data.label"):
            return torch.from_numpy(self.rows.scores if name == "rec.score" else self.targets)
        if name == "rec.items":
            return torch.from_numpy(self.lists.items)
        if name == "rec.topk":
            hits = np.column_stack([self.hits[:, : self.cutoffs()[-1]], self.n_answers])
            return torch.from_numpy(hits[self.n_answers > 0])
        if name in ("data.count_items", "data.count_users"):
            ids = self.history.items if name.endswith("items") else self.history.by_user.owners
            return Counter(dict(zip(*np.unique(ids, return_counts=True), strict=True)))
        sizes = {"data.num_items": len(self.evidence.catalogue.names)}
        return sizes.get(name, self.evidence.n_users)


def list_recbole_metrics() -> list[str]:
    from recbole.evaluator import metrics_dict

    return list(metrics_dict)


def lookup_recbole_metric(name: str) -> type[Metric] | None:
    from recbole.evaluator import metrics_dict

    return _adapt_metric(name, metrics_dict[name]) if name in metrics_dict else None


@cache
def _adapt_metric(name: str, recbole_class: Any) -> type[Metric]:
    needs = tuple(
        {
            need: None
            for recbole_need in recbole_class.metric_need
            for need in _NEEDS.get(recbole_need, ())
        }
    )
    members = {
        "name": name,
        "stock": recbole_class,
        "needs": needs,
        "bigger_is_better": not recbole_class.smaller,
    }
    return type(recbole_class.__name__, (RecBoleMetric,), members)
