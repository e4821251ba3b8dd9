"""Sweeps and comparisons on real Ray processes."""

import json
import logging
import os
import shutil
import sys
import threading
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from browser import assert_browser_draws
from loopback import needs_strace, run_on_loopback
from planted import planted, write
from ray_cluster import start_cluster
from stock_script import stock_run
from support import STORED

import recbole_fair
from recbole_fair import InputError
from recbole_fair.config import registry
from recbole_fair.storage.run_files import read_config, read_result
from recbole_fair.tuning.cluster import (
    LOCAL_ONLY,
    UNUSED_PROCESS_STARTERS,
    ClusterOptions,
    open_cluster,
)
from recbole_fair.tuning.jobs import JobFactory
from recbole_fair.tuning.pool import Pool

LOOKS_AT_FIGURES = True
BRIEF = {"epochs": 2, "filter_epochs": 2, "filter_batches_per_epoch": 5, "show_progress": False}
PLUGIN = """
import numpy as np
from recbole.model.general_recommender import BPR

import recbole_fair
from recbole_fair.backbones.pmf import PMF
from recbole_fair.measure.user_metric import UserMetric
from recbole_fair.methods.base import Recommender
from recbole_fair.nn.kernel import group_contrasts


class MeanMatch(Recommender):
    def fair_losses(self, rows, encoded, raw):
        (attribute, codes), *_ = self.groups.items()
        contrasts = group_contrasts(codes[encoded.owners], self.n_groups[attribute])
        distance = (contrasts @ encoded.users).square().sum()
        size = self.settings["size_weight"] * encoded.users.square().mean()
        return {"fairness": self.fair_weight * distance, "size": size}


class HalfBPR(BPR):
    def get_user_embedding(self, user):
        return super().get_user_embedding(user) / 2


class Busy(UserMetric):
    meaning = "each user's summed scores"
    needs = ("scores",)

    def per_user(self, k):
        return np.bincount(self.rows.users, self.rows.scores, self.evidence.n_users)


recbole_fair.register_method("MeanMatch", MeanMatch, "mean_match.yaml")
recbole_fair.register_metric("Busy", Busy)
recbole_fair.register_base_model("NGCF", PMF, "ngcf.yaml")
recbole_fair.register_base_model("HalfBPR", HalfBPR)
"""
# It records the GPUs that a worker shows it. The first worker that trains it dies.
CRASHING_PLUGIN = """
import os
from pathlib import Path

import recbole_fair
from recbole_fair.methods.base import Recommender

DRIVER_PID, RECORD = os.getpid(), Path("devices.txt").absolute()


class Crashing(Recommender):
    def build(self):
        if os.getpid() != DRIVER_PID:
            is_first = not RECORD.exists()
            with RECORD.open("a") as file:
                print(repr(os.environ.get("CUDA_VISIBLE_DEVICES")), file=file)
            if is_first:
                os._exit(1)

    def fair_losses(self, rows, encoded, raw):
        return {"fairness": self.fair_weight * raw.square().mean()}


recbole_fair.register_method("Crashing", Crashing, "mean_match.yaml")
"""


@pytest.fixture(scope="module")
def cluster():
    """The head has no CPUs, so every trial runs on the second node."""
    # Otherwise Ray ends the idle task worker in every sweep, and the next one imports torch again.
    with start_cluster(RAY_kill_idle_workers_interval_ms="0") as nodes:
        nodes.add_node(num_cpus=0)
        nodes.add_node(num_cpus=1)
        yield nodes


@pytest.fixture(scope="module")
def address(cluster):
    """One connection serves every test, since each new one starts new workers."""
    options = ClusterOptions(ray_address=cluster.address, cpus_per_trial=1, gpus_per_trial=0)
    with open_cluster(options):
        yield cluster.address


@pytest.fixture
def plugin():
    Path("mean_match.yaml").write_text("{base_model: PMF, fair_weight: 1, size_weight: 0.01}")
    Path("ngcf.yaml").write_text("extends: base_model/PMF.yaml")
    Path("plugin.py").write_text(PLUGIN)
    tables = registry.METHODS, registry.BASE_MODELS, registry.METRICS, registry.RECBOLE_MODELS
    before = [dict(table) for table in tables]
    yield {"plugins": ["plugin.py"]}
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)


