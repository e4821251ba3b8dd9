"""The locations of the files that ship with this package and with RecBole."""

from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel has the shipped directories inside the package. A checkout has them at its root.
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
PROPERTIES = BUNDLED / "properties"


def recbole_folder() -> Path:
    """Return RecBole's installation directory, without importing RecBole."""
    spec = find_spec("recbole")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("recbole_fair needs recbole==1.2.0, which is not installed.")
    return Path(spec.origin).parent
