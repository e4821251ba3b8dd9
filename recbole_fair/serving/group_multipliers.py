"""The Lagrange multipliers of item groups' exposure targets, which are added to items' scores."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, RootModel
from scipy import sparse

from recbole_fair.data.group_encoder import encode_item_column
from recbole_fair.data.popularity import HEAD, POPULARITY, TAIL
from recbole_fair.data.spellings import normalize_spelling
from recbole_fair.errors import InputError
from recbole_fair.io.items import read_items
from recbole_fair.io.options import TableOptions
from recbole_fair.io.table import Table
from recbole_fair.measure.evidence import ItemGroups
from recbole_fair.measure.wording import join_quoted


class GroupMultipliers(RootModel[dict[str, dict[str, float]]]):
    """The multiplier of each item group, by attribute and group name."""

    @classmethod
    def from_array(cls, names: Mapping[str, list[str]], multipliers: np.ndarray) -> Self:
        """Pair each attribute's group `names` with the concatenated `multipliers`."""
        values = iter(multipliers.tolist())
        return cls(
            {
                attribute: {name: next(values) for name in group_names}
                for attribute, group_names in names.items()
            }
        )

    def sum_by_item(self, items: pd.DataFrame, table_name: str = "The item table") -> pd.Series:
        """Return the sum of the multipliers of each row of `items`. An unknown group adds 0.

        Raises:
            InputError: If no group of some attribute is known. It names `table_name`.
        """
        names = {attribute: list(by_name) for attribute, by_name in self.root.items()}
        multipliers = [value for by_name in self.root.values() for value in by_name.values()]
        totals = encode_item_groups(items, names, table_name) @ np.array(multipliers)
        return pd.Series(totals.astype(np.float32), items.index)

    def read_item_sums(self, table: Table, options: TableOptions) -> tuple[pd.Series, list[str]]:
        """Return `sum_by_item` for the item `table`, by item id, and notes on how it was read."""
        items, notes = read_items(table, list(self.root), options)
        return self.sum_by_item(items, table.name), [*table.describe_roles(), *notes]


def encode_item_groups(
    items: pd.DataFrame, names: Mapping[str, list[str]], table_name: str
) -> sparse.csr_matrix:
    """Return the memberships of the rows of `items` in the groups `names`, by attribute.

    Attributes that `items` lacks have no members. Shape (len(items), group_count).

    Raises:
        InputError: If no group of some attribute is known. It names `table_name`.
    """
    blocks = []
    for attribute, known_names in names.items():
        column = items.get(attribute, pd.Series([None] * len(items)))
        group_names, rows, codes = encode_item_column(column)
        indices = {normalize_spelling(name): index for index, name in enumerate(known_names)}
        indices |= {name: index for index, name in enumerate(known_names)}
        matches = [indices.get(n, indices.get(normalize_spelling(n), -1)) for n in group_names]
        if group_names and max(matches) < 0:
            raise InputError(
                f"{table_name} has {attribute} {join_quoted(group_names)}, but the export knows "
                f"{join_quoted(known_names)}. Spell the groups as they were when it was made."
            )
        groups = np.array(matches, int)[codes]
        entries = np.ones(np.count_nonzero(groups >= 0)), (rows[groups >= 0], groups[groups >= 0])
        blocks.append(sparse.csr_matrix(entries, (len(items), len(known_names))).sign())
    return sparse.hstack(blocks, "csr")


class PopularityMultipliers(BaseModel):
    """The multipliers of `popularity`, where it was counted from the training rows.

    Every item that is not among the ids `head_items` is in the tail, as a new item is.
    """

    head_items: list[str]
    head: float
    tail: float

    def lookup(self, item_ids: pd.Index) -> np.ndarray:
        """Return the multiplier of each of `item_ids`."""
        return np.where(item_ids.isin(self.head_items), self.head, self.tail).astype(np.float32)


def split_multipliers(
    multipliers: GroupMultipliers, popularity: ItemGroups, item_ids: pd.Index
) -> tuple[GroupMultipliers | None, PopularityMultipliers]:
    """Return those of `multipliers` that need an item table, if any, and those of `popularity`.

    `item_ids` has the id of each item index from 1.
    """
    others = dict(multipliers.root)
    by_group = others.pop(POPULARITY)
    head_indices = popularity.items[popularity.codes == popularity.names.index(HEAD)]
    return GroupMultipliers(others) if others else None, PopularityMultipliers(
        head_items=sorted(item_ids[head_indices - 1]),
        head=by_group[HEAD],
        tail=by_group.get(TAIL, 0.0),
    )
