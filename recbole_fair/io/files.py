"""The sources of tables: lists a directory's part files, and opens a file by its name."""

import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from compression.zstd import ZstdError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path, PurePath
from typing import IO, Self
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_fair.errors import InputError
from recbole_fair.io.schemas import cast_to_schema, unify_schemas

type Source = str | PathLike[str] | pd.DataFrame | TableBatch

SUPPORTED_FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet, Feather, ORC and .xlsx"
FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "delimited"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), "feather"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    **dict.fromkeys(
        (".xls", ".ods", ".pkl", ".pickle", ".pt", ".pth", ".tar", ".tgz", ".h5", ".avro", ".bin"),
        "unsupported",
    ),
    **dict.fromkeys((".inter", ".user", ".item"), "delimited"),
    ".json": "json",
    ".orc": "orc",
}
# Hive writes parts with no suffix, and batch inference services append their own.
_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "feather": rb"ARROW1\0",
    # A text file's first column name may start with these letters too.
    "orc": rb"(?s)ORC.*[\0-\x08]",
    # Avro, and Hadoop's SequenceFile and RCFile.
    "unsupported": rb"(Obj|SEQ|RCF)[\x01-\x06]",
    "jsonl": rb'\{\s*"',
}
# A table format's marker, relative to its root. Its data files keep deleted and replaced rows.
_TABLE_FORMAT_MARKERS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
}
_READ_ERRORS = (
    *(pa.ArrowException, OSError, EOFError, UnicodeError),
    *(BadZipFile, zlib.error, lzma.LZMAError, ZstdError),
)


@dataclass(frozen=True)
class TableBatch:
    """Rows that have been read from a table.

    Attributes:
        name: The table's name in messages.
        table: The rows.
        row_numbers: Each row's number among the source's data rows, from 1. Shape (len(table),).
        has_types: False if the format has no types, so that every cell is a string.
        notes: Messages on how the source was read.
        dropped_rows: The number of omitted rows, by a clause that gives the reason.
    """

    name: str
    table: pa.Table
    row_numbers: pd.Index
    has_types: bool
    notes: list[str] = field(default_factory=list)
    dropped_rows: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.table)

    def slice(self, start: int, length: int) -> Self:
        """Return up to `length` rows from the index `start`, without a copy."""
        row_numbers = self.row_numbers[start : start + length]
        return replace(self, table=self.table.slice(start, length), row_numbers=row_numbers)

    def filter(self, mask: np.ndarray, reason: str | None = None) -> Self:
        """Return the rows where `mask` is true. The others are counted under `reason`, if any."""
        if mask.all():
            return self
        dropped_rows = Counter({reason: int((~mask).sum())} if reason else {})
        return replace(
            self,
            table=self.table.filter(mask),
            row_numbers=self.row_numbers[mask],
            dropped_rows=self.dropped_rows + dropped_rows,
        )


@dataclass(frozen=True)
class PartFile:
    """One file of a table.

    Attributes:
        path: The file.
        partition_keys: The column values that its `key=value` directories encode.
        sheet: The sheet to read, if the file is a workbook and the user named one.
    """

    path: Path
    partition_keys: dict[str, str | None] = field(default_factory=dict)
    sheet: str | None = None


def concat_batches(batches: Sequence[TableBatch], name: str) -> TableBatch:
    """Return the rows of all `batches` of the table `name`, with their schemas unified."""
    if not batches:
        return TableBatch(name, pa.table({}), pd.RangeIndex(0), has_types=False)
    schema = unify_schemas([batch.table.schema for batch in batches], name)
    return TableBatch(
        name,
        pa.concat_tables(cast_to_schema(batch.table, schema, name) for batch in batches),
        pd.Index(batches[0].row_numbers).append([batch.row_numbers for batch in batches[1:]]),
        all(batch.has_types for batch in batches),
        list(dict.fromkeys(note for batch in batches for note in batch.notes)),
        sum((batch.dropped_rows for batch in batches), Counter()),
    )


def list_part_files(source: str | PathLike[str]) -> list[PartFile]:
    """Return the files of the file or directory `source`. `book.xlsx#Users` names a sheet."""
    path, (workbook, _, sheet) = Path(source).expanduser(), str(source).rpartition("#")
    if FORMAT_BY_SUFFIX.get(Path(workbook).suffix.lower()) == "workbook" and not path.exists():
        return [PartFile(Path(workbook).expanduser(), sheet=sheet)]
    if not path.is_dir():
        return [PartFile(path)]
    return [
        PartFile(file, _parse_partition_keys(file.relative_to(path)))
        for file in sorted(_walk_data_files(path))
    ]


