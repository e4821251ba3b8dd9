"""User and item biases, each shrunk by as much as the data calls for (empirical Bayes)."""

from dataclasses import dataclass

import torch
from torch import Tensor

_ROUNDS = 10
# Keeps the prior's variance off 0, from where its update could not return.
_LEAST_VARIANCE = 1e-4


@dataclass(frozen=True)
class Posterior:
    """The posterior of the users' biases, or of the items'."""

    means: Tensor
    deviations: Tensor
    # The L2 weight that the prior amounts to, beside the rows' summed loss.
    ridge: float


def fit_biases(
    ids: tuple[Tensor, Tensor], sizes: tuple[int, int], targets: Tensor, logistic: bool
) -> tuple[float, Posterior, Posterior]:
    """(level, users, items) for targets near level + user + item, or the sigmoid of that.

    Newton steps on each side in turn, with MacKay's updates of the priors' variances.
    """
    level = float(targets.mean().logit(eps=1e-6) if logistic else targets.mean())
    scores = torch.full_like(targets, level)
    means = [targets.new_zeros(size) for size in sizes]
    precisions = [targets.new_ones(size) for size in sizes]
    variances, determined, noise = [0.25, 0.25], [0.0, 0.0], 1.0

    def errors_and_slopes() -> tuple[Tensor, Tensor]:
        if not logistic:
            return targets - scores, torch.ones_like(scores)
        chances = scores.sigmoid()
        return targets - chances, chances * (1 - chances)

    for _ in range(_ROUNDS):
        for side, (owners, size) in enumerate(zip(ids, sizes, strict=True)):
            errors, slopes = errors_and_slopes()
            evidence = torch.bincount(owners, slopes, size) / noise
            precisions[side] = evidence + 1 / variances[side]
            pull = torch.bincount(owners, errors, size) / noise - means[side] / variances[side]
            # Far from the answer, a whole step on a sigmoid overshoots.
            step = (pull / precisions[side]).clamp(-2, 2)
            means[side] += step
            scores += step.index_select(0, owners)
            determined[side] = float((evidence / precisions[side]).sum())
            spread = float(means[side].square().sum()) / max(determined[side], 1e-6)
            variances[side] = max(spread, _LEAST_VARIANCE)
        errors, slopes = errors_and_slopes()
        shift = float(errors.sum() / slopes.sum().clamp(min=1))
        level += shift
        scores += shift
        if not logistic:
            spare_rows = max(len(targets) - sum(determined), 1)
            noise = max(float(errors.square().sum()) / spare_rows, _LEAST_VARIANCE)
    # A log loss is the negative log likelihood; a squared error is 2 noise times it.
    unit = 0.5 if logistic else noise
    users, items = (
        Posterior(mean, precision.rsqrt(), unit / variance)
        for mean, precision, variance in zip(means, precisions, variances, strict=True)
    )
    return level, users, items
