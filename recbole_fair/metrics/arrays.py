"""Checks on the arrays that users pass in."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recbole_fair.errors import InputError


def to_float_array(values: ArrayLike, name: str, length: int | None = None) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers ({error}).") from error
    _check_length(array, name, length)
    if not np.isfinite(array).all():
        raise InputError(f"{name}[{np.isfinite(array).argmin()}] is not finite. Remove that row.")
    return array


def is_constant(scores: np.ndarray) -> bool:
    """To within the rounding of single precision."""
    return not len(scores) or bool(np.ptp(scores) <= 1e-6 * np.abs(scores).max())


def to_binary_array(values: ArrayLike, name: str, length: int) -> np.ndarray:
    array = to_float_array(values, name, length)
    if not np.isin(array, (0, 1)).all():
        raise InputError(f"{name} must be 0 or 1. Apply a threshold first.")
    return array.astype(np.intp)


def encode_values(values: ArrayLike, name: str, length: int) -> tuple[np.ndarray, list[Any]]:
    """Codes from 0, with -1 for None and NaN, and the value that each stands for."""
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    _check_length(array, name, length)
    codes, distinct = pd.factorize(array, sort=True)
    return codes, distinct.tolist()


def group_codes(groups: ArrayLike, length: int) -> tuple[np.ndarray, list[Any]]:
    codes, names = encode_values(groups, "groups", length)
    if len(names) < 2:
        raise InputError(f"Fairness compares two or more groups, but groups holds {len(names)}.")
    return codes, names


def encode_users(users: ArrayLike | None, row_groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's user, and each user's group. Without `users`, each row is its own user."""
    length = len(row_groups)
    owners = np.arange(length) if users is None else encode_values(users, "users", length)[0]
    codes = np.full(owners.max() + 1, -1)
    codes[owners] = row_groups
    if owners.min() < 0 or (codes[owners] != row_groups).any():
        raise InputError("Each row needs a user, and each user one group. Check users and groups.")
    return owners, codes


def _check_length(array: np.ndarray, name: str, length: int | None) -> None:
    if array.ndim != 1 or length not in (None, len(array)):
        raise InputError(f"{name} has shape {array.shape}, but needs one value per row.")
