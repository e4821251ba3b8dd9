"""Each user's training events in time order, for sequential base models."""

import torch
from torch import Tensor

from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError


class History:
    """Stored once and gathered by offset, where RecBole copies a history for every row."""

    def __init__(self, dataset: FairDataset, max_length: int) -> None:
        device = dataset.config["device"]
        rows = dataset.rows().to(device)
        if rows.times is None:
            raise InputError(
                f"{dataset.settings.base_model} needs a '{dataset.time_field}' column, and none "
                "is loaded. Check TIME_FIELD and load_col, or use --base_model=DeepModel."
            )
        self.max_length = max_length
        self._moments, rank = rows.times.unique(return_inverse=True)
        self._span = len(self._moments) + 1
        self._keys, order = (rows.users * self._span + rank).sort(stable=True)
        user_ids = torch.arange(dataset.user_num, device=device)
        self._firsts = torch.searchsorted(self._keys, user_ids * self._span)
        self.items = rows.items[order]
        self.feedback = dataset.feedback().to(device)[order]

    def before(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Each row's latest strictly earlier events: (the first one's position, how many)."""
        rank: Tensor | int = self._span - 1
        if rows.times is not None:
            rank = torch.searchsorted(self._moments, rows.times.double().contiguous())
        ends = torch.searchsorted(self._keys, rows.users * self._span + rank)
        lengths = (ends - self._firsts[rows.users]).clamp(max=self.max_length)
        return ends - lengths, lengths

    @staticmethod
    def window(starts: Tensor, lengths: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """Positions shaped (rows, width), and which of them are events and not padding."""
        places = torch.arange(width, device=starts.device)
        real = places < lengths[:, None]
        return (starts[:, None] + places) * real, real

    def padded(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """(item sequences, lengths) as RecBole's sequential models take them."""
        starts, lengths = self.before(rows)
        positions, real = self.window(starts, lengths, self.max_length)
        return self.items[positions] * real, lengths
