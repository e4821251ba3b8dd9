"""Times whole commands, as ratios to an earlier commit's, from a clone of this repository:
python benchmarks/against_release.py DATA_PATH VECTORS WORK [--commit 1ced438] [--only REGEX]

DATA_PATH holds ml-1m. VECTORS holds the `VECTOR_TABLES` of a recommender as Parquet, with a gender.
WORK gets the generated inputs and the last output of each command.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from timing import script, timed

ROOT = Path(__file__).resolve().parents[1]
VECTOR_TABLES = ("users", "user_vectors", "item_vectors", "interactions", "test_interactions")
MAIN = "import sys; from recbole_fair.cli import main; sys.exit(main())"
GENDER = "--sensitive_attributes=[gender]"
# The earlier commit's command is stopped once it has taken this many times as long.
MAX_RATIO = 3.5
# The default split of clicks differs between releases.
CLICK_SPLIT = "--eval_args={split: {RS: [8, 1, 1]}, order: TO}"


def list_files(directory: Path, *names: str) -> list[str]:
    return [f"--{name}={directory / name}.parquet" for name in names]


def list_cases(data_path: Path, vectors: Path, work: Path) -> dict[str, list[str]]:
    """Return each case's command line, and generate the inputs that `work` lacks."""
    scores, candidates = work / "scores", work / "candidates"
    if not scores.exists():
        scores.mkdir(parents=True)
        script("audit.py", "write", scores)
    if not candidates.exists():
        script("rerank_size.py", candidates, "--write", "--users=10000")
    ml_1m, ml_100k = ["--dataset=ml-1m", f"--data_path={data_path}"], ["--dataset=ml-100k"]
    return {
        "MACE": ["run", "--model=MACE", *ml_1m, CLICK_SPLIT],
        "FairGo": ["run", "--model=FairGo", *ml_1m],
        "debias": ["debias", "--model=KernelFilter", *list_files(vectors, *VECTOR_TABLES), GENDER],
        "audit": ["audit", *list_files(scores, "users", "scores"), GENDER],
        "rerank": [
            "rerank",
            *list_files(candidates, "candidates", "users", "test_interactions"),
            "--sensitive_attributes=[region]",
        ],
        "sweep": ["sweep", "--model=MACE", *ml_100k, CLICK_SPLIT, "--trials=12"],
        "compare": [
            "compare",
            "--models=[MACE,GapReg,Rebalance]",
            "--base_models=[DMF]",
            "--seeds=[1,2,3]",
            *ml_100k,
            CLICK_SPLIT,
        ],
    }


def time_command(
    source: Path, arguments: list[str], output_directory: Path, timeout: float | None = None
) -> float:
    """Return the seconds that the command takes with the package in `source`, or infinity if it
    was stopped after `timeout` seconds."""
    shutil.rmtree(output_directory, ignore_errors=True)
    # Ray's and the probes' workers import the package through PYTHONPATH.
    os.environ["PYTHONPATH"] = str(source)
    os.chdir(source)
    command = [sys.executable, "-c", MAIN, *arguments, f"--output_dir={output_directory}"]
    with output_directory.with_suffix(".log").open("wb") as log:
        start_time = time.perf_counter()
        try:
            subprocess.run(command, stdout=log, stderr=log, check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return math.inf
        return time.perf_counter() - start_time


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data_path", "vectors", "work"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--commit", default="1ced438")
    parser.add_argument("--only", default="", help="A regular expression for the cases' names.")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    work, release = options.work, options.work / options.commit
    cases = list_cases(options.data_path, options.vectors, work)
    if not release.exists():
        subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, release], check=True)
        subprocess.run(["git", "-C", release, "checkout", "-q", options.commit], check=True)
    for source in (ROOT, release):
        timed(sys.executable, "-m", "compileall", "-q", source / "recbole_fair")
    for name in filter(re.compile(options.only).search, cases):
        times, release_times = [], []
        # Alternating, so that a change in the machine's speed affects both alike.
        for _ in range(options.repeats):
            times.append(time_command(ROOT, cases[name], work / f"{name}-now"))
            timeout = MAX_RATIO * times[-1]
            release_times.append(time_command(release, cases[name], work / f"{name}-then", timeout))
        now, then = median(times), median(release_times)
        ratio = f"over {MAX_RATIO}" if math.isinf(then) else f"{then / now:.2f}"
        print(f"{name}: {now:.1f} s against {then:.1f} s, {ratio} times as fast", flush=True)
