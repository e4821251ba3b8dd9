"""Index helpers. A shape that depends on the data forces a GPU sync, so training steps avoid it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


class Distinct(NamedTuple):
    ids: Tensor
    # For each of the original ids, its position in `ids`.
    inverse: Tensor

    def repeats(self) -> Tensor:
        return torch.zeros_like(self.ids).index_add_(0, self.inverse, torch.ones_like(self.inverse))


def distinct(ids: Tensor, count: int | None = None) -> Distinct:
    """`unique` with its inverse. Given the `count` of distinct ids, it needs no GPU sync."""
    if count is not None:
        ordered, order = ids.sort()
        inverse = torch.empty_like(ids).scatter_(0, order, firsts(ordered).cumsum(0) - 1)
        return Distinct(ids.new_empty(count).scatter_(0, inverse, ids), inverse)
    # Counting into a table is far faster than sorting, if the table is small.
    if not len(ids) or int(ids.max()) >= 32 * len(ids):
        return Distinct(*torch.unique(ids, return_inverse=True))
    present = ids.bincount() > 0
    return Distinct(present.nonzero()[:, 0], (present.cumsum(0) - 1).index_select(0, ids))


def fewer(ids: Tensor) -> Distinct:
    """`distinct` on a CPU. On a GPU repeats are kept, since the sync would cost more than they
    do."""
    return distinct(ids) if ids.is_cpu else Distinct(ids, torch.arange(len(ids), device=ids.device))


def ascending(ids: Tensor) -> Tensor:
    """NumPy's sort is ten times as fast as torch's."""
    return torch.from_numpy(np.sort(ids.numpy())) if ids.is_cpu else ids.sort().values


def find_sorted(keys: Tensor, queries: Tensor) -> Tensor:
    """`searchsorted` for ascending `queries`, whose order NumPy exploits and torch does not."""
    if keys.is_cpu:
        return torch.from_numpy(np.searchsorted(keys.numpy(), queries.numpy()))
    return torch.searchsorted(keys, queries)


def firsts(ordered: Tensor) -> Tensor:
    """Marks where each run of equal values begins."""
    return functional.pad(ordered.diff() != 0, (1, 0), value=True)


def ragged_range(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Joins the ranges `start .. start + length`: (which range, position) for every element."""
    owner = torch.repeat_interleave(lengths)
    shift = starts - (lengths.cumsum(0) - lengths)
    return owner, torch.arange(len(owner), device=owner.device) + shift.index_select(0, owner)
