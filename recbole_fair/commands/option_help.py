"""Each command's options, with their defaults and help, from the fields that declare them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from inspect import getdoc, getmodule, signature
from pkgutil import resolve_name
from typing import Any

from recbole_fair.config.layers import merge, resolve_defaults
from recbole_fair.config.properties import RESERVED, list_option_names, read_layers
from recbole_fair.config.registry import BASE_MODELS, METHODS, load_options_classes
from recbole_fair.config.schema import Options, Role, describe_unknown_option
from recbole_fair.config.settings import Settings
from recbole_fair.config.yaml_values import format_argument
from recbole_fair.errors import OptionsError
from recbole_fair.files import PROPERTIES
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.storage.run_files import CHECK_OPTIONS

_TABLES = "recbole_fair.io.options:ExportOptions"
_AUDIT = "recbole_fair.commands.audit:AuditOptions"
_RERANK = "recbole_fair.commands.rerank:RerankOptions"
_ALL_ROLES = ~Role(0)
_STORED_RUN_ROLES = Role.MEASUREMENT | Role.CIRCUMSTANCE
_FILE_OPTIONS = ("encoding", "max_rows")
_GROUP_OPTIONS = ("sensitive_attributes", "missing_values", "attribute_bins", "max_groups")
# Parameters for which the command line has another form: the first word, or --config_files.
_NOT_OPTIONS = ("run", "config_file_list", "config_dict", "options")
COMMON_HEADING = "Common options"

# By heading: each option as `--key=default`, with its help.
OptionTables = dict[str, list[tuple[str, str]]]


@dataclass(frozen=True)
class _CommandOptions:
    """The options that a command accepts.

    Attributes:
        run_roles: The roles of the run options that it accepts too.
        properties: The name of its own property file.
        schemas: The import paths of the classes that declare that file's options.
        extra_names: Further options, which that file does not list.
    """

    run_roles: Role = Role(0)  # noqa: RUF009
    properties: str | None = None
    schemas: tuple[str, ...] = ()
    extra_names: tuple[str, ...] = ()


_COMMAND_OPTIONS = {
    "run": _CommandOptions(_ALL_ROLES, schemas=(_AUDIT,), extra_names=CHECK_OPTIONS),
    "evaluate": _CommandOptions(_STORED_RUN_ROLES, schemas=(_AUDIT,), extra_names=CHECK_OPTIONS),
    "recommend": _CommandOptions(Role.CIRCUMSTANCE),
    "convert": _CommandOptions(Role.CIRCUMSTANCE),
    "shift": _CommandOptions(Role.DATA | Role.GROUPS | _STORED_RUN_ROLES),
    "sweep": _CommandOptions(_ALL_ROLES, "sweep", ("recbole_fair.tuning.sweep_plan:SweepOptions",)),
    "compare": _CommandOptions(
        _ALL_ROLES, "compare", ("recbole_fair.tuning.comparison_plan:CompareOptions",)
    ),
    "audit": _CommandOptions(Role(0), "audit", (_AUDIT, _TABLES), _FILE_OPTIONS),
    "debias": _CommandOptions(
        Role.GROUPS | Role.METHOD | _STORED_RUN_ROLES,
        "debias",
        ("recbole_fair.commands.debias:DebiasOptions", _AUDIT, _TABLES),
    ),
    "rerank": _CommandOptions(Role(0), "rerank", (_RERANK, _AUDIT, _TABLES), _FILE_OPTIONS),
    "apply": _CommandOptions(
        Role(0),
        "apply",
        ("recbole_fair.commands.apply:ApplyOptions", _AUDIT, _TABLES),
        _FILE_OPTIONS,
    ),
    "import": _CommandOptions(
        Role(0),
        "import",
        ("recbole_fair.io.options:ImportOptions",),
        ("data_path", *_GROUP_OPTIONS, *_FILE_OPTIONS),
    ),
    "report": _CommandOptions(),
}


def build_help_tables(
    command: str, function: Callable[..., Any], user_options: Mapping[str, Any], show_all: bool
) -> OptionTables:
    """Return the tables of `--help`, starting with the common options.

    Args:
        command: The command's name.
        function: Its Python function, whose named parameters are the common options.
        user_options: If they name a model, that model's options are added.
        show_all: Whether to add all other options.
    """
    tables, help_texts = build_option_tables(command, user_options), parse_parameter_help(function)
    declared = {get_option_name(row): row[0] for rows in reversed(tables.values()) for row in rows}
    common = {}
    for name, parameter in signature(function).parameters.items():
        if name in _NOT_OPTIONS or parameter.default is parameter.empty:
            continue
        has_value = isinstance(parameter.default, str | int | None)
        label = _format_option(name, parameter.default) if has_value else f"--{name}"
        common[name] = declared.get(name, label), help_texts.get(name, "")
    shown_tables = {COMMON_HEADING: list(common.values())}
    for heading, rows in tables.items():
        is_model_table = heading.startswith("Options of ") and heading != f"Options of {command}"
        if is_model_table and (show_all or user_options.get("model")):
            shown_tables[heading] = rows
        elif show_all:
            shown_tables[heading] = [row for row in rows if get_option_name(row) not in common]
    return {heading: rows for heading, rows in shown_tables.items() if rows}


def parse_parameter_help(function: Callable[..., Any]) -> dict[str, str]:
    """Return the help for each parameter, from `name, name: text` under "Args:" in `function`.

    The text "As in `run`." is replaced by that function's help for the same parameter.
    """
    entries = re.sub(r"\n {8}", " ", (getdoc(function) or "").partition("Args:")[2])
    help_texts: dict[str, str] = {}
    for names, text in re.findall(r"^ +([\w, ]+): (.*)", entries, re.MULTILINE):
        other = re.fullmatch(r"As in `(\w+)`\.", text)
        inherited = parse_parameter_help(getattr(getmodule(function), other[1])) if other else {}
        help_texts |= {name: inherited[name] if other else text for name in names.split(", ")}
    return help_texts


def get_option_name(row: tuple[str, str]) -> str:
    return row[0].removeprefix("--").partition("=")[0]


def accepts_model_options(command: str) -> bool:
    return bool(_COMMAND_OPTIONS[command].run_roles & Role.METHOD)


def build_option_tables(command: str, user_options: Mapping[str, Any]) -> OptionTables:
    """Return all declared options of `command`.

    `user_options` may name a model, a task or a data set, which determine the defaults.
    """
    command_options, tables = _COMMAND_OPTIONS[command], {}
    command_defaults = _read_command_defaults(command)
    names = {
        name: user_options.get(name, command_defaults.get(name))
        for name in ("model", "base_model", "task")
    }
    defaults = merge(
        [resolve_defaults(names | {"dataset": user_options.get("dataset")}), command_defaults]
    )
    schemas = [*map(resolve_name, command_options.schemas), Settings]
    tables[f"Options of {command}"] = _build_rows(
        sorted(_list_command_options(command)), schemas, defaults
    )
    if accepts_model_options(command) and names["model"]:
        *base_schemas, method_schema = load_options_classes(
            defaults["model"], defaults["base_model"]
        )
        tables[f"Options of {defaults['model']}"] = _build_rows(
            list(method_schema.model_fields), [method_schema], defaults
        )
        for schema in base_schemas if command_options.run_roles & Role.PRETRAINING else ():
            tables[f"Options of {defaults['base_model']}"] = _build_rows(
                list(schema.model_fields), [schema], defaults
            )
    if command_options.run_roles & Role.PRETRAINING and (
        built_in := RECBOLE_MODELS.get(defaults.get("base_model", ""))
    ):
        inherited = sorted(
            list_option_names(built_in.layers) - Settings.model_fields.keys(), key=str.casefold
        )
        heading = f"Options of {defaults['base_model']} (see RecBole's documentation)"
        tables[heading] = _build_rows(inherited, [], defaults)
    headings = {
        Role.DATA: "Data",
        Role.GROUPS: "Groups",
        Role.PRETRAINING: "Training",
        Role.METHOD: "Methods",
        Role.MEASUREMENT: "Measuring",
        Role.CIRCUMSTANCE: "Running",
    }
    remaining = Settings.list_options(command_options.run_roles)
    for role, heading in headings.items():
        with_role = remaining & Settings.list_options(role)
        in_order = [name for name in Settings.model_fields if name in with_role]
        tables[heading] = _build_rows(in_order, [Settings], defaults)
        remaining -= with_role
    return {heading: rows for heading, rows in tables.items() if rows}


def add_option_hints(error: OptionsError, command: str, parameters: Iterable[str]) -> OptionsError:
    """Return `error` with a hint for each unknown option.

    The hints come from the options of `command` and from its function's `parameters`.
    """
    problems = dict(error.problems)
    for name in [
        name for name, text in problems.items() if text.startswith(describe_unknown_option(name))
    ]:
        if owners := [
            other
            for other in _COMMAND_OPTIONS
            if other != command and name in _list_accepted_options(other)
        ]:
            problems[name] = f"{describe_unknown_option(name)} It belongs to {', '.join(owners)}."
        elif _COMMAND_OPTIONS[command].run_roles:
            # The first hint came from all the options of a run, and the command may take only some.
            problems[name] = describe_unknown_option(
                name, {*_list_accepted_options(command), *parameters} - {name}
            )
        if not problems[name].endswith("?"):
            problems[name] += (
                f" `recbole-fair {command} --help` lists the common options, and --help-all every "
                "option."
            )
    return OptionsError(problems)


def _read_command_defaults(command: str) -> dict[str, Any]:
    name = _COMMAND_OPTIONS[command].properties
    return merge(read_layers(PROPERTIES / f"{name}.yaml")) if name else {}


def _list_command_options(command: str) -> set[str]:
    schema = {"audit": _AUDIT, "rerank": _RERANK}.get(command)
    declared = resolve_name(schema).model_fields.keys() if schema else ()
    return _read_command_defaults(command).keys() - RESERVED | {
        *_COMMAND_OPTIONS[command].extra_names,
        *declared,
    }


def _list_accepted_options(command: str) -> set[str]:
    """Return the names of the options of `command`, and of every model that it can train."""
    names = _list_command_options(command) | Settings.list_options(
        _COMMAND_OPTIONS[command].run_roles
    )
    for role, models in {Role.METHOD: METHODS, Role.PRETRAINING: BASE_MODELS}.items():
        for entry in models.values() if _COMMAND_OPTIONS[command].run_roles & role else ():
            names |= entry.keys() - Settings.model_fields.keys()
    return names | {"config_files", "plugins"}


def _build_rows(
    names: list[str], schemas: list[type[Options]], defaults: Mapping[str, Any]
) -> list[tuple[str, str]]:
    rows = []
    for name in names:
        fields = (schema.model_fields.get(name) for schema in schemas)
        help_text = next((field.description for field in fields if field and field.description), "")
        rows.append((_format_option(name, defaults.get(name)), help_text))
    return rows


def _format_option(name: str, default: Any) -> str:
    return format_argument((name, "~" if default is None else default)).replace("\t", "TAB")
