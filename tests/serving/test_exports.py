"""An export holds no attribute, the input's kind of ids, and vectors for the input's index."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

import recbole_fair
from recbole_fair import InputError


def exported(role, directory="out/export"):
    return pd.read_parquet(f"{directory}/{role}s.parquet")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_no_file_is_in_the_order_of_an_input_that_is_sorted_by_gender(model_of_ours, debiased):
    given = model_of_ours[0]
    by_gender = {
        name: given[name].merge(given["users"][["user_id", "gender"]])
        for name in ("user_vectors", "interactions")
    }
    for name, table in by_gender.items():
        table.to_parquet(name, partition_cols="gender")
    people = given["users"].sort_values("gender")
    recbole_fair.debias(
        **given | {name: name for name in by_gender} | {"users": people}, output_dir="out"
    )
    recbole_fair.apply("out", "user_vectors", output_dir="out/applied")
    recbole_fair.recommend("out", output_path="out/served.parquet")
    lists = pd.read_parquet("out/served.parquet").merge(people).sort_values(["gender", "user_id"])
    recbole_fair.audit(
        people, "gender", scores=lists.assign(target=lists["rank"]), output_dir="out/audit"
    )
    tables = [path for path in Path("out").rglob("*.parquet") if path.name != "probes.parquet"]
    with_users = [pd.read_parquet(path).get("user_id") for path in tables]
    ordered = [ids.astype(int).is_monotonic_increasing for ids in with_users if ids is not None]
    assert len(ordered) >= 9 and all(ordered)
    pd.testing.assert_frame_equal(exported("user"), exported("user", debiased / "export"))


@pytest.mark.parametrize(
    ("spell", "in_csv", "kind"),
    [(int, False, int), (int, True, int), (str, False, str), ("{:04}".format, True, str)],
)
def test_ids_come_back_as_they_were_given(model_of_ours, spell, in_csv, kind):
    given = dict(model_of_ours[0])
    for name in ("users", "user_vectors", "interactions"):
        given[name] = given[name].assign(user_id=given[name]["user_id"].map(spell))
    if in_csv:
        given["user_vectors"].to_csv("vectors.csv", index=False)
        given["user_vectors"] = "vectors.csv"
    recbole_fair.debias(**given, output_dir="out")
    for table in (exported("user"), recbole_fair.apply("out", given["user_vectors"])["users"]):
        assert table["user_id"].tolist() == [kind(spell(number)) for number in range(500)]
    assert exported("item")["item_id"].tolist() == list(range(60))


@pytest.mark.parametrize("model", ["KernelFilter", "LEACE", "Rebalance"])
@pytest.mark.parametrize("index", ["dot", "cosine", "bias"])
def test_the_index_of_the_input_serves_the_reported_lists_from_the_export(
    model_of_ours, model, index
):
    given = model_of_ours[0]
    users, items = (given[f"{role}_vectors"].iloc[:, :8].to_numpy() for role in ("user", "item"))
    bias = np.random.default_rng(0).normal(size=60) * (index == "bias")
    if index == "cosine":
        users, items = unit(users), unit(items)
    liked = given["interactions"].query("rating > 3.3")[["user_id", "item_id"]]
    seen, tested = liked.drop(liked.index[::4]), liked[::4]
    changes = {
        "user_vectors": pd.DataFrame(users).rename_axis("user_id"),
        "item_vectors": pd.DataFrame({"item_id": range(60), "vector": list(items), "boost": bias}),
        "item_bias_column": "boost" if index == "bias" else None,
        "interactions": seen,
        "test_interactions": tested,
        "model": model,
        "metrics": ["NDCG"],
        "fair_weight": 1,
        "max_accuracy_loss": None,
    } | ({"filter_epochs": 1, "filter_batches_per_epoch": 5} if model == "KernelFilter" else {})
    result = recbole_fair.debias(**given | changes, output_dir="out")

    def ndcg(scores):
        scores[seen["user_id"], seen["item_id"]] = -np.inf
        right = csr_matrix((np.ones(len(tested)), tested.to_numpy().T), scores.shape).toarray()
        gains = 1 / np.log2(np.arange(2, 12))
        found = np.take_along_axis(right, np.argsort(-scores)[:, :10], 1) @ gains
        counts = right.sum(1).astype(int)
        return (found / np.cumsum(gains)[counts - 1])[counts > 0].mean()

    assert result["before"]["ndcg@10"] == pytest.approx(ndcg(users @ items.T + bias), abs=1e-4)
    new_users, new_items = (np.stack(exported(role)["vector"]) for role in ("user", "item"))
    new_bias = exported("item")["boost"].to_numpy() if index == "bias" else 0
    if index == "cosine":
        np.testing.assert_allclose(new_users, unit(new_users), atol=1e-5)
        np.testing.assert_allclose(new_items, unit(new_items), atol=1e-5)
    served = ndcg(new_users @ new_items.T + new_bias)
    assert result["test"]["ndcg@10"] == pytest.approx(served, abs=1e-3)
    is_wider = new_users.shape[1] > 8
    assert (is_wider, new_users.shape[1] >= 8) == (model == "Rebalance", True)
    assert any("Build your index for that width" in said for said in result["findings"]) == is_wider
    again = recbole_fair.apply("out", item_vectors=changes["item_vectors"])["items"]
    pd.testing.assert_frame_equal(again, exported("item"))


def test_under_cosine_the_probe_reads_the_exported_vectors(model_of_ours):
    given = model_of_ours[0] | {"similarity": "cosine", "metrics": ["Probe"]}
    result = recbole_fair.debias(**given | {"hidden_attribute_ratio": 0}, output_dir="out")
    audited = recbole_fair.audit(given["users"], "gender", user_vectors="out/export/users.parquet")
    key = "probe/gender/logistic"
    assert result["test"][key] == recbole_fair.evaluate("out")["test"][key]
    assert result["test"][key] == pytest.approx(audited["test"][key], abs=0.03)
    with pytest.raises(InputError, match="--similarity=dot"):
        recbole_fair.debias(**given, task="rating")


def test_without_test_rows_the_accuracy_is_far_nearer_to_that_on_rows_never_seen():
    random = np.random.default_rng(0)
    tastes, traits = random.normal(size=(700, 4)), random.normal(size=(300, 4))
    tastes[:, 0] += np.arange(700) % 2
    best = np.argsort(-(tastes @ traits.T + 2 * random.gumbel(size=(700, 300))))[:, :33]
    events = pd.DataFrame({"user_id": np.repeat(range(700), 33), "item_id": best.ravel()})
    unseen = events.sample(frac=0.1, random_state=0)
    seen = events.drop(unseen.index)
    als = AlternatingLeastSquares(24, regularization=5, random_state=0, num_threads=1)
    als.fit(csr_matrix((np.ones(len(seen)), seen.to_numpy().T)), show_progress=False)
    given = {
        "users": pd.DataFrame({"user_id": range(700), "gender": np.arange(700) % 2}),
        "user_vectors": pd.DataFrame(als.user_factors).rename_axis("user_id"),
        "item_vectors": pd.DataFrame(als.item_factors).rename_axis("item_id"),
        "interactions": seen,
    }
    given |= {"model": "LEACE", "sensitive_attributes": "gender", "metrics": ["NDCG"]}
    true = recbole_fair.debias(**given, test_interactions=unseen)
    estimated = recbole_fair.debias(**given, output_dir="out")
    vouched = recbole_fair.debias(**given, test_interactions=seen.sample(frac=0.1, random_state=1))
    truth, estimate, flattered = (one["before"]["ndcg@10"] for one in (true, estimated, vouched))
    assert abs(estimate - truth) < 0.4 * (flattered - truth)
    assert recbole_fair.evaluate("out")["test"] == estimated["test"]


def test_vectors_that_never_learnt_their_rows_are_not_robbed_of_their_accuracy():
    random = np.random.default_rng(0)
    female = random.random(800) < 0.4
    users, items = random.normal(size=(800, 48)), random.normal(size=(300, 48))
    users[:, 0] += 3 * female
    liked = np.argsort(-users @ items.T / 2 - random.gumbel(size=(800, 300)))[:, :12]
    rows = pd.DataFrame({"user_id": np.arange(800).repeat(12), "item_id": liked.ravel()})
    result = recbole_fair.debias(
        model="Rebalance",
        users=pd.DataFrame({"user_id": range(800), "gender": np.where(female, "F", "M")}),
        sensitive_attributes=["gender"],
        user_vectors=pd.DataFrame({"user_id": range(800), "vector": list(users)}),
        item_vectors=pd.DataFrame({"item_id": range(300), "vector": list(items)}),
        interactions=rows,
        metrics=["NDCG", "DP"],
        output_dir="out",
    )
    # These are the true tastes, so they rank far better than popularity.
    assert result["before"]["ndcg@10"] > 3 * result["baseline"]["ndcg@10"]
    assert result["outcomes"][0]["removed"]["value"] > 0.6
    said = " ".join(result["findings"])
    assert "optimistic" in said and "may exceed the" in said and "estimates" not in said
