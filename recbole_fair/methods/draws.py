"""Samples of rows that all have the same mix of users."""

import torch
from torch import Tensor

from recbole_fair.datasets.dataset import FairDataset


class EvenDraws:
    """Stratified sampling: sorts the rows by user, and draws one from each of many equal stretches.

    Simple random batches differ in their mix of users. That adds noise to every gap between small
    groups, and a penalty would respond by flattening the scores.
    """

    def __init__(self, split: FairDataset, as_tested: bool) -> None:
        """With `as_tested`, users are weighted as in the test split: equally, under
        leave-one-out."""
        users, self.order = split.rows().users.sort(stable=True)
        weights = torch.ones(len(users), dtype=torch.float64)
        if as_tested and split.settings.eval_args["split"].get("LS"):
            weights /= users.bincount()[users]
        self.ends = weights.cumsum(0)

    def __call__(self, n_samples: int, size: int) -> Tensor:
        """Row numbers, shaped (samples, size)."""
        places = torch.arange(size) + torch.rand(n_samples, size, dtype=torch.float64)
        found = torch.searchsorted(self.ends, places * (self.ends[-1] / size))
        return self.order[found.clamp(max=len(self.order) - 1)]
