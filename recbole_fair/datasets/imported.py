"""A data set made of the tables that `debias` was given, with no file in between."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from recbole.utils import FeatureSource, FeatureType

from recbole_fair.config.settings import Settings
from recbole_fair.data.ids import IdMap
from recbole_fair.data.splits import PHASES
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.columns import list_attribute_columns
from recbole_fair.io.vectors import Vectors

# With ready-made splits, this column holds each row's index in PHASES, and rises.
PHASE = "phase"


@dataclass(frozen=True)
class ImportedTables:
    # As `read_interactions` gives them. Every user and item in them has a vector.
    rows: pd.DataFrame
    # Attributes, indexed by id.
    users: pd.DataFrame
    items: pd.DataFrame | None
    titles: pd.Series | None
    # By role: user and item.
    vectors: dict[str, Vectors]
    # The held-out phases whose rows were drawn from those that the recommender learnt from.
    learnt_phases: tuple[str, ...] = ()


def get_id_type(vectors: Vectors) -> pa.DataType:
    """Return the Arrow type that the ids of `vectors` have in output files."""
    return IdMap(vectors.ids, vectors.id_type).to_arrow().type


class ImportedDataset(FairDataset):
    def __init__(self, config: Any, tables: ImportedTables) -> None:
        self._tables, self.imported_vectors = tables, tables.vectors
        self.learnt_phases = tables.learnt_phases
        super().__init__(config)

    def fingerprint(self) -> str:
        """The vectors count as part of the rows."""
        rows, groups = super().fingerprint().split("-")
        digest = hashlib.sha256(rows.encode())
        for vectors in self.imported_vectors.values():
            digest.update("\n".join(vectors.ids).encode())
            digest.update(np.ascontiguousarray(vectors.values).data)
        return f"{digest.hexdigest()[:32]}-{groups}"

    def _get_id_type(self, role: str) -> pa.DataType:
        return get_id_type(self.imported_vectors[role])

    def _load_data(self, token: str, dataset_path: str) -> None:
        rows, settings = self._tables.rows, self.settings
        self.dataset_path = Path(settings.data_path)
        if PHASE in rows:
            self.file_size_list = np.bincount(rows[PHASE], minlength=len(PHASES)).tolist()
        fields = {
            "user_id": self.uid_field,
            "item_id": self.iid_field,
            "rating": settings.RATING_FIELD,
            "label": self.label_field,
            "timestamp": self.time_field,
        }
        columns = [name for name in fields if name in rows]
        for name in columns:
            kind = FeatureType.TOKEN if name.endswith("_id") else FeatureType.FLOAT
            self.set_field_property(fields[name], kind, FeatureSource.INTERACTION, 1)
        self.inter_feat = rows[columns].rename(columns=fields).reset_index(drop=True)
        self.user_feat = self.item_feat = None
        self.item_file, self.item_titles = self._tables.items, self._tables.titles

    def _build_user_features(self) -> pd.DataFrame:
        return self._tables.users.reindex([None, *self.user_tokens[1:]]).reset_index(drop=True)

    def _read_user_table(self, settings: Settings) -> pd.DataFrame:
        for name in ("missing_values", "unknown_values", "merge_spellings"):
            if settings[name] != self.settings[name]:
                raise InputError(f"{name} was applied when debias read its tables. Leave it out.")
        stored = list(self.user_table.columns)
        for column in list_attribute_columns(settings, stored):
            if column not in stored:
                raise InputError(
                    f"This run of debias stored only the attributes {', '.join(stored)}. To "
                    f"measure '{column}', run `recbole-fair audit` on its vectors, with --users."
                )
        return self.user_table
