"""KernelFilter's penalty: how far the groups' vectors differ in distribution."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from recbole_fair.config.schema import OneOrMore, key
from recbole_fair.nn.descent import Losses
from recbole_fair.nn.exposure import exposure_gap
from recbole_fair.nn.kernel import discrepancy, second_moment_gap
from recbole_fair.nn.whitening import whitened
from recbole_fair.postprocessing.filters.options import FilterOptions
from recbole_fair.postprocessing.filters.penalty import Penalty
from recbole_fair.postprocessing.filters.user_sample import Filtered, UserSample


class KernelFilterOptions(FilterOptions):
    kernel_features: NonNegativeInt = key(
        "The number of random Fourier features, which are drawn afresh at each step."
    )
    kernel_scales: OneOrMore[PositiveFloat] = key(
        "Scales of the random Fourier features' frequencies, each divided by sqrt(vector width)."
    )
    kernel_weight: NonNegativeFloat = key(
        "The weight of the groups' gap in Fourier features, relative to their gap in means.",
        format_1=1,
    )
    moment_weight: NonNegativeFloat = key(
        "The weight of the groups' gap in second moments, relative to their gap in means.",
        format_1=0,
    )
    list_weight: NonNegativeFloat = key(
        "The weight of the penalty on top-k lists, relative to that on user vectors."
    )
    list_items: PositiveInt = key(
        "The penalty on top-k lists considers this many of the most rated items."
    )


class KernelPenalty(Penalty):
    options: KernelFilterOptions
    scales: Tensor
    has_adversaries = False

    def __init__(
        self, options: KernelFilterOptions, n_groups: dict[str, int], list_length: int
    ) -> None:
        super().__init__()
        self.options, self.n_groups, self.list_length = options, n_groups, list_length
        self.orders, self.reads_items = int(options.graph_weight > 0), options.list_weight > 0
        self.compresses_contrasts = options.moment_weight > 0
        self.register_buffer("scales", torch.tensor(options.kernel_scales), persistent=False)

    def look_at(self, sample: UserSample) -> None:
        super().look_at(sample)
        if self.reads_items:
            # Lists are judged on the sample's most rated items, which fill nearly all of them.
            count = min(self.options.list_items, len(sample.items))
            self.popular = sample.graph.items.counts[:, 0].topk(count).indices
            self.seen = sample.find_seen_pairs(sample.items[self.popular])

    def forward(self, filtered: Filtered) -> Losses:
        options = self.options
        own, around = self.get_contrasts(filtered.attributes)
        terms = {"node": self._compute_discrepancy(filtered.users, own)}
        if filtered.summaries:
            apart = self._compute_discrepancy(whitened(filtered.summaries[0]), around)
            terms["graph"] = options.graph_weight * apart
        if self.reads_items:
            gap = exposure_gap(self._compute_list_scores(*filtered.scoring), own, self.list_length)
            terms["lists"] = options.list_weight * gap
        return terms | self.compute_kernel_terms(filtered, reads_graph=False)

    def _compute_discrepancy(self, vectors: Tensor, contrasts: Tensor) -> Tensor:
        options = self.options
        apart = discrepancy(
            vectors, contrasts, options.kernel_features, self.scales, options.kernel_weight
        )
        if options.moment_weight:
            apart = apart + options.moment_weight * second_moment_gap(vectors, contrasts)
        return apart

    def _compute_list_scores(self, users: Tensor, items: Tensor) -> Tensor:
        scores = users @ items.index_select(0, self.popular).T
        # In place and unrecorded: a seen item is never listed, so no gradient passes through it.
        scores.data.view(-1).index_fill_(0, self.seen, -torch.inf)
        return scores
