"""Default runs on Last.fm-360K's size, and on a tenth of it: `python benchmarks/scale.py`."""

import json
import tempfile
from pathlib import Path

from timing import COMMAND, Timed, script, timed

RUNS = {
    "MACE on DMF": ["--model=MACE"],
    "FairGo on PMF": ["--model=FairGo", "--base_model=PMF"],
}
SHOWN = ("auc", "rmse", "delta_dp", "delta_dp_floor", "probe", "probe_floor")


def at_share(share: float, folder: Path) -> dict[str, Timed]:
    print(script("generated.py", folder / "raw", share).output, end="")
    data = "--dataset=lastfm-360k", f"--data_path={folder}"
    costs = {"convert": timed(COMMAND, "convert", *data, f"--raw_path={folder / 'raw'}")}
    print(f"  convert: {costs['convert']}")
    for name, options in RUNS.items():
        costs[name] = timed(COMMAND, "run", *options, *data, f"--output_dir={folder / name}")
        result = json.loads((folder / name / "result.json").read_text())
        stages = [f"{stage} {seconds:.0f} s" for stage, seconds in result["seconds"].items()]
        test = {key.removesuffix("/gender"): value for key, value in result["test"].items()}
        figures = [f"{key} {test[key]:.3g}" for key in SHOWN if key in test]
        print(f"  {name}: {costs[name]} ({', '.join(stages)}); {', '.join(figures)}")
        written = costs[name].gigabytes_written
        kept = sum(path.stat().st_size for path in (folder / name).iterdir()) / 1e9
        print(f"    wrote {written:.2f} GB, {written / kept:.1f} times its folder")
    print(script("steps.py", folder).output, end="", flush=True)
    return costs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tenth, whole = (at_share(share, Path(scratch) / str(share)) for share in (0.1, 1.0))
    for name, small in tenth.items():
        time, memory = whole[name].seconds / small.seconds, whole[name].gigabytes / small.gigabytes
        print(f"{name}, on 10 times the data: {time:.1f} times the time, {memory:.1f} the memory")
