"""D2D (Li et al. 2023): distribution-to-distribution attribute unlearning, on the user vectors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from recbole_fair.config.schema import Options, key
from recbole_fair.config.training_keys import FairWeight
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.measure.catalogue import select_run_metrics
from recbole_fair.measure.declared.probes import Probe
from recbole_fair.methods.schedule import SearchSchedule, Stage
from recbole_fair.methods.two_stage import TwoStage
from recbole_fair.metrics.probes import probe
from recbole_fair.nn.kernel import compute_gaussian_kernel, group_contrasts
from recbole_fair.postprocessing.weight_search import ValidationEvidence, search_weight
from recbole_fair.scoring.snapshot import Snapshot

_SCHEDULE = SearchSchedule(first=1, ratio=4, max_weights=5, max_bisections=3, min_gain=0.04)
_MOMENTUM = 0.8
# The results of `probe` that are reported, and the endings of their keys in `diagnostics`.
_PROBE_KEYS = {"strongest": "", "floor": "_floor", "f1": "_f1", "majority": "_majority"}


class D2DOptions(Options):
    fair_weight: FairWeight = key(
        "The weight of the MMD against the mean squared distance from the original vectors. auto "
        "chooses it on validation data."
    )
    kernel_bandwidth: PositiveFloat = key(
        "The Gaussian kernel's bandwidth, as a multiple of the mean squared distance between users."
    )
    unlearning_epochs: PositiveInt = key("Passes over the known users' vectors.")
    unlearning_batch_size: PositiveInt = key("The maximum number of users in one MMD estimate.")


class D2D(TwoStage):
    """Adds a fitted offset to the vector of each user whose attribute is known."""

    Options = D2DOptions
    holds_out_users = False
    offsets: Tensor

    def build(self) -> None:
        self.options = D2DOptions.read(self.settings)
        self.register_buffer("offsets", torch.zeros(self.n_users, self.backbone.width))

    def later_stages(self) -> list[Stage]:
        return []

    def transform(self, users: Tensor, items: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
        return users + self.offsets.index_select(0, owners), items

    def fit(self, valid: FairDataset | None) -> dict[str, Any] | None:
        if self.dial is None:
            self._unlearn(self.fair_weight)
            return None
        validation = self.validation_on(valid)

        def mitigate(weight: float) -> ValidationEvidence:
            self._unlearn(weight)
            return validation.collect_evidence(self)

        evaluator = validation.create_evaluator(validation.collect_evidence(validation.base))
        strength = search_weight(mitigate, evaluator, _SCHEDULE).to_record()
        self._unlearn(self.choose(strength))
        return strength | validation.remarks

    def measure_diagnostics(self) -> dict[str, float]:
        """Return the probe among the known users, and among the hidden ones, with null means."""
        settings, hidden, diagnostics = self.settings, self.dataset.hidden, {}
        metrics = select_run_metrics(settings.metrics, settings.task, settings, is_test=True)
        if Probe not in metrics or not hidden.any():
            return {}
        vectors = Snapshot(self).tables[0].cpu().numpy()
        for attribute, groups in self.dataset.attributes.items():
            for name, mask in {"known": ~hidden, "hidden": hidden}.items():
                users = np.flatnonzero(mask & (groups.codes >= 0))
                # `probe` raises InputError if there are too few users.
                with suppress(InputError):
                    values = probe(
                        vectors[users],
                        groups.codes[users],
                        seed=settings.seed,
                        most_users=settings.probe_users,
                    )
                    for part, ending in _PROBE_KEYS.items():
                        diagnostics[f"probe_{name}{ending}/{attribute}"] = values[part]
        return diagnostics

    def describe_method(self, diagnostics: Mapping[str, float]) -> list[str]:
        sentences = []
        for attribute, name in product(self.dataset.attributes, ("known", "hidden")):
            keys = [f"probe_{name}{ending}/{attribute}" for ending in _PROBE_KEYS.values()]
            if keys[0] in diagnostics:
                auc, null_mean, f1, majority = map(diagnostics.__getitem__, keys)
                sentences.append(
                    f"Cross-validated among the {name} users, the probe for {attribute} has F1 "
                    f"{f1:.3f} (majority rate {majority:.3f}), and in either direction AUC "
                    f"{auc:.3f} (null mean {null_mean:.3f})."
                )
        changed_count = int(self.offsets.any(1).sum())
        return [
            f"D2D changed the vectors of {changed_count:,} of the {self.n_users - 1:,} users. It "
            "does not protect a user whose attribute is hidden or unknown.",
            *sentences,
        ]

    def _unlearn(self, weight: float) -> None:
        self.set_weight(weight)
        codes = torch.stack(list(self.groups.values()))
        known = (codes >= 0).any(0)
        with self.seeded("unlearning"):
            self.offsets[known] = fit_offsets(
                self.base_snapshot.tables[0][known],
                codes[:, known],
                list(self.n_groups.values()),
                weight,
                self.options,
            )


def fit_offsets(
    vectors: Tensor,
    codes: Tensor,
    group_counts: Sequence[int],
    fair_weight: float,
    options: D2DOptions,
) -> Tensor:
    """Minimise fair_weight * MMD^2(vectors + offsets) + mean |offset|^2 / b by gradient descent.

    The kernel is exp(-|x - y|^2 / b), where b is `options.kernel_bandwidth` times the mean squared
    distance between `vectors`. The MMDs of several attributes are added.

    Args:
        vectors: The original user vectors. Shape (user_count, width).
        codes: Each user's group, or -1. Shape (attribute_count, user_count).
        group_counts: The number of groups of each attribute.
        fair_weight: The weight of the MMD.
        options: The bandwidth, the number of epochs and the batch size.

    Returns:
        The offsets, in the shape of `vectors`.
    """
    user_count, width = vectors.shape
    bandwidth = options.kernel_bandwidth * 2 * vectors.var(0, correction=0).sum()
    # `compute_gaussian_kernel` has the bandwidth `width`.
    unit = (bandwidth / width).sqrt().clamp(min=1e-12)
    scaled = (vectors - vectors.mean(0)) / unit
    offsets, velocity = torch.zeros_like(scaled), torch.zeros_like(scaled)
    batch_count = -(-user_count // options.unlearning_batch_size)
    for _ in range(options.unlearning_epochs if fair_weight else 0):
        for batch in torch.randperm(user_count).to(vectors.device).tensor_split(batch_count):
            contrasts = torch.cat(
                [*map(group_contrasts, codes[:, batch], group_counts, strict=True)]
            )
            moved = scaled[batch] + offsets[batch]
            pulls = compute_gaussian_kernel(moved, moved).mul_(contrasts.T @ contrasts)
            mmd_gradient = pulls @ moved - pulls.sum(1, keepdim=True) * moved
            # The objective's gradient and a bound on its curvature, times len(batch) * width / 2.
            weight = 2 * fair_weight * len(batch)
            gradient = weight * mmd_gradient + offsets[batch]
            curvature = weight * torch.linalg.eigvalsh(contrasts @ contrasts.T)[-1] + 1
            velocity[batch] = _MOMENTUM * velocity[batch] - gradient / curvature
            offsets[batch] += velocity[batch]
    return offsets * unit
