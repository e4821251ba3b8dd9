"""Dot products of paired rows of two tables, without a copy of the vectors for every pair."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_fair.nn.csr import build_csr_matrix, sum_weighted_rows
from recbole_fair.nn.indices import ascending

# With fewer elements in the copies, making them is faster than sorting the pairs.
_MIN_SPARSE_ELEMENTS = 1 << 17


class DotProduct(nn.Module):
    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return torch.linalg.vecdot(users, items)


def paired_scores(
    scorer: nn.Module, users: Tensor, items: Tensor, user_index: Tensor, item_index: Tensor
) -> Tensor:
    if type(scorer) is DotProduct:
        return paired_dots(users, items, user_index, item_index)
    return scorer(users.index_select(0, user_index), items.index_select(0, item_index))


def paired_dots(users: Tensor, items: Tensor, user_index: Tensor, item_index: Tensor) -> Tensor:
    """Return `users[user_index[i]] @ items[item_index[i]]` for each pair i."""
    # A sparse tensor may repeat a pair, but may not have more entries than cells.
    is_sparse = _MIN_SPARSE_ELEMENTS / users.shape[1] <= len(user_index) <= len(users) * len(items)
    if users.is_cpu and is_sparse:
        return _SparseDots.apply(users, items, user_index, item_index)
    return (users.index_select(0, user_index) * items.index_select(0, item_index)).sum(1)


class _CompressedPairs(NamedTuple):
    """Pairs as a sparse matrix in compressed rows. `order` has each entry's index in the pairs."""

    starts: Tensor
    columns: Tensor
    order: Tensor

    @classmethod
    def from_pairs(cls, rows: Tensor, columns: Tensor, row_count: int) -> _CompressedPairs:
        # Sorting packed integers is three times as fast as an argsort.
        order = ascending(rows.long() << 32 | torch.arange(len(rows))) & 0xFFFFFFFF
        starts = functional.pad(rows.bincount(minlength=row_count).cumsum(0), (1, 0))
        return cls(starts, columns.long().index_select(0, order), order)

    def compute_product(self, values: Tensor, dense: Tensor) -> Tensor:
        """Return the product of `dense` with the matrix that has `values` (pairs,) as entries."""
        entries = values.index_select(0, self.order)
        return sum_weighted_rows(self.starts, self.columns, entries, dense.contiguous())


class _SparseDots(torch.autograd.Function):
    """A sampled matrix product. Its gradients are two sparse products."""

    @staticmethod
    def forward(context: Any, users: Tensor, items: Tensor, *indices: Tensor) -> Tensor:
        context.save_for_backward(users, items, *indices)
        context.by_user = pairs = _CompressedPairs.from_pairs(indices[0], indices[1], len(users))
        dots, shape = users.new_zeros(len(pairs.order)), (len(users), len(items))
        pattern = build_csr_matrix(pairs.starts, pairs.columns, dots, shape)
        products = torch.sparse.sampled_addmm(pattern, users, items.T, beta=0)
        return dots.index_copy(0, pairs.order, products.values())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        users, items, user_index, item_index = context.saved_tensors
        by_item = _CompressedPairs.from_pairs(item_index, user_index, len(items))
        gradient = gradients[0]
        return (
            context.by_user.compute_product(gradient, items),
            by_item.compute_product(gradient, users),
            None,
            None,
        )
