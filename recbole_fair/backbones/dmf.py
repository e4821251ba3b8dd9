"""Deep matrix factorisation (Xue et al. 2017): towers over a user's row and an item's column."""

from dataclasses import replace
from typing import Literal

import torch
from recbole.model.general_recommender.dmf import DMF as RecBoleDMF
from torch import Tensor, nn

from recbole_fair.backbones.base import Encoded
from recbole_fair.backbones.matrix import MatrixBackbone, MatrixOptions, SizesOnly
from recbole_fair.config.schema import Fraction, OneOrMore, Width, key
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.nn.graph import Graph, Side


class DMFOptions(MatrixOptions):
    inter_matrix_type: Literal["centred", "01", "rating"] = key(
        "The entries of the user-item matrix: centred (standardised ratings), or RecBole's 01 or "
        "rating."
    )
    degree_power: Fraction = key(
        "Each tower's input is divided by (the user's or item's number of rows + 1) to this power."
    )
    signed_head: bool = key(
        "Leaves out the ReLU after each tower's last layer, so that raw scores can be negative."
    )
    shared_input: bool = key(
        "Adds a first-layer weight that all inputs share, which helps on very sparse data."
    )
    user_embedding_size: Width = key("The width of the user tower's first layer.")
    item_embedding_size: Width = key("The width of the item tower's first layer.")
    user_hidden_size_list: OneOrMore[Width] = key("The widths of the user tower's later layers.")
    item_hidden_size_list: OneOrMore[Width] = key("The widths of the item tower's later layers.")


class DMF(MatrixBackbone):
    Options = DMFOptions

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        options = DMFOptions.read(config.settings)
        super().__init__(config, dataset, _entries(dataset.feedback(), options.inter_matrix_type))
        self.degree_power = options.degree_power
        width = options.user_hidden_size_list[-1]
        if width != options.item_hidden_size_list[-1]:
            raise InputError("user_hidden_size_list and item_hidden_size_list must end alike.")
        shapes = config.final_config_dict | options.model_dump() | {"inter_matrix_type": "01"}
        self.net = RecBoleDMF(shapes, SizesOnly(dataset))
        for layer in (self.net.user_linear, self.net.item_linear):
            # Laid out by input, as the sparse products read it. Else each step would copy it twice.
            layer.weight.data = layer.weight.data.T.contiguous().T
        # A weight that all inputs share. Without it, even an item's mean rating must be learnt user
        # by user, which fails where most users have one row.
        sizes = (options.user_embedding_size, options.item_embedding_size)
        self.shared = nn.ParameterList(0.1 * torch.randn(n) for n in sizes if options.shared_input)
        for tower in (self.net.user_fc_layers, self.net.item_fc_layers):
            if options.signed_head:
                # Two ReLU outputs never have a negative product, so no probability is under 0.5.
                del tower.mlp_layers[-1]
            for layer in tower.mlp_layers:
                if isinstance(layer, nn.Linear):
                    # RecBole's 0.01 in every layer leaves next to no gradient for the first steps.
                    nn.init.xavier_uniform_(layer.weight)
        self.add_biases(dataset, width)

    def embeddings(self) -> list[Tensor]:
        return [self.net.user_linear.weight, self.net.item_linear.weight]

    def propagate(self, graph: Graph) -> tuple[Tensor, Tensor]:
        users, items = self._first_layer(graph)
        return self.with_biases(self.net.user_fc_layers(users), self.net.item_fc_layers(items))

    def encode_on(self, graph: Graph, rows: Rows) -> Encoded:
        inputs = Encoded.from_tables(*self._first_layer(graph), rows)
        users, items = self.net.user_fc_layers(inputs.users), self.net.item_fc_layers(inputs.items)
        return self.encoded_with_biases(replace(inputs, users=users, items=items), rows)

    def _first_layer(self, graph: Graph) -> tuple[Tensor, Tensor]:
        users = graph.to_users(self.net.user_linear.weight.T)
        items = graph.to_items(self.net.item_linear.weight.T)
        return self._scaled(users, graph.users, 0), self._scaled(items, graph.items, 1)

    def _scaled(self, inputs: Tensor, side: Side, number: int) -> Tensor:
        if self.shared:
            inputs = inputs.addcmul(side.sums, self.shared[number])
        return inputs * (side.counts + 1) ** -self.degree_power


def _entries(feedback: Tensor, kind: str) -> Tensor:
    if kind == "rating":
        return feedback
    if kind == "01" or feedback.min() == feedback.max():
        return torch.ones_like(feedback)
    return (feedback - feedback.mean()) / feedback.std()
