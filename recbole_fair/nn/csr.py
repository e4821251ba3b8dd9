"""torch's sparse matrices in compressed rows."""

import warnings
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional


def build_csr_matrix(
    starts: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]
) -> Tensor:
    """Return the matrix whose row i has the entries `starts[i]:starts[i + 1]`, without a copy."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # torch warns that the layout is in beta.
        return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)


def sum_weighted_rows(starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """Return `build_csr_matrix(starts, columns, values, ...) @ dense`, by `embedding_bag`."""
    return functional.embedding_bag(
        columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


@cache
def has_fast_csr_product() -> bool:
    """Return whether a CSR product on this CPU is faster than `embedding_bag`.

    MKL's is up to twice as fast on Intel's processors, and a third as fast on AMD's.
    """
    cpu_name = str(torch.cpu.get_capabilities().get("cpu_name"))
    return torch.backends.mkl.is_available() and cpu_name.startswith("Intel")
