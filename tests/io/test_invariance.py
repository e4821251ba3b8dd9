"""An audit's metrics do not depend on how the same tables are written."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_fair import InputError
from recbole_fair.commands.audit import resolve_audit_options
from recbole_fair.io.export_reader import read_exports
from recbole_fair.measure import from_exports
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.report.result_builder import build_result

USER_COUNT, LIST_LENGTH = 80, 6
# Metrics that use no random numbers, so they must agree exactly.
EXACT_METRICS = ("auc", "delta_dp/gender", "auc_gap/gender", "dp@3/gender", "eo@3/gender", "ndcg@3")
FILE_NUMBERS = itertools.count()
WRITERS = {
    "csv": lambda table, name: table.to_csv(name),
    "tsv": lambda table, name: table.to_csv(name, sep="\t", index=False, encoding="utf-16"),
    "txt.gz": lambda table, name: table.to_csv(name, sep=";", decimal=",", index=False),
    "jsonl": lambda table, name: table.to_json(name, orient="records", lines=True),
    "parquet": lambda table, name: table.to_parquet(name),
    "feather": lambda table, name: table.to_feather(name),
}
IRRELEVANT_COLUMNS = {
    "id": lambda rng, n: np.arange(1, n + 1),
    "flag": lambda rng, n: rng.integers(2, size=n),
    "weekday": lambda rng, n: rng.integers(7, size=n),
    "price": lambda rng, n: 100 * rng.random(n),
    "exported_at": lambda rng, n: 1_700_000_000 + rng.integers(1000, size=n),
    "remark": lambda rng, n: rng.choice(['12" single', "a, b", ""], n),
}


@pytest.fixture(autouse=True)
def quick_probe_only(monkeypatch):
    """The other probes take seconds, and see the same arrays."""
    default_metrics = from_exports.get_audit_metrics

    def select_quick_metrics(*arguments):
        kept = [
            metric for metric in default_metrics(*arguments) if "probe" not in metric.name.lower()
        ]
        return [*kept, lookup_metric("quick_probe")]

    monkeypatch.setattr(from_exports, "get_audit_metrics", select_quick_metrics)


def generate_tables():
    """Women get higher scores, other items and fewer hits, and their vectors show it."""
    rng = np.random.default_rng(0)
    female, ids = np.arange(USER_COUNT) % 2, np.arange(1, USER_COUNT + 1)
    items = np.concatenate(
        [rng.permutation(15)[:LIST_LENGTH] + 8 * is_female for is_female in female]
    )
    pairs = pd.DataFrame({"user_id": ids.repeat(LIST_LENGTH), "item_id": items + 1})
    probabilities = (0.7 * rng.random(len(pairs)) + 0.2 * female.repeat(LIST_LENGTH)).round(6)
    vectors = (rng.normal(size=(USER_COUNT, 3)) + 1.5 * female[:, None]).round(4)
    return {
        "users": pd.DataFrame({"user_id": ids, "gender": np.where(female, "F", "M")}),
        "scores": pairs.assign(
            score=probabilities, target=(rng.random(len(pairs)) < probabilities) * 1
        ),
        "recommendations": pairs.assign(rank=np.tile(np.arange(LIST_LENGTH), USER_COUNT)),
        "test_interactions": pairs.assign(label=(rng.random(len(pairs)) > probabilities) * 1),
        "user_vectors": pd.DataFrame(vectors).add_prefix("f").assign(user_id=ids),
    }


def compute_metrics(sources, ignored=()):
    options = {"sensitive_attributes": ["gender"], "topk": [3], "shift_draws": 2, "floor_draws": 5}
    resolved = resolve_audit_options(options | {"ignore_columns": ignored})
    # As `audit`, without the seconds that its page takes to draw.
    return build_result(
        "", from_exports.assess_exports(read_exports(sources, resolved), resolved)
    ).to_json()["test"]


@cache
def compute_reference():
    return compute_metrics(generate_tables())


def rewrite_tables(tables, changes, rng):
    new_ids = {kind: rng.permutation(USER_COUNT + 1) for kind in ("user_id", "item_id")}
    for key, table in tables.items():
        if "ids" in changes:
            for kind in new_ids.keys() & set(table):
                table[kind] = [f"é{number:03}" for number in new_ids[kind][table[kind]]]
        if "groups" in changes and key == "users":
            table["gender"] = table["gender"].map({"F": "NA", "M": "[25, 35)/x"})
        if "rows" in changes:
            table = table.iloc[rng.permutation(len(table))]
        if "columns" in changes:
            table = table.iloc[:, rng.permutation(table.shape[1])]
        if "format" in changes:
            extension = rng.choice(list(WRITERS))
            WRITERS[extension](table, name := f"{next(FILE_NUMBERS)}.{extension}")
            table = name
        yield key, table


def assert_same(actual):
    expected = compute_reference()
    assert min(expected["delta_dp/gender"], expected["dp@3/gender"]) > 0.15
    assert {key: actual[key] for key in EXACT_METRICS} == pytest.approx(
        {key: expected[key] for key in EXACT_METRICS}
    )
    # Its folds follow the user table's order.
    assert actual["quick_probe/gender"] == pytest.approx(expected["quick_probe/gender"], abs=0.05)


few_examples = settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])


@few_examples
@given(
    st.sets(st.sampled_from(["rows", "ids", "groups", "columns", "format"])), st.integers(0, 999)
)
def test_rewriting_the_tables_changes_no_metric(unchanged, seed):
    changes = {"rows", "ids", "groups", "columns", "format"} - unchanged
    assert_same(
        compute_metrics(
            dict(rewrite_tables(generate_tables(), changes, np.random.default_rng(seed)))
        )
    )


@pytest.mark.parametrize("name", IRRELEVANT_COLUMNS)
def test_an_irrelevant_column_changes_no_metric_or_raises(name):
    rng = np.random.default_rng(1)
    tables = {
        k: t.assign(**{name: IRRELEVANT_COLUMNS[name](rng, len(t))})
        for k, t in generate_tables().items()
    }
    sources = dict(rewrite_tables(tables, {"rows", "columns", "format"}, rng))
    if name == "price":
        # Among a vector's dimensions, it cannot be told from another dimension.
        with pytest.raises(InputError, match=r"--ignore_columns=.*price"):
            compute_metrics(sources)
    assert_same(compute_metrics(sources, ignored=["price"]))
