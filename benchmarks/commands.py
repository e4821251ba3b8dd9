"""Every command and Python verb, on a small and a large input: `python benchmarks/commands.py`.

Add `small` or `large` for only that one. The inputs are generated; of the defaults, only LightGCN's
ridge was chosen with their like in view. A command's time includes starting Python and importing
torch; a verb's is that of the call alone, as in a notebook.
"""

import json
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from tabulate import tabulate
from timing import COMMAND, script, timed

import recbole_fair
from recbole_fair.cli import COMMANDS
from recbole_fair.config.yaml_values import format_argument

# Of Last.fm-360K's size: 85,000 and 1.7 million rows.
SHARES = {"small": 0.005, "large": 0.1}


def cases(raw: Path, out: Path) -> list[tuple[str, str, dict[str, Any]]]:
    """(what, command, options). Each reads what earlier ones wrote."""
    data = {"dataset": "lastfm-360k", "data_path": f"{out}/data"}
    inter = f"{out}/data/lastfm-360k/lastfm-360k.inter"
    people, run = f"{out}/PMF/users.parquet", {"run": f"{out}/MACE"}
    users = {"users": people, "sensitive_attributes": ["gender"]}
    vectors = {"user_vectors": people, "item_vectors": f"{out}/PMF/items.parquet"}
    scores = {"scores": f"{out}/PMF/predictions.parquet", "user_vectors": people}
    tuned = {"models": ["PMF", "Rebalance"], "base_models": ["PMF"], "seeds": [1], "trials": 2}
    tuned |= {"curves": True, "curve_points": 2}
    writing = [
        ("MACE", "run", data | {"model": "MACE"}),
        ("PMF", "run", data | {"model": "PMF", "task": "rating"}),
        ("FairGo on that PMF", "run", {"model": "FairGo", "pretrained_run": f"{out}/PMF"}),
        ("Rebalance on it", "run", {"model": "Rebalance", "pretrained_run": f"{out}/PMF"}),
        ("NFCF", "run", data | {"model": "NFCF"}),
        ("LightGCN", "run", data | {"model": "LightGCN", "task": "ranking"}),
        ("FairMI on that", "run", {"model": "FairMI", "pretrained_run": f"{out}/LightGCN"}),
        ("RecBole's BPR, 3 epochs", "run", data | {"model": "BPR", "epochs": 3}),
        ("MACE again", "evaluate", run),
        ("PDF figures", "report", run),
        ("four sets", "shift", data),
        ("scores and vectors", "audit", users | scores),
        ("vectors", "debias", users | vectors | {"interactions": inter}),
        ("all vectors", "apply", vectors | {"run": f"{out}/vectors"}),
        ("4 trials", "sweep", data | {"model": "MACE", "trials": 4}),
        ("2 runs", "compare", data | {"models": ["DMF", "MACE"], "seeds": [1]}),
        ("Rebalance, 2 trials and a curve", "compare", data | tuned),
    ]
    return [
        ("Last.fm's layout", "convert", data | {"raw_path": str(raw)}),
        *((what, name, given | {"output_dir": f"{out}/{what}"}) for what, name, given in writing),
        ("10 for every user", "recommend", run | {"output_path": f"{out}/lists.parquet"}),
        ("text", "import", data | users | {"dataset": "own", "interactions": inter}),
        ("MACE", "load", run),
    ]


def by_command(name: str, options: dict[str, Any]) -> str:
    return (
        str(timed(COMMAND, name, *map(format_argument, options.items())))
        if name in COMMANDS
        else ""
    )


def by_verb(name: str, options: dict[str, Any]) -> str:
    verb = COMMANDS[name].verb.__name__ if name in COMMANDS else name
    done = script("commands.py", verb, json.dumps(options))
    return f"{float(done.output.split()[-1]):.1f} s, {done.gigabytes:.2f} GB"


def call(verb: str, options: str) -> None:
    import_module("recbole_fair.runs.experiment")
    started = time.perf_counter()
    getattr(recbole_fair, verb)(**json.loads(options))
    print(time.perf_counter() - started)


def main(scratch: Path, sizes: list[str]) -> None:
    print(f"--help: {timed(COMMAND, '--help').seconds:.2f} s")
    slowest = max(
        (timed(COMMAND, name, *["x"] * bool(command.word), "--epohcs=1", status=2).seconds, name)
        for name, command in COMMANDS.items()
    )
    print("A mistyped option: at most {:.2f} s, for {}".format(*slowest), flush=True)
    columns: dict[str, list[str]] = {}
    for size in sizes:
        script("generated.py", scratch / size, SHARES[size])
        for interface, measure in {"command": by_command, "Python": by_verb}.items():
            listed = cases(scratch / size, scratch / f"{size}-{interface}")
            columns[""] = [f"`{name}`: {what}" for what, name, _ in listed]
            columns[f"{size}, {interface}"] = cells = []
            for what, name, given in listed:
                cells.append(measure(name, given))
                print(f"{size}, {interface}, {name}, {what}: {cells[-1]}", file=sys.stderr)
    print(tabulate(columns, "keys", "github"))


if __name__ == "__main__":
    if sys.argv[2:]:
        call(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(folder), sys.argv[1:] or list(SHARES))
