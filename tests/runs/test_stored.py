"""Folders that earlier releases wrote open with the same results."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import STORED

import recbole_fair
from recbole_fair.report.pages import load_page
from recbole_fair.storage.run_files import read_config

LOOKS_AT_FIGURES = True
FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5, FORMAT_6, FORMAT_7, FORMAT_8 = (
    STORED / f"format_{n}" for n in range(1, 9)
)
FINISHED = {
    FORMAT_1: ["click", "mace", "rating", "ranking_filter", "debias", "sweep/best"],
    FORMAT_2: [
        "auto",
        "filter",
        "stock",
        "debias",
        "sweep/best",
        "comparison/runs/GapReg-PMF-seed1",
        "fairmi",
    ],
    FORMAT_3: ["fairmi", "leace", "lists", "scores", "network_lists", "network_scores"],
    FORMAT_4: ["mace", "leace", "lists", "scores", "debias"],
    FORMAT_5: ["filter", "debias"],
    FORMAT_6: ["mace", "filter"],
    FORMAT_7: ["mace", "filter", "debias"],
    FORMAT_8: ["d2d", "group_dro", "debias"],
}


def read_files(directory):
    """Return the modification time and the contents of every path in `directory`."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (directory, *directory.rglob("*"))
    }


def figures_in(directory):
    stored = json.loads((directory / "result.json").read_text())
    # Probes are fitted again, with today's classifiers. Those are stronger than format 5's.
    is_same = stored["versions"]["scikit-learn"] == version("scikit-learn")
    return {
        key: value
        for key, value in stored["test"].items()
        if "probe" not in key or (is_same and key.endswith("/logistic"))
    }


@pytest.mark.parametrize("directory", [f / name for f, names in FINISHED.items() for name in names])
def test_a_finished_run_gives_its_metrics_again(directory):
    original_files = read_files(directory)
    stored, again = figures_in(directory), recbole_fair.evaluate(directory)["test"]
    assert read_files(directory) == original_files
    assert {key: again[key] for key in stored} == pytest.approx(stored, rel=1e-4, abs=1e-7)


def test_a_run_that_stopped_while_choosing_its_weight_chooses_it_again_by_todays_rule():
    shutil.copytree(FORMAT_2 / "stopped", "out")
    resumed = recbole_fair.run(output_dir="out", resume=True)
    unbroken = recbole_fair.run(config_files=FORMAT_2 / "stopped/config.yaml", output_dir="again")
    assert resumed["strength"]["chosen"] == unbroken["strength"]["chosen"] > 0
    assert resumed["test"] == pytest.approx(unbroken["test"], abs=1e-4)


@pytest.mark.parametrize("stored", [FORMAT_2, FORMAT_3])
def test_a_stopped_ranking_goes_on_with_the_loss_and_the_club_that_it_began_with(stored):
    shutil.copytree(stored / "stopped_fairmi", "out")
    recbole_fair.run(output_dir="out", resume=True)
    resumed, unbroken = (pd.read_csv(Path(f, "history.csv")) for f in ("out", stored / "fairmi"))
    pd.testing.assert_frame_equal(*(h.filter(like="loss/") for h in (resumed, unbroken)), rtol=1e-3)


def test_a_stopped_search_goes_on_to_the_same_weight_and_keeps_its_gate():
    shutil.copytree(FORMAT_4 / "stopped", "out")
    resumed, unbroken = (
        recbole_fair.run(output_dir="out", resume=True),
        figures_in(FORMAT_4 / "mace"),
    )
    assert {key: resumed["test"][key] for key in unbroken} == pytest.approx(unbroken, abs=2e-3)
    assert len(resumed["tripped"]) == 1


def test_a_stopped_filter_goes_on_with_its_adversaries():
    shutil.copytree(FORMAT_5 / "stopped_filter", "out")
    resumed, unbroken = (
        recbole_fair.run(output_dir="out", resume=True),
        figures_in(FORMAT_5 / "filter"),
    )
    assert {key: resumed["test"][key] for key in unbroken} == pytest.approx(unbroken, abs=2e-3)


def test_a_stored_export_maps_vectors_as_it_did():
    directory = FORMAT_4 / "debias"
    exported, users = (
        pd.read_parquet(directory / f"{n}.parquet") for n in ("export/users", "users")
    )
    base = FORMAT_4 / "user_vectors.parquet"
    attributes = users[["user_id", "gender"]]
    again = recbole_fair.apply(directory / "export", base, users=attributes)["users"]
    again = again.set_index("user_id").loc[exported["user_id"]]
    np.testing.assert_allclose(np.stack(again["vector"]), np.stack(exported["vector"]), atol=1e-4)


@pytest.mark.parametrize(
    ("earlier", "words"),
    [
        (FORMAT_3, "no change could be tested"),
        (FORMAT_4, "not a statistically significant difference"),
    ],
)
def test_a_stored_run_serves_as_previous(earlier, words):
    result = recbole_fair.evaluate(earlier / "scores", previous=earlier / "scores")
    assert words in " ".join(result["findings"])


def test_the_settings_of_a_plugins_base_model_are_read_before_it_is_registered():
    text = (FORMAT_2 / "fairmi/config.yaml").read_text().replace("LightGCN", "FromAPlugin")
    Path("config.yaml").write_text(text)
    stored = read_config(Path())
    assert (stored["base_model"], stored["club_steps"]) == ("FromAPlugin", 0)


def test_a_sweep_and_a_comparison_make_their_pages_again():
    saved = recbole_fair.save_figures(FORMAT_2 / "sweep", "svg", output_dir="figures")
    assert saved and all("<svg" in path.read_text() for path in saved)
    load_page(FORMAT_2 / "comparison").write(Path())
    auc = figures_in(FORMAT_2 / "comparison/runs/GapReg-PMF-seed1")["auc"]
    assert f"{auc:.3f}" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("name", "unbroken"),
    [
        ("stopped", {"auc": 0.8014286, "logloss": 0.6638952}),
        ("stopped_filter", {"rmse": 0.8415833, "delta_dp/gender": 0.4890112}),
    ],
)
def test_a_stopped_run_resumes_to_what_its_release_gave_without_the_stop(name, unbroken):
    shutil.copytree(FORMAT_1 / name, "out")
    test = recbole_fair.run(output_dir="out", resume=True)["test"]
    assert {key: test[key] for key in unbroken} == pytest.approx(unbroken, 1e-4)


@pytest.mark.parametrize("stored", [FORMAT_7, FORMAT_8])
def test_stored_exports_serve_what_they_served(stored):
    candidates = stored / "candidates.parquet"
    lists = recbole_fair.apply(stored / "rerank/export", candidates=candidates)["lists"]
    pd.testing.assert_frame_equal(lists, pd.read_parquet(stored / "rerank/lists.parquet"))
    directory = stored / "debias"
    sources = (directory / f"data/{role}_vectors.parquet" for role in ("user", "item"))
    tables = recbole_fair.apply(directory / "export", *sources, items=stored / "items.parquet")
    for name in ("users", "items"):
        actual, expected = tables[name], pd.read_parquet(directory / f"export/{name}.parquet")
        pd.testing.assert_series_equal(actual.iloc[:, 0], expected.iloc[:, 0])
        np.testing.assert_allclose(
            np.stack(actual["vector"]), np.stack(expected["vector"]), atol=1e-4
        )


def test_a_run_of_format_7_needs_no_new_split(monkeypatch):
    monkeypatch.delattr("recbole_fair.datasets.dataset.split_rows")
    assert len(recbole_fair.load(FORMAT_7 / "mace").experiment.test_split) == 120
