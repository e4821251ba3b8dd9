"""FairGo's summaries of a user's neighbourhood (its equations 10 and 11)."""

import torch
from torch import Tensor

from recbole_fair.nn.graph import Graph


def rating_weights(ratings: Tensor) -> Tensor:
    """The ratings themselves, moved up if the scale goes below zero."""
    return ratings - ratings.min().clamp(max=0)


def summaries(graph: Graph, users: Tensor, items: Tensor, orders: int = 1) -> list[Tensor]:
    """The users' h^1 .. h^orders: each the rating-weighted mean of the neighbours' one before."""
    user_sums, item_sums = graph.users.sums.clamp(min=1e-6), graph.items.sums.clamp(min=1e-6)
    found = []
    for order in range(1, orders + 1):
        found.append(graph.to_users(items) / user_sums)
        if order < orders:
            users, items = found[-1], graph.to_items(users) / item_sums
    return found


def subgraph(graph: Graph, users: Tensor) -> tuple[Graph, Tensor]:
    """These users with all their edges, renumbered from 0, and the ids of the items they reach."""
    side = graph.users
    owner, entries = side.entries_of(users)
    items, item_index = torch.unique(side.neighbours[entries].long(), return_inverse=True)
    return Graph.of(owner, item_index, side.values[entries], (len(users), len(items))), items
