"""A metric is declared once. Runs, audits, comparisons, gates and pages all derive from that."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.groups import format_group_names
from recbole_fair.measure.advice import Remedy, build_advice
from recbole_fair.measure.evidence import Evidence, Lists, Need, ScoredRows, TrainingRows
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.wording import join_quoted, join_sentences
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.per_user import PerUser
from recbole_fair.metrics.stratification import equalize_weights

Needs = tuple[Need, ...]
TASKS = ("click", "rating", "ranking")
_DEFAULT_CUTOFF = 10


@dataclass(frozen=True)
class Scope:
    """The groups of one attribute, among all users or among the hidden ones."""

    attribute: str
    # Each group's name in keys, and in sentences.
    names: list[str]
    labels: list[str]
    codes: np.ndarray
    hidden: bool
    # Whether verdicts are based on these users.
    judged: bool
    # How many users of the population one user of each group stands for.
    group_weights: np.ndarray | float = 1.0

    def compare(self, per_user: PerUser, seed: int) -> GroupComparison:
        """Return the comparison of `per_user` between these groups."""
        return GroupComparison(per_user, self.codes, len(self.names), seed, self.group_weights)

    def key(self, name: str, **parts: Any) -> MetricKey:
        return MetricKey(name, self.attribute, hidden=self.hidden, **parts)

    def who(self, group: int) -> str:
        return f"{self.attribute} '{self.labels[group]}'"

    def others(self, group: int, sizes: np.ndarray) -> str:
        rest = [other for other in np.flatnonzero(sizes) if other != group]
        return self.who(int(rest[0])) if len(rest) == 1 else "all other users"

    def large(self, sizes: np.ndarray, min_size: int) -> tuple[np.ndarray, str]:
        """A mask of the groups, at least two, that are large enough for an upper bound on a gap;
        and a sentence that names the others."""
        large = sizes >= max(min(min_size, np.sort(sizes)[-2]), 1)
        small = [
            name
            for name, size, kept in zip(self.labels, sizes, large, strict=True)
            if size and not kept
        ]
        return (
            large,
            f"That bound leaves out {join_quoted(small)}, with too few users." if small else "",
        )


@dataclass(frozen=True)
class Context:
    evidence: Evidence
    options: MeasuringOptions
    # Whether metrics such as accuracy are also given for each group.
    per_group: bool = True
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared[T](self, name: object, make: Callable[[], T]) -> T:
        """Caches the result of `make` under `name`, for work that several metrics need."""
        if name not in self._shared:
            self._shared[name] = make()
        return self._shared[name]

    def scopes(self) -> Iterator[Scope]:
        evidence = self.evidence
        has_hidden = evidence.is_test and bool((evidence.hidden & evidence.measured).any())
        on_hidden = has_hidden and evidence.fitted
        for name, groups in evidence.attributes.items():
            labels = format_group_names(name, groups.names, self.options.group_labels)
            codes, weights = equalize_weights(groups.codes, len(labels), evidence.user_weights)
            yield Scope(name, groups.names, labels, codes, False, not on_hidden, weights)
            if has_hidden:
                codes = np.where(evidence.hidden, codes, -1)
                yield Scope(name, groups.names, labels, codes, True, on_hidden, weights)

    def find_scope(self, key: MetricKey) -> Scope:
        return next(
            s for s in self.scopes() if (s.attribute, s.hidden) == (key.attribute, key.hidden)
        )


class Metric:
    """Most metrics extend `UserMetric` or `GapMetric`."""

    # The name in the `metrics` option. In lower case it is the name in result keys.
    name: ClassVar[str] = ""
    label: ClassVar[str] = ""
    # A definition for a newcomer. It continues "<label> is ...".
    meaning: ClassVar[str] = ""
    # What a finding says is different. It continues "No difference was found in ...".
    in_plain_words: ClassVar[str] = ""
    needs: Needs = ()
    # None if neither direction is better.
    bigger_is_better: ClassVar[bool | None] = False
    # The tasks on which the metric is measured by default, and those on which it is also measured
    # after each epoch.
    usual_tasks: ClassVar[tuple[str, ...]] = TASKS
    watched_tasks: ClassVar[tuple[str, ...]] = ()
    # Whether the metric gets a verdict, and the advice to print if that is `found`.
    judged: ClassVar[bool] = True
    advice: ClassVar[str] = ""
    # Whether every cutoff in `topk` gets a verdict, and not only the main one.
    judges_every_cutoff: ClassVar[bool] = False
    # The built-in mitigation whose command follows the advice.
    remedy: ClassVar[Remedy | None] = None
    # The labels of the metric's additional values, by their names.
    also_gives: ClassVar[Mapping[str, str]] = {}
    # Definitions of the additional values that `meaning` does not cover.
    other_meanings: ClassVar[Mapping[str, str]] = {}
    # The same for parts of the main value.
    part_meanings: ClassVar[Mapping[str, str]] = {}
    # Whether the metric is shown in the terminal's table and in a comparison's columns.
    headline: ClassVar[bool] = True
    # The label of the metric's dispersion between groups, if the default does not suit, and its
    # definition.
    dispersion_label: ClassVar[str] = ""
    dispersion_meaning: ClassVar[str] = (
        "the standard deviation of the groups' values, with each group weighted by its users"
    )
    # The metrics that a method's report opens with, if the method aims at this metric.
    table_figures: ClassVar[tuple[str, ...]] = ()
    # The metric's value under perfect fairness, such as 0.5 for an AUC.
    origin: ClassVar[float] = 0.0
    # The weight search stops once only this share of the disparity is left.
    tolerated_excess: ClassVar[float] = 0.0
    # Whether the weight search takes the lowest weight that reaches the null mean, and none higher.
    search_stops_at_null: ClassVar[bool] = False
    # Whether `lists` has every request of a log, instead of one list for each user.
    is_request_weighted: ClassVar[bool] = False

    def __init__(self, context: Context) -> None:
        self.context, self.evidence, self.options = context, context.evidence, context.options

    @classmethod
    def figure_name(cls) -> str:
        return cls.name.lower()

    @classmethod
    def labels(cls) -> dict[str, str]:
        return {cls.figure_name(): cls.label or cls.name, **cls.also_gives}

    @classmethod
    def is_wanted(cls, options: MeasuringOptions, is_test: bool) -> bool:
        return True

    def measure(self, found: Measurement) -> None:
        raise NotImplementedError

    @classmethod
    def resampled_on(
        cls, context: Context, key: MetricKey, weights: np.ndarray
    ) -> np.ndarray | None:
        return (
            cls(context).resampled(key, weights)
            if set(cls.needs) <= context.evidence.offers
            else None
        )

    def resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray | None:
        """The metric on each resample of users, or None if it cannot be resampled. Each row of
        `weights` says how often each user is drawn."""
        return None

    @property
    def rows(self) -> ScoredRows:
        return _require_input(self.evidence.rows, "scores")

    @property
    def targets(self) -> np.ndarray:
        return _require_input(self.rows.targets, "targets")

    @property
    def lists(self) -> Lists:
        evidence = self.evidence
        lists = evidence.served_lists if self.is_request_weighted else evidence.lists
        return _require_input(lists, "lists")

    @property
    def hits(self) -> np.ndarray:
        return _require_input(self.lists.hits, "answers")

    @property
    def n_answers(self) -> np.ndarray:
        return _require_input(self.lists.n_answers, "answers")

    @property
    def history(self) -> TrainingRows:
        return _require_input(self.evidence.history, "history")

    def cutoffs(self) -> list[int | None]:
        if "lists" not in self.needs:
            return [None]
        return [*sorted({min(k, self.lists.items.shape[1]) for k in self.options.topk})]

    def get_main_cutoff(self) -> int | None:
        """The list length k of a metric's only verdict."""
        if self.is_aimed_at and self.evidence.aim and self.evidence.aim.k in self.cutoffs():
            return self.evidence.aim.k
        return _DEFAULT_CUTOFF if _DEFAULT_CUTOFF in self.cutoffs() else self.cutoffs()[-1]

    def format_label(self, k: int | None) -> str:
        label = self.label or self.name
        return label if k is None else f"{label}@{k}"

    def advise(self) -> str:
        """The advice for a `found` verdict. Empty if a fairness method was already applied."""
        evidence = self.evidence
        if evidence.fitted or evidence.aimed_items:
            return ""
        command = build_advice(self.remedy, evidence.task, evidence.stated) if self.remedy else ""
        return join_sentences(self.advice, command)

    @property
    def is_aimed_at(self) -> bool:
        aim = self.evidence.aim
        return aim is not None and aim.name in self.labels()

    def is_judged(self, scope: Scope, k: int | None) -> bool:
        """Constant scores have no gap, and must not be called fair for it."""
        constant = "scores" in self.needs and self.rows.are_constant
        return (
            (self.judged or self.is_aimed_at)
            and scope.judged
            and (k == self.get_main_cutoff() or self.judges_every_cutoff)
            and not constant
        )


def _require_input[T](part: T | None, need: Need) -> T:
    if part is None:
        raise ValueError(f"A metric reads the evidence's {need}, which its `needs` do not list.")
    return part
