"""Each part of MACE matters: without it, a figure that depends on it gets worse."""

import copy

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from support import config, same_weights, trained, weights

import recbole_fair
from recbole_fair import InputError
from recbole_fair.data.groups import Groups
from recbole_fair.nn.erasure import ErasureLayer
from recbole_fair.nn.kernel import memberships
from recbole_fair.postprocessing.leace import ErasureFitter
from recbole_fair.scoring.of_model import figures_of

GATES_ONLY = {"config_files": "ablation/gates_only"}
FIXED_WEIGHT = {"fair_weight": 8, "fair_epochs": 2, "valid_fair_weight": 100}


@pytest.fixture(scope="module")
def base_run(biased, tmp_path_factory):
    options = {"metrics": ["Delta_DP"], "show_progress": False}
    return recbole_fair.run("DMF", output_dir=tmp_path_factory.mktemp("dmf"), **options, **biased)


def train_mace(base_run, **options):
    options = {"pretrained_run": base_run["output_dir"], "metrics": ["Delta_DP"]} | options
    return trained(config("MACE", "biased", **FIXED_WEIGHT | options))


@pytest.fixture(scope="module")
def default(base_run):
    return train_mace(base_run)


@pytest.fixture(scope="module")
def gates_only(base_run):
    return train_mace(base_run, **GATES_ONLY)


def compute_excess_information(experiment):
    diagnostics = experiment.model.measure_diagnostics()
    return diagnostics["mutual_information"] - diagnostics["mutual_information_floor"]


def compute_gap(experiment, edit=lambda networks: None):
    """Return Delta-DP on the test rows, with `edit` applied to the reconstruction meanwhile."""
    model = experiment.model
    original, model.reconstruction = model.reconstruction, copy.deepcopy(model.reconstruction)
    with torch.no_grad():
        edit(model.reconstruction)
    gap = figures_of(model, experiment.test_split, ["Delta_DP"])["delta_dp/gender"]
    model.reconstruction = original
    return gap


def reset_gates(networks):
    for gate in networks.gates:
        for parameter in gate[-1].parameters():
            parameter.zero_()


def test_the_instrument_is_independent_only_with_both_parts_of_the_club_step(base_run, default):
    no_club = train_mace(base_run, config_files="ablation/no_club")
    erasure_alone = train_mace(base_run, mi_learning_rate=0)
    full, linear, none = map(compute_excess_information, (default, erasure_alone, no_club))
    assert full < linear / 3 < none / 6
    assert full < none / 20


def test_the_regression_puts_the_attribute_in_the_residual(default):
    model = default.model
    with torch.no_grad():
        users, networks = model.backbone.tables()[0][1:], copy.deepcopy(model.reconstruction)
        reset_gates(networks)
        networks.options = networks.options.model_copy(update={"recombination": "no_residual"})
        causal = networks(users)
        residual = networks.endogenous(users) - causal
    gender = model.groups["gender"][1:]
    assert LinearRegression().fit(causal, gender).score(causal, gender) < 0.01
    assert LinearRegression().fit(residual, gender).score(residual, gender) > 0.5


def test_by_default_the_gates_carry_part_of_the_mitigation(default):
    assert compute_gap(default, reset_gates) > 1.3 * compute_gap(default)
    diagnostics = default.model.measure_diagnostics()
    assert diagnostics["residual_gate"] < diagnostics["causal_gate"] - 0.02


def test_the_gates_and_the_instrument_alone_close_most_of_a_gap(base_run, gates_only):
    model, before = gates_only.model, base_run["test"]["delta_dp/gender"]
    assert same_weights(weights(model.backbone), weights(model.plain_backbone))
    assert compute_gap(gates_only) < 0.4 * before
    assert compute_gap(gates_only, reset_gates) == pytest.approx(before, rel=1e-3)
    diagnostics = model.measure_diagnostics()
    assert diagnostics["residual_gate"] < diagnostics["causal_gate"] - 0.2


@pytest.mark.parametrize("base_model", ["LightGCN", "DIN", "DeepModel"])
@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_the_instrument_is_independent_on_other_tasks_and_base_models(biased, base_model, task):
    few = {"epochs": 2, "fair_epochs": 1, "fair_batches_per_epoch": 4, "fair_weight": 1}
    experiment = trained(config("MACE", base_model=base_model, task=task, **few, **biased))
    assert compute_excess_information(experiment) < 0.03


def test_the_erasure_layer_equals_leace_on_the_known_users():
    random = np.random.default_rng(0)
    codes = random.integers(3, size=500)
    vectors = random.normal(size=(500, 8)) @ random.normal(size=(8, 8)) + codes[:, None] % 2
    expected = (
        ErasureFitter(vectors, [Groups(list("abc"), codes)]).at(1).apply(vectors, None, None)[0]
    )
    inputs = torch.tensor(vectors, dtype=torch.float32)
    layer = ErasureLayer(8)
    layer(inputs, [memberships(torch.tensor(codes), 3).T])
    np.testing.assert_allclose(layer(inputs), expected, atol=0.01)

    codes[::5] = -1
    erased = layer(inputs, [memberships(torch.tensor(codes), 3).T])
    means = [erased[codes == group].mean(0) for group in range(3)]
    np.testing.assert_allclose(means, [means[0]] * 3, atol=1e-3)


def test_an_untrained_base_model_cannot_be_frozen():
    with pytest.raises(InputError, match="--warm_start=true"):
        config("MACE", train_base_model=False, warm_start=False, fair_weight=1)


def test_mace_does_not_write_the_true_groups_into_the_vectors():
    options = {"task": "ranking", "base_model": "LightGCN", "hidden_attribute_ratio": 0}
    options |= {"epochs": 3, "fair_weight": 0.4, "fair_epochs": 1}
    model = trained(config("MACE", "ml-100k", **options)).model
    gender = model.groups["gender"][1:]
    before, after = (
        cross_val_score(LogisticRegression(), scale(vectors), gender, scoring="roc_auc").mean()
        for backbone in (model.plain_backbone, model.backbone)
        for vectors in [backbone.tables()[0][1:].detach()]
    )
    assert after < before + 0.03
