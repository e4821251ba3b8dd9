import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.stats import ortho_group
from support import STORED

import recbole_fair
from recbole_fair import InputError

DIMENSIONS = [f"f{n}" for n in range(8)]
OLD = STORED / "format_1"


def values(table):
    return np.stack((pd.read_parquet(table) if isinstance(table, Path) else table)["vector"])


def changed(table, change):
    table = table.copy()
    table[DIMENSIONS] = change(table[DIMENSIONS].to_numpy())
    return table


def turned(vectors):
    """So that gender lies along another axis."""
    return vectors @ ortho_group.rvs(8, random_state=2)


def noisy(size):
    return lambda vectors: vectors + np.random.default_rng(2).normal(0, size, vectors.shape)


def test_the_export_alone_serves_without_torch_and_leaves_nothing_else(debiased, model_of_ours):
    shutil.copytree(debiased / "export", "deployed")
    model_of_ours[0]["user_vectors"].assign(gender=1).to_csv("new.csv", index=False)
    Path("new.csv").chmod(0o600)
    Path("home").mkdir()
    script = (
        "import sys; from recbole_fair.cli import main\n"
        "assert main(['apply', 'deployed', '--user_vectors=new.csv', '--output_dir=out']) == 0\n"
        "assert not {'torch', 'recbole', 'sklearn'} & sys.modules.keys()"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        env=environment | {"HOME": str(Path("home").absolute())},
    )
    assert done.returncode == 0, done.stderr
    assert "user id from 'user_id'" in done.stderr
    written = Path("out/users.parquet")
    np.testing.assert_allclose(values(written), values(debiased / "export/users.parquet"), 0, 1e-5)
    assert stat.S_IMODE(written.stat().st_mode) == 0o600
    assert not list(Path("home").iterdir())


def test_new_users_pass_in_any_number_and_of_one_group_and_lose_their_gender(
    debiased, model_of_ours
):
    given, newcomers, female = model_of_ours
    items = given["item_vectors"]
    together = values(recbole_fair.apply(debiased, newcomers, items)["users"])
    before = newcomers[DIMENSIONS].to_numpy()
    apart = [
        np.abs((v[female].mean(0) - v[~female].mean(0)) / v.std(0).clip(0.1)).max()
        for v in (before, together)
    ]
    assert apart[0] > 1.5
    assert apart[1] < 0.6
    for chosen in (female, ~female, *np.eye(len(female), dtype=bool)[:20]):
        alone = values(recbole_fair.apply(debiased, newcomers[chosen], items)["users"])
        np.testing.assert_allclose(alone, together[chosen], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "count"), [(lambda v: v.astype("float16"), 500), (noisy(0.3), 5)]
)
def test_rounded_vectors_and_a_few_updated_users_pass(debiased, model_of_ours, change, count):
    users = changed(model_of_ours[0]["user_vectors"], change)[:count]
    items = model_of_ours[0]["item_vectors"] if count == 5 else None
    assert len(recbole_fair.apply(debiased, users, items)["users"]) == count


@pytest.mark.parametrize("count", [1, 30, 100])
def test_new_vectors_must_come_with_ones_that_show_the_model(debiased, model_of_ours, count):
    given, newcomers, _ = model_of_ours
    users, items = given["user_vectors"], given["item_vectors"]
    for table in (newcomers[:count], pd.concat([users, newcomers[:count]])):
        with pytest.raises(InputError, match=f"{count} vectors.*cannot show.*--item_vectors"):
            recbole_fair.apply(debiased, table)
    with pytest.raises(InputError, match="not from the model"):
        recbole_fair.apply(debiased, changed(newcomers[:count], turned), changed(items, turned))
    new_items = items[:3].assign(item_id=[97, 98, 99])
    with pytest.raises(InputError, match="cannot show"):
        recbole_fair.apply(debiased, item_vectors=new_items)
    assert recbole_fair.apply(debiased, item_vectors=pd.concat([items, new_items]))
    assert recbole_fair.apply(debiased, users[:count], new_items)


@pytest.mark.parametrize("count", [1, 50, 225])
def test_a_minority_of_another_models_vectors_is_refused(debiased, model_of_ours, count):
    users, items = (model_of_ours[0][f"{role}_vectors"] for role in ("user", "item"))
    mixed = pd.concat([changed(users[:count], lambda v: -turned(v)), users[count:]])
    with pytest.raises(InputError, match=f"not from the model.*: {count} of the 500"):
        recbole_fair.apply(debiased, mixed, items)


