"""Deep interest network (Zhou et al. 2018): attention over a history, led by the candidate."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from recbole.model.layers import FMEmbedding, MLPLayers, SequenceAttLayer
from recbole.model.sequential_recommender.din import DIN as RecBoleDIN
from torch import Tensor, nn

from recbole_fair.backbones.attention import HistoryChunk, attend
from recbole_fair.backbones.base import Encoded
from recbole_fair.backbones.history import History
from recbole_fair.backbones.matrix import edge_weights
from recbole_fair.backbones.shrunk import BesideBiases, ShrunkBackbone, ShrunkOptions
from recbole_fair.config.schema import OneOrMore, Share, Width, key
from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.nn.indices import fewer

_FEEDBACK_LEVELS = 5
_TABLE_CANDIDATES = 16
# Small enough for the attention's tensors to stay in the processor's cache.
_NUMBERS_PER_PASS = 1 << 20


class DINOptions(ShrunkOptions):
    embedding_size: Width = key("The width of the embeddings.")
    mlp_hidden_size: OneOrMore[Width] = key("The widths of the hidden layers of the scoring MLP.")
    attention_hidden_size: OneOrMore[Width] = key(
        "The widths of the hidden layers of the attention network."
    )
    dropout_prob: Share = key("The dropout probability in the scoring MLP.")
    pooling_mode: Literal["mean", "max", "sum"] = key(
        "How item features of type token_seq are pooled: mean, max or sum."
    )
    MAX_ITEM_LIST_LENGTH: Annotated[int, Field(ge=1, le=10_000)] = key(
        "How many of the latest events a history holds."
    )
    history_feedback: bool = key(
        "Each past item's embedding is scaled and shifted by how much the user liked it."
    )
    batch_norm: bool = key("Uses batch normalisation in the scoring MLP.")


class _Scorer(nn.Module):
    def __init__(self, layers: nn.Module, output: nn.Module) -> None:
        super().__init__()
        self.layers, self.output = layers, output

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self.output(self.layers(torch.cat([users, items, users * items], dim=1)))[:, 0]


class _TokenEmbedding(nn.Module):
    """RecBole's, which would copy its offsets to the GPU at every call."""

    offsets: Tensor

    def __init__(self, stock: FMEmbedding) -> None:
        super().__init__()
        self.embedding = stock.embedding
        offsets = torch.tensor(stock.offsets, device=stock.embedding.weight.device)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = self.embedding.weight.index_select(0, (tokens + self.offsets).flatten())
        return rows.unflatten(0, tokens.shape)


