"""What a method's report opens with, in the terminal and on the page."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import planted, write
from simulated_changes import World, of_fix

import recbole_fair
from recbole_fair import InputError
from recbole_fair.data.groups import format_group_names
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.result import Result
from recbole_fair.report.pages import load_page
from recbole_fair.report.terminal import format_summary

LABELS = {"gender": {"F": "women", "m": "men"}}


@pytest.fixture(scope="module")
def mace(biased, tmp_path_factory):
    options = {"metrics": ["usual", "MRR", "Yao_Huang"], "group_labels": LABELS, "epochs": 4}
    output_directory = tmp_path_factory.mktemp("mace")
    return recbole_fair.run("MACE", output_dir=output_directory, **options, **biased)


def test_the_terminal_opens_with_the_papers_table_and_then_the_outcome(mace):
    lines = format_summary(Result.from_json(mace)).splitlines()
    assert re.split(r"\s\s+", lines[2])[:4] == ["By gender", "DMF", "MACE", "Change (95% CI)"]
    rows = {cells[0]: cells[1:] for line in lines for cells in [re.split(r"\s\s+", line)]}
    shifted = [name for name in rows if name.startswith("Delta-DP under a shift")]
    assert len(shifted) == 3
    for name in ("AUC", "CGF-DP", "CGF-EO", "MRR@10", "Value unfairness", *shifted):
        assert re.fullmatch(r"[+-][\d.]+ \([+-][\d.]+ to [+-][\d.]+\)", rows[name][2]), name
    assert rows["AUC"][:2] == [f"{mace[side]['auc']:.4f}" for side in ("before", "test")]
    (outcome,) = mace["outcomes"]
    assert rows[outcome["status"].upper()] == [outcome["summary"]]
    assert len(re.findall(r"\.(?= [A-Z]|$)", outcome["summary"])) == 2
    assert sum(verdict["status"] == "found" for verdict in mace["verdicts"]) > 2
    assert [line.split()[0] for line in lines if re.match("FOUND|NOT", line)] == ["NOT"]
    assert any("departs from its paper" in line for line in lines)


def test_groups_have_their_labels_in_sentences_and_their_codes_in_keys(mace):
    assert "auc/gender/F" in mace["test"]
    page = html.unescape(Path(mace["output_dir"], "report.html").read_text("utf-8"))
    assert "<td>women</td>" in page
    assert "gender 'men'" in page
    assert not re.search("'[FM]'", page)


def test_labels_apply_to_each_column_of_a_crossed_attribute():
    labels = {"Job": {"8": "farmer"}, "gender": {"F": "women"}}
    assert format_group_names("gender*job", ["F*8", "M*9"], labels) == ["women*farmer", "M*9"]


def test_an_audit_takes_labels_and_refuses_two_that_are_alike(command):
    ids = np.arange(400)
    pd.DataFrame({"user_id": ids, "job": ids % 2 + 8}).to_csv("users.csv", index=False)
    scores = 0.2 * (ids % 2) + np.random.default_rng(0).random(400) / 2
    pd.DataFrame({"user_id": ids, "score": scores}).to_csv("scores.csv", index=False)
    files = "--users=users.csv", "--scores=scores.csv", "--sensitive_attributes=[job]"
    output = command("audit", *files, "--group_labels={job: {8:farmer}}")[1]
    assert "Scores are lower for job 'farmer' than for job '9'" in output
    with pytest.raises(InputError, match="same label"):
        recbole_fair.audit(
            "users.csv", "job", scores="scores.csv", group_labels={"job": {8: "a", 9: "a"}}
        )


def test_the_shift_chart_has_the_base_model_beside_the_method(mace):
    sections = load_page(Path(mace["output_dir"])).sections
    (chart,) = (
        one.figure() for one in sections if one.heading.startswith("If the group distribution")
    )
    base, method = ([bar.get_width() for bar in bars] for bars in chart.axes[0].containers)
    for widths, side in ((base, "before"), (method, "test")):
        keys = "delta_dp/gender", "shifted_dp/gender/uniform"
        assert widths[:2] == [mace[side][key] for key in keys]


def test_a_filters_chart_has_its_losses_and_its_page_defines_hidden_users(biased):
    few = {"epochs": 3, "filter_epochs": 1, "filter_batches_per_epoch": 3, "base_model": "PMF"}
    # With `auto`, so few epochs leave the base model unchanged.
    few["fair_weight"] = 1
    result = recbole_fair.run("FairGo", metrics=["Probe"], output_dir="run", **few, **biased)
    (chart,) = (
        one.figure() for one in load_page(Path("run")).sections if one.heading == "Training"
    )
    assert {"Filter loss", "Discriminator loss"} <= {axes.get_title() for axes in chart.axes}
    assert "Hidden users are the 200 " in Path("run/report.html").read_text("utf-8")
    assert "FairGo departs from its paper" in " ".join(result["findings"])


def test_two_outcomes_state_their_accuracy_loss_once():
    write(".", "own", *planted(n_users=600, generosity=0.9))
    options = {"base_model": "PMF", "epochs": 3, "metrics": ["Delta_DP"], "data_path": "."}
    result = recbole_fair.run(
        "Rebalance", "own", sensitive_attributes=["gender", "region"], **options
    )
    assert len(result["outcomes"]) == 2
    assert re.findall(
        r"For all 2 outcomes together, AUC|AUC got \S+ worse,",
        format_summary(Result.from_json(result)),
    ) == ["For all 2 outcomes together, AUC"]


def test_the_interval_of_a_change_covers_the_true_change():
    random, covered = np.random.default_rng(0), []
    for seed in range(60):
        world = World.of(random, np.arange(400) % 2, 1.5)
        pair = (
            world.assessed(
                seed, ["Delta_DP"], repair=share, noise=random, aim=MetricKey("delta_dp")
            )
            for share in (0, 0.5)
        )
        change = of_fix(*pair).changes[MetricKey("delta_dp", "kind")]
        covered.append(change.low <= -0.07 * 1.5 * 0.5 <= change.high)
        assert change.high < 0
    assert np.mean(covered) >= 0.88


def test_a_redirected_log_has_no_progress_lines(command):
    options = "--model=PMF", "--dataset=tiny", "--metrics=[AUC]", "--show_progress=true"
    status, _, errors = command("run", *options)
    assert (status, "%|" in errors) == (0, False)
