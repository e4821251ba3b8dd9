"""MACE: rebuilds user vectors by instrumental-variable regression, under the ECGF penalty."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from recbole_fair.backbones.base import Encoded, Requirements
from recbole_fair.data.rows import Rows
from recbole_fair.errors import InputError
from recbole_fair.measure.wording import join_names
from recbole_fair.methods.ecgf import CounterfactualGroups, GapPenalised
from recbole_fair.methods.reconstruction import MACEOptions, Reconstruction
from recbole_fair.methods.schedule import Stage
from recbole_fair.nn.club import Club
from recbole_fair.nn.descent import Losses, Step, StepOptimiser
from recbole_fair.nn.erasure import ErasureLayer
from recbole_fair.nn.kernel import memberships
from recbole_fair.nn.layers import evaluating

_MOST_REFERENCE_USERS = 1 << 15
_NULL_PERMUTATIONS = 3
# After an epoch, CLUB steps go on until the bound is within this many nats of its null mean.
_BOUND_TOLERANCE = 0.01
_MAX_CLUB_ROUNDS, _CLUB_STEPS_PER_ROUND = 24, 8


class MACE(GapPenalised):
    Options = MACEOptions
    options: MACEOptions

    @classmethod
    def check(cls, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        options = MACEOptions.read(settings)
        if not (options.train_base_model or options.warm_start):
            raise InputError(
                "train_base_model=false would freeze an untrained base model. "
                "Set --warm_start=true."
            )

    @property
    def requirements(self) -> Requirements:
        if not self.settings["attribute_input"]:
            return super().requirements
        use = "scores counterfactual user vectors against item vectors under attribute_input=true"
        return replace(super().requirements, vectors=use)

    def build(self) -> None:
        self.options = options = MACEOptions.read(self.settings)
        width = self.backbone.width
        self.reconstruction = Reconstruction(width, options)
        size = self.reconstruction.size
        self.item_projection: nn.Module = nn.Identity()
        if not (options.warm_start or self.backbone.has_vectors):
            if size != width:
                raise InputError(
                    f"{self.settings.base_model}'s layers take a user embedding of width {width}. "
                    f"With warm_start=false, set --iv_size={width}."
                )
        elif not options.warm_start:
            self.item_projection = nn.Linear(width, size)
            self.backbone.scorer = self.backbone.new_scorer(size)
        elif options.recombination == "no_regression" and size != width:
            raise InputError("recombination=no_regression serves x itself. Leave iv_size out.")
        self.club = Club(size, options.mi_features)
        self.shifted = {
            name: CounterfactualGroups(
                torch.from_numpy(groups.sizes / groups.sizes.sum()).float().to(self.device), options
            )
            for name, groups in self.dataset.known_attributes.items()
        }
        # Row 0 is for an unknown group.
        self.attribute_vectors = nn.ParameterList(
            torch.zeros(count + 1, width)
            for count in (self.n_groups.values() if options.attribute_input else ())
        )
        self.reads_attributes = options.attribute_input
        self.reference_rows = _a_row_for_each_user(self.dataset.rows()).to(self.device)

    def transform(self, users: Tensor, items: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
        users = self._with_attributes(users, owners)
        if self.reads_attributes and self.training:
            self._before_reconstruction = users
        if self.training and self.stage and self.options.has_erasure:
            # A gradient through this fit would write the true groups into the users' vectors.
            with torch.no_grad():
                self.reconstruction.compute_exogenous(users, self._encode_groups(owners))
        return self.reconstruction(users), self.item_projection(items)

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
        if self.reads_attributes:
            # A user who is put in another group has another vector, and so another score.
            table = self.attribute_vectors[list(self.groups).index(attribute)]
            rows, drifts = rows[chosen.flatten()], drifts[chosen.flatten()]
            change = table[groups.flatten() + 1] - table[self.groups[attribute][rows.users] + 1]
            users = self._before_reconstruction[encoded.user_index[chosen.flatten()]] + change
            items = encoded.per_row(chosen.flatten())[1]
            encoded = Encoded.from_rows(self.reconstruction(users), items, rows)
            raw, chosen = self.scorer(encoded.users, items), encoded.user_index.view_as(chosen)
        return super().gaps(attribute, rows, encoded, raw, chosen, groups, drifts)

    def assignments(self, attribute: str, true: Tensor) -> tuple[Tensor, Tensor]:
        return self.shifted[attribute].draw(true), self.shifted[attribute].weights

    def keeps_true_groups(self, attribute: str) -> Tensor:
        return self.shifted[attribute].keeps_true[:, 0]

    def mixed(self, attribute: str, chances: Tensor) -> list[tuple[float, Tensor]]:
        return self.shifted[attribute].mixed(chances)

    def main_step(self, *networks: nn.Module) -> Step:
        step, options = super().main_step(*networks), self.options
        if not options.train_base_model:
            frozen = set(self.backbone.parameters())
            step = replace(step, parameters=[p for p in step.parameters if p not in frozen])
        if not (options.warm_start and options.gate_learning_rate):
            return step
        gates = dict.fromkeys(self.reconstruction.gates.parameters(), options.gate_learning_rate)
        return replace(step, own_rates={**step.own_rates, **gates})

    def schedule(self) -> list[Stage]:
        steps = [self.main_step(self.reconstruction, self.item_projection, self.attribute_vectors)]
        if self._has_club_step:
            club_step = self._build_club_step()
            steps.insert(
                0, replace(club_step, every=self.options.mi_cycle, prepare=self._base_users)
            )
        stage = self.create_fair_stage(steps, self.ladder, self._refresh)
        return [
            replace(stage, begin=self._initialize_instrument) if self.options.has_erasure else stage
        ]

    @property
    def _has_club_step(self) -> bool:
        return self.options.train_exogenous and self.options.mi_learning_rate > 0

    def _build_club_step(self) -> Step:
        parameters = list(self.reconstruction.exogenous.parameters())
        rate = self.options.mi_learning_rate
        return Step("exogenous", parameters, self._compute_club_loss, rate, decays=False)

    def _base_users(self, rows: Rows) -> tuple[Tensor, Tensor]:
        with evaluating(self.backbone):
            encoded = self.backbone.encode(rows)
        return self._with_attributes(encoded.users, encoded.owners), encoded.owners

    def _with_attributes(self, users: Tensor, owners: Tensor) -> Tensor:
        for table, codes in zip(self.attribute_vectors, self.groups.values(), strict=False):
            users = users + table.index_select(0, codes[owners] + 1)
        return users

    def _compute_club_loss(self, base: tuple[Tensor, Tensor]) -> Losses:
        users, owners = base
        members = self._encode_groups(owners)
        exogenous = self.reconstruction.compute_exogenous(users, members)
        return {"club": self._compute_club_bound(exogenous, members, self.options.has_erasure)}

    def _encode_groups(self, owners: Tensor) -> list[Tensor]:
        """Return each attribute one-hot, shaped (owners, groups). An unknown group is all 0."""
        return [
            memberships(codes[owners], self.n_groups[name]).T for name, codes in self.groups.items()
        ]

    def _compute_club_bound(
        self, exogenous: Tensor, members: list[Tensor], redraws: bool = False
    ) -> Tensor:
        """Return the CLUB bound on I(x; attribute), summed over the attributes in `members`."""
        bounds = [self.club(exogenous, one, one.sum(1, keepdim=True), redraws) for one in members]
        return torch.stack(bounds).sum()

    def _initialize_instrument(self) -> None:
        self._refresh()

    def _refresh(self) -> dict[str, float]:
        """Refit the erasure and the regression. The erasure removes only linear dependence, so
        CLUB steps follow until the bound is back at its null mean."""
        users, owners = self._base_users(self.reference_rows)
        members, networks = self._encode_groups(owners), self.reconstruction
        networks.fit_closed_forms(users, members)
        null_mean = self._estimate_null_bound(users, members)
        if self.options.has_erasure and self._has_club_step:
            self._lower_club_bound(users, owners, members, null_mean + _BOUND_TOLERANCE)
        return self._collect_diagnostics(users, members, null_mean)

    def _lower_club_bound(
        self, users: Tensor, owners: Tensor, members: list[Tensor], limit: float
    ) -> None:
        """Take rounds of CLUB steps on `users` until the bound is at most `limit`."""
        networks = self.reconstruction
        step = replace(self._build_club_step(), decays=True)
        optimiser = StepOptimiser(step, self.settings.network_learner, None)
        for _ in range(_MAX_CLUB_ROUNDS):
            if not self._compute_club_bound(networks.compute_exogenous(users), members) > limit:
                return
            with torch.enable_grad():
                for number in range(_CLUB_STEPS_PER_ROUND):
                    optimiser.take((users, owners), 1 - number / _CLUB_STEPS_PER_ROUND)
            networks.fit_closed_forms(users, members)

    @torch.no_grad()
    def measure_diagnostics(self) -> dict[str, float]:
        """Return the CLUB bound with its null mean, and each gate's mean, on the training users."""
        users, owners = self._base_users(self.reference_rows)
        members = self._encode_groups(owners)
        return self._collect_diagnostics(users, members, self._estimate_null_bound(users, members))

    def _collect_diagnostics(
        self, users: Tensor, members: list[Tensor], null_mean: float
    ) -> dict[str, float]:
        networks = self.reconstruction
        exogenous = networks.compute_exogenous(users)
        causal_gate, residual_gate = networks.compute_gates(exogenous, networks.endogenous(users))
        return {
            "mutual_information": float(self._compute_club_bound(exogenous, members)),
            "mutual_information_floor": null_mean,
            "causal_gate": float(causal_gate.mean()),
            "residual_gate": float(residual_gate.mean()),
        }

    def _estimate_null_bound(self, users: Tensor, members: list[Tensor]) -> float:
        """Return the mean CLUB bound under permutations of the groups. Fitting the erasure lowers
        the bound even for random groups, so each permutation gets its own."""
        inputs, bounds = self.reconstruction.exogenous(users), []
        with self.seeded("null bound"):
            for _ in range(_NULL_PERMUTATIONS):
                order = torch.randperm(len(users), device=users.device)
                permuted = [one[order] for one in members]
                erased = inputs
                if self.options.has_erasure:
                    erased = ErasureLayer(inputs.shape[1])(inputs, permuted)
                bounds.append(self._compute_club_bound(erased, permuted))
        return float(torch.stack(bounds).mean())

    def describe_method(self, diagnostics: Mapping[str, float]) -> list[str]:
        if self.is_off:
            return []
        departures = ["the regression is stored, not solved per batch"]
        if self.settings.task == "ranking" and self.keeps_base_scores:
            departures.insert(0, "its penalty is on lists")
        if self.options.has_erasure:
            departures.insert(0, "x ends in LEACE's projection")
        if self.options.warm_start:
            verb = "distils" if self.keeps_base_scores else "starts from"
            departures.insert(0, f"it {verb} the trained base model")
        said = [f"MACE departs from its paper (docs/methods.md): {join_names(departures)}."]
        information, null_mean, causal, residual = diagnostics.values()
        gates = f"; the mean gates are h1 = {causal:.2f} and h2 = {residual:.2f}"
        return [
            f"The instrument's mutual information is {information:.3f} (null mean {null_mean:.3f})"
            f"{gates * (self.options.recombination == 'learned')}.",
            *said,
        ]


def _a_row_for_each_user(rows: Rows) -> Rows:
    numbers = torch.arange(len(rows))
    last = torch.full((int(rows.users.max()) + 1,), -1).scatter_reduce(
        0, rows.users, numbers, "amax"
    )
    last = last[last >= 0]
    return rows[last[:: 1 + len(last) // _MOST_REFERENCE_USERS]]
