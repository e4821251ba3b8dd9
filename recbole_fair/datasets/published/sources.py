"""Finds a data set's atomic files, converting a known set on first use."""

import hashlib
import json
import logging
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock

from recbole_fair.datasets.published.download import download
from recbole_fair.datasets.published.raw_files import RawFiles
from recbole_fair.errors import InputError, suggest
from recbole_fair.files import BUNDLED, recbole_folder
from recbole_fair.storage.atomic import create_temporary_directory, write_atomically

logger = logging.getLogger(__name__)

# Each module has FILES, LICENSE_NOTICE, DOWNLOAD_SOURCE and convert(raw, directory).
CONVERTERS = {
    "ml-1m": "recbole_fair.datasets.published.movielens",
    "insurance": "recbole_fair.datasets.published.insurance",
    "renttherunway": "recbole_fair.datasets.published.renttherunway",
    "lastfm-360k": "recbole_fair.datasets.published.lastfm",
}
_SOURCE_RECORD = "source.json"


def locate_dataset(settings: Mapping[str, Any]) -> Path:
    """Return the directory of the data set in `settings`. A published one is converted if
    absent."""
    name = settings["dataset"]
    directory = Path(settings["data_path"]) / name
    if name in CONVERTERS and (settings["raw_path"] or not _has_files(directory)):
        _convert_once(import_module(CONVERTERS[name]), directory, settings)
    elif settings["raw_path"]:
        raise InputError(
            f"raw_path applies to {', '.join(CONVERTERS)}, not to '{name}'. "
            "For a directory of atomic files, pass its parent as data_path."
        )
    if existing := _find_existing_directory(directory, name):
        return existing
    local_names = [path.parent.name for path in Path(settings["data_path"]).glob("*/*.inter")]
    known_names = [*CONVERTERS, *_list_bundled_datasets(), *local_names]
    raise InputError(
        f"Unknown dataset '{name}': there are no atomic files in {directory}. "
        f"{suggest(name, known_names)} Or set data_path to its parent."
    )


def disable_downloads(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's `stored` options, changed so that opening it neither downloads nor writes.

    A stored run may be someone else's, so its URLs and paths are never used. Data is converted
    only if the caller's `overrides` have both `raw_path` and `data_path`.
    """
    data_path = Path(overrides.get("data_path") or stored["data_path"]).expanduser()
    name = str(stored["dataset"])
    will_convert = overrides.get("raw_path") and overrides.get("data_path")
    if not (will_convert or _find_existing_directory(data_path / name, name)):
        remedy = f", after `recbole-fair convert {name}` if need be" if name in CONVERTERS else ""
        raise InputError(
            f"This run's data is not in {data_path / name}, and opening a run never downloads. "
            f"Pass its parent directory as --data_path{remedy}."
        )
    return {**stored, "raw_path": None, "download_url": None}


def _list_bundled_datasets() -> dict[str, Path]:
    return {
        "ml-100k": recbole_folder() / "dataset_example" / "ml-100k",
        "tiny": BUNDLED / "dataset_atomic" / "tiny",
    }


def _find_existing_directory(directory: Path, name: str) -> Path | None:
    return directory if _has_files(directory) else _list_bundled_datasets().get(name)


def _has_files(directory: Path) -> bool:
    return directory.is_dir() and any(directory.iterdir())


def _convert_once(converter: ModuleType, directory: Path, settings: Mapping[str, Any]) -> None:
    raw = RawFiles(Path(settings["raw_path"]), converter.FILES) if settings["raw_path"] else None
    if not _has_files(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        # Runs that start together wait here for the first one's files.
        with (
            FileLock(directory.with_name(f".{directory.name}.lock")),
            create_temporary_directory(directory) as temporary_directory,
        ):
            if not _has_files(directory):
                logger.warning(converter.LICENSE_NOTICE)
                _convert(
                    converter,
                    raw or _download_raw_files(converter, settings, temporary_directory),
                    directory,
                    bool(raw),
                )
                return
    record = directory / _SOURCE_RECORD
    if raw and (
        not record.is_file() or record.read_text() != _format_source_record(converter, raw)
    ):
        raise InputError(
            f"{directory} holds files that were not converted from {raw.path}. Leave out raw_path "
            "to use them, or choose another data_path to convert afresh."
        )


def _download_raw_files(
    converter: ModuleType, settings: Mapping[str, Any], temporary_directory: Path
) -> RawFiles:
    url = settings["download_url"]
    if not url:
        raise InputError(
            f"{settings['dataset']} cannot be downloaded for you. Get {converter.DOWNLOAD_SOURCE}, "
            "and pass it as --raw_path=FILE."
        )
    archive = temporary_directory / url.rpartition("/")[2]
    download(url, settings["download_md5"], archive, settings["show_progress"])
    return RawFiles(archive, converter.FILES)


def _convert(converter: ModuleType, raw: RawFiles, directory: Path, is_user_copy: bool) -> None:
    """Convert `raw` into `directory`, which inherits its permissions if `is_user_copy`. A
    download is public."""
    with write_atomically(directory, [raw.path] if is_user_copy else []) as temporary_path:
        temporary_path.mkdir()
        for line in converter.convert(raw, temporary_path):
            logger.info(line)
        (temporary_path / _SOURCE_RECORD).write_text(_format_source_record(converter, raw))
    logger.info("Atomic files written to %s", directory)


def _format_source_record(converter: ModuleType, raw: RawFiles) -> str:
    """Return JSON with a digest of each file's content, so that an archive and its extracted
    directory are the same source."""
    digests = {}
    for name in converter.FILES:
        digest = hashlib.sha256()
        with raw.open(name) as file:
            while block := file.read(1 << 20):
                digest.update(block)
        digests[name] = digest.hexdigest()
    return json.dumps({"sha256": digests}, indent=2) + "\n"
