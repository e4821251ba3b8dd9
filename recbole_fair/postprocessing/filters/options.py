"""The options that the filters share."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from recbole_fair.config.schema import Width, key
from recbole_fair.config.training_keys import WeightOptions
from recbole_fair.errors import InputError
from recbole_fair.postprocessing.filters.subsets import SubsetOptions


class FilterOptions(SubsetOptions, WeightOptions):
    graph_weight: NonNegativeFloat = key(
        "The weight of the penalty on users' neighbourhoods, relative to that on their own vectors."
    )
    kernel_ridge_weight: NonNegativeFloat = key(
        "The weight of the penalty on what kernel ridge regression can read from the vectors.",
        format_5=0,
    )
    filter_loss: Literal["distil", "task"] = key(
        "What keeps the filter accurate: distil copies the base model's scores; task fits the "
        "training rows again.",
        format_1="task",
    )
    guess_groups: bool = key(
        "The penalty uses a predicted group for every user, instead of the true groups of the "
        "known users.",
        format_1=False,
    )
    filter_rules: Annotated[int, Field(ge=1, le=2)] = key(
        "2 refines the predicted groups by kernel ridge regression. 1 leaves that out, and has the "
        "defaults with which stored runs of format 5 resume.",
        format_5=1,
    )
    filter_size: Width = key(
        "The width of the filtered user vector. With filter_loss=distil, the maximum width."
    )
    filter_variance: Annotated[float, Field(gt=0, le=1)] = key(
        "With filter_loss=distil: keeps enough dimensions for this share of the scores' variance "
        "between users."
    )
    filter_hidden_size: list[Width] = key("The widths of the filters' hidden layers.")
    filter_skip: bool = key(
        "Adds a linear skip connection beside each filter's MLP, initialised from the base model."
    )
    filter_mlp_users: NonNegativeInt = key(
        "With fewer users of known group than this, the user filter is linear, with no MLP."
    )
    whiten: bool = key("Whitens the filtered user vectors.")
    shared_filter: bool = key("Uses one filter network for both users and items.")
    filter_epochs: PositiveInt = key(
        "The most epochs of filter training. With fair_weight=auto, each weight gets up to a third."
    )
    filter_batches_per_epoch: PositiveInt = key("Steps in each epoch of filter training.")
    filter_batch_size: PositiveInt = key(
        "The filters' batch size: rows with filter_loss=task, and users with distil."
    )
    filter_users: PositiveInt = key(
        "With more users than this, each epoch uses a sample of this size."
    )
    filter_items: PositiveInt = key(
        "With filter_loss=distil and more items than this, each epoch uses a sample of this size."
    )
    filter_learning_rate: PositiveFloat = key("The filters' learning rate.")
    filter_weight_decay: NonNegativeFloat = key("The filters' weight decay.")
    filter_vector_decay: NonNegativeFloat = key(
        "With filter_loss=task: the weight of an L2 penalty on the filtered item vectors."
    )
    filter_anchor: NonNegativeFloat = key(
        "With filter_loss=task: the weight of a penalty on moving away from the base model's "
        "scores."
    )

    @property
    def distils(self) -> bool:
        return self.filter_loss == "distil"

    def check(self) -> None:
        if self.shared_filter and (self.whiten or self.filter_skip):
            raise InputError("shared_filter needs --whiten=false and --filter_skip=false.")
        if not self.distils:
            return
        if not (self.whiten and self.filter_skip):
            raise InputError("whiten=false and filter_skip=false need --filter_loss=task.")
        if self.filter_vector_decay or self.filter_anchor:
            raise InputError("filter_vector_decay and filter_anchor need --filter_loss=task.")
