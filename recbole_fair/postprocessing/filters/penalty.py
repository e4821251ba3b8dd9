"""The base class of the fairness penalties that filters are trained under."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recbole_fair.nn.descent import Losses, Step
from recbole_fair.nn.kernel import compute_kernel_leak, fewest_rows, group_contrasts
from recbole_fair.nn.whitening import whitened
from recbole_fair.postprocessing.filters.options import FilterOptions
from recbole_fair.postprocessing.filters.user_sample import Filtered, UserSample
from recbole_fair.postprocessing.selection_rule import SearchSchedule

# Each contrast between groups costs its own matrix of second moments.
_MAX_CONTRASTS = 8


class Penalty(nn.Module):
    options: FilterOptions
    n_groups: dict[str, int]
    # How many orders of neighbourhood the penalty reads, and whether it reads item vectors.
    orders: int = 0
    reads_items: bool = False
    has_adversaries: bool = True
    # Whether only the clearest contrasts between many groups are kept.
    compresses_contrasts: bool = True
    # The weights that fair_weight=auto tries. A probe's standard error is 3% to 4% of a large leak.
    ladder = SearchSchedule(first=2, ratio=3, max_weights=5, min_gain=0.04)

    def look_at(self, sample: UserSample) -> None:
        """Sets the users whose filtered vectors `forward` will be given."""
        self.sample = sample
        self._contrasts: list[dict[str, Tensor]] = []

    def get_contrasts(self, attributes: list[str]) -> list[Tensor]:
        """Return the contrasts between the groups of `attributes`, shaped (contrasts, users): for
        the users' own vectors, and for their neighbourhoods. It needs `self.n_groups`."""
        self._contrasts = self._contrasts or [
            {name: self._build_contrasts(groups[name], n) for name, n in self.n_groups.items()}
            for groups in (self.sample.groups, self.sample.neighbourhood_groups)
        ]
        return [torch.cat([side[name] for name in attributes]) for side in self._contrasts]

    def forward(self, filtered: Filtered) -> Losses:
        """The terms of the penalty at a fair_weight of 1."""
        raise NotImplementedError

    def compute_kernel_terms(self, filtered: Filtered, reads_graph: bool) -> Losses:
        """Return the terms for what kernel ridge regression reads from the users' vectors and,
        with `reads_graph`, from their first-order neighbourhoods."""
        options = self.options
        if not options.kernel_ridge_weight:
            return {}
        own, around = self.get_contrasts(filtered.attributes)
        users = filtered.users if options.whiten else whitened(filtered.users)
        terms = {"kernel_node": options.kernel_ridge_weight * compute_kernel_leak(users, own)}
        if reads_graph and filtered.summaries:
            leak = compute_kernel_leak(whitened(filtered.summaries[0]), around)
            terms["kernel_graph"] = options.kernel_ridge_weight * options.graph_weight * leak
        return terms

    def steps(self, filtered: Callable[[], Filtered]) -> list[Step]:
        """The steps that train the penalty's own networks, before each step of the filters."""
        return []

    def _build_contrasts(self, groups: Tensor, n_groups: int) -> Tensor:
        rank = n_groups - 1
        contrasts = group_contrasts(groups, n_groups) / rank**0.5
        if not self.compresses_contrasts:
            return contrasts
        return fewest_rows(contrasts, min(rank, _MAX_CONTRASTS))
