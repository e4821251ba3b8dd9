"""Reads the pickle in a file of `torch.save`. Nothing that it names is imported or called."""

import pickle
import zipfile
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar

import numpy as np

from recbole_fair.errors import InputError

# A checkpoint holds objects of these packages. Calling anything else is no part of saving a model.
_PACKAGES = {
    *("recbole", "torch", "numpy", "scipy", "pandas", "collections", "logging", "copyreg"),
    # Scripts put values of these in their options.
    *("pathlib", "datetime", "decimal", "fractions"),
}
_HARMLESS = {
    "_codecs.encode",
    *(f"builtins.{name}" for name in ("set", "frozenset", "slice", "range", "getattr")),
}
_MAX_BYTES = 1 << 34


class PickledObject:
    """A placeholder for any object in the file. It only records the object's arguments and
    state."""

    kind: ClassVar[str] = "torch.storage"
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> PickledObject:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __init__(self, *_: Any, **__: Any) -> None:
        """Refuses a call outside the allowed packages. Pickle runs `__init__` only for calls."""
        if self.kind.partition(".")[0] not in _PACKAGES and self.kind not in _HARMLESS:
            raise pickle.UnpicklingError(f"it asks to run {self.kind}")

    @property
    def short_kind(self) -> str:
        """The package and the name, since the modules in between differ between library
        releases."""
        package, *_, name = self.kind.split(".")
        return f"{package}.{name}"

    def __setstate__(self, state: Any) -> None:
        self.state = state

    # Subclasses of dict and list get their entries like this.
    def __setitem__(self, key: Any, value: Any) -> None:
        vars(self).setdefault("entries", {})[key] = value

    def append(self, value: Any) -> None:
        self[len(vars(self).get("entries", ()))] = value


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return type(name, (OrderedDict,), {})
        module = "builtins" if module == "__builtin__" else module
        return type("PickledObject", (PickledObject,), {"kind": f"{module}.{name}"})

    def persistent_load(self, identity: Any) -> PickledObject:
        """(the word storage, its class, its member of the archive, its device, its length)"""
        return PickledObject(*identity)


def read_pickle(path: Path) -> dict[str, Any]:
    """What RecBole's trainer saved, with a `PickledObject` in place of each object."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise ValueError(f"it unpacks to more than {_MAX_BYTES >> 30} GB")
            with archive.open(get_archive_member(archive, "data.pkl")) as file:
                contents = _Reader(file).load()
        if not isinstance(contents, dict) or not isinstance(contents.get("state_dict"), dict):
            raise ValueError("it holds no state_dict")
    except OSError, MemoryError:
        raise
    except Exception as error:
        # A damaged pickle can raise anything.
        raise InputError(
            f"{path} is not a checkpoint of RecBole's, or is damaged: {error}. Nothing in it was "
            "run. Give a .pth file that RecBole's trainer saved."
        ) from error
    return contents


def get_archive_member(archive: zipfile.ZipFile, name: str) -> str:
    return f"{archive.namelist()[0].partition('/')[0]}/{name}"


@contextmanager
def translate_read_errors(path: Path, what: str) -> Iterator[None]:
    """Turns any error from unexpected contents of a checkpoint into a message for the user."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
        ArithmeticError,
    ) as error:
        raise InputError(
            f"{what} in the checkpoint {path} cannot be read: {error}. Save it with plain values "
            "there, or export the model's scores or lists for `recbole-fair audit`."
        ) from error


class Rebuilder:
    """Rebuilds the placeholders whose kind is on an allow-list. This base class allows no
    tensors."""

    def __init__(self) -> None:
        self.allowed: dict[str, Callable[[PickledObject], Any]] = {
            "numpy._reconstruct": _rebuild_array,
            "numpy.scalar": lambda pickled: _parse_buffer(*pickled.arguments)[0],
            "collections.defaultdict": lambda pickled: self.rebuild(
                vars(pickled).get("entries", {})
            ),
            "argparse.Namespace": lambda pickled: Namespace(**self.rebuild(pickled.state or {})),
            "pathlib.PosixPath": lambda pickled: Path(*pickled.arguments),
            "pathlib.PurePosixPath": lambda pickled: Path(*pickled.arguments),
            "pathlib.PureWindowsPath": lambda pickled: PureWindowsPath(*pickled.arguments),
            "pathlib.WindowsPath": lambda pickled: Path(
                PureWindowsPath(*pickled.arguments).as_posix()
            ),
        }
        for kind in (range, date, datetime, timedelta, Decimal, Fraction):
            self.allow_call(f"{kind.__module__}.{kind.__name__}", kind)

    def allow_call(self, short_kind: str, function: Callable[..., Any]) -> None:
        self.allowed[short_kind] = lambda pickled: function(*self.rebuild(pickled.arguments))

    def rebuild(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.rebuild(key): self.rebuild(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(map(self.rebuild, value))
        if isinstance(value, PickledObject) and value.short_kind in self.allowed:
            return self.allowed[value.short_kind](value)
        if isinstance(value, PickledObject | type):
            kind = getattr(value, "kind", value)
            raise ValueError(f"it holds a {kind}, which is not on the allow-list")
        return value


def _rebuild_array(pickled: PickledObject) -> np.ndarray:
    _, shape, dtype, is_by_column, content = pickled.state
    array = _parse_buffer(dtype, content).reshape(shape, order="F" if is_by_column else "C").copy()
    return np.asmatrix(array) if pickled.arguments[0].kind.endswith(".matrix") else array


def _parse_buffer(dtype: PickledObject, content: bytes | PickledObject) -> np.ndarray:
    """Safe for any dtype, since NumPy refuses to make Python objects from bytes."""
    if isinstance(content, PickledObject):
        content = content.arguments[0].encode("latin-1")
    return np.frombuffer(content, np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1]))