class DIN(ShrunkBackbone):
    Options = DINOptions
    row_dependent = True
    candidates: Tensor

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        super().__init__(config, dataset)
        self.options = options = DINOptions.read(config.settings)
        self.history = History(dataset, options.MAX_ITEM_LIST_LENGTH)
        levels = edge_weights(self.history.feedback) * (_FEEDBACK_LEVELS - 1)
        self.events = self.history.items * _FEEDBACK_LEVELS + levels.round().long()

        # RecBole embeds the user's features and never uses them, so it is shown none.
        anonymous = dataset.copy(dataset.inter_feat)
        anonymous.user_feat = None
        self.net = net = RecBoleDIN(config.final_config_dict | options.model_dump(), anonymous)
        net.embedding_layer.types = ["item"]
        tokens = net.embedding_layer.token_embedding_table
        del tokens["user"]
        tokens["item"] = _TokenEmbedding(tokens["item"])
        self.key_width = net.dnn_list[0] // 3
        sizes = [4 * self.key_width, *options.attention_hidden_size]
        net.attention = SequenceAttLayer(None, sizes, activation="Sigmoid").apply(net._init_weights)
        self.scorer = _Scorer(net.dnn_mlp_layers, net.dnn_predict_layers)
        if not options.batch_norm:
            self.scorer = self.new_scorer(self.key_width)
        del net.dnn_mlp_layers, net.dnn_predict_layers

        # A past item is scaled and shifted by how much it was liked.
        liking = torch.linspace(-1, 1, _FEEDBACK_LEVELS)[:, None]
        self.gains = nn.Parameter(liking.repeat(1, self.key_width))
        self.shifts = nn.Parameter(0.1 * liking * torch.randn(self.key_width))
        seen = self.history.items
        self.register_buffer("candidates", seen[torch.randint(len(seen), (_TABLE_CANDIDATES,))])
        self.add_biases(dataset, self.key_width)
        if self.biases:
            # The model starts as its biases alone.
            nn.init.zeros_(self.scorer.get_parameter("output.weight"))
            self.scorer = BesideBiases(self.scorer)

    def embeddings(self) -> list[Tensor]:
        return list(self.net.embedding_layer.parameters())

    def new_scorer(self, width: int) -> nn.Module:
        hidden = self.options.mlp_hidden_size
        layers = MLPLayers(
            [3 * width, *hidden], self.options.dropout_prob, "Dice", bn=self.options.batch_norm
        )
        return _Scorer(layers, nn.Linear(hidden[-1], 1)).apply(self.net._init_weights)

    def encode(self, rows: Rows) -> Encoded:
        return self.encoded_with_biases(self._attended(rows), rows)

    def _attended(self, rows: Rows) -> Encoded:
        item_ids, item_index = rows.distinct_items
        items = self._embed(item_ids)
        starts, lengths = self.history.before(rows)
        order = lengths.argsort(stable=True)
        passes, widths = self._passes(order, lengths)
        windows = [
            self.history.window(starts[part], lengths[part], width)
            for part, width in zip(passes, widths, strict=True)
        ]
        events, event_index = fewer(self.events.take(torch.cat([w[0].flatten() for w in windows])))
        indexes = event_index.split([real.numel() for _, real in windows])
        histories = [
            HistoryChunk(index.view_as(real), real / self.key_width**0.5)
            for index, (_, real) in zip(indexes, windows, strict=True)
        ]
        layers = [m for m in self.net.attention.modules() if isinstance(m, nn.Linear)]
        queries = items.index_select(0, item_index[order])
        users = attend(self._keys(events), queries, histories, layers)
        users = users.index_select(0, order.argsort())
        every_row = torch.arange(len(rows), device=users.device)
        return Encoded(users, items, every_row, item_index, rows.users)

    def tables(self) -> tuple[Tensor, Tensor]:
        """A user's vector is the attention output, averaged over a fixed sample of candidates."""
        device = self.candidates.device
        users = []
        for ids in torch.arange(self.n_users, device=device).split(1024):
            rows = Rows(ids.repeat_interleave(_TABLE_CANDIDATES), self.candidates.repeat(len(ids)))
            users.append(self._attended(rows).users.view(len(ids), _TABLE_CANDIDATES, -1).mean(1))
        items = self._embed(torch.arange(self.n_items, device=device))
        return self.with_biases(torch.cat(users), items)

    def _passes(self, order: Tensor, lengths: Tensor) -> tuple[list[Tensor], list[int]]:
        """The rows of each pass, and its longest history. In order of length, little is padding."""
        longest = self.history.max_length
        if not order.is_cpu:
            return [order], [longest]
        per_row = longest * max(self.key_width, *self.options.attention_hidden_size)
        passes = list(order.split(max(1, _NUMBERS_PER_PASS // per_row)))
        return passes, [max(1, int(lengths[part[-1]])) for part in passes]

    def _embed(self, items: Tensor) -> Tensor:
        embedded, _ = self.net.embedding_layer(None, items[:, None])
        return embedded["item"].flatten(1)

    def _keys(self, events: Tensor) -> Tensor:
        keys, levels = self._embed(events // _FEEDBACK_LEVELS), events % _FEEDBACK_LEVELS
        if not self.options.history_feedback:
            return keys
        return self.shifts.index_select(0, levels).addcmul(keys, self.gains.index_select(0, levels))
