"""Converts Last.fm-360K. The text is streamed, and three integers per row stay in memory."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recbole_fair.datasets.published.raw_files import RawFiles
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.files import write_atomic

FILES = PLAYS, PROFILES = ("usersha1-artmbid-artname-plays.tsv", "usersha1-profile.tsv")
DOWNLOAD_SOURCE = "lastfm-dataset-360K.tar.gz from https://zenodo.org/records/6090214"
LICENSE_NOTICE = (
    "Last.fm-360K (Celma 2010) is distributed with Last.fm's permission, for non-commercial "
    "use only."
)

_AGE_RANGE = 6, 99
_ROWS_PER_WRITE = 1 << 20


def convert(raw: RawFiles, directory: Path) -> list[str]:
    """Write the atomic files for `raw` into `directory`, and return a summary of the conversion."""
    row_counts: Counter[str] = Counter()
    users: dict[bytes, int] = {}
    artists: dict[bytes, int] = {}
    pairs, play_counts = [], []
    for batch in _read_batches(raw, PLAYS, ["user", "id", "name", "plays"], row_counts):
        has_play_count = pc.match_substring_regex(batch["plays"], r"^0*[1-9][0-9]{0,14}\s*$")
        has_artist = pc.or_(pc.not_equal(batch["id"], b""), pc.not_equal(batch["name"], b""))
        kept = batch.filter(
            pc.and_(pc.and_(has_play_count, has_artist), pc.not_equal(batch["user"], b""))
        )
        row_counts["unusable"] += len(batch) - len(kept)
        is_blank = pc.equal(kept["id"], b"")
        row_counts["blank"] += is_blank.true_count
        by_name = pc.binary_join_element_wise(b"name:", kept["name"], b"")
        artist = _encode_ids(pc.if_else(is_blank, by_name, kept["id"]), artists)
        pairs.append(_encode_ids(kept["user"], users) << 32 | artist)
        play_counts.append(
            pc.utf8_trim_whitespace(kept["plays"].cast(pa.string())).cast(pa.int64())
        )
    if not users:
        raise InputError(f"{PLAYS} in {raw.path} has no play counts. Get {DOWNLOAD_SOURCE}.")
    keys, pair_indices = np.unique(np.concatenate(pairs), return_inverse=True)
    del pairs
    log_counts = np.log(np.bincount(pair_indices, np.concatenate(play_counts)))
    ratings = (1 + 4 * (log_counts - log_counts.min()) / (np.ptp(log_counts) or 1)).round(4)
    user_ids, artist_ids = _decode_ids(users), _decode_ids(artists)
    for start in range(0, len(keys), _ROWS_PER_WRITE):
        part = slice(start, start + _ROWS_PER_WRITE)
        columns = {
            "user_id:token": user_ids.take(keys[part] >> 32),
            "item_id:token": artist_ids.take(keys[part] & 0xFFFFFFFF),
            "rating:float": ratings[part],
        }
        write_atomic(directory / "lastfm-360k.inter", pa.table(columns), append=start > 0)
    return [
        f"{len(keys):,} ratings (log plays, scaled to 1-5), {len(users):,} users, "
        f"{len(artists):,} artists.",
        f"Dropped, no user, artist or positive play count: {row_counts['unusable']:,}",
        f"Blank artist id, so known by name: {row_counts['blank']:,}",
        f"Repeated user and artist, plays added up: {len(pair_indices) - len(keys):,}",
        *_convert_profiles(raw, directory, row_counts),
        f"Dropped, a line with the wrong number of cells: {row_counts['ragged']:,}",
    ]


def _convert_profiles(raw: RawFiles, directory: Path, row_counts: Counter[str]) -> list[str]:
    names = ["user", "gender", "age", "country", "signup"]
    table = pa.Table.from_batches(list(_read_batches(raw, PROFILES, names, row_counts))).to_pandas()
    table = table.apply(lambda column: column.str.decode("utf-8", "replace"))
    table = table[table["user"] != ""].drop_duplicates("user")
    ages = pd.to_numeric(table["age"], errors="coerce")
    columns = {
        "user_id:token": table["user"],
        "gender:token": table["gender"].where(table["gender"].isin(["f", "m"])),
        "age:float": ages.where(ages.between(*_AGE_RANGE)),
        "country:token": table["country"],
    }
    write_atomic(directory / "lastfm-360k.user", pd.DataFrame(columns))
    return [
        f"Gender unknown, not f or m: {columns['gender:token'].isna().sum():,} of {len(table):,} "
        "profiles",
        f"Age unknown, blank: {ages.isna().sum():,}; made unknown, outside "
        f"{_AGE_RANGE[0]}-{_AGE_RANGE[1]}: {ages.count() - columns['age:float'].count():,}",
    ]


def _read_batches(
    raw: RawFiles, name: str, columns: list[str], row_counts: Counter[str]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the file `name` as bytes, with no quoting: artist names have stray
    quotes and invalid UTF-8. Ragged rows are counted in `row_counts`."""

    def skip_row(_: object) -> str:
        row_counts["ragged"] += 1
        return "skip"

    with raw.open(name) as file:
        try:
            yield from csv.open_csv(
                file,
                csv.ReadOptions(column_names=columns, block_size=1 << 24, use_threads=False),
                csv.ParseOptions(delimiter="\t", quote_char=False, invalid_row_handler=skip_row),
                csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.binary())),
            )
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{name} in {raw.path} is unreadable ({error}). Get {DOWNLOAD_SOURCE}."
            ) from error


def _encode_ids(column: pa.Array, id_indices: dict[bytes, int]) -> np.ndarray:
    encoded = column.dictionary_encode()
    indices = [
        id_indices.setdefault(text, len(id_indices)) for text in encoded.dictionary.to_pylist()
    ]
    return np.array(indices, dtype=np.int64)[encoded.indices.to_numpy()]


def _decode_ids(id_indices: dict[bytes, int]) -> pa.Array:
    return pa.array([text.decode("utf-8", "backslashreplace") for text in id_indices])
