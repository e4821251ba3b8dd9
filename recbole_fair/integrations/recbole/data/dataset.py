"""Data sets for RecBole's own models: with their features, and with every event numbered."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset, KnowledgeBasedDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureType

from recbole_fair.data.rows import Rows
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.datasets.published.sources import locate_dataset
from recbole_fair.errors import InputError, wrap_recbole_errors
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.integrations.recbole.core.frames import LegacyDataFrame
from recbole_fair.integrations.recbole.core.model_config import RecBoleModelConfig
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.io.atomic.attributes import read_user_attributes
from recbole_fair.io.atomic.columns import is_side_file_needed

# The column that holds each row's index in `events`. No atomic file can have this name.
EVENT = "event:"


def open_dataset(config: FairConfig) -> FairDataset:
    """Reads the data set, as the class that the run's base model needs."""
    if (recbole_model := RECBOLE_MODELS.get(config.settings.base_model)) is None:
        return FairDataset(config)
    with wrap_recbole_errors(
        f"RecBole could not load {config.settings.dataset} for {config.settings.base_model}"
    ):
        if config.settings["recbole_split"]:
            return RecBoleSplitDataset(config)
        return GraphDataset(config) if recbole_model.reads_graph else RecBoleModelDataset(config)


class RecBoleModelDataset(FairDataset):
    """Read and split as for our own base models, so that the two can be compared.

    A row's time is its number in `events`: that finds its context and history even among ties.
    """

    # Every phase's rows: user by user, and for each in the order of the phases.
    events: Interaction
    # By phase, or "end": for each user, the number of their first event that is not before it.
    starts: dict[str, torch.Tensor]

    def rows(self, interaction: Interaction | None = None) -> Rows:
        columns = (self.inter_feat if interaction is None else interaction).interaction
        rows = super().rows(interaction)
        return replace(rows, times=columns.get(EVENT)) if hasattr(self, "events") else rows

    def build(self) -> list[FairDataset]:
        splits = super().build()
        self._number_events(splits)
        return splits

    def fingerprint(self) -> str:
        rows, groups = super().fingerprint().split("-")
        digest = hashlib.sha256(rows.encode())
        for name in sorted(set(self.feat_name_list) - {"inter_feat", "item_feat"}):
            feat = getattr(self, name)
            for field in sorted(feat.interaction.keys() - {self.uid_field}):
                digest.update(feat[field].contiguous().numpy().data)
        return f"{digest.hexdigest()[:32]}-{groups}"

    def _number_events(self, splits: list[FairDataset]) -> None:
        feats = [split.inter_feat for split in splits]
        columns = {name: torch.cat([feat[name] for feat in feats]) for name in feats[0]}
        users, order = columns[self.uid_field].sort(stable=True)
        events = Interaction({name: column[order] for name, column in columns.items()})
        start = torch.searchsorted(users, torch.arange(self.user_num))
        starts, numbers = {}, order.argsort().split([len(split) for split in splits])
        for split, own in zip(splits, numbers, strict=True):
            split.inter_feat[EVENT], starts[split.phase] = own, start
            start = start + split.inter_feat[self.uid_field].bincount(minlength=self.user_num)
        for split in splits:
            split.__dict__.update(events=events, starts=starts | {"end": start})

    def _load_data(self, token: str, dataset_path: str) -> None:
        super()._load_data(token, dataset_path)
        if self.user_feat is not None:
            # An attribute is no feature unless load_col makes it one.
            listed = (self.settings.load_col or {}).get("user", [])
            for field in [] if listed == "*" else self.user_feat.columns.difference(listed):
                if field != self.uid_field:
                    self._del_col(self.user_feat, field)
        self._load_additional_feat(token, self.dataset_path)

    def _load_feat(self, filepath: Path, source: Any) -> pd.DataFrame:
        if source in ("inter", "user", "item"):
            return super()._load_feat(filepath, source)
        return Dataset._load_feat(self, filepath, source)

    def _get_load_and_unload_col(self, source: Any) -> tuple[set[str] | None, None]:
        listed = (self.settings.load_col or {}).get(getattr(source, "value", source), "*")
        return None if listed == "*" else set(listed), None

    def _resolve_label(self) -> None:
        super()._resolve_label()
        for field in self.config["numerical_features"]:
            if field in (self.time_field, self.label_field, *(self.settings.threshold or {})):
                raise InputError(f"{field} orders or labels the rows, so it cannot be a feature.")

    def _resolve_order(self) -> None:
        name = self.settings.base_model
        if RECBOLE_MODELS[name].kind == "sequential" and not self.benchmark_filename_list:
            if self.time_field not in self.inter_feat:
                raise InputError(
                    f"{name} needs a '{self.time_field}' column, and none is loaded. "
                    "Check TIME_FIELD and load_col, or use a general model such as BPR."
                )
            if self.settings.eval_args["order"] != "TO":
                raise InputError(f"{name} is sequential, so eval_args.order must be TO.")
        if self.iid_field + self.config["LIST_SUFFIX"] in self.inter_feat:
            raise InputError("Histories are made from the rows. Give one row for each event.")
        super()._resolve_order()

    def _fill_nan(self) -> None:
        super()._fill_nan()
        for name in ("inter_feat", "user_feat", "item_feat"):
            if (feat := getattr(self, name)) is not None:
                for field in feat:
                    if self.field2type[field] == FeatureType.FLOAT:
                        feat[field] = feat[field].fillna(feat[field].mean())
                setattr(self, name, LegacyDataFrame(feat))

    def _dataframe_to_interaction(self, data: pd.DataFrame | Interaction) -> Interaction:
        if isinstance(data, Interaction):
            return data
        # Our conversion handles neither numerical features nor additional files, so RecBole's does.
        recbole_fields = [
            f for f in data if f in self.config["numerical_features"] or f not in self.fields()
        ]
        columns = super()._dataframe_to_interaction(data.drop(columns=recbole_fields))
        columns.update(Dataset._dataframe_to_interaction(self, data[recbole_fields]))
        return columns


