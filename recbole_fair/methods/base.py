"""A base model on its own, as a RecBole model. Every fairness method extends it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch import Tensor

from recbole_fair.backbones.base import Backbone, Encoded, Requirements
from recbole_fair.config.registry import BASE_MODELS
from recbole_fair.config.schema import Options
from recbole_fair.config.settings import Settings
from recbole_fair.config.training_keys import is_weight_auto
from recbole_fair.data.rows import Rows
from recbole_fair.data.splits import count_batches
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.measure.figures import MetricKey
from recbole_fair.methods.pretrained import load_base_model
from recbole_fair.methods.schedule import (
    BASE_STAGE,
    PRETRAINING,
    SearchSchedule,
    Stage,
    count_fine_tuning_epochs,
)
from recbole_fair.metrics.sampler import seed_for, stream
from recbole_fair.nn.descent import Losses, Step
from recbole_fair.nn.layers import seeded_with
from recbole_fair.postprocessing.weight_search import get_selected_weight
from recbole_fair.scoring.model import Scoring
from recbole_fair.scoring.snapshot import Snapshot
from recbole_fair.scoring.tasks import TASKS
from recbole_fair.scoring.validation import Validation, get_tested_metric


class Recommender(Scoring):
    """A method adds its networks in `build`, changes vectors in `transform`, adds terms in
    `fair_losses`, and replaces `schedule` if it trains in another way."""

    input_type = InputType.POINTWISE
    Options: ClassVar[type[Options]] = Options
    tasks: ClassVar[tuple[str, ...]] = tuple(TASKS)
    # Whether `fair_weight=auto` hides some known users' groups from the method, to check that it
    # generalises.
    holds_out_users: bool = True
    # Whether each user in a batch has the same weight in the task loss, whatever `balance_users`.
    balances_users: bool = False
    # Whether the method needs a score that is a function of a user vector and an item vector.
    needs_vectors: bool = False
    # Whether the method trains `backbone`. If so, the plain base model is a separate copy.
    changes_backbone: ClassVar[bool] = True
    # After a warm start, the base model trains at this share of its learning rate.
    warm_rate_share: ClassVar[float] = 1 / 3
    # For a fix that is fitted instead of trained. It is called with the validation split after all
    # stages, and returns the record of how the strength was chosen, or None.
    fit: Callable[[FairDataset | None], dict[str, Any] | None] | None = None

    def __init__(self, config: FairConfig, dataset: FairDataset) -> None:
        if getattr(dataset, "phase", None) != "train":
            raise InputError(
                "Build the model from the training split (train_data.dataset). "
                "The whole data set would show it the test rows."
            )
        _check_learner(config.external_config_dict, config.settings)
        super().__init__(config, dataset)
        # The stage being trained; None before and after training.
        self.stage: str | None = None
        self.held_out = np.zeros(self.n_users, dtype=bool)
        self.plain_backbone: Backbone | None = None
        self.dial: _AutoWeight | None = None
        # Rows for history.csv from `fit`, if that trains by epochs.
        self.fit_history: list[dict[str, Any]] = []
        self._assemble()

    def _assemble(self) -> None:
        settings = self.settings
        if is_weight_auto(settings):
            self.dial = _AutoWeight()
            self._hold_out_users()
        with self.seeded("weights"):
            self.task, self.backbone = TASKS[settings.task](self.dataset), self._new_backbone()
            if self.is_method:
                self.backbone.check_requirements(self.requirements)
            self.build()
        if self.is_method and self.changes_backbone and settings.keep_base_model:
            with self.seeded("weights"):
                self.plain_backbone = self._new_backbone()

    @property
    def requirements(self) -> Requirements:
        use = "works on the tables of user and item vectors" if self.needs_vectors else None
        return Requirements(self.settings.model, self.changes_backbone, self.transforms_users, use)

    @property
    def transforms_users(self) -> bool:  # type: ignore[override]
        return type(self).transform is not Scoring.transform

    def seeded(self, purpose: str) -> AbstractContextManager[None]:
        return seeded_with(seed_for(self.settings.seed, purpose), self.device)

    def _new_backbone(self) -> Backbone:
        return BASE_MODELS[self.settings.base_model].load()(self.config, self.dataset)

    def _hold_out_users(self) -> None:
        if not self.holds_out_users:
            return
        codes = np.stack([groups.codes[1:] for groups in self.dataset.known_attributes.values()])
        # Held-out users stand in for those of unknown group, so their share is no larger than that.
        # If all groups are known, nobody is held out.
        share = min(self.settings.held_out_share, float((codes < 0).mean()))
        drawn = stream(self.settings.seed, "held out").random(self.n_users - 1) < share
        self.held_out[1:] = drawn & (codes >= 0).any(0)
        held_out = torch.from_numpy(self.held_out).to(self.device)
        self.groups = {name: true.masked_fill(held_out, -1) for name, true in self.groups.items()}

    @classmethod
    def check(cls, settings: Mapping[str, Any]) -> None:
        """Refuses bad options before any data is read."""
        if settings["task"] not in cls.tasks:
            raise InputError(
                f"{settings['model']} does not support the {settings['task']} task. "
                f"Use --task={' or --task='.join(cls.tasks)}."
            )
        if settings["model"] != settings["base_model"]:
            _check_strength(settings)
            if (
                cls.changes_backbone
                and settings["pretrained_run"]
                and not settings["keep_base_model"]
            ):
                raise InputError("pretrained_run would do nothing. Set --keep_base_model=true.")

    def build(self) -> None:
        """Creates the method's own networks."""

    @property
    def is_method(self) -> bool:
        return self.settings.model != self.settings.base_model

    def plain(self) -> Recommender | None:
        """The base model as `--model=<base_model>` would train it, if this is a method's run."""
        backbone = self.plain_backbone if self.changes_backbone else self.backbone
        return _Plain(self, backbone) if self.is_method and backbone is not None else None

    @property
    def fair_weight(self) -> float:
        """Under `fair_weight=auto`, the weight that is being tried or was chosen."""
        return self.settings["fair_weight"] if self.dial is None else self.dial.weight

    @property
    def aimed_items(self) -> tuple[str, ...]:
        """The item attributes whose exposure targets the method aims to meet."""
        return ()

    @property
    def aim(self) -> MetricKey | None:
        """The figure that shows whether the method worked for groups of users."""
        key = MetricKey.parse(
            get_tested_metric(self.settings), [name.lower() for name in self.groups]
        )[0]
        # These figures are Delta-DP under another name, or have no verdict of their own.
        if key.name == "nonparity_unfairness" or (key.name, self.settings.task) == (
            "delta_eo",
            "rating",
        ):
            return replace(key, name="delta_dp")
        return (
            MetricKey("selection_rate", key.attribute, gap=True)
            if key.name == "selection_ratio"
            else key
        )

    def set_weight(self, weight: float) -> None:
        """Sets the weight being tried. Without `fair_weight=auto` it does nothing."""
        if self.dial is not None:
            self.dial.weight = weight

    def choose(self, strength: Mapping[str, Any]) -> float:
        """Takes the weight that a search has chosen."""
        self.set_weight(get_selected_weight(strength))
        return self.fair_weight

    @property
    def is_off(self) -> bool:
        return self.dial is not None and self.fair_weight == 0

    def served(self) -> Recommender:
        return (self.plain() or self) if self.is_off else self

    def unfairness(self) -> tuple[float, float, float] | None:
        """Override this to give `fair_weight=auto` another figure to lower: its value, and its mean
        and s.d. under chance.

        With None, the default, `valid_fair_metric` is used.
        """
        return None

    def measure_diagnostics(self) -> dict[str, float]:
        """Return figures on the trained method's own parts, for `diagnostics` in result.json."""
        return {}

    def describe_method(self, diagnostics: Mapping[str, float]) -> list[str]:
        """Return the report's sentences on `diagnostics`, and on departures from the paper."""
        return []

    @property
    def targeted_figures(self) -> tuple[str, ...]:
        """The names of the figures that the method lowers besides its `aim`."""
        return ()

    def schedule(self) -> list[Stage]:
        if self.is_method:
            return [self.create_main_stage([self.main_step()])]
        return [self.base_stage(PRETRAINING)]

    def create_main_stage(self, steps: Sequence[Step]) -> Stage:
        """Return the stage in which a plugin method runs `steps`.

        A fixed `fair_weight` gets the same training as each weight under `fair_weight=auto`. The
        last epoch is kept, since the most accurate one is that with the least mitigation.
        """
        if not self.warm_starts:
            return Stage("train", steps, self.settings.epochs)
        settings, batch_count = self.settings, count_batches(len(self.dataset), self.settings)
        epochs = settings.get("fair_epochs") or count_fine_tuning_epochs(
            settings.epochs, batch_count
        )
        return Stage("train", steps, epochs, selection="last", ladder=SearchSchedule(epochs=epochs))

    def base_stage(self, name: str) -> Stage:
        """Trains the plain base model, or loads it."""
        plain = self.plain()
        base = self if plain is None else plain
        if self.settings.pretrained_run:
            folder = Path(self.settings.pretrained_run)
            load = partial(load_base_model, base.backbone, folder, self.dataset)
            return Stage(name, [], 0, begin=load)
        if own := base.backbone.own_training():
            stage = Stage(name, [], own.epochs, own=own)
        elif list(base.backbone.parameters()):
            stage = Stage(name, [base.main_step()], self.settings.epochs)
        else:
            return Stage(name, [], 0)
        return stage if plain is None else replace(stage, selection="accuracy", trains_base=True)

    @property
    def warm_starts(self) -> bool:
        """Whether `backbone` starts from the trained base model."""
        has_base_copy = self.is_method and self.changes_backbone and self.settings.keep_base_model
        return self.settings.get("warm_start", has_base_copy)

    @property
    def keeps_base_scores(self) -> bool:
        """Whether the method trains to match the base model's scores instead of the labels. More
        training on the labels would overfit, and lose accuracy even without a penalty."""
        return self.is_method and self.warm_starts and self.settings.get("keep_base_scores", False)

    @property
    def is_distilling(self) -> bool:
        """False under RecBole's own trainer, which sets no stage and trains no base model first."""
        return self.stage not in (None, BASE_STAGE) and self.keeps_base_scores

    def train(self, mode: bool = True) -> Recommender:
        """Turns dropout off while distilling, or even an exact copy of the base model would have a
        loss."""
        super().train(mode)
        if mode and self.is_distilling:
            _set_as_served(self.encoder)
        return self

    @property
    def starts_as_base(self) -> bool:
        """Whether the method gives the base model's scores before its last stage begins."""
        return self.warm_starts

    @cached_property
    def base_snapshot(self) -> Snapshot:
        """The plain base model's scores and vectors. Read it only after that model is trained."""
        return Snapshot(self.plain() or self)

    def validation_on(self, split: FairDataset | None = None) -> Validation:
        """For the trained base model. On the usual split it is shared, to compute nothing twice."""
        if split is None or split is self.dataset.splits["valid"]:
            return self._usual_validation
        return Validation(self.plain() or self, split)

    @cached_property
    def _usual_validation(self) -> Validation:
        return Validation(self.plain() or self)

    def start_from_base(self) -> None:
        if self.warm_starts and self.plain_backbone is not None:
            # A method may have replaced a part, such as the scorer.
            shapes = {name: tensor.shape for name, tensor in self.backbone.state_dict().items()}
            trained = self.plain_backbone.state_dict().items()
            fitting = {name: t for name, t in trained if shapes.get(name, t.shape) == t.shape}
            self.backbone.load_state_dict(fitting, strict=False)

    def main_step(self, *networks: torch.nn.Module) -> Step:
        """Minimises `losses` over the base model and these networks of the method's own.

        Learning rates that suit embedding tables would wreck an MLP, so the networks' rate is
        capped.
        """
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        trained = [p for p in self.backbone.parameters() if p.requires_grad]
        added = [p for network in networks for p in network.parameters() if p.requires_grad]
        capped = dict.fromkeys(added, min(rate, self.settings.max_network_learning_rate))
        if self.warm_starts:
            decay *= not self.keeps_base_scores
            rate *= self.warm_rate_share
            if self.settings.learner in ("adam", "adamw"):
                rate = min(rate, self.backbone.fastest_warm_rate)
        return Step("main", [*trained, *added], self.losses, rate, decay, capped)

    def losses(self, rows: Rows) -> Losses:
        if self.is_distilling:
            return self._losses_beside_base(rows)
        encoded = self.encode(rows)
        raw = encoded.scored(self.scorer)
        own = self.encoder.own_losses(encoded, raw, rows)
        losses = self.task.row_losses(raw, rows) if own is None else own
        terms = {"task": self.task_loss(losses, rows)}
        return terms | self.regularisers(rows, encoded) | self.fair_losses(rows, encoded, raw)

    def _losses_beside_base(self, rows: Rows) -> Losses:
        base = self.base_snapshot.of_batch(rows)
        encoded = replace(self.encode(rows), base_raw=base)
        raw = encoded.scored(self.scorer)
        return {"task": self.task.change(raw, base)} | self.fair_losses(rows, encoded, raw)

    def task_loss(self, row_losses: Tensor, rows: Rows) -> Tensor:
        """Return the weighted mean of `row_losses`, which has one value for each row of `rows`
        that is not a sampled negative."""
        weights = self.compute_sample_weights(rows[: len(row_losses)])
        if weights is not None:
            if weights.shape != row_losses.shape:
                raise InputError(
                    f"compute_sample_weights returned the shape {tuple(weights.shape)} for "
                    f"{len(row_losses)} rows. Return one weight for each row."
                )
            weights = weights.to(row_losses)
        return self.task.mean(row_losses, rows, weights, self.balances_users)

    def compute_sample_weights(self, rows: Rows) -> Tensor | None:
        """Return the weight of each of `rows` in the task loss, shaped (rows,), or None for equal
        weights. `rows` has no sampled negatives, and only the ratios of the weights matter."""
        return None

    def regularisers(self, rows: Rows, encoded: Encoded) -> Losses:
        terms = self.encoder.penalties(rows)
        if weight := self.settings.vector_decay:
            users = encoded.users.square().sum(1).index_select(0, encoded.user_index)
            items = encoded.items.square().sum(1).index_select(0, encoded.item_index)
            terms["vector_l2"] = weight * (users + items).mean()
        return terms

    def fair_losses(self, rows: Rows, encoded: Encoded, raw: Tensor) -> Losses:
        return {}

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        rows = self.task.training_rows(self.dataset.rows(interaction).to(self.device))
        return torch.stack(list(self.losses(rows).values())).sum()

    def predict(self, interaction: Interaction) -> Tensor:
        raw = Snapshot(self).raw(self.dataset.rows(interaction))
        return self.task.output(raw).float()

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        """Not clamped to the rating scale, which would tie the best items."""
        times = interaction.interaction.get(self.dataset.time_field)
        return self.task.link(Snapshot(self).every_item(interaction[self.USER_ID], times)).flatten()


