"""A data set as our models use it: targets, groups, hidden users and a seeded split."""

import copy
import hashlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from recbole.data.interaction import Interaction

from recbole_fair.config import built_in
from recbole_fair.config.settings import Settings
from recbole_fair.data.attribute_noise import corrupt_groups, draw_noisy_users
from recbole_fair.data.group_encoder import GroupEncoder
from recbole_fair.data.groups import (
    ACTIVITY,
    Groups,
    check_groups,
    count_user_rows,
    get_attribute_names,
    get_item_names,
    split_attribute,
)
from recbole_fair.data.ids import IdMap
from recbole_fair.data.popularity import add_popularity, needs_popularity
from recbole_fair.data.rows import Rows
from recbole_fair.data.shifts import build_distributions
from recbole_fair.data.splits import (
    PHASES,
    count_batches,
    draw_hidden_users,
    find_empty_phases,
    split_rows,
)
from recbole_fair.datasets.loading import LoadedDataset
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.attributes import read_user_attributes, reindex_by_token
from recbole_fair.io.atomic.columns import list_attribute_columns
from recbole_fair.nn.graph import Graph
from recbole_fair.storage.splits import SplitIndices


class FairDataset(LoadedDataset):
    """`build` gives one of these per phase; each can reach the others through `splits`."""

    phase: str
    splits: dict[str, FairDataset]
    # Every user's group, for the test metrics only.
    attributes: dict[str, Groups]
    # What training and validation may know: the same without the hidden users, and with wrong
    # groups for the noisy ones.
    known_attributes: dict[str, Groups]
    # `attributes`, and those that a shifted distribution is conditioned on.
    user_groups: dict[str, Groups]
    group_encoder: GroupEncoder
    hidden: np.ndarray
    # The attributes' columns, with a row for each number. Row 0 is padding.
    user_table: pd.DataFrame
    item_table: pd.DataFrame | None
    # After `regroup`: the attributes whose groups are not those of training.
    untrained_attributes: frozenset[str] = frozenset()
    # What `build` drew, or else what `restore_split` was given.
    split_indices: SplitIndices | None = None

    @property
    def user_map(self) -> IdMap:
        """The user ids, with the type that output files give them."""
        return IdMap(pd.Index(self.user_tokens[1:]), self._get_id_type("user"))

    @property
    def item_map(self) -> IdMap:
        """The item ids, with the type that output files give them."""
        return IdMap(pd.Index(self.item_tokens[1:]), self._get_id_type("item"))

    @property
    def user_tokens(self) -> np.ndarray:
        return self.field2id_token[self.uid_field]

    @property
    def item_tokens(self) -> np.ndarray:
        return self.field2id_token[self.iid_field]

    @property
    def item_names(self) -> np.ndarray:
        """Titles, if the item file has them; or else ids."""
        return get_item_names(self.item_tokens, self.item_titles)

    def rows(self, interaction: Interaction | None = None) -> Rows:
        """This phase's rows, or those of a RecBole batch."""
        columns = (self.inter_feat if interaction is None else interaction).interaction
        users = columns[self.uid_field]
        targets = {
            "click": columns.get(self.label_field),
            "rating": columns.get(self.settings.RATING_FIELD),
            "ranking": torch.ones(len(users), device=users.device),
        }[self.settings.task]
        return Rows(users, columns[self.iid_field], targets, columns.get(self.time_field))

    def feedback(self) -> torch.Tensor:
        """How much each row's user liked its item, as finely as the data says."""
        rating = self.settings.RATING_FIELD
        own_labels = self.settings.task == "click" and rating not in (self.settings.threshold or {})
        for field in (self.label_field,) if own_labels else (rating, self.label_field):
            if field in self.inter_feat:
                return self.inter_feat[field]
        return torch.ones(len(self))

    def graph(self, values: torch.Tensor) -> Graph:
        """This phase's rows as a user-item matrix, on the run's device."""
        rows, device = self.rows(), self.config["device"]
        users, items = rows.users.to(device), rows.items.to(device)
        return Graph.of(users, items, values.to(device), (self.user_num, self.item_num))

    def restore_split(self, stored: SplitIndices) -> None:
        """Make `build` use the `stored` rows and hidden users, instead of drawing them."""
        row_count = len(stored.train) + len(stored.valid) + len(stored.test)
        if (row_count, len(stored.hidden)) != (len(self), self.user_num):
            raise InputError(
                f"The data in {self.dataset_path} has changed since this run was trained: it has "
                f"{len(self):,} rows of {self.user_num - 1:,} users, and had {row_count:,} of "
                f"{len(stored.hidden) - 1:,}. Restore the original files, or train again."
            )
        self.split_indices, self.hidden = stored, stored.hidden
        self._hide_attributes()

    def build(self) -> list[FairDataset]:
        self._change_feat_format()
        if self.split_indices is None:
            dtype = np.min_scalar_type(len(self))
            train, valid, test = (indices.astype(dtype) for indices in self._list_phase_indices())
            self.split_indices = SplitIndices(train, valid, test, self.hidden)
        row_indices = [getattr(self.split_indices, phase).astype(np.int64) for phase in PHASES]
        if self._counts_activity:
            self._prepare_groups(
                count_user_rows(self.rows().users.numpy()[row_indices[0]], self.user_num)
            )
        if needs_popularity(self.settings.item_attributes, self.item_file):
            items = self.rows().items.numpy()[row_indices[0]]
            row_counts = np.bincount(items, minlength=self.item_num)
            self.item_table = add_popularity(self.item_table, row_counts)
        self.splits = {}
        for phase, indices in zip(PHASES, map(torch.from_numpy, row_indices), strict=True):
            columns = self.inter_feat.interaction.items()
            split = self.copy(Interaction({name: column[indices] for name, column in columns}))
            split.phase = phase
            split._check_split()
            self.splits[phase] = split
        if self.settings.train_batch_size == "auto":
            # RecBole's data loaders need a number.
            size = len(row_indices[0]) // count_batches(len(row_indices[0]), self.settings)
            self.config.final_config_dict["train_batch_size"] = size
        return list(self.splits.values())

    def rebound(self, config: Any) -> list[FairDataset]:
        """Copies of the splits bound to `config`, for another run with the same data keys."""
        for settled in ("threshold", "eval_args"):
            config[settled] = self.settings[settled]
        splits = {phase: copy.copy(split) for phase, split in self.splits.items()}
        for split in splits.values():
            split.config, split.splits = config, splits
        return list(splits.values())

    def regroup(self, settings: Settings) -> FairDataset:
        """Return a copy of this test split whose metrics use the groups that `settings` define.

        `known_attributes` and the other splits keep the groups that the model was trained with.
        """
        split = copy.copy(self)
        split.notes, split.attributes = [], {}
        split.user_table = split._read_user_table(settings)
        users = self.splits["train"].rows().users.numpy()
        split._encode_groups(settings, count_user_rows(users, self.user_num))
        trained = self.splits["train"].attributes
        split.untrained_attributes = frozenset(
            name
            for name, groups in split.attributes.items()
            if name not in trained or not np.array_equal(groups.labels, trained[name].labels)
        )
        self.notes += [note for note in split.notes if note not in self.notes]
        return split

    def _read_user_table(self, settings: Settings) -> pd.DataFrame:
        """Return the attribute columns that `settings` name, with a row for each user index."""
        path = self.dataset_path / f"{self.dataset_name}.user"
        if not path.is_file():
            if list_attribute_columns(settings):
                raise InputError(f"{path} does not exist. Add it, with each user's attributes.")
            return pd.DataFrame(index=range(self.user_num))
        users, notes = read_user_attributes(path, settings)
        self._add_notes(*notes)
        return reindex_by_token(users, self.user_tokens)

    def conceal_groups(self, attribute: str) -> Groups:
        """Return `user_groups[attribute]` as training and validation see it: unknown for the hidden
        users, and wrong for the share `attribute_noise_ratio` of all users."""
        settings = self.settings
        is_noisy = draw_noisy_users(self.user_num, settings.attribute_noise_ratio, settings.seed)
        known = self.user_groups[attribute].among(~self.hidden)
        return corrupt_groups(attribute, known, is_noisy, settings.seed)

    def fingerprint(self) -> str:
        """Two digests, joined by a dash: of the ids and each phase's rows, and of the groups."""
        rows, groups = hashlib.sha256(), hashlib.sha256()
        rows.update("\n".join([*self.user_tokens, *self.item_tokens]).encode())
        for feat in (*(split.inter_feat for split in self.splits.values()), self.item_feat):
            for field in sorted(feat or []):
                rows.update(feat[field].contiguous().numpy().data)
        for attribute in self.attributes.values():
            groups.update("\n".join(label or "" for label in attribute.labels).encode())
        return f"{rows.hexdigest()[:32]}-{groups.hexdigest()[:32]}"

    def _get_id_type(self, role: str) -> pa.DataType:
        """Return the Arrow type of the ids of `role`. The tokens of atomic files are strings."""
        return pa.string()

    def _list_phase_indices(self) -> list[np.ndarray]:
        """Which rows are in each phase."""
        rows, settings = self.rows(), self.settings
        if self.benchmark_filename_list:
            return np.split(np.arange(len(rows)), np.cumsum(self.file_size_list)[:-1])
        users, items = rows.users.numpy(), rows.items.numpy()
        times = None if rows.times is None else rows.times.numpy()
        return split_rows(
            users, items, times, settings.eval_args, settings.seed, settings.split_rules
        )

    def _data_processing(self) -> None:
        super()._data_processing()
        self._describe_users_and_items()

    def _describe_users_and_items(self) -> None:
        self._counts_activity = False
        self._make_groups()
        self.item_table = None
        if self.item_file is not None:
            self.item_table = reindex_by_token(self.item_file, self.item_tokens)
            if not self.item_file.index.isin(self.item_tokens).any():
                raise InputError(
                    f"No id in the item file, such as '{self.item_file.index[0]}', is among the "
                    f"interactions' items, such as '{self.item_tokens[1]}'. Spell the ids alike."
                )

    def _make_groups(self) -> None:
        settings = self.settings
        if self.user_file is not None:
            self.user_table = reindex_by_token(self.user_file, self.user_tokens)
        else:
            self.user_table = self._build_user_features()
        self.hidden = draw_hidden_users(
            self.user_num, settings.hidden_attribute_ratio, settings.seed
        )
        self.attributes, self.known_attributes, self.user_groups = {}, {}, {}
        names = get_attribute_names(settings.sensitive_attributes, settings.shift_distributions)
        columns = {c for name in names for c in split_attribute(name, self.user_table.columns)}
        # Activity counts training rows, so the groups must then wait for the split.
        self._counts_activity = ACTIVITY in columns - set(self.user_table)
        if not self._counts_activity:
            self._prepare_groups()

    def _build_user_features(self) -> pd.DataFrame:
        if self.user_feat is None:
            return pd.DataFrame(index=range(self.user_num))
        table = self.user_feat[list_attribute_columns(self.settings, self.user_feat.columns)].copy()
        for field in table.columns.intersection(list(self.field2id_token)):
            tokens = np.array([None, *self.field2id_token[field][1:]], dtype=object)
            table[field] = tokens[table[field]]
        return table

    def _encode_groups(self, settings: Settings, row_counts: np.ndarray | None) -> None:
        names = get_attribute_names(settings.sensitive_attributes, settings.shift_distributions)
        self.group_encoder, self.user_groups = GroupEncoder.fit_transform(
            self.user_table, names, settings, row_counts
        )
        self._add_notes(*self.group_encoder.describe_fitted_bins(settings.attribute_bins))
        for name in settings.sensitive_attributes or []:
            self.attributes[name] = groups = self.user_groups[name]
            check_groups(name, groups, settings["max_groups"])
            # Refuses a mistyped distribution now, rather than after training.
            build_distributions(name, self.user_groups, settings, strict=True)

    def _prepare_groups(self, row_counts: np.ndarray | None = None) -> None:
        settings = self.settings
        self._encode_groups(settings, row_counts)
        self._hide_attributes()
        if ratio := settings.attribute_noise_ratio:
            self._check_attributes_are_not_features()
            self._add_notes(
                f"In training and validation, {ratio:.0%} of the users have wrong attributes "
                "(attribute_noise_ratio). Test metrics use the true ones."
            )

    def _check_attributes_are_not_features(self) -> None:
        """Raise InputError if a RecBole model could read the true attributes as user features."""
        settings = self.settings
        if settings.base_model in built_in.BASE_MODELS:
            return
        loaded = (settings.load_col or {}).get("user", [])
        for column in list_attribute_columns(settings):
            if loaded == "*" or column.casefold() in map(str.casefold, loaded):
                raise InputError(
                    f"load_col makes the true '{column}' a feature of {settings.base_model}, which "
                    "attribute_noise_ratio must conceal. Train it with other user columns."
                )

    def _hide_attributes(self) -> None:
        """Set `known_attributes` from `attributes` and `hidden`."""
        for name in self.attributes:
            known = self.conceal_groups(name).drop_small(self.settings.min_group_size)
            if len(known.names) < 2:
                raise InputError(
                    f"Only one group of '{name}' is left once users are hidden. "
                    "Lower hidden_attribute_ratio."
                )
            self.known_attributes[name] = known

    def _check_split(self) -> None:
        if not self.benchmark_filename_list and self.phase in find_empty_phases(
            self.settings.eval_args
        ):
            return
        if len(self) < 2:
            raise InputError(
                f"The {self.phase} split has {len(self)} rows, which is too few. Use more data, or "
                "--eval_args='{split: {RS: [8, 1, 1]}, group_by: none, order: RO}'."
            )
        if self.settings.task != "click":
            return
        labels = self.rows().labels
        if (odd := labels[(labels != 0) & (labels != 1)]).numel():
            raise InputError(
                f"The column '{self.label_field}' holds {odd[0].item():g}, but labels must be 0 or "
                f"1. Set a threshold, such as --threshold='{{{self.label_field}: 1}}'."
            )
        if labels.min() == labels.max():
            raise InputError(
                f"Every label in the {self.phase} split is {labels[0].item():g}, so AUC is "
                "undefined. Change threshold, or use --task=ranking for bare events."
            )
