import math
from pathlib import Path

import pytest
from support import config, trained

from recbole_fair import InputError
from recbole_fair.config.layers import read_user_options, resolve, split_command_options
from recbole_fair.config.registry import METHODS
from recbole_fair.files import PROPERTIES
from recbole_fair.training.selection import Selection
from recbole_fair.tuning.captions import describe_split
from recbole_fair.tuning.comparison_objectives import ComparisonObjectives, get_minimized_metric
from recbole_fair.tuning.comparison_plan import CompareOptions, plan_entries
from recbole_fair.tuning.run_reuse import can_start_from
from recbole_fair.tuning.space import Dimension, read_space
from recbole_fair.tuning.sweep_objective import SweepObjective
from recbole_fair.tuning.sweep_plan import build_default_space, check_space
from recbole_fair.tuning.sweep_search import _DominatedTrialStopper


def test_recboles_hyperparameter_file():
    Path("a.hyper").write_text(
        "learning_rate loguniform -8, 0\n\nmlp_hidden_size choice ['[64,64]','[128]']\n"
        "dropout_prob quniform 0,0.5,0.1  # coarse\nseed choice [__import__('os').mkdir('made')]"
    )
    space = read_space("a.hyper")
    assert space["learning_rate"] == Dimension("loguniform", [math.exp(-8), 1])
    assert space["mlp_hidden_size"].decode(0) == [64, 64]
    assert (space["dropout_prob"].to_distribution().high, space["dropout_prob"].decode(3)) == (
        5,
        0.3,
    )
    assert not Path("made").exists()


@pytest.mark.parametrize("model", [*METHODS, "DMF"])
def test_every_default_space_is_valid_and_holds_the_defaults(model):
    given = {"model": model, "dataset": "tiny"}
    settings = resolve(given)
    space = read_space(build_default_space(settings, given))
    check_space(space, given)
    fixed = {key: one for key, one in space.items() if settings[key] != "auto"}
    assert all(one.encode(settings[key]) is not None for key, one in fixed.items())


@pytest.mark.parametrize("study", sorted(path.stem for path in (PROPERTIES / "study").iterdir()))
def test_every_study_plans_valid_runs(study):
    own, shared = split_command_options("compare", read_user_options(config_files=f"study/{study}"))
    entries = plan_entries(CompareOptions.read(own), shared)
    assert len(entries) >= len(own["models"]) * len(own["seeds"])
    assert all(
        config(**entry.run_options)["dataset"] == shared["dataset"] for entry in entries[::3]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep --model=MACE --space={'fair_wieght':[1,2]}", "Did you mean 'fair_weight'"),
        (
            "sweep --model=MACE --space={'fair_weight':{'uniform':[-1,2]}}",
            "Bad value for fair_weight",
        ),
        ("sweep --model=MACE --space={'seed':[1,2]}", "Use `compare`"),
        ("sweep --model=MACE --space={'epochs':{'loguniform':[0,2]}}", "above 0"),
        ("sweep --model=MACE --space={'epochs':[1,2]} --epochs=3", "both fixed"),
        ("sweep --model=MACE --trails=3", "Did you mean 'trials'"),
        ("sweep --model=MACE --ray_address=127.0.0.1:1", "No Ray cluster answers"),
        ("compare --models=[MACE,FairGo]", "different tasks"),
        ("compare --models=[DMF,FOCF] --task=ranking", "does not support"),
        ("compare --models=[DMF,MACE] --n_layers=2", "belongs to"),
        ("compare --models=[DMF] --trials=2 --spaces={'DFM':{'epochs':[1,2]}}", "no row 'DFM'"),
        ("compare --models=[DMF] --curves=true --fair_metric=auc", "lower when fairer"),
        ("compare --models=[DMF] --trials=2 --fair_metric=list_probe", "not measured on both"),
        ("compare --models=[DMF] --datasets=[tiny]", "both set"),
        ("compare --models=[DMF] --seed=2", "--seeds"),
    ],
)
def test_bad_plans_are_refused_before_any_trial(command, arguments, message):
    status, _, errors = command(*arguments.split(), "--dataset=tiny")
    assert (status, message in errors) == (2, True), errors
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    "own", [{"learner": "sgd"}, {"balance_users": True}, {"learning_rate_schedule": "constant"}]
)
def test_a_row_that_trains_its_base_model_otherwise_does_not_share_one(own):
    rows = ["PMF", "GapReg", {"label": "Other", "model": "GapReg", **own}]
    options = CompareOptions.read(
        split_command_options("compare", {"models": rows, "seeds": [1]})[0]
    )
    base, same, other = (entry.settings for entry in plan_entries(options, {"dataset": "tiny"}))
    assert can_start_from(same, base)
    assert not can_start_from(other, base)


