"""Trains RecBole's models with RecBole alone, and sets `evaluate`'s figures beside RecBole's.

python tests/every_checkpoint.py [NAME ...] [--mode=uni20]
"""

import os
import sys
import tempfile
import textwrap
import warnings
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
from every_model import SMALLER
from planted import write_with_features
from recbole.data.dataset import Dataset
from recbole.quick_start import load_data_and_model
from recbole.utils import get_trainer
from stock_script import LABELLED, SEQUENTIAL, WITH_FEATURES, staged_run, stock_run

import recbole_fair
from recbole_fair.config.layers import merge
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS, STAGES

# RecBole's figures have 6 decimals here.
AGREES = 2e-6
QUICK = {"sensitive_attributes": ["gender"], "shift_draws": 2, "floor_draws": 5}


def options_of(name):
    stock = RECBOLE_MODELS[name]
    options = {"learning_rate": 0.003} | SMALLER.get(name, {})
    if stock.kind == "context":
        options |= LABELLED
    if stock.kind == "sequential":
        options |= SEQUENTIAL | {"load_col": WITH_FEATURES}
        options["eval_args"] = {"split": {"LS": "valid_and_test"}, "order": "TO"}
        options |= stock.layers[-1]["when"].get(f"base_model={name}", {})
        if merge(stock.layers).get("loss_type") != "CE":
            del options["train_neg_sample_args"]
    if name in ("RecBoleDIN", "DIEN"):
        options["eval_args"] |= {"mode": "uni100"}
    return options | ({"load_col": None} if stock.reads_graph else {})


def repeated(path):
    """RecBole's test figures, several times over: sampled items and some models draw at random."""
    config, model, *_, test = load_data_and_model(path)
    trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, model)
    return pd.DataFrame([trainer.evaluate(test, load_best_model=False) for _ in range(12)])


def outcome(name, data, mode=None):
    """Our figures are those of a run folder that no longer has the checkpoint."""
    options = options_of(name) | {"checkpoint_dir": name, "state": "error"}
    if mode and RECBOLE_MODELS[name].kind != "context":
        options["eval_args"] = options.get("eval_args", {}) | {"mode": mode}
    train = staged_run if name in STAGES else stock_run
    path, theirs = train(RECBOLE_MODELS[name].name, data, **options)
    metrics = [key.partition("@")[0] for key in theirs]
    # So little training may leave nothing that confirms the split. A wrong one is still refused.
    first = recbole_fair.evaluate(
        path, f"{name}/run", metrics=metrics, data_unchanged=True, **QUICK
    )
    path = Path(path).rename("moved.pth")
    ours = recbole_fair.evaluate(f"{name}/run")["test"]
    assert ours == first["test"], "other figures after reopening"
    ours, vouched = pd.Series(ours)[list(theirs)], "data_unchanged" in str(first["notes"])
    if (ours - pd.Series(theirs)).abs().max() <= AGREES:
        return f"agrees to {AGREES:g}" + ", split not confirmed" * vouched
    again = repeated(path)
    near = (ours - again.mean()).abs() <= 5 * again.std() + AGREES
    assert near.all(), f"ours are {ours.to_dict()}, and RecBole's {again.mean().to_dict()}"
    return "agrees as far as RecBole does with itself" + ", split not confirmed" * vouched


def main(arguments):
    mode = next((word.partition("=")[2] for word in arguments if word.startswith("--mode=")), None)
    outcomes, preloaded = Counter(), Dataset.get_preload_weight
    warnings.simplefilter("ignore")
    # RecBole cannot train KSR on the 64-bit vectors that it loads for it.
    Dataset.get_preload_weight = lambda *given: preloaded(*given).astype("float32")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        data = write_with_features(scratch)
        for name in [word for word in arguments if word[0] != "-"] or RECBOLE_MODELS:
            try:
                with redirect_stdout(None):
                    said = outcome(name, data, mode)
            except (ValueError, RuntimeError, ImportError, AssertionError) as error:
                # RecBole itself fails on some, as DiffRec does among sampled items.
                said = f"FAILED: {textwrap.shorten(str(error), 400)}"
            outcomes[said.partition(":")[0]] += 1
            print(f"{name:16}{said}", flush=True)
    print(*(f"{count} x {said}" for said, count in outcomes.most_common()), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
