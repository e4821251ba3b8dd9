"""Sums within each item and group."""

import torch
from torch import Tensor

from recbole_fair.nn.indices import Distinct


def sums_by_item(
    values: Tensor, items: Distinct, groups: Tensor, n_groups: int
) -> tuple[Tensor, Tensor]:
    """The rows' sums and counts, shaped (items, groups). Group -1 is left out."""
    cells, shape = items.inverse * (n_groups + 1) + groups + 1, (len(items.ids), n_groups + 1)
    sums, sizes = (
        values.new_zeros(shape).flatten().index_add(0, cells, column).view(shape)[:, 1:]
        for column in (values, torch.ones_like(values))
    )
    return sums, sizes
