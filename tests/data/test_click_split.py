"""The click task's default split, and who keeps the paper's last-row protocol."""

import numpy as np
import pandas as pd
import pytest
from planted import planted, write
from support import own_dataset

from recbole_fair.config.layers import read_user_options, resolve, split_command_options
from recbole_fair.files import PROPERTIES
from recbole_fair.tuning.comparison_plan import CompareOptions, plan_entries
from recbole_fair.tuning.plans import StoredPlan

LAST_ROW, RATIO = {"LS": "valid_and_test"}, {"RS": [8, 1, 1]}


@pytest.mark.parametrize(
    ("options", "held_out_count"),
    [({}, 3), ({"click_split": "last_row"}, 1), ({"model": "MACE", "preset": "lowest_cgf"}, 1)],
)
def test_each_users_latest_tenth_is_tested_and_a_user_with_few_rows_has_one(
    options, held_out_count
):
    rows, users = planted(per_user=30)
    write(".", "own", rows.drop(index=range(5, 30)), users)
    splits = [split.rows() for split in own_dataset(**options).build()]
    counts = np.stack([rows.users.bincount()[1:] for rows in splits], axis=1)
    assert counts[0].tolist() == [3, 1, 1]
    assert (counts[1:] == [30 - 2 * held_out_count, held_out_count, held_out_count]).all()
    train, valid, test = (pd.Series(rows.times).groupby(rows.users.numpy()) for rows in splits)
    assert (train.max() < valid.min()).all()
    assert (valid.max() < test.min()).all()


def plan_splits(**options):
    own, shared = split_command_options("compare", read_user_options(**options))
    entries = plan_entries(CompareOptions.read(own), shared)
    return [entry.settings.eval_args["split"] for entry in entries]


@pytest.mark.parametrize(
    "study", sorted(PROPERTIES.glob("study/mace_*.yaml")), ids=lambda p: p.stem
)
def test_every_row_of_the_papers_studies_on_movielens_tests_the_last_row(study):
    splits = plan_splits(config_files=study)
    assert splits == [LAST_ROW if "dataset: ml-1m" in study.read_text() else RATIO] * len(splits)


def test_a_comparison_has_one_split_for_all_rows():
    rows = {"dataset": "tiny", "models": ["MACE", "GapReg"], "seeds": [1]}
    assert plan_splits(**rows) == [RATIO] * 3
    assert plan_splits(**rows, preset="lowest_cgf") == [LAST_ROW] * 3


def test_a_plan_of_format_5_keeps_its_defaults():
    given = {"dataset": "tiny", "model": "MACE"}
    mace = resolve(StoredPlan({}, 5).add_defaults(given))
    assert (mace.eval_args["split"], mace["mi_learning_rate"]) == (LAST_ROW, 0.003)
    assert not mace["erase_exogenous"]
    fairgo = resolve(StoredPlan({}, 5).add_defaults(given | {"model": "FairGo", "task": "ranking"}))
    assert (fairgo["graph_weight"], fairgo["filter_learning_rate"]) == (0, 0.004)
