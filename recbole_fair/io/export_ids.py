"""Matches the ids of a recommender's tables, and gives each user and item one index."""

from collections.abc import Mapping
from copy import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_fair.data.ids import PADDING_INDEX, IdMap, lookup_indices
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.io.exports import IndexedScores, Interactions
from recbole_fair.io.ids import match_ids
from recbole_fair.io.interactions import is_liked
from recbole_fair.io.lists import ListTable
from recbole_fair.io.padding import KnownItems
from recbole_fair.io.reader import HELD_OUT_TABLES
from recbole_fair.io.scores import ScoreTable


class ExportIds:
    """The ids of the tables that have been read. Each table has the key of the option that gave it.

    Args:
        lists_key: The key of the table of lists.
        names: Each table's name in messages, which the reader adds to.
        notes: The reader's notes, which receive those on unmatched ids.

    Attributes:
        tokens: Each table's distinct ids, by kind (user or item) and by key.
        indices: Their indices, after `build_user_map` and `build_item_map`.
        user_id_types: The type of each table's user ids.
    """

    def __init__(self, lists_key: str, names: Mapping[str, str], notes: list[str]) -> None:
        self.lists_key, self.names, self.notes = lists_key, names, notes
        self.tokens: dict[str, dict[str, pd.Index]] = {"user": {}, "item": {}}
        self.indices: dict[str, dict[str, np.ndarray]] = {"user": {}, "item": {}}
        self.user_id_types: dict[str, pa.DataType | None] = {}

    def get_known_ids(self) -> dict[str, pd.Index]:
        """Return the largest set of ids that has been read, by kind."""
        return {kind: max(ids.values(), key=len) for kind, ids in self.tokens.items() if ids}

    def get_known_items(self) -> KnownItems:
        """Return the item ids that tell the items of the lists from padding."""
        key, item_ids = self.lists_key, self.tokens["item"]
        return KnownItems(
            # Scores often repeat the lists with their padding, so they do not confirm an item.
            vocabularies=[ids for name, ids in item_ids.items() if name not in (key, "scores")],
            has_catalogue=not item_ids.keys().isdisjoint(("items", "item_vectors")),
        )

    def add_list_ids(self, table: ListTable) -> None:
        """Record the users and items of `table`, the table of lists."""
        self.tokens["user"][self.lists_key] = table.user_map.tokens
        self.tokens["item"][self.lists_key] = table.item_map.tokens
        self.user_id_types[self.lists_key] = table.user_map.arrow_type

    def get_list_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the exports' index of each user row and each item index of the table of lists."""
        users, items = (self.indices[kind][self.lists_key] for kind in ("user", "item"))
        return users, np.append(PADDING_INDEX, items)

    def build_user_map(self, user_weights: pd.Series | None) -> IdMap:
        """Index the users of all tables. The map has the id type of the recommender's table.

        With `user_weights`, the notes count the users that the sample stands for.
        """
        ids_by_table = self.tokens["user"]
        table_ids = ids_by_table.get("users", pd.Index([], dtype=str))
        user_map = IdMap(table_ids.astype(str).rename("user_id"))
        weights = np.ones(len(table_ids))
        if user_weights is not None:
            weights = user_weights.reindex(table_ids, fill_value=1).to_numpy()
        for key, ids in ids_by_table.items():
            if key == "users":
                continue
            rows = self._match_ids("user", key, "users", " Their groups are unknown.")
            if rows is not None and (absent_count := np.delete(weights, rows[rows >= 0]).sum()):
                self.notes.append(
                    f"{absent_count:,.0f} of the {weights.sum():,.0f} users in "
                    f"{self.names['users']} are not in {self.names[key]}."
                )
            if rows is None or (rows < 0).any():
                user_map = user_map.extend(ids)
                rows = lookup_indices(ids, user_map.tokens)
            self.indices["user"][key] = rows
        for key in HELD_OUT_TABLES:
            self._match_ids("user", key, self.lists_key, "")
        keys = [key for key in (self.lists_key, "scores", "users") if key in self.user_id_types]
        return replace(user_map, arrow_type=self.user_id_types[keys[0]] if keys else None)

    def build_item_map(self) -> IdMap:
        """Index the items of all tables, in the order in which they were read."""
        item_map = IdMap(pd.Index([], dtype=str, name="item_id"))
        for key, ids in self.tokens["item"].items():
            item_map = item_map.extend(ids)
            self.indices["item"][key] = item_map.encode(ids)
        for key in ("interactions", self.lists_key):
            self._match_ids("item", key, "item_vectors", "")
        for key in ("scores", self.lists_key):
            self._match_ids("item", key, "items", " Their groups are unknown.")
        # Most relevant items are in no list, so this only rejects ids that are spelled differently.
        for key in HELD_OUT_TABLES:
            self._match_ids("item", key, self.lists_key, None)
        return item_map

    def index_lists(self, lists: ItemLists, k: int) -> ItemLists:
        """Return the top `k` of `lists`, converted from their table's indices to the exports'."""
        top_lists = lists.select_top_k(k)
        users, item_indices = self.get_list_indices()
        return ItemLists(users, top_lists.offsets, item_indices[top_lists.items])

    def index_scores(self, table: ScoreTable) -> IndexedScores:
        """Return `table` with the exports' user and item indices."""
        users = self.indices["user"]["scores"][table.users.codes]
        items = None if table.items is None else self.indices["item"]["scores"][table.items.codes]
        return IndexedScores(users, items, table.scores, table.targets)

    def index_interactions(self, key: str, rows: pd.DataFrame | None) -> Interactions | None:
        """Return the `rows` of the table `key` with the exports' user and item indices."""
        if rows is None:
            return None
        feedback = rows.get("rating", rows.get("label"))
        return Interactions(
            self.indices["user"][key][rows["user_id"].array.codes],
            self.indices["item"][key][rows["item_id"].array.codes],
            np.ones(len(rows)) if feedback is None else feedback.to_numpy(),
            is_liked(rows),
        )

    def _match_ids(
        self, kind: str, key: str, other_key: str, note_suffix: str | None
    ) -> np.ndarray | None:
        """Return the row of each `kind` id of the table `key` in the table `other_key`, or -1.

        Unmatched ids get a note that ends in `note_suffix`, unless that is None. The result is None
        if either table is absent.
        """
        ids = self.tokens[kind]
        if key not in ids or other_key not in ids:
            return None
        names = self.names[key], self.names[other_key]
        rows, note = match_ids(ids[key], ids[other_key], kind, *names)
        if note and note_suffix is not None:
            self.notes.append(note + note_suffix)
        return rows


def index_item_table(items: pd.DataFrame, item_map: IdMap) -> pd.DataFrame:
    """Return `items` with a row for each index of `item_map`. Absent items have None."""
    rows = np.append(-1, lookup_indices(item_map.tokens, items.index))
    cells = {name: np.append(items[name].to_numpy(object), [None])[rows] for name in items}
    return pd.DataFrame(cells, index=range(len(rows)), dtype=object)
