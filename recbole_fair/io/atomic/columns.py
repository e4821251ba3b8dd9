"""Selects the columns of each atomic file that a run needs, and loads them."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fair.config.data_keys import get_missing_values
from recbole_fair.data.groups import get_attribute_columns, get_attribute_names
from recbole_fair.errors import InputError, suggest
from recbole_fair.io.atomic.files import read_atomic, read_header


def list_attribute_columns(
    settings: Mapping[str, Any], available: Collection[str] = ()
) -> list[str]:
    """Return the user columns that the attributes and `shift_distributions` in `settings` refer
    to.

    `activity` is one only if it is among the `available` columns.
    """
    names = get_attribute_names(settings["sensitive_attributes"], settings["shift_distributions"])
    return get_attribute_columns(names, available)


def load_columns(
    path: Path, source: str, settings: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the columns of `path` that `settings` need, and the atomic type of each.

    `source` is inter, user or item. Names match in any letter case, and are returned as
    `settings` spell them.
    """
    header = read_header(path, settings["field_separator"], settings["encoding"])
    names_in_file = {name.casefold(): name for name in header.types}
    user, item = settings["USER_ID_FIELD"], settings["ITEM_ID_FIELD"]
    ids = {"inter": [user, item], "user": [user], "item": [item]}[source]
    numeric_columns = [settings[f"{role}_FIELD"] for role in ("RATING", "LABEL", "TIME")]
    numeric_columns = numeric_columns if source == "inter" else []
    attributes = list_attribute_columns(settings, header.types) if source == "user" else []

    load_list = (settings["load_col"] or {}).get(source)
    named_by_filters = [*(settings["threshold"] or {}), *(settings["val_interval"] or {})]
    optional = [*named_by_filters, *(numeric_columns if load_list in (None, "*") else [])]
    optional += list(header.types) if load_list == "*" else []
    unloaded = {name.casefold() for name in (settings["unload_col"] or {}).get(source, [])}
    requested = [*ids, *attributes, *(load_list if isinstance(load_list, list) else [])]
    requested += [name for name in optional if name.casefold() in names_in_file.keys() - unloaded]

    renames: dict[str, str] = {}
    for name in requested:
        if name.casefold() not in names_in_file:
            role = "attribute" if name in attributes else "column"
            remedy = " Or set USER_ID_FIELD and ITEM_ID_FIELD." if name in ids else ""
            raise InputError(
                f"{path} has no {role} '{name}'. {suggest(name, header.types)}{remedy}"
            )
        renames.setdefault(names_in_file[name.casefold()], name)

    types = {name: header.types[original] for original, name in renames.items()}
    for name, kind in types.items():
        allowed = (
            ["token"]
            if name in ids
            else ["float"]
            if name in numeric_columns
            else ["token", "float"]
        )
        if name in (*ids, *numeric_columns, *attributes) and kind not in allowed:
            raise InputError(f"{path}: the column {name}:{kind} must be {name}:{allowed[0]}.")
    table = read_atomic(
        path,
        header,
        renames,
        required=[
            original for original, name in renames.items() if name in (*ids, *numeric_columns)
        ],
        missing_values={
            names_in_file[name.casefold()]: _get_missing_values(settings, name, types[name])
            for name in attributes
        },
        encoding=settings["encoding"],
        seq_separator=settings["seq_separator"],
        max_rows=settings["max_rows"],
    )
    return table.rename(columns=renames), types


def is_side_file_needed(source: str, settings: Mapping[str, Any], path: Path) -> bool:
    """Return whether `settings` need `path`, the file of `source`, user or item."""
    if source in (settings["load_col"] or {}):
        return True
    if source != "user" or not settings["sensitive_attributes"]:
        return False
    return path.is_file() or bool(list_attribute_columns(settings))


def _get_missing_values(settings: Mapping[str, Any], name: str, kind: str) -> list[str]:
    """Return the cells that mean missing in the column `name` of the atomic type `kind`.

    In a float column they include `unknown_values`, which would otherwise be refused. In a token
    column those are handled and counted later.
    """
    missing = get_missing_values(settings["missing_values"], name)
    if kind != "float":
        return missing
    words = settings["unknown_values"]
    return [*missing, *(form(word) for word in words for form in (str, str.upper, str.capitalize))]
