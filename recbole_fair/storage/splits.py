"""split.npz: the row indices of each phase and the hidden users, as the run was trained."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from recbole_fair.errors import InputError
from recbole_fair.storage.atomic import write_atomically

SPLIT = "split.npz"


@dataclass(frozen=True)
class SplitIndices:
    """The random choices that partition a data set.

    Attributes:
        train, valid, test: Indices into the data set's rows, in each phase's order.
        hidden: Whether each user's attributes are hidden. Shape (user_count + 1,), for padding.
    """

    train: NDArray[np.integer]
    valid: NDArray[np.integer]
    test: NDArray[np.integer]
    hidden: NDArray[np.bool_]


def write_split(directory: Path, split: SplitIndices) -> None:
    """Write `split` to the run directory `directory`."""
    with write_atomically(directory / SPLIT) as temporary_path:
        np.savez(temporary_path, **vars(split))


def read_split(directory: Path) -> SplitIndices | None:
    """Return the split in `directory`, or None if it has none, as before format 7."""
    if not (path := directory / SPLIT).is_file():
        return None
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return SplitIndices(**arrays)
    except (BadZipFile, EOFError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it.") from error
