"""LR-GCCF (Chen et al. 2020), FairGo's "GCN": linear graph layers, concatenated."""

import torch
from torch import Tensor, nn

from recbole_fair.backbones.matrix import GraphBackbone, GraphOptions
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.nn.graph import Graph


class LRGCCF(GraphBackbone):
    Options = GraphOptions

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        super().__init__(config, dataset)
        self.n_layers, size = self.options.n_layers, self.options.embedding_size
        self.users = nn.Parameter(0.01 * torch.randn(self.n_users, size))
        self.items = nn.Parameter(0.01 * torch.randn(self.n_items, size))
        self.add_biases(dataset, size * (self.n_layers + 1))

    def embeddings(self) -> list[Tensor]:
        return [self.users, self.items]

    def smoothed(self, graph: Graph) -> tuple[Tensor, Tensor]:
        user_scale, item_scale = (graph.users.sums + 1).rsqrt(), (graph.items.sums + 1).rsqrt()
        user_layers: list[Tensor] = [self.users]
        item_layers: list[Tensor] = [self.items]
        for _ in range(self.n_layers):
            users, items = user_layers[-1] * user_scale, item_layers[-1] * item_scale
            user_layers.append((users + graph.to_users(items)) * user_scale)
            item_layers.append((items + graph.to_items(users)) * item_scale)
        return torch.cat(user_layers, dim=1), torch.cat(item_layers, dim=1)
