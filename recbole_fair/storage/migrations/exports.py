"""Migration of the manifests of exports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def get_legacy_checksums(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Return the SHA-256 checksums by file name that `manifest` holds, if it has any.

    Exports that release 0.5.0 or earlier wrote have no checksums.json.
    """
    checksums = manifest.get("sha256") or {}
    return {"prices.parquet": checksums} if isinstance(checksums, str) else checksums


def is_debias_run_without_export(directory: Path) -> bool:
    """Return whether `directory` is a `debias` run of format 1, whose model replaces an export."""
    return (directory / "data" / "own").is_dir()
