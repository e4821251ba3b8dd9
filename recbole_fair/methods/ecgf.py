"""ECGF, MACE's penalty: gaps between groups under the true mix of groups and under shifted ones."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from recbole_fair.backbones.base import Encoded, Requirements
from recbole_fair.config.schema import AnyCase, Fraction, OneOrMore, key
from recbole_fair.data.rows import Rows
from recbole_fair.errors import InputError
from recbole_fair.methods.list_penalty import (
    SEEN_SCORE,
    ListBatchSampler,
    compute_distillation_loss,
)
from recbole_fair.methods.schedule import SearchSchedule, Stage
from recbole_fair.methods.warm_start import WarmOptions, WarmStarted
from recbole_fair.nn.descent import Losses, Step
from recbole_fair.nn.exposure import exposure_gap
from recbole_fair.nn.gaps import (
    compute_scaled_dispersion,
    group_means,
    mixup_gap,
    widest_between,
    widest_gap,
)
from recbole_fair.nn.indices import Distinct
from recbole_fair.nn.kernel import group_contrasts, memberships
from recbole_fair.nn.layers import evaluating
from recbole_fair.postprocessing.group_classifier import compute_explained_variance

_QUANTILES = 4096
# Under the squared penalty a gap shrinks gradually as the weight grows. Mixup's penalty is not
# squared, and closes the gap abruptly.
_LADDERS = {
    "gapreg": SearchSchedule(first=1, ratio=4, max_weights=6),
    "mixup": SearchSchedule(first=0.03, ratio=3, max_weights=7),
}
_LIST_LADDERS = {
    "gapreg": SearchSchedule(first=0.4, ratio=2.5, max_weights=6),
    "mixup": SearchSchedule(first=0.1, ratio=2.5, max_weights=6),
}


class GapOptions(WarmOptions):
    fair_constraint: AnyCase[Literal["gapreg", "mixup"]] = key(
        "The penalty: gapreg is the squared maximum pairwise difference in mean score; mixup is "
        "the score's slope along an interpolation between two groups."
    )
    fair_criterion: AnyCase[Literal["dp", "eo"]] = key(
        "dp (demographic parity) compares all scores; eo (equalised odds), those of the same label."
    )
    mixup_pairs: PositiveInt = key(
        "With mixup: how many pairs of groups are interpolated, those with the largest gaps first."
    )
    mixup_samples: PositiveInt = key(
        "With mixup: rows sampled from each group of an interpolated pair."
    )
    fair_balance_users: bool = key(
        "With warm_start=false: each user in a batch has the same weight in the task's loss.",
        format_1=False,
    )
    full_group_size: NonNegativeInt = key(
        "With warm_start=false: the penalty is scaled down if a batch has fewer users per group."
    )
    penalty_draws: Annotated[int, Field(ge=1, le=256)] = key(
        "With warm_start=false: each batch's penalty averages this many draws of rows and groups."
    )
    penalty_users: PositiveInt = key(
        "With warm_start=false: no more draws are made once they hold this many users in all."
    )


class ECGFOptions(GapOptions):
    perturbations: OneOrMore[Fraction] = key(
        "The values of t in the shifted distributions t P + (1 - t) Uniform, where P is the true "
        "distribution of groups."
    )
    true_group_weight: Fraction = key(
        "The share of the penalty on the true distribution (t = 1). The other perturbations share "
        "the rest equally."
    )
    redraw_true_groups: bool = key(
        "At t = 1, draws users' groups at random from P instead of using their true groups."
    )


class GapPenalised(WarmStarted):
    """Adds the penalty on the true groups. MACE adds the shifted ones, through `assignments`."""

    options: GapOptions
    weighs_users_as_tested = True

    @classmethod
    def check(cls, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        if GapOptions.read(settings).fair_constraint == "mixup" and settings.get("batch_norm"):
            # The model would flatten the slope through the stored statistics, which training
            # never uses, and so ruin its served scores.
            raise InputError(
                "Mixup cannot work through batch normalisation. Use --batch_norm=false."
            )
        if settings["task"] == "rating" and GapOptions.read(settings).fair_criterion == "eo":
            raise InputError("fair_criterion=eo needs labels. Use dp, or --task=click.")

    @property
    def requirements(self) -> Requirements:
        if self.settings["fair_constraint"] != "mixup":
            return super().requirements
        use = "interpolates user and item vectors under fair_constraint=mixup"
        return replace(super().requirements, vectors=use)

    def assignments(self, attribute: str, true: Tensor) -> tuple[Tensor, Tensor]:
        """Ways to put these users in groups, shaped (ways, users), and the weight of each way."""
        return true[None], torch.ones(1, device=true.device)

    def keeps_true_groups(self, attribute: str) -> Tensor:
        """Whether each of the `assignments` is the users' true groups."""
        return torch.ones(1, dtype=torch.bool, device=self.device)

    def mixed(self, attribute: str, chances: Tensor) -> list[tuple[float, Tensor]]:
        """Like `assignments`, but for group probabilities: each way's weight and probabilities."""
        return [(1.0, chances)]

    def schedule(self) -> list[Stage]:
        return [self.create_fair_stage([self.main_step()], self.ladder)]

    @property
    def ladder(self) -> SearchSchedule:
        return (_LIST_LADDERS if self._evens_lists else _LADDERS)[self.options.fair_constraint]

    def main_step(self, *networks: torch.nn.Module) -> Step:
        step = super().main_step(*networks)
        # Changing lists moves the vectors further than shifting scores does.
        return replace(step, learning_rate=2 * step.learning_rate) if self._evens_lists else step

    @property
    def holds_out_users(self) -> bool:  # type: ignore[override]
        """When distilling, the penalty covers users of unknown group too, so nobody is held out."""
        return not self.keeps_base_scores

    @property
    def _evens_lists(self) -> bool:
        return self.settings.task == "ranking" and self.keeps_base_scores

    @cached_property
    def _contenders(self) -> ListBatchSampler:
        return ListBatchSampler.create(self.base_snapshot, self.validation_on())

    @cached_property
    def _partly_known(self) -> set[str]:
        return {name for name, codes in self.groups.items() if (codes[1:] < 0).any()}

    @cached_property
    def _explained(self) -> float:
        """The share of group membership that predictions explain, for the best-predicted
        attribute."""
        return max(
            compute_explained_variance(one[1:].cpu().numpy()) for one in self.chances.values()
        )

    @cached_property
    def _base_means(self) -> dict[tuple[str, bool], Tensor]:
        """The base model's mean validation score, shaped (group, label), by attribute and by
        whether each user counts once. NaN for an empty cell."""
        validation, by_label = self.validation_on(), self.options.fair_criterion == "eo"
        rows = validation.split.rows()
        offsets = torch.from_numpy(validation.get_score_offsets(by_label)).float() / self.task.unit
        scores = (self.task.unit_link(self.base_snapshot.raw(rows)).cpu() + offsets).float()
        labels, means = rows.labels.long() * by_label, {}
        row_weights = 1 / rows.users.bincount()[rows.users, None]
        for name, codes in self.groups.items():
            members = memberships(codes.cpu()[rows.users], self.n_groups[name]).T
            for by_user, weighted in ((False, members), (True, members * row_weights)):
                means[name, by_user] = group_means(scores, labels, weighted).to(self.device)
        return means

    @cached_property
    def _user_weights(self) -> Tensor | None:
        """The weight of each user's training rows that makes every user count once, shaped (users,
        1). None under leave-one-out, where batches are already drawn that way."""
        if self.settings.eval_args["split"].get("LS"):
            return None
        counts = self.dataset.rows().users.bincount(minlength=self.n_users)
        return (1 / counts.clamp(min=1))[:, None].to(self.device)

    def losses(self, rows: Rows) -> Losses:
        if not (self._evens_lists and self.is_distilling):
            return super().losses(rows)
        users, scores, base = self._contenders.draw(self)
        terms = [self._on_lists(name, users, scores) for name in self.groups]
        probabilities = torch.cat([self.chances[name][users] for name in self.groups], dim=1)
        return {
            "task": compute_distillation_loss(scores, base, probabilities),
            "fairness": self.fair_weight * torch.stack(terms).sum(),
        }

    def _on_lists(self, attribute: str, users: Tensor, scores: Tensor) -> Tensor:
        """The penalty on lists. It uses predicted groups for all users, since the model would
        memorise true ones."""
        chances, n_groups = self.chances[attribute][users], self.n_groups[attribute]
        ways = self.mixed(attribute, chances)
        if self.options.fair_criterion == "eo":
            # The more active a user, the more hits their list makes.
            ways = [(weight, one * self._contenders.activity[users, None]) for weight, one in ways]
        contrasts = torch.cat(
            [weight**0.5 * group_contrasts(one, n_groups) for weight, one in ways]
        )
        scores = scores.where(scores > SEEN_SCORE, -torch.inf)
        if self.options.fair_constraint == "gapreg":
            return exposure_gap(scores, contrasts, self._contenders.k) / self._explained
        # Mixup: each user's scores are moved part of the way to another user's. The remaining gap,
        # divided by the remaining share of the way, is the mean slope along the rest of the path.
        share = 1 - torch.rand((), device=self.device) / 2
        partners = scores.roll(1, 0)
        mixed = share * scores + (1 - share) * partners.where(partners > SEEN_SCORE, scores)
        gap = exposure_gap(mixed, contrasts / share, self._contenders.k)
        return (gap / self._explained + 1e-12).sqrt()

    @property
    def balances_users(self) -> bool:  # type: ignore[override]
        return self.options.fair_balance_users and not self.options.warm_start

    def fair_losses(self, rows: Rows, encoded: Encoded, raw: Tensor) -> Losses:
        if not self.fair_weight:
            return {}
        options, batch = self.options, (rows, encoded, raw)
        if options.warm_start:
            terms = [self._on_every_row(name, *batch) for name in self.groups]
        else:
            # One draw moves only the two extreme groups, and is noisier than the task's gradient.
            users = rows.distinct_users
            draws = min(options.penalty_draws, math.ceil(options.penalty_users / len(users.ids)))
            standing = _a_row_for_each(users, draws)
            terms = [self._on_a_row_per_user(name, *batch, standing) for name in self.groups]
        return {"fairness": self.fair_weight * torch.stack(terms).sum()}

    def _on_every_row(self, attribute: str, rows: Rows, encoded: Encoded, raw: Tensor) -> Tensor:
        """The penalty after a warm start. Users of unknown group add a gap between their predicted
        groups. Otherwise the model would lower the penalty by over-correcting the known users."""
        users, true = rows.distinct_users, self.groups[attribute][rows.users]
        groups, weights = self.assignments(attribute, self.groups[attribute][users.ids])
        groups = groups.index_select(1, users.inverse)
        chosen = torch.arange(len(rows), device=self.device).expand_as(groups)
        labels = rows.labels.long() * (self.options.fair_criterion == "eo")
        known = memberships(true, self.n_groups[attribute]).T
        drifts = self._drifts(attribute, encoded, known, labels)[true, labels] * (true >= 0)
        charges = self._charge(self.gaps(attribute, rows, encoded, raw, chosen, groups, drifts))
        scores, is_true = self.task.unit_link(raw), self.keeps_true_groups(attribute)

        def charge_gap(members: Tensor, by_user: bool = False) -> Tensor:
            means = group_means(scores, labels, members)
            means = means + self._drifts(attribute, encoded, members, labels, by_user)
            gap = (
                compute_scaled_dispersion(means, members.sum(0))
                if by_user
                else widest_between(means)
            )
            return self._charge(gap)

        def add_gap_over_users(charge: Tensor, members: Tensor) -> Tensor:
            """Delta-DP counts rows and the dispersion counts users, so both gaps are charged."""
            if self._user_weights is None or encoded.base_raw is None:
                return charge
            return (charge + charge_gap(members * self._user_weights[rows.users], True)) / 2

        charges = add_gap_over_users(charges, known).where(is_true, charges)
        if attribute not in self._partly_known:
            return weights @ charges
        guessed = self.chances[attribute][rows.users] * (true < 0)[:, None]
        # The weaker the group prediction, the further scores must move to close the same gap.
        charge = add_gap_over_users(charge_gap(guessed), guessed) / self._explained
        share = (true < 0).float().mean() * is_true
        return weights @ ((1 - share) * charges + share * charge)

    def _drifts(
        self,
        attribute: str,
        encoded: Encoded,
        members: Tensor,
        labels: Tensor,
        by_user: bool = False,
    ) -> Tensor:
        """The base model's mean validation score minus its mean in this batch, by group and label.

        With this added, the penalty sees the validation gap plus what training has changed. The
        batch's own gap is noisy, which only flatter scores could cure, and overfitting widens it.
        """
        if encoded.base_raw is None:
            return members.new_zeros(members.shape[1], 2)
        in_batch = group_means(self.task.unit_link(encoded.base_raw), labels, members)
        return (self._base_means[attribute, by_user] - in_batch).nan_to_num()

    def _on_a_row_per_user(
        self, attribute: str, rows: Rows, encoded: Encoded, raw: Tensor, standing: Tensor
    ) -> Tensor:
        """The penalty when training from scratch. `standing` has one row number for each user in
        each draw."""
        true, draws = self.groups[attribute][rows.distinct_users.ids], len(standing)
        groups, weights = self.assignments(attribute, true.repeat(draws))
        chosen = standing.repeat(len(groups), 1)
        groups = torch.where(true >= 0, groups.view_as(chosen), -1)
        gaps = self.gaps(attribute, rows, encoded, raw, chosen, groups, torch.zeros_like(raw))
        # With few users per group a gap is mostly noise, which only flat scores can remove. The
        # noise's square grows as 1 / size, so the squared gap is scaled down by the size.
        full = self.options.full_group_size * self.n_groups[attribute]
        gaps = gaps * ((true >= 0).sum() / max(full, 1)).clamp(max=1).sqrt()
        return weights @ self._charge(gaps).view(-1, draws).mean(1)

    def gaps(
        self,
        attribute: str,
        rows: Rows,
        encoded: Encoded,
        raw: Tensor,
        chosen: Tensor,
        groups: Tensor,
        drifts: Tensor,
    ) -> Tensor:
        """One gap for each line of `chosen` (row numbers) and `groups`. Each row's score counts
        with its drift added."""
        options, n_groups = self.options, self.n_groups[attribute]
        by_label = options.fair_criterion == "eo"
        labels = rows.labels.long().take(chosen) if by_label else chosen.new_zeros(())
        scores = (
            (self.task.unit_link(raw) + drifts).index_select(0, chosen.flatten()).view_as(chosen)
        )
        if options.fair_constraint == "gapreg":
            return widest_gap(scores, labels, groups, n_groups)

        def score(mixed: Tensor) -> Tensor:
            return self.task.unit_link(self.scorer(*mixed[:, 1:].chunk(2, dim=1))) + mixed[:, 0]

        # The slope that counts is the served model's, without dropout.
        with evaluating(self.scorer):
            return mixup_gap(
                score,
                torch.cat([drifts[:, None], *encoded.per_row()], dim=1),
                chosen,
                scores,
                labels,
                groups,
                n_groups,
                options.mixup_pairs,
                options.mixup_samples,
                n_labels=1 + by_label,
            )

    def _charge(self, gaps: Tensor) -> Tensor:
        return gaps.square() if self.options.fair_constraint == "gapreg" else gaps


