"""Atomic writes: a file or directory appears complete or not at all."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# A writer holds the lock next to its temporary directory. The operating system releases the lock
# if the writer is killed, which marks the temporary directory as stale.
_TEMPORARY_SUFFIX, _LOCK_SUFFIX = ".partial", ".writing"


@contextmanager
def write_atomically(target: Path, sources: Iterable[object] = ()) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success.

    Args:
        target: The final path. An existing file is replaced.
        sources: The inputs whose permissions limit those of `target`. See `restrict_permissions`.
    """
    with create_temporary_directory(target) as temporary_directory:
        # The temporary directory has mode 0700. This one has the mode that the umask gives.
        temporary_path = temporary_directory / "output" / target.name
        temporary_path.parent.mkdir()
        yield temporary_path
        restrict_permissions(temporary_path, sources)
        temporary_path.replace(target)


def write_text(target: Path, text: str) -> None:
    """Write `text` to `target` atomically, as UTF-8 and without newline translation."""
    with write_atomically(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


@contextmanager
def create_temporary_directory(target: Path) -> Iterator[Path]:
    """Yield a directory of mode 0700 next to `target`, and remove it afterwards.

    If this process is killed, the next write to the same parent directory removes it. An `OSError`
    about a temporary path is raised with `target` as its file name.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_paths(target.parent)
    stem = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
    directory, lock_path = Path(f"{stem}{_TEMPORARY_SUFFIX}"), Path(f"{stem}{_LOCK_SUFFIX}")
    try:
        with FileLock(lock_path):
            try:
                directory.mkdir(mode=0o700)
                yield directory
            finally:
                shutil.rmtree(directory, ignore_errors=True)
    except OSError as error:
        if error.errno and str(error.filename or stem).startswith(str(stem)):
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from error
        raise
    finally:
        with suppress(OSError):
            lock_path.unlink()


def list_temporary_paths(directory: Path) -> list[Path]:
    """Return the temporary directories of unfinished writes in `directory`, and their locks."""
    paths = directory.glob(f".*.{'[0-9a-f]' * 8}.*")
    return [path for path in paths if path.suffix in (_TEMPORARY_SUFFIX, _LOCK_SUFFIX)]


def remove_stale_paths(directory: Path) -> None:
    """Remove the temporary paths that killed processes left in `directory`."""
    for lock_path in {path.with_suffix(_LOCK_SUFFIX) for path in list_temporary_paths(directory)}:
        # A held lock raises Timeout, and another user's raises PermissionError.
        with suppress(OSError):
            with FileLock(lock_path, timeout=0):
                shutil.rmtree(lock_path.with_suffix(_TEMPORARY_SUFFIX), ignore_errors=True)
            lock_path.unlink()


def restrict_permissions(output: Path, sources: Iterable[object]) -> None:
    """Make the file or directory tree `output` no more readable than any of `sources`.

    Elements of `sources` that are not existing paths, such as DataFrames, are ignored.
    """
    paths = [Path(path).expanduser() for path in sources if isinstance(path, str | os.PathLike)]
    # The sheet name in `book.xlsx#Users` is not part of the file name.
    paths = [
        path if path.exists() else Path(str(path).rpartition("#")[0] or path) for path in paths
    ]
    paths = [entry.resolve() for path in paths if path.exists() for entry in _list_tree(path)]
    if not paths:
        return
    # A private ancestor protects a source, so its mode counts unless it also contains `output`.
    ancestors = {parent for path in paths for parent in path.parents}
    ancestors -= set(output.resolve().parents)
    group_id, denied_bits = output.stat().st_gid, 0
    for path in (*paths, *ancestors):
        status = path.stat()
        other_bit = stat.S_IROTH if path.is_file() else stat.S_IXOTH
        group_bit = other_bit << 3 if status.st_gid == group_id else other_bit
        denied_bits |= 0 if status.st_mode & other_bit else stat.S_IRWXO
        denied_bits |= 0 if status.st_mode & group_bit else stat.S_IRWXG
    for path in _list_tree(output) if denied_bits else []:
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~denied_bits)


def _list_tree(path: Path) -> list[Path]:
    return [path, *(entry for entry in path.rglob("*") if entry.exists())]
