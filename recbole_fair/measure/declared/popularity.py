"""How much the lists lean on popular items."""

from typing import ClassVar

import numpy as np

from recbole_fair.data.popularity import find_head_items
from recbole_fair.measure.user_metric import UserMetric
from recbole_fair.metrics.per_user import divided


class HeadShare(UserMetric):
    name, label = "Head_Share", "Head share"
    meaning = "the share of a list that comes from the most popular tenth of the items"
    needs = ("lists", "history")
    bigger_is_better: ClassVar[bool | None] = None
    judged = headline = False

    def per_user(self, k: int | None) -> np.ndarray:
        items = self.lists.items[:, :k]
        return self.of_lists(
            divided(self.get_head_mask()[items].sum(axis=1), (items > 0).sum(axis=1))
        )

    def get_head_mask(self) -> np.ndarray:
        return find_head_items(self.history.popularity)


class PopularityBias(HeadShare):
    name, label = "Popularity_Bias", "Popularity bias"
    meaning = "how much larger that share is in a user's list than in their own history"
    bigger_is_better = False

    def per_user(self, k: int | None) -> np.ndarray:
        by_user = self.history.by_user
        own = divided(by_user.sums(self.get_head_mask()[self.history.items]), by_user.counts)
        return super().per_user(k) - own
