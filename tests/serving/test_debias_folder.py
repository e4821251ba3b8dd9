import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.config.registry import METHODS, ModelEntry
from recbole_fair.methods.leace import LEACE
from recbole_fair.serving.onnx_map import OnnxMap

TABLES = ("users", "user_vectors", "item_vectors", "interactions")


def holds_users_groups(path):
    """Reports and results name the groups, but only tables and text could say who is in which."""
    if path.suffix == ".parquet":
        return "woman" in pd.read_parquet(path).astype(str).to_numpy()
    return path.suffix not in (".html", ".json") and b"woman" in path.read_bytes()


def test_only_the_runs_user_table_holds_attributes(debiased):
    files = [path for path in debiased.rglob("*") if path.is_file()]
    assert [path for path in files if holds_users_groups(path)] == [debiased / "users.parquet"]
    assert "woman" not in (debiased / "export/filter.json").read_text()


@pytest.mark.parametrize(
    ("task", "model", "figure"),
    [
        ("rating", "Rebalance", "delta_dp"),
        ("click", "Rebalance", "delta_dp"),
        ("ranking", "Rebalance", "dp@10"),
        ("ranking", "LEACE", "dp@10"),
    ],
)
def test_the_onnx_maps_serve_what_was_measured(model_of_ours, task, model, figure):
    options, rows = model_of_ours[0], model_of_ours[0]["interactions"]
    events = rows.drop(columns="rating")
    clicks = events.assign(label=rows["rating"] > 3.2)
    rows = {"rating": rows, "click": clicks, "ranking": events}[task]
    metrics = ["NDCG", "DP"] if task == "ranking" else ["Delta_DP"]
    changes = {"model": model, "interactions": rows, "metrics": metrics}
    result = recbole_fair.debias(**options | changes, output_dir="out")
    assert result["task"] == task
    assert result["test"][f"{figure}/gender"] < 0.6 * result["before"][f"{figure}/gender"]
    assert ("hides nothing" in Path("out/report.html").read_text("utf-8")) == (model == "Rebalance")

    users, items = (
        OnnxMap(Path(f"out/export/{role}_filter.onnx").read_bytes())(
            options[f"{role}_vectors"].iloc[:, :8].to_numpy("float32")
        )
        for role in ("user", "item")
    )
    assert users.dtype == items.dtype == np.float32
    best = recbole_fair.recommend("out", k=3)
    dots = (users[best["user_id"].astype(int)] * items[best["item_id"].astype(int)]).sum(1)
    link = result["score_link"]
    scores = 1 / (1 + np.exp(-dots)) if task == "click" else dots
    scores = scores.clip(link.get("lowest"), link.get("highest"))
    np.testing.assert_allclose(scores, best["score"], atol=1e-4)


def test_a_moved_directory_reopens_with_binned_crossed_and_item_attributes(model_of_ours):
    options = model_of_ours[0]
    rows = options["interactions"].drop(columns="rating")
    genres = [["old", "short"] if item % 3 else ["new"] for item in range(60)]
    titles = [f"Film {item}" for item in range(60)]
    mix = {
        "given": "site",
        "by_group": {"a": {"man": 0.2, "woman": 0.8}, "b": {"man": 0.7, "woman": 0.3}},
    }
    changes = {
        "users": options["users"].assign(site=["a", "b"] * 250),
        "interactions": rows.drop(rows.index[::8]),
        "test_interactions": rows[::8],
        "items": pd.DataFrame({"item_id": range(60), "genre": genres, "title": titles}),
        "item_attributes": ["genre"],
        "sensitive_attributes": ["gender", "age", "gender*age"],
        "attribute_bins": {"age": [18, 40]},
        "shift_distributions": {"gender": {"by_site": mix}},
        "metrics": ["NDCG", "DP", "Exposure"],
        "topk": [5, 10],
    }
    result = recbole_fair.debias(**options | changes, output_dir="out")
    assert list(result["groups"]["age"]["sizes"]) == ["under 18", "[18, 40)", "40 and over"]
    assert set(result["exposure"]["genre"]) == {"old", "short", "new"}
    assert "dp@5/gender*age" in result["test"]
    shutil.move("out", "moved")
    again = recbole_fair.evaluate("moved")
    for key in ("test", "before", "groups", "exposure", "favoured"):
        assert again[key] == result[key]
    assert recbole_fair.save_figures("moved", "svg")


