"""What `Reranker.get_statistics` and `apply` report on the lists that were served."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recbole_fair.measure.wording import format_percent, format_percents, join_names
from recbole_fair.serving.reranker_manifest import RerankerManifest

# Above this share of candidates that it has no weights for, the group classifier is outdated.
_MAX_UNKNOWN_RATIO = 0.25
# A share misses its target if it is this many standard errors beyond the tolerance.
_MIN_Z_SCORE = 3


@dataclass(frozen=True)
class TrafficTotals:
    """Sums over requests.

    Attributes:
        request_count: The number of requests.
        candidate_count: The number of their candidates.
        unknown_count: The number of candidates that the export knows nothing about.
        exposure: Each item group's exposure, and then the total. Shape (cutoff_count,
            group_count + 1).
    """

    request_count: float = 0
    candidate_count: float = 0
    unknown_count: float = 0
    exposure: np.ndarray | float = 0

    def add(self, other: TrafficTotals, decay: float = 1) -> Self:
        """Return these totals times `decay`, plus `other`."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(decay * own + added for own, added in pairs))

    @property
    def shares(self) -> np.ndarray:
        """Each item group's share of the exposure. Shape (cutoff_count, group_count)."""
        exposure = np.asarray(self.exposure)
        return exposure[:, :-1] / exposure[:, -1:]

    @property
    def unknown_ratio(self) -> float:
        return self.unknown_count / max(self.candidate_count, 1)


@dataclass(frozen=True)
class ServingStatistics:
    """The state of a serving session.

    Attributes:
        totals: Those of all requests.
        recent: The same, exponentially weighted towards the latest requests. They decide warnings.
        is_adapting: Whether drift was detected, so that the multipliers are no longer the export's.
    """

    totals: TrafficTotals
    recent: TrafficTotals
    is_adapting: bool

    def merge(self, other: ServingStatistics) -> Self:
        """Return the statistics of this replica and `other` together."""
        totals, recent = self.totals.add(other.totals), self.recent.add(other.recent)
        return type(self)(totals, recent, self.is_adapting or other.is_adapting)

    def to_dict(self, manifest: RerankerManifest, adaptive: bool) -> dict[str, Any]:
        """Return the documented form, for the export with `manifest` and the option `adaptive`."""
        exposure = self._list_exposure(manifest)
        return {
            "request_count": int(self.totals.request_count),
            "is_adapting": self.is_adapting,
            "exposure": exposure.get(manifest.cutoffs[-1], {}),
            "exposure_by_cutoff": exposure,
            "unknown_item_ratio": self.totals.unknown_ratio,
            "warnings": [*self._list_warnings(manifest, adaptive)],
        }

    def _list_exposure(self, manifest: RerankerManifest) -> dict[int, dict[str, Any]]:
        groups = manifest.item_groups
        if not (groups and (goals := groups.goals)):
            return {}
        by_cutoff: dict[int, dict[str, Any]] = {}
        for row, k in enumerate(manifest.cutoffs):
            shares = self.totals.shares[row].tolist() if self.totals.request_count else None
            for index, (attribute, name) in enumerate(groups.list_groups()):
                by_cutoff.setdefault(k, {}).setdefault(attribute, {})[name] = {
                    "share": shares and shares[index],
                    "target": goals.min_shares[index],
                    "maximum": goals.max_shares[index],
                }
        return by_cutoff

    def _list_warnings(self, manifest: RerankerManifest, adaptive: bool) -> Iterator[str]:
        if missed := self._describe_missed_targets(manifest):
            assert manifest.item_groups and manifest.item_groups.goals
            cause = (
                "The target cannot be met if the candidates hold too few suitable items: the "
                "retriever must offer more, and new items need their groups in `items`."
            )
            if manifest.item_groups.goals.is_limited:
                cause = "`rerank` stopped short of it, and serving keeps to what that reached."
            elif not adaptive:
                cause = "With adaptive=false, nothing corrects that."
            yield f"Recent lists miss the exposure target of {join_names(missed)}. {cause}"
        if manifest.tilting and self.recent.unknown_ratio > _MAX_UNKNOWN_RATIO:
            yield (
                "The group classifier no longer knows the items: it has no weights for "
                f"{format_percent(self.recent.unknown_ratio)} of recent candidates, so it predicts "
                "groups less well, and lists stay less equal. Run `rerank` on current candidates."
            )

    def _describe_missed_targets(self, manifest: RerankerManifest) -> list[str]:
        groups, request_count = manifest.item_groups, self.recent.request_count
        if not (groups and (goals := groups.goals) and request_count):
            return []
        shares, names, descriptions = self.recent.shares, groups.list_groups(), []
        bounds = shares.clip(goals.min_shares, goals.max_shares)
        errors = np.array(goals.deviations) / request_count**0.5
        excesses = np.abs(shares - bounds) - np.maximum(goals.tolerances, _MIN_Z_SCORE * errors)
        # Where shares must equal their targets, one group's surplus is only another's shortfall.
        excesses[(shares > bounds) & np.equal(goals.min_shares, goals.max_shares)] = 0
        for row, index in sorted(np.argwhere(excesses > 0), key=lambda cell: -excesses[*cell]):
            (attribute, name), k = names[index], manifest.cutoffs[row]
            share, bound = format_percents(shares[row, index], bounds[row, index])
            descriptions.append(f"{attribute} '{name}' ({share} of the top {k}, for {bound})")
        return descriptions
