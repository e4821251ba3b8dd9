"""Another recommender's vectors, frozen. They come with the data set that `debias` makes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fair.backbones.base import Backbone, rating_units
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig

_CALIBRATION_ROWS = 1 << 17
# A fitted slope in this range is set to 1: the scores are ratings already, and training rows
# overstate the slope.
_ALREADY_RATINGS = 0.7, 1.6


class Imported(Backbone):
    """Another recommender's vectors. A scale and a constant column calibrate their dot products to
    the task's raw scores."""

    # The slope and the offset.
    calibration: Tensor

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        super().__init__(config, dataset)
        vectors, tables = getattr(dataset, "imported_vectors", None), []
        if vectors is None:
            raise InputError("The Imported base model is for `recbole-fair debias`. Use that.")
        for role, tokens in {"user": dataset.user_tokens, "item": dataset.item_tokens}.items():
            values = torch.from_numpy(vectors[role].get_values(tokens[1:]))
            tables.append(functional.pad(values, (0, 0, 1, 0)).to(config["device"]))
        self.users, self.items = tables
        self._unlearnt: dict[str, tuple[Tensor, Tensor] | None] = {}
        self.width = self.users.shape[1] + 1
        self.register_buffer("calibration", self._calibrate(dataset))

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.extended(self.users, self.items)

    def extended(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        slope, offset = self.calibration[0], self.calibration[1]
        items = torch.cat([items * slope, offset * torch.ones_like(items[:, :1])], dim=1)
        return functional.pad(users, (0, 1), value=1.0), items

    def without(self, split: FairDataset) -> tuple[Tensor, Tensor] | None:
        """The vectors as if these rows had not been learnt. None if they were not, or if that
        cannot be estimated."""
        learnt = getattr(split, "learnt_phases", ())
        if split.phase not in learnt:
            return None
        if split.phase not in self._unlearnt:
            # Imported here because it needs scikit-learn, which is slow to import.
            from recbole_fair.postprocessing.unlearning import (
                is_worse_than_popularity,
                unlearn_rows,
            )

            others = [split.splits[phase] for phase in ("train", *learnt) if phase != split.phase]
            users, items, targets = (
                np.concatenate([getattr(one.rows(), name).numpy() for one in (split, *others)])
                for name in ("users", "items", "labels")
            )
            tables = self.users.cpu().numpy(), self.items.cpu().numpy()
            rows, forgotten = (users, items), np.arange(len(users)) < len(split)
            found = unlearn_rows(tables, rows, targets, forgotten)
            of_users, of_items = (torch.from_numpy(one).to(self.users) for one in found)
            fails = split.settings.task == "ranking" and is_worse_than_popularity(
                tables, found, rows, forgotten
            )
            self._unlearnt[split.phase] = None if fails else (of_users, of_items)
        return self._unlearnt[split.phase]

    @contextmanager
    def holding(self, tables: tuple[Tensor, Tensor]) -> Iterator[None]:
        own, (self.users, self.items) = (self.users, self.items), tables
        try:
            yield
        finally:
            self.users, self.items = own

    def _calibrate(self, dataset: FairDataset) -> Tensor:
        rows = dataset.rows()[torch.randperm(len(dataset))[:_CALIBRATION_ROWS]].to(
            self.users.device
        )
        task, targets = dataset.settings.task, rows.labels
        items = rows.items.roll(1) if task == "ranking" else rows.items
        dots = torch.linalg.vecdot(self.users[rows.users], self.items[items])
        spread = dots.std().clamp(min=1e-12)
        if task == "ranking":
            # About the spread that BPR gives to the scores of random pairs.
            return torch.stack([2 / spread, 0 * spread])
        slope = (((dots - dots.mean()) * targets).mean() / spread**2).clamp(min=1e-3 / spread)
        if task == "click":
            # The sigmoid's slope in the middle is 1/4.
            return torch.stack([4 * slope, targets.mean().logit() - 4 * slope * dots.mean()])
        if _ALREADY_RATINGS[0] < slope < _ALREADY_RATINGS[1]:
            slope = torch.ones_like(slope)
        centre, unit = rating_units(dataset)
        return torch.stack([slope, targets.mean() - slope * dots.mean() - centre]) / unit