@pytest.fixture
def without_drawing(monkeypatch):
    """Figures are built and not rendered, in the driver and in a comparison's workers."""

    def execute_without_drawing(job):
        from recbole_fair.tuning.jobs import execute_job

        with patch("recbole_fair.report.page.render_figure", return_value=b""):
            return execute_job(job)

    monkeypatch.setattr("recbole_fair.report.page.render_figure", lambda figure, form: b"")
    # Imported first, so that a sweep's trials keep the original.
    import_module("recbole_fair.tuning.sweep_search")
    monkeypatch.setattr("recbole_fair.tuning.jobs.execute_job", execute_without_drawing)


@pytest.fixture
def unseen_data(tables, monkeypatch):
    """Settings for data whose files exist only while the driver is reading them."""
    entry = JobFactory._get_dataset

    def with_files(supplies, config):
        directory = write(".", "own", *tables)
        found = entry(supplies, config)
        shutil.rmtree(directory)
        return found

    monkeypatch.setattr(JobFactory, "_get_dataset", with_files)
    return {"dataset": "own", "data_path": Path.cwd(), "sensitive_attributes": ["gender"]}


@pytest.fixture
def private_output():
    """`out` is a symbolic link to a directory of mode 0700, and both must stay as they are."""
    Path("private").mkdir(mode=0o700)
    Path("out").symlink_to("private")
    yield
    assert (Path("out").is_symlink(), Path("private").stat().st_mode & 0o777) == (True, 0o700)
    assert Path("private/report.html").is_file()


def test_rays_private_method_is_still_there():
    from ray._private import node, ray_constants

    assert all(callable(getattr(node.Node, name)) for name in UNUSED_PROCESS_STARTERS)
    assert ray_constants.ENABLE_RAY_CLUSTER is False


@needs_strace
def test_a_local_sweep_contacts_only_loopback_and_survives_a_failed_trial():
    # With this seed the rate that diverges comes first. One trial at a time needs one worker.
    Path("space.yaml").write_text("learning_rate: [0.002, 1.0e+30]")
    sweep = [
        "sweep",
        "--model=PMF",
        "--dataset=tiny",
        "--trials=2",
        "--seed=0",
        f"--cpus_per_trial={len(os.sched_getaffinity(0))}",
        "--space=space.yaml",
        "--epochs=2",
        "--metrics=[AUC]",
    ]
    script = "import sys; from recbole_fair.cli import main; sys.exit(main())"
    # The command must not need the test suite's own precautions.
    plain = {
        k: v for k, v in os.environ.items() if k not in (*LOCAL_ONLY, "RAY_USAGE_STATS_ENABLED")
    }
    arguments = [sys.executable, "-c", script, *sweep, "--output_dir=out"]
    done, hosts = run_on_loopback(arguments, plain)
    assert hosts
    trials = pd.read_csv("out/trials.csv")
    failed = trials[trials["status"] == "failed"]
    assert list(trials["status"]) == ["failed", "finished"]
    assert failed["error"].str.contains("NaN").all()
    assert "Traceback" not in done.stdout + done.stderr


