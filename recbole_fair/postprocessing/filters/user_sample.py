"""The users that a filter's penalty reads in one epoch, and their filtered vectors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_fair.nn.graph import Graph


@dataclass(frozen=True)
class UserSample:
    """On large data these users are a sample, so that a step's cost does not grow with the data."""

    users: Tensor
    # The items that the users rated, and the edges to them, both numbered within the sample.
    items: Tensor
    graph: Graph
    # By attribute, group codes or probabilities: the targets for the users' own vectors, and for
    # their neighbourhoods.
    groups: dict[str, Tensor]
    neighbourhood_groups: dict[str, Tensor]

    def find_seen_pairs(self, items: Tensor) -> Tensor:
        """user * len(items) + item for each edge to one of these items, numbered by position."""
        places = torch.searchsorted(self.items, items).clamp(max=len(self.items) - 1)
        reached = (self.items[places] == items).nonzero()[:, 0]
        side = self.graph.items
        column, entries = side.entries_of(places[reached])
        return side.neighbours[entries].long() * len(items) + reached[column]


@dataclass(frozen=True)
class Filtered:
    """The sample's filtered vectors, without the users' constant column."""

    # The attributes whose filters were applied.
    attributes: list[str]
    users: Tensor
    # The neighbourhood summaries of each order (FairGo's h^1, h^2, ...).
    summaries: list[Tensor]
    # As scoring uses them: the sample's users, and its items if the penalty reads those.
    scoring: tuple[Tensor, Tensor]

    def detach(self) -> Filtered:
        """Return the same vectors without gradients."""
        summaries, (users, items) = [summary.detach() for summary in self.summaries], self.scoring
        scoring = users.detach(), items.detach()
        return Filtered(self.attributes, self.users.detach(), summaries, scoring)
