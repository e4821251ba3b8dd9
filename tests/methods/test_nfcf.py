import numpy as np
import pytest
import torch
from support import config, trained

from recbole_fair import metrics
from recbole_fair.methods.nfcf import mean_epsilon
from recbole_fair.nn.indices import distinct
from recbole_fair.scoring.of_model import figures_of
from recbole_fair.scoring.snapshot import Snapshot


def test_the_penalty_is_the_metric():
    rng = np.random.default_rng(0)
    chances, items, groups = rng.random(200), rng.integers(40, size=200), rng.integers(-1, 3, 200)
    ours = mean_epsilon(
        torch.tensor(chances), distinct(torch.tensor(items)), torch.tensor(groups), 3
    )
    known = np.where(groups < 0, None, groups)
    assert ours.item() == pytest.approx(metrics.differential_fairness(chances, items, known))


def test_user_vectors_are_frozen_and_projected_and_the_gap_falls(biased):
    experiment = trained(config("NFCF", base_model="PMF", fair_weight=1, fair_epochs=2, **biased))
    model, plain = experiment.model, experiment.model.plain()
    before, after = (Snapshot(one).tables[0] for one in (plain, model))
    codes = model.groups["gender"]
    direction = before[codes == 0].mean(0) - before[codes == 1].mean(0)
    direction /= direction.norm()
    expected = before - (before @ direction)[:, None] * direction
    torch.testing.assert_close(after, expected, atol=1e-4, rtol=0)
    old, new = (
        figures_of(one, experiment.test_split, ["Differential_Fairness"]) for one in (plain, model)
    )
    assert new["differential_fairness/gender"] < 0.7 * old["differential_fairness/gender"]
    assert new["auc"] > 0.75
