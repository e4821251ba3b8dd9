"""Group memberships for an export that serves users by their known group.

A membership matrix has a 0/1 column for each group of each attribute, in the encoder's order.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from recbole_fair.data.group_encoder import GroupEncoder
from recbole_fair.data.groups import UNKNOWN
from recbole_fair.data.ids import IdMap
from recbole_fair.errors import InputError
from recbole_fair.io.files import Source
from recbole_fair.io.ids import match_ids
from recbole_fair.io.options import TableOptions
from recbole_fair.io.table import Table
from recbole_fair.io.users import find_attribute_columns, find_user_column, read_attributes
from recbole_fair.measure.wording import join_quoted


@dataclass(frozen=True)
class Memberships:
    """The known groups in a table of users.

    Attributes:
        user_map: The table's users.
        matrix: A row for each index of `user_map`. Row 0, for unknown users, has only zeros.
    """

    user_map: IdMap
    matrix: np.ndarray

    @classmethod
    def read(
        cls,
        encoder: GroupEncoder,
        table: Table,
        options: TableOptions,
        known_ids: pd.Index | None = None,
    ) -> tuple[Self, list[str]]:
        """Return the memberships in the user `table`, and notes on how it was read.

        `known_ids` are user ids from another table, which help to find the id column.

        Raises:
            InputError: If `encoder` knows none of an attribute's values.
        """
        columns = find_attribute_columns(table, list(encoder.names))
        id_column = find_user_column(table, columns, options, known_ids)
        users, notes = read_attributes(table, id_column, columns, options)
        codes = {}
        for attribute, groups in encoder.transform(users).items():
            values = users[find_attribute_columns(table, [attribute])].dropna().drop_duplicates()
            if len(values) and not groups.sizes.any():
                observed = sorted({"*".join(row) for row in values.astype(str).to_numpy()})
                raise InputError(
                    f"{table.name} has {attribute} {join_quoted(observed)}, but the export knows "
                    f"{join_quoted(groups.names)}. Spell the groups as they were when it was made."
                )
            codes[attribute] = np.append(UNKNOWN, groups.codes)
        memberships = cls(IdMap(users.index), encode_memberships(encoder, codes))
        return memberships, [*table.describe_roles(), *notes]

    def get_rows(self, user_ids: pd.Index) -> np.ndarray:
        """Return the memberships of `user_ids`. Shape (len(user_ids), group_count)."""
        return self.matrix[self.user_map.encode(user_ids)]

    def hide_users(self, user_ids: pd.Index) -> Self:
        """Return a copy in which the groups of `user_ids` are unknown."""
        matrix = self.matrix.copy()
        matrix[self.user_map.encode(user_ids)] = 0
        return type(self)(self.user_map, matrix)


def encode_memberships(encoder: GroupEncoder, codes: Mapping[str, np.ndarray | int]) -> np.ndarray:
    """Return the one-hot form of each attribute's `codes`. Shape (user_count, group_count)."""
    blocks = [
        np.reshape(codes[attribute], (-1, 1)) == np.arange(len(names))
        for attribute, names in encoder.names.items()
    ]
    return np.hstack(blocks).astype(np.float32)


def open_user_table(encoder: GroupEncoder, users: Source | None, options: TableOptions) -> Table:
    """Open `users`. Raises InputError, naming the encoder's attributes, if it is None."""
    if users is None:
        raise InputError(
            "This export serves users by their known group. Give --users=FILE with "
            f"{', '.join(encoder.names)}; an empty cell means a predicted group."
        )
    return options.read_table(users, "users")


def read_memberships(
    encoder: GroupEncoder, table: Table, user_ids: pd.Index, options: TableOptions
) -> tuple[pd.Index, np.ndarray, list[str]]:
    """Return `user_ids`, their memberships according to the user `table`, and notes on it."""
    memberships, notes = Memberships.read(encoder, table, options, user_ids)
    match_ids(user_ids, memberships.user_map.tokens, "user", "the table that is served", table.name)
    matrix = memberships.get_rows(user_ids)
    return user_ids, matrix, [*notes, describe_memberships(matrix)]


def describe_memberships(matrix: np.ndarray) -> str:
    """Return a sentence on how many rows of the membership `matrix` have a known group."""
    known_count = int(matrix.any(axis=1).sum())
    return (
        f"{known_count:,} users are served by their group, and {len(matrix) - known_count:,} by a "
        "predicted one."
    )
