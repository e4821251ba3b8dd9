"""Networks that map frozen user and item vectors to filtered ones. They never read an attribute."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_fair.nn.layers import evaluating, mlp
from recbole_fair.nn.products import Linear, linear
from recbole_fair.nn.whitening import fit_whitening, leading_factors
from recbole_fair.postprocessing.filters.distillation import RANKING_SPREAD
from recbole_fair.postprocessing.filters.erasure import compute_erased_factors

# A column that carries less than this share of the scores' variance is dropped.
_NEGLIGIBLE = 1e-7


class FilterNetwork(nn.Module):
    """An MLP, with or without a linear path beside it."""

    def __init__(self, sizes: Sequence[int], skip: bool) -> None:
        super().__init__()
        self.layers = mlp(sizes, layer=Linear) if len(sizes) > 2 or not skip else None
        self.skip = Linear(sizes[0], sizes[-1]) if skip else None

    def start_as(self, matrix: Tensor) -> None:
        """Initialises the first outputs of the network as the linear map `matrix`."""
        if self.skip is None:
            return
        self.skip.weight[: matrix.shape[1]] = matrix.T
        self.skip.bias.zero_()
        for parameter in self.layers[-1].parameters() if self.layers else ():
            parameter.zero_()

    def forward(self, vectors: Tensor) -> Tensor:
        first, *other = (path(vectors) for path in (self.layers, self.skip) if path is not None)
        return first + other[0] if other else first


class FilterBank(nn.Module):
    """One filter per attribute, or one for all. A subset is applied as the mean of its filters.

    A user's vector ends in a constant 1, so that the item's last column is its bias.
    """

    centre: Tensor
    scales: Tensor
    means: Tensor
    matrices: Tensor

    def __init__(
        self,
        n_filters: int,
        sizes: Sequence[int],
        *,
        skip: bool,
        whiten: bool,
        shared: bool,
        linear_users: bool,
    ) -> None:
        super().__init__()
        self.whiten, self.shared, width = whiten, shared, sizes[-1]
        user_sizes = [sizes[0], width] if linear_users else sizes
        self.user_filters = nn.ModuleList(FilterNetwork(user_sizes, skip) for _ in range(n_filters))
        self.item_filters = nn.ModuleList(
            FilterNetwork([*sizes[:-1], width + 1], skip) for _ in range(0 if shared else n_filters)
        )
        self.user_size, self.width = width, width + (not shared)
        self.register_buffer("centre", torch.zeros(sizes[0]))
        self.register_buffer("scales", torch.ones(2))
        # The stored whitening of each subset of attributes, indexed by the subset's bit mask.
        self.register_buffer("means", torch.zeros(2**n_filters, width))
        self.register_buffer("matrices", torch.eye(width).repeat(2**n_filters, 1, 1))

    def inputs(self, users: Tensor) -> Tensor:
        """The base model's user vectors, as the filters take them."""
        return users

    def start_from(self, users: Tensor, items: Tensor, dot_product: bool) -> None:
        """Initialises the filters as the best low-rank copy of the base model, to save steps."""
        if self.shared:
            return
        self.centre.copy_(users.mean(0))
        spreads = [vectors.square().mean().sqrt() for vectors in (users - self.centre, items)]
        self.scales.copy_(torch.stack(spreads).clamp(min=1e-12))
        centred, width = users - self.centre, self.width - 1
        to_users, to_items = leading_factors(centred, items if dot_product else centred, width)
        to_items = functional.pad(to_items, (0, width - to_items.shape[1]))
        to_items = torch.cat([to_items, self.centre[:, None]], dim=1)
        pairs: Iterable[Any] = zip(self.user_filters, self.item_filters, strict=True)
        for user_filter, item_filter in pairs:
            user_filter.start_as(to_users * self.scales[0])
            if dot_product:
                item_filter.start_as(to_items * self.scales[1])

    def store_whitening(self, users: Tensor) -> None:
        size = self.user_size
        for subset in range(1, len(self.means)) if self.whiten else ():
            fitted = fit_whitening(self._apply_filters(users, subset))
            self.means[subset, :size], self.matrices[subset, :size, :size] = fitted

    def users(self, vectors: Tensor, subset: int, sample: Tensor | None = None) -> Tensor:
        """Filters user vectors. With `sample`, whitening is fitted on those rows of `vectors`, and
        the stored statistics are not used."""
        mixed = self._apply_filters(vectors, subset)
        if self.whiten:
            size = self.user_size
            mean, matrix = self.means[subset, :size], self.matrices[subset, :size, :size]
            if sample is not None:
                mean, matrix = fit_whitening(mixed.index_select(0, sample))
            mixed = linear(mixed - mean, matrix.T)
        return mixed if self.shared else functional.pad(mixed, (0, 1), value=1.0)

    def items(self, vectors: Tensor, subset: int) -> Tensor:
        filters = self.user_filters if self.shared else self.item_filters
        return average_filters(filters, subset, vectors / self.scales[1])

    def _apply_filters(self, users: Tensor, subset: int) -> Tensor:
        return average_filters(self.user_filters, subset, (users - self.centre) / self.scales[0])