@pytest.mark.parametrize(
    ("role", "change", "count", "first_id", "reason"),
    [
        ("user", turned, 500, 0, "earlier vectors"),
        ("user", turned, 3, 0, "earlier vectors"),
        ("item", noisy(0.1), 60, 0, "earlier vectors"),
        ("item", turned, 60, 0, "earlier vectors"),
        ("user", turned, 500, 1000, "other axes"),
        ("user", lambda vectors: 50 * vectors, 1, 1000, "length"),
    ],
)
def test_another_models_vectors_are_refused_unless_vouched_for(
    debiased, model_of_ours, role, change, count, first_id, reason
):
    table = changed(model_of_ours[0][f"{role}_vectors"], change)[:count]
    table[f"{role}_id"] += first_id
    with pytest.raises(InputError, match=f"not from the model.*{reason}"):
        recbole_fair.apply(debiased, **{f"{role}_vectors": table}, output_dir="out")
    assert not Path("out").exists()
    assert recbole_fair.apply(debiased, **{f"{role}_vectors": table}, same_model=True)


def test_a_config_file_can_name_the_column_of_ids(debiased, model_of_ours):
    Path("keys.yaml").write_text("user_column: who")
    table = model_of_ours[0]["user_vectors"].rename(columns={"user_id": "who"})
    assert len(recbole_fair.apply(debiased, table, config_files="keys.yaml")["users"]) == 500


def test_named_dimensions_are_taken_in_the_order_of_the_fitting(model_of_ours):
    options, newcomers, _ = model_of_ours
    names = dict(zip(DIMENSIONS, "hgfedcba", strict=True))
    renamed = {key: options[key].rename(columns=names) for key in ("user_vectors", "item_vectors")}
    recbole_fair.debias(**options | renamed, output_dir="out")
    newcomers = newcomers.rename(columns=names)
    in_order, backwards = (
        values(recbole_fair.apply("out", table, renamed["item_vectors"])["users"])
        for table in (newcomers, newcomers.iloc[:, ::-1])
    )
    np.testing.assert_array_equal(in_order, backwards)


@pytest.mark.parametrize(
    "name", ["user_filter.onnx", "user_profile.npz", "filter.json", "users.parquet"]
)
def test_a_damaged_export_is_named(debiased, model_of_ours, name):
    shutil.copytree(debiased / "export", "deployed")
    Path("deployed", name).write_bytes(Path("deployed", name).read_bytes()[:-20])
    with pytest.raises(InputError, match=name):
        recbole_fair.apply("deployed", model_of_ours[1])


def test_a_directory_without_a_filter_and_a_later_format_are_refused(debiased, model_of_ours):
    with pytest.raises(InputError, match="holds no exported filter"):
        recbole_fair.apply(OLD / "rating", model_of_ours[1])
    manifest = Path(shutil.copytree(debiased / "export", "deployed"), "filter.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        recbole_fair.apply("deployed", model_of_ours[1])


def test_a_directory_of_format_1_gives_what_it_gave_and_is_guarded_too():
    sources = OLD / "rating/users.parquet", OLD / "rating/items.parquet"
    found = recbole_fair.apply(OLD / "debias", *sources)
    for name, table in found.items():
        then = pd.read_parquet(OLD / f"debias/export/{name}.parquet").set_index(table.columns[0])
        then = values(then.loc[table.iloc[:, 0]])
        np.testing.assert_allclose(values(table), then, atol=1e-5)

    users = pd.read_parquet(sources[0])
    users["vector"] = [-vector for vector in users["vector"]]
    with pytest.raises(InputError, match="not from the model"):
        recbole_fair.apply(OLD / "debias", users)
    shutil.copytree(OLD / "debias", "copy")
    stored = pq.read_schema("copy/data/own/user_vectors.parquet").names
    users[stored].to_parquet("copy/data/own/user_vectors.parquet")
    with pytest.raises(InputError, match="has changed"):
        recbole_fair.load("copy")


@pytest.mark.parametrize("columns", [["user_id", "item_id", "rating"], ["user_id", "item_id"]])
def test_an_export_that_serves_by_known_groups_needs_them_and_predicts_the_rest(
    model_of_ours, columns
):
    given, newcomers, is_female = model_of_ours
    rows = given["interactions"]
    given = given | {"model": "Rebalance", "interactions": rows[columns], "fair_weight": 20}
    given |= {"metrics": ["RMSE" if "rating" in columns else "NDCG"], "hidden_attribute_ratio": 0}
    del given["max_accuracy_loss"]
    recbole_fair.debias(**given, use_known_groups=True, output_dir="out")

    def served(vectors, users):
        return values(
            recbole_fair.apply("out/export", vectors, given["item_vectors"], users=users)["users"]
        )

    exported = np.stack(pd.read_parquet("out/export/users.parquet")["vector"])
    np.testing.assert_allclose(served(given["user_vectors"], given["users"]), exported, atol=1e-4)
    people = newcomers[["user_id"]].assign(gender=np.where(is_female, "WOMAN", "man"))
    known, partly = served(newcomers, people), served(newcomers, people[:50])
    np.testing.assert_array_equal(known[:50], partly[:50])
    assert not np.allclose(known[50:], partly[50:])
    with pytest.raises(InputError, match="--users"):
        recbole_fair.apply("out/export", newcomers)
    with pytest.raises(InputError, match="Spell the groups"):
        served(newcomers, people.assign(gender=np.where(is_female, "f", "m")))
