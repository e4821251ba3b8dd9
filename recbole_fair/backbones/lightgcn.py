"""LightGCN (He et al. 2020): the mean of embeddings smoothed over the interaction graph."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from recbole.model.general_recommender.lightgcn import LightGCN as RecBoleLightGCN
from torch import Tensor

from recbole_fair.backbones.base import Encoded
from recbole_fair.backbones.matrix import GraphBackbone, GraphOptions, SizesOnly
from recbole_fair.config.schema import AnyCase, key
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.nn.graph import Graph, smoothed


class LightGCNOptions(GraphOptions):
    reg_weight: NonNegativeFloat = key(
        "The weight of RecBole's L2 penalty on the embeddings before graph propagation."
    )
    require_pow: bool = key(
        "If true, reg_weight penalises squared norms; if false, unsquared norms."
    )
    ranking_loss: AnyCase[Literal["squared", "bpr"]] = key(
        "squared fits the whole user-item matrix, as ALS does. bpr is the paper's loss, and is "
        "the default if reg_weight or train_neg_sample_args is given.",
        format_2="bpr",
    )
    unseen_weight: NonNegativeFloat = key(
        "With ranking_loss=squared: the weight that pulls every pair's score to 0, as a multiple "
        "of sqrt(matrix density)."
    )
    squared_ridge: NonNegativeFloat = key(
        "With ranking_loss=squared: the L2 weight on each embedding, as a multiple of sqrt(its "
        "number of rows + 1)."
    )


class _WithoutAdjacency(RecBoleLightGCN):
    def get_norm_adj_mat(self) -> Tensor:
        """RecBole's calls a method that SciPy removed, and `Graph` takes its place."""
        return torch.empty(0)


class LightGCN(GraphBackbone):
    Options = LightGCNOptions

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        options = LightGCNOptions.read(config.settings)
        super().__init__(config, dataset)
        shapes = config.final_config_dict | options.model_dump()
        self.net = _WithoutAdjacency(shapes, SizesOnly(dataset))
        self.add_biases(dataset, options.embedding_size)
        self.is_squared = config.settings.task == "ranking" and options.ranking_loss == "squared"
        if self.is_squared:
            # Embeddings under the squared loss end about a quarter as large as under BPR.
            self.fastest_warm_rate /= 4
        # The sparser the matrix, the weaker an empty cell is as evidence of dislike.
        self.pull = options.unseen_weight * (len(dataset) / self.n_users / self.n_items) ** 0.5
        # Noise in a user's or item's row grows as the root of its count, so the ridge does too.
        sides = self.graph.users, self.graph.items
        self.ridges = [options.squared_ridge * (side.counts[:, 0] + 1).sqrt() for side in sides]

    def embeddings(self) -> list[Tensor]:
        return [self.net.user_embedding.weight, self.net.item_embedding.weight]

    def smoothed(self, graph: Graph) -> tuple[Tensor, Tensor]:
        users, items = self.embeddings()
        return smoothed(graph, users, items, self.net.n_layers)

    def encode_on(self, graph: Graph, rows: Rows) -> Encoded:
        if not (self.is_squared and self.training):
            return super().encode_on(graph, rows)
        (users, items), (ids, index) = self.propagate(graph), rows.distinct_users
        return Encoded(users.index_select(0, ids), items, index, rows.items, ids)

    def own_losses(self, encoded: Encoded, raw: Tensor, rows: Rows) -> Tensor | None:
        """A row's score is drawn to 1, and all its user's scores to 0 (Hu et al. 2008).

        The sum of a user's squared scores needs only the items' Gram matrix. Their rows share it.
        """
        if not self.is_squared:
            return None
        users, items, n_rows = encoded.users, encoded.items, len(rows) - rows.n_negatives
        # A batch that was encoded in parts holds every item once for each.
        gram = items.T @ items * (self.n_items / len(items))
        counts = self.graph.users.counts[:, 0].index_select(0, encoded.owners).clamp(min=1)
        shares = torch.linalg.vecdot(users @ gram, users) / counts
        of_all = shares.index_select(0, encoded.user_index[:n_rows])
        return (1 - raw[:n_rows]).square() + self.pull * of_all

    def penalties(self, rows: Rows) -> dict[str, Tensor]:
        terms = super().penalties(rows)
        if self.is_squared:
            pairs = zip(self.ridges, self.embeddings(), strict=True)
            sizes = [ridges @ table.square().sum(1) for ridges, table in pairs]
            terms["ridge"] = torch.stack(sizes).sum() / self.n_rows
        return terms | ({"embedding_l2": self._batch_l2(rows)} if self.net.reg_weight else {})

    def _batch_l2(self, rows: Rows) -> Tensor:
        """RecBole's `EmbLoss` on the batch's embeddings, from counts instead of copies."""
        squares = torch.stack(
            [
                table.weight.square().sum(1).index_select(0, ids).sum()
                for table, ids in [
                    (self.net.user_embedding, rows.users),
                    (self.net.item_embedding, rows.items),
                ]
            ]
        )
        size = squares / 2 if self.net.require_pow else squares.sqrt()
        return self.net.reg_weight * size.sum() / len(rows)