@contextmanager
def open_file(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """Yield the decompressed content of `path` and its format, a value of `FORMAT_BY_SUFFIX`.

    An I/O or parsing error in the `with` block becomes an InputError that names `path`.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        with ExitStack() as stack:
            file, name = stack.enter_context(pa.OSFile(str(path))), path.name
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(ZipFile(path))
                name = _get_only_member(archive, path)
                file = stack.enter_context(archive.open(name))
            elif path.suffix.lower() not in FORMAT_BY_SUFFIX and _read_format(file) != "parquet":
                # In pandas' `x.parquet.gz`, the suffix names a codec inside the Parquet file.
                file, name = decompress_file(file, name)
                stack.enter_context(file)
            yield file, FORMAT_BY_SUFFIX.get(PurePath(name).suffix.lower()) or _read_format(file)
    except MemoryError:
        # ArrowMemoryError is also an ArrowException, and the file is not its cause.
        raise
    except _READ_ERRORS as error:
        if "Failed to launch worker thread" in str(error):
            raise MemoryError from error
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"{path} could not be read: {cause}. Check that it is complete, and that its "
            "extension names its format."
        ) from error


def decompress_file(file: IO[bytes], name: str) -> tuple[IO[bytes], str]:
    """Return `file` decompressed as the suffix of `name` implies, and `name` without it."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    compression = infer_compression(name)
    if compression is None:
        return file, name
    return compr[compression](file, mode="rb"), PurePath(name).stem


def _read_format(file: IO[bytes]) -> str:
    """Return the format that the first bytes of `file` indicate, and rewind it."""
    head = file.read(32)
    file.seek(0)
    formats = (name for name, signature in _SIGNATURES.items() if re.match(signature, head))
    return next(formats, "delimited")


def _get_only_member(archive: ZipFile, path: Path) -> str:
    files = [member.filename for member in archive.infolist() if not member.is_dir()]
    tables = [name for name in files if not _is_hidden(PurePath(name).name)]
    if len(tables) != 1:
        raise InputError(f"{path} holds {len(tables)} files, not one table. Extract it.")
    return tables[0]


def _is_hidden(name: str) -> bool:
    """Finder and Spark add files such as `._users.csv` and `_SUCCESS`. `_day=1` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _walk_data_files(root: Path) -> Iterator[Path]:
    """Yield the non-empty data files under `root`, following symbolic links.

    `pyarrow.dataset` would silently skip a broken link, and read a linked directory twice.
    """

    def raise_unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename} could not be listed: {error.strerror}.") from error

    visited: dict[Path, Path] = {}
    checked: set[Path] = set()
    for directory, subdirectories, names in root.walk(
        on_error=raise_unreadable, follow_symlinks=True
    ):
        target = directory.resolve()
        if visited.setdefault(target, directory) != directory:
            raise InputError(
                f"{visited[target]} and {directory} are the same directory, whose rows would be "
                "read twice. Remove the link, or pass only one of them."
            )
        for ancestor in {target, *target.parents} - checked:
            _check_not_table_format(ancestor, directory)
            checked.add(ancestor)
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        for path in (directory / name for name in names if not _is_hidden(name)):
            if not path.exists():
                raise InputError(f"{path} is a broken symbolic link. Repair or remove it.")
            if path.stat().st_size:
                yield path


def _check_not_table_format(ancestor: Path, directory: Path) -> None:
    for marker, table_format in _TABLE_FORMAT_MARKERS.items():
        if any(ancestor.glob(marker)):
            relation = "is" if ancestor == directory.resolve() else f"is inside {ancestor},"
            raise InputError(
                f"{directory} {relation} {table_format}, whose files keep deleted rows. Export "
                "it as Parquet to another directory."
            )


def _parse_partition_keys(relative_path: Path) -> dict[str, str | None]:
    """Return the Hive partition keys in `relative_path`, as strings so that `007` is kept."""
    segments = [segment for segment in relative_path.parent.parts if "=" in segment]
    if not segments:
        return {}
    import pyarrow.dataset as ds

    names = dict.fromkeys(unquote(segment.partition("=")[0]) for segment in segments)
    partitioning = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    keys = ds.get_partition_keys(partitioning.parse(relative_path.as_posix()))
    return {name: keys[name] for name in names}
