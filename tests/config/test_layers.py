import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import STORED, config

from recbole_fair import InputError
from recbole_fair.config.yaml_values import dump_yaml, parse_arguments, read_yaml
from recbole_fair.integrations.recbole.core.config import FairConfig


def test_precedence_runs_from_method_to_command_line():
    Path("a.yaml").write_text("epochs: 2\nseed: 2\nfair_weight: 2\niv_size: 2")
    Path("b.yaml").write_text("epochs: 3\nseed: 3\nfair_weight: 3")
    found = FairConfig("MACE", "ml-1m", "a.yaml b.yaml", {"epochs": 4, "seed": "4"}, epochs=5)
    assert [found[key] for key in ("iv_size", "fair_weight", "seed", "epochs")] == [2, 3, 4, 5]
    assert found["sensitive_attributes"] == ["occupation"]
    assert found["field_separator"] == "\t"


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("--x=1e-3", 0.001),
        ("--x=007", "007"),
        ("--x=[NA,no,007]", ["NA", "no", "007"]),
        ("--x=None", None),
        ("--x=False", False),
        ("--x=[5,inf)", "[5,inf)"),
        ("--x={'RS':[8,1,1]}", {"RS": [8, 1, 1]}),
        ("--x={20: 0.4}", {"20": 0.4}),
        ("--x=a=b", "a=b"),
        ("--output_dir=1.10", "1.10"),
        ("--candidates=20240131", "20240131"),
        ("--valid_interactions=2024.10", "2024.10"),
    ],
)
def test_values_are_read_as_meant_and_survive_a_file(argument, value):
    (found,) = parse_arguments([argument])[1].values()
    assert found == value
    Path("saved.yaml").write_text(
        dump_yaml({"x": found, "text": ["1e-3", "None", "3", "no", "01"]})
    )
    saved = {"x": value, "text": ["1e-3", "None", "3", "no", "01"]}
    assert read_yaml(Path("saved.yaml")) == saved
    assert yaml.safe_load(Path("saved.yaml").read_text()) == saved


def test_nothing_is_evaluated():
    with pytest.raises(InputError, match="epochs"):
        FairConfig("DMF", "tiny", config_dict={"epochs": "open('made', 'w').write('1')"})
    Path("c.yaml").write_text("epochs: !!python/object/apply:os.mkdir [made]")
    with pytest.raises(InputError, match="not valid YAML"):
        FairConfig("DMF", "tiny", ["c.yaml"])
    assert not Path("made").exists()


def test_the_library_leaves_argv_and_the_environment_alone(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["notebook", "--epochs=99"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    found = config(valid_metric_bigger=False)
    assert found["epochs"] != 99
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"
    assert found["valid_metric_bigger"] is False


def test_a_partial_eval_args_keeps_the_rest():
    eval_args = config(eval_args={"split": {"RS": [7, 1, 2]}})["eval_args"]
    assert (eval_args["split"], eval_args["order"]) == ({"RS": [7, 1, 2]}, "TO")


def test_recbole_options_at_harmless_values_pass():
    found = config(worker=0, log_wandb=False, normalize_all=False, MAX_ITEM_LIST_LENGTH=50)
    assert "worker" not in found.settings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--learning_rat=1", "Did you mean 'learning_rate'"),
        ("--model=MAEC", "Did you mean 'MACE'"),
        ("--model=DMF --base_model=DIN", "itself a base model"),
        ("--base_model=SASRek", "Did you mean 'SASRec'"),
        ("--dataset=ml-1n", "Did you mean 'ml-1m'"),
        ("--sensitive_attributes=[gendr]", "Did you mean 'gender'"),
        ("--n_layers=3", "belongs to LightGCN"),
        ("--normalize_all=true", "would do nothing"),
        ("--epochs=0", "Bad value for epochs"),
        ("--fair_constraint=mix", "'gapreg' or 'mixup'"),
        ("--eval_args={spilt:1}", "eval_args"),
        ("--eval_args={'mode':'labeled'} --task=ranking", "full, uniN or popN"),
        ("--metrics=[AUC,CGF_PD]", "Did you mean 'cgf_"),
        ("--task=rating --metrics=[AUC]", "does not apply to the rating task"),
        ("--valid_metric=acu", "Did you mean 'auc'"),
        ("--user_inter_num_interval=five", "user_inter_num_interval"),
        ("--config_files=absent.yaml", "does not exist"),
        ("--threshold={'rating':9}", "Every label"),
        ("--learning_rate=1e30", "NaN"),
        ("--shift_distributions={gender:{'x':{'W':0.5}}}", "shift_distributions"),
        ("--shift_distributions={'gender':{'x':{'W':0.5}}}", "unknown group 'W'"),
        ("--shift_distributions={'gender':{'x':{'F':0.5,'M':0.9}}}", "add up to 1.4"),
        ("stray", "Unexpected 'stray'"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(command, arguments, message):
    given = arguments.split()
    keys = {word.partition("=")[0] for word in given}
    base = [w for w in ("--model=MACE", "--dataset=tiny") if w.partition("=")[0] not in keys]
    status, _, errors = command("run", *base, *given)
    assert status == 2
    assert message in errors
    assert not list(Path().glob("runs/*"))


def test_help_and_a_mistyped_option_do_not_wait_for_torch():
    script = (
        "import sys; from recbole_fair.cli import main;"
        "assert main(['--help']) == 0;"
        "assert main(['run', '--model=MACE', '--dataset=tiny', '--epohcs=1']) == 2;"
        "assert main(['run', '--model=MACE', '--dataset=tiny', '--task=clik']) == 2;"
        "assert main(['run', '--model=MACE', '--dataset=tinny']) == 2;"
        "assert not {'torch', 'pandas', 'ray'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "recbole-fair run" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("run --model=MACE --dataset=tiny --recommendations=x", "It belongs to audit."),
        ("run --model=MACE --dataset=tiny --trials=3", "It belongs to sweep, compare."),
        ("run --model=MACE --dataset=tiny --failif=found", "Did you mean 'fail_if'?"),
        ("debias --recommendations=x", "It belongs to audit."),
        ("debias --epoch=3", "`recbole-fair debias --help`"),
        ("evaluate RUN --epoch=3", "`recbole-fair evaluate --help`"),
        ("evaluate RUN --previos=x", "Did you mean 'previous'?"),
        ("recommend RUN --userids=[1]", "Did you mean 'user_ids'?"),
    ],
)
def test_a_hint_is_close_and_belongs_to_the_command(command, arguments, hint):
    run = STORED / "format_4" / "mace"
    status, _, errors = command(*(run if word == "RUN" else word for word in arguments.split()))
    assert status == 2 and errors.partition("'. ")[2].startswith(hint)


def test_evaluate_takes_its_gate_from_a_file(command):
    evaluate = "evaluate", STORED / "format_4" / "mace", "--metrics=[AUC]"
    for limit, status in {"auc>0.1": 3, "auc<0.1": 0}.items():
        Path("gate.yaml").write_text(f"fail_if: {limit}")
        assert command(*evaluate, "--config_files=gate.yaml")[0] == status
