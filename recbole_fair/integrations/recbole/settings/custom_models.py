"""Describes a user's subclass of a RecBole model as the catalog describes RecBole's own models."""

import dis
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from types import CodeType
from typing import Any

from recbole_fair.config.properties import read_recbole_defaults
from recbole_fair.config.schema import Values
from recbole_fair.config.settings import Settings
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.settings.catalog import (
    BUILT_IN_MODELS,
    DERIVED_OPTIONS,
    Kind,
    RecBoleModelSpec,
    build_default_layers,
    get_registered_name,
)

# By the name of the class's `ModelType`.
_KINDS: dict[str, Kind] = {
    "GENERAL": "general",
    "TRADITIONAL": "general",
    "SEQUENTIAL": "sequential",
    "CONTEXT": "context",
    "KNOWLEDGE": "knowledge",
}
_CONFIG_VARIABLE = re.compile("conf|cfg", re.IGNORECASE)


@dataclass(frozen=True)
class CustomModelSpec(RecBoleModelSpec):
    """`name` is that of the nearest built-in ancestor, if any. RecBole selects trainers and data
    loaders by name, and a subclass needs its ancestor's.

    Attributes:
        model_class: The user's class.
        default_layers: Its defaults. They are stored, since a Ray worker may lack their files.
    """

    model_class: type
    default_layers: list[Values]

    def load(self) -> Any:
        return self.model_class

    @property
    def layers(self) -> list[Values]:
        return self.default_layers


def is_recbole_model_class(target: object) -> bool:
    """Return whether `target` is a subclass of a RecBole model, other than one of our methods."""
    modules = [base.__module__ for base in target.__mro__] if isinstance(target, type) else []
    return "recbole.model.abstract_recommender" in modules and (
        "recbole_fair.scoring.model" not in modules
    )


def describe_model_class(
    name: str, model_class: type, user_layers: list[Values]
) -> CustomModelSpec:
    """Return the spec of `model_class`, registered as `name`, with `user_layers` as defaults."""
    kind = _KINDS.get(getattr(getattr(model_class, "type", None), "name", ""))
    if kind is None:
        raise InputError(
            f"{model_class.__name__} has no supported ModelType. Subclass GeneralRecommender, "
            "SequentialRecommender, ContextRecommender or KnowledgeRecommender."
        )
    ancestors = (BUILT_IN_MODELS.get(base.__name__) for base in model_class.__mro__)
    parent = next((spec for spec in ancestors if spec and spec.kind == kind), None)
    inherited = build_default_layers(kind)
    if parent:
        parent_name = get_registered_name(parent.name)
        inherited = [_extend_conditions(layer, parent_name, name) for layer in parent.layers]
    options = _find_options(model_class) | ({"loss_type"} if kind == "sequential" else set())
    general = {*DERIVED_OPTIONS, *Settings.model_fields, *read_recbole_defaults()}
    options -= general - {"require_pow"}
    own = {option: read_recbole_defaults().get(option) for option in sorted(options)}
    recbole_name = parent.name if parent else model_class.__name__
    return CustomModelSpec(recbole_name, kind, model_class, [own, *inherited, *user_layers])


def _extend_conditions(layer: Values, parent_name: str, name: str) -> Values:
    """Return `layer` with the `when` blocks for `parent_name` applying to `name` too."""
    pattern = re.compile(rf"(?<=[=|]){parent_name}\b")
    blocks = layer.get("when", {}).items()
    when = {pattern.sub(rf"\g<0>|{name}", condition): block for condition, block in blocks}
    return layer | {"when": when}


def _find_options(model_class: type) -> set[str]:
    """Return each key that the class's code reads as `config["key"]`.

    Bytecode is searched, because a class from a notebook or an interpreter has no source file.
    """
    options = set()
    for code in _iterate_code(model_class, set()):
        for load, subscript in pairwise(dis.get_instructions(code)):
            # One instruction can load two variables.
            variable = load.argval[-1] if load.opname.count("FAST") > 1 else load.argval
            is_config = load.opname != "LOAD_CONST" and _CONFIG_VARIABLE.search(str(variable))
            if is_config and subscript.opname == "LOAD_CONST":
                options.add(subscript.argval)
    return {option for option in options if re.fullmatch(r"[A-Za-z][\w-]*", str(option))} - {None}


def _iterate_code(definition: Any, visited: set[Any]) -> Iterator[CodeType]:
    """Yield the code of a class or function, and of what it uses from its package or RecBole."""
    package = _get_package(definition)
    if definition in visited or package in ("torch", "builtins"):
        return
    visited.add(definition)
    if inspect.isclass(definition):
        members = [inspect.unwrap(member) for member in vars(definition).values()]
        references = [*definition.__bases__, *filter(inspect.isfunction, members)]
    else:
        codes = [definition.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
        yield from codes
        values = (definition.__globals__.get(name) for code in codes for name in code.co_names)
        references = [value for value in values if _get_package(value) in (package, "recbole")]
    for reference in references:
        yield from _iterate_code(reference, visited)


def _get_package(value: object) -> str | None:
    is_definition = inspect.isclass(value) or inspect.isfunction(value)
    return str(value.__module__).partition(".")[0] if is_definition else None
