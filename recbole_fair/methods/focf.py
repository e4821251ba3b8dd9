"""FOCF (Yao and Huang 2017): the task's loss plus one of five kinds of unfairness."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fair.backbones.base import Encoded
from recbole_fair.config.schema import AnyCase, key
from recbole_fair.data.rows import Rows
from recbole_fair.methods.schedule import SearchSchedule, Stage
from recbole_fair.methods.warm_start import WarmOptions, WarmStarted
from recbole_fair.nn.descent import Losses
from recbole_fair.nn.gaps import widest_gap
from recbole_fair.nn.indices import Distinct
from recbole_fair.nn.item_cells import sums_by_item

_PART_OF_ERROR = {
    "value": torch.positive,
    "absolute": torch.abs,
    "under": lambda errors: (-errors).relu(),
    "over": torch.relu,
}


class FOCFOptions(WarmOptions):
    fair_objective: AnyCase[Literal["value", "absolute", "under", "over", "nonparity"]] = key(
        "Which of Yao and Huang's measures to lower: nonparity, value, absolute, under or over."
    )


class FOCF(WarmStarted):
    Options = FOCFOptions
    options: FOCFOptions
    # FOCF's measures compare predictions with targets, which the ranking task lacks.
    tasks = ("rating", "click")

    def build(self) -> None:
        self.options = FOCFOptions.read(self.settings)

    def schedule(self) -> list[Stage]:
        # The overall gap is far smaller than the gaps for single items, so it needs more weight.
        first = 1 if self.options.fair_objective == "nonparity" else 0.1
        return [
            self.create_fair_stage(
                [self.main_step()], SearchSchedule(first, ratio=4, max_weights=7)
            )
        ]

    def fair_losses(self, rows: Rows, encoded: Encoded, raw: Tensor) -> Losses:
        scores, targets = self.task.unit_link(raw), self.task.unit_targets(rows)
        objective, penalty = self.options.fair_objective, raw.new_zeros(())
        for attribute, codes in self.groups.items():
            groups, n_groups = codes[rows.users], self.n_groups[attribute]
            gaps, count = item_gaps(
                objective, scores, targets, rows.distinct_items, groups, n_groups
            )
            # The paper's smoothing: a gap is squared below 1.
            smoothed = functional.smooth_l1_loss(gaps, torch.zeros_like(gaps), reduction="sum")
            penalty = penalty + smoothed / count.clamp(min=1)
        return {"fairness": self.fair_weight * penalty}


def item_gaps(
    objective: str, scores: Tensor, targets: Tensor, items: Distinct, groups: Tensor, n_groups: int
) -> tuple[Tensor, Tensor]:
    """Each item's gap, and how many items have one: those that two or more groups rated.

    For non-parity there is one gap in all. Group -1 is left out.
    """
    if objective == "nonparity":
        return widest_gap(scores, groups.new_zeros(()), groups[None], n_groups), scores.new_ones(())
    errors, sizes = sums_by_item(scores - targets, items, groups, n_groups)
    parts, rated = _PART_OF_ERROR[objective](errors / sizes.clamp(min=1)), sizes > 0
    gaps = parts.where(rated, -torch.inf).amax(1) - parts.where(rated, torch.inf).amin(1)
    shared = rated.sum(1) > 1
    return gaps.where(shared, 0), shared.sum()
