"""Which rows train, validate and test, and which users are hidden. A seed fixes both."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from recbole_fair.metrics.per_user import stable_order
from recbole_fair.metrics.sampler import stream

PHASES = ("train", "valid", "test")
_MIN_BATCH_COUNT = 8
# Whether each kind of leave-one-out has a validation row and a test row.
_LEFT_OUT = {
    "valid_and_test": (True, True),
    "valid_only": (True, False),
    "test_only": (False, True),
}


def draw_stable_permutation(size: int, seed: int, purpose: str) -> np.ndarray:
    """NumPy keeps raw bits fixed across releases, but not `permutation`; old runs must reopen."""
    keys = stream(seed, purpose).bit_generator.random_raw(size)
    # With the position in the low bits no two keys tie, and a plain sort gives the order.
    positions = np.uint64((1 << size.bit_length()) - 1)
    return (np.sort(keys & ~positions | np.arange(size, dtype=np.uint64)) & positions).astype(int)


def draw_hidden_users(n_users: int, ratio: float, seed: int) -> np.ndarray:
    """A mask over user ids. Id 0 is padding."""
    hidden = np.zeros(n_users, dtype=bool)
    chosen = draw_stable_permutation(n_users - 1, seed, "hidden")[: round(ratio * (n_users - 1))]
    hidden[chosen + 1] = True
    return hidden


def split_rows(
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray | None,
    eval_args: Mapping[str, Any],
    seed: int,
    rules: int = 2,
) -> list[np.ndarray]:
    """Row numbers for each phase, with the sizes that RecBole gives for these `eval_args`.

    The rows of one user and item count as one and stay together; in a split by time, only if their
    times are equal too. `rules=1` is the split of older runs, which kept no rows together and left
    ties in the file's order.
    """
    times = times if eval_args["order"] == "TO" or "TS" in eval_args["split"] else None
    events = None if rules == 1 else _find_first_duplicates(users, items, times)
    if events is None:
        return _split(users, times, eval_args, seed, shuffle_ties=rules > 1)
    firsts = np.flatnonzero(events == np.arange(len(events)))
    phases = _split(users[firsts], None if times is None else times[firsts], eval_args, seed, True)
    ranks = np.empty(len(events), dtype=np.int64)
    ranks[firsts[np.concatenate(phases)]] = np.arange(len(firsts))
    order = np.argsort(ranks[events], kind="stable")
    ends = np.cumsum([len(phase) for phase in phases])[:-1]
    return np.split(order, np.searchsorted(ranks[events][order], ends))


def find_empty_phases(eval_args: Mapping[str, Any]) -> set[str]:
    """The phases that `eval_args` gives no rows."""
    ((kind, how),) = eval_args["split"].items()
    shares = _LEFT_OUT[how] if kind == "LS" else how[1:]
    return {phase for phase, share in zip(PHASES[1:], shares, strict=True) if not share}


def count_batches(n_rows: int, settings: Mapping[str, Any]) -> int:
    """Batches are of equal size: a short last one would hold too few users for a penalty."""
    if settings["train_batch_size"] == "auto":
        affordable = max(_MIN_BATCH_COUNT, n_rows // settings["min_batch_size"])
        count = min(settings["batches_per_epoch"], affordable)
    else:
        count = math.ceil(n_rows / settings["train_batch_size"])
    return max(1, min(count, n_rows // 2))


def _find_first_duplicates(
    users: np.ndarray, items: np.ndarray, times: np.ndarray | None
) -> np.ndarray | None:
    """For each row, the first with its pair and time. None if no pair repeats."""
    pairs = users.astype(np.int64) << 32 | items
    if np.diff(np.sort(pairs)).all():
        return None
    order = np.argsort(pairs, kind="stable") if times is None else np.lexsort((times, pairs))
    is_first = np.diff(pairs[order], prepend=-1) != 0
    if times is not None:
        is_first[1:] |= np.diff(times[order]) != 0
    events = np.empty(len(pairs), dtype=np.int64)
    events[order] = order[is_first][np.cumsum(is_first) - 1]
    return events


def _split(
    users: np.ndarray,
    times: np.ndarray | None,
    eval_args: Mapping[str, Any],
    seed: int,
    shuffle_ties: bool,
) -> list[np.ndarray]:
    if times is None:
        order = draw_stable_permutation(len(users), seed, "split")
    elif shuffle_ties:
        order = draw_stable_permutation(len(users), seed, "split")
        order = order[stable_order(np.unique(times, return_inverse=True)[1][order])]
    else:
        order = np.argsort(times, kind="stable")
    ((kind, how),) = eval_args["split"].items()
    if kind != "RS" or eval_args["group_by"] == "user":
        order, totals = order[stable_order(users[order])], np.bincount(users)
    else:
        totals = np.array([len(users)])
    if kind == "LS":
        sizes = _count_leave_one_out(totals, *_LEFT_OUT[how])
    elif kind == "TS" and times is not None:
        sizes = _split_by_time(users, times, how)
    else:
        sizes = _count_by_ratio(totals, how)
    phase = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(totals)), sizes.T.ravel())
    return [order[phase == number] for number in range(3)]


def _count_leave_one_out(totals: np.ndarray, has_valid: bool, has_test: bool) -> np.ndarray:
    test = has_test & (totals >= 2)
    valid = has_valid & (totals >= 2 + has_test)
    return np.stack([totals - valid - test, valid, test])


def _split_by_time(users: np.ndarray, times: np.ndarray, ratios: list[float]) -> np.ndarray:
    """The latest rows overall are the test rows. Each user's latest remaining ones are for
    validation."""
    train_share, valid_share, test_share = np.divide(ratios, sum(ratios))
    is_late = times > np.percentile(times, 100 * (1 - test_share))
    totals = np.bincount(users)
    test = np.bincount(users[is_late], minlength=len(totals))
    train = totals - test
    if valid_share:
        train = (train * (train_share / (1 - test_share))).astype(int)
    return np.stack([train, totals - train - test, test])


def _count_by_ratio(totals: np.ndarray, ratios: list[float]) -> np.ndarray:
    exact = np.outer(np.divide(ratios, sum(ratios)), totals)
    sizes = exact.astype(int)
    sizes[0] = totals - sizes[1] - sizes[2]
    for phase in (2, 1):
        # A user with few rows still gets one in each phase while training can spare it.
        spare = (sizes[0] > 1) & (exact[phase] > 0) & (exact[phase] < 1)
        sizes[phase] += spare
        sizes[0] -= spare
    return sizes
