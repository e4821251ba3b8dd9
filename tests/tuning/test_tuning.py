"""Which rows choose a seed's settings. A stand-in for Ray gives each trial a planted figure."""

import math
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

from recbole_fair.config.layers import resolve, split_command_options
from recbole_fair.storage.run_files import write_json
from recbole_fair.tuning.captions import describe_tuning
from recbole_fair.tuning.comparison_objectives import ComparisonObjectives
from recbole_fair.tuning.comparison_plan import CompareOptions, plan_entries
from recbole_fair.tuning.comparison_tuner import tune_rows
from recbole_fair.tuning.effort import count_trainings
from recbole_fair.tuning.jobs import JobResult
from recbole_fair.tuning.space import build_distributions, read_space
from recbole_fair.tuning.study import create_study


class PlantedPool:
    """Seed 1's validation rows favour a small learning rate, and other seeds' a large one."""

    def __init__(self):
        self.waiting, self.tried = [], []

    def submit(self, name, given, scores_test):
        assert not scores_test
        self.waiting.append((name, given))

    def iterate_completed(self):
        while self.waiting:
            name, given = self.waiting.pop()
            settings = resolve(given | {"pretrained_run": None})
            self.tried.append((settings, given.get("pretrained_run")))
            error = settings.learning_rate if settings.seed == 1 else 1 / settings.learning_rate
            outcome = JobResult({}, {"rmse": error, "delta_dp/gender": 0.1}, 0.0)
            yield name, SimpleNamespace(settings=dict(settings), private_files=[]), outcome


def tuned(seeds, **options):
    stated = {"models": ["PMF", "GapReg"], "seeds": seeds, "trials": 4, "dataset": "tiny"}
    stated |= {"task": "rating", "spaces": {"PMF": {"learning_rate": {"loguniform": [1e-4, 1]}}}}
    own, shared = split_command_options("compare", stated | {"show_progress": False} | options)
    options, pool = CompareOptions.read(own), PlantedPool()
    entries = plan_entries(options, shared)
    objectives = ComparisonObjectives.from_settings(entries[0].settings, "delta_dp")
    entries, chosen = tune_rows(entries, options, objectives, pool, Path("out"))
    rates = {(e.label, e.settings.seed): e.settings.learning_rate for e in entries}
    return rates, pool.tried, " ".join(describe_tuning(options, objectives, chosen))


def test_each_seed_takes_what_its_own_validation_rows_favour():
    rates, tried, caption = tuned([1, 2])
    for seed, best in {1: min, 2: max}.items():
        own = [(settings, base) for settings, base in tried if settings.seed == seed]
        assert len(own) == 2 * 4
        assert rates["PMF", seed] == best(s.learning_rate for s, _ in own if s.model == "PMF")
        assert rates["GapReg", seed] == rates["PMF", seed]
        assert all(f"PMF-seed{seed}" in base for s, base in own if s.model == "GapReg")
    assert rates["PMF", 1] < rates["PMF", 2]
    assert "each of seeds 1, 2" in caption and "earlier release" not in caption
    assert tuned([2, 1])[:2] == (rates, [])


def test_a_space_overrides_a_shared_option_for_the_base_model_and_its_methods():
    rates, tried, _ = tuned([2], learning_rate=1e-5)
    assert tried[0][0].learning_rate == 1e-5 < rates["PMF", 2] == rates["GapReg", 2]
    assert all(base for settings, base in tried if settings.model == "GapReg")


def test_a_seed_that_an_earlier_release_ran_keeps_its_settings_and_is_named():
    first = tuned([1])[0]["PMF", 1]
    write_json(Path("out/runs/PMF-seed2/result.json"), {})
    rates, tried, caption = tuned([1, 2, 3])
    assert {settings.seed for settings, _ in tried} == {3}
    assert rates["PMF", 2] == rates["GapReg", 2] == first < rates["PMF", 3]
    assert "ran seed 2 with the hyperparameters chosen on seed 1" in caption
    assert "ran seed 3" not in caption


@pytest.mark.parametrize(("trial_count", "expected_count"), [(5, 5), (20, 9)])
def test_a_row_tries_no_point_of_a_grid_twice(trial_count, expected_count):
    grid = {"learning_rate": [0.1, 0.2, 0.3], "embedding_size": {"quniform": [4, 12, 4]}}
    stated = {"models": ["PMF"], "seeds": [1], "trials": trial_count, "spaces": {"PMF": grid}}
    own, shared = split_command_options("compare", stated | {"dataset": "tiny", "task": "rating"})
    options, pool = CompareOptions.read(own), PlantedPool()
    entries = plan_entries(options, shared | {"show_progress": False})
    objectives = ComparisonObjectives.from_settings(entries[0].settings, "delta_dp")
    tune_rows(entries, options, objectives, pool, Path("out"))
    points = [(settings.learning_rate, settings["embedding_size"]) for settings, _ in pool.tried]
    assert len(points) == len(set(points)) == expected_count
    assert set(points) <= set(product([0.1, 0.2, 0.3], [4, 8, 12]))


def test_a_grids_running_and_failed_points_are_not_proposed_again():
    space = read_space({"a": [1, 2, 3], "b": [1], "c": [1, 2]})
    study = create_study(space, [({"a": 0, "b": 0, "c": 0}, None)], seed=0, trial_count=1)
    points = [study.ask(build_distributions(space)).params for _ in range(5)]
    assert (
        sorted((point["a"], point["c"]) for point in points)
        == list(product(range(3), range(2)))[1:]
    )


@pytest.mark.parametrize(
    ("options", "history", "strength", "expected"),
    [
        ({"model": "PMF"}, [], None, 1),
        ({"pretrained_run": "base"}, [], None, 1),
        ({}, [], None, 2),
        ({"keep_base_model": False}, [], None, 1),
        # The weight 1.5 is interpolated between two trained ones.
        ({"pretrained_run": "base"}, [math.nan, 1, 1, 2], [0, 1, 1.5, 2], 2),
        ({"pretrained_run": "base"}, [], [0, 1, 1.5, 2], 3),
    ],
)
def test_each_trained_or_fitted_model_counts_once(options, history, strength, expected):
    settings = {"model": "GapReg", "base_model": "PMF", "pretrained_run": None}
    rows, points = ([{"fair_weight": w} for w in weights or ()] for weights in (history, strength))
    settings |= {"keep_base_model": True} | options
    assert count_trainings(settings, rows, strength and {"points": points}) == expected
