"""Reads and matches up the tables that `debias` is given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.data.groups import ACTIVITY, get_attribute_names
from recbole_fair.data.ids import lookup_indices
from recbole_fair.data.splits import draw_stable_permutation
from recbole_fair.datasets.imported import PHASE, ImportedTables
from recbole_fair.errors import InputError
from recbole_fair.io.ids import match_ids
from recbole_fair.io.interactions import read_interactions
from recbole_fair.io.reader import HELD_OUT_TABLES, TableReader
from recbole_fair.io.similarity import Similarity
from recbole_fair.io.table import Table
from recbole_fair.io.users import find_attribute_columns
from recbole_fair.io.vector_check import check_vector_fit
from recbole_fair.io.vectors import Vectors
from recbole_fair.runs.tables import argsort_rows_by_id

SOURCES = ("users", "items", "user_vectors", "item_vectors", "interactions", *HELD_OUT_TABLES)
_VALIDATION_SHARE = 0.1


class Inputs(TableReader):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` hold the sources, the keys of tables, and the run's own."""
        super().__init__({key: settings[key] for key in SOURCES}, settings)
        self._seed = settings["seed"]
        options = self.options
        names = get_attribute_names(options.sensitive_attributes, options.shift_distributions)
        if settings["users"] is None and names != [ACTIVITY]:
            raise InputError("debias needs --users=FILE, or --sensitive_attributes=[activity].")
        people = None if settings["users"] is None else self.open("users")
        attributes = [] if people is None else find_attribute_columns(people, names)
        # These columns are never dimensions, even if a table of vectors has them as numbers.
        self.ignored = {"user": attributes, "item": options.item_attributes or []}
        # The vectors as given. `tables` has them converted so that their dot product is the score.
        self.vectors = {
            role: self.read_vectors(role, ignored).sort_by_id()
            for role, ignored in self.ignored.items()
        }
        self.similarity = Similarity.from_vectors(
            self.vectors["user"], self.vectors["item"], options.similarity
        )
        self.understood += self.similarity.describe(options.similarity)
        scored = {
            role: replace(one, values=to_scored(one.values))
            for (role, one), to_scored in zip(
                self.vectors.items(),
                (self.similarity.transform_users, self.similarity.transform_items),
                strict=True,
            )
        }
        rows = self._read_rows("interactions")
        self._check_vectors(scored, rows)
        if settings["test_interactions"] is not None:
            rows = self._in_phases(rows)
        elif settings["valid_interactions"] is not None:
            raise InputError("valid_interactions needs --test_interactions too. Add it.")
        users = self._read_users(people, pd.Index(rows["user_id"].unique().astype(str)))
        items, titles = self._read_items()
        learnt = tuple(key.partition("_")[0] for key in HELD_OUT_TABLES if settings[key] is None)
        self.tables = ImportedTables(rows, users, items, titles, scored, learnt)
        options.check_named_columns(self.columns)

    def _check_vectors(self, vectors: dict[str, Vectors], rows: pd.DataFrame) -> None:
        ids = {role: rows[f"{role}_id"].array for role in vectors}
        users, items = (
            lookup_indices(ids[r].categories, vectors[r].ids)[ids[r].codes] for r in ids
        )
        feedback = rows.get("rating", rows.get("label"))
        check_vector_fit(
            vectors["user"].values,
            vectors["item"].values,
            users,
            items,
            None if feedback is None else feedback.to_numpy(),
            skip_checks=self.options.skip_checks,
        )

    def _read_rows(self, key: str) -> pd.DataFrame:
        table = self.open(key)
        known = {role: vectors.ids for role, vectors in self.vectors.items()}
        rows, understood = read_interactions(
            table, self.options, known, are_answers=key in HELD_OUT_TABLES
        )
        self.understood += understood
        for role, vectors in self.vectors.items():
            ids = rows[f"{role}_id"].cat.remove_unused_categories().array
            positions, unmatched = match_ids(
                ids.categories, vectors.ids, role, table.name, vectors.name
            )
            if unmatched:
                self.notes.append(f"{unmatched} Their rows are left out.")
            rows = rows[positions[ids.codes] >= 0]
        in_time = rows.sort_values("timestamp", kind="stable") if "timestamp" in rows else rows
        repeated = in_time.duplicated(["user_id", "item_id"], keep="last")
        if repeated.any():
            self.notes.append(
                f"{repeated.sum():,} rows of {table.name} repeat a pair; the last one counts."
            )
        rows = rows[~repeated.sort_index()]
        user_ids = rows["user_id"].array
        return rows.iloc[argsort_rows_by_id(user_ids.categories, user_ids.codes)]

    def _in_phases(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A pair that is in several tables stays in the latest phase."""
        parts, expected = {"interactions": rows}, [name for name in rows if name != "timestamp"]
        parts |= {key: self._read_rows(key) for key in HELD_OUT_TABLES if key in self.sources}
        for key, part in parts.items():
            parts[key] = part = part.drop(columns="timestamp", errors="ignore")
            if list(part) != expected:
                raise InputError(
                    f"The interactions have {', '.join(expected)}, but the {key.replace('_', ' ')} "
                    f"have {', '.join(part)}. Give both the same columns, or name one with "
                    "--rating_column."
                )
            part[PHASE] = np.int8(("interactions", *HELD_OUT_TABLES).index(key))
            # With the same categories in all, they are joined and compared as numbers.
            for role, vectors in self.vectors.items():
                part[f"{role}_id"] = part[f"{role}_id"].cat.set_categories(vectors.ids)
        rows = pd.concat(parts.values(), ignore_index=True)
        if (repeated := rows.duplicated(["user_id", "item_id"], keep="last")).any():
            self.notes.append(
                f"{repeated.sum():,} interactions are also held-out rows, and are not trained on."
            )
        rows = rows[~repeated].reset_index(drop=True)
        if "valid_interactions" not in parts:
            n_rows = int((rows[PHASE] == 0).sum())
            order = draw_stable_permutation(n_rows, self._seed, "split")
            rows.loc[order[: int(_VALIDATION_SHARE * n_rows)], PHASE] = 1
        return rows.sort_values(PHASE, kind="stable")

    def _read_users(self, table: Table | None, active: pd.Index) -> pd.DataFrame:
        if table is None:
            return pd.DataFrame(index=active)
        users, _ = self.read_users(table, self.ignored["user"], active)
        self.understood += table.describe_roles()
        _, unmatched = match_ids(active, users.index, "user", "the interactions", table.name)
        if unmatched:
            self.notes.append(f"{unmatched} They are filtered too.")
        return users

    def _read_items(self) -> tuple[pd.DataFrame | None, pd.Series | None]:
        known = self.vectors["item"]
        items, titles = self.read_items(known.ids)
        if items is None:
            return None, None
        _, unmatched = match_ids(known.ids, items.index, "item", known.name, self.names["items"])
        if unmatched and len(items.columns):
            self.notes.append(f"{unmatched} Their groups are unknown.")
        return items if len(items.columns) else None, titles
