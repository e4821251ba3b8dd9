"""Interactions as the models see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recbole_fair.nn.indices import Distinct, distinct, firsts


@dataclass(frozen=True)
class Rows:
    users: Tensor
    items: Tensor
    # What is predicted: a label or a rating. Absent when rows are only scored.
    targets: Tensor | None = None
    # Absent means now, after every training event.
    times: Tensor | None = None
    # How many at the end are unseen items, from `against`.
    n_negatives: int = 0

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, index: Tensor | slice) -> Rows:
        if isinstance(index, Tensor) and index.dtype == torch.long and index.dim() == 1:
            # Four times as fast as general indexing.
            indices = index.to(self.users.device)
            return self._changed(lambda column: column.index_select(0, indices))
        return self._changed(lambda column: column[index])

    @cached_property
    def distinct_users(self) -> Distinct:
        return distinct(self.users)

    @cached_property
    def distinct_items(self) -> Distinct:
        return distinct(self.items)

    @property
    def labels(self) -> Tensor:
        if self.targets is None:
            raise ValueError("These rows have no label or rating to learn from.")
        return self.targets

    def to(self, device: torch.device) -> Rows:
        return self._changed(lambda column: column.to(device))

    def chunks(self, size: int) -> list[Rows]:
        if len(self) <= size:
            return [self]
        return [self[start : start + size] for start in range(0, len(self), size)]

    def against(self, negatives: Tensor) -> Rows:
        """These rows with target 1, then a copy with target 0 for each row of `negatives`."""
        copies = 1 + len(negatives)
        targets = torch.zeros(copies * len(self), device=self.users.device)
        targets[: len(self)] = 1
        times = None if self.times is None else self.times.repeat(copies)
        items = torch.cat([self.items, negatives.flatten()])
        return Rows(self.users.repeat(copies), items, targets, times, negatives.numel())

    def _changed(self, change: Callable[[Tensor], Tensor]) -> Rows:
        targets, times = (c if c is None else change(c) for c in (self.targets, self.times))
        return Rows(change(self.users), change(self.items), targets, times)


def find_distinct(batches: Sequence[Rows]) -> None:
    """Fills in every batch's distinct users and items, with one wait for a GPU instead of many."""
    columns = [(rows, name, getattr(rows, name)) for rows in batches for name in ("users", "items")]
    counts = torch.stack([firsts(ids.sort().values).sum() for _, _, ids in columns]).tolist()
    for (rows, name, ids), count in zip(columns, counts, strict=True):
        vars(rows)[f"distinct_{name}"] = distinct(ids, count)
