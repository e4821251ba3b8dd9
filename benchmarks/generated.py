"""Raw files of Last.fm-360K's layout, size and skew: `python benchmarks/generated.py DIR SHARE`.

Users have about 47 rows each. The most popular item has a fifth of the users, and half of the items
have a handful. Gender shapes both what a user picks and how they rate it.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from recbole_fair.datasets.published.lastfm import PLAYS, PROFILES

USERS, ITEMS, ROWS = 360_000, 290_000, 17_000_000


def pairs(rng: np.random.Generator, female: np.ndarray, n_items: int, n_rows: int) -> np.ndarray:
    """Distinct pairs as user * n_items + item, with every item in at least one."""
    popularity = (np.arange(n_items) + 70.0) ** -1.3
    users = rng.integers(len(female), size=int(1.25 * n_rows))
    items = rng.choice(n_items, len(users), p=popularity / popularity.sum())
    # Women lean to the odd items, and men to the even ones.
    items = np.where(rng.random(len(users)) < 0.2, items // 2 * 2 + female[users], items) % n_items
    each_item = rng.integers(len(female), size=n_items) * n_items + np.arange(n_items)
    others = rng.permutation(np.setdiff1d(users * n_items + items, each_item))
    return np.sort(np.concatenate([each_item, others[: n_rows - n_items]]))


def write(folder: Path, share: float) -> None:
    rng = np.random.default_rng(0)
    n_users, n_items, n_rows = (round(share * size) for size in (USERS, ITEMS, ROWS))
    female = rng.random(n_users) < 0.26
    users, items = np.divmod(pairs(rng, female, n_items, n_rows), n_items)
    tastes, traits = rng.normal(size=(n_users, 4)), rng.normal(size=(n_items, 4))
    tastes[:, 0] += 1.5 * female
    ratings = 2.4 + 0.2 * np.einsum("ij,ij->i", tastes[users], traits[items]) + 0.2 * female[users]
    ratings += 0.4 * rng.normal(size=n_users)[users] + 0.3 * rng.normal(size=n_items)[items]
    ratings = (ratings + rng.normal(scale=0.3, size=len(users))).clip(1, 5)

    user_ids = pa.array([f"{number:040x}" for number in range(n_users)])
    # As in the real file, some artists have a name and no id.
    artist_ids = pa.array([f"{number:036x}" * (number % 3 > 0) for number in range(n_items)])
    names = pa.array([f"artist number {number}" for number in range(n_items)])
    plays = np.exp(2 * ratings).astype(int)
    ages, blank = rng.integers(15, 55, n_users), pa.repeat("", n_users)
    tables = {
        PLAYS: [user_ids.take(users), artist_ids.take(items), names.take(items), plays],
        PROFILES: [user_ids, np.where(female, "f", "m"), ages, blank, blank],
    }
    folder.mkdir(parents=True)
    bare = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for name, columns in tables.items():
        csv.write_csv(pa.table(columns, [""] * len(columns)), folder / name, bare)
    counts = np.bincount(items)
    print(
        f"{n_users:,} users, {n_items:,} items, {len(users):,} rows; the top item has "
        f"{counts.max():,} and the median one {np.median(counts):.0f}"
    )


if __name__ == "__main__":
    write(Path(sys.argv[1]), float(sys.argv[2]))
