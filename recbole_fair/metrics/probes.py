"""Probes: how well newly trained classifiers predict a user's group from vectors or lists."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from threadpoolctl import threadpool_limits

from recbole_fair.errors import InputError
from recbole_fair.metrics.arrays import group_codes
from recbole_fair.metrics.floors import compute_nanmean
from recbole_fair.metrics.guesses import Guesses
from recbole_fair.metrics.permutation import MIN_TESTED_USERS, PermutationResult, permutation_test
from recbole_fair.metrics.sampler import stream
from recbole_fair.metrics.workers import JobBatch, count_workers, has_workers

FOLDS = 3
FEWEST_USERS = 20
_SHUFFLES = 50
_LIST_COMPONENTS = 32
# Below this share of the largest variance, a direction holds only float32 rounding.
_SMALLEST_VARIANCE = 1e-10
WITHIN_HIDDEN = "within_hidden"
_SLOWEST_FIRST = (
    "kernel",
    "trees",
    "forest",
    "mlp",
    "logistic",
    "logistic_whitened",
    WITHIN_HIDDEN,
)
# The weight search probes at every weight, so it fits only these.
_SEARCH_CLASSIFIERS = ("logistic", "logistic_whitened", "kernel")
# With fewer users, the fits are over before a worker has started.
_MIN_PARALLEL_USERS = 2000


@dataclass(frozen=True)
class Probed:
    """What every classifier guessed. Users are numbered by their place in `users`."""

    users: np.ndarray
    codes: np.ndarray
    guesses: dict[str, Guesses]
    # Whether the classifiers were tested on the hidden users, or else cross-validated.
    on_hidden: bool
    # The users' true groups, then those of the floor's shuffles.
    labelings: np.ndarray
    seed: int

    @cached_property
    def aucs(self) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self._aucs.items()}

    @property
    def strongest(self) -> str:
        return max(self.aucs, key=lambda name: np.nan_to_num(self.aucs[name]))

    @property
    def floor(self) -> float:
        return float(compute_nanmean(np.fmax.reduce(list(self._aucs.values()))[1:]))

    @property
    def f1(self) -> float:
        return max(one.accuracy(self.codes) for one in self.guesses.values())

    @cached_property
    def tested(self) -> np.ndarray:
        return next(iter(self.guesses.values())).users

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes[self.tested], minlength=self.codes.max() + 1)

    @property
    def majority(self) -> float:
        return float(self.sizes.max() / self.sizes.sum())

    @cached_property
    def by_group(self) -> np.ndarray:
        """The strongest AUC of each group against the rest, for each of `labelings`."""
        return np.fmax.reduce([one.group_aucs(self.labelings) for one in self.guesses.values()])

    def test(self, draws: int) -> PermutationResult:
        """The last statistic is that of all groups together."""
        tested = np.append(self.sizes >= MIN_TESTED_USERS, True)

        def statistics(labelings: np.ndarray, by_chance: bool) -> np.ndarray:
            each = [one.z_scores(labelings, by_chance) for one in self.guesses.values()]
            return np.where(tested, np.fmax.reduce(each), np.nan)

        def shuffled() -> Iterator[np.ndarray]:
            rng = stream(self.seed, "probe test")
            while True:
                yield from statistics(_labelings(self.codes, self.tested, rng)[1:], by_chance=True)

        observed = statistics(self.codes[None], by_chance=False)[0]
        return permutation_test(observed, shuffled(), draws)

    @cached_property
    def _aucs(self) -> dict[str, np.ndarray]:
        return {name: one.aucs(self.labelings) for name, one in self.guesses.items()}


# By a digest of everything that a probe reads.
KnownProbes = dict[str, Probed | None]
_KNOWN: ContextVar[KnownProbes | None] = ContextVar("known probes", default=None)
_STARTED: ContextVar[dict[str, _ProbeFit] | None] = ContextVar("started probes", default=None)
# The arguments of `probe_codes`.
type ProbeArguments = tuple[Any, np.ndarray, np.ndarray, int, int, bool]


def probe_codes(
    features: Any,
    codes: np.ndarray,
    hidden: np.ndarray,
    seed: int,
    most_users: int,
    is_test: bool = True,
) -> Probed | None:
    """Trains on the known users and tests on the hidden ones; with too few hidden, cross-validates.

    `features` is dense, or sparse for lists. None means that there are too few users.
    If `is_test`, an AUC far under 0.5 counts as a leak too. On validation data it does not: a
    signal that was erased from all known users together reappears, reversed, in each fold.
    """
    import joblib

    arguments = features, codes, hidden, seed, most_users, is_test
    known, started = _KNOWN.get(), _STARTED.get() or {}
    if known is None and not started:
        return _ProbeFit(*arguments).collect_result()
    known, digest = {} if known is None else known, joblib.hash(arguments)
    if digest not in known:
        known[digest] = (started.get(digest) or _ProbeFit(*arguments)).collect_result()
    return known[digest]


@contextmanager
def prefetch_probes(calls: Iterable[ProbeArguments]) -> Iterator[bool]:
    """In this block, workers fit the classifiers of later `calls` to `probe_codes`, in order.

    Yields whether there are both calls and spare cores.
    """
    if not (calls := list(calls)) or not (worker_count := count_workers()):
        yield False
        return
    import joblib

    started: dict[str, _ProbeFit] = {}
    token = _STARTED.set(started)
    try:
        # The caller leaves the other cores to the workers.
        with threadpool_limits(1):
            for arguments in calls:
                if (digest := joblib.hash(arguments)) not in started | (_KNOWN.get() or {}):
                    started[digest] = _ProbeFit(*arguments, worker_count)
            yield True
    finally:
        _STARTED.reset(token)
        for fit in started.values():
            fit.batch.cancel_jobs()


@contextmanager
def remembering(known: KnownProbes) -> Iterator[None]:
    """In this block, a probe that `known` holds is not fitted again, and new ones are added."""
    token = _KNOWN.set(known)
    try:
        yield
    finally:
        _KNOWN.reset(token)


class _ProbeFit:
    """Starts fitting the classifiers of `probe_codes`, on `worker_count` workers or on all."""

    def __init__(
        self,
        features: Any,
        codes: np.ndarray,
        hidden: np.ndarray,
        seed: int,
        max_users: int,
        is_test: bool,
        worker_count: int | None = None,
    ) -> None:
        rng = stream(seed, "probe")
        self.users = rng.permutation(np.flatnonzero(codes >= 0))[:max_users]
        features, codes, hidden = features[self.users], codes[self.users], hidden[self.users]
        self.codes, self.seed, self.is_test = codes, seed, is_test
        self.on_hidden = _tests_on_hidden(codes, hidden)
        everyone = np.arange(len(codes))
        splits = (
            [(everyone[~hidden], everyone[hidden])] if self.on_hidden else _folds(everyone, codes)
        )
        # Each classifier's (train, test) pairs, and the (classifier, fold) of each job.
        self.splits: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
        jobs: dict[tuple[str, int], Callable[[], np.ndarray]] = {}
        if len(codes) >= FEWEST_USERS and splits:
            self.labelings = _labelings(codes, np.concatenate([test for _, test in splits]), rng)
            with threadpool_limits(1):
                views = _views(features, seed)
            if len(np.unique(codes)) > 2:
                # With more than two groups, `trees` is the forest.
                del views["forest"]
            self.splits = dict.fromkeys(views if is_test else _SEARCH_CLASSIFIERS, splits)
            if self.on_hidden and (within := _folds(everyone[hidden], codes)):
                # Catches a filter that has only memorised the known users.
                self.splits[WITHIN_HIDDEN], views[WITHIN_HIDDEN] = within, views["logistic"]
            jobs = {
                (name, fold): partial(_predict_fold, *views[name], codes, split, seed)
                for name in sorted(self.splits, key=_SLOWEST_FIRST.index)
                for fold, split in enumerate(self.splits[name])
            }
        if len(codes) < _MIN_PARALLEL_USERS and not has_workers():
            worker_count = 0
        self.job_keys = list(jobs)
        self.batch = JobBatch(
            list(jobs.values()), count_workers() if worker_count is None else worker_count
        )

    def collect_result(self) -> Probed | None:
        if not self.splits:
            return None
        predictions = dict(zip(self.job_keys, self.batch.collect_results(), strict=True))
        guesses = {
            name: Guesses(
                [(test, predictions[name, fold]) for fold, (_, test) in enumerate(splits)],
                folded=self.is_test and name != WITHIN_HIDDEN,
            )
            for name, splits in self.splits.items()
        }
        return Probed(self.users, self.codes, guesses, self.on_hidden, self.labelings, self.seed)


def _predict_fold(
    classifier: Any, features: Any, codes: np.ndarray, split: tuple[np.ndarray, ...], seed: int
) -> np.ndarray:
    from recbole_fair.metrics.classifiers import chances_from

    train, test = split
    return chances_from(
        classifier, features[train], codes[train], features[test], codes.max() + 1, seed
    )


def _labelings(codes: np.ndarray, tested: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    labelings = np.tile(codes, (1 + _SHUFFLES, 1))
    labelings[1:, tested] = rng.permuted(labelings[1:, tested], axis=1)
    return labelings


def _tests_on_hidden(codes: np.ndarray, hidden: np.ndarray) -> bool:
    parts = (codes[(codes >= 0) & part] for part in (hidden, ~hidden))
    return all(len(part) >= FEWEST_USERS and part.min() < part.max() for part in parts)


def quick_probe_and_floor(
    features: np.ndarray, codes: np.ndarray, seed: int, most_users: int
) -> tuple[float, float]:
    """A cross-validated ridge classifier on the vectors and random ReLUs of them.

    Cheap enough for every epoch. It chooses between checkpoints, and is never a reported leak.
    """
    rng = stream(seed, "quick probe")
    chosen = rng.permutation(np.flatnonzero(codes >= 0))[:most_users]
    white, codes = _whitened(_standardised(features[chosen])), codes[chosen]
    mixing = rng.normal(size=(white.shape[1], 64)) / max(white.shape[1], 1) ** 0.5
    design = _standardised(np.hstack([white, np.maximum(white @ mixing, 0)]))
    targets = np.eye(codes.max() + 1)[codes]
    folds = []
    for train, test in _folds(np.arange(len(codes)), codes):
        part = design[train]
        gram = part.T @ part + 0.05 * len(train) * np.eye(design.shape[1])
        weights = np.linalg.solve(gram, part.T @ (targets[train] - targets[train].mean(0)))
        folds.append((test, design[test] @ weights))
    if not folds:
        return np.nan, np.nan
    guesses = Guesses(folds, folded=False)
    # An AUC under 0.5 shows only that the filter was fitted on these users.
    aucs = np.maximum(guesses.aucs(_labelings(codes, guesses.users, rng)), 0.5)
    return float(aucs[0]), float(compute_nanmean(aucs[1:]))


def probe(
    vectors: ArrayLike,
    groups: ArrayLike,
    hidden: ArrayLike | None = None,
    *,
    seed: int = 0,
    most_users: int = 20_000,
) -> dict[str, float]:
    """`hidden` marks the users whose group the maker of the vectors never saw."""
    table = np.asarray(vectors, dtype=float)
    if table.ndim != 2 or not np.isfinite(table).all():
        raise InputError("vectors must be a table of finite numbers, with one row per user.")
    codes, _ = group_codes(groups, len(table))
    mask = np.zeros(len(table), dtype=bool) if hidden is None else np.asarray(hidden, dtype=bool)
    if not (found := probe_codes(table, codes, mask, seed, most_users)):
        raise InputError(f"A probe needs at least {FEWEST_USERS} users of known group.")
    figures = {"strongest": found.aucs[found.strongest], "floor": found.floor}
    return figures | {"f1": found.f1, "majority": found.majority} | found.aucs


def list_features(lists: np.ndarray) -> sparse.csr_matrix:
    """A 1 for each recommended item. Item 0 is an empty place."""
    users, ranks = lists.nonzero()
    items = np.unique(lists[users, ranks], return_inverse=True)[1]
    shape = len(lists), items.max(initial=0) + 1
    return sparse.csr_matrix((np.ones(len(users)), (users, items)), shape)


def _views(features: Any, seed: int) -> dict[str, tuple[Any, Any]]:
    """Each classifier with the form of the features that it reads."""
    # scikit-learn takes a second to import, and many audits never probe.
    from sklearn.utils.extmath import randomized_svd

    from recbole_fair.metrics import classifiers

    if sparse.issparse(features):
        count = min(_LIST_COMPONENTS, *features.shape)
        linear, scaled = (
            features,
            _standardised(randomized_svd(features, count, random_state=seed)[0]),
        )
    else:
        linear = scaled = _standardised(features)
    return {
        "logistic": (classifiers.logistic, linear.astype(np.float32)),
        # Whitened, so that a leak in a direction of tiny variance is not regularised away.
        "logistic_whitened": (classifiers.logistic, _whitened(scaled).astype(np.float32)),
        "mlp": (classifiers.network, scaled.astype(np.float32)),
        "trees": (classifiers.trees, scaled),
        "forest": (classifiers.fit_forest, scaled),
        "kernel": (classifiers.KernelRidgeClassifier, scaled.astype(np.float32)),
    }


def _standardised(features: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import StandardScaler

    return StandardScaler().fit_transform(features.astype(float))


def _whitened(centred: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > _SMALLEST_VARIANCE * variances[-1]
    return centred @ (directions[:, kept] / np.sqrt(variances[kept])) if kept.any() else centred


def _folds(users: np.ndarray, codes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Stratified (train, test) pairs of users who are already shuffled."""
    users = users[np.argsort(codes[users], kind="stable")]
    fold = np.arange(len(users)) % FOLDS
    pairs = [(users[fold != number], users[fold == number]) for number in range(FOLDS)]
    return [(train, test) for train, test in pairs if 1 < len(set(codes[train])) < len(train)]
