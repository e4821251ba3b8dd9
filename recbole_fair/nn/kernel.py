"""Kernel measures of how far groups' vectors differ: the maximum mean discrepancy through random
Fourier features, and what kernel ridge regression can read."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn import functional

from recbole_fair.nn.club import standardised
from recbole_fair.nn.products import linear

# The users that the kernel ridge regression is fitted on, and evaluated on, in one step. A
# power of two as a row length would map each column to one cache set, and double the solve's time.
_FITTED_USERS, _EVALUATED_USERS = 1040, 1536
# This many rows of the kernel matrix fit in a CPU's cache.
_KERNEL_BATCH_SIZE = 128
_KERNEL_RIDGE = 0.1


def fourier_features(vectors: Tensor, count: int, scales: Tensor) -> Tensor:
    """New random Fourier features. Their dot products estimate the Gaussian kernel exp(-scale^2 |x
    - y|^2 / 2 width), averaged over the scales."""
    width, device = vectors.shape[1], vectors.device
    per_feature = scales.repeat(count)[:count] / width**0.5
    frequencies = torch.randn(width, count, device=device) * per_feature
    phases = 2 * torch.pi * torch.rand(count, device=device)
    # With uniform phases a sine does as well as a cosine, and its gradient is cheaper.
    return linear(vectors, frequencies.T, phases).sin()


def memberships(groups: Tensor, n_groups: int) -> Tensor:
    """Shaped (groups, users), from codes or from each user's chances. Code -1 is in no group."""
    if groups.is_floating_point():
        return groups.T
    return (groups == torch.arange(n_groups, device=groups.device)[:, None]).float()


def group_contrasts(groups: Tensor, n_groups: int) -> Tensor:
    """The matrix C for which |C features|^2 is the discrepancy. Group -1 is left out.

    That is each group's squared distance from the whole, weighted by size, and scaled so that for
    two groups it is the squared distance between them.
    """
    members = memberships(groups, n_groups)
    sizes = members.sum(1, keepdim=True)
    total = sizes.sum().clamp(min=1)
    shares = sizes / total
    from_whole = members / sizes.clamp(min=1) - members.sum(0) / total
    return from_whole * (2 * shares / (1 - shares.square().sum()).clamp(min=1e-6)).sqrt()


def second_moment_gap(vectors: Tensor, contrasts: Tensor) -> Tensor:
    """The discrepancy in the mean of the vectors' outer products, per column."""
    weighted = (contrasts.T[:, :, None] * vectors[:, None]).flatten(1)
    return (vectors.T @ weighted).square().sum() / vectors.shape[1]


def fewest_rows(contrasts: Tensor, most: int) -> Tensor:
    """Compresses `contrasts` to at most `most` rows that give the same discrepancies, or nearly."""
    mixing = torch.linalg.eigh(contrasts @ contrasts.T).eigenvectors
    return mixing[:, -most:].T @ contrasts


def discrepancy(
    vectors: Tensor, contrasts: Tensor, count: int, scales: Tensor, kernel_weight: float = 1.0
) -> Tensor:
    """The groups' discrepancy in the mean of the vectors, and of `count` Fourier features of
    them."""
    of_means = (contrasts @ vectors).square().sum()
    if not count:
        return of_means
    kernel = (contrasts @ fourier_features(vectors, count, scales)).square().sum() * 2 / count
    return of_means + kernel_weight * kernel


def compute_kernel_leak(vectors: Tensor, contrasts: Tensor) -> Tensor:
    """Return the groups' discrepancy in the standardised prediction of a kernel ridge regression.
    `vectors` (users, width) are whitened, and `contrasts` is shaped (contrasts, users).

    The regression is solved exactly on a random sample of the users, and evaluated on others. It
    finds the high-order structure that a discrepancy in a few hundred features hardly shows.
    """
    order, count = torch.randperm(len(vectors), device=vectors.device), len(vectors) // 2
    fitted, evaluated = order[: min(count, _FITTED_USERS)], order[count:][:_EVALUATED_USERS]
    with torch.no_grad():
        support = vectors.index_select(0, fitted)
        gram = compute_gaussian_kernel(support, support)
        gram.diagonal().add_(_KERNEL_RIDGE)
        targets = contrasts.T.index_select(0, fitted) * len(vectors)
        # `cholesky_solve` would copy the factor, which takes longer than the two solves.
        lower = torch.linalg.cholesky_ex(gram).L
        duals = solve_triangular(lower.T, solve_triangular(lower, targets, upper=False), upper=True)
    predicted = _KernelExpansion.apply(vectors.index_select(0, evaluated), support, duals)
    predicted = standardised(predicted)
    return (
        (predicted * contrasts.T.index_select(0, evaluated) * len(vectors)).mean(0).square().sum()
    )


class _KernelExpansion(torch.autograd.Function):
    """kernel(vectors, support) @ duals, with a gradient for `vectors` alone.

    One product with the kernel gives both the values and their Jacobians, so no table of the
    kernel's size is stored.
    """

    @staticmethod
    def forward(context: Any, vectors: Tensor, support: Tensor, duals: Tensor) -> Tensor:
        weighted = (duals[:, :, None] * functional.pad(support, (1, 0), value=1)[:, None]).flatten(
            1
        )
        left, right = _factorize_exponents(vectors, support)
        batches = left.split(_KERNEL_BATCH_SIZE) if left.is_cpu else [left]
        sums = torch.cat([_compute_clipped_exp(batch @ right.T) @ weighted for batch in batches])
        # Shaped (vectors, contrasts, 1 + width).
        sums = sums.unflatten(1, (duals.shape[1], -1))
        context.save_for_backward(sums[:, :, 1:] - sums[:, :, :1] * vectors[:, None])
        return sums[:, :, 0].clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (jacobians,) = context.saved_tensors
        return (gradients[0][:, :, None] * jacobians).sum(1) * (2 / jacobians.shape[2]), None, None


def compute_gaussian_kernel(first: Tensor, second: Tensor) -> Tensor:
    """Return exp(-|x - y|^2 / width) for each x in `first` and y in `second`, by one product."""
    left, right = _factorize_exponents(first, second)
    return _compute_clipped_exp(left @ right.T)


def _factorize_exponents(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return matrices L and R for which L R' holds the exponents of `compute_gaussian_kernel`."""
    first_norms, second_norms = (one.square().sum(1, keepdim=True) for one in (first, second))
    left = torch.cat([2 * first, -first_norms, -torch.ones_like(first_norms)], dim=1)
    right = torch.cat([second, torch.ones_like(second_norms), second_norms], dim=1)
    return left / first.shape[1], right


def _compute_clipped_exp(exponents: Tensor) -> Tensor:
    # Denormal numbers would slow every step many times over.
    return exponents.clamp_(min=-15).exp_()
