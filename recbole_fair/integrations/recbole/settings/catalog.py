"""The installed RecBole's models and their options, from its files: importing it takes seconds."""

import re
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Literal

from recbole_fair.config import built_in
from recbole_fair.config.properties import read_layers, read_properties, read_recbole_defaults
from recbole_fair.config.schema import Values
from recbole_fair.errors import InputError
from recbole_fair.files import PROPERTIES, recbole_folder

Kind = Literal["general", "sequential", "context", "knowledge"]
_PACKAGES: dict[Kind, str] = {
    "general": "general_recommender",
    "sequential": "sequential_recommender",
    "context": "context_aware_recommender",
    "knowledge": "knowledge_aware_recommender",
}
# DMF, DIN and LightGCN are our own base models' names, so RecBole's get this in front.
PREFIX = "RecBole"
_TRAINING_KEYS = ("epochs", "train_batch_size", "learner", "learning_rate", "weight_decay")
# RecBole's data options that only its own models have a use for.
FEATURE_KEYS = (
    "numerical_features",
    "unused_col",
    "additional_feat_suffix",
    "alias_of_user_id",
    "alias_of_item_id",
    "alias_of_entity_id",
    "alias_of_relation_id",
    "preload_weight",
    "normalize_field",
    "normalize_all",
    "discretization",
    "HEAD_ENTITY_ID_FIELD",
    "TAIL_ENTITY_ID_FIELD",
    "RELATION_ID_FIELD",
    "ENTITY_ID_FIELD",
    "kg_reverse_r",
    "entity_kg_num_interval",
    "relation_kg_num_interval",
)


@dataclass(frozen=True)
class Stages:
    """RecBole trains such a model one stage a run, each from the file of the stage before."""

    key: str
    file_key: str
    names: tuple[str, ...]
    # Whether a stage before the last learns the task itself, and so can be validated and used.
    each_is_usable: bool = False

    def before(self, name: str) -> tuple[str, ...]:
        if name not in self.names:
            raise InputError(f"{self.key} is one of {', '.join(self.names)}, not {name!r}.")
        return self.names[: self.names.index(name)]

    def only_pretrains(self, name: str) -> bool:
        return name in self.names[:-1] and not self.each_is_usable


STAGES = {
    "S3Rec": Stages("train_stage", "pre_model_path", ("pretrain", "finetune")),
    "RaCT": Stages(
        "train_stage", "pre_model_path", ("actor_pretrain", "critic_pretrain", "finetune")
    ),
    "KD_DAGFM": Stages(
        "phase", "warm_up", ("teacher_training", "distillation", "finetuning"), each_is_usable=True
    ),
}


# The options that RecBole's Config sets by itself.
DERIVED_OPTIONS = {
    *("device", "model", "dataset", "MODEL_TYPE", "MODEL_INPUT_TYPE", "eval_type", "single_spec"),
    *("local_rank", "valid_neg_sample_args", "test_neg_sample_args"),
}
# What RecBole 1.2.1 added. That release requires a Ray that has no build for our Python.
BACKPORTED_OPTIONS: dict[str, Values] = {
    "ItemKNN": {"knn_method": "item"},
    "SimpleX": {"dropout_prob": 0.1},
}
_LATER_MODELS = ("AsymKNN", "GRU4RecCPR", "SASRecCPR")


@dataclass(frozen=True)
class RecBoleModelSpec:
    # As RecBole spells it.
    name: str
    kind: Kind

    @property
    def reads_graph(self) -> bool:
        return self.kind == "knowledge" or self.name in ("GRU4RecKG", "KSR")

    def load(self) -> Any:
        module = f"recbole.model.{_PACKAGES[self.kind]}.{self.name.lower()}"
        return getattr(import_module(module), self.name)

    @cached_property
    def layers(self) -> list[Values]:
        general = read_recbole_defaults()
        source = recbole_folder() / "model" / _PACKAGES[self.kind] / f"{self.name.lower()}.py"
        # Some options are read by the code and have no default anywhere.
        read = re.findall(r"""config\[["']([a-z][\w-]*)["']\]""", source.read_text("utf-8"))
        excluded = {*general, *DERIVED_OPTIONS} - {"require_pow"}
        own = read_properties(recbole_folder() / "properties" / "model" / f"{self.name}.yaml")
        if stages := STAGES.get(self.name):
            own = own | {stages.key: stages.names[-1]}
        common, *of_kind = build_default_layers(self.kind)
        common |= {name: general.get(name) for name in read if name not in excluded}
        return [common, BACKPORTED_OPTIONS.get(self.name, {}) | own, *of_kind]


def build_default_layers(kind: Kind) -> list[Values]:
    """Return RecBole's defaults for any model of this `kind`, and then ours."""
    names = [*_TRAINING_KEYS, *FEATURE_KEYS, "enable_amp", "enable_scaler"]
    if kind == "sequential":
        names += ["MAX_ITEM_LIST_LENGTH", "transform", "mask_ratio", "ft_ratio", "eta", "beta"]
    common = {name: read_recbole_defaults().get(name) for name in names}
    return [common, *read_layers(PROPERTIES / "stock" / f"{kind}.yaml")]


def get_registered_name(recbole_name: str) -> str:
    """Return the value of `base_model` that selects RecBole's model `recbole_name`."""
    return PREFIX + recbole_name if recbole_name in built_in.BASE_MODELS else recbole_name


def describe_later_model(name: object) -> str | None:
    """Return an error message if `name` is a model of RecBole 1.2.1 that 1.2.0 lacks."""
    for model in _LATER_MODELS:
        if model.casefold() == str(name).casefold():
            return (
                f"{model} was added in RecBole 1.2.1. recbole_fair uses 1.2.0, because 1.2.1 "
                f"requires ray<=2.6.3. Copy {model.lower()}.py and {model}.yaml from 1.2.1, and "
                f'call register_base_model("{model}", {model}, "{model}.yaml").'
            )
    return None


def _find_installed_models() -> dict[str, RecBoleModelSpec]:
    directory = recbole_folder()
    spelt = {
        path.stem.lower(): path.stem for path in (directory / "properties" / "model").iterdir()
    }
    models = {}
    for kind, package in _PACKAGES.items():
        for source in sorted((directory / "model" / package).glob("[a-z]*.py")):
            name = spelt.get(source.stem, source.stem.capitalize())
            models[name] = RecBoleModelSpec(name, kind)
    return models


# RecBole's own models, by class name.
BUILT_IN_MODELS = _find_installed_models()
# The base models that are RecBole classes, by registered name. It includes users' subclasses.
RECBOLE_MODELS = {get_registered_name(name): spec for name, spec in BUILT_IN_MODELS.items()}
