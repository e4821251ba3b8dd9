import re

import pytest
from support import BASE_MODELS

from recbole_fair.cli import COMMANDS
from recbole_fair.commands.option_help import (
    COMMON_HEADING,
    build_help_tables,
    build_option_tables,
    get_option_name,
)
from recbole_fair.config.registry import METHODS


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_of_every_command_has_help(name, command):
    status, output, _ = command(name, "--help")
    assert status == 0 and f"recbole-fair {name}" in output
    tables = build_help_tables(name, COMMANDS[name].verb, {}, show_all=True)
    rows = [row for rows in tables.values() for row in rows]
    assert [key for key, text in rows if not text] == []


def listed(output):
    return re.findall(r"^  --(\w+)", output, re.MULTILINE)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_the_common_options_and_help_all_adds_the_rest(name, command):
    short, whole = (command(name, flag)[1] for flag in ("--help", "--help-all"))
    common, every = listed(short), listed(whole)
    assert 0 < len(common) <= 20 and every[: len(common)] == common
    assert {
        get_option_name(row) for rows in build_option_tables(name, {}).values() for row in rows
    } <= set(every)
    # A method's own table says what fair_weight means for that method.
    assert set(common) & set(every[len(common) :]) <= {"fair_weight"}
    assert f"`recbole-fair {name} --help-all`" in short


def test_the_common_options_are_few_and_cover_the_usage_lines():
    common = set()
    for name, one in COMMANDS.items():
        keys = set(
            map(
                get_option_name,
                build_help_tables(name, one.verb, {}, show_all=False)[COMMON_HEADING],
            )
        )
        assert set(re.findall(r"--(\w+)", one.example)) <= keys
        common |= keys
    assert len(common) <= 45


def test_a_default_is_shown_as_it_applies(command):
    assert "--k=10" in command("recommend", "--help")[1]
    assert "--model=KernelFilter" in command("debias", "--help")[1]
    assert "--task=rating" in command("run", "--help", "--model=FairGo")[1]


def test_help_says_how_to_reach_a_models_options(command):
    short = command("debias", "--help")[1]
    assert "Add --model=NAME" in short and "kernel_features" not in short
    assert "kernel_features" in listed(command("debias", "--help", "--model=KernelFilter")[1])
    assert "--model" not in command("audit", "--help")[1]


@pytest.mark.parametrize("model", [*METHODS, *BASE_MODELS])
def test_every_option_of_every_model_has_help(model):
    rows = [row for rows in build_option_tables("run", {"model": model}).values() for row in rows]
    assert [key for key, text in rows if not text] == []


def test_help_lists_the_options_of_the_model_that_is_named(command):
    of_mace, of_sasrec = (command("run", "--help", f"--model={m}")[1] for m in ("MACE", "SASRec"))
    assert re.search(r"--iv_ridge=0.9 +The regression's ridge", of_mace)
    assert "--n_heads=2" in of_sasrec and "--epochs=300" in of_sasrec
    assert "iv_ridge" not in of_sasrec + command("run", "--help")[1]