def test_a_comparison_pairs_tests_escapes_text_and_skips_finished_runs(
    address, unseen_data, monkeypatch, private_output
):
    odd = {"label": "=1+1 <b>x a_b&c", "model": "LEACE", "fair_weight": 1}
    broken = {"label": "Broken", "model": "FOCF", "learning_rate": 1e30, "fair_weight": 1}
    options = unseen_data | {
        "seeds": [1, 2],
        "output_dir": "out",
        "ray_address": address,
        "epochs": 8,
        "metrics": ["RMSE", "Delta_DP", "Probe", "Neighbourhood_Probe"],
    }
    ended, probed = Pool.iterate_completed, {}

    def noting_probes(pool):
        for name, job, outcome in ended(pool):
            probed[job.settings["model"]] = len(job.probes), len(outcome.probes)
            yield name, job, outcome

    monkeypatch.setattr(Pool, "iterate_completed", noting_probes)
    found = recbole_fair.compare(["PMF", odd, broken], show_progress=False, **options)
    # Of LEACE's four probes, before and after, only the one of its new user vectors is fitted.
    assert (probed["PMF"], probed["LEACE"]) == ((0, 2), (2, 3))
    assert len(found["failures"]) == 2
    runs = pd.read_csv("out/runs.csv").dropna(subset="rmse")
    plain, erased = (row["figures"] for row in found["rows"])
    assert plain["rmse"]["mean"] == pytest.approx(runs["rmse"][:2].mean())
    assert plain["rmse"]["sd"] == pytest.approx(runs["rmse"][:2].std())
    assert {erased[k]["test_unit"] for k in ("rmse", "delta_dp/gender", "probe/gender")} == {
        "users"
    }
    # LEACE closes the gap, and leaves the item vectors as they were.
    assert erased["delta_dp/gender"]["p"] < 0.05
    assert erased["neighbourhood_probe/gender"]["p"] == 1

    assert "\n'=1+1 <b>x a_b&c," in Path("out/table.csv").read_text()
    assert r"=1+1 \textless{}b\textgreater{}x a\_b\&c &" in Path("out/table.tex").read_text("utf-8")
    assert r"=1+1 \<b\>x a\_b\&c" in Path("out/table.md").read_text("utf-8")
    assert "<b>" not in Path("out/report.html").read_text("utf-8")

    monkeypatch.setattr(JobFactory, "create_job", None)
    assert recbole_fair.compare(["PMF", odd], **options)["rows"] == found["rows"]
    with pytest.raises(InputError, match="was run with epochs=8"):
        recbole_fair.compare(["PMF"], task="rating", **options | {"epochs": 3})
    assert_browser_draws("out", n_figures=2)


def test_tuning_and_curves_choose_on_validation_rows_alone(
    address, biased, plugin, monkeypatch, without_drawing
):
    options = biased | plugin | {"ray_address": address, "output_dir": "out", "seeds": [1]}
    options |= {"task": "rating", "metrics": ["RMSE", "Busy"], "fair_metric": "delta_dp"}
    options |= {"epochs": 3, "embedding_size": 8, "show_progress": False, "trials": 3}
    options |= {"curves": True, "curve_points": 2, "accuracy_losses": [0, 0.3]}
    options |= {"models": ["PMF", "MeanMatch", "Rebalance"], "reference": "MeanMatch"}
    found = recbole_fair.compare(**options)
    assert not found["failures"]
    plain, matched, _ = found["rows"]
    assert plain["figures"]["busy"]["test_unit"] == "users"
    assert matched["figures"]["busy"]["p"] is None

    records = {
        path.parent.name.split("-")[0]: json.loads(path.read_text())
        for path in Path("out/tuning").glob("*/trials.json")
    }
    assert [len(record["trials"]) for record in records.values()] == [3, 3, 3]
    assert set(records["MeanMatch"]["space"]) == {"fair_weight", "size_weight"}
    best = min(records["PMF"]["trials"], key=lambda trial: trial["accuracy"])
    assert plain["tuned"] == best["parameters"]
    assert not list(Path("out/tuning").rglob("result.json"))
    base = read_result(Path("out/runs/PMF-seed1"))
    assert base["valid"]["rmse"] == pytest.approx(best["accuracy"])
    settings = read_config(Path("out/runs/MeanMatch-PMF-seed1"))
    assert (plain["tuned"] | matched["tuned"]).items() <= settings.items()

    runs = [read_result(path) for path in Path("out").glob("[rc]*/Rebalance-*")]
    assert len(runs) == 1 + 2 + 2
    assert all(
        read_config(path)["pretrained_run"].endswith("runs/PMF-seed1")
        for path in Path("out/curves").iterdir()
    )
    curve = found["trade_off"]["curves"][1]
    for loss, spot in zip([0, 0.3], curve["within"], strict=True):
        limit = (1 + loss) * base["valid"]["rmse"]
        allowed = [run for run in (base, *runs) if run["valid"]["rmse"] <= limit]
        fairest = min(allowed, key=lambda run: run["valid"]["delta_dp/gender"])
        assert spot["fairness"] == [fairest["test"]["delta_dp/gender"]]
    assert spot["fairness"][0] < curve["base"]["fairness"][0] / 2
    assert spot["accuracy"][0] < 1.3 * base["test"]["rmse"]

    assert "| Within 30% |" in Path("out/equal_loss.md").read_text("utf-8")
    assert Path("out/report.html").read_text("utf-8").count("Rebalance equalises outcomes") == 1
    assert "trade-off-curves" in recbole_fair.save_figures("out", "svg")[0].name
    monkeypatch.setattr(JobFactory, "create_job", None)
    assert recbole_fair.compare(**options) == found
    with pytest.raises(InputError, match="begun with trials=3"):
        recbole_fair.compare(**options | {"trials": 4})


