import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import planted, write

import recbole_fair
from recbole_fair import InputError

BRIEF = {"filter_epochs": 3}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Another model's vectors, the rows it was given, and the rows it never saw."""
    directory = tmp_path_factory.mktemp("exports")
    inter, users = planted(n_users=1000, n_items=80, per_user=25, generosity=0.2, taste=0.4)
    write(directory, "own", inter, users)
    options = {
        "task": "rating",
        "sensitive_attributes": ["gender"],
        "embedding_size": 16,
        "biases": False,
        "centre_ratings": False,
        "embedding_prior": 0,
        "vector_decay": 0.048,
        "metrics": ["RMSE"],
    }
    base = recbole_fair.run(
        "PMF", "own", data_path=directory, output_dir=directory / "base", **options
    )
    given = {
        "users": users,
        "sensitive_attributes": ["gender"],
        "user_vectors": directory / "base/users.parquet",
        "item_vectors": directory / "base/items.parquet",
        "interactions": inter,
        "test_interactions": pd.read_parquet(directory / "base/predictions.parquet")
        .drop(columns="score")
        .rename(columns={"target": "rating"}),
    }
    return given, base["test"]["rmse"]


def vectors(table):
    table = pd.read_parquet(table) if isinstance(table, str | Path) else table
    return pd.DataFrame(np.stack(table["vector"]), table.iloc[:, 0])


@pytest.mark.parametrize("model", ["KernelFilter", "FairGo", "LEACE"])
def test_debias_hides_gender_and_its_export_serves_the_reported_scores(exports, model):
    given, their_rmse = exports
    result = recbole_fair.debias(
        model=model,
        output_dir="out",
        max_accuracy_loss=0.3,
        max_group_loss=1,
        **given,
        **({} if model == "LEACE" else BRIEF),
    )
    before, after = result["before"], result["test"]
    assert before["rmse"] == pytest.approx(their_rmse, abs=0.02)
    assert before["probe/gender"] > 0.8
    assert after["probe/gender/logistic" if model == "LEACE" else "probe/gender"] < 0.65
    assert after["rmse"] < before["rmse"] + 0.2
    page = Path("out/report.html").read_text("utf-8")
    assert "The mitigation removed" in page
    assert [outcome["status"] for outcome in result["outcomes"]] == ["fixed"]
    assert ("the AUC of a linear classifier" in result["outcomes"][0]["text"]) == (model == "LEACE")
    assert "are estimates" not in page

    assert list(pd.read_parquet("out/export/users.parquet")) == ["user_id", "vector"]
    users, items = vectors("out/export/users.parquet"), vectors("out/export/items.parquet")
    rows = pd.read_parquet("out/predictions.parquet")
    dots = (users.loc[rows["user_id"]].to_numpy() * items.loc[rows["item_id"]].to_numpy()).sum(1)
    np.testing.assert_allclose(dots.clip(1, 5), rows["score"], atol=1e-4)

    shutil.move("out", "moved")
    newcomers = (
        vectors(given["user_vectors"])
        .loc[users.index[:3]]
        .set_axis(["x", "y", "z"])
        .rename_axis("user_id")
    )
    found = recbole_fair.apply("moved", newcomers, given["item_vectors"])
    np.testing.assert_allclose(vectors(found["users"]).loc[["x", "y", "z"]], users[:3], atol=1e-4)
    np.testing.assert_allclose(vectors(found["items"]), items, atol=1e-4)
    with pytest.raises(InputError, match=f"fitted on {newcomers.shape[1]}"):
        recbole_fair.apply("moved", newcomers.iloc[:, :5])


def test_the_commands_on_bare_events_without_a_test_file(exports, command):
    given, _ = exports
    given["users"].to_csv("users.csv", index=False)
    events = given["interactions"].iloc[:, :2]
    pd.concat([events, events[:1].assign(**{"item_id:token": "new"})]).to_csv(
        "events.tsv", sep="\t", index=False
    )
    files = [f"--{key}={given[key]}" for key in ("user_vectors", "item_vectors")]
    status, output, errors = command(
        "debias", "--model=LEACE", "--users=users.csv", "--interactions=events.tsv", *files,
        "--sensitive_attributes=gender", "--output_dir=out",
    )  # fmt: skip
    assert status == 0
    for said in ("ranking task", "are estimates", "1 of the 81 items", "Base model"):
        assert said in output + errors
    assert command("apply", "out", files[0], "--output_dir=new")[0] == 0
    pd.testing.assert_frame_equal(vectors("new/users.parquet"), vectors("out/export/users.parquet"))


def test_vectors_of_two_models_are_refused_and_nothing_is_left(exports):
    given = exports[0] | {"item_vectors": vectors(exports[0]["item_vectors"]).iloc[:, :4]}
    with pytest.raises(InputError, match=r"have 1\d dimensions.*have 4"):
        recbole_fair.debias(**given)
    assert not list(Path().iterdir())
