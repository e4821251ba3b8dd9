"""The verbs' named parameters: what reaches a workflow, and what a config file still decides."""

from importlib import import_module
from inspect import signature

import pandas as pd
import pytest

import recbole_fair
from recbole_fair import api
from recbole_fair.cli import COMMANDS
from recbole_fair.commands.option_help import (
    build_option_tables,
    get_option_name,
    parse_parameter_help,
)
from recbole_fair.config.layers import read_user_options

# In the order of release 0.4.0, which had no `rerank`.
POSITIONAL = {
    "run": "model dataset config_file_list config_dict",
    "evaluate": "run output_dir",
    "audit": "users sensitive_attributes",
    "debias": "",
    "rerank": "candidates users sensitive_attributes",
    "apply": "run user_vectors item_vectors output_dir",
    "load": "run",
    "recommend": "run user_ids k output_path",
    "sweep": "model dataset config_file_list config_dict",
    "compare": "models dataset config_file_list config_dict",
    "convert": "dataset",
    "import_data": "dataset interactions users",
    "shift": "dataset draw",
}


def named(verb):
    return [name for name in signature(verb).parameters if name != "options"]


def replace_workflow(monkeypatch, name, stand_in):
    monkeypatch.setattr(import_module(f"recbole_fair.commands.{name}"), name, stand_in)


@pytest.mark.parametrize("name", POSITIONAL)
def test_a_workflow_gets_exactly_what_the_caller_gave(name, monkeypatch):
    replace_workflow(monkeypatch, name, dict)
    verb, positional = getattr(api, name), POSITIONAL[name].split()
    assert verb(*positional) == {key: key for key in positional}
    everything = {key: object() for key in (*named(verb), "another_key", "options")}
    assert verb(**everything) == everything
    with pytest.raises(TypeError):
        verb(*positional, "one too many")


@pytest.mark.parametrize("name", [*POSITIONAL, "save_figures"])
def test_every_parameter_is_typed_and_documented(name):
    verb = getattr(api, name)
    assert sorted(parse_parameter_help(verb)) == sorted(named(verb))
    assert all(one.annotation is not one.empty for one in signature(verb).parameters.values())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_keyword_parameter_is_an_option_of_its_command(command):
    parameters = signature(COMMANDS[command].verb).parameters.values()
    tables = build_option_tables(command, {"model": "KernelFilter"} if command == "run" else {})
    keys = {get_option_name(row) for rows in tables.values() for row in rows}
    keywords = {one.name for one in parameters if one.kind is one.KEYWORD_ONLY}
    # `evaluate` takes it only for a checkpoint, which has no attributes of its own.
    assert keywords - keys <= ({"sensitive_attributes"} if command == "evaluate" else set())


@pytest.mark.parametrize("name", ["run", "debias", "rerank"])
def test_a_file_decides_an_unset_parameter_and_none_overrides_it(name, monkeypatch, tmp_path):
    replace_workflow(monkeypatch, name, read_user_options)
    (file := tmp_path / "keys.yaml").write_text("max_accuracy_loss: 0.02\noutput_dir: here")
    verb = getattr(api, name)
    assert verb(config_files=file) == {"max_accuracy_loss": 0.02, "output_dir": "here"}
    stated = {"max_accuracy_loss": None, "output_dir": None}
    assert verb(config_files=file, **stated) == stated


def test_none_for_a_positional_parameter_leaves_the_files_value(monkeypatch, tmp_path):
    replace_workflow(monkeypatch, "audit", read_user_options)
    (file := tmp_path / "keys.yaml").write_text("users: people.csv")
    assert recbole_fair.audit(None, None, config_files=file) == {"users": "people.csv"}


def test_an_audit_from_a_file_and_named_parameters(tmp_path):
    users = pd.DataFrame({"user_id": range(40), "gender": ["F", "M"] * 20})
    scores = pd.DataFrame({"user_id": range(40), "score": [0.2, 0.7, 0.4, 0.9] * 10})
    (file := tmp_path / "keys.yaml").write_text(f"output_dir: {tmp_path / 'out'}\nfail_if: found")
    result = recbole_fair.audit(users, "gender", scores=scores, config_files=file)
    assert result["test"]["delta_dp/gender"] == pytest.approx(0.5)
    assert result["output_dir"] == str(tmp_path / "out") and result["tripped"]


def test_a_description_may_wrap_or_refer_to_another_verb():
    described = parse_parameter_help(api.debias)
    assert described["user_vectors"] == "A table of user_id and vector."
    assert described["similarity"].endswith("cosine if all vectors have length 1.")


def test_a_misspelt_parameter_is_refused_with_the_right_one():
    with pytest.raises(recbole_fair.InputError, match="Did you mean 'max_accuracy_loss'"):
        recbole_fair.run("MACE", "tiny", max_acuracy_loss=0.02)
