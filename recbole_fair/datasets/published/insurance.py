"""Converts Zimnat's insurance data: one labelled row for each customer and product."""

from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fair.datasets.published.raw_files import RawFiles
from recbole_fair.errors import InputError
from recbole_fair.io.atomic.files import write_atomic

FILES = ("Train.csv",)
DOWNLOAD_SOURCE = (
    "Train.csv from https://www.kaggle.com/mrmorj/insurance-recommendation (it needs an account)"
)
LICENSE_NOTICE = "The insurance data belongs to Zimnat, and was published for a challenge on Zindi."

_ATTRIBUTES = {
    "sex": "gender",
    "marital_status": "marital_status",
    "occupation_category_code": "occupation_category",
    "occupation_code": "occupation",
    "branch_code": "branch",
    "birth_year": "birth_year",
}
_MARITAL_CODES = list("MSUWDRP")


def convert(raw: RawFiles, directory: Path) -> list[str]:
    """Write the atomic files for `raw` into `directory`, and return a summary of the conversion."""
    try:
        with raw.open(FILES[0]) as file:
            table = pd.read_csv(file, dtype=str, keep_default_na=False, encoding="utf-8-sig")
        products = table.columns.drop(["ID", "join_date", *_ATTRIBUTES])
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{raw.path} is not Zimnat's Train.csv ({error}). Get {DOWNLOAD_SOURCE}."
        ) from error
    is_duplicate = table["ID"].duplicated() | (table["ID"] == "")
    is_valid = table[products].isin(["0", "1"]).all(axis=1)
    table = table[~is_duplicate & is_valid]
    is_unknown_status = ~table["marital_status"].isin(_MARITAL_CODES)
    table = table.assign(marital_status=table["marital_status"].mask(is_unknown_status))

    cells = {
        "user_id:token": table["ID"].repeat(len(products)).to_numpy(),
        "item_id:token": np.tile(products, len(table)),
        "label:float": (table[products] == "1").to_numpy(int).ravel(),
    }
    write_atomic(directory / "insurance.inter", pd.DataFrame(cells))
    names = {"ID": "user_id"} | _ATTRIBUTES
    users = table[list(names)].rename(columns=lambda column: f"{names[column]}:token")
    write_atomic(directory / "insurance.user", users)
    return [
        f"{len(table):,} customers x {len(products)} products; {cells['label:float'].sum():,} "
        "owned.",
        f"Dropped, blank or repeated customer id: {is_duplicate.sum():,}",
        f"Dropped, a product cell other than 0 or 1: {(~is_duplicate & ~is_valid).sum():,}",
        f"Marital status made unknown, not one of {', '.join(_MARITAL_CODES)}: "
        f"{is_unknown_status.sum():,}",
    ]
