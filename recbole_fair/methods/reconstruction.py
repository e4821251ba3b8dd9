"""MACE's options, and its reconstruction of user vectors by instrumental-variable regression."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from recbole_fair.config.schema import AnyCase, OneOrMore, Width, key
from recbole_fair.methods.ecgf import ECGFOptions
from recbole_fair.nn.erasure import ErasureLayer
from recbole_fair.nn.layers import Residual, mlp, silenced
from recbole_fair.nn.ridge import ridge


class MACEOptions(ECGFOptions):
    preset: AnyCase[Literal["default", "lowest_cgf"]] = key(
        "lowest_cgf trains from scratch for the lowest raw CGF, which flattens the scores.",
        format_1="default",
    )
    iv_size: Width | None = key(
        "The width of the exogenous part of a user's vector; with warm_start=false, of the "
        "endogenous part too. By default the base model's width."
    )
    iv_hidden_size: OneOrMore[Width] = key(
        "Hidden widths of the networks that give the exogenous and endogenous parts."
    )
    gate_hidden_size: OneOrMore[Width] = key(
        "Hidden widths of the gates that weigh the regression's fit and its residual."
    )
    iv_ridge: PositiveFloat = key(
        "The regression's ridge penalty (the paper's tau), in the instrumental-variable step."
    )
    recombination: AnyCase[Literal["learned", "classic", "no_residual", "no_regression"]] = key(
        "How the user's vector is rebuilt: learned, or the ablations classic, no_residual and "
        "no_regression."
    )
    train_exogenous: bool = key("If false, the exogenous network keeps its initial random weights.")
    erase_exogenous: bool = key(
        "With a warm start: ends the exogenous network in LEACE's projection, which minimises the "
        "CLUB bound exactly for a linear q.",
        format_5=False,
    )
    train_endogenous: bool = key(
        "If false, the endogenous network is frozen. After a warm start, e is then the user's "
        "vector."
    )
    train_base_model: bool = key("If false, the base model is frozen. It needs a warm start.")
    gate_learning_rate: PositiveFloat | None = key(
        "With a warm start: the gates' learning rate. With none, that of the other networks.",
        format_5=None,
    )
    attribute_input: bool = key("Adds an embedding of the user's group to the user's vector.")
    mi_cycle: PositiveInt = key(
        "Batches between steps that lower the CLUB bound on mutual information (the paper's rho)."
    )
    mi_learning_rate: NonNegativeFloat = key(
        "The learning rate of the steps that lower the CLUB bound."
    )
    mi_features: NonNegativeInt = key(
        "Random features of the exogenous part that CLUB uses, beside that part itself, to "
        "predict the group."
    )

    @property
    def has_erasure(self) -> bool:
        return self.erase_exogenous and self.warm_start and self.train_exogenous


class Reconstruction(nn.Module):
    """Equations 8 and 9 of the paper: h1 c + h2 (e - c), where c is the regression of e on x.

    With a warm start it begins as the identity, whatever x is: e is the user's vector, and both
    gates are 1.
    """

    coefficients: Tensor

    def __init__(self, width: int, options: MACEOptions) -> None:
        super().__init__()
        self.options, warm = options, options.warm_start
        self.size = size = options.iv_size or width
        self.width = width if warm else size
        exogenous = mlp([width, *options.iv_hidden_size, size])
        starts_as_input = warm and size == width and options.train_exogenous
        self.exogenous = Residual(exogenous) if starts_as_input else exogenous
        self.exogenous.requires_grad_(options.train_exogenous)
        self.erasure = ErasureLayer(size) if options.has_erasure else None
        endogenous = mlp([width, *options.iv_hidden_size, self.width])
        self.endogenous = Residual(endogenous) if warm else endogenous
        self.endogenous.requires_grad_(options.train_endogenous)
        gates = [mlp([size + self.width, *options.gate_hidden_size, 1]) for _ in range(2)]
        self.gates = nn.ModuleList(map(silenced, gates) if warm else gates)
        self.max_gate = 2 if warm else 1
        self.register_buffer("coefficients", torch.zeros(size + options.has_erasure, self.width))

    def compute_exogenous(self, users: Tensor, members: list[Tensor] | None = None) -> Tensor:
        """Return the instrument x of `users` (users, width), shaped (users, size). With `members`,
        each attribute one-hot, the erasure is first refitted on these users."""
        exogenous = self.exogenous(users)
        return self.erasure(exogenous, members) if self.erasure else exogenous

    def compute_gates(self, exogenous: Tensor, endogenous: Tensor) -> list[Tensor]:
        """Return h1 and h2, each shaped (users, 1)."""
        inputs = torch.cat([exogenous, endogenous], dim=1)
        return [self.max_gate * gate(inputs).sigmoid() for gate in self.gates]

    def fit_closed_forms(self, users: Tensor, members: list[Tensor]) -> None:
        """Fit the erasure and then the regression on `users`. Both are stored, so that a served
        score never depends on its batch."""
        design = self._build_design(self.compute_exogenous(users, members))
        self.coefficients.copy_(ridge(design, self.endogenous(users), self.options.iv_ridge))

    def forward(self, users: Tensor) -> Tensor:
        exogenous, form = self.compute_exogenous(users), self.options.recombination
        if form == "no_regression":
            return exogenous
        endogenous, design = self.endogenous(users), self._build_design(exogenous)
        if not self.training:
            causal = design @ self.coefficients
        else:
            causal = design @ ridge(design, endogenous, self.options.iv_ridge)
        if form == "classic":
            return causal if self.training else endogenous
        causal_gate, residual_gate = self.compute_gates(exogenous, endogenous)
        if form == "no_residual":
            return causal_gate * causal
        return causal_gate * causal + residual_gate * (endogenous - causal)

    def _build_design(self, exogenous: Tensor) -> Tensor:
        """Return the regression's design matrix. After an erasure it has an intercept, which keeps
        the mean vector out of the residual, and unit scale, so that `iv_ridge` has the same effect
        on any base model."""
        if (erasure := self.erasure) is None:
            return exogenous
        return functional.pad((exogenous - erasure.centre) / erasure.scale, (0, 1), value=1.0)
