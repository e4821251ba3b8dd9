from unittest.mock import Mock

import numpy as np
import pytest
import torch
from planted import planted, write
from support import config, own_config, same_weights, trained, weights

import recbole_fair
from recbole_fair import InputError
from recbole_fair.config import built_in, registry
from recbole_fair.config.layers import resolve
from recbole_fair.methods.base import Recommender
from recbole_fair.methods.gap_baselines import GapReg
from recbole_fair.runs.experiment import Experiment
from recbole_fair.scoring.of_model import figures_of
from recbole_fair.training import trainer
from recbole_fair.training.selection import figure

QUIET = {"show_progress": False, "metrics": ["AUC"]}


@pytest.fixture(scope="module")
def base_run(biased, tmp_path_factory):
    directory = tmp_path_factory.mktemp("base") / "DMF"
    recbole_fair.run("DMF", output_dir=directory, **biased, **QUIET)
    return directory


def before_and_after(experiment, among=None):
    split, model = experiment.test_split, experiment.model
    return [figures_of(one, split, ["Delta_DP"], among=among) for one in (model.plain(), model)]


@pytest.mark.parametrize("method", ["MACE", "GapReg"])
def test_auto_closes_the_gap_among_users_whose_group_it_never_saw(base_run, method):
    # So wide a gap costs more to close than the default allows.
    options = {"pretrained_run": base_run, "hidden_attribute_ratio": 0.4, "max_accuracy_loss": 0.1}
    experiment = trained(config(method, "biased", **options, **QUIET))
    before, after = before_and_after(experiment, experiment.test_split.hidden)
    assert before["delta_dp/gender"] > 0.2
    assert after["delta_dp/gender"] < before["delta_dp/gender"] / 3
    assert after["auc"] > 0.8
    model, strength = experiment.model, experiment.trainer.progress.strength
    assert model.fair_weight == strength["points"][strength["chosen"]]["fair_weight"] > 0


def test_a_penalty_on_true_groups_is_checked_on_known_users_whom_it_is_not_shown(base_run):
    options = {"pretrained_run": base_run, "hidden_attribute_ratio": 0.4, "task": "click"}
    experiment = Experiment(config("FOCF", "biased", base_model="DMF", **options, **QUIET))
    model = experiment.model
    assert model.held_out.sum() > 80
    assert not (model.held_out & experiment.test_split.hidden).any()
    assert (model.groups["gender"][model.held_out] == -1).all()


def test_a_budget_holds_on_validation_rows(base_run):
    experiment = trained(
        config("GapReg", "biased", pretrained_run=base_run, max_accuracy_loss=0.01, **QUIET)
    )
    model, valid = experiment.model, experiment.valid_split
    before, after = (figures_of(one, valid, ["Delta_DP"]) for one in (model.plain(), model))
    assert after["auc"] >= 0.99 * before["auc"]
    assert after["delta_dp/gender"] < 0.9 * before["delta_dp/gender"]
    points = experiment.trainer.progress.strength["points"]
    assert min(point["accuracy"] for point in points) < 0.99 * before["auc"]


@pytest.mark.parametrize("method", ["MACE", "GapReg", "FOCF", "AdvLearning", "FairMI"])
def test_with_its_penalty_off_a_method_keeps_its_base_models_accuracy(base_run, method):
    options = {"pretrained_run": base_run, "fair_weight": 0, "fair_epochs": 2}
    before, after = before_and_after(trained(config(method, "biased", **options, **QUIET)))
    assert after["auc"] > 0.99 * before["auc"] > 0.8


def test_a_methods_network_does_not_undo_the_base_models_regulariser(two_tastes):
    options = {"task": "ranking", "base_model": "PMF", "epochs": 3, "fair_epochs": 1}
    model = trained(config("MACE", fair_weight=0, metrics=["NDCG"], **options, **two_tastes)).model
    own, rebuilt = (one.tables()[0].norm() for one in (model.backbone, model))
    assert rebuilt < 1.05 * own


def test_where_nothing_leaks_the_stored_run_serves_its_base_model():
    inter, users = planted(n_users=300, n_items=30, per_user=10)
    users["gender:token"] = np.random.default_rng(0).permutation(users["gender:token"])
    write(".", "own", inter, users)
    options = {"data_path": ".", "sensitive_attributes": ["gender"], "epochs": 2, **QUIET}
    recbole_fair.run("AdvLearning", "own", output_dir="out", **options)
    model, base = recbole_fair.load("out").model, trained(own_config(**options)).model
    rows = model.dataset.inter_feat
    assert model.fair_weight == 0
    assert torch.equal(model.predict(rows), base.predict(rows))
    assert torch.equal(model.tables()[0], base.tables()[0])


