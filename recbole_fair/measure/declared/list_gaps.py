"""How far apart the groups' top-k lists are."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import ClassVar

import numpy as np

from recbole_fair.measure.favoured import describe_favoured, favoured_by_group
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.gap_metric import GapMetric
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Context, Needs, Scope
from recbole_fair.measure.verdicts import Answer
from recbole_fair.measure.wording import (
    format_amounts,
    format_percent,
    format_percents,
    join_sentences,
)
from recbole_fair.metrics import lists
from recbole_fair.metrics.dispersion import compute_list_dispersion
from recbole_fair.metrics.floors import generate_permutations
from recbole_fair.metrics.item_counts import ItemCounts
from recbole_fair.metrics.permutation import MIN_TESTED_USERS, PermutationResult

_PLAIN_DRAWS = 10


class DP(GapMetric):
    name = label = "DP"
    in_plain_words = "the items recommended"
    meaning = (
        "the distance (0 to 0.83) between what two groups are recommended. One list for everyone "
        "would make it 0, so read it beside coverage"
    )
    needs: Needs = ("lists",)
    watched_tasks: ClassVar[tuple[str, ...]] = ("ranking",)
    also_gives: ClassVar = {"coverage": "Coverage", "distinct_items": "Distinct items"}
    other_meanings: ClassVar = {"coverage": "the share of the catalogue that is in anyone's list"}
    dispersion_label = "Between-group divergence of lists"
    dispersion_meaning = (
        "how far each group's items are from all users' items (the root of the KL divergence), "
        "with each group weighted by its size"
    )
    table_figures = ("coverage", "distinct_items", "dp", "eo")
    cost_of_entry = 1
    judges_every_cutoff = True
    is_request_weighted: ClassVar[bool] = True
    # The last 15% of the excess is beyond what predicted groups explain, and removing it would
    # multiply the cost.
    tolerated_excess = 0.15
    # With that tolerance the goal is not noisy, so passing it would only cost accuracy.
    search_stops_at_null = True
    advice, remedy = "Tastes may differ too.", "lists"
    _latest_counts: tuple[np.ndarray, int | None, ItemCounts] | None = None

    def measure(self, found: Measurement) -> None:
        size = self.evidence.catalogue.size
        for k in self.cutoffs():
            shown = np.count_nonzero(np.bincount(self.lists.items[:, :k].ravel())[1:])
            found.figures.add(
                MetricKey("coverage" if size else "distinct_items", k=k), shown / (size or 1)
            )
        super().measure(found)

    def counted(self, k: int | None) -> np.ndarray:
        return self.lists.items[:, :k] > 0

    def values(self, groups: np.ndarray, n_groups: int, k: int | None) -> dict[str, float]:
        present = np.bincount(groups + 1, minlength=n_groups + 1)[1:] > 0
        return {
            self.figure_name(): lists.compute_max_distance(
                self._counts(groups, n_groups, k), present
            )
        }

    def from_rest(self, groups: np.ndarray, n_groups: int, k: int | None) -> np.ndarray:
        return lists.compute_divergences_from_rest(self._counts(groups, n_groups, k))

    def compute_dispersion(self, groups: np.ndarray, weights: np.ndarray, k: int | None) -> float:
        return compute_list_dispersion(self._counts(groups, len(weights), k), weights)

    def test(self, scope: Scope, k: int | None, draws: int) -> PermutationResult:
        """A log is tested on one list of each user. With all lists, users are not exchangeable
        between groups whose numbers of requests differ."""
        metric = type(self)(Context(replace(self.evidence, log=None), self.options))
        return GapMetric.test(metric, scope, k, draws)

    def asks(self, scope: Scope, k: int | None) -> str:
        return f"{scope.attribute} groups are recommended different items"

    def answer(
        self, scope: Scope, k: int | None, by_chance: np.ndarray, found: Measurement, draws: int
    ) -> Answer:
        outcome, sizes = self.test(scope, k, draws), self.sizes(scope)
        shuffled = islice(generate_permutations(scope.codes, self.options.seed), _PLAIN_DRAWS)
        tables = [self._counts(codes, len(sizes), k) for codes in (scope.codes, *shuffled)]
        tables = [table.scale_groups(scope.group_weights) for table in tables]
        shares = np.array([lists.compute_shares_to_change(table) for table in tables])
        squares = np.array([lists.compute_divergences_from_rest(table) for table in tables])
        excess = (squares[0] - squares[1:].mean(axis=0)).clip(min=0)
        named = outcome.differs if outcome.differs.any() else sizes == sizes.max()
        has_many = (sizes >= MIN_TESTED_USERS).sum() > 2
        # Of two groups, the smaller is the one to name.
        lead = int(np.where(named, excess - 1e-12 * sizes, -np.inf).argmax())

        favoured = favoured_by_group(self.evidence, scope, k)
        found.favoured[scope.attribute] = favoured
        observed, null_mean = shares[0, lead], shares[1:, lead].mean()
        sides = f"{scope.who(lead)} than to {scope.others(lead, sizes)}"
        shown: Sequence[str]
        if has_many and not outcome.differs.any():
            dispersion = scope.key(self.figure_name(), k=k, dispersion=True)
            shown = format_amounts(found.figures.value(dispersion), found.figures.floor(dispersion))
            sides = f"some {scope.attribute} groups than to others"
            evidence = f"no one group stands out, but the divergence between them is {shown[0]}"
        elif observed > null_mean:
            shown = format_percents(observed, null_mean)
            evidence = (
                f"{shown[0]} of their recommendations would have to change for the two to match"
            )
        else:
            shown = format_amounts(outcome.observed[lead] ** 0.5, outcome.null_means[lead] ** 0.5)
            evidence = f"the distance between the two is {shown[0]}"
        text = (
            f"Different items are recommended to {sides}: {evidence}, against a null mean of "
            f"{shown[1]}."
        )
        explained = [lead] if has_many else [lead, *np.flatnonzero(sizes)]
        reasons = [
            describe_favoured(favoured, scope.names[group], scope.labels[group])
            for group in dict.fromkeys(explained)
        ]
        # By Pinsker's inequality, the share that differs is at most sqrt(2 * divergence).
        bounds = np.sqrt(2 * (excess + 2 * squares[1:].std(axis=0))).clip(max=1)
        large, too_small = scope.large(sizes, self.options.small_group_size)
        nothing = join_sentences(
            f"No difference was found in what {scope.attribute} groups are recommended. Up to "
            f"{format_percent(bounds[large].max())} of a group's recommendations could still "
            "differ.",
            too_small,
        )
        # For small differences, a shift of d standard deviations has a divergence of d^2 / 8.
        size = (8 * excess[lead]) ** 0.5
        said = join_sentences(text, self.who_differs(scope, outcome), *reasons)
        return Answer(
            outcome.p, size, said, nothing * bool(bounds[large].max() < 1), lead, outcome.is_clear
        )

    def resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray | None:
        if key.name != self.figure_name():
            return None
        scope = self.context.find_scope(key)
        codes, (users, items, n_items) = self.shuffled_among(scope, key.k), self._places(key.k)
        shape, sizes = (len(scope.names), n_items), self.sizes(replace(scope, codes=codes))
        cells, incidence = self.context.shared(
            (self.name, replace(key, dispersion=False)),
            lambda: lists.build_cell_incidence(users, items, codes, shape),
        )
        tables = (ItemCounts.from_cells(cells, incidence @ counts, shape) for counts in weights)
        if key.dispersion:
            group_weights = (sizes >= MIN_TESTED_USERS) * scope.group_weights
            return np.array([compute_list_dispersion(table, group_weights) for table in tables])
        return np.array([lists.compute_max_distance(table, sizes > 0) for table in tables])

    def _places(self, k: int | None) -> tuple[np.ndarray, np.ndarray, int]:
        """The user and the renumbered item of each counted list place, and the number of items."""

        def find() -> tuple[np.ndarray, np.ndarray, int]:
            counted = self.counted(k)
            items = self.lists.items[:, :k][counted]
            numbers = np.cumsum(np.bincount(items, minlength=1) > 0)
            return self.lists.users[counted.nonzero()[0]], numbers[items] - 1, int(numbers[-1])

        return self.context.shared((self.name, k), find)

    def _counts(self, groups: np.ndarray, n_groups: int, k: int | None) -> ItemCounts:
        # The metric and its dispersion read the counts of the same permutation in turn.
        latest = self._latest_counts
        if latest is None or latest[0] is not groups or latest[1] != k:
            users, items, n_items = self._places(k)
            counts = ItemCounts.from_entries(users, items, groups, (n_groups, n_items))
            latest = self._latest_counts = groups, k, counts
        return latest[2]


class EO(DP):
    name = label = "EO"
    in_plain_words = "the relevant items recommended"
    meaning = (
        "the distance between the groups' lists, among the recommended items that are relevant"
    )
    needs = ("lists", "answers")
    also_gives: ClassVar = {}
    dispersion_label = "Between-group divergence of hits"
    judged = headline = is_request_weighted = False

    def counted(self, k: int | None) -> np.ndarray:
        return self.hits[:, :k]

    def shuffled_among(self, scope: Scope, k: int | None) -> np.ndarray:
        """The groups of the users who have a hit. If some group has no hit at all, which is the
        worst case, every user with a right answer takes part instead."""
        with_hits, with_answers = np.full((2, len(scope.codes)), -1)
        for codes, chosen in (
            (with_hits, self.counted(k).any(1)),
            (with_answers, self.n_answers > 0),
        ):
            codes[self.lists.users[chosen]] = scope.codes[self.lists.users[chosen]]
        every_group_has_hits = np.isin(with_answers[with_answers >= 0], with_hits).all()
        return with_hits if every_group_has_hits else with_answers
