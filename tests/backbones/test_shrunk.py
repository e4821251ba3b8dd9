"""Base models on data too sparse to teach more than user and item biases."""

import numpy as np
import pandas as pd
import pytest
import torch
from planted import write
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from support import config, trained

from recbole_fair.backbones.biases import fit_biases
from recbole_fair.runs.experiment import Experiment

N_USERS, N_ITEMS = 500, 400
USER_SPREAD, ITEM_SPREAD = 0.8, 0.4


def sparse_rows(n_rows):
    rng = np.random.default_rng(0)
    pairs = rng.choice(N_USERS * N_ITEMS, n_rows, replace=False)
    users, items = np.divmod(pairs, N_ITEMS)
    means = rng.normal(0, USER_SPREAD, N_USERS)[users] + rng.normal(0, ITEM_SPREAD, N_ITEMS)[items]
    return users, items, 3 + means + rng.normal(size=n_rows)


def indicators(users, items, sizes=(N_USERS, N_ITEMS), scales=(1, 1)):
    parts = zip((users, items), sizes, scales, strict=True)
    return sparse.hstack(
        [sparse.eye(n, format="csr")[np.asarray(ids)] * scale for ids, n, scale in parts]
    )


@pytest.mark.parametrize("logistic", [False, True])
def test_the_biases_are_a_ridge_regressions_at_the_planted_priors(logistic):
    users, items, targets = sparse_rows(12_000)
    targets = (targets > 3.3).astype(float) if logistic else targets
    ids = torch.tensor(users), torch.tensor(items)
    level, *sides = fit_biases(ids, (N_USERS, N_ITEMS), torch.tensor(targets).float(), logistic)
    design = indicators(users, items, scales=[side.ridge**-0.5 for side in sides])
    if logistic:
        expected = (
            LogisticRegression(alpha=2, tol=1e-8).fit(design, targets).decision_function(design)
        )
    else:
        expected = Ridge(alpha=1, tol=1e-8).fit(design, targets).predict(design)
        planted_ridges = [USER_SPREAD**-2, ITEM_SPREAD**-2]
        assert [side.ridge for side in sides] == pytest.approx(planted_ridges, rel=0.2)
    found = level + sides[0].means[users] + sides[1].means[items]
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_targets_that_never_vary_leave_no_bias():
    ids = torch.arange(6) % 2, torch.arange(6) % 3
    level, users, items = fit_biases(ids, (3, 3), torch.full((6,), 2.0), logistic=False)
    assert level == 2
    assert not users.means.any()
    assert items.deviations.isfinite().all()


@pytest.fixture(scope="module")
def sparse_data(tmp_path_factory):
    users, items, ratings = sparse_rows(2500)
    inter = {"user_id:token": users, "item_id:token": items, "rating:float": ratings}
    inter["timestamp:float"] = np.arange(len(users))
    people = {"user_id:token": range(N_USERS), "gender:token": ["F", "M"] * (N_USERS // 2)}
    directory = write(
        tmp_path_factory.mktemp("sparse"), "own", pd.DataFrame(inter), pd.DataFrame(people)
    )
    data = {"dataset": "own", "data_path": directory.parent, "sensitive_attributes": ["gender"]}
    return data | {"task": "rating", "metrics": ["RMSE"]}


def share_behind_biases(name, **options):
    experiment = trained(config(name, **options))
    train, test = experiment.train_split.rows(), experiment.test_split.rows()
    shape = {"sizes": (N_USERS + 1, N_ITEMS + 1), "scales": (USER_SPREAD, ITEM_SPREAD)}
    biases = Ridge(alpha=1).fit(indicators(train.users, train.items, **shape), train.labels.numpy())
    errors = biases.predict(indicators(test.users, test.items, **shape)) - test.labels.numpy()
    return (
        experiment.trainer.evaluate(experiment.test_split)["rmse"] / np.mean(errors**2) ** 0.5 - 1
    )


@pytest.mark.parametrize("name", ["PMF", "LightGCN", "LRGCCF", "DMF", "DeepModel", "DIN"])
def test_on_sparse_data_a_base_model_is_as_good_as_biases_with_the_true_priors(sparse_data, name):
    assert share_behind_biases(name, **sparse_data) < 0.01


def test_without_the_fit_and_the_prior_it_is_not(sparse_data):
    assert (
        share_behind_biases("LightGCN", fit_biases=False, embedding_prior=0, **sparse_data) > 0.02
    )


def test_auto_adds_biases_only_where_rows_are_few(sparse_data, monkeypatch):
    assert Experiment(config("DeepModel", **sparse_data)).model.backbone.width == 34
    monkeypatch.setattr("recbole_fair.backbones.shrunk._FEW_ROWS", {"rating": 2})
    assert Experiment(config("DeepModel", **sparse_data)).model.backbone.width == 32
