"""Our training split, in the shape that one of RecBole's own models expects."""

from functools import cached_property
from typing import Any

import torch
from recbole.data import dataset as recbole_datasets
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from recbole_fair.integrations.recbole.core.model_config import RecBoleModelConfig
from recbole_fair.integrations.recbole.data.dataset import EVENT, RecBoleModelDataset
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.integrations.recbole.settings.custom_models import CustomModelSpec


class EventHistories:
    """The items before an event, gathered when asked for. RecBole copies them for every row."""

    def __init__(self, dataset: RecBoleModelDataset, config: RecBoleModelConfig) -> None:
        self.items, self.firsts = dataset.events[dataset.iid_field], dataset.starts["train"]
        self.longest: int = config["MAX_ITEM_LIST_LENGTH"]
        self.items_field = dataset.iid_field + config["LIST_SUFFIX"]
        self.length_field = config["ITEM_LIST_LENGTH_FIELD"]
        self.columns = {self.items_field: self.items}
        if isinstance(RECBOLE_MODELS[config["base_model"]], CustomModelSpec):
            # As in RecBole, every field has a list. Its own models read only that of the items.
            for field in dataset.events.interaction.keys() - {dataset.uid_field, EVENT}:
                if dataset.events[field].dim() == 1:
                    self.columns[field + config["LIST_SUFFIX"]] = dataset.events[field]
        if config["model"] == "DIEN":
            # DIEN's auxiliary loss needs a negative item for each past item.
            n_items = dataset.item_num - 1
            shifts = torch.randint(max(1, n_items - 1), self.items.shape)
            self.columns[config["NEG_PREFIX"] + self.items_field] = (
                self.items + shifts
            ) % n_items + 1

    def before(self, users: Tensor, events: Tensor) -> Interaction:
        lengths = (events - self.firsts[users]).clamp(max=self.longest)
        offsets = torch.arange(self.longest)
        is_real = offsets < lengths[:, None]
        positions = ((events - lengths)[:, None] + offsets) * is_real
        lists = {name: column[positions] * is_real for name, column in self.columns.items()}
        # An empty history is one padding item: the models read the last position.
        return Interaction(lists | {self.length_field: lengths.clamp(min=1)})


class _WithHistories(Interaction):
    def __init__(self, rows: Interaction, histories: EventHistories, user_field: str) -> None:
        super().__init__(rows.interaction)
        self.histories, self.user_field = histories, user_field

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return (self.interaction if index in self.interaction else self._all_histories)[index]
        rows = super().__getitem__(index)
        rows.update(self.histories.before(rows[self.user_field], rows[EVENT]))
        return rows

    @cached_property
    def _all_histories(self) -> Interaction:
        return self.histories.before(self[self.user_field], self[EVENT])


def build_recbole_view(
    train: RecBoleModelDataset,
    config: RecBoleModelConfig,
    histories: EventHistories | None,
    liked_only: bool,
) -> Any:
    """The training split as RecBole's own Dataset class, with no other phase's rows and no
    attribute."""
    recbole_model = RECBOLE_MODELS[train.settings.base_model]
    view = object.__new__(
        recbole_datasets.KnowledgeBasedDataset
        if recbole_model.reads_graph
        else recbole_datasets.Dataset
    )
    plugin_attributes = {*RecBoleModelDataset.__annotations__, "splits", "attributes"}
    plugin_attributes |= {"user_table", "user_file", "user_groups", "group_encoder"}
    for name, value in vars(train).items():
        if name not in plugin_attributes:
            # RecBole's loaders add fields, and `unused_col` drops some.
            copied = value.copy() if isinstance(value, dict) else value
            setattr(view, name, Interaction(value.interaction) if _is_feat(value) else copied)
    view.config = config
    # KSR mixes these with its own 32-bit weights.
    view._preloaded_weight = {k: v.astype("float32") for k, v in view._preloaded_weight.items()}
    view.field2source[view.uid_field] = FeatureSource.USER_ID
    view.field2source[view.iid_field] = FeatureSource.ITEM_ID
    view._drop_unused_col()
    rows = view.inter_feat
    if liked_only:
        rows = rows[rows[view.label_field] > 0]
    if histories is not None:
        rows = rows[rows[EVENT] > histories.firsts[rows[view.uid_field]]]
        rows = _WithHistories(rows, histories, view.uid_field)
        view.item_id_list_field = histories.items_field
        source = FeatureSource.INTERACTION
        view.set_field_property(
            histories.items_field, FeatureType.TOKEN_SEQ, source, histories.longest
        )
    view.inter_feat = rows
    return view


def _is_feat(value: object) -> bool:
    return isinstance(value, Interaction)
