"""The directory that a command writes. It is locked, and never replaced or overwritten."""

import errno
import logging
import os
import re
import shlex
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from recbole_fair.errors import InputError
from recbole_fair.storage.atomic import (
    list_temporary_paths,
    remove_stale_paths,
    restrict_permissions,
    write_atomically,
)
from recbole_fair.storage.run_files import CONFIG, RESULT, SWEEP_PLAN

logger = logging.getLogger(__name__)

_LOCK, _STAGING = ".lock", ".recbole_fair.staging"
# The suffix of a name that `from_options` generated. Any other directory is the user's own.
_GENERATED_NAME = re.compile(r"-\d{8}-\d{6}-[0-9a-f]{6}$")


@dataclass(frozen=True)
class OutputDirectory:
    """A command's output directory.

    All writes happen inside `path`. So an existing directory keeps its inode and permissions, and
    may be a symbolic link, a mount point or the working directory.

    Attributes:
        path: The directory. It need not exist.
        resume: Whether it may already contain the files of an interrupted command.
    """

    path: Path
    resume: bool = False

    @classmethod
    def from_path(cls, output_dir: str | PathLike[str], resume: bool = False) -> Self:
        """Return the directory `output_dir`. Raise `InputError` if it cannot be written to."""
        directory = cls(Path(output_dir).expanduser().absolute(), resume)
        directory._check_is_available()
        return directory

    @classmethod
    def from_options(
        cls,
        output_dir: str | PathLike[str] | None,
        checkpoint_dir: str | PathLike[str],
        prefix: str,
        resume: bool = False,
    ) -> Self:
        """Return `output_dir`, or else a new directory `prefix`-TIME-SUFFIX in `checkpoint_dir`."""
        if output_dir is None:
            name = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
            output_dir = Path(checkpoint_dir) / name
        return cls.from_path(output_dir, resume)

    @contextmanager
    def write(self, sources: Iterable[object] = ()) -> Iterator[Path]:
        """Lock the directory, and yield an empty staging directory inside it.

        On success the staged files move into `path`, with result.json last. On failure none does.

        Args:
            sources: Inputs that hold attributes. The files get permissions no wider than theirs.
        """
        with self._lock() as is_created:
            private_directory = self.path / _STAGING
            staging_directory = private_directory / "output"
            try:
                private_directory.mkdir(mode=0o700)
                staging_directory.mkdir()
                yield staging_directory
                restrict_permissions(staging_directory, sources)
                if is_created:
                    self.path.chmod(stat.S_IMODE(staging_directory.stat().st_mode))
                self._commit(staging_directory)
            except OSError as error:
                filename = str(error.filename or staging_directory)
                if error.errno and filename.startswith(str(staging_directory)):
                    filename = filename.replace(str(staging_directory), str(self.path))
                    raise OSError(error.errno, os.strerror(error.errno), filename) from error
                raise
            finally:
                shutil.rmtree(private_directory, ignore_errors=True)

    @contextmanager
    def write_resumable(self, resume_command: str, plan_name: str = CONFIG) -> Iterator[Path]:
        """Lock the directory and yield it. Each file that the caller writes survives a failure.

        Args:
            resume_command: The command that continues after an interruption, without `output_dir`.
            plan_name: The file of options. If nothing else was written, it is removed again.
        """
        with self._lock():
            was_empty = not self._list_entries()

            def has_progress() -> bool:
                return not was_empty or not self._list_entries() <= {plan_name}

            try:
                yield self.path
            except (KeyboardInterrupt, OSError) as error:
                if not has_progress():
                    raise
                quoted_path = shlex.quote(str(self.path))
                command = f"recbole-fair {resume_command} --output_dir={quoted_path}"
                if isinstance(error, OSError):
                    logger.warning("What was saved is intact. Continue with: %s", command)
                    raise
                raise KeyboardInterrupt(f"Continue with: {command}") from error
            finally:
                if not has_progress():
                    (self.path / plan_name).unlink(missing_ok=True)

    @contextmanager
    def _lock(self) -> Iterator[bool]:
        """Create and lock the directory. Yield whether this call created it."""
        target = self.path.resolve()
        is_created = not target.exists()
        target.mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            if is_created:
                cleanup.callback(_remove_if_empty, target)
            message = f"Another run is writing to {self.path}. Choose another output_dir."
            cleanup.enter_context(_hold_lock(self.path / _LOCK, message))
            # Another command may have finished since `from_path`.
            self._check_is_available()
            shutil.rmtree(self.path / _STAGING, ignore_errors=True)
            for directory in (target.parent, target, target / "runs", target / "trials"):
                remove_stale_paths(directory)
            _remove_abandoned_directories(target.parent)
            yield is_created

    def _commit(self, staging_directory: Path) -> None:
        """Move the entries of `staging_directory` into `path`, and roll back on failure."""
        entries = sorted(staging_directory.iterdir(), key=lambda entry: entry.name == RESULT)
        with ExitStack() as rollback:
            for entry in entries:
                if os.path.lexists(target := self.path / entry.name):
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
                entry.rename(target)
                rollback.callback(target.rename, entry)
            rollback.pop_all()

    def _check_is_available(self) -> None:
        entries = self._list_entries()
        if self.path.is_file() or (entries and not self.resume):
            is_resumable = bool({CONFIG, SWEEP_PLAN} & entries) and RESULT not in entries
            raise InputError(
                f"output_dir {self.path} already holds files, which are never overwritten. Choose "
                f"another{', or continue that run with --resume=true' if is_resumable else ''}."
            )

    def _list_entries(self) -> set[str]:
        """Return the names in the directory, except for locks and temporary paths."""
        if not self.path.is_dir():
            return set()
        paths = set(self.path.iterdir()) - set(list_temporary_paths(self.path))
        return {path.name for path in paths} - {_LOCK, _STAGING}


@contextmanager
def write_output_file(output_path: Path) -> Iterator[Path]:
    """Lock `output_path`, and yield a temporary path that is renamed to it on success.

    Raises:
        InputError: If `output_path` exists, or another command is writing to it.
    """
    target = output_path.resolve()
    _check_is_absent(output_path)
    message = f"Another command is writing to {output_path}. Choose another path."
    with _hold_lock(target.with_name(f".{target.name}{_LOCK}"), message):
        # Another command may have finished since the first check.
        _check_is_absent(output_path)
        with write_atomically(target) as temporary_path:
            yield temporary_path


def _check_is_absent(output_path: Path) -> None:
    if output_path.exists():
        raise InputError(f"{output_path} exists, and is never overwritten. Choose another path.")


@contextmanager
def _hold_lock(lock_path: Path, error_message: str) -> Iterator[None]:
    """Hold `lock_path`, and then remove it. Raise `error_message` if another writer holds it."""
    lock = FileLock(lock_path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(error_message) from None
    try:
        yield
    finally:
        # Unlinking before the release keeps a second writer from locking a file that is about to
        # disappear. Windows cannot unlink an open file; there `release` removes it.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


def _remove_abandoned_directories(parent: Path) -> None:
    """Remove what killed commands staged in subdirectories of `parent`. It may hold attributes."""
    for staging_directory in parent.glob(f"*/{_STAGING}"):
        directory = staging_directory.parent
        # A running command holds its lock, and another user's lock raises PermissionError.
        with suppress(InputError, OSError):
            with _hold_lock(directory / _LOCK, f"{directory} is in use."):
                shutil.rmtree(staging_directory)
            if _GENERATED_NAME.search(directory.name):
                directory.rmdir()


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