@pytest.mark.parametrize("task", ["click", "ranking"])
def test_without_validation_rows_the_search_says_that_it_used_training_rows(task):
    few = {"epochs": 3, "fair_batches_per_epoch": 2, "eval_args": {"split": {"RS": [9, 0, 1]}}}
    strength = trained(config("GapReg", task=task, **few)).trainer.progress.strength
    assert strength["on_training_rows"]
    assert strength["points"][0]["accuracy"] > {"click": 0.7, "ranking": 0.05}[task]


def test_dynamic_sampling_keeps_each_negatives_best_scored_candidate():
    sampling = {"dynamic": True, "candidate_num": 3, "sample_num": 2}
    model = Experiment(config("PMF", task="ranking", train_neg_sample_args=sampling)).model
    rows = model.task.training_rows(model.dataset.rows()[:1])
    raw = torch.tensor([1.0, 0, 5, 2, -1, -3, 4])
    assert len(rows) == len(raw)
    expected = (np.log1p(np.exp(2 - 1)) + np.log1p(np.exp(5 - 1))) / 2
    assert model.task.loss(raw, rows).item() == pytest.approx(expected)


def test_a_methods_run_gives_its_base_model_to_another():
    few = {"fair_weight": 1, "fair_epochs": 1, "fair_batches_per_epoch": 4, **QUIET}
    recbole_fair.run("GapReg", "tiny", output_dir="first", epochs=2, **few)
    shared, alone = (
        trained(config("MACE", **few, **start))
        for start in ({"pretrained_run": "first"}, {"epochs": 2})
    )
    assert same_weights(weights(shared.model), weights(alone.model))
    assert [row["stage"] for row in shared.trainer.progress.history] == ["fair"]


class MeanGap(Recommender):
    def fair_losses(self, rows, encoded, raw):
        groups = self.groups["gender"][rows.users]
        first, second = (raw.sigmoid()[groups == code].mean() for code in (0, 1))
        return {"fairness": self.fair_weight * (first - second).square()}


def test_a_method_from_outside_gets_its_base_model_and_auto(base_run, tmp_path, monkeypatch):
    (tmp_path / "mean_gap.yaml").write_text("base_model: DMF\nfair_weight: 1\n")
    entry = registry.ModelEntry(MeanGap, tmp_path / "mean_gap.yaml")
    monkeypatch.setitem(registry.METHODS, "MeanGap", entry)
    options = {"pretrained_run": base_run, "fair_weight": "AUTO", **QUIET}
    before, after = before_and_after(trained(config("MeanGap", "biased", **options)))
    assert before["auc"] == recbole_fair.load(base_run).result["test"]["auc"]
    assert after["delta_dp/gender"] < before["delta_dp/gender"] / 3
    assert after["auc"] > 0.8


