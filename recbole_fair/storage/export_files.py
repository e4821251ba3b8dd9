"""The files that every export has: a JSON manifest, and checksums of all files."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from recbole_fair.errors import InputError
from recbole_fair.storage.migrations.exports import get_legacy_checksums
from recbole_fair.storage.run_files import write_json

EXPORT, CHECKSUMS = "export", "checksums.json"


def find_export(path: Path, manifest_name: str) -> Path | None:
    """Return the export directory, which is `path` or `path/export`, if it has `manifest_name`."""
    directories = (path, path / EXPORT)
    return next((parent for parent in directories if (parent / manifest_name).is_file()), None)


def write_manifest(path: Path, manifest: BaseModel) -> None:
    """Write `manifest` to `path`, then the checksums of all files next to it. Call this last."""
    path.write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    checksums = {file.name: _compute_checksum(file) for file in sorted(path.parent.iterdir())}
    write_json(path.parent / CHECKSUMS, checksums)


def read_manifest[ManifestT: BaseModel](
    path: Path,
    manifest_type: type[ManifestT],
    latest_version: int,
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> ManifestT:
    """Verify the checksums of the whole export, and return the manifest at `path`.

    Args:
        path: The manifest file.
        manifest_type: The model that validates it.
        latest_version: The highest `format_version` that this release can read.
        migrate: Converts the manifest's JSON from any format version to `latest_version`.
    """
    with report_damaged_file(path):
        stored = json.loads(path.read_bytes())
        version = int(stored["format_version"])
    if version > latest_version:
        raise InputError(
            f"{path.parent} has format version {version}. Upgrade recbole_fair to use it."
        )
    _verify_checksums(path.parent, stored)
    with report_damaged_file(path):
        return manifest_type.model_validate(migrate(stored))


@contextmanager
def report_damaged_file(path: Path) -> Iterator[Path]:
    """Convert an error in reading `path`, a file that this package wrote, to an `InputError`."""
    try:
        yield path
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Restore it.") from error


def _verify_checksums(directory: Path, manifest: dict[str, Any]) -> None:
    checksums = get_legacy_checksums(manifest)
    if not checksums or (directory / CHECKSUMS).exists():
        with report_damaged_file(directory / CHECKSUMS) as path:
            checksums = dict(json.loads(path.read_bytes()))
    for name, expected in checksums.items():
        if not (directory / name).is_file() or _compute_checksum(directory / name) != expected:
            raise InputError(
                f"{directory / name} is missing or has changed. Copy the whole directory again."
            )


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
