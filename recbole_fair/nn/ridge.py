"""Ridge regression in closed form."""

import torch
from torch import Tensor


def ridge(inputs: Tensor, outputs: Tensor, penalty: float | Tensor) -> Tensor:
    """The W that minimises |outputs - inputs W|^2 + penalty |W|^2."""
    return solve_ridge(inputs.T @ inputs, inputs.T @ outputs, penalty)


def solve_ridge(gram: Tensor, moments: Tensor, penalty: float | Tensor) -> Tensor:
    """Return the W of `ridge`, given `gram` = inputs' inputs and `moments` = inputs' outputs."""
    # The Gram matrix squares the condition number, so the small solve runs in double precision.
    identity = torch.eye(len(gram), dtype=torch.double, device=gram.device)
    # The `_ex` form lets a NaN through to the trainer, which explains it.
    solution, _ = torch.linalg.solve_ex(gram.double() + penalty * identity, moments.double())
    return solution.to(gram.dtype)
