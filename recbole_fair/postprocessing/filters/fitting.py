"""Fits filters on a base model's frozen vectors, under a penalty on what they reveal of groups."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from recbole_fair.data.rows import Rows
from recbole_fair.metrics.sampler import seed_for
from recbole_fair.nn.descent import (
    Losses,
    RateSchedule,
    Step,
    StepOptimiser,
    check_finite,
    descend,
)
from recbole_fair.nn.dots import paired_scores
from recbole_fair.nn.graph import Graph
from recbole_fair.nn.indices import fewer
from recbole_fair.nn.layers import seeded_with, state_of
from recbole_fair.nn.neighbourhood import subgraph, summaries
from recbole_fair.postprocessing.filters import distillation
from recbole_fair.postprocessing.filters.filters import Filters
from recbole_fair.postprocessing.filters.group_classifier import (
    predict_group_probabilities,
    refine_group_probabilities,
)
from recbole_fair.postprocessing.filters.networks import DecodedScorer, DistilledBank
from recbole_fair.postprocessing.filters.options import FilterOptions
from recbole_fair.postprocessing.filters.penalty import Penalty
from recbole_fair.postprocessing.filters.user_sample import Filtered, UserSample

_MAX_WHITENING_USERS = 1 << 16
_WARM_UP_STEPS = 10
# Under fair_weight=auto, each weight gets this share of the epochs.
_SHARE_OF_EPOCHS = 1 / 3
# Training at a weight ends once an epoch moves no term of the loss by this much.
_CONVERGENCE_TOLERANCE = 0.001


@dataclass(frozen=True)
class BaseVectors:
    """A trained recommender's vectors and scorer, and its users' groups."""

    users: Tensor
    items: Tensor
    scorer: nn.Module
    # The training rows.
    graph: Graph
    # By attribute: each user's group, or -1; and the number of groups.
    groups: dict[str, Tensor]
    n_groups: dict[str, int]
    # Whether only the order of a user's scores matters, and whether seen items are then left out.
    is_ranking: bool = False
    hides_seen: bool = True


@dataclass(frozen=True)
class Targets:
    """What `filter_loss=task` fits."""

    # Draws batches, given their number and the rows in each.
    batches: Callable[[int, int], Iterable[Rows]]
    # The task's loss, given a batch's raw scores.
    loss: Callable[[Tensor, Rows], Tensor]


@dataclass(frozen=True)
class OptimiserSettings:
    seed: int
    learner: str = "adamw"
    rates_fall: bool = True
    clipping: Mapping[str, Any] | None = None


class FilterFitter:
    """Trains `filters` in place. Call `start`, and then `at` for each weight."""

    def __init__(
        self,
        filters: Filters,
        penalty: Penalty,
        base: BaseVectors,
        options: FilterOptions,
        learning: OptimiserSettings,
        targets: Targets | None = None,
    ) -> None:
        self.filters, self.bank, self.penalty = filters, filters.bank, penalty
        self.base, self.options, self.learning, self.targets = base, options, learning, targets
        self._is_trained = base.graph.users.counts[:, 0] > 0
        self._trained_users = self._is_trained.nonzero()[:, 0]
        self._fitted: dict[float, dict[str, Tensor]] = {}
        self.sample: UserSample
        self._forward_pass: tuple[Filtered, tuple[Tensor, Tensor, Tensor, Tensor]] | None = None
        # The mean losses of each epoch that `at` has run.
        self.history: list[dict[str, Any]] = []

    @torch.no_grad()
    def start(self) -> None:
        """Starts from the linear map that loses least of the base model's scores."""
        base, bank, reference = self.base, self.bank, self._reference_users
        # Items count as often as they are rated, as they do in the loss.
        counts = base.graph.items.counts[:, 0]
        with self._seeded("filter/begin"):
            rated = base.items[torch.multinomial(counts, _MAX_WHITENING_USERS, replacement=True)]
        if not isinstance(bank, DistilledBank):
            bank.start_from(base.users[reference], rated, self.filters.is_dot_product)
            return
        bank.fit_inputs(rated)
        probabilities = torch.cat(
            [guesses[reference] for guesses in self._group_probabilities.values()], dim=1
        )
        variance, is_dot_product = self.options.filter_variance, self.filters.is_dot_product
        decoders = bank.start_erased(
            base.users[reference], rated, probabilities, variance, is_dot_product
        )
        if isinstance(self.filters.scorer, DecodedScorer):
            self.filters.scorer.start_as(*decoders)

    def at(self, weight: float) -> Filters:
        """The filters at this weight. Training continues from the previous weight, and results are
        cached."""
        if weight not in self._fitted:
            # Without adversaries to train again, a higher weight only refines the last one's fit.
            refines = self._fitted and weight > self.weight and not self.penalty.has_adversaries
            share = _SHARE_OF_EPOCHS / (2 if refines else 1)
            self.set_weight(weight, math.ceil(self.options.filter_epochs * share))
            for epoch in range(self.epochs):
                with self._seeded(f"filter/weight {len(self._fitted) + 1}/{epoch}"):
                    check_finite(losses := self.run_epoch(epoch), epoch)
                row = {"stage": "filter", "epoch": epoch + 1, **losses, "fair_weight": weight}
                self.history.append(row)
                if self.has_converged():
                    break
            self._fitted[weight] = state_of(self.filters)
        self.filters.load_state_dict(self._fitted[weight])
        return self.filters

    def set_weight(self, weight: float, epochs: int) -> None:
        """Makes fresh optimisers for `epochs` calls of `run_epoch` at this weight."""
        options, learning = self.options, self.learning
        self.weight, self.epochs = weight, epochs
        own = Step(
            "filter",
            list(self.filters.parameters()),
            self._compute_distillation_losses if options.distils else self._compute_task_losses,
            options.filter_learning_rate,
            options.filter_weight_decay,
        )
        adversary_steps = self.penalty.steps(self._filter_for_adversaries) if weight else []
        self._optimisers = [
            StepOptimiser(step, learning.learner, learning.clipping)
            for step in (*adversary_steps, own)
        ]

    def run_epoch(self, number: int) -> dict[str, float]:
        options, n_batches = self.options, self.options.filter_batches_per_epoch
        self._choose_sample()
        batches: Iterable[Rows | None] = repeat(None, n_batches)
        if options.distils:
            self._choose_teacher()
            self._terms_before = self._evaluate_loss_terms()
        else:
            assert self.targets is not None
            batches = self.targets.batches(n_batches, options.filter_batch_size)
        warm_up = _WARM_UP_STEPS if options.distils else 0
        rates = RateSchedule(self.epochs * n_batches, warm_up, self.learning.rates_fall)
        self.filters.train()
        losses = descend(self._optimisers, batches, rates, number * n_batches)
        self.filters.eval()
        if all(map(math.isfinite, losses.values())):
            with torch.no_grad():
                self.bank.store_whitening(self.base.users[self._reference_users])
        return losses

    def has_converged(self) -> bool:
        if not self.options.distils:
            return False
        return bool(
            (self._evaluate_loss_terms() - self._terms_before).abs().max() < _CONVERGENCE_TOLERANCE
        )

    def state(self) -> dict[str, Tensor]:
        """The state of the optimisers and of the penalty, without the filters themselves."""
        parts = {one.step.name: one.state() for one in self._optimisers}
        parts["penalty"] = self.penalty.state_dict()
        return {f"{part}/{name}": t for part, named in parts.items() for name, t in named.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        def of(part: str) -> dict[str, Tensor]:
            split = {tuple(name.split("/", 1)): tensor for name, tensor in tensors.items()}
            return {name: tensor for (owner, name), tensor in split.items() if owner == part}

        self.penalty.load_state_dict(of("penalty"))
        for optimiser in self._optimisers:
            optimiser.restore(of(optimiser.step.name))

    def filtered(
        self, users: Tensor | None = None, items: Tensor | None = None
    ) -> tuple[Filtered, tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Filters the sample and these ids in one pass, for a random subset of the attributes.

        Also gives the distinct users' and items' vectors, and where each of these ids is in them.
        """
        sample, nothing, orders = self.sample, self.sample.users[:0], self.penalty.orders
        subset = self.filters.subsets.draw()
        users, items = (nothing if ids is None else ids for ids in (users, items))
        sample_items = sample.items if orders or self.penalty.reads_items else nothing
        user_ids, user_index = fewer(torch.cat([sample.users, users]))
        item_ids, item_index = fewer(torch.cat([sample_items, items]))
        of_sample, of_users = user_index.split([len(sample.users), len(users)])
        items_of_sample, of_items = item_index.split([len(sample_items), len(items)])
        users = self.bank.users(self.base.users.index_select(0, user_ids), subset, of_sample)
        items = self.bank.items(self.base.items.index_select(0, item_ids), subset)
        judged, reached = users.index_select(0, of_sample), items.index_select(0, items_of_sample)
        filtered = Filtered(
            self.filters.subsets.attributes(subset),
            judged[:, : self.bank.user_size],
            summaries(sample.graph, judged, reached, orders),
            (judged, reached),
        )
        return filtered, (users, items, of_users, of_items)

    def _choose_sample(self) -> None:
        users, most = self._trained_users, self.options.filter_users
        if len(users) > most:
            users = users[torch.randperm(len(users), device=users.device)[:most]]
        elif hasattr(self, "sample"):
            return
        graph, items = subgraph(self.base.graph, users)
        own = around = self.base.groups
        if self.options.guess_groups:
            own = self._group_probabilities
            around = self._neighbourhood_probabilities if self.penalty.orders else own
        groups = ({name: of_all[users] for name, of_all in one.items()} for one in (own, around))
        self.sample = UserSample(users, items, graph, *groups)
        self.penalty.look_at(self.sample)

    @cached_property
    def _group_probabilities(self) -> dict[str, Tensor]:
        return self._predict_groups(self.bank.inputs(self.base.users))

    @cached_property
    def _neighbourhood_probabilities(self) -> dict[str, Tensor]:
        return self._predict_groups(summaries(self.base.graph, self.base.users, self.base.items)[0])

    def _predict_groups(self, vectors: Tensor) -> dict[str, Tensor]:
        """Every user's predicted group probabilities, by attribute."""
        probabilities = {}
        with self._seeded("guesses"), torch.no_grad():
            for name, all_codes in self.base.groups.items():
                codes = all_codes.where(self._is_trained, -1)
                probabilities[name] = predict_group_probabilities(
                    vectors, codes, self.base.n_groups[name]
                )
                if self.options.filter_rules > 1:
                    probabilities[name] = refine_group_probabilities(
                        vectors, codes, probabilities[name]
                    )
        return probabilities

    @torch.no_grad()
    def _choose_teacher(self) -> None:
        base, options, scorer = self.base, self.options, self.filters.scorer
        counts = base.graph.items.counts[:, 0]
        self._taught_items, weights = distillation.sample_items(counts, options.filter_items)
        users, items = (
            self.bank.inputs(base.users[self.sample.users]),
            base.items[self._taught_items],
        )
        self._teacher: distillation.Teacher
        if isinstance(scorer, DecodedScorer):
            self._teacher = distillation.NetworkTeacher(
                users, items, weights, (scorer.of_base, scorer), options.filter_batch_size
            )
        elif base.is_ranking:
            seen = self.sample.find_seen_pairs(self._taught_items)
            self._teacher = distillation.RankingTeacher(
                users, items, seen if base.hides_seen else seen[:0], options.filter_batch_size
            )
        else:
            self._teacher = distillation.ProductTeacher(users, items, weights)

    def _filter_for_adversaries(self) -> Filtered:
        """Return the filtered sample without gradients. The adversaries' step leaves the filters as
        they are, so the distillation step that follows reuses this forward pass."""
        if not self.options.distils:
            return self.filtered()[0]
        with torch.enable_grad():
            self._forward_pass = self.filtered(items=self._taught_items)
        return self._forward_pass[0].detach()

    def _compute_distillation_losses(self, _: None = None) -> Losses:
        forward_pass = self._forward_pass or self.filtered(items=self._taught_items)
        self._forward_pass = None
        filtered, (_users, items, _of_users, of_items) = forward_pass
        copying = self._teacher(filtered.scoring[0], items.index_select(0, of_items))
        return {"distil": copying} | self._compute_penalty_terms(filtered)

    def _compute_task_losses(self, rows: Rows) -> Losses:
        assert self.targets is not None
        base, (filtered, vectors) = self.base, self.filtered(rows.users, rows.items)
        raw = paired_scores(self.filters.scorer, *vectors)
        terms = {"task": self.targets.loss(raw, rows)}
        if weight := self.options.filter_anchor:
            before = paired_scores(base.scorer, base.users, base.items, rows.users, rows.items)
            terms["anchor"] = weight * (raw - before.detach()).var()
        if weight := self.options.filter_vector_decay:
            # The base model has already fitted these rows, so without shrinkage scores would
            # overfit.
            _, items, _, of_items = vectors
            sizes = items[:, : self.bank.user_size].square().sum(1).index_select(0, of_items)
            terms["vector_l2"] = weight * sizes.mean()
        return terms | self._compute_penalty_terms(filtered)

    def _compute_penalty_terms(self, filtered: Filtered) -> Losses:
        terms = self.penalty(filtered) if self.weight else {}
        return {name: self.weight * term for name, term in terms.items()}

    @torch.no_grad()
    def _evaluate_loss_terms(self) -> Tensor:
        """The terms of the loss on one fixed random draw, so that only training changes them."""
        with self._seeded("settled"):
            return torch.stack(list(self._compute_distillation_losses().values()))

    @property
    def _reference_users(self) -> Tensor:
        return self._trained_users[:: 1 + len(self._trained_users) // _MAX_WHITENING_USERS]

    def _seeded(self, purpose: str) -> AbstractContextManager[None]:
        return seeded_with(seed_for(self.learning.seed, purpose), self.base.users.device)
