"""Converts MovieLens-1M, with the columns of RecBole's own ml-1m."""

import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from recbole_fair.datasets.published.raw_files import RawFiles
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.files import write_atomic

FILES = ("ratings.dat", "users.dat", "movies.dat")
DOWNLOAD_SOURCE = "ml-1m.zip from https://grouplens.org/datasets/movielens/1m/"
LICENSE_NOTICE = (
    "MovieLens belongs to GroupLens Research (Harper and Konstan 2015). It is licensed for "
    "research: cite it, and ask GroupLens before any commercial use or redistribution. "
    "The terms: https://files.grouplens.org/datasets/movielens/ml-1m-README.txt"
)


def convert(raw: RawFiles, directory: Path) -> list[str]:
    """Write the atomic files for `raw` into `directory`, and return a summary of the conversion."""
    string, integer = pa.string(), pa.int64()
    ratings = _read_dat_file(
        raw,
        "ratings.dat",
        {
            "user_id:token": integer,
            "item_id:token": integer,
            "rating:float": integer,
            "timestamp:float": integer,
        },
    )
    user_columns = ("user_id", "gender", "age", "occupation", "zip_code")
    users = _read_dat_file(raw, "users.dat", {f"{name}:token": string for name in user_columns})
    movies = _read_dat_file(
        raw, "movies.dat", dict.fromkeys(("id", "title", "genres"), string)
    ).to_pandas()
    titles = movies["title"].str.extract(r"^(.*?)\s*(?:\((\d{4})\))?\s*$")
    items = {
        "item_id:token": movies["id"],
        "movie_title:token_seq": titles[0],
        "release_year:token": titles[1],
        "genre:token_seq": movies["genres"].str.replace("|", " ", regex=False),
    }
    write_atomic(directory / "ml-1m.inter", ratings)
    write_atomic(directory / "ml-1m.user", users)
    write_atomic(directory / "ml-1m.item", pd.DataFrame(items))
    return [f"{len(ratings):,} ratings, {len(users):,} users and {len(movies):,} films; all kept."]


def _read_dat_file(raw: RawFiles, name: str, columns: dict[str, pa.DataType]) -> pa.Table:
    with raw.open(name) as file:
        content = file.read().decode("latin-1").replace("::", "\t").encode()
    try:
        return csv.read_csv(
            io.BytesIO(content),
            csv.ReadOptions(column_names=list(columns)),
            csv.ParseOptions(delimiter="\t", quote_char=False),
            csv.ConvertOptions(column_types=columns, null_values=[]),
        )
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{name} in {raw.path} is not as GroupLens publishes it ({error}). "
            "Use an unedited copy."
        ) from error
