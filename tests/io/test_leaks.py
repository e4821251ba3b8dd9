import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import get_mode

import recbole_fair
from recbole_fair import InputError
from recbole_fair.datasets.published.sources import disable_downloads
from recbole_fair.storage.atomic import write_atomically, write_text

KILLED_WHILE_WRITING = """
import os, signal, pathlib
from recbole_fair.storage.atomic import write_atomically
with write_atomically(pathlib.Path("data/first")) as temporary_path:
    temporary_path.write_text("gender")
    os.kill(os.getpid(), signal.SIGKILL)
"""


pytestmark = pytest.mark.usefixtures("default_umask")


def test_a_killed_writers_temporary_path_is_private_and_goes_with_the_next_write(people, pairs):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING], check=False)
    assert killed.returncode == -signal.SIGKILL
    (temporary_path,) = Path("data").glob("*.partial")
    assert get_mode(temporary_path) == 0o700
    recbole_fair.import_data("second", pairs, people, data_path="data")
    assert [path.name for path in Path("data").iterdir()] == ["second"]


def test_a_temporary_path_that_is_still_being_written_is_left_alone():
    with write_atomically(Path("slow")) as temporary_path:
        temporary_path.write_text("whole")
        write_text(Path("quick"), "")
    assert Path("slow").read_text() == "whole"


@pytest.mark.parametrize(
    ("file_mode", "directory_mode", "expected_mode"),
    [(0o644, 0o755, 0o644), (0o640, 0o755, 0o640), (0o600, 0o755, 0o600), (0o644, 0o700, 0o600)],
)
def test_an_import_is_no_more_readable_than_its_source(
    people, pairs, file_mode, directory_mode, expected_mode
):
    Path("mine").mkdir(mode=directory_mode)
    people.to_csv("mine/users.csv", index=False)
    Path("mine/users.csv").chmod(file_mode)
    written = recbole_fair.import_data("own", pairs, "mine/users.csv")["folder"]
    assert get_mode(written / "own.user") == expected_mode


def test_columns_that_identify_people_are_copied_only_when_asked_for(people, pairs):
    people["email"] = "shared"
    people["contact"] = ["a@example.org", "b@example.org"] * 20
    people["badge"] = range(5000, 5040)
    people["region"] = ["EU", "NA"] * 20

    def import_columns(name, **options):
        result = recbole_fair.import_data(name, pairs, people, **options)
        header = (result["folder"] / f"{name}.user").read_text().splitlines()[0]
        return header.replace(":token", "").split(), " ".join(result["understood"])

    columns, understood = import_columns("plain")
    assert columns == ["user_id", "gender", "region"]
    assert "could identify people: 'email', 'contact', 'badge'" in understood
    assert "contact" in import_columns("asked", keep_columns=["contact"])[0]


def test_a_stored_runs_addresses_and_paths_are_never_acted_on():
    stored = {"dataset": "ml-1m", "data_path": "theirs", "raw_path": "x", "download_url": "y"}
    for overrides in ({}, {"data_path": "mine"}, {"raw_path": "ml-1m.zip"}):
        with pytest.raises(InputError, match="convert ml-1m"):
            disable_downloads(stored, overrides)
    assert not list(Path().iterdir())
    write_text(Path("mine/ml-1m/ml-1m.inter"), "")
    opened = disable_downloads(stored, {"data_path": "mine"})
    assert (opened["raw_path"], opened["download_url"]) == (None, None)
