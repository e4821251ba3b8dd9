"""A publisher's files: in a directory or in a zip or tar archive, gzipped or not."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from recbole_fair.errors import InputError

_ARCHIVE_ERRORS = (BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


class RawFiles:
    """The publisher's files `names`, in the directory, archive or single file `path`."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        if not path.exists():
            raise InputError(f"raw_path {path} does not exist. Check the path.")
        self.path, self.names = path, names

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Yield the decompressed content of the file `name`. An archive is never extracted."""
        # Imported late: it loads pandas, and a mistyped data set name must fail at once.
        from recbole_fair.io.files import decompress_file

        try:
            with ExitStack() as stack:
                member_name, file = self._open_member(name, stack)
                stack.enter_context(file)
                yield stack.enter_context(decompress_file(file, member_name)[0])
        except _ARCHIVE_ERRORS as error:
            raise InputError(
                f"{self.path} is not a whole archive ({error}). Download it again."
            ) from error

    def _open_member(self, name: str, stack: ExitStack) -> tuple[str, Any]:
        def matches_name(member: object) -> bool:
            return PurePosixPath(str(member)).name.lower().removesuffix(".gz") == name.lower()

        file_name = self.path.name.lower()
        if self.path.is_dir():
            paths = [*self.path.glob("*"), *self.path.glob("*/*")]
            for path in sorted(paths, key=lambda path: (len(path.parts), path.name)):
                if matches_name(path.name):
                    return path.name, path.open("rb")
        elif file_name.endswith(".zip"):
            archive = stack.enter_context(ZipFile(self.path))
            for member in filter(matches_name, archive.namelist()):
                return member, archive.open(member)
        elif file_name.endswith((".tar", ".tar.gz", ".tgz")):
            tar = stack.enter_context(tarfile.open(self.path))  # noqa: SIM115
            for entry in tar:
                if entry.isfile() and matches_name(entry.name):
                    return entry.name, tar.extractfile(entry)
        elif len(self.names) == 1:
            return self.path.name, self.path.open("rb")
        raise InputError(
            f"{self.path} should hold one {name}, but has none. "
            "Pass the publisher's archive, or its directory, as raw_path."
        )
