"""What lets a base model fall back on user and item biases where rows are few."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from recbole_fair.backbones.base import Backbone, Biases, Encoded, rating_units
from recbole_fair.backbones.biases import fit_biases
from recbole_fair.config.schema import Options, key
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig

# auto turns biases on below this mean number of rows for each user or item.
_FEW_ROWS = {"rating": 30, "click": 8, "ranking": 0}
# How far one of Adam's steps moves a fitted bias, in its posterior's standard deviations.
_BIAS_STEP = 0.05


class ShrunkOptions(Options):
    biases: bool | Literal["auto"] = key(
        "Adds user and item biases, as columns of the vectors. auto adds them on sparse data.",
        format_1=False,
    )
    fit_biases: bool | Literal["auto"] = key(
        "Initialises the biases by an empirical Bayes fit. auto does so on sparse data.",
        format_1=False,
    )
    embedding_prior: NonNegativeFloat = key(
        "The weight of an L2 penalty on each embedding, counted once an epoch, so it shrinks most "
        "the users and items with few rows.",
        format_1=0,
    )


class FittedBiases(Biases):
    """Biases that start at their fit. The parameters are departures from it, scaled by each bias's
    posterior s.d., so that one learning rate suits them all."""

    user_fit: Tensor
    item_fit: Tensor

    def __init__(self, dataset: FairDataset) -> None:
        super().__init__(dataset.user_num, dataset.item_num)
        rows, clicks = dataset.rows(), dataset.settings.task == "click"
        centre, unit = (0.0, 1.0) if clicks else rating_units(dataset)
        sizes = dataset.user_num, dataset.item_num
        self.level, users, items = fit_biases(
            (rows.users, rows.items), sizes, (rows.labels - centre) / unit, logistic=clicks
        )
        self.ridges = users.ridge, items.ridge
        step = _BIAS_STEP / dataset.settings.learning_rate
        for name, side in {"user_fit": users, "item_fit": items}.items():
            self.register_buffer(name, torch.stack([side.means, step * side.deviations], dim=1))

    def values(self) -> tuple[Tensor, Tensor]:
        return (
            self.user_fit[:, :1].addcmul(self.user_fit[:, 1:], self.users),
            self.item_fit[:, :1].addcmul(self.item_fit[:, 1:], self.items),
        )

    def forward(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        of_users, of_items = self.values()
        return (
            torch.cat([users, of_users, torch.ones_like(of_users)], dim=1),
            torch.cat([items, torch.ones_like(of_items), of_items + self.level], dim=1),
        )

    def prior(self) -> Tensor:
        users, items = self.values()
        return self.ridges[0] * users.square().sum() + self.ridges[1] * items.square().sum()


class BesideBiases(nn.Module):
    """A network's score, plus the dot product of the bias columns."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        start = -Biases.COLUMNS
        biases = torch.linalg.vecdot(users[:, start:], items[:, start:])
        return self.network(users[:, :start], items[:, :start]) + biases


class ShrunkBackbone(Backbone):
    """A subclass gives `embeddings`, and calls `add_biases` last."""

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        super().__init__(config, dataset)
        self.shrinkage, self.n_rows = ShrunkOptions.read(config.settings), len(dataset)

    def embeddings(self) -> list[Tensor]:
        """The weights that belong to single users or items."""
        raise NotImplementedError

    def add_biases(self, dataset: FairDataset, width: int) -> None:
        """Checkpoints number the optimiser's state by the parameters' order, so these come last."""
        self.biases: Biases | None = None
        few = self.n_rows < _FEW_ROWS[dataset.settings.task] * (self.n_users + self.n_items)
        has_biases, fits = (
            few if choice == "auto" else choice
            for choice in (self.shrinkage.biases, self.shrinkage.fit_biases)
        )
        # A ranking has no targets to fit them to.
        if has_biases and fits and dataset.settings.task != "ranking":
            self.biases = FittedBiases(dataset)
        elif has_biases:
            self.biases = Biases(self.n_users, self.n_items)
        self.width = width + (Biases.COLUMNS if self.biases else 0)

    def with_biases(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Appends the bias columns to whole tables of user and item vectors."""
        return self.biases(users, items) if self.biases else (users, items)

    def encoded_with_biases(self, encoded: Encoded, rows: Rows) -> Encoded:
        """`encoded` holds one vector for each distinct item of the rows."""
        if not self.biases:
            return encoded
        no_columns = (encoded.users.new_empty(size, 0) for size in (self.n_users, self.n_items))
        of_users, of_items = self.biases(*no_columns)
        users = encoded.users, of_users.index_select(0, encoded.owners)
        items = encoded.items, of_items.index_select(0, rows.distinct_items.ids)
        return replace(encoded, users=torch.cat(users, dim=1), items=torch.cat(items, dim=1))

    def penalties(self, rows: Rows) -> dict[str, Tensor]:
        terms = []
        if weight := self.shrinkage.embedding_prior:
            terms += [weight * table.square().sum() for table in self.embeddings()]
        if isinstance(self.biases, FittedBiases):
            terms.append(self.biases.prior())
        return {"prior": torch.stack(terms).sum() / self.n_rows} if terms else {}
