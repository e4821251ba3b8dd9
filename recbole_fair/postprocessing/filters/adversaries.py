"""FairGo's penalty (Wu et al. 2021): how well node and graph discriminators predict the groups."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from recbole_fair.config.schema import OneOrMore, Width, key
from recbole_fair.errors import InputError
from recbole_fair.nn.descent import Losses, Step
from recbole_fair.nn.discriminators import Discriminators, SolvedDiscriminators
from recbole_fair.nn.layers import mlp
from recbole_fair.nn.whitening import whitened
from recbole_fair.postprocessing.filters.options import FilterOptions
from recbole_fair.postprocessing.filters.penalty import Penalty
from recbole_fair.postprocessing.filters.user_sample import Filtered


class FairGoOptions(FilterOptions):
    preset: Literal["default", "paper"] = key(
        "paper uses the loss, layer sizes and lambda of the FairGo paper; default uses ours."
    )
    graph_aggregation: Literal["first_order", "pooling", "local_value", "learned"] = key(
        "How a user's graph neighbourhoods are summarised: first_order, pooling, local_value or "
        "learned."
    )
    graph_order_weights: OneOrMore[PositiveFloat] = key(
        "One weight for each order of neighbourhood. Their number sets the orders; only "
        "local_value uses their values."
    )
    discriminator_hidden_size: list[Width] = key("The widths of the discriminators' hidden layers.")
    solve_discriminators: bool = key(
        "The discriminators use squared error, and their last layer is solved exactly at each "
        "step.",
        format_1=False,
    )
    discriminator_steps: PositiveInt = key("Discriminator steps for each step of the filters.")
    discriminator_learning_rate: PositiveFloat = key("The discriminators' learning rate.")

    def check(self) -> None:
        super().check()
        if len(self.graph_order_weights) > 4:
            raise InputError("graph_order_weights has one weight per order, and at most 4.")


class Adversaries(Penalty):
    options: FairGoOptions
    # Small steps between weights cost less accuracy. Each trains the discriminators again, so
    # bisection is slow.
    ladder = replace(Penalty.ladder, first=1, ratio=2, max_weights=6, max_bisections=2)

    def __init__(
        self, options: FairGoOptions, n_groups: dict[str, int], widths: tuple[int, int]
    ) -> None:
        """`widths` are the maximum widths of a user's vector and of a neighbourhood's summary.
        Narrower inputs are padded."""
        super().__init__()
        self.options, self.widths, aggregation = options, widths, options.graph_aggregation
        self.n_groups = n_groups
        if options.graph_weight > 0:
            self.orders = 1 if aggregation == "first_order" else len(options.graph_order_weights)
        n_graph = self.orders if aggregation == "local_value" else min(self.orders, 1)
        kind = SolvedDiscriminators if options.solve_discriminators else Discriminators
        own_width, width = widths
        self.critics = nn.ModuleList(
            kind([size, *options.discriminator_hidden_size], n_groups)
            for size in [own_width, *[width] * n_graph]
        )
        learned = aggregation == "learned" and self.orders
        self.aggregator = mlp([self.orders * width, 2 * width, width]) if learned else nn.Identity()

    def steps(self, filtered: Callable[[], Filtered]) -> list[Step]:
        def loss(evidence: tuple[list[Tensor], list[str]]) -> Losses:
            node, graph = self._compute_errors(*evidence)
            return {"discriminator": node + graph}

        # The aggregator trains with the discriminators. The filters would train it to ignore the
        # groups.
        step = Step(
            "discriminator",
            list(self.parameters()),
            loss,
            self.options.discriminator_learning_rate,
            repeats=self.options.discriminator_steps,
            decays=False,
            prepare=lambda _: self._build_inputs(filtered()),
        )
        return [step]

    def forward(self, filtered: Filtered) -> Losses:
        node, graph = self._compute_errors(*self._build_inputs(filtered))
        terms = {"node": -node, "graph": -self.options.graph_weight * graph}
        return terms | self.compute_kernel_terms(filtered, reads_graph=True)

    def _build_inputs(self, filtered: Filtered) -> tuple[list[Tensor], list[str]]:
        """What each discriminator reads: the user's vector, then equations 10 to 15."""
        orders = filtered.summaries
        if orders and self.options.graph_aggregation == "pooling":
            orders = [torch.stack(orders).mean(0)]
        if self.options.whiten:
            orders = [whitened(order) for order in orders]
        if orders and self.options.graph_aggregation == "learned":
            orders = [torch.cat([_pad_columns(order, self.widths[1]) for order in orders], dim=1)]
        return [filtered.users, *orders], filtered.attributes

    def _compute_errors(self, inputs: list[Tensor], names: list[str]) -> tuple[Tensor, Tensor]:
        node = self.critics[0](inputs[0], {name: self.sample.groups[name] for name in names})
        groups = {name: self.sample.neighbourhood_groups[name] for name in names}
        weights = self.options.graph_order_weights[: len(inputs) - 1]
        graph = node.new_zeros(())
        for number, weight in enumerate(weights, start=1):
            value = self.critics[number](self.aggregator(inputs[number]), groups)
            graph = graph + value * weight / sum(weights)
        return node, graph


def _pad_columns(vectors: Tensor, width: int) -> Tensor:
    return functional.pad(vectors, (0, width - vectors.shape[1]))
