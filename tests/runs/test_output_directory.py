"""Every command writes inside the user's directory, under a lock, and completely or not at all."""

from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest
from planted import planted, write
from support import STORED, get_mode

import recbole_fair
from recbole_fair import InputError
from recbole_fair.storage.output_directory import OutputDirectory, write_output_file
from recbole_fair.tuning.jobs import store_run

QUICK_RUN = {"dataset": "tiny", "epochs": 1, "metrics": ["AUC"], "show_progress": False}
CANDIDATES, RERANKER = STORED / "format_5/candidates.parquet", STORED / "format_5/rerank"


pytestmark = pytest.mark.usefixtures("default_umask")


def create_users():
    return pd.read_parquet(RERANKER / "users.parquet", columns=["user_id", "gender"])


def run_debias(output_dir):
    random = np.random.default_rng(0)
    users, items = random.normal(size=(80, 4)), random.normal(size=(20, 4))
    user_ids, item_ids = np.repeat(np.arange(80), 20), np.tile(np.arange(20), 80)
    ratings = 3 + (users[user_ids] * items[item_ids]).sum(axis=1) / 4
    return recbole_fair.debias(
        users=pd.DataFrame({"user_id": range(80), "gender": ["F", "M"] * 40}),
        sensitive_attributes=["gender"],
        user_vectors=pd.DataFrame({"user_id": range(80), "vector": list(users)}),
        item_vectors=pd.DataFrame({"item_id": range(20), "vector": list(items)}),
        interactions=pd.DataFrame({"user_id": user_ids, "item_id": item_ids, "rating": ratings}),
        model="LEACE",
        metrics=["RMSE"],
        output_dir=output_dir,
    )


def run_apply_to_vectors(output_dir):
    directory = STORED / "format_4"
    users = pd.read_parquet(directory / "debias/users.parquet", columns=["user_id", "gender"])
    vectors = directory / "user_vectors.parquet"
    return recbole_fair.apply(directory / "debias", vectors, output_dir=output_dir, users=users)


