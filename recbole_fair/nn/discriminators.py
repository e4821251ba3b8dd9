"""Classifiers that try to read attributes from vectors during training."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_fair.nn.kernel import group_contrasts, memberships
from recbole_fair.nn.layers import mlp
from recbole_fair.nn.ridge import solve_ridge

# The ridge penalty per user. The inputs are whitened, so it damps only the weakest features.
_RIDGE = 0.03
# The network's weight, relative to the linear discriminator's. At 1, a filter would accept a linear
# leak in exchange for a small fall in a non-linear one.
_NETWORK_WEIGHT = 0.2


class Discriminators(nn.Module):
    """One per attribute. Held in a list, because an attribute's name may be any text."""

    def __init__(self, sizes: Sequence[int], n_groups: Mapping[str, int]) -> None:
        super().__init__()
        self.names = list(n_groups)
        self.networks = nn.ModuleList(mlp([*sizes, count]) for count in n_groups.values())

    def forward(self, vectors: Tensor, groups: Mapping[str, Tensor]) -> Tensor:
        """The cross-entropy on users of known group, summed over the attributes in `groups`.

        Each of those holds codes, or every user's chances.
        """
        terms = []
        for name, codes in groups.items():
            logits = self._run_network(name, vectors)
            # Classes first: torch's softmax is slow over a short last dimension.
            if codes.is_floating_point():
                terms.append(functional.cross_entropy(logits.T[None], codes.T[None]))
                continue
            total = functional.cross_entropy(
                logits.T[None], codes[None], ignore_index=-1, reduction="sum"
            )
            terms.append(total / (codes >= 0).sum().clamp(min=1))
        return torch.stack(terms).sum()

    def _run_network(self, name: str, vectors: Tensor) -> Tensor:
        """Apply the attribute's network. `vectors` may be narrower than its first layer, which is
        built before the filters' width is known."""
        layers: list[Any] = list(self.networks[self.names.index(name)].children())
        if not layers:
            return vectors
        first, *others = layers
        hidden = functional.linear(vectors, first.weight[:, : vectors.shape[1]], first.bias)
        for layer in others:
            hidden = layer(hidden)
        return hidden


class SolvedDiscriminators(Discriminators):
    """Linear and MLP least-squares discriminators, whose last layer is solved exactly at each call.

    A filter can beat a lagging discriminator by swapping the groups' sides, which hides nothing.
    That does not work against an exactly solved last layer.
    """

    def __init__(self, sizes: Sequence[int], n_groups: Mapping[str, int]) -> None:
        super().__init__(sizes, n_groups)
        self.n_groups = dict(n_groups)
        self.networks = nn.ModuleList(mlp([*sizes, 1])[:-1] for _ in n_groups)

    def forward(self, vectors: Tensor, groups: Mapping[str, Tensor]) -> Tensor:
        """The squared error, less that of a constant guess: 0 if nothing can be read."""
        terms = []
        for name, codes in groups.items():
            n_groups = self.n_groups[name]
            known = memberships(codes, n_groups).sum(0)[:, None]
            contrasts = group_contrasts(codes, n_groups) / (n_groups - 1) ** 0.5
            terms.append(
                -_compute_gain(vectors, self._run_network(name, vectors), contrasts, known)
            )
        return torch.stack(terms).sum()


def _compute_gain(vectors: Tensor, hidden: Tensor, contrasts: Tensor, known: Tensor) -> Tensor:
    """Return how much less two ridge regressions err on the groups than a constant does.

    One reads `vectors` (users, width). The other also reads `hidden` (users, units), and is
    weighted by _NETWORK_WEIGHT. `known` (users, 1) is 1 for the users that count, and else 0.
    """
    known_count, width = known.sum().clamp(min=1), vectors.shape[1]
    targets, penalty = contrasts.T * known_count, _RIDGE * known_count
    # At the solution the error does not change with the weights, so they need no gradient.
    with torch.no_grad():
        features = torch.cat([vectors, hidden], dim=1)
        centre = known.T @ features / known_count
        features.sub_(centre).mul_(known)
        gram, moments = features.T @ features, (targets.T @ features).T
        linear = solve_ridge(gram[:width, :width], moments[:width], penalty)
        joint = solve_ridge(gram, moments, penalty)
        weights = torch.cat([functional.pad(linear, (0, 0, 0, hidden.shape[1])), joint], dim=1)
    predictions = (vectors @ weights[:width] + hidden @ weights[width:] - centre @ weights) * known
    gains = [(part * (2 * targets - part)).sum() for part in predictions.chunk(2, dim=1)]
    return (gains[0] + _NETWORK_WEIGHT * gains[1]) / known_count
