"""Matrix factorisation: free user and item vectors. Under the ranking task this is BPR-MF."""

import torch
from torch import Tensor, nn

from recbole_fair.backbones.base import Encoded, rating_units
from recbole_fair.backbones.shrunk import FittedBiases, ShrunkBackbone, ShrunkOptions
from recbole_fair.config.schema import Width, key
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig


class PMFOptions(ShrunkOptions):
    embedding_size: Width = key("The width of the embeddings.")


class PMF(ShrunkBackbone):
    Options = PMFOptions

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        super().__init__(config, dataset)
        options = PMFOptions.read(config.settings)
        self.users = nn.Parameter(0.01 * torch.randn(self.n_users, options.embedding_size))
        self.items = nn.Parameter(0.01 * torch.randn(self.n_items, options.embedding_size))
        self.add_biases(dataset, options.embedding_size)
        has_level = config["centre_ratings"] or isinstance(self.biases, FittedBiases)
        if config["task"] == "rating" and not has_level:
            # Every score starts at the mean rating, where that of a user with no rows stays.
            level = dataset.rows().labels.mean() / rating_units(dataset)[1]
            self.users.data[:, 0] = level.abs().sqrt()
            self.items.data[:, 0] = level.abs().sqrt() * level.sign()

    def embeddings(self) -> list[Tensor]:
        return [self.users, self.items]

    def encode(self, rows: Rows) -> Encoded:
        # Columns are added to the batch's vectors: adding them to the tables would copy those.
        return self.encoded_with_biases(Encoded.from_tables(self.users, self.items, rows), rows)

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.with_biases(self.users, self.items)
