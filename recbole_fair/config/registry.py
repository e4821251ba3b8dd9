"""The methods and base models that exist. Classes are named here and imported on first use."""

import re
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from recbole_fair.config import built_in
from recbole_fair.config.properties import list_option_names, read_layers
from recbole_fair.config.schema import Options, Values
from recbole_fair.errors import InputError, suggest
from recbole_fair.files import PROPERTIES
from recbole_fair.integrations.recbole.settings.catalog import (
    BUILT_IN_MODELS,
    RECBOLE_MODELS,
    RecBoleModelSpec,
    describe_later_model,
    get_registered_name,
)
from recbole_fair.integrations.recbole.settings.custom_models import (
    CustomModelSpec,
    describe_model_class,
    is_recbole_model_class,
)


@dataclass(frozen=True)
class ModelEntry:
    target: str | type
    properties: Path

    def load(self) -> Any:
        return resolve_name(self.target) if isinstance(self.target, str) else self.target

    def layers(self) -> list[Values]:
        return read_layers(self.properties)

    def keys(self) -> set[str]:
        return list_option_names(self.layers())


@dataclass(frozen=True)
class RecBoleEntry(ModelEntry):
    """A RecBole model, or a user's subclass of one. Its defaults come from `spec`, not a file."""

    spec: RecBoleModelSpec

    @classmethod
    def from_spec(cls, spec: RecBoleModelSpec) -> RecBoleEntry:
        return cls("recbole_fair.integrations.recbole.models.model:RecBoleBackbone", Path(), spec)

    @property
    def is_custom(self) -> bool:
        return isinstance(self.spec, CustomModelSpec)

    def layers(self) -> list[Values]:
        return self.spec.layers


# The base model that holds the vectors given to `debias`.
IMPORTED = "Imported"
METHODS: dict[str, ModelEntry] = {}
BASE_MODELS: dict[str, ModelEntry] = {}
# The metrics that plugins registered. The built-in ones are found in measure/declared/.
METRICS: dict[str, Any] = {}
_RECBOLE_MODULES = {name.lower() for name in BUILT_IN_MODELS}


def register_method(name: str, method: str | type, properties: str | Path) -> None:
    """Makes `model=name` work. `properties` is a YAML file with a default for each option."""
    METHODS[name] = _create_entry(method, properties)
    _register_with_get_model(name)


def register_base_model(
    name: str, backbone: str | type, properties: str | Path | None = None
) -> None:
    """Makes `model=name` and `base_model=name` work. It may take a RecBole model's name.

    Args:
        name: The base model's name.
        backbone: A subclass of any RecBole model or of `Backbone`, or "module:Class".
        properties: A YAML file of defaults. Only a `Backbone` requires one.
    """
    if name.casefold() in map(str.casefold, METHODS):
        raise InputError(f"{name} is a fairness method. Give the base model another name.")
    model_class = resolve_name(backbone) if isinstance(backbone, str) else backbone
    if is_recbole_model_class(model_class):
        layers = _create_entry(backbone, properties).layers() if properties else []
        add_base_model(
            name, RecBoleEntry.from_spec(describe_model_class(name, model_class, layers))
        )
    elif not hasattr(model_class, "tables") or hasattr(model_class, "schedule"):
        raise InputError(
            f"{backbone!r} cannot be a base model. Subclass one of RecBole's models, or Backbone."
        )
    elif properties is None:
        raise InputError(f"{name} is a Backbone, so it needs a YAML file. Pass `properties`.")
    else:
        add_base_model(name, _create_entry(backbone, properties))


def add_base_model(name: str, entry: ModelEntry) -> None:
    """Add `entry` to the base models under `name`, in place of any model of that name."""
    BASE_MODELS[name] = entry
    if isinstance(entry, RecBoleEntry):
        RECBOLE_MODELS[name] = entry.spec
    else:
        RECBOLE_MODELS.pop(name, None)
    _register_with_get_model(name)