def _a_row_for_each(users: Distinct, draws: int) -> Tensor:
    """Random row numbers, shaped (draws, users).

    The gaps are between users, so one with many rows counts no more than any other.
    """
    counts = users.repeats()
    picks = (torch.rand(draws, len(counts), device=counts.device) * counts).long()
    return users.inverse.int().argsort(stable=True).take(counts.cumsum(0) - counts + picks)


class CounterfactualGroups:
    """Groups drawn from t P + (1 - t) Uniform for each t."""

    def __init__(self, shares: Tensor, options: ECGFOptions) -> None:
        mixes = shares.new_tensor(options.perturbations)[:, None]
        edges = (mixes * shares + (1 - mixes) / len(shares)).cumsum(1)
        # Drawing from a table of quantiles is several times faster than a search for each user.
        levels = (torch.arange(_QUANTILES, device=shares.device) + 0.5) / _QUANTILES
        self._table = torch.searchsorted(edges, levels.repeat(len(mixes), 1))
        self.perturbations = options.perturbations
        self.keeps_true = (mixes == 1) & (not options.redraw_true_groups)
        n_true = options.perturbations.count(1)
        n_shifted = len(mixes) - n_true
        on_true = options.true_group_weight if n_true and n_shifted else n_true / len(mixes)
        self._weights = [
            on_true / n_true if t == 1 else (1 - on_true) / n_shifted for t in options.perturbations
        ]
        self.weights = shares.new_tensor(self._weights)

    def mixed(self, chances: Tensor) -> list[tuple[float, Tensor]]:
        """The same shifts, with each user's own group probabilities in place of P."""
        pairs = zip(self._weights, self.perturbations, strict=True)
        return [(weight, t * chances + (1 - t) / chances.shape[1]) for weight, t in pairs]

    def draw(self, true: Tensor) -> Tensor:
        quantiles = torch.randint(_QUANTILES, (len(self._table), len(true)), device=true.device)
        return torch.where(self.keeps_true, true, self._table.gather(1, quantiles))
