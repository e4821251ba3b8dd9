"""What RecBole's own code needs of older NumPy, SciPy, pandas and torch.

Each repair reaches RecBole's code alone, or adds a name that is missing. Only those in
`model_repairs` change a result that RecBole could already give.
"""

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

from wrapt import register_post_import_hook

# The removed NumPy aliases that RecBole uses, or that its `Config` defines for scripts.
_NUMPY_ALIASES = {
    "bool": "bool_",
    "int": "int_",
    "long": "int_",
    "float": "float64",
    "complex": "complex128",
    "object": "object_",
    "str": "str_",
    "unicode": "str_",
}
# The models that `model_repairs` corrects, by RecBole's package.
_DEFECTIVE_MODELS = {
    "general_recommender": ("Random", "Pop", "FISM"),
    "sequential_recommender": ("SHAN", "BERT4Rec", "CORE"),
}
# The checkpoints that this process saved, as they were then.
_SAVED_HERE: set[tuple[Path, int, int]] = set()


def restore_numpy_aliases(*_: object) -> None:
    import numpy

    for alias, name in _NUMPY_ALIASES.items():
        vars(numpy).setdefault(alias, getattr(numpy, name))


def restore_dok_update(_: ModuleType) -> None:
    """The graph models fill their adjacency matrices through this."""
    from scipy.sparse import dok_matrix

    dok_matrix._update = lambda self, entries: self._dict.update(entries)


def restore_pandas(module: ModuleType) -> None:
    frames: Any = resolve_name("recbole_fair.integrations.recbole.core.frames")
    replaced = {"read_csv": frames.read_csv, "merge": frames.merge}
    vars(module)["pd"] = SimpleNamespace(**vars(module.pd) | replaced)


def guard_checkpoints(_: ModuleType) -> None:
    """torch refuses RecBole's checkpoints, unless it is allowed to run whatever is in them."""
    torch: Any = import_module("torch")
    torch.load, torch.save = (
        _wrap_for_recbole(torch.load, _load),
        _wrap_for_recbole(torch.save, _save),
    )


def end_anomaly_mode(_: ModuleType) -> None:
    """Importing any sequential model imports SINE, which slows autograd for the whole process."""
    sys.modules["torch"].autograd.set_detect_anomaly(False)


def register_model_repairs() -> None:
    """Repair each defective model when its module is imported.

    Do not call this from another import hook: wrapt runs a hook at once for any module in
    `sys.modules`, including one that has not defined its class yet.
    """
    for package, names in _DEFECTIVE_MODELS.items():
        for name in names:
            module_name = f"recbole.model.{package}.{name.lower()}"
            register_post_import_hook(partial(_repair_model, name), module_name)


def _repair_model(name: str, module: ModuleType) -> None:
    target = "recbole_fair.integrations.recbole.core.model_repairs:repair_class"
    resolve_name(target)(getattr(module, name))


def _get_file_identity(path: str | os.PathLike[str]) -> tuple[Path, int, int]:
    status = Path(path).stat()
    return Path(path).resolve(), status.st_ctime_ns, status.st_size


def _wrap_for_recbole(original: Callable[..., Any], replacement: Callable[..., Any]) -> Any:
    """Uses `replacement` only for calls from RecBole's modules. It checks the caller, since RecBole
    also imports torch inside a function."""

    @wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("recbole."):
            return replacement(original, *arguments, **options)
        return original(*arguments, **options)

    return wrapper


def _save(save: Callable[..., None], contents: Any, path: str, **options: Any) -> None:
    save(contents, path, **options)
    _SAVED_HERE.add(_get_file_identity(path))


def _load(load: Callable[..., Any], path: str, map_location: Any = None, **_: Any) -> Any:
    if _get_file_identity(path) in _SAVED_HERE:
        return load(path, map_location, weights_only=False)
    contents = resolve_name(
        "recbole_fair.integrations.recbole.core.checkpoint:read_recbole_checkpoint"
    )(Path(path))
    device = map_location or (contents["config"]["device"] if "config" in contents else "cpu")
    if "config" in contents:
        # A checkpoint without this option was trained and validated with no repairs.
        contents["config"]["repair_model"] = bool(contents["config"]["repair_model"])
    if "other_parameter" in contents:
        # RecBole hands these to the model as they are. It copies the rest to the model's device.
        contents["other_parameter"] = _move_to_device(contents["other_parameter"], device)
    return contents


def _move_to_device(value: Any, device: Any) -> Any:
    """RippleNet keeps its tensors in a dict of lists of tuples."""
    if isinstance(value, dict):
        return {key: _move_to_device(inner, device) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_move_to_device(inner, device) for inner in value)
    return value.to(device) if sys.modules["torch"].is_tensor(value) else value
