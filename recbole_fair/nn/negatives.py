"""Draws items that a user has not seen."""

import torch
from torch import Tensor
from torch.nn import functional

_WEIGHT_STEPS = 1 << 16


class NegativeSampler:
    """Exact, with no rejection loop: a draw along the unseen items' weights skips the seen ones."""

    def __init__(
        self,
        users: Tensor,
        items: Tensor,
        shape: tuple[int, int],
        power: float,
        counted: Tensor | None = None,
    ) -> None:
        """An item's chance goes with its count in `counted`, or else in `items`, to this power.

        0 is uniform. Item 0 is padding.
        """
        n_users, n_items = shape
        counted = items if counted is None else counted
        popularity = torch.bincount(counted, minlength=n_items).clamp(min=1).double() ** power
        weights = (popularity / popularity.max() * _WEIGHT_STEPS).ceil().long()
        weights[0] = 0
        self._ends = weights.cumsum(0)
        self._span = int(self._ends[-1]) + 1

        keys = (users * n_items + items).unique()
        users, items = keys // n_items, keys % n_items
        self._seen = functional.pad(weights[items].cumsum(0), (1, 0))
        firsts = torch.searchsorted(users, torch.arange(n_users + 1, device=users.device))
        self._seen_before = self._seen[firsts]
        skipped = self._seen[:-1] - self._seen_before[users]
        self._keys = users * self._span + (self._ends - weights)[items] - skipped

    def draw(self, users: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Shaped (count, users). A user who has seen every item gets the last one."""
        before = self._seen_before[users]
        free = self._span - 1 - (self._seen_before[users + 1] - before)
        device = generator.device if generator else users.device
        uniform = torch.rand(
            count, len(users), dtype=torch.float64, generator=generator, device=device
        )
        point = (uniform.to(users.device) * free).long()
        passed = torch.searchsorted(self._keys, users * self._span + point, right=True)
        items = torch.searchsorted(self._ends, point + self._seen[passed] - before, right=True)
        return items.clamp_(max=len(self._ends) - 1)
