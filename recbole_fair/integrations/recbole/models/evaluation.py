"""Metrics as RecBole's trainer computes them, with its own collector and metric classes.

Ours differ on purpose: RecBole takes errors from unbounded scores, averages a sequential model over
rows, and pools sampled items into one AUC.
"""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Protocol

import torch
from recbole.evaluator import Collector, Evaluator, metric_types
from recbole.evaluator.collector import DataStruct
from recbole.utils import EvaluatorType
from torch import Tensor

from recbole_fair.data.rows import Rows
from recbole_fair.data.splits import PHASES
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.model_config import RecBoleModelConfig
from recbole_fair.metrics.sampler import stream
from recbole_fair.nn.lists import SCORES_PER_CHUNK

_UNROUNDED = 20
# Ends the redrawing for a user who has seen every item.
_MAX_REDRAWS = 200
# By RecBole's names, such as `rec.topk`. A tensor has a row for each list, or for each score.
Collected = dict[str, Any]


class Scorer(Protocol):
    config: RecBoleModelConfig
    train_view: Any
    follows_history: bool

    def predictions(self, rows: Rows) -> Tensor: ...

    def every_item(self, users: Tensor, events: Tensor | None = None) -> Tensor: ...


class Evaluation:
    def __init__(
        self,
        model: Scorer,
        split: FairDataset,
        mode: str,
        metrics: Sequence[str],
        topk: Sequence[int] = (10,),
    ) -> None:
        """The metrics are RecBole's, in lower case: all of values, or all of lists."""
        self.model, self.split, self.mode = model, split, mode
        self.is_sampled = mode not in ("full", "labeled")
        self.config: dict[str, Any] = model.config.final_config_dict | {
            "metrics": list(metrics),
            "topk": list(topk),
            "metric_decimal_place": _UNROUNDED,
            "device": torch.device("cpu"),
        }
        self.rows = split.rows()[split.rows().users.argsort(stable=True)]
        so_far = [split.splits[phase].rows() for phase in PHASES[: PHASES.index(split.phase) + 1]]
        # With `repeatable`, no item counts as seen.
        keys = [self._encode_pairs(rows.users, rows.items) for rows in so_far]
        self._seen = torch.cat(keys)[: 0 if self.config["repeatable"] else None].unique()

    def figures(self, collected: Collected | None = None) -> dict[str, float]:
        struct = DataStruct()
        for name, value in (collected or self.collect()).items():
            struct.set(name, value)
        return {key: float(value) for key, value in Evaluator(self.config).evaluate(struct).items()}

    @torch.no_grad()
    def collect(self, draw: int = 0, nudge: float = 0.0) -> Collected:
        """Each `draw` samples other items. `nudge` is added to the relevant items' scores, as a
        share of the largest score, and so decides ties."""
        seed = stream(self.config["seed"], f"RecBole's negatives/{draw}").integers(2**63)
        generator = torch.Generator().manual_seed(int(seed))
        if metric_types[self.config["metrics"][0]] == EvaluatorType.VALUE:
            rows = self._add_negatives(self.rows, generator) if self.is_sampled else self.rows
            scores = self.model.predictions(rows).cpu()
            scores = scores + nudge * rows.labels * scores.abs().max()
            return {"rec.score": scores, "data.label": rows.labels}
        collector = Collector(self.config)
        collector.data_collect(SimpleNamespace(dataset=self.model.train_view))
        for rows, lists in self._iterate_batches():
            table = self._score_candidates(rows, lists, generator)
            table[lists, rows.items] += nudge * table.nan_to_num(0, 0, 0).abs().amax(1)[lists]
            collector.eval_batch_collect(table, None, lists, rows.items)
        return dict(collector.data_struct._data_dict)

    def _iterate_batches(self) -> Iterator[tuple[Rows, Tensor]]:
        """Some rows, and the number of the list in which each is a relevant item."""
        lists = self.rows.users.unique_consecutive(return_inverse=True)[1]
        if self.model.follows_history and not self.is_sampled:
            lists = torch.arange(len(lists))
        size = max(1, SCORES_PER_CHUNK // self.split.item_num)
        for indices in torch.arange(len(lists)).split((lists // size).bincount().tolist()):
            yield self.rows[indices], lists[indices] % size

    def _score_candidates(self, rows: Rows, lists: Tensor, generator: torch.Generator) -> Tensor:
        """Scores shaped (lists, items). What is no candidate has minus infinity."""
        if self.is_sampled:
            pairs = self._add_negatives(rows, generator)
            table = torch.full((int(lists[-1]) + 1, self.split.item_num), -torch.inf)
            indices = lists.repeat(len(pairs) // len(rows)), pairs.items
            return table.index_put_(indices, self.model.predictions(pairs).cpu())
        firsts = rows[lists.diff(prepend=torch.tensor([-1])) > 0]
        events = firsts.times if self.model.follows_history else None
        table = self.model.every_item(firsts.users, events).cpu()
        right = table[lists, rows.items]
        users, items = self._seen // self.split.item_num, self._seen % self.split.item_num
        here = torch.isin(users, firsts.users)
        table[torch.searchsorted(firsts.users, users[here]), items[here]] = -torch.inf
        table[:, 0], table[lists, rows.items] = -torch.inf, right
        return table

    def _add_negatives(self, rows: Rows, generator: torch.Generator) -> Rows:
        """As RecBole's samplers draw them: by popularity, an item with no row never comes up."""
        weights = torch.ones(self.split.item_num, dtype=torch.float64)
        if self.mode.startswith("pop"):
            every_row = torch.cat([part.rows().items for part in self.split.splits.values()])
            power = self.config["train_neg_sample_args"]["alpha"]
            counts = every_row.bincount(minlength=len(weights)).double()
            weights = counts ** (1.0 if power == "none" else power) * (counts > 0)
        weights[0] = 0
        count = int(self.mode[3:])
        users, answers = rows.users.repeat(count), rows.items.repeat(count)
        items, left = torch.empty_like(users), torch.arange(len(users))
        for _ in range(_MAX_REDRAWS):
            items[left] = drawn = torch.multinomial(weights, len(left), True, generator=generator)
            is_seen = torch.isin(self._encode_pairs(users[left], drawn), self._seen)
            if not len(left := left[is_seen | (drawn == answers[left])]):
                break
        return rows.against(items.view(count, -1))

    def _encode_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return users * self.split.item_num + items