class DistilledBank(FilterBank):
    """Starts with the groups linearly erased, and serves only as many columns as the scores need.

    The networks are built before the base model is trained, so they have the maximum width.
    """

    metric: Tensor
    item_unit: Tensor

    def __init__(
        self, n_filters: int, sizes: Sequence[int], *, ranks: bool, linear_users: bool
    ) -> None:
        """With `ranks`, only the order of a user's dot products matters."""
        super().__init__(
            n_filters, sizes, skip=True, whiten=True, shared=False, linear_users=linear_users
        )
        self.ranks = ranks
        self.register_buffer("metric", torch.eye(sizes[0]))
        self.register_buffer("item_unit", torch.ones(()))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.user_size, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.user_size, self.width = int(state), int(state) + 1

    def fit_inputs(self, items: Tensor) -> None:
        """`items` are drawn as often as they are rated."""
        centred = items - items.mean(0)
        self.metric.copy_(centred.T @ centred / len(items) / RANKING_SPREAD**2)

    def inputs(self, users: Tensor) -> Tensor:
        """For ranking, normalises each user's vector: its length changes no list, but a probe could
        read it."""
        if not self.ranks:
            return users
        return (
            users
            * (linear(users, self.metric.T) * users).sum(1, keepdim=True).clamp(min=1e-20).rsqrt()
        )

    def start_erased(
        self,
        users: Tensor,
        items: Tensor,
        probabilities: Tensor,
        variance: float,
        dot_product: bool,
    ) -> tuple[Tensor, Tensor]:
        """Keeps the columns that carry this share of the scores' variance between users.

        Gives the maps that lead from filtered users and items back to the base model's.
        """
        users = self.inputs(users)
        self.centre.copy_(users.mean(0))
        centred = users - self.centre
        spreads = [vectors.square().mean().sqrt() for vectors in (centred, items)]
        self.scales.copy_(torch.stack(spreads).clamp(min=1e-12))
        scored = (items - items.mean(0) if self.ranks else items) / len(items) ** 0.5
        if not dot_product:
            scored = torch.eye(items.shape[1], device=items.device)
        to_users, back, energies = compute_erased_factors(centred, scored, probabilities)
        needed = 1 + int((energies.cumsum(0) < variance * energies.sum()).sum())
        # One spare column for each erased direction lets training restore it if the penalty is
        # weak.
        needed += users.shape[1] - len(energies)
        varying = int((energies > _NEGLIGIBLE * energies.sum()).sum())
        size = max(1, min(needed, varying, self.means.shape[1]))
        self.user_size, self.width = size, size + 1
        from_users = torch.cat([back[:, :size], self.centre[:, None]], dim=1)
        to_items = from_users
        if not dot_product:
            to_items = torch.linalg.eigh(items.T @ items).eigenvectors.flip(1)[:, : size + 1]
            to_items = functional.pad(to_items, (0, size + 1 - to_items.shape[1]))
        # Adam's step size does not adapt to scale, so the item network's outputs are normalised.
        self.item_unit.copy_((items @ to_items)[:, :size].var(0).sum().sqrt().clamp(min=1e-12) / 3)
        pairs: Iterable[Any] = zip(self.user_filters, self.item_filters, strict=True)
        for user_filter, item_filter in pairs:
            user_filter.start_as(to_users[:, :size] * self.scales[0])
            item_filter.start_as(to_items * self.scales[1] / self.item_unit)
        return from_users.T, to_items.T

    def items(self, vectors: Tensor, subset: int) -> Tensor:
        return super().items(vectors, subset)[:, : self.width] * self.item_unit

    def _apply_filters(self, users: Tensor, subset: int) -> Tensor:
        return super()._apply_filters(self.inputs(users), subset)[:, : self.user_size]


class DecodedScorer(nn.Module):
    """A frozen base model's own scorer, behind linear maps back to the width that it reads."""

    def __init__(self, scorer: nn.Module, max_columns: int, width: int) -> None:
        super().__init__()
        # In a tuple, so that it is neither trained nor saved a second time.
        self.frozen = (scorer,)
        self.users = nn.Parameter(torch.zeros(max_columns, width))
        self.items = nn.Parameter(torch.zeros(max_columns, width))

    def start_as(self, users: Tensor, items: Tensor) -> None:
        self.users[: len(users)], self.items[: len(items)] = users, items

    def of_base(self, users: Tensor, items: Tensor) -> Tensor:
        with evaluating(self.frozen[0]):
            return self.frozen[0](users, items)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        width = users.shape[1]
        return self.of_base(users @ self.users[:width], items @ self.items[:width])


def average_filters(filters: nn.ModuleList, subset: int, vectors: Tensor) -> Tensor:
    chosen = [one(vectors) for number, one in enumerate(filters) if subset >> number & 1]
    return chosen[0] if len(chosen) == 1 else torch.stack(chosen).mean(0)
