"""The user-item matrix, with fast products in both directions."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fair.nn.csr import build_csr_matrix, has_fast_csr_product, sum_weighted_rows
from recbole_fair.nn.indices import ascending, find_sorted, firsts, ragged_range

# A product runs in up to this many blocks of rows, each with at least this many entries.
_MAX_BLOCK_COUNT, _MIN_BLOCK_ENTRIES = 6, 1 << 16


@dataclass(frozen=True)
class Side:
    """The matrix in compressed rows, seen from the users or from the items."""

    starts: Tensor
    neighbours: Tensor
    values: Tensor
    # Per row, as columns: how many entries it has, and their sum.
    counts: Tensor
    sums: Tensor
    # For each block of rows: the range of its entries, and its `starts` within that range.
    blocks: tuple[tuple[slice, Tensor], ...]

    @classmethod
    def of(cls, rows: Tensor, neighbours: Tensor, values: Tensor, size: int) -> Side:
        counts = torch.bincount(rows, minlength=size)
        sums = values.new_zeros(size).index_add_(0, rows, values)
        starts = functional.pad(counts.cumsum(0), (1, 0)).int()
        columns = counts.float()[:, None], sums[:, None]
        return cls(starts, neighbours.int(), values, *columns, _split_rows(starts, len(values)))

    def times(self, dense: Tensor) -> Tensor:
        dense = dense.detach().contiguous()
        if len(self.blocks) > 1 and has_fast_csr_product():
            shape = len(self.counts), len(dense)
            matrix = build_csr_matrix(self.starts, self.neighbours, self.values, shape)
            # The @ operator would fill one result with zeros and copy it to another.
            return dense.new_empty(shape[0], dense.shape[1]).addmm_(matrix, dense, beta=0)
        products = [
            sum_weighted_rows(starts, self.neighbours[entries], self.values[entries], dense)
            for entries, starts in self.blocks
        ]
        return torch.cat(products) if len(products) > 1 else products[0]

    def entries_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(position in `rows`, entry number) for each of their entries."""
        starts = self.starts[rows].long()
        return ragged_range(starts, self.starts[rows + 1] - starts)

    def without(self, entries: Tensor, rows: Tensor, present: Tensor) -> Side:
        removed = self.values.index_select(0, entries) * present
        return replace(
            self,
            values=self.values.index_add(0, entries, -removed),
            counts=self.counts.index_add(0, rows, -present[:, None]),
            sums=self.sums.index_add(0, rows, -removed[:, None]),
        )


def _split_rows(starts: Tensor, entry_count: int) -> tuple[tuple[slice, Tensor], ...]:
    """Return `Side.blocks`, with about equal numbers of entries.

    embedding_bag gives each CPU thread an equal number of rows. Popular items tend to have the
    lowest indices, so in a single block the first thread would get most of the entries.
    """
    block_count = min(entry_count // _MIN_BLOCK_ENTRIES, _MAX_BLOCK_COUNT)
    if block_count < 2 or not starts.is_cpu:
        return ((slice(None), starts),)
    quantiles = torch.arange(1, block_count) * entry_count // block_count
    bounds = sorted({0, *torch.searchsorted(starts, quantiles).tolist(), len(starts) - 1})
    return tuple(
        (slice(int(starts[first]), int(starts[last])), starts[first : last + 1] - starts[first])
        for first, last in pairwise(bounds)
    )


class _Product(torch.autograd.Function):
    """The gradient is a product with the stored transpose."""

    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: Side, transposed: Side) -> Tensor:
        context.sides = transposed, matrix
        return matrix.times(dense)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Product.apply(gradients[0], *context.sides), None, None


@dataclass(frozen=True)
class Graph:
    users: Side
    items: Side
    # user * n_items + item for each entry, ascending; and where the item side holds that entry.
    keys: Tensor
    item_positions: Tensor

    @classmethod
    def of(cls, users: Tensor, items: Tensor, values: Tensor, shape: tuple[int, int]) -> Graph:
        """A pair that repeats gets the mean of its values."""
        n_users, n_items = shape
        keys, entry, repeats = torch.unique(
            users * n_items + items, return_inverse=True, return_counts=True
        )
        values = values.new_zeros(len(keys)).index_add_(0, entry, values) / repeats
        users, items = keys // n_items, keys % n_items
        by_item = items.argsort(stable=True)
        positions = torch.empty_like(by_item)
        positions[by_item] = torch.arange(len(keys), device=keys.device)
        return cls(
            Side.of(users, items, values, n_users),
            Side.of(items[by_item], users[by_item], values[by_item], n_items),
            keys,
            positions,
        )

    def to_users(self, item_vectors: Tensor) -> Tensor:
        """For each user, the weighted sum of their items' vectors."""
        return _Product.apply(item_vectors, self.users, self.items)

    def to_items(self, user_vectors: Tensor) -> Tensor:
        return _Product.apply(user_vectors, self.items, self.users)

    def without(self, users: Tensor, items: Tensor) -> Graph:
        """The graph without these pairs. Pairs that it does not have are ignored."""
        n_items = len(self.items.counts)
        wanted = ascending(users * n_items + items)
        entries = find_sorted(self.keys, wanted).clamp_(max=len(self.keys) - 1)
        present = ((self.keys.index_select(0, entries) == wanted) & firsts(wanted)).float()
        return replace(
            self,
            users=self.users.without(entries, wanted // n_items, present),
            items=self.items.without(
                self.item_positions.index_select(0, entries), wanted % n_items, present
            ),
        )


def smoothed(graph: Graph, users: Tensor, items: Tensor, n_layers: int) -> tuple[Tensor, Tensor]:
    """LightGCN's mean over layers."""
    return _Smoothing.apply(users, items, graph, n_layers)


class _Smoothing(torch.autograd.Function):
    """The mean of (S A S)^k x over k, where A is the adjacency matrix and S is degree^-1/2.

    The map is linear and symmetric, so the gradient is the same map, and nothing is stored for it.
    """

    @staticmethod
    def forward(
        context: Any, users: Tensor, items: Tensor, graph: Graph, layer_count: int
    ) -> tuple[Tensor, Tensor]:
        context.arguments = graph, layer_count
        sides, inputs = (graph.users, graph.items), (users, items)
        # Hiding a node's last edge can leave a rounding error, which must not be amplified.
        scales = [side.sums.clamp(min=1e-3).rsqrt() for side in sides]
        scaled = [table * scale for table, scale in zip(inputs, scales, strict=True)]
        # Horner's rule. `tables` is S times the sum so far, or after the last layer that sum.
        tables = scaled if layer_count else [table.clone() for table in inputs]
        for layer in range(1, layer_count + 1):
            is_last = layer == layer_count
            tables = [side.times(table) for side, table in zip(sides, tables[::-1], strict=True)]
            for table, start, scale in zip(
                tables, inputs if is_last else scaled, scales, strict=True
            ):
                torch.addcmul(start, table, scale if is_last else scale.square(), out=table)
        return tables[0].div_(layer_count + 1), tables[1].div_(layer_count + 1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_Smoothing.apply(*gradients, *context.arguments), None, None