def register_model_classes(value: Any) -> Any:
    """Return `value`, the value of an option that names models, with each RecBole model class
    replaced by its name. A class that is not registered yet is registered under its own name."""
    if isinstance(value, list):
        return list(map(register_model_classes, value))
    if not is_recbole_model_class(value):
        return value
    if value.__module__.startswith("recbole.model.") and value.__name__ in BUILT_IN_MODELS:
        return get_registered_name(value.__name__)
    for name, spec in RECBOLE_MODELS.items():
        if isinstance(spec, CustomModelSpec) and spec.model_class is value:
            return name
    register_base_model(value.__name__, value)
    return value.__name__


def register_metric(name: str, metric: type) -> None:
    """Adds a subclass of `Metric` to runs, audits, comparisons, gates and pages, under `name`."""
    if not re.fullmatch(r"[A-Za-z]\w*", name):
        raise InputError(f"'{name}' cannot name a metric. Use letters, digits and _.")
    if not hasattr(metric, "figure_name"):
        raise InputError(f"{metric!r} is not a metric. Subclass UserMetric or GapMetric.")
    METRICS[name] = type(metric.__name__, (metric,), {"name": name})


def _create_entry(target: str | type, properties: str | Path) -> ModelEntry:
    path = Path(properties).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"The property file {path} does not exist. Check its path.")
    return ModelEntry(target, path)


def get_model_entries(model: str, base_model: str) -> list[ModelEntry]:
    """The base model's entry, then the method's if there is one."""
    chosen = [BASE_MODELS[resolve_model_name(base_model, "base_model", BASE_MODELS)]]
    return [*chosen, METHODS[model]] if model in METHODS else chosen


def load_options_classes(model: str, base_model: str) -> list[type[Options]]:
    """The `Options` classes of the base model and the method. This imports torch."""
    return [entry.load().Options for entry in get_model_entries(model, base_model)]


def resolve_model_name(name: object, key: str, known: dict[str, ModelEntry]) -> str:
    for choice in known:
        if choice.casefold() == str(name).casefold():
            return choice
    if message := describe_later_model(name):
        raise InputError(message)
    hint = suggest(str(name), known)
    raise InputError(f"Unknown {key} '{name}'. {hint} If it is a plugin's, add --plugins=FILE.")


def is_recbole_model(name: str) -> bool:
    return name.lower() in _RECBOLE_MODULES


def is_plugin_model(name: object) -> bool:
    """Whether RecBole's look-ups by this name should give our classes. Its own models' names, such
    as DMF, never do, nor do those of users' subclasses."""
    if isinstance(RECBOLE_MODELS.get(str(name)), CustomModelSpec):
        return False
    return isinstance(name, str) and name in METHODS | BASE_MODELS and not is_recbole_model(name)


def load_method_class(name: str) -> Any:
    if name in METHODS:
        return METHODS[name].load()
    return resolve_name("recbole_fair.methods.base:Recommender")


def _register_with_get_model(name: str) -> None:
    """RecBole's `get_model` imports a module named after the model, so supply one."""
    if is_recbole_model(name):
        return

    def find(attribute: str) -> Any:
        if attribute != name:
            raise AttributeError(attribute)
        return RECBOLE_MODELS[name].load() if name in RECBOLE_MODELS else load_method_class(name)

    spec = ModuleSpec(f"recbole.model.general_recommender.{name.lower()}", loader=None)
    module = module_from_spec(spec)
    module.__dict__["__getattr__"] = find
    sys.modules[spec.name] = module


for _name, _module in built_in.METHODS.items():
    _file = PROPERTIES / "model" / f"{_name}.yaml"
    register_method(_name, f"recbole_fair.methods.{_module}:{_name}", _file)
for _name, _module in built_in.BASE_MODELS.items():
    _file = PROPERTIES / "base_model" / f"{_name}.yaml"
    add_base_model(_name, _create_entry(f"recbole_fair.backbones.{_module}:{_name}", _file))
BASE_MODELS |= {name: RecBoleEntry.from_spec(spec) for name, spec in RECBOLE_MODELS.items()}