def test_recboles_models_meet_ours_on_one_split(
    address, featured, plugin, command, without_drawing
):
    options = featured | plugin | {"ray_address": address, "output_dir": "out", "seeds": [1]}
    options |= {"epochs": 1, "metrics": ["NDCG", "Recall", "DP"], "show_progress": False}
    fixed = {"label": "Fixed", "model": "Rebalance", "base_model": "BPR", "fair_weight": 3}
    fewer = {"label": "Fewer", "model": "PMF", "item_inter_num_interval": "[12,inf)"}
    # The plugin's NGCF is PMF under a name of RecBole's.
    found = recbole_fair.compare(
        ["BPR", "PMF", "NGCF", "HalfBPR", fixed, fewer], reference="BPR", **options
    )
    assert not found["failures"]
    ndcg = {row["label"]: row["figures"]["ndcg@10"] for row in found["rows"]}
    assert [name for name in ndcg if ndcg[name]["p"] is not None] == [
        "Fixed",
        "PMF",
        "NGCF",
        "HalfBPR",
    ]
    assert ndcg["NGCF"]["mean"] == ndcg["PMF"]["mean"]
    assert "| Recall@10 |" in Path("out/table.md").read_text("utf-8")
    assert found["method"][-1].endswith("rows differ: Fewer on PMF.")
    assert read_config(Path("out/runs/Fixed-BPR-seed1"))["pretrained_run"].endswith("BPR-seed1")
    status, printed, _ = command("compare", "--config_files=out/compare.yaml", "--output_dir=out")
    assert (status, printed.count("Rebalance equalises outcomes")) == (0, 1)


def test_one_table_has_several_data_sets_whose_rows_start_and_train_alike(
    address, plugin, command, without_drawing
):
    write("data", "first", *planted(seed=1))
    write("other", "second", *planted(seed=2))
    # In a run of its own, this method would train another base model, and search its weight.
    Path("mean_match.yaml").write_text(
        "{base_model: PMF, fair_weight: auto, size_weight: 0.01, embedding_size: 3}"
    )
    second = {"dataset": "second", "data_path": "other", "sensitive_attributes": ["region"]}
    options = plugin | {"ray_address": address, "output_dir": "out", "seeds": [1], "epochs": 2}
    options |= {"data_path": "data", "sensitive_attributes": ["gender"], "task": "rating"}
    options |= {"metrics": ["RMSE", "Delta_DP"], "fair_metric": "delta_dp", "trials": 2}
    options |= {"curves": True, "curve_points": 0, "accuracy_losses": [0.1]}
    options |= {"models": ["PMF", "MeanMatch"], "show_progress": False}
    alone = recbole_fair.compare(datasets=["first"], **options)
    result = recbole_fair.compare(datasets=["first", second], **options)
    assert not result["failures"]
    assert result["rows"][0] == alone["rows"][0]
    assert "| Data set | Model | RMSE | Delta-DP | Delta-DP null mean |\n" in Path(
        "out/table.md"
    ).read_text("utf-8")
    assert "correction for 4 tests" in " ".join(result["method"])

    table = pd.read_csv("out/table.csv").set_index(["dataset", "model"])
    for dataset, attribute in {"first": "gender", "second": "region"}.items():
        run = read_result(Path(f"out/runs/{dataset}-MeanMatch-PMF-seed1"))
        row = table.loc[dataset, "MeanMatch"]
        assert run["dataset"] == dataset
        assert row[f"delta_dp/{attribute} mean"] == pytest.approx(
            run["test"][f"delta_dp/{attribute}"]
        )
        assert run["before"]["rmse"] == pytest.approx(table.loc[dataset, "PMF"]["rmse mean"])
    efforts = [tuple(row["effort_by_seed"]["1"].values()) for row in result["rows"]]
    assert efforts == [("random weights", 2, 3), ("the PMF row", 2, 3)] * 2
    assert "| second | MeanMatch | the PMF row | 2 | 3 |" in Path("out/training.md").read_text()
    assert list(pd.read_csv("out/curves.csv")["dataset"].unique()) == ["first", "second"]
    assert Path("out/runs/second-PMF-seed1/events.out.tfevents").is_file()

    Path("elsewhere").mkdir()
    with chdir("elsewhere"):
        status, printed, _ = command(
            "compare", "--config_files=../out/compare.yaml", "--output_dir=../out"
        )
    assert (status, "Data set" in printed) == (0, True)
    assert json.loads(Path("out/comparison.json").read_text())["rows"] == result["rows"]
    status, printed, _ = command("report", "out", "--plugins=plugin.py")
    assert (status, "second-trade-off-curves" in printed) == (0, True)


