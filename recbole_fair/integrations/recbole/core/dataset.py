"""RecBole's Dataset, made right on current pandas and fast on large files."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_fair.config.schema import Interval, Options
from recbole_fair.errors import InputError, suggest

PADDING = "[PAD]"


class _ValueInterval(Options):
    val_interval: Interval


class RepairedDataset(Dataset):
    """Expects token columns as categoricals, which keep each distinct id in memory once."""

    inter_feat: Any
    user_feat: Any
    item_feat: Any

    def _data_filtering(self) -> None:
        self._remove_duplication()
        self._apply_filters()

    def _apply_filters(self) -> None:
        self._filter_by_field_value()
        self._filter_inter_by_user_or_item()
        self._filter_by_inter_num()
        if self.inter_feat.empty:
            raise InputError(
                "No interaction is left after filtering. Loosen val_interval, "
                "user_inter_num_interval, item_inter_num_interval or filter_inter_by_user_or_item."
            )

    def _remove_duplication(self) -> None:
        """RecBole's sort is unstable, so which of two simultaneous rows it keeps is arbitrary."""
        if keep := self.config["rm_dup_inter"]:
            if self.time_field in self.inter_feat:
                self.inter_feat = self.inter_feat.sort_values(self.time_field, kind="stable")
            pair = [self.uid_field, self.iid_field]
            self.inter_feat = self.inter_feat.drop_duplicates(pair, keep=keep)

    def _filter_by_field_value(self) -> None:
        for field, allowed in (self.config["val_interval"] or {}).items():
            if field not in self.field2type:
                hint = suggest(field, self.field2type)
                raise InputError(f"val_interval names '{field}', which is not loaded. {hint}")
            feat = self.field2feats(field)[0]
            if self.field2type[field] == FeatureType.FLOAT:
                text = _ValueInterval.read({"val_interval": allowed}).val_interval
                kept = self._is_within(feat[field].to_numpy(), text)
            else:
                kept = feat[field].isin([allowed] if isinstance(allowed, str) else allowed)
            if feat is self.inter_feat:
                self.inter_feat = feat[kept]
            else:
                key = self.uid_field if feat is self.user_feat else self.iid_field
                self.inter_feat = self.inter_feat[self.inter_feat[key].isin(feat[key][kept])]

    def _filter_by_inter_num(self) -> None:
        limits = {
            self.uid_field: self.config["user_inter_num_interval"],
            self.iid_field: self.config["item_inter_num_interval"],
        }
        while True:
            kept = np.ones(len(self.inter_feat), dtype=bool)
            for field, interval in limits.items():
                if interval:
                    codes = self.inter_feat[field].cat.codes.to_numpy()
                    kept &= self._is_within(np.bincount(codes), interval)[codes]
            if kept.all():
                return
            self.inter_feat = self.inter_feat[kept]

    def _is_within(self, values: np.ndarray, intervals: str) -> np.ndarray:
        return self._within_intervals(values, self._parse_intervals_str(intervals.rstrip("; ")))

    def _remap_ID_all(self) -> None:
        """Users and items with no interaction get no id: their vectors would be mere noise."""
        self.inter_feat = self.inter_feat.reset_index(drop=True)
        for name, field in {"user_feat": self.uid_field, "item_feat": self.iid_field}.items():
            if (feat := getattr(self, name)) is not None:
                active = feat[field].isin(self.inter_feat[field].unique())
                setattr(self, name, feat[active].reset_index(drop=True))
        super()._remap_ID_all()

    def _remap(self, remap_list: list[tuple[pd.DataFrame, str, FeatureType]]) -> None:
        tokens = pd.Index([], dtype=object)
        for feat, field, kind in remap_list:
            is_sequence = kind == FeatureType.TOKEN_SEQ
            column = pd.Series(np.concatenate([[], *feat[field]])) if is_sequence else feat[field]
            codes, distinct = pd.factorize(column)
            distinct = pd.Index(np.asarray(distinct, dtype=object), dtype=object)
            tokens = tokens.append(distinct[~distinct.isin(tokens)])
            # A missing token has code -1, which picks the padding id at the end.
            ids = np.append(tokens.get_indexer(distinct) + 1, 0)[codes]
            if is_sequence:
                ends = np.cumsum([len(cell) for cell in feat[field]], dtype=int)
                feat[field] = pd.Series(np.split(ids, ends)[:-1], dtype=object)
            else:
                feat[field] = ids
        for _, field, _ in remap_list:
            self.field2id_token[field] = np.array([PADDING, *tokens], dtype=object)
            self.field2token_id[field] = {t: i for i, t in enumerate(self.field2id_token[field])}

    def _fill_nan(self) -> None:
        """A missing number stays NaN: RecBole's mean would put the user in a made-up group."""
        for feat in (self.user_feat, self.item_feat):
            for field in [] if feat is None else feat:
                kind = self.field2type[field]
                if kind == FeatureType.TOKEN:
                    feat[field] = feat[field].fillna(0).astype(np.int64)
                elif kind != FeatureType.FLOAT:
                    empty = np.array([], np.int64 if kind == FeatureType.TOKEN_SEQ else np.float64)
                    cells = [c if isinstance(c, np.ndarray) else empty for c in feat[field]]
                    feat[field] = pd.Series(cells, dtype=object)

    def _set_label_by_threshold(self) -> None:
        """Keeps the rating column, which RecBole drops."""
        for field, lowest in (self.config["threshold"] or {}).items():
            self._check_threshold_field(field)
            self.set_field_property(
                self.label_field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1
            )
            self.inter_feat[self.label_field] = (self.inter_feat[field] >= lowest).astype(float)

    def _check_threshold_field(self, field: str) -> None:
        if field not in self.inter_feat or self.field2type[field] != FeatureType.FLOAT:
            hint = suggest(field, self.float_like_fields)
            raise InputError(f"threshold needs a loaded float column '{field}'. {hint}")

    def _dataframe_to_interaction(self, data: pd.DataFrame | Interaction) -> Interaction:
        if isinstance(data, Interaction):
            return data
        columns = super()._dataframe_to_interaction(data[[f for f in data if f in self.seq_fields]])
        tensors = dict(columns.interaction)
        for field in data.columns.difference(self.seq_fields, sort=False):
            # In float32, events a minute apart tie, and an age of 0.7 falls under an edge of 0.7.
            exact = field == self.time_field or data is self.user_feat
            number = np.float64 if exact else np.float32
            dtype = np.int64 if self.field2type[field] == FeatureType.TOKEN else number
            tensors[field] = torch.from_numpy(data[field].to_numpy(dtype, copy=True))
        return Interaction({field: tensors[field] for field in data})
