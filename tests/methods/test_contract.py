"""What holds for every method on every base model. Driven by the registry."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from planted import planted, write
from recbole.data.interaction import Interaction
from support import BASE_MODELS, brief, own_config, same_weights, trained, weights

from recbole_fair.config.layers import resolve
from recbole_fair.config.pretrained import list_pretraining_options
from recbole_fair.config.registry import METHODS
from recbole_fair.runs.experiment import Experiment
from recbole_fair.storage import run_files

CASES = {
    **{base: {"model": base} for base in BASE_MODELS},
    **{f"{m}-{b}": {"model": m, "base_model": b} for m in METHODS for b in BASE_MODELS},
    **{
        f"MACE-mixup-{base}": {"model": "MACE", "base_model": base, "fair_constraint": "mixup"}
        for base in BASE_MODELS
    },
}
SMALL = {"n_users": 50, "n_items": 20, "per_user": 10}
every_case = pytest.mark.parametrize("case", CASES)


def quick(case, data_path, searches=False):
    """A search may end at the base model, which would test nothing. So most cases fix a weight."""
    options = brief(CASES[case], count=2) | {"checkpoint_seconds": 0 if searches else 300}
    if "fair_weight" in resolve(options | {"dataset": "own"}) and not searches:
        options |= {"fair_weight": 1}
    if searches and "probe" in str(resolve(options | {"dataset": "own"})["valid_fair_metric"]):
        # The search is the same for any figure, and a probe takes seconds at each point.
        options |= {"valid_fair_metric": "delta_dp"}
    return own_config(**options, data_path=data_path)


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("contract"), "own", *planted(**SMALL)).parent


@pytest.fixture(scope="module")
def experiments(data_path):
    """Every case, trained once and saved as a run folder."""
    found = {}
    for case in CASES:
        found[case] = experiment = Experiment(quick(case, data_path))
        run_files.write_config(data_path / case, experiment.settings)
        experiment.train(data_path / case)
        run_files.write_json(data_path / case / "result.json", experiment.result(data_path / case))
    return found


def test_a_reload_in_a_new_process_gives_the_same_scores(experiments, data_path):
    script = (
        "import pathlib, sys, torch, recbole_fair; torch.set_num_threads(1)\n"
        "for case in sys.argv[2:]:\n"
        "    recbole_fair.load(f'{sys.argv[1]}/{case}').experiment.result(pathlib.Path(case))"
    )
    subprocess.run([sys.executable, "-c", script, data_path, *CASES], check=True)
    for case in CASES:
        for name in ("predictions.parquet", "users.parquet"):
            before, after = (
                pd.read_parquet(data_path / case / name),
                pd.read_parquet(f"{case}/{name}"),
            )
            pd.testing.assert_frame_equal(before, after, obj=case, atol=1e-6)


@every_case
def test_a_score_does_not_depend_on_its_batch(experiments, case):
    model, rows = experiments[case].model, experiments[case].test_split.inter_feat
    together = model.predict(rows)
    assert together.std() > 0
    alone = torch.cat([model.predict(rows[[row]]) for row in range(3)])
    torch.testing.assert_close(alone, together[:3])


@pytest.mark.parametrize("case", [case for case in CASES if case not in BASE_MODELS])
def test_a_methods_plain_model_is_the_base_model_of_the_same_settings(experiments, data_path, case):
    method = experiments[case]
    base = experiments[method.settings.base_model]
    keys = list_pretraining_options(method.settings.base_model)
    if any(base.settings[key] != method.settings[key] for key in keys):
        base = twin(json.dumps({key: method.settings[key] for key in sorted(keys)}), data_path)
    rows = method.test_split.inter_feat
    assert torch.equal(method.model.plain().predict(rows), base.model.predict(rows))
    assert not torch.equal(method.model.predict(rows), base.model.predict(rows))
    assert base.model.plain() is None


@cache
def twin(settings, data_path):
    options = json.loads(settings)
    del options["dataset"]
    return trained(own_config(options["base_model"], **options | {"data_path": data_path}))


@every_case
def test_full_ranking_agrees_with_predict(experiments, case):
    model = experiments[case].model
    users, items = torch.tensor([3, 7]), torch.arange(model.n_items)
    pairs = {"user_id": users.repeat_interleave(len(items)), "item_id": items.repeat(2)}
    ranked = model.full_sort_predict(Interaction({"user_id": users}))
    if model.settings["task"] == "rating":
        ranked = ranked.clamp(1, 5)
    torch.testing.assert_close(ranked, model.predict(Interaction(pairs)))


@every_case
def test_a_step_changes_only_its_own_parameters(data_path, case):
    experiment = Experiment(quick(case, data_path))
    model = experiment.model
    rows = model.task.training_rows(experiment.train_split.rows()[::2])
    for stage in model.schedule():
        model.stage = stage.name
        with torch.no_grad():
            if stage.begin:
                stage.begin()
        for step in stage.steps:
            before = {parameter: parameter.detach().clone() for parameter in model.parameters()}
            model.train()
            experiment.trainer._optimiser(step).take(rows, 1.0)
            changed = {p for p in model.parameters() if not torch.equal(p, before[p])}
            assert changed
            assert changed <= set(step.parameters)


@pytest.mark.parametrize("method", METHODS)
def test_training_resumes_from_a_checkpoint_to_the_same_weights(data_path, method):
    case, stops = f"{method}-LightGCN", []
    unbroken = Experiment(quick(case, data_path, searches=True))
    unbroken.train(Path("0"), lambda *_: stops.append(shutil.copytree("0", f"{len(stops) + 1}")))
    assert len(stops) > 2
    for stop in stops[:5] + stops[5:][-2:]:
        resumed = Experiment(quick(case, data_path, searches=True))
        resumed.train(Path(stop))
        assert same_weights(weights(resumed.model), weights(unbroken.model))
        assert repr(resumed.trainer.progress.strength) == repr(unbroken.trainer.progress.strength)


@every_case
def test_the_seed_fixes_the_weights_and_test_targets_and_hidden_groups_do_not_touch_them(
    experiments, case
):
    original = experiments[case]
    inter, users = planted(**SMALL)
    split, rows = original.test_split, original.test_split.rows()
    tested = np.isin(inter["timestamp:float"], rows.times)
    inter.loc[tested, "rating:float"] = np.where(inter["rating:float"][tested] >= 4, 1, 5)
    hidden = users["user_id:token"].isin(split.user_tokens[split.hidden])
    users.loc[hidden, "gender:token"] = "A new group"
    assert tested.any()
    assert hidden.any()
    write(".", "own", inter, users)
    torch.manual_seed(123)
    again = trained(quick(case, "."))
    assert same_weights(weights(again.model), weights(original.model))
    assert again.trainer.progress.best_score == original.trainer.progress.best_score
