import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import write
from sklearn.metrics import log_loss, roc_auc_score

import recbole_fair
from recbole_fair import InputError, metrics
from recbole_fair.cli import main
from recbole_fair.config.layers import resolve
from recbole_fair.metrics.probes import remembering


def result_of(directory):
    return json.loads((Path(directory) / "result.json").read_text())


def test_the_exports_reproduce_the_reported_metrics(finished_run):
    result = result_of(finished_run)
    users, items, rows = (
        pd.read_parquet(finished_run / f"{name}.parquet")
        for name in ("users", "items", "predictions")
    )
    assert list(users) == ["user_id", "gender", "attribute_hidden", "vector"]
    assert (len(users), users["user_id"][6]) == (120, "007")
    rows = rows.merge(users).merge(items, on="item_id")
    raw = (np.stack(rows["vector_x"]) * np.stack(rows["vector_y"])).sum(1)
    np.testing.assert_allclose(rows["score"], 1 / (1 + np.exp(-raw)), atol=1e-6)
    women = rows[rows["gender"] == "F"]
    expected = {
        "auc": roc_auc_score(rows["target"], rows["score"]),
        "logloss": log_loss(rows["target"], rows["score"]),
        "auc/gender/F": roc_auc_score(women["target"], women["score"]),
        "delta_dp/gender": np.ptp(rows.groupby("gender")["score"].mean()),
        "delta_eo/gender": metrics.delta_eo(rows["score"], rows["target"], rows["gender"]),
        "cgf_dp/gender": metrics.cgf_dp(rows["score"], rows["gender"], seed=result["seed"]),
    }
    assert {key: result["test"][key] for key in expected} == pytest.approx(expected)


def test_the_chosen_epoch_is_best_on_accuracy_and_fairness_together(command):
    status, output, _ = command(
        "run",
        "--model=mace",
        "--dataset=tiny",
        "--output_dir=out",
        "--valid_fair_weight=500",
        "--preset=lowest_cgf",
        "--metrics=[AUC,CGF_DP]",
    )
    history, result = pd.read_csv("out/history.csv"), result_of("out")
    history = history[history["stage"] == "train"]
    best = (history["auc"] - 500 * history["cgf_dp_std/gender"]).idxmax()
    assert best != history["auc"].idxmax()
    assert result["best_epoch"]["train"] == history["epoch"][best]
    assert result["valid"]["auc"] == pytest.approx(history["auc"][best])
    assert history["mutual_information"].notna().all()
    assert status == 0
    assert len(output.splitlines()) < 35
    assert f"{result['test']['auc']:.4f}" in output


def test_config_yaml_repeats_the_run_in_a_new_directory(finished_run):
    # The probes are fitted again, too.
    with remembering({}):
        again = recbole_fair.run(config_file_list=[finished_run / "config.yaml"])
    assert again["test"] == result_of(finished_run)["test"]
    assert Path(again["output_dir"]).parent == Path("runs").absolute()


def test_evaluate_repeats_the_metrics_takes_other_shifts_and_changes_nothing(finished_run, command):
    before = {path: path.read_bytes() for path in finished_run.iterdir()}
    stored = result_of(finished_run)["test"]
    assert recbole_fair.evaluate(finished_run)["test"] == stored
    mine = {"gender": {"few_men": {"M": 0.2}}}
    shifted = recbole_fair.evaluate(finished_run, shift_mode="resample", shift_distributions=mine)
    assert shifted["test"]["auc"] == stored["auc"]
    assert shifted["test"]["cgf_dp/gender"] != stored["cgf_dp/gender"]
    assert "shifted_dp/gender/few_men" in shifted["test"]
    status, _, errors = command("evaluate", finished_run, "--seed=1")
    assert (status, "was fixed" in errors) == (2, True)
    assert before == {path: path.read_bytes() for path in finished_run.iterdir()}


