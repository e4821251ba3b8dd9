"""The items, and groups of items, that each group of users gets more of."""

import numpy as np
from scipy import sparse
from scipy.special import bdtr, bdtrc, stdtr

from recbole_fair.measure.evidence import Evidence, ItemGroups
from recbole_fair.measure.measurement import Favoured
from recbole_fair.measure.metric import Scope
from recbole_fair.measure.wording import format_percents, join_names
from recbole_fair.metrics.per_user import divided
from recbole_fair.metrics.permutation import ALPHA, MIN_TESTED_USERS

_MOST_KEPT, _MOST_SAID = 10, 3


def favoured_by_group(evidence: Evidence, scope: Scope, k: int | None) -> list[Favoured]:
    """What each group is shown significantly more of (Bonferroni-corrected), largest first."""
    if evidence.lists is None:
        return []
    groups, items = scope.codes[evidence.lists.users], evidence.lists.items[:, :k]
    groups, items = groups[groups >= 0], items[groups >= 0]
    owners, places = items.nonzero()
    shown = _ones(owners, items[owners, places], (len(items), len(evidence.catalogue.names)))
    members = _ones(groups, np.arange(len(groups)), (len(scope.names), len(groups)))
    favoured = _favoured_items(shown, members, scope, evidence.catalogue.names)
    for attribute, item_groups in evidence.catalogue.groups.items():
        favoured += _favoured_groups(shown, members, scope, attribute, item_groups)
    return favoured


def describe_favoured(favoured: list[Favoured], group: str, label: str) -> str:
    by_kind: dict[str | None, list[Favoured]] = {}
    for one in favoured:
        if one.group == group:
            by_kind.setdefault(one.kind, []).append(one)
    parts = []
    for kind, ones in by_kind.items():
        first, *rest = ones[:_MOST_SAID]
        whole = "in {} of their lists" if kind is None else "{} of their list positions"
        own, others = format_percents(first.share, first.others)
        shares = f"{whole.format(own)}, against {others}"
        names = [f"'{first.name}' ({shares})", *(f"'{one.name}'" for one in rest)]
        parts.append(f"{kind or ('items' if rest else 'item')} {join_names(names)}")
    return f"'{label}' gets more of {'; and of '.join(parts)}." if parts else ""


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), shape)


def _favoured_items(
    shown: sparse.csr_matrix, members: sparse.csr_matrix, scope: Scope, names: np.ndarray
) -> list[Favoured]:
    ever = np.flatnonzero(shown.getnnz(axis=0))
    counts, sizes = (members @ shown[:, ever]).toarray(), members.getnnz(axis=1)[:, None]
    overall = counts.sum(axis=0)
    # The binomial approximates the exact test best on the smaller side: the group, or the rest.
    chance, n_others = overall / sizes.sum(), sizes.sum() - sizes
    p_values, is_smaller = np.ones(counts.shape), sizes <= n_others
    # With many groups most counts are 0, and those cannot be too many.
    rows, columns = np.nonzero((counts > 0) & is_smaller)
    p_values[rows, columns] = bdtrc(counts[rows, columns] - 1, sizes[rows, 0], chance[columns])
    rows = np.flatnonzero(~is_smaller)
    p_values[rows] = bdtr(overall - counts[rows], n_others[rows], chance)
    shares, others = divided(counts, sizes), _average_other_groups(counts, sizes, scope)
    return _standing_out(p_values, shares, others, scope.names, None, names[ever])


def _favoured_groups(
    shown: sparse.csr_matrix,
    members: sparse.csr_matrix,
    scope: Scope,
    attribute: str,
    item_groups: ItemGroups,
) -> list[Favoured]:
    belongs = _ones(item_groups.items, item_groups.codes, (shown.shape[1], len(item_groups.names)))
    per_user = sparse.diags(1 / shown.getnnz(axis=1).clip(min=1)) @ shown @ belongs
    sums, sizes = (members @ per_user).toarray(), members.getnnz(axis=1)[:, None]
    total = sizes.sum()
    variance = np.asarray(per_user.power(2).sum(axis=0)) / total - (sums.sum(axis=0) / total) ** 2
    shares, others = divided(sums, sizes), divided(sums.sum(axis=0) - sums, total - sizes)
    errors = np.sqrt(divided(variance.clip(min=0) * total, sizes * (total - sizes)))
    p_values = stdtr(np.maximum(sizes, MIN_TESTED_USERS) - 1, -divided(shares - others, errors))
    others, names = _average_other_groups(sums, sizes, scope), np.array(item_groups.names)
    return _standing_out(p_values, shares, others, scope.names, attribute, names)


def _average_other_groups(sums: np.ndarray, sizes: np.ndarray, scope: Scope) -> np.ndarray:
    """Return for each row of `sums` (groups, columns) the mean over all other groups' users."""
    sums, sizes = (counts * np.reshape(scope.group_weights, (-1, 1)) for counts in (sums, sizes))
    return divided(sums.sum(axis=0) - sums, sizes.sum() - sizes)


def _standing_out(
    p_values: np.ndarray,
    shares: np.ndarray,
    others: np.ndarray,
    groups: list[str],
    kind: str | None,
    names: np.ndarray,
) -> list[Favoured]:
    excess = np.where(p_values <= ALPHA / max(p_values.size, 1), shares - others, 0)
    columns = [np.flatnonzero(values > 0) for values in excess]
    return [
        Favoured(group, kind, str(names[n]), float(shares[row, n]), float(others[row, n]))
        for row, group in enumerate(groups)
        for n in columns[row][np.argsort(-excess[row, columns[row]], kind="stable")[:_MOST_KEPT]]
    ]
