"""Everything that was measured on one piece of evidence."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from recbole_fair.measure.arm_table import ArmTable
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.tracks import Tracks
from recbole_fair.measure.verdicts import Question, Verdict
from recbole_fair.metrics.comparison import Estimate, GroupComparison
from recbole_fair.metrics.guesses import Guesses
from recbole_fair.metrics.per_user import PerUser


@dataclass(frozen=True)
class GroupTable:
    """One figure in each group of one attribute."""

    groups: dict[str, Estimate]
    gap: Estimate


@dataclass(frozen=True)
class Favoured:
    """An item, or a group of items, that one group of users gets more of than chance explains."""

    group: str
    # None for a single item, else the item attribute.
    kind: str | None
    name: str
    # For an item, the share of lists that hold it; for a group of items, its share of the places.
    share: float
    others: float


@dataclass(frozen=True)
class Exposure:
    """The shares that one group of items has."""

    catalogue: float
    interactions: float | None
    lists: float
    # The share weighted by list position, and its target. Results of older formats have neither.
    weighted: float | None = None
    target: float | None = None


@dataclass(frozen=True)
class TargetUsed:
    """The exposure targets that were used for one item attribute."""

    kind: str
    n_groups: int
    # Each group's minimum share, if min_exposure set the targets.
    least: dict[str, float]
    # Each group's share in max_exposure.
    maximum: dict[str, float] = field(default_factory=dict)


@dataclass
class Measurement:
    figures: MetricValues = field(default_factory=MetricValues)
    verdicts: list[Verdict] = field(default_factory=list)
    by_group: dict[str, dict[MetricKey, GroupTable]] = field(default_factory=dict)
    # `favoured` is by user attribute; the two below are by item attribute.
    favoured: dict[str, list[Favoured]] = field(default_factory=dict)
    exposure: dict[str, dict[str, Exposure]] = field(default_factory=dict)
    exposure_targets: dict[str, TargetUsed] = field(default_factory=dict)
    arms: ArmTable | None = None
    # What a reader needs to know about how the figures were measured.
    notes: list[str] = field(default_factory=list)

    # The rest is not in result.json.
    questions: list[Question] = field(default_factory=list)
    per_user: dict[MetricKey, PerUser] = field(default_factory=dict)
    comparisons: dict[MetricKey, GroupComparison] = field(default_factory=dict)
    guesses: dict[tuple[str, str], Guesses] = field(default_factory=dict)
    tracks: Tracks = field(default_factory=dict)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add_dispersion(
        self, key: MetricKey, comparisons: Iterable[GroupComparison], draws: int
    ) -> None:
        """Add the dispersion of the figure `key`, summed over `comparisons`, with its null mean
        from `draws` permutations. Nothing is added with fewer than two tested groups."""
        pairs = [one.measure_dispersion(draws) for one in comparisons if one.tested.sum() > 1]
        if pairs:
            self.figures.add(replace(key, dispersion=True), *map(sum, zip(*pairs, strict=True)))

    def add_table(self, key: MetricKey, comparison: GroupComparison, names: list[str]) -> None:
        """`key` names the figure and the attribute."""
        table = GroupTable(
            dict(zip(names, comparison.estimates(), strict=True)), comparison.gap_estimate()
        )
        self.by_group.setdefault(str(key.attribute), {})[MetricKey(key.name, k=key.k)] = table
        self.comparisons[key] = comparison