class _Plain(Recommender):
    """A method's base model, with nothing added. It shares the method's weights."""

    is_method = False
    warm_starts = False

    def __init__(self, method: Recommender, backbone: Backbone) -> None:
        super().__init__(method.config, method.dataset)
        self.task, self.backbone, self.training = method.task, backbone, backbone.training

    def _assemble(self) -> None:
        """Builds nothing: the task and the backbone are the method's."""


class _AutoWeight(torch.nn.Module):
    """The number that stands for `fair_weight: auto`. It is saved with the weights."""

    weight = 1.0

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.weight, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.weight = float(state)


def _check_learner(stated: Mapping[str, Any], settings: Settings) -> None:
    """Refuses sgd and adagrad at the default learning rate, which is tuned for Adam."""
    has_rate = "learning_rate" in stated or settings.pretrained_run
    if settings.learner in ("sgd", "adagrad") and "learner" in stated and not has_rate:
        raise InputError(
            f"The default learning_rate, {settings.learning_rate}, is Adam's, and learner="
            f"{settings.learner} would learn little at it. Give a larger --learning_rate."
        )


def _check_strength(settings: Mapping[str, Any]) -> None:
    searches = is_weight_auto(settings)
    if settings["max_accuracy_loss"] is not None and not searches:
        remedy = "Use --fair_weight=auto" if "fair_weight" in settings else "Use another method"
        raise InputError(
            f"max_accuracy_loss chooses {settings['model']}'s fair_weight, which is not free here. "
            f"{remedy}, or leave max_accuracy_loss out."
        )
    if searches and settings.get("warm_start") is False:
        raise InputError("fair_weight=auto needs warm_start=true. Set that, or give a number.")
    if searches and not settings["valid_fair_metric"]:
        raise InputError("fair_weight=auto needs a valid_fair_metric. Name one, or give a number.")
    if (searches or settings.get("warm_start")) and not settings["keep_base_model"]:
        raise InputError(
            "fair_weight=auto and warm_start=true start from the base model. "
            "Set --keep_base_model=true."
        )


def _set_as_served(module: torch.nn.Module) -> None:
    """Eval mode, except for recurrent layers: cuDNN computes their gradients only in train mode."""
    for layer in module.eval().modules():
        if isinstance(layer, torch.nn.RNNBase):
            layer.train()
