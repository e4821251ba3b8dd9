"""Loads a data set's atomic files, and infers the label threshold and the split from them."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from recbole.utils import FeatureSource, FeatureType

from recbole_fair.config.settings import Settings
from recbole_fair.data.limits import check_count
from recbole_fair.datasets.published.sources import locate_dataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.dataset import RepairedDataset
from recbole_fair.io.atomic.attributes import (
    get_user_attributes,
    read_item_attributes,
    read_item_titles,
)
from recbole_fair.io.atomic.columns import is_side_file_needed, list_attribute_columns, load_columns
from recbole_fair.io.atomic.files import read_header

logger = logging.getLogger(__name__)


class LoadedDataset(RepairedDataset):
    # The attributes in the user and item files, indexed by id.
    user_file: pd.DataFrame | None = None
    item_file: pd.DataFrame | None = None
    item_titles: pd.Series | None = None

    @property
    def settings(self) -> Settings:
        return self.config.settings

    def _get_preset(self) -> None:
        super()._get_preset()
        # Notes on what was merged, read as unknown or left out.
        self.notes: list[str] = []
        # The files that hold attributes. Files made from them get no wider permissions.
        self.private_files: list[Path] = []

    def _add_notes(self, *messages: str) -> None:
        self.notes += messages
        for message in messages:
            logger.info(message)

    def _load_data(self, token: str, dataset_path: str) -> None:
        self.dataset_path = directory = locate_dataset(self.settings)
        parts = [f".{part}" for part in self.benchmark_filename_list or []] or [""]
        tables = [self._load_feat(directory / f"{token}{part}.inter", "inter") for part in parts]
        if len({frozenset(table) for table in tables}) > 1:
            raise InputError("The benchmark_filename files must all have the same columns.")
        self.file_size_list = [len(table) for table in tables]
        self.inter_feat = pd.concat(tables, ignore_index=True)
        self.user_feat = self._load_side_file(directory / f"{token}.user", "user", self.uid_field)
        self.item_feat = self._load_side_file(directory / f"{token}.item", "item", self.iid_field)
        self.require_attributes()
        self._read_item_attributes()

    def _read_item_attributes(self) -> None:
        path = self.dataset_path / f"{self.dataset_name}.item"
        if self.settings.item_attributes:
            items, notes = read_item_attributes(path, self.settings)
            self.item_file = items if len(items.columns) else None
            self._add_notes(*notes)
        # Titles only make a report easier to read, so an unreadable item file is not an error.
        with suppress(InputError, KeyError, OSError):
            self.item_titles = read_item_titles(path, self.settings)

    def require_attributes(self) -> None:
        """Raise InputError if the options name no sensitive attribute and the run needs one."""
        if not self.settings.sensitive_attributes and self.settings.get("balance") != "items":
            user_file = self.dataset_path / f"{self.dataset_name}.user"
            raise InputError(_describe_missing_attributes(user_file, self.settings))

    def _load_feat(self, filepath: Path, source: str) -> pd.DataFrame:
        if not filepath.is_file():
            raise InputError(f"{filepath} does not exist. Add it, or check dataset and data_path.")
        table, types = load_columns(filepath, source, self.settings)
        attributes = list_attribute_columns(self.settings, types) if source == "user" else []
        for field, kind in types.items():
            is_in_other_file = self.field2source.get(field) not in (None, FeatureSource(source))
            if field in attributes and (is_in_other_file or field == self.label_field):
                # An attribute may have any name, but is then not a feature.
                continue
            if is_in_other_file and field not in (self.uid_field, self.iid_field):
                raise InputError(f"Two files have a column '{field}'. Rename one of them.")
            length = max(map(len, table[field])) if kind.endswith("_seq") else 1
            length = min(length, (self.settings.seq_len or {}).get(field, length))
            self.set_field_property(field, FeatureType(kind), FeatureSource(source), length)
        return table

    def _load_side_file(self, path: Path, source: str, key: str) -> pd.DataFrame | None:
        if not is_side_file_needed(source, self.settings, path):
            return None
        table = self._load_feat(path, source)
        table = table.drop_duplicates([field for field in table if field not in self.seq_fields])
        if (repeated := table[key][table[key].duplicated()]).size:
            raise InputError(
                f"{path} has different rows for {key} '{repeated.iloc[0]}'. Keep only one."
            )
        if source == "user":
            self.user_file, notes = get_user_attributes(table, self.settings)
            self.private_files.append(path)
            self._add_notes(*notes)
        features = [
            f for f in table if f == key or self.field2source.get(f) == FeatureSource(source)
        ]
        self.field2source[key] = FeatureSource(f"{source}_id")
        return table[features]

    def _data_processing(self) -> None:
        self._resolve_label()
        self._resolve_order()
        if self.benchmark_filename_list:
            self._drop_negative_rows()
        super()._data_processing()
        for kind, count in {"users": self.user_num - 1, "items": self.item_num - 1}.items():
            check_count(count, self.settings[f"max_{kind}"], kind, self.dataset_path)

    def _data_filtering(self) -> None:
        self._apply_and_count(
            self._remove_duplication, "that repeat a user and item (rm_dup_inter)"
        )
        self._drop_negative_rows()
        self._apply_and_count(self._apply_filters, "by the filters on values, ids and counts")

    def _apply_and_count(self, step: Callable[[], None], reason: str) -> None:
        row_count = len(self.inter_feat)
        step()
        if dropped_count := row_count - len(self.inter_feat):
            self._add_notes(f"Left out {dropped_count:,} rows {reason}.")

    def _drop_negative_rows(self) -> None:
        """Drop negative rows on the ranking task, which treats every row as relevant."""
        if self.settings.task != "ranking" or self.settings.split_rules == 1:
            return
        rows, rating = self.inter_feat, self.settings.RATING_FIELD
        if self.settings.threshold:
            ((field, threshold),) = self.settings.threshold.items()
            self._check_threshold_field(field)
            is_kept, reason = rows[field] >= threshold, f"whose {field} is under {threshold:g}"
        elif self.label_field in rows:
            is_kept, reason = rows[self.label_field] > 0, f"whose {self.label_field} is 0"
        elif rating in rows and rows[rating].isin([-1, 0, 1]).all():
            is_kept, reason = rows[rating] > 0, f"whose {rating} is not 1"
        else:
            return
        if not is_kept.any():
            raise InputError(f"There is nothing to rank: the data has only rows {reason}.")
        if self.benchmark_filename_list:
            parts = np.split(is_kept.to_numpy(), np.cumsum(self.file_size_list)[:-1])
            self.file_size_list = [int(part.sum()) for part in parts]
        if not is_kept.all():
            self.inter_feat = rows[is_kept]
            self._add_notes(f"Left out {(~is_kept).sum():,} rows {reason}, which are not relevant.")

    def _resolve_label(self) -> None:
        task, rating = self.settings.task, self.settings.RATING_FIELD
        if task == "rating" and rating not in self.inter_feat:
            raise InputError(
                f"The rating task needs a '{rating}' column, and none is loaded. "
                "Check RATING_FIELD and load_col, or use --task=ranking."
            )
        if task != "click" or self.settings.threshold or self.label_field in self.inter_feat:
            return
        if rating not in self.inter_feat:
            raise InputError(
                f"The click task needs a '{self.label_field}' or '{rating}' column, and neither is "
                "loaded. Check load_col, or use --task=ranking for bare events."
            )
        ratings = self.inter_feat[rating]
        if ratings.isin([0, 1]).all():
            self.config["threshold"] = {rating: 1.0}
        elif ratings.min() >= 0 and 4 <= ratings.max() <= 5:
            self.config["threshold"] = {rating: self.settings.five_star_threshold}
        else:
            raise InputError(
                f"Ratings run from {ratings.min():g} to {ratings.max():g}, so say which count as a "
                f"click, such as --threshold='{{{rating}: {ratings.median():g}}}'."
            )

    def _resolve_order(self) -> None:
        eval_args = self.settings.eval_args
        needs_times = "TS" in eval_args["split"] and not self.benchmark_filename_list
        if needs_times and self.time_field not in self.inter_feat:
            raise InputError(
                f"eval_args splits by time, but no '{self.time_field}' column is loaded. "
                "Check TIME_FIELD and load_col, or use {split: {RS: [8, 1, 1]}}."
            )
        if eval_args["order"] != "TO" or self.time_field in self.inter_feat:
            return
        specified = self.config.external_config_dict.get("eval_args", {})
        if specified.get("order") == "TO" and not self.benchmark_filename_list:
            raise InputError(
                f"eval_args orders by time, but no '{self.time_field}' column is loaded. "
                "Check TIME_FIELD and load_col, or use order: RO."
            )
        untimed = {k: v for k, v in self.settings.untimed_eval_args.items() if k not in specified}
        self.config["eval_args"] = eval_args | untimed
        if not self.benchmark_filename_list:
            logger.info("There is no time column, so rows are split at random.")


def _describe_missing_attributes(user_file: Path, settings: Settings) -> str:
    if not user_file.is_file():
        return (
            f"{user_file} does not exist. Add it, with each user's sensitive attributes, or use "
            "--sensitive_attributes=[activity]."
        )
    header = read_header(user_file, settings["field_separator"], settings["encoding"])
    columns = [name for name in header.types if name != settings["USER_ID_FIELD"]]
    return (
        "Say which attributes to be fair to, with --sensitive_attributes=[NAME]. "
        f"{user_file} has: {', '.join(columns)}."
    )