@pytest.mark.parametrize("task", ["click", "rating", "ranking"])
def test_each_tasks_objectives_is_measured_on_validation_and_test_rows(task):
    plain = config("PMF", task=task).settings
    objectives = ComparisonObjectives.from_settings(plain, None)
    objectives.check_is_measured(plain)
    experiment = trained(config("PMF", task=task, epochs=1, metrics=objectives.metrics))
    assert all(map(math.isfinite, objectives.extract_pair(experiment.validate())))
    assert f"{objectives.fairness}/gender" in experiment.trainer.evaluate(experiment.test_split)


def test_the_fairest_within_a_loss_is_chosen_or_else_the_most_accurate():
    pairs = [(0.80, 0.9), (0.79, 0.5), (0.77, 0.2), (0.70, 0.1)]
    by_auc = ComparisonObjectives("auc", "cgf_dp")
    assert [by_auc.select_fairest(pairs, 0.8, loss) for loss in (0.01, 0.02, 0.05)] == [0, 1, 2]
    assert by_auc.select_fairest(pairs, 0.9, 0.01) == 0
    assert ComparisonObjectives("rmse", "probe").select_fairest(pairs[:3], 0.7, 0.01) == 2


def trials(*pairs):
    return [{"accuracy": a, "fairness": f, "valid_score": a - 0.1 * f} for a, f in pairs]


def objective(limit):
    return SweepObjective(Selection(config("MACE").settings), "cgf_dp", limit)


def test_the_choice_follows_the_limit_or_the_front():
    found = trials((0.80, 0.9), (0.78, 0.3), (0.70, 0.1), (0.69, 0.2))
    assert [
        found.index(objective(limit).select_best(found)) for limit in (1, 0.25, 0.01, None)
    ] == [
        0,
        2,
        2,
        1,
    ]
    assert objective(None).select_pareto_front(found) == found[:3]


def test_only_a_trial_beaten_on_both_counts_is_stopped_and_not_too_soon():
    for share, expected in ((0.2, False), (0.5, True), (1.0, False)):
        stopper = _DominatedTrialStopper(objective(None))
        found = trials((0.8, 0.5), (0.79, 0.4), (0.5, 0.1), (0.7, 0.6))
        stops = [stopper(str(n), trial | {"share": share}) for n, trial in enumerate(found)]
        assert stops == [False, False, False, expected]


def test_a_metric_that_is_higher_when_fairer_is_never_minimised():
    assert get_minimized_metric("dp@10") == "dp"
    with pytest.raises(InputError, match="lower when fairer"):
        get_minimized_metric("selection_ratio")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"eval_args": {"split": {"TS": [8, 1, 1]}}}, "Rows are split 8:1:1 in time order."),
        ({"benchmark_filename": ["a", "b", "c"]}, "The data set's own files give the split."),
        ({"eval_args": {"split": {"LS": "valid_and_test"}, "order": "RO"}}, "randomly chosen"),
    ],
)
def test_a_comparison_describes_its_split(options, words):
    assert words in describe_split(dict(resolve({"model": "PMF", "dataset": "tiny"} | options)))
