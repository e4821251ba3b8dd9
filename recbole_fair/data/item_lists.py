"""Ranked lists of items: a ranker's candidates, or recommendations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from recbole_fair.data.ids import PADDING_INDEX

_MAX_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True)
class ItemLists:
    """One list for each of `users`, best item first, in compressed sparse row layout.

    Attributes:
        users: The user index of each list. Shape (list_count,).
        offsets: List `i` has the entries `offsets[i]:offsets[i + 1]`. Shape (list_count + 1,).
        items: Item indices, as `IdMap.encode` returns them. Shape (entry_count,).
        scores: Higher is better. Shape (entry_count,), or None if only the order is known.
    """

    users: NDArray[np.integer]
    offsets: NDArray[np.int64]
    items: NDArray[np.integer]
    scores: NDArray[np.floating] | None = None

    @classmethod
    def from_lengths(
        cls,
        users: NDArray[np.integer],
        lengths: NDArray[np.integer],
        items: NDArray[np.integer],
        scores: NDArray[np.floating] | None = None,
    ) -> Self:
        """Build lists from concatenated entries. `lengths` has the shape of `users`."""
        return cls(users, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), items, scores)

    @classmethod
    def from_matrix(
        cls,
        users: NDArray[np.integer],
        items: NDArray[np.integer],
        scores: NDArray[np.floating] | None = None,
    ) -> Self:
        """Build lists from padded `items` and `scores` of shape (list_count, width)."""
        is_entry = items != PADDING_INDEX
        entry_scores = None if scores is None else scores[is_entry]
        return cls.from_lengths(users, is_entry.sum(axis=1), items[is_entry], entry_scores)

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The entry count of each list. Shape (list_count,)."""
        return np.diff(self.offsets)

    def get_list_indices(self) -> NDArray[np.int64]:
        """Return the index of each entry's list. Shape (entry_count,)."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def get_ranks(self) -> NDArray[np.int64]:
        """Return the zero-based rank of each entry in its list. Shape (entry_count,)."""
        return np.arange(len(self.items)) - np.repeat(self.offsets[:-1], self.lengths)

    def select_lists(self, list_indices: NDArray[np.integer], k: int | None = None) -> Self:
        """Return the lists at `list_indices`, each cut to its first `k` entries.

        If the selected entries are contiguous, the result shares their memory.
        """
        lengths = self.lengths[list_indices].clip(max=k)
        shifts = self.offsets[list_indices] - (np.cumsum(lengths) - lengths)
        entries: slice | np.ndarray
        if len(shifts) and (shifts == shifts[0]).all():
            entries = slice(shifts[0], shifts[0] + lengths.sum())
        else:
            entries = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        scores = None if self.scores is None else self.scores[entries]
        return self.from_lengths(self.users[list_indices], lengths, self.items[entries], scores)

    def select_top_k(self, k: int) -> Self:
        """Return the first `k` entries of each list."""
        if self.lengths.max(initial=0) <= k:
            return self
        return self.select_lists(np.arange(len(self)), k)

    def to_item_matrix(self) -> NDArray[np.integer]:
        """Return the items, padded with `PADDING_INDEX`. Shape (list_count, max(lengths))."""
        return self._pad_rows(self.items, PADDING_INDEX)

    def to_score_matrix(self) -> NDArray[np.floating]:
        """Return the scores, padded with -inf. Shape (list_count, max(lengths))."""
        if self.scores is None:
            raise ValueError("These lists have no scores.")
        return self._pad_rows(self.scores, -np.inf)

    def iterate_blocks(self) -> Iterator[NDArray[np.int64]]:
        """Yield the indices of lists of similar length, so that padded matrices stay small."""
        length_classes = np.ceil(np.log2(self.lengths.clip(min=1)))
        for length_class in np.unique(length_classes):
            list_indices = np.flatnonzero(length_classes == length_class)
            block_count = 1 + int(self.lengths[list_indices].sum()) // _MAX_BLOCK_CELLS
            yield from np.array_split(list_indices, min(block_count, len(list_indices)))

    def _pad_rows(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        width = self.lengths.max(initial=0)
        if len(values) == len(self) * width:
            return values.reshape(len(self), width).copy()
        is_entry = np.arange(width) < self.lengths[:, None]
        matrix = np.full(is_entry.shape, fill_value, dtype=values.dtype)
        matrix[is_entry] = values
        return matrix
