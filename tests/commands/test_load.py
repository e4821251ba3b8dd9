import shutil
from pathlib import Path

import pytest
import yaml
from planted import make_archive

import recbole_fair
from recbole_fair import InputError
from recbole_fair.datasets.published import sources


def edit_config(**changes):
    path = Path("theirs/config.yaml")
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


@pytest.fixture
def theirs():
    """A run on a published data set whose files are not on this machine."""
    options = {"raw_path": make_archive(Path("ml-1m.zip")), "data_path": "their_data"}
    quick = {"epochs": 1, "metrics": ["AUC"], "show_progress": False}
    result = recbole_fair.run("PMF", "ml-1m", output_dir="theirs", **options, **quick)
    shutil.move("their_data", "elsewhere")
    return result


@pytest.mark.parametrize("raw_path", [None, "ml-1m.zip"])
@pytest.mark.parametrize("options", [{}, {"data_path": "empty"}])
def test_opening_a_run_without_its_data_fetches_and_writes_nothing(
    theirs, monkeypatch, raw_path, options
):
    monkeypatch.setattr(sources, "download", lambda *_: pytest.fail("It tried to download."))
    edit_config(raw_path=raw_path, download_url="http://127.0.0.1:9/ml-1m.zip")
    before = set(Path().rglob("*"))
    with pytest.raises(InputError, match="never downloads"):
        recbole_fair.load("theirs", **options)
    assert recbole_fair.evaluate("theirs", data_path="elsewhere")["test"] == theirs["test"]
    assert set(Path().rglob("*")) == before


def test_the_caller_may_name_an_archive_and_a_place_for_it(theirs):
    again = recbole_fair.evaluate("theirs", raw_path="ml-1m.zip", data_path="mine")
    assert again["test"] == theirs["test"]


def test_a_stored_config_imports_no_plugin(theirs):
    Path("plugin.py").write_text("open('imported', 'w').close()")
    edit_config(plugins=["plugin.py"])
    with pytest.raises(InputError, match="plugins"):
        recbole_fair.load("theirs", data_path="elsewhere")
    assert not Path("imported").exists()
