"""Metric values and their keys. A key is flat text only in JSON and in `fail_if`."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

_HEAD = re.compile(r"(.+?)(?:@(\d+))?(_gap)?(_adjusted)?(_dispersion)?(_hidden)?(_floor)?")
# The only metric whose verdict is about an item attribute. A user attribute may have the same name,
# so the metric's name tells the two apart.
SHORTFALL = "exposure_shortfall"


@dataclass(frozen=True)
class MetricKey:
    name: str
    attribute: str | None = None
    # A group, a classifier or a group distribution.
    part: str | None = None
    # The length of the lists.
    k: int | None = None
    # Whether this is the maximum pairwise difference between groups in the metric `name`.
    gap: bool = False
    # Whether that gap is adjusted for users' activity.
    adjusted: bool = False
    # Among the hidden users only.
    hidden: bool = False
    # Whether this is the size-weighted dispersion between the groups, in place of the maximum
    # pairwise difference.
    dispersion: bool = False

    def __str__(self) -> str:
        return self.flat()

    @property
    def is_about_items(self) -> bool:
        """Whether a verdict or an outcome with this key is about groups of items."""
        return self.name == SHORTFALL

    def flat(self, floor: bool = False) -> str:
        head = self.name if self.k is None else f"{self.name}@{self.k}"
        endings = {
            "gap": self.gap,
            "adjusted": self.adjusted,
            "dispersion": self.dispersion,
            "hidden": self.hidden,
            "floor": floor,
        }
        head = "_".join([head, *(ending for ending, present in endings.items() if present)])
        return "/".join(text for text in (head, self.attribute, self.part) if text is not None)

    @classmethod
    def parse(cls, text: str, attributes: Collection[str] = ()) -> tuple[MetricKey, bool]:
        """The key, and whether the text names its null mean. An attribute's name may hold a
        slash."""
        head, slash, rest = text.partition("/")
        fitting = [name for name in attributes if f"{rest}/".startswith(f"{name}/")]
        attribute = max(fitting, key=len, default=rest.partition("/")[0])
        match = _HEAD.fullmatch(head)
        name, k, *endings = match.groups() if match else (head, *[None] * 6)
        gap, adjusted, dispersion, hidden, is_null_mean = map(bool, endings)
        key = cls(str(name), None, None, int(k) if k else None, gap, adjusted, hidden, dispersion)
        if slash:
            key = replace(key, attribute=attribute, part=rest[len(attribute) + 1 :] or None)
        return key, is_null_mean


@dataclass(frozen=True)
class MetricValue:
    # NaN if it is undefined on this evaluation data.
    value: float
    # The null mean: the metric's mean when group labels are permuted among the users.
    floor: float | None = None


class MetricValues(Mapping[MetricKey, MetricValue]):
    def __init__(self) -> None:
        self._figures: dict[MetricKey, MetricValue] = {}

    def __getitem__(self, key: MetricKey) -> MetricValue:
        return self._figures[key]

    def __iter__(self) -> Iterator[MetricKey]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def add(self, key: MetricKey, value: float, floor: float | None = None) -> None:
        self._figures[key] = MetricValue(float(value), None if floor is None else float(floor))

    def value(self, key: MetricKey) -> float:
        return self[key].value if key in self else math.nan

    def floor(self, key: MetricKey) -> float:
        floor = self[key].floor if key in self else None
        return math.nan if floor is None else floor

    def get_tested_key(self, key: MetricKey) -> MetricKey:
        """Return the key of the statistic that tests the metric `key`: its dispersion between the
        groups if that was measured, or else `key`."""
        dispersion = replace(key, dispersion=True)
        return dispersion if dispersion in self else key

    def flat(self) -> dict[str, float]:
        flat = {}
        for key, metric in self.items():
            flat[key.flat()] = metric.value
            if metric.floor is not None:
                flat[key.flat(floor=True)] = metric.floor
        return flat

    @classmethod
    def from_flat(
        cls, flat: Mapping[str, float | None], attributes: Collection[str]
    ) -> MetricValues:
        metrics = cls()
        for text, stored in flat.items():
            key, is_floor = MetricKey.parse(text, attributes)
            value = math.nan if stored is None else stored
            if is_floor:
                metrics.add(key, metrics.value(key), value)
            else:
                metrics.add(key, value, metrics[key].floor if key in metrics else None)
        return metrics
