"""The share of users who have test rows and no list. No other metric covers those users."""

import numpy as np

from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.user_metric import UserMetric
from recbole_fair.measure.wording import format_percent, join_names
from recbole_fair.metrics.per_user import Ratio


class NoListRate(UserMetric):
    name, label = "No_List_Rate", "No-list rate"
    in_plain_words = "who gets a list"
    meaning = "the share of the users with test rows who got no list"
    needs = ("lists", "answers")
    usual_tasks = ()
    bigger_is_better = False
    bounds = (0.0, 1.0)
    worse = "Lists are missing more often"
    advice = "No other metric counts these users. Find out why the recommender left them out."

    @classmethod
    def applies_to(cls, evidence: Evidence) -> bool:
        """Return whether `evidence` has a user with relevant items and no list."""
        return bool(_compute_rate(evidence).sums.any())

    def cutoffs(self) -> list[int | None]:
        return [None]

    def per_user(self, k: int | None) -> Ratio:
        return self.context.shared("no-list rate", lambda: _compute_rate(self.evidence))

    def measure(self, found: Measurement) -> None:
        rate = self.per_user(None)
        if not rate.sums.any():
            return
        super().measure(found)
        rate = rate.apply_weights(self.evidence.get_weights(np.arange(len(rate.sums))))
        by_group = []
        for scope in (scope for scope in self.context.scopes() if not scope.hidden):
            codes = self.evidence.attributes[scope.attribute].codes + 1
            missing, tested = (np.bincount(codes, sums)[1:] for sums in (rate.sums, rate.counts))
            by_group += [
                f"{missing[group]:,.0f} of {tested[group]:,.0f} in {scope.who(group)}"
                for group in np.argsort(-missing / tested.clip(min=1), kind="stable").tolist()
                if tested[group]
            ]
        details = f": {join_names(by_group)}" if by_group else ""
        found.note(
            f"{rate.sums.sum():,.0f} users with test rows ({format_percent(rate.overall)}) got no "
            f"list, and are in no other metric{details}."
        )


def _compute_rate(evidence: Evidence) -> Ratio:
    has_test_rows, has_list = np.zeros((2, evidence.n_users), dtype=bool)
    if evidence.lists and evidence.relevant_items:
        has_test_rows[evidence.relevant_items.users] = True
        has_list[evidence.lists.users] = evidence.lists.items.any(axis=1)
    return Ratio((has_test_rows & ~has_list).astype(float), has_test_rows, NoListRate.bounds)