def test_a_comparison_of_format_1_goes_on_with_its_own_defaults(address, without_drawing):
    stored = STORED / "format_1" / "comparison"
    shutil.copytree(stored, "out")
    shutil.rmtree("out/runs/GapReg-PMF-seed1")
    found = recbole_fair.compare(config_file_list="out/compare.yaml", output_dir="out")
    before = json.loads((stored / "comparison.json").read_text())
    for row, old in zip(found["rows"], before["rows"], strict=True):
        means = {key: cell["mean"] for key, cell in old["figures"].items()}
        assert {k: row["figures"][k]["mean"] for k in means} == pytest.approx(means, rel=1e-4)


# Sweeps come last, and are few: each ends its worker, and a new one must import torch.
def test_a_checkpoint_of_recboles_is_compared_and_swept_by_a_registered_method(
    address, featured, plugin, without_drawing
):
    checkpoint, figures = stock_run("BPR", featured)
    options = {"pretrained_run": checkpoint, "sensitive_attributes": ["gender"]}
    options |= {"ray_address": address, "metrics": ["NDCG", "DP"], "show_progress": False}
    found = recbole_fair.compare(["Rebalance"], fair_weight=3, output_dir="table", **options)
    assert [row["label"] for row in found["rows"]] == ["BPR", "Rebalance"]
    plain = found["rows"][0]["figures"]["ndcg@10"]["mean"]
    assert plain == pytest.approx(figures["ndcg@10"], abs=1e-4)
    found = recbole_fair.sweep("MeanMatch", trials=2, **options | plugin)
    assert found["best"]["before"]["ndcg@10"] == pytest.approx(plain)
    first, second = (trial["parameters"] for trial in found["trials"])
    assert first == {"fair_weight": 1, "size_weight": 0.01}
    assert second["fair_weight"] != 1
    assert found["trials"][0]["fairness"] != found["trials"][1]["fairness"]


def test_a_sweep_on_a_cluster_shares_its_base_and_tests_one_trial(
    address, unseen_data, private_output
):
    options = (
        unseen_data | BRIEF | {"ray_address": address, "output_dir": "out", "fair_limit": 0.99}
    )
    options |= {"metrics": ["RMSE", "Delta_DP", "Probe"], "embedding_size": 8}
    found = recbole_fair.sweep("KernelFilter", trials=3, **options)
    assert recbole_fair.sweep(output_dir="out", resume=True)["trials"] == found["trials"]
    with pytest.raises(InputError, match="started with"):
        recbole_fair.sweep(output_dir="out", resume=True, fair_limit=0.5)

    trials = pd.read_csv("out/trials.csv").query("status == 'finished'")
    (chosen,) = trials.query("chosen")["valid/rmse"]
    assert chosen == trials[trials["valid/quick_probe"] <= 0.99]["valid/rmse"].min()
    assert found["best"]["valid"]["rmse"] == pytest.approx(chosen)
    assert list(Path("out").rglob("result.json")) == [Path("out/best/result.json")]
    assert set(pd.read_csv("out/best/history.csv")["stage"]) == {"filter"}
    assert "was chosen" in Path("out/report.html").read_text("utf-8")
    assert_browser_draws("out", n_figures=4)


