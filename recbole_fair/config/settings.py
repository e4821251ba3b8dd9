"""Every option of one run, typed."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveInt

from recbole_fair.config.data_keys import DataOptions
from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.config.schema import AnyCase, AnyNumberOf, OneOrMore, Role, Values, key
from recbole_fair.config.training_keys import TrainingOptions

CIRCUMSTANCE = Role.CIRCUMSTANCE


class Settings(DataOptions, TrainingOptions, MeasuringOptions, Mapping[str, Any]):
    """The options that every run has are attributes. Read as a mapping, `Settings` also holds
    those of the base model and the method, which their own `Options` classes read."""

    model_config = ConfigDict(extra="allow")

    model: str = key("A fairness method, or a base model on its own.", Role.METHOD)
    base_model: str = key(
        "The recommender that the fairness method is applied to.", Role.PRETRAINING
    )
    metrics: OneOrMore[str] = key(
        "Metrics of this package or of RecBole. `usual` stands for all that suit the task.",
        Role.MEASUREMENT,
    )
    watched_metrics: AnyNumberOf[AnyCase[str]] = key(
        "Extra metrics to measure at each validation, for history.csv.", Role.MEASUREMENT
    )

    use_gpu: bool = key("Uses a CUDA GPU if one is available.", CIRCUMSTANCE)
    gpu_id: Annotated[str, Field(pattern=r"^[0-9]*$")] = key(
        "Which GPU to use, counted among those that CUDA_VISIBLE_DEVICES shows.", CIRCUMSTANCE
    )
    show_progress: bool = key("Shows progress bars.", CIRCUMSTANCE)
    state: AnyCase[Literal["debug", "info", "warning", "error", "critical"]] = key(
        "The log level.", CIRCUMSTANCE
    )
    log_wandb: bool = key(
        "Logs training and test metrics to Weights & Biases, in run, sweep, compare and RecBole's "
        "scripts.",
        CIRCUMSTANCE,
    )
    wandb_project: str = key("The Weights & Biases project for log_wandb.", CIRCUMSTANCE)
    checkpoint_dir: str = key("The parent of new run directories.", CIRCUMSTANCE)
    output_dir: str | None = key(
        "The run's directory. By default, a new one under checkpoint_dir.", CIRCUMSTANCE
    )
    resume: bool = key("Continues the run in output_dir.", CIRCUMSTANCE)
    checkpoint_seconds: NonNegativeFloat = key(
        "Within a stage, a checkpoint is written after an epoch only if the last is this old.",
        CIRCUMSTANCE,
    )
    data_unchanged: bool = key(
        "States that the data is what a RecBole checkpoint was trained on, where the checkpoint "
        "cannot confirm its split.",
        CIRCUMSTANCE,
    )
    eval_batch_size: PositiveInt = key("Rows scored at once during evaluation.", CIRCUMSTANCE)
    metric_decimal_place: Annotated[int, Field(ge=0, le=15)] = key(
        "Decimal places in printed tables.", CIRCUMSTANCE
    )
    max_ranked_pairs: PositiveInt | None = key(
        "A full ranking of more user-item pairs than this is refused. A pair counts 100 times if "
        "its score is not a dot product.",
        CIRCUMSTANCE,
    )

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name] if name in self.__dict__ else (self.model_extra or {})[name]

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        yield from self.__dict__
        yield from self.model_extra or {}

    def __len__(self) -> int:
        return len(self.__dict__) + len(self.model_extra or {})

    def __or__(self, changes: Mapping[str, Any]) -> Values:
        return {**self, **changes}


# Runs that agree on these can share one prepared data set.
DATA_KEYS = sorted(Settings.list_options(Role.DATA | Role.GROUPS | Role.LOADING))
