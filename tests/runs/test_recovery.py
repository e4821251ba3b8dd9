"""Runs that are killed, crowded or out of room."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock, patch

import pandas as pd
import pytest
from planted import make_archive, write
from support import brief

import recbole_fair
from recbole_fair import InputError
from recbole_fair.config.yaml_values import format_argument
from recbole_fair.runs.experiment import Experiment
from recbole_fair.storage import run_files
from recbole_fair.training.trainer import FairTrainer

COMMAND = Path(sys.executable).with_name("recbole-fair")
OPTIONS = {"model": "MACE", "dataset": "tiny", "epochs": 3, "metrics": ["AUC"], "floor_draws": 5}
OPTIONS["checkpoint_seconds"] = 0
RUN = ["run", *map(format_argument, OPTIONS.items()), "--output_dir=out"]
RESUME = ["run", "--resume=true", "--output_dir=out"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "unbroken"
    recbole_fair.run(output_dir=directory, show_progress=False, **OPTIONS)
    return directory


def assert_same_run(directory, unbroken):
    directory, unbroken = Path(directory), Path(unbroken)
    assert {path.name for path in directory.iterdir()} == {path.name for path in unbroken.iterdir()}
    assert run_files.read_result(directory)["test"] == run_files.read_result(unbroken)["test"]
    assert run_files.read_config(directory).keys() == run_files.read_config(unbroken).keys()
    histories = (
        pd.read_csv(f / "history.csv").drop(columns="seconds") for f in (directory, unbroken)
    )
    pd.testing.assert_frame_equal(*histories, check_exact=True)


def test_a_kill_at_any_write_of_any_stage_resumes_to_the_same_result(tables, monkeypatch):
    # With no times, the data settles the split, after config.yaml was first written.
    write("data", "own", tables[0].drop(columns="timestamp:float"), tables[1])
    options = brief({"model": "FairGo", "task": "click", "base_model": "PMF"}, count=2)
    options |= {"dataset": "own", "data_path": "data", "sensitive_attributes": ["gender"]}
    # Without limits the search is short, and every state is resumed to its end.
    options |= {"max_accuracy_loss": 0.9, "max_group_loss": 1, "checkpoint_seconds": 0}
    rename, states = Path.replace, []

    def keep_then_rename(draft, target):
        # The directory as a kill would leave it: with a temporary file, and the lock file.
        states.append(shutil.copytree("out", Path.cwd() / f"killed{len(states)}"))
        return rename(draft, target)

    with patch.object(Path, "replace", keep_then_rename):
        unbroken = recbole_fair.run(output_dir="out", **options)["output_dir"]
    assert len(states) > 15
    # Before the first write is done, only the command itself can say what to run.
    recbole_fair.run(output_dir=states[0], resume=True, **options)
    monkeypatch.chdir("data")
    for state in states:
        recbole_fair.run(output_dir=state, resume=True)
        assert_same_run(state, unbroken)


def test_a_running_run_keeps_others_out_and_resumes_after_sigkill(unbroken, command):
    with subprocess.Popen([COMMAND, *RUN, "--show_progress=false"]) as process:
        while not Path("out/checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        status, _, errors = command(*RESUME)
        process.kill()
    assert (status, "Another run is writing" in errors) == (2, True)
    assert command(*RESUME)[0] == 0
    assert_same_run("out", unbroken)


def test_ctrl_c_says_how_to_resume(unbroken, command):
    save = FairTrainer._save

    def save_then_stop(trainer, parts, **options):
        save(trainer, parts, **options)
        raise KeyboardInterrupt

    with patch.object(FairTrainer, "_save", save_then_stop):
        status, _, errors = command(*RUN)
    assert status == 130
    assert "not finished" in command("evaluate", "out")[2]
    assert "cannot resume" in command(*RESUME, "--seed=1")[2]
    assert command(*errors.partition("Continue with: recbole-fair")[2].split())[0] == 0
    assert_same_run("out", unbroken)


def test_ctrl_c_before_the_first_epoch_leaves_nothing(command, monkeypatch):
    monkeypatch.setattr(Experiment, "train", Mock(side_effect=KeyboardInterrupt))
    status, _, errors = command(*RUN)
    assert (status, "same command" in errors, list(Path().iterdir())) == (130, True, [])


@pytest.mark.parametrize(("step", "file"), [("_run_epoch", "checkpoint"), ("measure", "parquet")])
def test_a_full_disk_names_the_file_and_damages_nothing(unbroken, command, step, file):
    owner = Experiment if step == "measure" else FairTrainer
    carry_on, limits = getattr(owner, step), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(*arguments):
        if Path("out/checkpoint.safetensors").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        return carry_on(*arguments)

    with patch.object(owner, step, fill_the_disk):
        try:
            status, _, errors = command(*RUN)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert all(words in errors for words in (file, "free space", "--resume=true")), errors
    assert command(*RESUME)[0] == 0
    assert_same_run("out", unbroken)


def test_a_read_only_directory_is_refused_at_once():
    Path("shelf").mkdir(mode=0o555)
    # Root ignores permissions unless it gives up the right to.
    plain_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*plain_user, COMMAND, "run", "--model=DMF", "--dataset=tiny", "--checkpoint_dir=shelf"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert "Permission denied" in done.stderr
    assert "shelf" in done.stderr


def test_two_runs_started_together_convert_once_and_get_a_directory_each():
    make_archive("ml-1m.zip")
    # Left by a conversion that was killed.
    Path("dataset_atomic/.ml-1m.0123abcd.partial/ml-1m").mkdir(parents=True)
    run = [COMMAND, "run", "--model=DMF", "--dataset=ml-1m", "--raw_path=ml-1m.zip", "--epochs=1"]
    run += ["--metrics=[AUC]", "--sensitive_attributes=[gender]"]
    processes = [subprocess.Popen(run, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    errors = "".join(process.communicate()[1] for process in processes)
    first, second = Path("runs").iterdir()
    assert_same_run(first, second)
    assert errors.count("Atomic files written") == 1
    # Triton's bindings report every object that is not collected at exit.
    assert "leaked" not in errors
    assert not list(Path("dataset_atomic").glob("*.partial"))


def test_changed_data_and_a_cut_checkpoint_are_detected(tables, unbroken):
    inter, users = tables
    inter.loc[0, "rating:float"] = inter.loc[0, "rating:float"] % 5 + 1
    write(".", "tiny", inter, users)
    with pytest.raises(InputError, match="has changed"):
        recbole_fair.evaluate(unbroken, data_path=".")
    checkpoint = shutil.copytree(unbroken, Path("copy")) / "checkpoint.safetensors"
    stopped = shutil.copytree("copy", Path("stopped"), ignore=shutil.ignore_patterns("result.json"))
    with pytest.raises(InputError, match="has changed"):
        recbole_fair.run(output_dir=stopped, resume=True, data_path=".")
    assert run_files.read_config(stopped) == run_files.read_config(unbroken)
    assert checkpoint.stat().st_mode == Path("copy/result.json").stat().st_mode
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        recbole_fair.evaluate("copy")
    Path("copy/result.json").unlink()
    with pytest.raises(InputError, match="cut short"):
        recbole_fair.run(output_dir="copy", resume=True)
