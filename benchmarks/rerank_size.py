"""Times `rerank` and `apply` on generated tables of 10 and 100 million candidates, and one request:
python benchmarks/rerank_size.py WORK [--users 100000 1000000] [--shuffled] [--attribute region]

`region` has 200 groups."""

import argparse
import shutil
import sys
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from timing import COMMAND, timed

CANDIDATE_COUNT, ITEM_COUNT, SEGMENT_COUNT, BLOCK_SIZE = 100, 50_000, 50, 10_000
REGION_COUNT = 200


def write_tables(directory: Path, user_count: int, shuffled: bool) -> None:
    """Write tables in which gender shifts a user's segment, which supplies half of their items.

    Half of the users are in one of the few regions of their segment, and the others in any region.
    """
    rng = np.random.default_rng(0)
    directory.mkdir(parents=True)
    is_female = rng.random(user_count) < 0.3
    segments = (rng.integers(SEGMENT_COUNT // 2, size=user_count) + 15 * is_female) % SEGMENT_COUNT
    order, test_pairs = rng.permutation(user_count) if shuffled else np.arange(user_count), []
    schema = pa.schema({"user_id": pa.int64(), "item_id": pa.int64(), "score": pa.float32()})
    with pq.ParquetWriter(directory / "candidates.parquet", schema) as writer:
        for users in np.split(order, range(BLOCK_SIZE, user_count, BLOCK_SIZE)):
            # Rising steps make the items distinct, and the early ones popular.
            indices = rng.geometric(0.15, (len(users), CANDIDATE_COUNT)).cumsum(1) % (
                ITEM_COUNT // SEGMENT_COUNT
            )
            is_own = rng.random(indices.shape) < 0.5
            items = indices * SEGMENT_COUNT + np.where(
                is_own, segments[users, None], indices % SEGMENT_COUNT
            )
            scores = (rng.normal(size=indices.shape) - np.log(indices + 1) / 2).astype("f")
            relevant = np.argpartition(-scores - rng.gumbel(size=scores.shape), 3)[:, :3]
            test_pairs.append([users.repeat(3), np.take_along_axis(items, relevant, 1).ravel()])
            rows = pa.table(
                [users.repeat(CANDIDATE_COUNT), items.ravel(), scores.ravel()], schema=schema
            )
            writer.write_table(rows.take(rng.permutation(len(rows))) if shuffled else rows)
    regions = rng.integers(REGION_COUNT, size=user_count)
    local_regions = (segments + rng.random(user_count)) * REGION_COUNT / (segments.max() + 1)
    regions = np.where(rng.random(user_count) < 0.5, local_regions.astype(int), regions)
    tables = {
        "users": {
            "user_id": range(user_count),
            "gender": np.where(is_female, "F", "M"),
            "region": np.char.mod("R%d", regions),
        },
        "items": {"item_id": range(ITEM_COUNT), "tier": ["head"] * 15_000 + ["tail"] * 35_000},
        "test_interactions": dict(zip(("user_id", "item_id"), np.hstack(test_pairs), strict=True)),
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_parquet(directory / f"{name}.parquet")


def time_request(directory: Path) -> float:
    import recbole_fair

    reranker = recbole_fair.Reranker(directory / "fair")
    rows = next(pq.ParquetFile(directory / "candidates.parquet").iter_batches(1000)).to_pandas()
    rows = rows.drop_duplicates("item_id")[:CANDIDATE_COUNT]
    items, scores = rows["item_id"].tolist(), rows["score"].tolist()
    return float(
        np.median(timeit.repeat(lambda: reranker.rerank(items, scores), number=1, repeat=1000))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("work", type=Path)
    parser.add_argument("--users", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--shuffled", action="store_true", help="Rows are in no order.")
    parser.add_argument("--attribute", choices=["gender", "region"], default="gender")
    parser.add_argument("--write", action="store_true", help="Only writes the tables, into WORK.")
    arguments = parser.parse_args()
    if arguments.write:
        sys.exit(write_tables(arguments.work, arguments.users[0], arguments.shuffled))
    for user_count in arguments.users:
        directory, flags = (
            arguments.work / f"{user_count}{'-shuffled' * arguments.shuffled}",
            ["--shuffled"] * arguments.shuffled,
        )
        if not directory.exists():
            timed(sys.executable, __file__, directory, "--write", f"--users={user_count}", *flags)
        for name in ("fair", "served"):
            shutil.rmtree(directory / name, ignore_errors=True)
        files = [
            f"--{n}={directory / n}.parquet"
            for n in ("candidates", "users", "items", "test_interactions")
        ]
        objectives = (
            f"--sensitive_attributes=[{arguments.attribute}]",
            "--item_attributes=[tier]",
            "--min_exposure={tier: {tail: 0.4}}",
        )
        rerank_timing = timed(
            COMMAND, "rerank", *files, *objectives, f"--output_dir={directory / 'fair'}"
        )
        apply_timing = timed(
            COMMAND, "apply", directory / "fair", files[0], f"--output_dir={directory / 'served'}"
        )
        rate = user_count * CANDIDATE_COUNT / apply_timing.seconds / 1e6
        print(
            f"{user_count * CANDIDATE_COUNT:,} candidates: rerank {rerank_timing}; "
            f"apply {apply_timing}, {rate:.1f} million a second",
            flush=True,
        )
    print(f"One request of {CANDIDATE_COUNT} candidates: {1000 * time_request(directory):.2f} ms")