def test_a_directory_with_files_is_never_overwritten(finished_run):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    for directory, resume in ((finished_run, False), ("mine", False), ("mine", True)):
        with pytest.raises(InputError, match="never overwritten"):
            recbole_fair.run("DMF", "tiny", output_dir=directory, resume=resume)
    assert [path.name for path in Path("mine").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("mode", ["relabel", "resample"])
def test_shift_writes_the_sets_that_evaluation_uses(finished_run, command, mode):
    status, output, _ = command(
        "shift", "--dataset=tiny", f"--shift_mode={mode}", "--output_dir=sets"
    )
    assert (status, len(output.splitlines())) == (0, 4)
    reported = recbole_fair.evaluate(finished_run, shift_mode=mode, shift_draws=1)["test"]
    scores = pd.read_parquet(finished_run / "predictions.parquet").set_index("user_id")["score"]
    for name in ("uniform", "extreme_1", "extreme_2"):
        stem = f"sets/tiny-gender-{name}/tiny-gender-{name}"
        users, inter = (
            pd.read_csv(f"{stem}.{end}", sep="\t", dtype=str) for end in ("user", "inter")
        )
        assert users["user_id:token"].is_unique
        rows = inter.merge(users)
        gap = metrics.delta_dp(scores[rows["original_user_id:token"]], rows["gender:token"])
        assert gap == pytest.approx(reported[f"shifted_dp/gender/{name}"])


def test_a_users_own_accuracy_is_given_on_request(finished_run):
    rows = pd.read_parquet(finished_run / "predictions.parquet").set_index("user_id")
    expected = -np.log(1 - (rows["target"] - rows["score"]).abs())
    np.testing.assert_allclose(
        recbole_fair.load(finished_run).per_user()["logloss"][rows.index], expected
    )


def test_probes_on_many_users_state_their_sample(finished_run):
    notes = recbole_fair.evaluate(finished_run, metrics=["Probe"], probe_users=100)["notes"]
    assert "probe uses a sample of 100 of the 120 users." in notes


def test_a_methods_run_holds_its_base_models_metrics_and_the_baselines(biased):
    options = biased | {"epochs": 3, "hidden_attribute_ratio": 0.3, "metrics": ["CGF_DP", "DP"]}
    base = recbole_fair.run("PMF", **options)
    fair = recbole_fair.run("GapReg", base_model="PMF", fail_if="auc<0.999*before", **options)
    assert "before" not in base
    assert fair["before"] == pytest.approx(base["test"])
    assert fair["before"].keys() == fair["test"].keys()
    assert {"delta_dp_hidden_floor/gender", "dp@10_hidden_floor/gender"} < fair["test"].keys()
    assert {verdict["figure"] for verdict in fair["verdicts"]} >= {"delta_dp_hidden/gender"}
    assert 0.6 < fair["baseline"]["auc"] == base["baseline"]["auc"] < base["test"]["auc"]
    assert len(fair["tripped"]) == 1

    rows = pd.read_parquet(f"{base['output_dir']}/predictions.parquet")
    rows = pd.read_parquet(f"{base['output_dir']}/users.parquet").merge(rows)
    shrunk = rows["score"] * fair["test"]["score_sd"] / base["test"]["score_sd"]
    expected = metrics.cgf_dp(shrunk, rows["gender"], seed=2020)
    assert fair["shrunk"]["cgf_dp/gender"] == pytest.approx(expected)


@pytest.mark.parametrize("spelling", ["true", "yes", "1"])
def test_resuming_with_another_model_is_refused_in_any_spelling(spelling, finished_run, command):
    arguments = f"--resume={spelling}", f"--output_dir={finished_run}", "--model=GapReg"
    status, output, _ = command("run", *arguments)
    assert (status, output) == (2, "")


def test_a_value_selects_the_same_defaults_in_any_letter_case():
    given = {"model": "MACE", "dataset": "tiny", "preset": "lowest_cgf"}
    weights = [resolve(given | {"fair_constraint": c})["fair_weight"] for c in ("Mixup", "mixup")]
    assert weights[0] == weights[1] != resolve(given)["fair_weight"]


def test_ids_outside_the_terminals_encoding_are_printed(tables, monkeypatch):
    inter, users = tables
    inter["item_id:token"] = "映画" + inter["item_id:token"]
    users["gender:token"] = users["gender:token"].map({"F": "女", "M": "男"})
    write(".", "own", inter, users)
    given = "--dataset=own", "--data_path=.", "--sensitive_attributes=gender", "--metrics=[AUC]"
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    assert main(["run", "--model=PMF", "--epochs=1", "--output_dir=run", *given]) == 0
    assert main(["recommend", "run", "--k=1"]) == 0
    assert "映画".encode() in printed.getvalue()
