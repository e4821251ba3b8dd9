"""How an option is declared: its type, its role and its help text. Defaults are in properties/."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from recbole_fair.errors import OptionsError

T = TypeVar("T")
# Unvalidated options by name, as a file or a command line gives them.
Values = dict[str, Any]


class Role(Flag):
    """What an option decides, and so what must agree between two runs that share anything."""

    # The rows and their split.
    DATA = auto()
    # Who is in which group, and who is hidden.
    GROUPS = auto()
    # The trained base model.
    PRETRAINING = auto()
    # What a method does with the base model.
    METHOD = auto()
    # How a trained model is measured. A stored run may be opened with other values.
    MEASUREMENT = auto()
    # Where and how a run executes, which changes no result.
    CIRCUMSTANCE = auto()
    # Added to MEASUREMENT or CIRCUMSTANCE, for an option that is read while the data is loaded.
    LOADING = auto()


@dataclass(frozen=True)
class Declaration:
    role: Role | None
    # By format version: the value that reproduces a run of that version, or of an earlier one,
    # which lacks the option. Without an entry, such a run gets today's default.
    stored_defaults: Mapping[int, Any]


def key(
    help_text: str,
    role: Role | None = None,
    *,
    format_1: Any = ...,
    format_2: Any = ...,
    format_3: Any = ...,
    format_5: Any = ...,
    format_6: Any = ...,
) -> Any:
    """Without a role, a base model's option is PRETRAINING and a method's is METHOD."""
    field = Field(description=help_text)
    by_version = {1: format_1, 2: format_2, 3: format_3, 5: format_5, 6: format_6}
    defaults = {version: value for version, value in by_version.items() if value is not ...}
    field.metadata.append(Declaration(role, defaults))
    return field


def find_nearest_option(name: str, known: Iterable[str]) -> str | None:
    """The option of which `name` may be a misspelling: at most one letter in five is wrong, or one
    in a short name."""
    by_folded, cutoff = (
        {option.casefold(): option for option in known},
        0.75 if len(name) < 5 else 0.8,
    )
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[nearest[0]] if nearest else None


def describe_unknown_option(name: str, known: Iterable[str] = ()) -> str:
    nearest = find_nearest_option(name, known)
    return f"Unknown option '{name}'." + (f" Did you mean '{nearest}'?" if nearest else "")


def _to_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def to_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _parse_interval(value: Any) -> Any:
    # YAML reads the closed interval [5,10] as a list.
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else value


_NUMBER = r"\s*[-+]?(inf|[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)\s*"
_INTERVALS = rf"^(\s*[\[(]{_NUMBER},{_NUMBER}[\])]\s*(;|$))+$"

AnyCase = Annotated[T, BeforeValidator(_to_lower_case)]
OneOrMore = Annotated[list[T], BeforeValidator(to_list), Field(min_length=1)]
AnyNumberOf = Annotated[list[T], BeforeValidator(to_list)]
Share = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Interval = Annotated[str, Field(pattern=_INTERVALS), BeforeValidator(_parse_interval)]
# For a TypedDict that holds the parts of one option.
CLOSED = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Options(BaseModel):
    """A typed view of some options. Unknown options were refused when the layers were merged."""

    model_config = ConfigDict(
        allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=(), defer_build=True
    )

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            by_key: dict[str, str] = {}
            for problem in error.errors():
                name, *inner = map(str, problem["loc"])
                value = values.get(name)
                part = f" ({inner[0]})" if inner and isinstance(value, dict) else ""
                by_key.setdefault(name, f"Bad value for {name}{part}: {value!r}. {problem['msg']}.")
            raise OptionsError(by_key) from None

    @classmethod
    @cache
    def get_declarations(cls) -> Mapping[str, Declaration]:
        undeclared = Declaration(None, {})
        return {
            name: next((m for m in field.metadata if isinstance(m, Declaration)), undeclared)
            for name, field in cls.model_fields.items()
        }

    @classmethod
    def list_options(cls, roles: Role) -> set[str]:
        """The options that declare any of these roles."""
        declared = cls.get_declarations().items()
        return {
            name
            for name, declaration in declared
            if declaration.role is not None and declaration.role & roles
        }

    @classmethod
    def from_format(cls, stored: Values, version: int) -> Values:
        """Adds the options that a run of this format lacks, with the values that reproduce it."""
        defaults = {
            name: declaration.stored_defaults[min(later)]
            for name, declaration in cls.get_declarations().items()
            if (later := [number for number in declaration.stored_defaults if number >= version])
        }
        return defaults | stored
