"""Top-k lists from any scores, a chunk of users at a time. Item 0 is padding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_fair.errors import Diverged
from recbole_fair.nn.indices import ragged_range
from recbole_fair.nn.largest import largest

SCORES_PER_CHUNK = 1 << 22
# From some users to a new table of their scores, shaped (users, items).
Scorer = Callable[[Tensor], Tensor]


class Pairs:
    """Distinct user-item pairs."""

    def __init__(self, users: Tensor, items: Tensor, n_items: int) -> None:
        self.n_items, self.keys = n_items, (users * n_items + items).unique()

    def of(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """(position in `users`, item) for each of their pairs."""
        starts, ends = (torch.searchsorted(self.keys, u * self.n_items) for u in (users, users + 1))
        owner, entries = ragged_range(starts, ends - starts)
        return owner, self.keys[entries] % self.n_items


@dataclass(frozen=True)
class ScoredCandidates:
    """A chunk's scores, with -inf where there is no candidate."""

    scores: Tensor
    # The item in each place; None means that the column number is the item.
    items: Tensor | None
    # (row, column) of each right answer.
    answers: tuple[Tensor, Tensor]

    def top(self, k: int) -> tuple[Tensor, Tensor]:
        """The best k (items, scores). With fewer candidates, the list ends in item 0."""
        scores, columns = largest(self.scores, min(k, self.scores.shape[1]))
        if scores.isnan().any():
            raise Diverged("The model's scores turned NaN.")
        items = columns if self.items is None else self.items.gather(1, columns)
        real, padding = scores > -torch.inf, (0, k - scores.shape[1])
        pad = torch.nn.functional.pad
        return pad(items * real, padding), pad(scores, padding)


def every_item(
    score: Scorer, users: Tensor, seen: Pairs, answers: Pairs | None = None
) -> Iterator[ScoredCandidates]:
    """All items but the seen ones. As in RecBole, a right answer stays even if it was seen."""
    for chunk in users.to(seen.keys.device).split(max(1, SCORES_PER_CHUNK // seen.n_items)):
        scores, right = score(chunk), answers.of(chunk) if answers else (chunk[:0], chunk[:0])
        kept = scores[right]
        scores[seen.of(chunk)] = -torch.inf
        scores[right] = kept
        scores[:, 0] = -torch.inf
        yield ScoredCandidates(scores, None, right)


def top_k(score: Scorer, users: Tensor, seen: Pairs, k: int) -> tuple[Tensor, Tensor]:
    """Each user's best k unseen items, and their scores."""
    tops = [chunk.top(k) for chunk in every_item(score, users, seen)]
    return torch.cat([top[0] for top in tops]), torch.cat([top[1] for top in tops])