class GraphDataset(RecBoleModelDataset, KnowledgeBasedDataset):
    """A data set with a knowledge graph. As in RecBole, items that it does not link to are left
    out."""

    def _load_data(self, token: str, dataset_path: str) -> None:
        super()._load_data(token, dataset_path)
        for suffix in ("kg", "link"):
            if not (path := Path(self.dataset_path) / f"{token}.{suffix}").is_file():
                raise InputError(f"{self.settings.base_model} needs the knowledge graph {path}.")
        self.kg_feat = self._load_kg(token, self.dataset_path)
        self.item2entity, self.entity2item = self._load_link(token, self.dataset_path)

    def _data_filtering(self) -> None:
        super()._data_filtering()
        if self.item_feat is not None:
            used = self.item_feat[self.iid_field].isin(self.inter_feat[self.iid_field].unique())
            self.item_feat = self.item_feat[used]
        self.inter_feat = self.inter_feat.copy()
        self._filter_kg_by_triple_num()
        self._apply_and_count(self._filter_link, "whose item is not in the knowledge graph")


class RecBoleSplitDataset(RecBoleModelDataset):
    """Read, numbered and split by RecBole's own code, as its scripts do with this seed."""

    def _from_scratch(self) -> None:
        self._get_preset()
        settings, config = self.settings, RecBoleModelConfig(self.config)
        config["data_path"] = str(directory := locate_dataset(settings))
        reads_graph = RECBOLE_MODELS[settings.base_model].reads_graph
        loaded = (KnowledgeBasedDataset if reads_graph else Dataset)(config)
        self.__dict__.update(vars(loaded), config=self.config, dataset_path=directory)
        user_file = directory / f"{settings.dataset}.user"
        if settings.model != settings.base_model or not settings.pretrained_run:
            # A checkpoint can be loaded to recommend without any attributes.
            self.require_attributes()
        if is_side_file_needed("user", settings, user_file):
            self.user_file, notes = read_user_attributes(user_file, settings)
            self.private_files.append(user_file)
            self._add_notes(*notes)
        self._read_item_attributes()
        if settings.task == "ranking" and self.label_field in self.inter_feat:
            self._add_notes("As in RecBole, every row counts as relevant, whatever its label.")
        self._describe_users_and_items()

    def _dataframe_to_interaction(self, data: pd.DataFrame | Interaction) -> Interaction:
        return Dataset._dataframe_to_interaction(self, data)

    def _list_phase_indices(self) -> list[np.ndarray]:
        settings, feat = self.settings, self.inter_feat
        if self.benchmark_filename_list or "TS" in settings.eval_args["split"]:
            # RecBole 1.2.0 has no TS. Ours, with ties left in the file's order, is 1.2.1's.
            return super()._list_phase_indices()
        kept = [name for name in (self.uid_field, self.time_field) if name in feat]
        rows = Interaction({name: feat[name] for name in kept} | {EVENT: torch.arange(len(feat))})
        firsts = rows[:0]
        if RECBOLE_MODELS[settings.base_model].kind == "sequential":
            # A first event has no history, so RecBole splits only the others.
            rows.sort(by=[self.uid_field, self.time_field])
            is_first = rows[self.uid_field].diff(prepend=torch.zeros(1, dtype=torch.long)) != 0
            firsts, rows = rows[is_first], rows[~is_first]
        slim = object.__new__(Dataset)
        vars(slim).update(vars(self), inter_feat=rows, feat_name_list=[])
        slim.config = RecBoleModelConfig(self.config)
        slim.config["unused_col"] = None
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(settings.seed)
            numbers = [split.inter_feat[EVENT].numpy() for split in Dataset.build(slim)]
        return [np.concatenate([firsts[EVENT].numpy(), numbers[0]]), *numbers[1:]]
