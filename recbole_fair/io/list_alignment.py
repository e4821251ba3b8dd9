"""Checks that ranked lists belong to the users whose ids they carry.

A library's internal user ids often overlap the real ones, so every list lands on another user. Such
lists fit their users' rows no better than other users' rows. So do random and most-popular lists,
which are ordinary input. The difference is that misassigned lists still follow the users' tastes:
the items of one list are liked by the same users, only not by its own.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.data.item_lists import ItemLists
from recbole_fair.errors import InputError
from recbole_fair.metrics.sampler import stream

_MIN_USERS, _MAX_USERS = 50, 3000
_MAX_RANK = 20
# In standard errors: a fit that differs from that of random lists, and lists that follow tastes.
_FIT_Z, _TASTE_Z = 3.5, 5.0

type Pairs = tuple[np.ndarray, np.ndarray]


def check_list_alignment(lists: ItemLists, tables: Sequence[Pairs], name: str) -> None:
    """Raise InputError if `lists` are personalized, but for other users than their own.

    Args:
        lists: The lists of the table `name`.
        tables: The (user indices, item indices) of the liked rows in each table of interactions.
        name: The table's name, for the message.
    """
    lists = lists.select_top_k(_MAX_RANK)
    if not (tables := [pairs for pairs in tables if len(pairs[0])]) or len(lists) < _MIN_USERS:
        return
    user_count = max(lists.users.max(), *(users.max() for users, _ in tables)) + 1
    item_count = max(lists.items.max(), *(items.max() for _, items in tables)) + 1
    shape = int(user_count), int(item_count)
    listed = _build_matrix((lists.users[lists.get_list_indices()], lists.items), shape)
    liked = csr_array(shape, dtype=np.float32)
    for pairs in tables:
        table = _build_matrix(pairs, shape)
        # Leaving out each user's seen items also shows that the ids are right.
        if _differs_from_random_lists(listed, table):
            return
        liked = liked.maximum(table)
    if _follows_other_users(listed, liked):
        raise InputError(
            f"The lists in {name} are personalized, but they fit other users' rows no worse than "
            "their own. Their user ids may be a library's internal ids: map them back to the ids "
            "of the other tables. If the ids are right, pass --skip_checks=[user_ids]."
        )


def _build_matrix(pairs: Pairs, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(pairs[0]), np.float32), pairs), shape).sign()


def _differs_from_random_lists(listed: csr_array, liked: csr_array) -> bool:
    """Return whether users' own lists hold more, or fewer, of their rows than a random list."""
    users = _find_shared_users(listed, liked, min_rows=1)
    if len(users) < 2:
        return False
    listed, liked = listed[users], liked[users]
    excess_hits = listed.multiply(liked).sum(axis=1) - liked @ listed.mean(axis=0)
    return bool(abs(excess_hits.mean()) > _FIT_Z * excess_hits.std() / len(users) ** 0.5)


def _follows_other_users(listed: csr_array, liked: csr_array) -> bool:
    """Return whether lists fit some users clearly better than others, but not their own users.

    The fit of every list to every user is estimated twice, from disjoint halves of both. Their
    covariance is the variance of the true fit, which is 0 for random or most-popular lists.
    """
    rng = stream(0, "list alignment")
    # A most-popular fallback list suits some users more than others, but it is not personal.
    lengths = np.diff(listed.indptr)
    top_items = np.argsort(-listed.sum(axis=0))[: lengths.max()]
    is_personal = 2 * listed[:, top_items].sum(axis=1) <= lengths
    users = _find_shared_users(listed, liked, min_rows=2)
    users = rng.permutation(users[is_personal[users]])[:_MAX_USERS]
    if len(users) < _MIN_USERS:
        return False
    halves = zip(_split_rows(listed[users], rng), _split_rows(liked[users], rng), strict=True)
    first, second = (_center_fits((lists @ rows.T).toarray()) for lists, rows in halves)
    own_fit = (first.diagonal() + second.diagonal()) / 2
    first *= second
    variance = float(first.mean())
    error = np.sqrt((first.mean(axis=0).var() + first.mean(axis=1).var()) / len(users))
    max_own_fit = abs(own_fit.mean()) + _FIT_Z * own_fit.std() / len(users) ** 0.5
    return bool(variance > _TASTE_Z * error and max_own_fit < variance**0.5)


def _find_shared_users(listed: csr_array, liked: csr_array, min_rows: int) -> np.ndarray:
    return np.flatnonzero(np.minimum(np.diff(listed.indptr), np.diff(liked.indptr)) >= min_rows)


def _split_rows(matrix: csr_array, rng: np.random.Generator) -> list[csr_array]:
    """Return two random halves of each row's entries. Each half's rows add up to 1."""
    rows, columns = matrix.nonzero()
    order = np.lexsort((rng.random(len(rows)), rows))
    halves = []
    for entries in (order[::2], order[1::2]):
        shares = (1 / np.bincount(rows[entries])[rows[entries]]).astype(np.float32)
        halves.append(csr_array((shares, (rows[entries], columns[entries])), matrix.shape))
    return halves


def _center_fits(fits: np.ndarray) -> np.ndarray:
    """Remove each list's and each user's mean from `fits` (lists, users)."""
    fits -= fits.mean(axis=0)
    fits -= fits.mean(axis=1, keepdims=True)
    return fits
