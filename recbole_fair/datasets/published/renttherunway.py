"""Converts RentTheRunway's reviews a line at a time, without their text."""

import json
from pathlib import Path

import pandas as pd

from recbole_fair.datasets.published.raw_files import RawFiles
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.files import write_atomic

FILES = ("renttherunway_final_data.json",)
DOWNLOAD_SOURCE = f"{FILES[0]}.gz from https://cseweb.ucsd.edu/~jmcauley/datasets.html#clothing_fit"
LICENSE_NOTICE = (
    "RentTheRunway was collected by Misra, Wan and McAuley (RecSys 2018). Cite their paper."
)

_FIELDS = ("user_id", "item_id", "rating", "review_date", "age", "category")
_MAX_AGE = 119


def convert(raw: RawFiles, directory: Path) -> list[str]:
    """Write the atomic files for `raw` into `directory`, and return a summary of the conversion."""
    table = pd.DataFrame(_read_records(raw), columns=_FIELDS, dtype="string")
    table["rating"] = pd.to_numeric(table["rating"], errors="coerce")
    dates = pd.to_datetime(table["review_date"], format="%B %d, %Y", errors="coerce")
    table["timestamp"] = (dates - pd.Timestamp(0)).dt.total_seconds()
    line_count = len(table)
    table = table.dropna(subset=["user_id", "item_id", "rating", "timestamp"])
    complete_count = len(table)
    if not complete_count:
        raise InputError(f"{raw.path} has no rated review. Get {DOWNLOAD_SOURCE}.")
    table = table.sort_values("timestamp", kind="stable")
    table = table.drop_duplicates(["user_id", "item_id"], keep="last").sort_index()
    ages = pd.to_numeric(table["age"], errors="coerce").astype(float)
    table["age"] = ages.where(ages.between(0, _MAX_AGE))
    users = table.groupby("user_id", sort=False)["age"].first().reset_index()
    items = table.groupby("item_id", sort=False)["category"].first().reset_index()

    ids = {"user_id": "token", "item_id": "token", "category": "token"}
    inter = table[["user_id", "item_id", "rating", "timestamp"]].astype({"timestamp": int})
    for suffix, part in {"inter": inter, "user": users, "item": items}.items():
        typed = part.rename(columns=lambda name: f"{name}:{ids.get(name, 'float')}")
        write_atomic(directory / f"renttherunway.{suffix}", typed)
    return [
        f"{len(table):,} ratings, {len(users):,} users and {len(items):,} items.",
        f"Dropped, no rating, id or date: {line_count - complete_count:,}",
        f"Dropped, an earlier review of the same user and item: {complete_count - len(table):,}",
        f"Rows kept with age unknown, blank or outside 0-{_MAX_AGE}: {table['age'].isna().sum():,}",
    ]


def _read_records(raw: RawFiles) -> list[list[object]]:
    records = []
    with raw.open(FILES[0]) as file:
        for line_number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    review = json.loads(line)
                    records.append([review.get(field) for field in _FIELDS])
            except (ValueError, AttributeError) as error:
                raise InputError(
                    f"{raw.path}, line {line_number}, is not a JSON review ({error}). Get "
                    f"{DOWNLOAD_SOURCE}."
                ) from error
    return records
