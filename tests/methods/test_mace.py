import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from support import config, figures, trained

from recbole_fair import InputError
from recbole_fair.methods.ecgf import CounterfactualGroups
from recbole_fair.methods.mace import MACEOptions
from recbole_fair.runs.experiment import Experiment


@pytest.fixture(scope="module")
def plain(biased):
    return figures("DMF", metrics=["CGF_DP", "CGF_EO", "Delta_DP"], **biased)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fair_constraint": "mixup", "fair_weight": 3, "fair_epochs": 2},
        {"preset": "lowest_cgf"},
    ],
)
def test_mace_closes_a_planted_gap_by_more_than_shrinking(biased, plain, options):
    fair = figures("MACE", metrics=["CGF_DP"], **options, **biased)
    assert plain["delta_dp/gender"] > 4 * plain["delta_dp_floor/gender"]
    assert fair["cgf_dp_std/gender"] < plain["cgf_dp_std/gender"] / 4
    assert fair["auc"] > 0.8


@pytest.mark.parametrize("model", ["MACE", "FairMixup"])
def test_mixup_on_din_serves_the_model_that_it_trained(biased, model):
    options = {"base_model": "DIN", "fair_constraint": "mixup", "metrics": ["Delta_DP"]}
    strong = {"fair_weight": 1, "epochs": 2, "fair_epochs": 1, "mixup_samples": 64}
    assert figures(model, **options, **strong, **biased)["logloss"] < 0.55
    with pytest.raises(InputError, match="--batch_norm=false"):
        config(model, batch_norm=True, **options)


def test_the_eo_criterion_closes_the_eo_gap(biased, plain):
    fair = figures("MACE", fair_criterion="eo", metrics=["CGF_EO"], **biased)
    assert fair["cgf_eo_std/gender"] < plain["cgf_eo_std/gender"] / 2
    assert fair["auc"] > 0.8


@pytest.mark.parametrize(("warm_start", "max_gate"), [(True, 2), (False, 1)])
def test_served_vectors_follow_equations_8_and_9(warm_start, max_gate):
    few = {"epochs": 2, "fair_epochs": 1, "metrics": ["AUC"]}
    model = trained(config("MACE", fair_weight=5, warm_start=warm_start, **few)).model
    with torch.no_grad():
        base, nets = model.backbone.tables()[0][1:], model.reconstruction
        x, e = nets.compute_exogenous(base), nets.endogenous(base)
        h1, h2 = (max_gate * gate(torch.cat([x, e], 1)).sigmoid().numpy() for gate in nets.gates)
        design = x.numpy()
        if warm_start:
            design = np.column_stack([(x - x.mean(0)) / nets.erasure.scale, np.ones(len(x))])
        causal = Ridge(alpha=0.9, fit_intercept=False).fit(design, e.numpy()).predict(design)
        expected = h1 * causal + h2 * (e.numpy() - causal)
        np.testing.assert_allclose(model.tables()[0][1:], expected, atol=1e-4)


@pytest.mark.parametrize("base_model", ["DMF", "DeepModel"])
def test_before_its_first_step_mace_scores_as_its_base_model(base_model):
    model = Experiment(config("MACE", base_model=base_model)).model
    with torch.no_grad():
        model.schedule()[0].begin()
    assert model.reconstruction.erasure.removal.abs().max() > 0.01
    rows = model.dataset.inter_feat
    torch.testing.assert_close(model.predict(rows), model.plain().predict(rows))


def test_ecgf_keeps_true_groups_at_t_1_and_mixes_in_uniform_below():
    settings = config("MACE", perturbations=[1, 0.5, 0], true_group_weight=0.6).settings
    true = (torch.arange(40_000) % 10 == 0).long()
    shifted = CounterfactualGroups(torch.tensor([0.9, 0.1]), MACEOptions.read(settings))
    groups, weights = shifted.draw(true), shifted.weights
    assert torch.equal(groups[0], true)
    np.testing.assert_allclose(groups.float().mean(1), [0.1, 0.3, 0.5], atol=0.015)
    np.testing.assert_allclose(weights, [0.6, 0.2, 0.2])
