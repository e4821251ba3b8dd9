"""Distillation losses, which train filtered vectors to reproduce the base model's scores.

Each loss is normalised by how much the scores vary between users: 0 is a perfect copy, and 1 is
giving every user the same scores. So a penalty's weight means much the same on any task, model and
scale.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fair.nn.products import linear

Scorer = Callable[[Tensor, Tensor], Tensor]
# Each user's scores are scaled to this s.d., so the softmax covers their best few dozen items.
RANKING_SPREAD = 3.5
_NEVER = -1e4
_ITEMS_PER_USER = 8
_TINY = 1e-12


def sample_items(counts: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """A sample of distinct items, with weights that add up to 1 and represent `counts`.

    This is priority sampling: popular items are always included, and a sampled rare item gets the
    weight of those left out.
    """
    n_counted = int((counts > 0).sum())
    priorities = counts / torch.rand_like(counts).clamp(min=_TINY)
    if n_counted <= most:
        items = priorities.topk(n_counted).indices
        return items, counts[items] / counts.sum()
    best = priorities.topk(most + 1)
    weights = counts[best.indices[:-1]].maximum(best.values[-1])
    return best.indices[:-1], weights / weights.sum()


class ProductTeacher:
    """The squared error of every user's dot product with every item, from two small matrices."""

    def __init__(self, users: Tensor, items: Tensor, weights: Tensor) -> None:
        self.users, self.items, self.roots = users, items, weights.sqrt()[:, None]
        self.personal = _compute_mean_square(users - users.mean(0), items * self.roots).clamp(
            min=_TINY
        )
        self.own_square = _compute_mean_square(users, items * self.roots)

    def __call__(self, users: Tensor, items: Tensor) -> Tensor:
        items = items * self.roots
        shared = ((users.T @ self.users) * (items.T @ (self.items * self.roots))).sum() / len(users)
        return (_compute_mean_square(users, items) - 2 * shared + self.own_square) / self.personal


class NetworkTeacher:
    """The squared error of a scorer that is a network, on pairs drawn afresh at each step."""

    def __init__(
        self, users: Tensor, items: Tensor, weights: Tensor, scorers: tuple[Scorer, Scorer], n: int
    ) -> None:
        """`scorers` are the base model's and the filtered model's. A step draws `n` users."""
        self.users, self.items, self.scorers, self.n_users = users, items, scorers, n
        self.ends = weights.cumsum(0)[:-1]
        who, what = self._sample_pairs()
        own, anothers = (scorers[0](users[one], items[what]) for one in (who, who.roll(1)))
        self.personal = ((own - anothers).square().mean() / 2).clamp(min=_TINY)

    def __call__(self, users: Tensor, items: Tensor) -> Tensor:
        who, what = self._sample_pairs()
        with torch.no_grad():
            wanted = self.scorers[0](self.users[who], self.items[what])
        found = self.scorers[1](users.index_select(0, who), items.index_select(0, what))
        return functional.mse_loss(found, wanted) / self.personal

    def _sample_pairs(self) -> tuple[Tensor, Tensor]:
        count, device = self.n_users * _ITEMS_PER_USER, self.users.device
        who = torch.randint(len(self.users), (count,), device=device)
        return who, torch.searchsorted(self.ends, torch.rand(count, device=device))


class RankingTeacher:
    """The KL divergence from the base model's softmax over each user's unseen items."""

    def __init__(self, users: Tensor, items: Tensor, seen: Tensor, n_users: int) -> None:
        """`seen` holds user * len(items) + item. A step draws `n_users` users."""
        scores = linear(users, items)
        self.n_users, self.masks = n_users, torch.zeros_like(scores)
        self.masks.view(-1).index_fill_(0, seen, _NEVER)
        logs = scores.add_(self.masks).log_softmax(1)
        # Denormal numbers would slow every step many times over.
        self.wanted = logs.clamp_(min=-30).exp()
        self.entropies = -(self.wanted * logs).sum(1)
        self.wanted.masked_fill_(self.masks < 0, 0)
        entropy_of_mean = torch.special.entr(self.wanted.mean(0)).sum()
        self.personal = (entropy_of_mean - self.entropies.mean()).clamp(min=0.01)

    def __call__(self, users: Tensor, items: Tensor) -> Tensor:
        batch = torch.randperm(len(users), device=users.device)[: self.n_users]
        scores = linear(users.index_select(0, batch), items) + self.masks.index_select(0, batch)
        cross_entropy = functional.cross_entropy(scores, self.wanted.index_select(0, batch))
        return (cross_entropy - self.entropies.index_select(0, batch).mean()) / self.personal


Teacher = ProductTeacher | NetworkTeacher | RankingTeacher


def _compute_mean_square(users: Tensor, items: Tensor) -> Tensor:
    """The squared dot products, summed over items and averaged over users."""
    return ((users.T @ users) * (items.T @ items)).sum() / len(users)
