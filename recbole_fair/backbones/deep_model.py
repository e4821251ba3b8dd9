"""MACE's DeepModel: an MLP over the concatenated user and item embeddings."""

import torch
from torch import Tensor, nn

from recbole_fair.backbones.shrunk import BesideBiases, ShrunkBackbone, ShrunkOptions
from recbole_fair.config.schema import OneOrMore, Width, key
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.nn.layers import mlp

_GAIN_BESIDE_BIASES = 5


class DeepModelOptions(ShrunkOptions):
    embedding_size: Width = key("The width of the embeddings.")
    mlp_hidden_size: OneOrMore[Width] = key("The widths of the hidden layers of the scoring MLP.")


class _Scorer(nn.Module):
    def __init__(self, width: int, hidden: list[int]) -> None:
        super().__init__()
        # SiLU is smooth, so Mixup's penalty on the slope has a gradient everywhere.
        self.layers = mlp([2 * width, *hidden, 1], nn.SiLU)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self.layers(torch.cat([users, items], dim=1))[:, 0]


class DeepModel(ShrunkBackbone):
    Options = DeepModelOptions

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        super().__init__(config, dataset)
        self.options = DeepModelOptions.read(config.settings)
        width = self.options.embedding_size
        self.users = nn.Parameter(0.05 * torch.randn(self.n_users, width))
        self.items = nn.Parameter(0.05 * torch.randn(self.n_items, width))
        self.scorer = network = _Scorer(width, self.options.mlp_hidden_size)
        self.add_biases(dataset, width)
        if self.biases:
            self.scorer = BesideBiases(network)
            # A network that starts nearly linear can add nothing to biases, and never gets going.
            for weight in list(network.parameters())[:-2:2]:
                weight.data *= _GAIN_BESIDE_BIASES

    def embeddings(self) -> list[Tensor]:
        return [self.users, self.items]

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.with_biases(self.users, self.items)

    def new_scorer(self, width: int) -> nn.Module:
        return _Scorer(width, self.options.mlp_hidden_size)