@pytest.mark.filterwarnings("ignore:`report` is meant")
def test_a_sweep_tries_each_point_of_a_grid_once_and_selects_as_hyper_tuning_does(
    address, without_drawing, monkeypatch
):
    from recbole.quick_start import objective_function
    from recbole.trainer import HyperTuning

    monkeypatch.setattr(sys, "argv", ["script.py"])
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    monkeypatch.setattr("recbole.utils.logger.init", lambda autoreset: None)
    Path("hyper.test").write_text("learning_rate choice [0.00001,0.01]\nfair_weight choice [100,1]")
    options = {"model": "MACE", "base_model": "PMF", "dataset": "tiny", "metrics": ["AUC"]}
    options |= {"epochs": 2, "fair_epochs": 2, "fair_batches_per_epoch": 4, "show_progress": False}
    Path("fixed.yaml").write_text(json.dumps(options | {"learning_rate": 0.5}))
    tuner = HyperTuning(
        objective_function, params_file="hyper.test", fixed_config_file_list=["fixed.yaml"]
    )
    tuner.run()
    result = recbole_fair.sweep(
        config_file_list=["fixed.yaml"], space="hyper.test", ray_address=address
    )

    scores = {
        tuner.params2str(dict(sorted(trial["parameters"].items()))): trial["valid_score"]
        for trial in result["trials"]
    }
    assert len(result["trials"]) == len(set(scores.values())) == 4
    assert scores == pytest.approx(dict(zip(tuner.params_list, tuner.score_list, strict=True)))
    assert result["trials"][result["chosen"] - 1]["parameters"] == tuner.best_params
    assert tuner.best_params["learning_rate"] == 0.01
    resumed = recbole_fair.sweep(output_dir=result["output_dir"], resume=True, trials=6)
    assert resumed["trials"] == result["trials"]


def test_a_sweep_of_format_1_takes_more_trials_with_its_own_defaults(address, without_drawing):
    stored = STORED / "format_1" / "sweep"
    shutil.copytree(stored, "out")
    before = json.loads((stored / "sweep.json").read_text())["trials"]
    trials = recbole_fair.sweep(output_dir="out", resume=True, trials=4)["trials"]
    assert trials[:2] == before
    assert len({json.dumps(trial["parameters"]) for trial in trials}) == 4
    assert "format_version" not in Path("out/sweep.yaml").read_text()
    # With an old trial's parameters, a new trial's settings must give the old one again.
    settings = read_config(Path("out/trials/0003")) | before[0]["parameters"]
    valid = recbole_fair.run(**settings)["valid"]
    again = valid["auc"], valid[f"{settings['valid_fair_metric']}/gender"]
    assert again == pytest.approx((before[0]["accuracy"], before[0]["fairness"]), rel=1e-4)


def test_apply_on_ray_gives_the_local_lists_when_users_span_parts(address, monkeypatch):
    monkeypatch.setattr("recbole_fair.serving.lists_on_ray._ENTRIES_PER_TASK", 700)
    directory = STORED / "format_5"
    rows = pd.read_parquet(directory / "candidates.parquet")
    rows.assign(shard=rows["item_id"] % 3).to_parquet("parts", partition_cols="shard")
    export = directory / "rerank/export"
    served = recbole_fair.apply(export, candidates="parts", ray_address=address, output_dir="out")
    pd.testing.assert_frame_equal(
        pd.read_parquet(served["lists"]), pd.read_parquet(directory / "rerank/lists.parquet")
    )
    pd.concat([rows, rows[:1]]).to_parquet("twice.parquet")
    with pytest.raises(InputError, match="repeats an item"):
        recbole_fair.apply(export, candidates="twice.parquet", ray_address=address)
    with pytest.raises(InputError, match="every node can read"):
        recbole_fair.apply(export, candidates=rows, ray_address=address)


