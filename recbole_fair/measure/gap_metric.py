"""Metrics that exist only between groups, such as the distance between their lists."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import ClassVar

import numpy as np

from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Context, Metric, Scope
from recbole_fair.measure.verdicts import Answer, Question
from recbole_fair.measure.wording import format_amount, format_amounts, join_quoted, join_sentences
from recbole_fair.metrics.floors import compute_nanmean, generate_permutations
from recbole_fair.metrics.permutation import MIN_TESTED_USERS, PermutationResult, permutation_test
from recbole_fair.metrics.sampler import stream

# Caps entries times shuffles for a floor: with many entries, shuffles hardly differ.
_ENTRIES_PER_FLOOR = 2_000_000
_FEWEST_FLOOR_DRAWS = 5
# A test reads a sample of the users who hold about this many entries.
_ENTRIES_PER_TEST = 100_000


class GapMetric(Metric):
    """A subclass defines `value`. The floor, the hidden users' figure, the verdict and the
    resamples are derived from it."""

    # The time to resample one entry, relative to counting one place in a list.
    cost_of_entry: ClassVar[int] = 10

    @property
    def asked(self) -> str:
        """The name of the figure that the metric's verdict is about."""
        aim = self.evidence.aim
        return aim.name if aim and self.is_aimed_at else self.figure_name()

    def value(self, groups: np.ndarray, k: int | None) -> float:
        """`groups` has each user's group by number, or -1. Larger means further apart."""
        raise NotImplementedError

    def values(self, groups: np.ndarray, n_groups: int, k: int | None) -> dict[str, float]:
        """For a metric that gives several figures at once."""
        return {self.figure_name(): self.value(groups, k)}

    def from_rest(self, groups: np.ndarray, n_groups: int, k: int | None) -> np.ndarray:
        """How far each group is from all other users. Override it to compute all groups at once."""
        sides = (np.where(groups < 0, -1, groups == group) for group in range(n_groups))
        return np.array([self.values(side, 2, k)[self.asked] for side in sides])

    def compute_dispersion(self, groups: np.ndarray, weights: np.ndarray, k: int | None) -> float:
        """Return a size-weighted dispersion between the groups, or NaN if the metric has none. If
        it has one, verdicts, outcomes and the weight search use it. `weights` (n_groups,) scales
        each group's size; 0 leaves it out."""
        return np.nan

    def entries(self, k: int | None) -> np.ndarray:
        """How many rows or list places the metric reads for each user."""
        if "scores" in self.needs:
            return self.rows.by_user.counts
        if "lists" in self.needs:
            places = (self.lists.items[:, :k] > 0).sum(axis=1)
            return np.bincount(self.lists.users, places, self.evidence.n_users)
        return self.evidence.measured.astype(int)

    def shuffled_among(self, scope: Scope, k: int | None) -> np.ndarray:
        """Each user's group, or -1 for a user who takes no part in the figure or its shuffles."""
        return np.where(self.entries(k) > 0, scope.codes, -1)

    def measure(self, found: Measurement) -> None:
        for k in self.cutoffs():
            for scope in self.context.scopes():
                if self.judged or self.is_aimed_at or not scope.hidden:
                    self._measure(replace(scope, codes=self.shuffled_among(scope, k)), k, found)

    def answer(
        self, scope: Scope, k: int | None, by_chance: np.ndarray, found: Measurement, draws: int
    ) -> Answer:
        outcome, label = self.test(scope, k, draws), self.subject(k)
        value = found.figures.value(scope.key(self.asked, k=k))
        floor, usual_noise = float(compute_nanmean(by_chance)), np.nanmax(by_chance, initial=0)
        sides, shown = f"{scope.attribute} groups", format_amounts(value, floor)
        if (self.sizes(scope) > 0).sum() > 2 or not value > floor:
            # The test is of each group against the rest, which the overall figure need not show.
            lead = int(outcome.distances.argmax())
            sides = f"{scope.who(lead)} and {scope.others(lead, self.sizes(scope))}"
            value_apart, null_mean = self._measure_against_rest(scope, lead, k)
            shown = format_amounts(value_apart, null_mean)
            if not value_apart > null_mean:
                # The test statistic is more sensitive than the metric, and has its own unit.
                label = f"The test statistic for {self.in_plain_words or self.format_label(k)}"
                shown = format_amounts(outcome.observed[lead], outcome.null_means[lead])
        text = f"{label} between {sides} is {shown[0]}, against a null mean of {shown[1]}."
        nothing = (
            f"{label} between {scope.attribute} groups is not statistically significant. A value "
            f"of up to {format_amount(value + usual_noise)} cannot be ruled out."
        )
        sizes = np.sort(self.sizes(scope))[-2:]
        size = max(outcome.distances.max(), 0) ** 0.5 * (1 / sizes).sum() ** 0.5
        return Answer(
            outcome.p,
            size,
            join_sentences(text, self.who_differs(scope, outcome)),
            nothing,
            is_clear=outcome.is_clear,
        )

    def _measure_against_rest(self, scope: Scope, group: int, k: int | None) -> tuple[float, float]:
        """Return the metric between `group` and all other users, and its null mean."""
        sides = np.where(scope.codes < 0, -1, scope.codes == group)
        permuted = islice(
            generate_permutations(sides, self.options.seed), self._count_null_draws(k)
        )
        values = np.array([self.values(codes, 2, k)[self.asked] for codes in (sides, *permuted)])
        return float(values[0]), float(compute_nanmean(values[1:]))

    def _count_null_draws(self, k: int | None) -> int:
        affordable = _ENTRIES_PER_FLOOR // (self.entries(k).sum() + 1)
        return min(self.options.floor_draws, max(_FEWEST_FLOOR_DRAWS, int(affordable)))

    def test(self, scope: Scope, k: int | None, draws: int) -> PermutationResult:
        metric, codes = self._on_sample(scope, k)
        tested = self.sizes(scope) >= MIN_TESTED_USERS

        def statistics(groups: np.ndarray) -> np.ndarray:
            by_group = np.where(tested, metric.from_rest(groups, len(scope.names), k), np.nan)
            omnibus = [metric.compute_dispersion(groups, tested, k)] if has_omnibus else []
            return np.append(by_group, omnibus)

        # With two groups, each one against the rest says all that the dispersion does.
        has_omnibus = bool(tested.sum() > 2 and self.dispersion_label)
        by_chance: Iterator[np.ndarray] = map(
            statistics, generate_permutations(codes, self.options.seed)
        )
        return permutation_test(statistics(codes), by_chance, draws, True, has_omnibus)

    def sizes(self, scope: Scope) -> np.ndarray:
        return np.bincount(scope.codes + 1, minlength=len(scope.names) + 1)[1:]

    def who_differs(self, scope: Scope, outcome: PermutationResult) -> str:
        named = [group for group in np.argsort(-outcome.distances) if outcome.differs[group]]
        if (self.sizes(scope) >= MIN_TESTED_USERS).sum() < 3 or not named:
            return ""
        return f"Unlike all other users: {join_quoted([scope.labels[group] for group in named])}."

    def resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray | None:
        if key.attribute is None:
            return None
        scope = self.context.find_scope(key)
        codes, values = self.shuffled_among(scope, key.k), []
        users = np.flatnonzero(codes >= 0)
        for counts in weights[:, users].astype(int):
            drawn = users.repeat(counts)
            values.append(self._on(drawn).values(codes[drawn], len(scope.names), key.k)[key.name])
        return np.array(values)

    def _resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray:
        values = self.resampled(key, weights)
        return np.full(len(weights), np.nan) if values is None else values

    def _measure(self, scope: Scope, k: int | None, found: Measurement) -> None:
        n_groups, draws = len(scope.names), self._count_null_draws(k)
        by_chance, null_dispersions = [], []
        weights = (self.sizes(scope) >= MIN_TESTED_USERS) * scope.group_weights
        dispersion = np.nan
        if self.context.per_group:
            dispersion = self.compute_dispersion(scope.codes, weights, k)
        for groups in islice(generate_permutations(scope.codes, self.options.seed), draws):
            by_chance.append(self.values(groups, n_groups, k))
            if not np.isnan(dispersion):
                null_dispersions.append(self.compute_dispersion(groups, weights, k))
        dispersion_key = scope.key(self.figure_name(), k=k, dispersion=True)
        for name, value in self.values(scope.codes, n_groups, k).items():
            drawn = np.array([one[name] for one in by_chance])
            found.figures.add(scope.key(name, k=k), value, float(compute_nanmean(drawn)))
            if name == self.asked and self.is_judged(scope, k):
                resampled_keys = [scope.key(name, k=k), *[dispersion_key] * bool(null_dispersions)]
                question = Question(
                    scope.key(name, k=k),
                    self.asks(scope, k),
                    self.sizes(scope),
                    partial(self.answer, scope, k, drawn, found),
                    self.advise(),
                    resamplers={key: partial(self._resampled, key) for key in resampled_keys},
                    entries=int(self.entries(k)[scope.codes >= 0].sum()) * self.cost_of_entry,
                )
                found.questions.append(question)
        if null_dispersions:
            null_mean = float(compute_nanmean(np.array(null_dispersions)))
            found.figures.add(dispersion_key, dispersion, null_mean)

    def asks(self, scope: Scope, k: int | None) -> str:
        return f"{self.format_label(k)} between {scope.attribute} groups exceeds its null mean"

    def subject(self, k: int | None) -> str:
        """What a verdict calls the figure."""
        return (
            self.format_label(k) if self.asked == self.figure_name() else self.labels()[self.asked]
        )

    def _on(self, users: np.ndarray) -> GapMetric:
        return type(self)(Context(self.evidence.of_users(users, self.needs), self.options))

    def _on_sample(self, scope: Scope, k: int | None) -> tuple[GapMetric, np.ndarray]:
        """The metric on a sample of users, and their groups. Only large groups are sampled, so the
        test keeps its power for small ones."""
        users = stream(self.options.seed, "tested").permutation(np.flatnonzero(scope.codes >= 0))
        sizes, groups = self.sizes(scope), scope.codes[users]
        affordable = _ENTRIES_PER_TEST / self.entries(k)[users].mean()
        if len(users) > affordable:
            most = max(affordable / len(sizes), 100)
            users = users[np.arange(len(users)) * (sizes[groups] / len(users)) < most]
        return self._on(np.sort(users)), scope.codes[np.sort(users)]
