"""FairMI (Zhao et al. 2023): trains fair vectors z that keep their mutual information with the base
model's vectors x, and minimise it with sensitive vectors s, which are learnt from the attribute."""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from recbole_fair.backbones.base import Backbone, Encoded
from recbole_fair.config.schema import Width, key
from recbole_fair.config.training_keys import WeightOptions
from recbole_fair.data.rows import Rows
from recbole_fair.methods.schedule import SearchSchedule, Stage
from recbole_fair.methods.two_stage import TwoStage
from recbole_fair.methods.warm_start import KEEP_BASE_SCORES, WARM_UP_STEPS
from recbole_fair.nn.club import LearntClub, standardised
from recbole_fair.nn.descent import Losses, Step
from recbole_fair.nn.discriminators import Discriminators
from recbole_fair.nn.graph import smoothed
from recbole_fair.nn.layers import evaluating

_SENSITIVE_LAYERS = 2
_CONTRASTED = 512


class FairMIOptions(WeightOptions):
    warm_start: bool = key(
        "Initialises the fair model from the trained base model.", format_1=False
    )
    keep_base_scores: bool = key(KEEP_BASE_SCORES, format_3=False)
    contrast_weight: NonNegativeFloat = key(
        "The weight of the InfoNCE term, which keeps the fair vectors informative of the base "
        "model's. After a warm start, at most fair_weight."
    )
    sensitive_share: NonNegativeFloat = key(
        "In the InfoNCE term, the fair vector plus this times the sensitive vector is contrasted."
    )
    temperature: PositiveFloat = key("InfoNCE's temperature.")
    sensitive_steps: PositiveInt = key(
        "Training steps of the LightGCN that learns the sensitive vectors from the attribute."
    )
    sensitive_learning_rate: PositiveFloat = key("The learning rate for the sensitive vectors.")
    club_features: Width = key(
        "The hidden width of CLUB's network, which predicts the sensitive vector from the fair "
        "one.",
        format_2=32,
    )
    club_steps: NonNegativeInt = key(
        "Training steps of CLUB's network after each batch.", format_2=0
    )
    club_learning_rate: PositiveFloat = key("The learning rate of CLUB's network.")
    fair_epochs: PositiveInt = key(
        "Epochs of training the fair model. With fair_weight=auto, each weight gets a quarter, "
        "and at most 3."
    )


class FairMI(TwoStage):
    """Each table has the users' rows first, then the items'."""

    Options = FairMIOptions
    # Hiding an attribute moves the vectors much further than closing a gap does.
    warm_rate_share = 1
    # For each node: the base model's vector x, the sensitive vector s, and the predicted group.
    original: Tensor
    sensitive: Tensor
    buckets: Tensor

    def build(self) -> None:
        self.options = FairMIOptions.read(self.settings)
        width, n_nodes = self.backbone.width, self.n_users + self.n_items
        self.fresh: Backbone = type(self.backbone)(self.config, self.dataset)
        self.graph = self.dataset.graph(torch.ones(len(self.dataset)))
        self.nodes = nn.Parameter(0.01 * torch.randn(n_nodes, width))
        self.classifier = Discriminators([width], self.n_groups)
        self.club = LearntClub(width, self.options.club_features)
        self.register_buffer("original", torch.zeros(n_nodes, width))
        self.register_buffer("sensitive", torch.zeros(n_nodes, width))
        self.register_buffer("buckets", torch.zeros(n_nodes, dtype=torch.long))

    @property
    def encoder(self) -> Backbone:
        return self.fresh

    def later_stages(self) -> list[Stage]:
        learn_attribute = Step(
            "sensitive",
            [self.nodes, *self.classifier.parameters()],
            lambda _: {"attribute": self.classifier(self._sensitive()[0], self.groups)},
            self.options.sensitive_learning_rate,
        )
        main = replace(self.main_step(), parameters=list(self.fresh.parameters()))
        learn_club = Step(
            "club",
            list(self.club.parameters()),
            lambda _: {"club_misfit": self.club.misfit(*self._last_batch)},
            self.options.club_learning_rate,
            repeats=self.options.club_steps,
            decays=False,
        )
        steps = self.options.sensitive_steps, 1
        return [
            Stage("sensitive", [learn_attribute], 1, sampled=steps, selection="last"),
            Stage(
                "fair",
                [main, learn_club],
                self.options.fair_epochs,
                begin=self._freeze,
                warm_up=WARM_UP_STEPS if self.warm_starts else 0,
                ladder=SearchSchedule(first=0.03, max_weights=6),
            ),
        ]

    def fair_losses(self, rows: Rows, encoded: Encoded, raw: Tensor) -> Losses:
        # A base model may give more items than the rows hold.
        item_ids, inverse = rows.distinct_items
        places = torch.empty_like(item_ids).scatter_(0, inverse, encoded.item_index)
        items = encoded.items.index_select(0, places)
        contrast = self._contrast(encoded.users, encoded.owners)
        contrast = contrast + self._contrast(items, item_ids + self.n_users)
        sensitive = standardised(self.sensitive[encoded.owners])
        self._last_batch = encoded.users.detach(), sensitive
        # Divided by the width, so that the same weight suits any width.
        bound = self.club(encoded.users, sensitive) / self.fresh.width
        weight = self.options.contrast_weight
        if self.warm_starts:
            # The contrastive term only counterbalances the CLUB bound. Alone it would cost
            # accuracy.
            weight = min(weight, self.fair_weight)
        return {
            "contrast": weight * contrast,
            "club": self.fair_weight * bound.relu(),
        }

    def _contrast(self, vectors: Tensor, nodes: Tensor) -> Tensor:
        """InfoNCE between x and z + share s, with negatives from the same bucket."""
        chosen = torch.randperm(len(nodes), device=self.device)[:_CONTRASTED]
        nodes = nodes[chosen]
        mixed = (
            vectors.index_select(0, chosen) + self.options.sensitive_share * self.sensitive[nodes]
        )
        cosines = functional.normalize(mixed) @ functional.normalize(self.original[nodes]).T
        apart = self.buckets[nodes][:, None] != self.buckets[nodes]
        logits = (cosines / self.options.temperature).masked_fill(apart, -torch.inf)
        return functional.cross_entropy(logits, torch.arange(len(nodes), device=self.device))

    def _sensitive(self) -> tuple[Tensor, Tensor]:
        users, items = self.nodes.split([self.n_users, self.n_items])
        return smoothed(self.graph, users, items, _SENSITIVE_LAYERS)

    def _freeze(self) -> None:
        if self.warm_starts:
            self.fresh.load_state_dict(self.backbone.state_dict())
        with evaluating(self.backbone):
            self.original.copy_(torch.cat(self.backbone.tables()))
        self.sensitive.copy_(torch.cat(self._sensitive()))
        guesses = torch.stack([net(self.sensitive).argmax(1) for net in self.classifier.networks])
        self.buckets.copy_(guesses.unique(dim=1, return_inverse=True)[1])
