"""The options that say how every model is trained, and how its epoch is chosen."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    with_config,
)

from recbole_fair.config.schema import CLOSED, AnyCase, Fraction, Options, Role, Share, Values, key

PRETRAINING, METHOD = Role.PRETRAINING, Role.METHOD
EVERY_STAGE = PRETRAINING | METHOD

FairWeight = NonNegativeFloat | AnyCase[Literal["auto"]]
Balance = AnyCase[Literal["users", "items", "both"]]
Learner = AnyCase[Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"]]


@with_config(CLOSED)
class NegativeSampling(TypedDict):
    distribution: AnyCase[Literal["uniform", "popularity", "none"] | None]
    sample_num: NotRequired[Annotated[int, Field(ge=1, le=100)] | AnyCase[Literal["none"]]]
    alpha: NotRequired[float | AnyCase[Literal["none"]]]
    dynamic: NotRequired[bool]
    candidate_num: NotRequired[Annotated[int, Field(ge=0, le=100)]]


@with_config(CLOSED)
class GradientClipping(TypedDict):
    max_norm: PositiveFloat
    norm_type: NotRequired[PositiveFloat]


class TrainingOptions(Options):
    epochs: PositiveInt = key("Passes over the training rows.", PRETRAINING)
    train_batch_size: Annotated[int, Field(ge=2)] | Literal["auto"] = key(
        "Rows in a batch. auto is the number of training rows divided by batches_per_epoch.",
        PRETRAINING,
    )
    batches_per_epoch: PositiveInt = key(
        "With train_batch_size=auto: the number of batches in an epoch.", PRETRAINING
    )
    min_batch_size: Annotated[int, Field(ge=2)] = key(
        "With train_batch_size=auto: the smallest batch, unless that leaves under 8 batches an "
        "epoch.",
        PRETRAINING,
    )
    shuffle: bool = key("Shuffles the rows in each epoch.", EVERY_STAGE)
    learner: Learner = key(
        "The base model's optimiser: adamw, adam, sgd, adagrad or rmsprop.", EVERY_STAGE
    )
    network_learner: Learner = key(
        "The optimiser for a method's own networks, in steps that do not train the base model.",
        METHOD,
    )
    learning_rate: PositiveFloat = key("The base model's learning rate.", PRETRAINING)
    max_network_learning_rate: PositiveFloat = key(
        "The highest learning rate for a method's networks that are trained with the base model.",
        METHOD,
    )
    learning_rate_schedule: AnyCase[Literal["constant", "linear"]] = key(
        "linear lowers the learning rate to 0 over each training stage; constant keeps it.",
        EVERY_STAGE,
    )
    weight_decay: NonNegativeFloat = key(
        "Weight decay: decoupled under adamw. Under any other learner it is an L2 penalty, and 0 "
        "by default.",
        PRETRAINING,
    )
    vector_decay: NonNegativeFloat = key(
        "The weight of an L2 penalty on the user and item vectors of each training row.",
        PRETRAINING,
    )
    balance_users: bool = key(
        "Each user in a batch has the same weight in the loss, however many rows they have.",
        EVERY_STAGE,
    )
    centre_ratings: bool = key(
        "The model predicts each rating's difference from the mean rating.", PRETRAINING
    )
    clip_grad_norm: GradientClipping | None = key(
        "Gradient clipping, such as {max_norm: 5}.", EVERY_STAGE
    )
    train_neg_sample_args: NegativeSampling | None = key(
        "How the ranking task samples negative (unseen) items, as in RecBole.", PRETRAINING
    )
    repeatable: bool = key("Lists may hold items that the user has seen.", EVERY_STAGE)
    reproducibility: bool = key(
        "As in RecBole: cuDNN uses deterministic kernels, not the fastest.", Role.CIRCUMSTANCE
    )

    pretrained_run: str | None = key(
        "An earlier run's directory or a RecBole checkpoint, whose base model is loaded instead of "
        "trained.",
        METHOD,
    )
    keep_base_model: bool = key(
        "Also keeps the base model in a method's run, for the before-and-after comparison.",
        METHOD,
    )
    max_accuracy_loss: Share | None = key(
        "The accuracy budget of fair_weight=auto: the share of the base model's valid_metric that "
        "may be lost, such as 0.02. By default, half of the base model's lead over the baseline "
        "(popularity, or user and item means), and at least 1%.",
        METHOD,
    )
    max_group_loss: Fraction = key(
        "With fair_weight=auto: the share of its accuracy that any one group may lose.", METHOD
    )
    held_out_share: Annotated[float, Field(ge=0, le=0.5)] = key(
        "With fair_weight=auto: the largest share of known users to keep out of the penalty, to "
        "check that it works for other users too.",
        METHOD,
    )

    eval_step: PositiveInt = key("Epochs between validations.", EVERY_STAGE)
    stopping_step: NonNegativeInt = key(
        "Early stopping: training ends after more than this many validations with no gain.",
        EVERY_STAGE,
    )
    valid_metric: AnyCase[str] = key(
        "The accuracy metric, on validation data, that chooses the best epoch.", EVERY_STAGE
    )
    valid_metric_bigger: bool | None = key(
        "Whether a higher valid_metric is better. By default, as the metric declares.", EVERY_STAGE
    )
    valid_fair_metric: AnyCase[str | None] = key(
        "The fairness metric, on validation data, that chooses fair_weight and helps to choose "
        "the best epoch.",
        METHOD,
    )
    valid_fair_weight: NonNegativeFloat = key(
        "When epochs are compared, valid_metric is penalised by this times valid_fair_metric.",
        METHOD,
    )

    @classmethod
    def from_format(cls, stored: Values, version: int) -> Values:
        # In format 1, only the methods with a pretrained_run option kept their base model.
        then = {
            "keep_base_model": "pretrained_run" in stored,
            "network_learner": stored.get("learner", "adamw"),
        }
        return (then if version == 1 else {}) | super().from_format(stored, version)


class WeightOptions(Options):
    fair_weight: FairWeight = key(
        "The weight of fairness against accuracy. auto chooses it on validation data."
    )


def is_weight_auto(settings: Mapping[str, Any]) -> bool:
    """Whether fair_weight is auto. A plugin's `Options` may not declare the option, so it is read
    here."""
    weight = settings.get("fair_weight")
    return isinstance(weight, str) and WeightOptions.read(settings).fair_weight == "auto"
