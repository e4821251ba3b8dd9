"""Checks that a recommender's indexed tables belong together."""

import numpy as np

from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.pairs import is_among_pairs
from recbole_fair.io.exports import IndexedVectors, Interactions
from recbole_fair.io.list_alignment import check_list_alignment
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.similarity import Similarity
from recbole_fair.io.vector_check import check_vector_fit


def check_alignment(lists: ItemLists, tables: list[Interactions | None], name: str) -> None:
    """Run `check_list_alignment` on the `lists` of the table `name`, and liked rows of `tables`."""
    pairs = [(rows.users[rows.liked], rows.items[rows.liked]) for rows in tables if rows]
    check_list_alignment(lists, pairs, name)


def check_vectors(
    vectors: dict[str, IndexedVectors],
    similarity: Similarity,
    train: Interactions,
    options: ExportOptions,
    by_dot_product: bool,
) -> None:
    """Run `check_vector_fit` on the `vectors` by kind, user or item, and the rows of `train`."""
    vector_rows = {}
    for kind, indices in (("user", train.users), ("item", train.items)):
        vector_indices = vectors[kind].indices
        row_by_index = np.full(max(vector_indices.max(), indices.max()) + 1, -1, dtype=np.int32)
        row_by_index[vector_indices] = np.arange(len(vector_indices))
        vector_rows[kind] = row_by_index[indices]
    check_vector_fit(
        similarity.transform_users(vectors["user"].values),
        similarity.transform_items(vectors["item"].values),
        vector_rows["user"],
        vector_rows["item"],
        train.feedback,
        skip_checks=options.skip_checks,
        by_dot_product=by_dot_product,
    )


def describe_seen_items(lists: ItemLists, train: Interactions) -> list[str]:
    """Return a note on the entries of `lists` that are pairs of `train`, if there are any."""
    users = lists.users.repeat(lists.lengths)
    if not (seen_count := is_among_pairs(users, lists.items, train.users, train.items).sum()):
        return []
    return [
        f"{seen_count:,} of the {len(users):,} entries of the lists are among the user's "
        "interactions. Candidates are taken as they are."
    ]
