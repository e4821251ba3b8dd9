"""What base models that read the interaction matrix share."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import coo_matrix
from torch import Tensor

from recbole_fair.backbones.base import Encoded
from recbole_fair.backbones.shrunk import ShrunkBackbone, ShrunkOptions
from recbole_fair.config.schema import Width, key
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.nn.graph import Graph

# The most of the matrix that one pass may hide. A larger batch is encoded in parts.
_MOST_HIDDEN = 1 / 8


class MatrixOptions(ShrunkOptions):
    hide_own_entry: bool = key(
        "Removes a batch's own entries from the input matrix in training, so that the model "
        "cannot read its targets."
    )


class GraphOptions(MatrixOptions):
    embedding_size: Width = key("The width of the embeddings.")
    n_layers: Annotated[int, Field(ge=0, le=16)] = key("The number of graph propagation layers.")
    weighted_edges: bool = key(
        "Weights each edge of the graph from 0 for the worst rating to 1 for the best."
    )


class MatrixBackbone(ShrunkBackbone):
    """In training, a batch's entries leave the matrix, or each row would read its own target.

    Hiding them all at once keeps one vector per user, where hiding one by one needs one per row.
    """

    def __init__(self, config: FairConfig, dataset: FairDataset, values: Tensor) -> None:
        super().__init__(config, dataset)
        self.hides = MatrixOptions.read(config.settings).hide_own_entry
        self.graph = dataset.graph(values)
        self.part_size = math.ceil(len(dataset) * _MOST_HIDDEN)

    def propagate(self, graph: Graph) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.propagate(self.graph)

    def encode(self, rows: Rows) -> Encoded:
        if not (self.training and self.hides):
            return self.encode_on(self.graph, rows)
        return Encoded.joined(
            [
                self.encode_on(self.graph.without(part.users, part.items), part)
                for part in rows.chunks(self.part_size)
            ]
        )

    def encode_on(self, graph: Graph, rows: Rows) -> Encoded:
        return Encoded.from_tables(*self.propagate(graph), rows)


def edge_weights(feedback: Tensor) -> Tensor:
    """From 0 for the worst rating to 1 for the best, so that a dislike is no link."""
    span = feedback.max() - feedback.min()
    return (feedback - feedback.min()) / span if span > 0 else torch.ones_like(feedback)


class GraphBackbone(MatrixBackbone):
    """Smooths embeddings over the interaction graph, and adds the biases afterwards."""

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        self.options = GraphOptions.read(config.settings)
        feedback = dataset.feedback() if self.options.weighted_edges else torch.ones(len(dataset))
        super().__init__(config, dataset, edge_weights(feedback))

    def smoothed(self, graph: Graph) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def propagate(self, graph: Graph) -> tuple[Tensor, Tensor]:
        return self.with_biases(*self.smoothed(graph))


class SizesOnly:
    """A data set with no rows, for RecBole's constructors: they copy rows slowly and densely."""

    def __init__(self, dataset: FairDataset) -> None:
        self.num = dataset.num

    def inter_matrix(self, **_: Any) -> coo_matrix:
        return coo_matrix((1, 1), dtype=np.float32)

    def history_item_matrix(self, **_: Any) -> tuple[Tensor, Tensor, Tensor]:
        return torch.zeros(1), torch.zeros(1), torch.zeros(1)

    history_user_matrix = history_item_matrix
