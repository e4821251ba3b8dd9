"""The k largest entries of each row of a wide table."""

import numpy as np
import torch
from torch import Tensor

# With fewer columns in a block, finding the best blocks first saves nothing.
_SMALLEST_BLOCK = 3


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """What `scores.topk(k)` gives, in less than half of the time on a CPU.

    The best k entries lie in the k blocks of columns with the highest maxima, and a maximum is much
    cheaper than a selection.
    """
    (n_rows, width), kept = scores.shape, k + 1
    size = round((width / kept) ** 0.5)
    if scores.device.type != "cpu" or size < _SMALLEST_BLOCK:
        return scores.topk(k)
    # Block j holds the columns j, j + n_blocks, ... The columns that are left over all stay.
    n_blocks, whole = width // size, width - width % size
    blocks = scores[:, :whole].view(n_rows, size, n_blocks)
    best = _best_columns(blocks.amax(1), kept)
    inside = (best[:, None] + torch.arange(0, whole, n_blocks)[:, None]).flatten(1)
    columns = torch.cat([inside, torch.arange(whole, width).expand(n_rows, -1)], dim=1)
    columns = columns.gather(1, _best_columns(scores.gather(1, columns), kept))
    columns = columns.gather(1, torch.from_numpy(np.argsort(-scores.gather(1, columns).numpy())))
    values = scores.gather(1, columns)
    # Ties and NaN are left to topk, so that lists are the same as RecBole's.
    unsure = ~(values[:, :-1] > values[:, 1:]).all(1)
    values, columns = values[:, :k], columns[:, :k]
    values[unsure], columns[unsure] = scores[unsure].topk(k)
    return values, columns


def _best_columns(scores: Tensor, k: int) -> Tensor:
    """In no order. NumPy selects with vector instructions, and torch does not."""
    return torch.from_numpy(np.argpartition(scores.numpy(), -k)[:, -k:])