# Each command, with a file that it writes. tests/tuning/test_ray.py covers sweep and compare.
COMMANDS = {
    "run": (lambda path: recbole_fair.run("PMF", output_dir=path, **QUICK_RUN), "result.json"),
    "evaluate": (
        lambda path: recbole_fair.evaluate(STORED / "format_1/click", path, metrics=["AUC"]),
        "result.json",
    ),
    "audit": (
        lambda path: recbole_fair.audit(
            create_users(), ["gender"], candidates=CANDIDATES, output_dir=path
        ),
        "result.json",
    ),
    "debias": (run_debias, "export/filter.json"),
    "rerank": (
        lambda path: recbole_fair.rerank(
            CANDIDATES, create_users(), ["gender"], fair_weight=1, output_dir=path
        ),
        "lists.parquet",
    ),
    "apply_candidates": (
        lambda path: recbole_fair.apply(RERANKER, candidates=CANDIDATES, output_dir=path),
        "lists.parquet",
    ),
    "apply_vectors": (run_apply_to_vectors, "users.parquet"),
    "shift": (lambda path: recbole_fair.shift("tiny", output_dir=path), "tiny-gender-true"),
    "report": (
        lambda path: recbole_fair.save_figures(STORED / "format_2/sweep", "svg", path),
        "1-accuracy-against-fairness.svg",
    ),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_a_private_working_directory_behind_a_link(name, monkeypatch):
    run_command, expected_file = COMMANDS[name]
    directory, link = Path("private").absolute(), Path("link").absolute()
    directory.mkdir(mode=0o700)
    link.symlink_to(directory)
    inode = directory.stat().st_ino
    monkeypatch.chdir(directory)
    with OutputDirectory.from_path(".").write(), pytest.raises(InputError, match="is writing"):
        run_command(".")
    run_command(link)
    assert (link.is_symlink(), directory.stat().st_ino, get_mode(directory)) == (True, inode, 0o700)
    assert Path(expected_file).exists()
    assert not list(directory.rglob(".*"))
    with pytest.raises(InputError, match="never overwritten"):
        run_command(".")


def test_import_keeps_a_private_directory_behind_a_link():
    Path("private").mkdir(mode=0o700)
    Path("data").mkdir()
    Path("data/own").symlink_to(Path("private").absolute())
    interactions = pd.read_parquet(CANDIDATES, columns=["user_id", "item_id"])
    recbole_fair.import_data("own", interactions, create_users(), data_path="data")
    assert sorted(path.name for path in Path("private").iterdir()) == ["own.inter", "own.user"]
    assert (Path("data/own").is_symlink(), get_mode("private")) == (True, 0o700)


@pytest.mark.parametrize("output_dir", [".", "../directory", "../link", "../dangling", "a/b"])
def test_every_spelling_of_a_directory_is_written(output_dir, monkeypatch):
    Path("directory").mkdir()
    Path("link").symlink_to("directory")
    Path("dangling").symlink_to("absent")
    monkeypatch.chdir("directory")
    with OutputDirectory.from_path(output_dir).write() as directory:
        (directory / "table").write_text("rows")
    assert [path.name for path in Path(output_dir).iterdir()] == ["table"]
    assert Path.cwd().name == "directory"


def test_a_command_that_started_before_another_finished_is_refused():
    first, second = OutputDirectory.from_path("out"), OutputDirectory.from_path("out")
    with first.write() as directory:
        (directory / "table").write_text("first")
    with pytest.raises(InputError, match="never overwritten"), second.write():
        pytest.fail("The second command must not start.")
    assert Path("out/table").read_text() == "first"


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("fails_in_commit", [False, True])
def test_a_failure_leaves_the_directory_as_it_was(exists, fails_in_commit):
    if exists:
        Path("out").mkdir(mode=0o750)
    rename = Path.rename

    def fail_on_result(source, target):
        if source.name == "result.json":
            assert Path("out/table").exists()
            raise KeyboardInterrupt
        return rename(source, target)

    output = OutputDirectory.from_path("out")
    with (
        patch.object(Path, "rename", fail_on_result),
        pytest.raises(KeyboardInterrupt),
        output.write() as directory,
    ):
        (directory / "result.json").write_text("{}")
        (directory / "table").write_text("rows")
        if not fails_in_commit:
            raise KeyboardInterrupt
    assert list(Path().rglob("*")) == [Path("out")] * exists
    assert not exists or get_mode("out") == 0o750


def test_a_file_that_appears_during_the_command_is_not_overwritten():
    with pytest.raises(FileExistsError), OutputDirectory.from_path("out").write() as directory:
        (directory / "table").write_text("ours")
        Path("out/table").write_text("theirs")
    assert Path("out/table").read_text() == "theirs"


@pytest.mark.parametrize(("exists", "directory_mode"), [(True, 0o755), (False, 0o700)])
def test_files_from_a_private_source_are_private(exists, directory_mode):
    Path("users.csv").touch(mode=0o600)
    if exists:
        Path("out").mkdir()
    with OutputDirectory.from_path("out").write(["users.csv"]) as directory:
        assert get_mode(directory.parent) == 0o700
        (directory / "users.parquet").write_text("gender")
    assert (get_mode("out"), get_mode("out/users.parquet")) == (directory_mode, 0o600)


def test_evaluate_keeps_the_attributes_of_a_debias_run_private():
    run_debias("debiased")
    Path("debiased/users.parquet").chmod(0o600)
    recbole_fair.evaluate("debiased", "again")
    assert (get_mode("again/users.parquet"), get_mode("again/items.parquet")) == (0o600, 0o644)


def test_a_stored_job_keeps_its_attributes_private():
    user_file = write(".", "own", *planted()) / "own.user"
    user_file.chmod(0o600)
    job = Mock(settings={}, private_files=[user_file])
    store_run(Path("out"), job, {"users.parquet": b"gender", "items.parquet": b""})
    assert (get_mode("out/users.parquet"), get_mode("out/items.parquet")) == (0o600, 0o644)


def test_one_output_file_has_one_writer():
    with write_output_file(Path("lists.csv")) as temporary_path:
        temporary_path.write_text("first")
        with pytest.raises(InputError, match="is writing"):
            recbole_fair.recommend(STORED / "format_1/click", output_path="lists.csv")
    with pytest.raises(InputError, match="never overwritten"):
        recbole_fair.recommend(STORED / "format_1/click", output_path="lists.csv")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"lists.csv": "first"}


@pytest.mark.parametrize("arguments", ["sweep --model=PMF", "compare --models=[PMF]"])
def test_a_study_is_refused_while_another_command_writes(arguments, command):
    with OutputDirectory.from_path("out").write():
        status, _, errors = command(*arguments.split(), "--dataset=tiny", "--output_dir=out")
    assert (status, "is writing" in errors) == (2, True), errors
