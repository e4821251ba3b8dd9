"""Property files: what they extend, and which of their blocks apply."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from recbole_fair.config.schema import Values, to_list
from recbole_fair.config.yaml_values import read_yaml
from recbole_fair.files import PROPERTIES, recbole_folder

# In a property file these are instructions, not options.
RESERVED = frozenset({"extends", "when", "search"})


@cache
def read_properties(path: Path) -> Values:
    return read_yaml(path) if path.is_file() else {}


def read_layers(path: Path) -> list[Values]:
    """A property file, after those under properties/ that it `extends`."""
    layer = read_properties(path)
    parents = to_list(layer.get("extends", []))
    return [*(earlier for name in parents for earlier in read_layers(PROPERTIES / name)), layer]


def list_option_names(layers: list[Values]) -> set[str]:
    return {name for layer in layers for name in layer} - RESERVED


def select_blocks(layer: Values, selectors: Mapping[str, Any]) -> list[Values]:
    """A layer, then each of its `when` blocks whose `key=value, key=a|b` conditions all hold."""

    def holds(condition: str) -> bool:
        name, _, values = condition.strip().partition("=")
        return str(selectors.get(name)).casefold() in values.casefold().split("|")

    conditional = layer.get("when", {}).items()
    return [layer, *(block for text, block in conditional if all(map(holds, text.split(","))))]


@cache
def read_recbole_defaults() -> Values:
    directory = recbole_folder() / "properties"
    return read_yaml(directory / "overall.yaml") | read_yaml(directory / "dataset" / "sample.yaml")
