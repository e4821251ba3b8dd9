"""`audit` on generated exports, and per-group intervals against Fairlearn's bootstrap."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import COMMAND, script, timed

from recbole_fair.metrics import group_figures


def exports(n_rows: int, n_users: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(0)
    female, users = rng.random(n_users) < 0.3, rng.integers(n_users, size=n_rows)
    scores = 1 / (1 + np.exp(-rng.normal(0.2 * female[users])))
    ids = [f"user{number}" for number in range(n_users)]
    rows = {
        "user_id": pd.Categorical.from_codes(users, ids),
        "item_id": (100_000 * rng.random(n_rows) ** 3).astype(int),
        "target": (rng.random(n_rows) < scores).astype(int),
        "score": scores,
    }
    return pd.DataFrame({"user_id": ids, "gender": np.where(female, "F", "M")}), pd.DataFrame(rows)


def against_fairlearn() -> None:
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import log_loss, roc_auc_score

    users, rows = exports(100_000, 10_000)
    gender = users["gender"].to_numpy()[rows["user_id"].cat.codes]
    started = time.perf_counter()
    # Each row is its own user, as in Fairlearn's bootstrap.
    group_figures(rows["score"], rows["target"], gender)
    ours, started = time.perf_counter() - started, time.perf_counter()
    MetricFrame(
        metrics={"auc": roc_auc_score, "logloss": log_loss},
        y_true=rows["target"],
        y_pred=rows["score"],
        sensitive_features=gender,
        n_boot=200,
        ci_quantiles=[0.025, 0.975],
    )
    theirs = time.perf_counter() - started
    print(
        f"Per-group intervals on 100,000 rows: {ours:.2f} s; Fairlearn's 200 resamples take "
        f"{theirs / ours:.0f} times that"
    )


def at_scale(folder: Path) -> None:
    script("audit.py", "write", folder)
    files = f"--users={folder}/users.parquet", f"--scores={folder}/scores.parquet"
    audit = timed(
        COMMAND, "audit", *files, "--sensitive_attributes=gender", f"--output_dir={folder}/out"
    )
    print(f"Audit of 10 million rows and 1 million users: {audit}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        for name, table in zip(("users", "scores"), exports(10_000_000, 1_000_000), strict=True):
            table.astype({"user_id": str}).to_parquet(f"{sys.argv[2]}/{name}.parquet")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            at_scale(Path(scratch))
        against_fairlearn()
