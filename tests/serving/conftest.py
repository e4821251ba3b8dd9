import numpy as np
import pandas as pd
import pytest
from planted_ranker import CANDIDATES, GENDER, NO_LIMITS, TAIL

import recbole_fair


def frame(values, role, ids=None):
    table = pd.DataFrame(values, columns=[f"f{n}" for n in range(values.shape[1])])
    return table.assign(**{f"{role}_id": np.arange(len(table)) if ids is None else ids})


@pytest.fixture(scope="session")
def model_of_ours():
    """A dot-product model whose first direction is gender, with its ratings. It has 100 further
    users, from 500 on, that `debias` is not given."""
    random = np.random.default_rng(0)
    female = random.random(600) < 0.4
    users, items = random.normal(size=(600, 8)), random.normal(size=(60, 8)) / 4
    users[:, 0] += 3 * female
    items[:, 0] += 0.2
    who, what = np.repeat(np.arange(500), 16), random.random((500, 60)).argsort()[:, :16].ravel()
    ratings = 3 + (users[who] * items[what]).sum(1) + random.normal(0, 0.3, len(who))
    people = {
        "user_id": range(500),
        "gender": np.where(female[:500], "woman", "man"),
        "age": random.integers(5, 70, 500),
    }
    sources = {
        "users": pd.DataFrame(people),
        "user_vectors": frame(users[:500], "user"),
        "item_vectors": frame(items, "item"),
        "interactions": pd.DataFrame({"user_id": who, "item_id": what, "rating": ratings}),
    }
    quick = {"sensitive_attributes": ["gender"], "metrics": ["RMSE"], "show_progress": False}
    # Gender is most of what this model knows, so hiding it costs more than the default allows.
    quick |= {"max_accuracy_loss": 0.99, "max_group_loss": 1}
    return sources | quick | {"model": "LEACE"}, frame(users, "user")[500:], female[500:]


@pytest.fixture(scope="session")
def debiased(model_of_ours, tmp_path_factory):
    directory = tmp_path_factory.mktemp("debiased") / "run"
    recbole_fair.debias(**model_of_ours[0], output_dir=directory)
    return directory


@pytest.fixture(scope="session")
def approved(tmp_path_factory):
    """The output directory and the result of `rerank` on the planted ranker, for both goals."""
    directory = tmp_path_factory.mktemp("approved")
    CANDIDATES.to_parquet(directory / "candidates.parquet")
    options = GENDER | TAIL | NO_LIMITS | {"fail_if": "found", "output_dir": directory / "fair"}
    return directory / "fair", recbole_fair.rerank(directory / "candidates.parquet", **options)
