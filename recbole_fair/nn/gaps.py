"""Differentiable gaps between groups, for several assignments of rows to groups at once.

`groups` is shaped (assignments, users); `scores`, `labels` and `rows` broadcast to that shape.
`labels` is zero for DP, and 0 or 1 for EO. Group -1 is left out.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_LABELS = 2


def widest_gap(scores: Tensor, labels: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Per assignment: over pairs of groups, the largest sum over labels of the gap in means."""
    return _pair_gaps(scores, *_cells(labels, groups, n_groups)).amax(dim=1)


def group_means(scores: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """Shaped (group, label), and NaN for an empty cell. `members` has each row's chance of being in
    each group."""
    by_label = torch.stack([labels == label for label in range(_LABELS)], dim=1).to(scores)
    counts = members.T @ by_label
    means = members.T @ (by_label * scores[:, None]) / counts.clamp(min=1e-12)
    return means.where(counts > 0, torch.nan)


def widest_between(means: Tensor) -> Tensor:
    """`widest_gap`, from `group_means`."""
    filled, means = means.isfinite(), means.nan_to_num()
    return ((means[:, None] - means).abs() * (filled[:, None] & filled)).sum(2).amax()


def compute_scaled_dispersion(means: Tensor, sizes: Tensor) -> Tensor:
    """Return the size-weighted standard deviation of `means` (group, label), summed over labels.

    It is scaled to equal the gap between two groups, and to pull each of many groups about as hard
    as one of two. The widest gap has a gradient for only two of them.
    """
    weights, means = sizes[:, None] * means.isfinite(), means.nan_to_num()
    shares = weights / weights.sum(0).clamp(min=1e-12)
    variances = (shares * (means - (shares * means).sum(0)).square()).sum(0)
    scales = 2 * (len(means) - 1) / (1 - shares.square().sum(0)).clamp(min=1e-6)
    return (scales * variances + 1e-12).sqrt().sum()


def mixup_gap(
    score: Callable[[Tensor], Tensor],
    vectors: Tensor,
    rows: Tensor,
    scores: Tensor,
    labels: Tensor,
    groups: Tensor,
    n_groups: int,
    n_pairs: int,
    n_samples: int,
    n_labels: int,
) -> Tensor:
    """Per assignment: the steepest mean slope of the score on paths between two groups' rows.

    The slope, integrated along the path, is the gap in mean score. So the `n_pairs` pairs with the
    widest gaps are the candidates for the worst, and only those are interpolated.
    `rows` says which of `vectors` stands for each user.
    """
    cells, counts = _cells(labels, groups, n_groups)
    gaps = _pair_gaps(scores.detach(), cells, counts)
    pairs = gaps.topk(min(n_pairs, gaps.shape[1]), dim=1).indices
    cell_numbers = torch.arange(counts.numel(), device=cells.device).view_as(counts)
    # Shaped (end of the path, assignment, label, pair).
    ends = cell_numbers[:, :n_labels, :1] + _pairs(counts)[:, pairs][:, :, None, :]

    sizes = counts.flatten()[ends]
    starts = (counts.flatten().cumsum(0) - counts.flatten())[ends]
    shuffled = torch.randperm(cells.numel(), device=cells.device)
    by_cell = shuffled[cells.flatten()[shuffled].int().argsort(stable=True)]
    rows = rows.expand_as(cells).flatten()[by_cell]
    # Cycling through a cell covers it more evenly than independent draws do.
    turn = torch.arange(n_samples, device=cells.device) % sizes.clamp(min=1)[..., None]
    sampled = rows[(starts[..., None] + turn).clamp(max=len(rows) - 1)]
    one, other = vectors.index_select(0, sampled.flatten()).view(*sampled.shape, -1)

    mixed = torch.lerp(one, other, torch.rand(*one.shape[:3], 1, 1, device=one.device))
    (slope,) = torch.autograd.grad(score(mixed.flatten(0, 3)).sum(), mixed, create_graph=True)
    along_path = (slope * (other - one)).sum(-1).mean(-1).abs()
    return (along_path * (sizes > 0).all(0)).sum(1).amax(1)


def _cells(labels: Tensor, groups: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """Each row's cell under each assignment, and sizes shaped (assignment, label, group + 1)."""
    assignment = torch.arange(len(groups), device=groups.device)[:, None]
    cells = (assignment * _LABELS + labels) * (n_groups + 1) + 1 + groups
    counts = cells.new_zeros(len(groups) * _LABELS * (n_groups + 1))
    counts.index_add_(0, cells.flatten(), torch.ones_like(cells).flatten())
    return cells, counts.view(len(groups), _LABELS, n_groups + 1)


def _pairs(counts: Tensor) -> Tensor:
    """Both cells of each pair of groups. Cell 0 holds the rows that are left out."""
    n_groups = counts.shape[2] - 1
    return 1 + torch.triu_indices(n_groups, n_groups, 1, device=counts.device)


def _pair_gaps(scores: Tensor, cells: Tensor, counts: Tensor) -> Tensor:
    """Shaped (assignment, pair). An empty cell adds nothing to its pairs."""
    sums = scores.new_zeros(counts.numel())
    sums = sums.index_add(0, cells.flatten(), scores.expand_as(cells).flatten())
    means = sums.view_as(counts) / counts.clamp(min=1)
    first, second = _pairs(counts)
    filled = (counts[..., first] > 0) & (counts[..., second] > 0)
    return ((means.index_select(2, first) - means.index_select(2, second)).abs() * filled).sum(1)
