"""A 16-trial MACE sweep, and its overhead: `python benchmarks/sweep.py DATASET [OPTIONS]`."""

import json
import sys
import tempfile
from pathlib import Path

from timing import COMMAND, timed


def main(dataset: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "sweep"
        whole = timed(
            COMMAND,
            "sweep",
            "--model=MACE",
            f"--dataset={dataset}",
            f"--output_dir={folder}",
            *options,
        )
        trials = json.loads((folder / "sweep.json").read_text())["trials"]
    spans = sorted((t["began"], t["began"] + t["seconds"]) for t in trials if t["seconds"])
    workers = max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)
    # From when every worker is up until the last trial starts, any idle worker is overhead.
    first, last = spans[workers - 1][0], spans[-1][0]
    busy = sum(max(0, min(end, last) - max(start, first)) for start, end in spans)
    # So is the time that a trial spends waiting for Tune.
    busy *= 1 - sum(t["waited"] or 0 for t in trials) / sum(end - start for start, end in spans)
    print(whole.output.splitlines()[0])
    print(
        f"{whole.seconds:.0f} s in all; overhead {workers * (last - first) / busy - 1:.1%} of the "
        "trials' time"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
