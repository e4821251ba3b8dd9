import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import write
from recbole.data.dataset import Dataset
from support import own_dataset

from recbole_fair import InputError
from recbole_fair.data.splits import split_rows


def args(split, order="TO", group_by="user"):
    return {"split": split, "order": order, "group_by": group_by}


@given(
    st.lists(st.integers(1, 25), min_size=1, max_size=8),
    st.sampled_from(["valid_and_test", "valid_only", "test_only", [7, 1, 2], [9, 0, 1], [8, 2, 0]]),
)
def test_splits_equal_recboles(totals, how):
    users, numbers = np.repeat(np.arange(len(totals)), totals), np.arange(sum(totals))
    by_user = np.split(numbers, np.cumsum(totals)[:-1])
    if isinstance(how, list):
        ratios = [part / 10 for part in how]
        parts = [np.split(r, Dataset._calcu_split_ids(None, len(r), ratios)) for r in by_user]
        expected = [np.concatenate(phase).tolist() for phase in zip(*parts, strict=True)]
    else:
        expected = Dataset._split_index_by_leave_one_out(None, by_user, 1 + ("and" in how))
        if how != "valid_and_test":
            expected.insert(1 if how == "test_only" else 2, [])
    ours = split_rows(
        users, numbers, numbers, args({"RS" if isinstance(how, list) else "LS": how}), 0
    )
    assert [phase.tolist() for phase in ours] == expected


@pytest.mark.parametrize("order", ["TO", "RO"])
def test_a_time_split_tests_on_the_latest_rows_of_all(order):
    users, times = np.array([0] * 6 + [1] * 4), np.array([9, 1, 2, 3, 4, 10, 5, 6, 8, 7])
    phases = split_rows(users, np.arange(10), times, args({"TS": [4, 4, 2]}, order), 0)
    assert [times[rows].tolist() for rows in phases] == [[1, 2, 5, 6], [3, 4, 7, 8], [9, 10]]


@given(
    st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=80),
    st.sampled_from([{"RS": [8, 1, 1]}, {"LS": "valid_and_test"}]),
    st.sampled_from(["RO", "TO"]),
    st.sampled_from(["user", "none"]),
)
def test_a_repeated_row_stays_in_one_phase(rows, split, order, group_by):
    users, items, times = np.array(rows).T
    phases = split_rows(users, items, times, args(split, order, group_by), 0)
    assert sorted(np.concatenate(phases)) == list(range(len(rows)))
    events = [{rows[n][: 2 if order == "RO" else 3] for n in phase} for phase in phases]
    assert sum(map(len, events)) == len(set().union(*events))


def test_stored_runs_keep_their_split_and_new_ones_do_not_leak(tables):
    inter, users = tables
    write(".", "own", pd.concat([inter] * 3), users)

    def seen_in_training(**options):
        train, _, test = (split.rows() for split in own_dataset(task="rating", **options).build())
        assert len(test) == 540
        return np.isin(test.users * 99 + test.items, train.users * 99 + train.items).mean()

    assert seen_in_training() == 0
    assert seen_in_training(split_rules=1) > 0.9


def test_ties_in_time_are_broken_by_the_seed():
    users, items = np.repeat(np.arange(400), 10), np.tile(np.arange(10), 400)
    labels, days = items >= 5, items % 2

    def tested(seed, rules=2):
        return split_rows(users, items, days, args({"LS": "valid_and_test"}), seed, rules)[2]

    assert labels[tested(0, rules=1)].all()
    assert days[tested(0)].all()
    # Three of the five rows of the later day have label 1.
    assert labels[tested(0)].mean() == pytest.approx(0.6, abs=0.07)
    assert tested(0).tolist() != tested(1).tolist()


@pytest.mark.parametrize("column", ["label:float", "rating:float"])
def test_ranking_leaves_out_rows_with_label_0(tables, column):
    inter, users = tables
    inter[column] = (inter.pop("rating:float") > 3).astype(int)
    directory = write(".", "own", inter, users)
    dataset = own_dataset(task="ranking")
    assert len(dataset) == inter[column].sum()
    assert f"{(inter[column] == 0).sum():,} rows" in dataset.notes[0]
    assert len(own_dataset(task="ranking", split_rules=1)) == 1800
    parts = {"a": inter[:1000], "b": inter[1000:1300], "c": inter[1300:]}
    for name, part in parts.items():
        part.to_csv(directory / f"own.{name}.inter", sep="\t", index=False)
    splits = own_dataset(task="ranking", benchmark_filename=list(parts)).build()
    assert [len(split) for split in splits] == [part[column].sum() for part in parts.values()]


@pytest.mark.parametrize(
    ("eval_args", "sizes"),
    [
        ({"split": {"LS": "valid_only"}, "group_by": None}, [1680, 120, 0]),
        ({"split": {"LS": "test_only"}, "group_by": "user_id"}, [1680, 0, 120]),
        ({"split": {"RS": [0.9, 0, 0.1]}, "group_by": "None", "order": "RO"}, [1620, 0, 180]),
        ({"split": {"TS": [8, 0, 2]}}, [1440, 0, 360]),
    ],
)
def test_every_form_of_eval_args_gives_its_phases(tables, eval_args, sizes):
    write(".", "own", *tables)
    assert [len(split) for split in own_dataset(eval_args=eval_args).build()] == sizes


def test_a_split_that_cannot_be_made_is_refused(tables):
    inter, users = tables
    write(".", "own", inter.drop(columns="timestamp:float"), users)
    with pytest.raises(InputError, match="splits by time"):
        own_dataset(eval_args={"split": {"TS": [8, 1, 1]}})
    with pytest.raises(InputError, match="nothing to train on"):
        own_dataset(eval_args={"split": {"RS": [0, 1, 1]}})