def test_given_validation_and_test_rows_are_those_phases_and_are_not_trained_on(model_of_ours):
    options = model_of_ours[0]
    rows = options["interactions"]
    held_out = {"valid_interactions": rows[1::10], "test_interactions": rows[::8]}
    result = recbole_fair.debias(**options | held_out, output_dir="out")
    assert result["rows"] == {"train": 6200, "valid": 800, "test": 1000}
    run = recbole_fair.load("out")
    valid = held_out["valid_interactions"]
    errors = run.predict(valid["user_id"], valid["item_id"]) - valid["rating"]
    assert result["valid"]["rmse"] == pytest.approx((errors**2).mean() ** 0.5, 1e-5)
    with pytest.raises(InputError, match="needs --test_interactions"):
        recbole_fair.debias(**options, valid_interactions=valid)


def test_activity_needs_no_user_table(model_of_ours):
    options = model_of_ours[0] | {"users": None}
    with pytest.raises(InputError, match="needs --users"):
        recbole_fair.debias(**options)
    rows = options["interactions"].sample(frac=0.7, random_state=0)
    changes = {"interactions": rows, "sensitive_attributes": "activity"}
    result = recbole_fair.debias(**options | changes, output_dir="out")
    assert len(result["groups"]["activity"]["sizes"]) == 4
    assert recbole_fair.evaluate("out")["groups"] == result["groups"]


@pytest.mark.parametrize("name", ["user_vectors", "item_vectors", "interactions"])
@pytest.mark.parametrize("change", ["altered", "shortened", "removed"])
def test_changed_data_is_refused(debiased, name, change):
    path = shutil.copytree(debiased, Path("copy")) / f"data/{name}.parquet"
    table, column = pd.read_parquet(path), "rating" if name == "interactions" else "vector"
    path.unlink()
    if change == "altered":
        table.assign(**{column: [cell * 1.001 for cell in table[column]]}).to_parquet(path)
    if change == "shortened":
        table[1:].to_parquet(path)
    with pytest.raises(InputError, match=r"has changed|is missing"):
        recbole_fair.load("copy")


@pytest.mark.parametrize(("mode", "is_private"), [(0o600, True), (0o644, False)])
def test_the_directory_is_no_more_readable_than_the_user_table(model_of_ours, mode, is_private):
    model_of_ours[0]["users"].to_csv("users.csv", index=False)
    Path("users.csv").chmod(mode)
    recbole_fair.debias(**model_of_ours[0] | {"users": "users.csv"}, output_dir="out")
    for path in (Path("out"), Path("out/users.parquet"), Path("out/data/user_vectors.parquet")):
        assert (stat.S_IMODE(path.stat().st_mode) & 0o077 == 0) == is_private


def test_a_rerun_removes_what_a_killed_run_left(model_of_ours):
    options = model_of_ours[0]
    files = {name: f"{name}.parquet" for name in TABLES}
    for name, file in files.items():
        options[name].to_parquet(file)
    script = (
        "import os, signal, recbole_fair\n"
        "from recbole_fair.serving import debias_data\n"
        "debias_data.write_data = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
        f"recbole_fair.debias(**{options | files})"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert [path.parts[2][0] for path in Path("runs").rglob("users.parquet")] == [".", "."]
    directory = recbole_fair.debias(**options | files)["output_dir"]
    assert [path.name for path in Path("runs").iterdir()] == [Path(directory).name]


class Shrinking(LEACE):
    def filter_vectors(self, users, items):
        return users / 2, items


class Centring(LEACE):
    def filter_vectors(self, users, items):
        return users - users.mean(0), items


def test_the_class_says_whether_it_can_be_served(model_of_ours, monkeypatch):
    for method in (Shrinking, Centring):
        monkeypatch.setitem(
            METHODS, method.__name__, ModelEntry(method, METHODS["LEACE"].properties)
        )
    options = model_of_ours[0]
    recbole_fair.debias(**options | {"model": "Shrinking"}, output_dir="out")
    users, items = (
        np.stack(pd.read_parquet(f"out/export/{n}.parquet")["vector"]) for n in ("users", "items")
    )
    before = (
        options["user_vectors"].iloc[:, :8].to_numpy()
        @ options["item_vectors"].iloc[:, :8].T.to_numpy()
    )
    assert np.std(users @ items.T - before / 2) < 1e-5
    with pytest.raises(InputError, match="must treat each vector on its own"):
        recbole_fair.debias(**options | {"model": "Centring"})
    with pytest.raises(InputError, match="MACE cannot work on frozen vectors") as refusal:
        recbole_fair.debias(**options | {"model": "MACE"})
    assert {"Rebalance", "Shrinking"} <= set(re.findall(r"\w+", str(refusal.value)))


def test_debias_is_held_against_a_previous_one(model_of_ours, debiased):
    options = {"previous": debiased, "fail_if": "rmse>0.5*previous"}
    result = recbole_fair.debias(**model_of_ours[0], **options)
    assert result["previous"]["rmse"] == recbole_fair.load(debiased).result["test"]["rmse"]
    assert len(result["tripped"]) == 1
