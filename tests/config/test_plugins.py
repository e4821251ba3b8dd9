"""Third-party code, from the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.cli import main
from recbole_fair.config import registry
from recbole_fair.config.plugins import FILE_MODULES

PLUGIN = """
from pathlib import Path

import recbole_fair
from recbole_fair.backbones.pmf import PMF
from recbole_fair.measure.user_metric import UserMetric
from recbole_fair.methods.base import Recommender


class Rows(UserMetric):
    needs = ("scores",)

    def per_user(self, k):
        return self.rows.by_user.counts.astype(float)


here = Path(__file__).parent
recbole_fair.register_base_model("Mine", PMF, here / "base.yaml")
recbole_fair.register_method("Idle", type("Idle", (Recommender,), {}), here / "method.yaml")
recbole_fair.register_metric("Rows", Rows)
"""
SCRIPT = "import sys; from recbole_fair.cli import main; sys.exit(main(sys.argv[1:]))"


def command(*arguments, **environment):
    words = [sys.executable, "-c", SCRIPT, *arguments]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)


def test_a_plugin_runs_from_a_file_and_reopens_from_an_entry_point():
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine.py").write_text(PLUGIN)
    Path("site/base.yaml").write_text("extends: base_model/PMF.yaml\nepochs: 1")
    Path("site/method.yaml").write_text("base_model: Mine")
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    Path("site/mine-1.dist-info/entry_points.txt").write_text("[recbole_fair.plugins]\nmine = mine")

    given = "--model=Idle", "--dataset=tiny", "--metrics=[AUC,Rows]", "--output_dir=run"
    ran = command("run", "--plugins=[site/mine.py]", *given)
    assert ran.returncode == 0, ran.stderr
    with pytest.raises(InputError, match="--plugins"):
        recbole_fair.evaluate("run")
    path = os.pathsep.join(filter(None, ["site", os.environ.get("PYTHONPATH")]))
    reopened = command("evaluate", "run", "--output_dir=again", PYTHONPATH=path)
    assert reopened.returncode == 0, reopened.stderr
    first, second = (json.loads(Path(f, "result.json").read_text()) for f in ("run", "again"))
    assert first["test"] == second["test"] and first["test"]["rows"] == 1


@pytest.mark.parametrize("name", ["absent.py", "absent_module"])
def test_a_missing_plugin_is_named(name):
    with pytest.raises(InputError, match=f"The plugin .*{name}"):
        recbole_fair.run("PMF", "tiny", plugins=[name])


FAILS_LATER = """
import recbole_fair
from recbole_fair.measure.user_metric import UserMetric

class Broken(UserMetric):
    needs = ("scores",)
    def per_user(self, k):
        return {}["rows"]

recbole_fair.register_metric("Broken", Broken)
"""


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        (
            "\nraise RuntimeError('no licence')",
            "odd.py",
            "odd.py, line 2, with RuntimeError: no licence",
        ),
        ("1 / 0", "odd", "odd.py, line 1, with ZeroDivisionError"),
        ("def f(:", "odd.py", "SyntaxError"),
        ("import absent_package", "odd.py", "No module named 'absent_package'"),
        ("raise SystemExit(0)", "odd.py", "line 1, with SystemExit"),
        (FAILS_LATER, "odd.py", "odd.py, line 8, with KeyError: 'rows'"),
    ],
)
def test_a_plugin_that_raises_gets_a_message(source, name, cause, capsys, monkeypatch):
    Path("odd.py").write_text(source)
    monkeypatch.syspath_prepend(".")
    run = ["run", "--model=PMF", "--dataset=tiny", "--epochs=1", "--metrics=[AUC,Broken]"]
    with patch.dict(registry.METRICS), patch.dict(FILE_MODULES):
        assert main([*run, f"--plugins=[{name}]"]) == 2
    assert cause in capsys.readouterr().err


def test_a_mistyped_property_file_is_refused_at_once():
    with pytest.raises(InputError, match=r"mistyped\.yaml does not exist"):
        recbole_fair.register_method("Mine", object, "mistyped.yaml")
