"""How much of the lists each group of items gets, and whether that falls short of its target."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy import sparse

from recbole_fair.measure.exposure_answers import describe_target, run_shortfall_test
from recbole_fair.measure.exposure_targets import (
    ExposureTarget,
    build_membership_matrix,
    compute_catalogue_shares,
    compute_exposure_targets,
    compute_group_shares,
    compute_interaction_shares,
)
from recbole_fair.measure.figures import SHORTFALL, MetricKey
from recbole_fair.measure.measurement import Exposure, Measurement, TargetUsed
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.verdicts import Question
from recbole_fair.metrics.exposure import (
    Shortfalls,
    Tally,
    compute_top_share,
    gini,
    position_weights,
    worst_target_share,
)

WEIGHTED, GINI, WORST = "weighted_exposure", "exposure_gini", "worst_target_share"
REACH, CONCENTRATION = "list_reach", "quota_concentration"
# An attribute with more groups has figures for at most this many of them.
MOST_GROUPS = 150
# The time to resample one entry of a `Tally`, relative to counting one place in a list.
_COST_OF_ENTRY = 0.1


class ItemExposure(Metric):
    name, label = "Exposure", "Exposure"
    meaning = "the share of all list positions that a group of items gets"
    needs = ("lists", "item_groups")
    is_request_weighted = True
    bigger_is_better = None
    also_gives: ClassVar = {
        WEIGHTED: "Weighted exposure",
        SHORTFALL: "Exposure shortfall",
        GINI: "Gini of exposure",
        WORST: "Worst share of target",
        REACH: "Lists with the group",
        CONCENTRATION: "Concentration of the quota",
    }
    other_meanings: ClassVar = {
        WEIGHTED: "a group of items' share of the lists, discounted by rank",
        SHORTFALL: (
            "the share of all exposure that groups of items lack of their targets, added up. "
            "Exposure is discounted by rank"
        ),
        GINI: "how unequal the groups' exposure is: 0 if all get the same, near 1 if one gets all",
        WORST: "the exposure of the group that is worst off, over its target; 1 meets it",
        REACH: "the share of lists that hold at least one item of the group",
        CONCENTRATION: "the share of the group's entries that are in the tenth of the lists with "
        "most of them; 0.1 is an even spread",
    }
    remedy = "exposure"

    def measure(self, found: Measurement) -> None:
        for attribute, target in compute_exposure_targets(self.evidence, self.options).items():
            names = self.evidence.catalogue.groups[attribute].names
            least = {n: s for n, s in zip(names, target.shares.tolist(), strict=True) if s}
            maximum = {names[g]: float(target.max_shares[g]) for g in target.capped_groups}
            used = TargetUsed(target.kind, len(names), least if target.is_stated else {}, maximum)
            found.exposure_targets[attribute] = used
            if names:
                self._measure(attribute, target, found)
            else:
                found.exposure[attribute] = {}
                found.note(f"No item has a {attribute}, so its exposure was not measured.")

    def _measure(self, attribute: str, target: ExposureTarget, found: Measurement) -> None:
        evidence, catalogue, history = self.evidence, self.evidence.catalogue, self.evidence.history
        names = catalogue.groups[attribute].names
        members = build_membership_matrix(catalogue.groups[attribute], len(catalogue.names))
        # A group's maximum share is a minimum share for all other items, so those are more groups.
        capped = target.capped_groups
        complements = sparse.csr_matrix(1 - members[:, capped].toarray())
        bounded = sparse.hstack([members, complements], "csr")
        goal: np.ndarray | Tally = np.append(target.shares, 1 - target.max_shares[capped])
        if history and target.kind == "interactions" and history.item_counts is None:
            owners = history.by_user.owners
            goal = Tally.of(owners, history.items, np.ones(len(owners)), evidence.n_users, members)
        by_cutoff = {k: self._shortfalls(bounded, goal, k) for k in self.cutoffs()}
        places = {k: self._compute_list_shares(members, k) for k in by_cutoff}
        main = by_cutoff[self.get_main_cutoff()].exposure.shares[: len(names)]
        kept, on_hidden = _most_telling(main, target.shares), self._rests_on_hidden(attribute)
        for k, everyone in by_cutoff.items():
            for group in kept:
                key = MetricKey(self.figure_name(), attribute, names[group], k)
                found.figures.add(key, places[k][group])
            if target.is_stated:
                quotas = kept[(target.shares[kept] > 0) | (target.min_counts[kept] > 0)]
                for group in quotas:
                    key = MetricKey(REACH, attribute, names[group], k)
                    self._measure_spread(key, members[:, [group]].toarray()[:, 0], found)
            scopes = {False: everyone}
            if on_hidden:
                scopes[True] = replace(everyone, exposure=everyone.exposure.among(evidence.hidden))
            for hidden, one in scopes.items():
                key = MetricKey(SHORTFALL, attribute, k=k, hidden=hidden)
                shares, targets = one.exposure.shares[: len(names)], one.targets[: len(names)]
                found.figures.add(key, one.value, one.floor())
                found.figures.add(replace(key, name=GINI), gini(shares))
                found.figures.add(replace(key, name=WORST), worst_target_share(shares, targets))
                for group in kept:
                    found.figures.add(replace(key, name=WEIGHTED, part=names[group]), shares[group])
                if hidden == on_hidden:
                    found.questions.append(self._question(key, one, target, names))
        columns = (
            compute_catalogue_shares(members, catalogue).tolist(),
            compute_interaction_shares(history, members).tolist()
            if history
            else [None] * len(names),
            places[self.get_main_cutoff()].tolist(),
            main.tolist(),
            target.shares.tolist(),
        )
        rows = (Exposure(*row) for row in zip(*columns, strict=True))
        found.exposure[attribute] = dict(zip(names, rows, strict=True))
        found.note(describe_target(attribute, target, self.options))

    def _measure_spread(self, key: MetricKey, is_member: np.ndarray, found: Measurement) -> None:
        """Add how the entries of the items in `is_member` (item_count,) are spread over lists."""
        counts = is_member[self.lists.items[:, : key.k]].sum(axis=1)
        weights = self.evidence.get_weights(self.lists.users)
        found.figures.add(key, float(np.average(counts > 0, weights=weights)))
        found.figures.add(replace(key, name=CONCENTRATION), compute_top_share(counts, weights))

    def _compute_list_shares(self, members: sparse.csr_matrix, k: int | None) -> np.ndarray:
        items = self.lists.items[:, :k]
        weights = self.evidence.get_weights(self.lists.users).repeat(items.shape[1])
        return compute_group_shares(items.ravel(), members, weights)

    def _rests_on_hidden(self, attribute: str) -> bool:
        """Whether the verdict uses the hidden users. After a fix for users alone it uses
        everyone."""
        evidence = self.evidence
        was_fitted = attribute in evidence.aimed_items or not evidence.attributes
        has_hidden = evidence.is_test and evidence.hidden[self.lists.users].any()
        return bool(evidence.fitted and was_fitted and has_hidden)

    def _shortfalls(
        self, members: sparse.csr_matrix, goal: np.ndarray | Tally, k: int | None
    ) -> Shortfalls:
        items = self.lists.items[:, :k]
        (rows, places), weights = items.nonzero(), position_weights(items.shape[1])
        users, n_users = self.lists.users[rows], self.evidence.n_users
        user_weights = self.evidence.get_weights(users)
        amounts = weights[places] * user_weights
        exposure = Tally.of(users, items[rows, places], amounts, n_users, members)
        weights = weights * user_weights.max(initial=1)
        # A group of three items can fill at most the first three places.
        most = weights.cumsum()[members.getnnz(axis=0).clip(1, len(weights)) - 1]
        return Shortfalls(exposure, goal, most, weights.sum() * members.getnnz(axis=1).max())

    def _question(
        self, key: MetricKey, shortfalls: Shortfalls, target: ExposureTarget, names: list[str]
    ) -> Question:
        tallies = [
            one for one in (shortfalls.exposure, shortfalls.target) if isinstance(one, Tally)
        ]
        return Question(
            key,
            f"{key.attribute} groups get the exposure that they should",
            np.array([shortfalls.n_users]),
            lambda draws: run_shortfall_test(
                shortfalls, str(key.attribute), names, target, self.options
            ),
            self.advise(),
            resamplers={key: shortfalls.resampled},
            entries=int(sum(one.amounts.nnz for one in tallies) * _COST_OF_ENTRY),
        )


def _most_telling(shares: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The groups that get figures of their own: all, or past `MOST_GROUPS`, those with the largest
    targets, shortfalls and shares."""
    if len(shares) <= MOST_GROUPS:
        return np.arange(len(shares))
    orders = np.argsort([-targets, shares - targets, -shares], kind="stable")
    return np.unique(orders[:, : MOST_GROUPS // len(orders)])
