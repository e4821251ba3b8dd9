"""Runs RecBole's models briefly on generated data, trains GapReg and MACE on them, stops and
resumes them, and lists the outcomes.

python tests/every_model.py [--no-resume] [NAME ...]. With no names it also rewrites the table in
docs/recbole.md.
"""

import sys
import tempfile
import textwrap
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from planted import write_with_features
from support import config, same_weights, trained, weights

import recbole_fair
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.runs.experiment import Experiment

PAGE = Path(__file__).parents[1] / "docs" / "recbole.md"
START, END = "<!-- tests/every_model.py writes this table -->\n", "<!-- end of the table -->\n"
FEATURES = {"user": ["user_id", "region"], "item": ["item_id", "class"]}
# The defaults of these suit a catalogue of thousands.
SMALLER = {
    "DGCF": {"train_batch_size": 256},
    "NCL": {"num_clusters": 5},
    "NCEPLRec": {"rank": 20},
    "RecBoleDIN": {"load_col": FEATURES, "eval_args": {"mode": "uni10"}, "mlp_hidden_size": [16]},
    "DIEN": {"load_col": FEATURES, "eval_args": {"mode": "uni10"}, "mlp_hidden_size": [16]},
}


def settings_of(name, data):
    stock = RECBOLE_MODELS[name]
    quick = {"epochs": 1, "show_progress": False, "shift_draws": 2, "floor_draws": 5}
    quick |= {"MAX_ITEM_LIST_LENGTH": 10} if stock.kind == "sequential" else {}
    quick |= {"load_col": FEATURES} if stock.kind == "context" else {}
    return data | quick | SMALLER.get(name, {})


def train_method(method, base_run):
    """Return None if `method` trains on `base_run`, and otherwise the reason for its refusal."""
    budget = {"fair_weight": 3, "fair_epochs": 1, "fair_batches_per_epoch": 2}
    try:
        experiment = Experiment(config(method, None, pretrained_run=base_run, **budget))
    except recbole_fair.InputError as error:
        return str(error)
    experiment.trainer.fit(experiment.train_split, saved=False)
    model, rows = experiment.model, experiment.test_split.inter_feat
    scores, base_scores = model.predict(rows), model.plain().predict(rows)
    assert scores.isfinite().all(), f"{method} gives scores that are not finite"
    assert not scores.equal(base_scores), f"{method} leaves the scores unchanged"
    is_unchanged = same_weights(weights(model.backbone.net), weights(model.plain_backbone.net))
    assert not is_unchanged, f"{method} leaves the weights unchanged"
    if method == "MACE":
        gates = model.reconstruction.gates
        assert any(gate[-1].weight.any() for gate in gates), "MACE leaves its gates unchanged"
    return None


def list_methods(backbone, base_run):
    refusals = {method: train_method(method, base_run) for method in ("GapReg", "MACE")}
    methods = [method for method, refusal in refusals.items() if refusal is None]
    if backbone.has_vectors and len(methods) == 2:
        return "all"
    return ", ".join(["Rebalance", *methods, *["filters"] * backbone.has_vectors])


def outcome(name, data, directory):
    """The methods that it takes, once it has given verdicts and reopened with the same figures."""
    result = recbole_fair.run(name, output_dir=directory, **settings_of(name, data))
    run = recbole_fair.load(directory)
    again, key = run.experiment.validate(), run.config["valid_metric"]
    assert result["verdicts"], "no verdicts"
    assert again[key] == result["valid"][key], "other figures after reopening"
    assert len(run.recommend(["001"], k=3)) == 3
    return list_methods(run.model.backbone, directory)


def resumes_exactly(name, data, directory):
    """Whether a run that is stopped after each epoch ends with the weights of an unbroken one."""
    given = settings_of(name, data) | {"epochs": 3, "eval_step": 3, "checkpoint_seconds": 0}
    whole = trained(config(name, **given))

    def stop(*_):
        raise KeyboardInterrupt

    directory.mkdir()
    while True:
        resumed = Experiment(config(name, **given))
        with suppress(KeyboardInterrupt):
            resumed.train(directory, stop)
        if resumed.trainer.finished:
            return same_weights(weights(resumed.model), weights(whole.model))


def table(outcomes):
    groups = defaultdict(list)
    for name, methods in outcomes.items():
        groups[RECBOLE_MODELS[name].kind, methods].append(name)
    rows = [f"| {k} | {m} | {', '.join(names)} |" for (k, m), names in sorted(groups.items())]
    return "\n".join(["| Kind | Methods | Models |", "|---|---|---|", *rows, ""])


def main(names, checks_resume):
    outcomes, failures = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        data = write_with_features(scratch)
        for name in names or RECBOLE_MODELS:
            started = time.perf_counter()
            try:
                methods = outcome(name, data, Path(scratch) / name)
                stopped = Path(scratch) / f"{name}-stopped"
                if checks_resume:
                    assert resumes_exactly(name, data, stopped), f"{name} resumes to other weights"
                outcomes[name] = methods
            except (recbole_fair.InputError, AssertionError) as error:
                failures[name] = str(error)
            said = outcomes.get(name) or f"FAILED: {textwrap.shorten(failures[name], 200)}"
            print(f"{name:16}{time.perf_counter() - started:5.1f} s  {said}", flush=True)
    print(f"{len(outcomes)} of {len(outcomes) + len(failures)} gave verdicts.")
    for method in ("GapReg", "MACE"):
        count = sum(methods == "all" or method in methods for methods in outcomes.values())
        print(f"{method} trained on {count}.")
    if not names and PAGE.exists():
        before, rest = PAGE.read_text().split(START)
        causes = "".join(f"- {cause}\n" for cause in failures.values())
        listed = f"\nThese did not run:\n\n{causes}" if causes else ""
        PAGE.write_text(before + START + table(outcomes) + listed + END + rest.split(END)[1])


if __name__ == "__main__":
    arguments = sys.argv[1:]
    main([name for name in arguments if name[0] != "-"], "--no-resume" not in arguments)
