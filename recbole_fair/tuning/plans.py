"""The plan file of a sweep or a comparison, which holds the options that its user specified."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from recbole_fair.config.registry import BASE_MODELS, METHODS
from recbole_fair.config.schema import Values
from recbole_fair.config.stored import FORMAT_VERSION, check_version, dump_options
from recbole_fair.config.yaml_values import read_yaml
from recbole_fair.storage.atomic import write_text
from recbole_fair.storage.migrations.plans import UNVERSIONED_FORMAT, add_format_defaults
from recbole_fair.tuning.registrations import is_external


@dataclass(frozen=True)
class StoredPlan:
    """A plan's `options`, and the format `version` whose defaults all of its runs use."""

    options: Values
    version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the plan in the file `path`."""
        options = read_yaml(path)
        version = options.pop("format_version", UNVERSIONED_FORMAT)
        check_version(path, version)
        return cls(options, version)

    def write(self, path: Path, options: Values) -> None:
        """Write `options` to `path`, under this plan's version."""
        write_text(path, dump_options(options, self.version))

    def add_defaults(self, run_options: Values) -> Values:
        """Return `run_options` with this version's defaults, where the current ones differ."""
        entries = METHODS | BASE_MODELS
        external_models = {name for name, entry in entries.items() if is_external(entry)}
        return add_format_defaults(run_options, self.version, external_models)