@pytest.mark.parametrize(
    ("model", "options", "remedy"),
    [
        ("MACE", {"fair_weight": 3, "max_accuracy_loss": 0.02}, "--fair_weight=auto"),
        ("MACE", {"fair_weight": "strong"}, "Bad value for fair_weight"),
        ("MACE", {"warm_start": False}, "warm_start=true"),
        ("MACE", {"keep_base_model": False}, "--keep_base_model=true"),
        ("MACE", {"valid_fair_metric": None}, "valid_fair_metric"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused_before_data_is_read(model, options, remedy):
    with pytest.raises(InputError, match=remedy):
        config(model, "absent", **options)


@pytest.mark.parametrize("learner", ["Adam", "sgd", "adagrad", "rmsprop"])
@pytest.mark.parametrize("task", ["click", "rating", "ranking"])
def test_no_default_turns_adamws_decay_into_l2(learner, task):
    for model in built_in.METHODS | built_in.BASE_MODELS:
        options = {"model": model, "dataset": "ml-1m", "task": task, "learner": learner}
        assert resolve(options).weight_decay == 0


def test_learner_reaches_the_base_model_and_not_a_filter():
    experiment = Experiment(config("KernelFilter", learner="adam", weight_decay=1e-6))
    base = experiment.trainer._optimiser(experiment.model.schedule()[0].steps[0]).optimiser
    last = experiment.model.fitter._optimisers[-1].optimiser
    assert (base.decoupled_weight_decay, base.weight_decay) == (False, 1e-6)
    assert last.decoupled_weight_decay


@pytest.mark.parametrize("learner", ["adam", "rmsprop"])
def test_mace_learns_under_another_learners_defaults(biased, learner):
    options = {"preset": "lowest_cgf", "fair_weight": 1, "keep_base_model": False, "epochs": 3}
    experiment = trained(config("MACE", learner=learner, **options, **biased, **QUIET))
    assert experiment.trainer.progress.best_result["auc"] > 0.8


@pytest.mark.parametrize("learner", ["sgd", "adagrad"])
def test_adams_learning_rate_is_not_given_to_a_learner_that_it_would_stall(learner):
    with pytest.raises(InputError, match="--learning_rate"):
        Experiment(config(learner=learner))
    assert Experiment(config(learner=learner, learning_rate=1)).settings.learning_rate == 1


@pytest.mark.parametrize("reproducible", [True, False])
def test_reproducibility_sets_recboles_cudnn_flags_while_training(reproducible):
    cudnn, seen = torch.backends.cudnn, []
    experiment = Experiment(config(epochs=1, reproducibility=reproducible, **QUIET))
    experiment.trainer.on_progress = lambda _: seen.append((cudnn.deterministic, cudnn.benchmark))
    before = cudnn.deterministic, cudnn.benchmark
    experiment.trainer.fit(experiment.train_split, saved=False)
    assert set(seen) == {(reproducible, not reproducible)}
    assert (cudnn.deterministic, cudnn.benchmark) == before


def test_a_metric_is_averaged_over_attributes_whose_names_hold_slashes():
    figures = {
        "probe/age": 0.6,
        "probe/age/mlp": 0.0,
        "probe/race/ethnicity": 0.8,
        "probe_f1/age": 0,
    }
    assert figure(figures, "probe") == pytest.approx(0.7)


@pytest.mark.parametrize("limit", [0.5, 2])
def test_a_weight_that_diverges_ends_the_search_at_a_weaker_one(base_run, monkeypatch, limit):
    sound = GapReg.fair_losses

    def fair_losses(model, rows, encoded, raw):
        is_broken = model.fair_weight > limit
        return {"fairness": raw.mean() * np.nan} if is_broken else sound(model, rows, encoded, raw)

    monkeypatch.setattr(GapReg, "fair_losses", fair_losses)
    options = {"pretrained_run": base_run, "output_dir": "out", "max_accuracy_loss": 0.5, **QUIET}
    if limit < 1:
        with pytest.raises(InputError, match=r"turned NaN.*Lower learning_rate"):
            recbole_fair.run("GapReg", **options)
        return
    result = recbole_fair.run("GapReg", **options)
    assert "diverged at fair_weight 4" in " ".join(result["findings"])
    assert result["valid"]["auc"] == pytest.approx(result["strength"]["points"][1]["accuracy"])
    assert recbole_fair.load("out").model.fair_weight == 1


@pytest.mark.parametrize(("seconds", "epochs"), [(600, []), (200, [2, 4]), (0, [1, 2, 3, 4, 5])])
def test_checkpoints_are_spaced_out_and_the_last_is_written(monkeypatch, seconds, epochs):
    written, write_checkpoint = [], trainer.write_checkpoint

    def counted(path, progress, parts):
        written.append((progress.stage, progress.epoch))
        write_checkpoint(path, progress, parts)

    monkeypatch.setattr(trainer, "write_checkpoint", counted)
    run_epoch, clock = trainer.FairTrainer._run_epoch, [0]

    def taking_100_seconds(*arguments):
        clock[0] += 100
        run_epoch(*arguments)

    monkeypatch.setattr(trainer.FairTrainer, "_run_epoch", taking_100_seconds)
    monkeypatch.setattr(trainer, "time", Mock(monotonic=lambda: clock[0], perf_counter=float))
    options = QUIET | {"epochs": 5, "checkpoint_seconds": seconds}
    result = recbole_fair.run("PMF", "tiny", output_dir="out", **options)
    assert written == [*((0, epoch) for epoch in epochs), (1, 0)]
    assert recbole_fair.evaluate("out")["test"]["auc"] == result["test"]["auc"]
