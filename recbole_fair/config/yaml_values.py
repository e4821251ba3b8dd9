"""YAML as RecBole's users write it. Nothing is ever evaluated."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from recbole_fair.errors import InputError

# Options whose values are kept as typed, so that a directory `1.10` or a separator `,` survives.
_TEXT_KEY = re.compile(
    r".*_(path|dir|url|md5|separator|column|run)|dataset|config_files|fail_if|title|previous|reference|items|ray_address"
    r"|(valid_|test_)?interactions|users|scores|recommendations|candidates|(user|item)_vectors"
)


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `007` as 7, `no` as false and `1e-3` as text; this reads what is meant."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        for key, _ in node.value:
            # Keys are option or group names, and so always text.
            key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever this loader or a YAML 1.1 one would not read back as text."""

    yaml_implicit_resolvers = (
        yaml.SafeDumper.yaml_implicit_resolvers | _Loader.yaml_implicit_resolvers
    )

    def ignore_aliases(self, data: Any) -> bool:
        return True


def to_builtin_types(value: Any) -> Any:
    """Python callers pass paths, tuples and NumPy numbers; a YAML file must hold them later."""
    if isinstance(value, Mapping):
        return {str(key): to_builtin_types(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_builtin_types(inner) for inner in value]
    if isinstance(value, set | frozenset):
        return sorted(map(to_builtin_types, value), key=str)
    if isinstance(value, PathLike):
        return str(value)
    # A matrix is a table of vectors, not an option value.
    is_setting = hasattr(type(value), "tolist") and getattr(value, "ndim", 0) < 2
    return value.tolist() if is_setting else value


def dump_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, allow_unicode=True, default_flow_style=None)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Correct it:\n{error}") from error
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold `key: value` lines.")
    return values or {}


def parse_value(key: str, text: str) -> Any:
    if _TEXT_KEY.fullmatch(key) and text not in ("None", "null"):
        return text
    try:
        # An id is text, whatever it looks like.
        return yaml.load(text, yaml.BaseLoader if key.endswith("_ids") else _Loader)
    except yaml.YAMLError:
        # RecBole's intervals, such as [5,inf), are not YAML. An option that needs more refuses it.
        return text


def format_argument(option: tuple[str, Any]) -> str:
    """The `--key=value` that `parse_arguments` reads back as this option and value."""
    key, value = option
    if not isinstance(value, str):
        flow = yaml.dump(
            [value], Dumper=_Dumper, default_flow_style=True, width=1 << 30, allow_unicode=True
        )
        value = flow.strip()[1:-1]
    return f"--{key}={value}"


def parse_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Splits a command line into its positional arguments and its `--key=value` options."""
    words: list[str] = []
    options: dict[str, Any] = {}
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("-"):
            words.append(argument)
            continue
        key, equals, text = argument.lstrip("-").partition("=")
        key = {"m": "model", "d": "dataset"}.get(key, key.replace("-", "_"))
        if not equals:
            if not remaining or remaining[0].startswith("--"):
                raise InputError(f"{argument} has no value. Write --{key}=VALUE.")
            text = remaining.pop(0)
        value = parse_value(key, text)
        if options.setdefault(key, value) != value:
            raise InputError(f"--{key} is given twice with different values. Keep one.")
    return words, options