def test_apply_on_ray_writes_ids_as_a_local_table_does(address, monkeypatch):
    monkeypatch.setattr("recbole_fair.serving.lists_on_ray._ENTRIES_PER_TASK", 700)
    export = STORED / "format_5/rerank/export"
    rows = pd.read_parquet(STORED / "format_5/candidates.parquet").astype(
        {"user_id": str, "item_id": str}
    )
    rows.loc[len(rows) - 1, ["user_id", "item_id"]] = "late"
    rows.assign(model="a").to_csv("late.csv", index=False)
    pd.testing.assert_frame_equal(
        recbole_fair.apply(export, candidates="late.csv", ray_address=address)["lists"],
        recbole_fair.apply(export, candidates="late.csv")["lists"],
    )
    with pytest.raises(InputError, match="No row of"):
        recbole_fair.apply(
            export, candidates="late.csv", ray_address=address, keep_rows={"model": "b"}
        )
    rows.assign(item_id="00" + rows["item_id"]).to_csv("padded.csv", index=False)
    with pytest.raises(InputError, match="leading zeros"):
        recbole_fair.apply(export, candidates="padded.csv", ray_address=address)


def test_apply_on_ray_reads_late_rows_as_a_small_table(address, monkeypatch):
    monkeypatch.setattr("recbole_fair.serving.lists_on_ray._ENTRIES_PER_TASK", 700)
    export = STORED / "format_5/rerank/export"
    rows = pd.read_parquet(STORED / "format_5/candidates.parquet")
    by_user = rows.groupby("user_id")[["item_id", "score"]].agg(list)
    by_user.set_axis(pd.RangeIndex(len(by_user), name="user_id")).to_parquet("indexed.parquet")
    late_rows = rows[rows["user_id"] == rows["user_id"].max()].assign(user_id="guest")
    for model, parts in {"A": [rows], "B": [rows, late_rows]}.items():
        Path(f"parts/model={model}").mkdir(parents=True)
        for index, part in enumerate(parts):
            part.to_parquet(f"parts/model={model}/{index}.parquet", index=False)
    for options in (
        {"candidates": "indexed.parquet"},
        {"candidates": "parts", "keep_rows": {"model": "B"}},
    ):
        expected = recbole_fair.apply(export, **options)["lists"]
        actual = recbole_fair.apply(export, ray_address=address, **options)["lists"]
        pd.testing.assert_frame_equal(actual, expected)
    assert "guest" in actual["user_id"].tolist()
    with pytest.raises(InputError, match=r"No row .* It has 'A', 'B'"):
        recbole_fair.apply(
            export, candidates="parts", keep_rows={"model": "C"}, ray_address=address
        )


# These change the cluster's nodes, so they come last.
def test_a_trial_that_fits_no_single_node_is_refused(cluster, address):
    cluster.add_node(num_cpus=1)
    with pytest.raises(InputError, match=r"needs 2 CPUs on one node.* have 0 CPUs; 1 CPUs"):
        recbole_fair.sweep("PMF", "tiny", ray_address=address, cpus_per_trial=2)


def test_a_sweep_waits_for_a_node_hides_its_gpu_and_outlives_a_worker(
    cluster, address, plugin, without_drawing
):
    Path("crashing.py").write_text(CRASHING_PLUGIN)
    options = {"plugins": ["crashing.py"], "ray_address": address, "gpus_per_trial": 0}
    options |= {"epochs": 1, "metrics": ["AUC"], "space": {"fair_weight": [1, 2]}}
    cluster.remove_workers()
    with pytest.raises(InputError, match="added no node with 1 CPUs"):
        recbole_fair.sweep("Crashing", "tiny", node_timeout_seconds=0, **options)

    threading.Timer(1, cluster.add_node, kwargs={"num_cpus": 1, "num_gpus": 1}).start()
    trials = recbole_fair.sweep("Crashing", "tiny", **options)["trials"]
    assert sorted((trial["parameters"]["fair_weight"], trial["status"]) for trial in trials) == [
        (1, "finished"),
        (2, "finished"),
    ]
    assert Path("devices.txt").read_text().split() == ["''"] * 3
