"""Imports the modules that register third-party methods, base models and metrics.

Only what the user names is imported. A run directory never names any, so opening one runs no code.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from recbole_fair.config.schema import to_list
from recbole_fair.errors import InputError

GROUP = "recbole_fair.plugins"
# Plugins that were loaded from `.py` files, which another process cannot import by name.
FILE_MODULES: dict[Path, ModuleType] = {}
_MODULE_NAMES: set[str] = set()


def import_plugins(names: Any) -> None:
    _import_installed()
    for name in map(str, to_list(names or [])):
        if name.endswith(".py"):
            _import_file(Path(name).expanduser().resolve())
        else:
            with _wrap_import_errors(name, name):
                import_module(name)


def describe_plugin_failure(error: BaseException) -> str | None:
    """A message for an error that passed through a plugin's code."""
    frames = [
        (frame.f_globals.get("__name__", ""), frame, line)
        for frame, line in walk_tb(error.__traceback__)
    ]
    for module, frame, line in reversed(frames):
        if any(f"{module}.".startswith(f"{name}.") for name in _MODULE_NAMES):
            return (
                f"A plugin failed in {frame.f_code.co_filename}, line {line}, with "
                f"{type(error).__name__}: {error}. Correct the plugin, or leave it out."
            )
    return None


@contextmanager
def _wrap_import_errors(plugin: object, module: str) -> Iterator[None]:
    _MODULE_NAMES.add(module)
    try:
        yield
    except InputError, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            describe_plugin_failure(error)
            or f"The plugin {plugin} cannot be imported ({type(error).__name__}: {error}). Give a "
            "module that is installed, or the path of a working .py file."
        ) from error


@cache
def _import_installed() -> None:
    for entry in entry_points(group=GROUP):
        with _wrap_import_errors(f"{entry.name}, which is installed,", entry.module):
            if callable(loaded := entry.load()):
                loaded()


def _import_file(path: Path) -> None:
    if path in FILE_MODULES:
        return
    spec = spec_from_file_location(f"recbole_fair_plugin_{len(FILE_MODULES)}_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"The plugin {path} does not exist. Check its path.")
    sys.modules[spec.name] = module = module_from_spec(spec)
    with _wrap_import_errors(path, spec.name):
        spec.loader.exec_module(module)
    FILE_MODULES[path] = module
