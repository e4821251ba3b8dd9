import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import assert_browser_draws
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from sklearn.metrics import ndcg_score

import recbole_fair
from recbole_fair import InputError, metrics
from recbole_fair.io.table import Table
from recbole_fair.io.vectors import read_vectors

LOOKS_AT_FIGURES = True


@pytest.fixture
def users():
    return pd.DataFrame({"User ID": [f"{n:03}" for n in range(60)], "Gender": ["F", "M", "M"] * 20})


@pytest.mark.parametrize("task", ["click", "rating", "ranking"])
def test_an_audit_of_a_runs_exports_gives_the_runs_metrics(task):
    options = {"epochs": 3, "embedding_size": 8, "hidden_attribute_ratio": 0.25, "shift_draws": 3}
    run = recbole_fair.run("PMF", "tiny", task=task, output_dir="run", **options)
    train = recbole_fair.load("run").experiment.train_split
    rows = train.rows()
    history = {"user_id": train.user_tokens[rows.users], "item_id": train.item_tokens[rows.items]}
    history |= {"rating": train.feedback()} | ({"label": rows.labels} if task == "click" else {})
    files = {path: path.read_bytes() for path in Path("run").iterdir()}
    audit = recbole_fair.audit(
        "run/users.parquet",
        ["gender"],
        scores="run/predictions.parquet",
        recommendations="run/lists.parquet",
        user_vectors="run/users.parquet",
        item_vectors="run/items.parquet",
        interactions=pd.DataFrame(history),
        shift_mode="relabel",
        shift_draws=3,
    )
    assert len(run["test"]) > 80
    assert {key: audit["test"][key] for key in run["test"]} == pytest.approx(run["test"], abs=1e-6)
    if task != "ranking":
        shared = {key: audit["baseline"][key] for key in run["baseline"]}
        assert shared == pytest.approx(run["baseline"], abs=1e-6)
    assert files == {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def shop():
    """Women get dramas, and their vectors predict their next items less well."""
    rng, n_users, n_items = np.random.default_rng(0), 600, 80
    female, drama = np.arange(n_users) % 3 == 0, np.arange(n_items) < 20
    tastes, traits = rng.normal(size=(n_users, 5)), rng.normal(size=(n_items, 5))
    tastes[:, 0], traits[:, 0] = 2.0 * female - 0.5 + rng.normal(0, 0.5, n_users), 2.0 * drama
    noise = rng.normal(size=(n_users, n_items)) * np.where(female, 5, 1)[:, None]
    liked = rng.permuted(np.argsort(-tastes @ traits.T - noise)[:, :12], axis=1)
    kept = np.arange(9) < rng.integers(2, 10, (n_users, 1))

    def pairs(users, items):
        return pd.DataFrame({"user_id": users, "item_id": [f"i{item}" for item in items]})

    item_ids = pd.Index([f"i{item}" for item in range(n_items)], name="item_id")
    return {
        "users": pd.DataFrame({"user_id": range(n_users), "gender": np.where(female, "F", "M")}),
        "sensitive_attributes": ["gender"],
        "items": pd.DataFrame({"item_id": item_ids, "genre": np.where(drama, "Drama", "Other")}),
        "item_attributes": ["genre"],
        "user_vectors": pd.DataFrame(tastes).rename_axis("user_id"),
        "item_vectors": pd.DataFrame(traits, item_ids),
        "interactions": pairs(kept.nonzero()[0], liked[:, :9][kept]),
        "test_interactions": pairs(np.arange(n_users).repeat(3), liked[:, 9:].ravel()),
    }


@pytest.fixture(scope="module")
def audited(shop, tmp_path_factory):
    return recbole_fair.audit(**shop, output_dir=tmp_path_factory.mktemp("audit") / "out")


def test_lists_are_built_from_vectors_and_every_ranking_metric_is_given_per_group(shop, audited):
    scores = shop["user_vectors"].to_numpy() @ shop["item_vectors"].to_numpy().T
    seen, right = (shop[name] for name in ("interactions", "test_interactions"))
    scores[seen["user_id"], seen["item_id"].str[1:].astype(int)] = -1e9
    truth = np.zeros_like(scores)
    truth[right["user_id"], right["item_id"].str[1:].astype(int)] = 1
    women, lists = (shop["users"]["gender"] == "F").to_numpy(), np.argsort(-scores)[:, :10]
    hits, test = np.take_along_axis(truth, lists, 1)[women], audited["test"]
    expected = {
        "ndcg@10/gender/F": ndcg_score(truth[women], scores[women], k=10),
        "recall@10/gender/F": hits.sum() / 3 / len(hits),
        "hit@10/gender/F": hits.any(1).mean(),
        "mrr@10/gender/F": (hits / np.arange(1, 11)).max(1).mean(),
        "exposure@10/genre/Drama": (lists < 20).mean(),
    }
    assert {key: test[key] for key in expected} == pytest.approx(expected)
    assert 0 < audited["baseline"]["ndcg@10"] < test["ndcg@10"]
    per_user = pd.read_parquet(f"{audited['output_dir']}/per_user.parquet")
    assert per_user["ndcg@10"][women].mean() == pytest.approx(expected["ndcg@10/gender/F"])
    assert per_user["activity"].tolist() == seen.groupby("user_id").size().tolist()
    assert "gender" not in per_user


def test_the_verdicts_say_who_is_served_worse_what_differs_and_what_leaks(audited):
    said = {v["figure"]: v["text"] for v in audited["verdicts"] if v["status"] == "found"}
    accuracy, test = said["ndcg@10_gap/gender"], audited["test"]
    assert accuracy.startswith("Lists are less accurate for gender 'F' than for gender 'M'")
    for key in ("ndcg@10_gap/gender", "ndcg@10_gap_adjusted/gender"):
        assert f"{test[key]:.3f}" in accuracy
    assert "genre 'Drama'" in said["dp@10/gender"].partition("'M' gets")[0]
    items = [one for one in audited["favoured"]["gender"] if one["kind"] is None]
    assert {(one["group"], int(one["name"][1:]) < 20) for one in items} == {
        ("F", True),
        ("M", False),
    }
    assert "can be read from a user's vector" in said["probe/gender"]
    assert_browser_draws(audited["output_dir"], n_figures=2)


def test_a_weekly_check_compares_with_the_previous_audit(shop, audited, command):
    worse = shop["user_vectors"] + np.random.default_rng(1).normal(size=(600, 5))
    for name, table in (shop | {"user_vectors": worse}).items():
        if isinstance(table, pd.DataFrame):
            table.to_csv(f"{name}.csv", index=name.endswith("vectors"))
    names = "users", "user_vectors", "item_vectors", "interactions", "test_interactions"
    status, output, errors = command(
        "audit",
        *(f"--{name}={name}.csv" for name in names),
        "--sensitive_attributes=[gender,activity]",
        f"--previous={audited['output_dir']}",
        "--fail_if=ndcg@10<0.98*previous, ndcg@10<0.1*previous",
        "--probe_users=100",
        "--output_dir=out",
    )
    assert (status, errors.count("fail_if:")) == (3, 1)
    assert output.splitlines()[2].startswith("FOUND")
    assert f"worse, from {audited['test']['ndcg@10']:.3f}" in output
    assert len(json.loads(Path("out/result.json").read_text())["groups"]["activity"]["sizes"]) == 4


def scored(n_users=200, gap=0.0):
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user_id": range(n_users), "race/ethnicity": ["F", "M"] * (n_users // 2)})
    rows = pd.DataFrame({"user_id": np.arange(n_users).repeat(5)})
    rows["score"] = rng.uniform(0.1, 0.8, len(rows)) + gap * (rows["user_id"] % 2)
    rows["target"] = (rng.random(len(rows)) < rows["score"]).astype(int)
    return users, rows


def test_rates_at_a_threshold_equal_fairlearns():
    users, rows = scored(gap=0.15)
    test = recbole_fair.audit(users, "race/ethnicity", scores=rows, score_threshold=0.5)["test"]
    given = {"y_true": rows["target"], "y_pred": rows["score"] >= 0.5}
    given["sensitive_features"] = np.where(rows["user_id"] % 2, "M", "F")
    rates = {
        "selection_rate": selection_rate,
        "tpr": true_positive_rate,
        "fpr": false_positive_rate,
    }
    frame = MetricFrame(metrics=rates, **given)
    for (group, name), value in frame.by_group.stack().items():
        assert test[f"{name}/race/ethnicity/{group}"] == pytest.approx(value)
    assert test["selection_ratio/race/ethnicity"] == pytest.approx(frame.ratio()["selection_rate"])


def test_a_true_gap_stays_under_every_shift():
    users, rows = scored(n_users=1000, gap=0.1)
    test = recbole_fair.audit(users, "race/ethnicity", scores=rows)["test"]
    shifted = [value for key, value in test.items() if key.startswith("shifted_dp/")]
    assert shifted == pytest.approx([test["delta_dp/race/ethnicity"]] * 3, abs=0.01)


def test_constant_and_useless_scores_are_said_to_be_so_before_anything_else():
    users, rows = scored()
    constant = recbole_fair.audit(users, "race/ethnicity", scores=rows.assign(score=0.3))
    assert constant["test"]["cgf_dp_std/race/ethnicity"] is None
    (verdict,) = constant["verdicts"]
    assert (verdict["status"], "scores are constant" in verdict["text"]) == ("found", True)
    noise = rows.assign(score=np.random.default_rng(1).random(len(rows)))
    for table, is_useless in ((noise, True), (rows, False)):
        first = recbole_fair.audit(users, "race/ethnicity", scores=table)["verdicts"][0]
        assert ("no better than guessing" in first["text"]) == is_useless


def test_sizes_count_the_measured_users_and_three_are_too_few():
    users, rows = scored(gap=0.2)
    rows = rows[(rows["user_id"] % 2 == 1) | (rows["user_id"] < 6)]
    result = recbole_fair.audit(users, "race/ethnicity", scores=rows)
    assert result["groups"]["race/ethnicity"]["sizes"] == {"F": 3, "M": 100}
    assert {verdict["status"] for verdict in result["verdicts"]} == {"too_few_users"}


def test_a_group_with_no_hits_is_the_worst_case():
    users = pd.DataFrame({"user_id": range(90), "group": list("abc") * 30})
    lists = pd.DataFrame({"user_id": np.arange(90).repeat(2), "rank": [1, 2] * 90})
    lists["item_id"] = np.where(lists["rank"] == 1, "x", "y" + (lists["user_id"] % 7).astype(str))
    answers = users[["user_id"]].assign(item_id=np.where(users["group"] == "c", "z", "x"))
    test = recbole_fair.audit(users, "group", recommendations=lists, test_interactions=answers)[
        "test"
    ]
    assert test["eo@2/group"] == pytest.approx(np.log(2) ** 0.5)
    assert test["eo@2_floor/group"] < 0.01


def test_lists_are_ranked_cut_and_judged(users):
    rng = np.random.default_rng(0)
    lists = np.array([rng.permutation(8)[:3] + 2 * (n % 3 == 0) for n in range(60)])
    table = pd.DataFrame(
        {"user_id": users["User ID"].repeat(3), "rank": [1, 2, 3] * 60, "item_id": lists.ravel()}
    )
    answers = table[table["item_id"] % 2 == 0].drop(columns="rank")
    shuffled = table.sample(frac=1, random_state=0)
    test = recbole_fair.audit(
        users, "gender", recommendations=shuffled, test_interactions=answers, topk=2, n_items=20
    )["test"]
    top = lists[:, :2]
    assert test["dp@2/gender"] == pytest.approx(metrics.dp_at_k(top, users["Gender"]))
    assert test["eo@2/gender"] == pytest.approx(metrics.eo_at_k(top, top % 2 == 0, users["Gender"]))
    assert test["precision@2"] == pytest.approx((top % 2 == 0)[(lists % 2 == 0).any(1)].mean())
    assert test["coverage@2"] == 0.5


def test_the_neighbourhood_probe_reads_what_users_rated(users):
    events = pd.DataFrame({"user_id": users["User ID"], "item_id": users["Gender"]})
    items = pd.DataFrame({"item_id": ["F", "M"], "a": [1, 0], "b": [0, 1]})
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), users["User ID"])
    alone = recbole_fair.audit(users, "gender", item_vectors=items, interactions=events)["test"]
    assert alone["neighbourhood_probe/gender"] == 1
    test = recbole_fair.audit(
        users, "gender", user_vectors=noise, item_vectors=items, interactions=events
    )["test"]
    assert test["neighbourhood_probe/gender"] == 1 > 0.8 > test["probe/gender"]


def test_unmatched_ids_are_counted_and_no_overlap_is_an_error(users):
    scores = pd.DataFrame({"user_id": ["000", "001", "x"], "score": [3.0, 1.0, 9.0]})
    result = recbole_fair.audit(users, "gender", scores=scores)
    assert result["test"]["delta_dp/gender"] == 2
    assert any("1 of the 3 users" in note and "'x'" in note for note in result["notes"])
    assert any("`target` column" in sentence for sentence in result["not_measured"])
    with pytest.raises(InputError, match=r"'0', '1'.*'000', '001'"):
        recbole_fair.audit(users, "gender", scores=scores.assign(user_id=range(3)))
    with pytest.raises(InputError, match="was not measured"):
        recbole_fair.audit(users, "gender", scores=scores, fail_if="probe/gender>0.6")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('002,"[1, 2, 3]"', "data row 3: the vector has 3 values, where most have 2"),
        ("002,[1 nan]", "data row 3: the vector of '002' has an empty, NaN"),
        ("002,[inf 1]", "data row 3: .* infinite"),
        ("002,[one 1]", "data row 3"),
        ("002,", "data row 3"),
        ("000,[1 2]", "data row 3: user_id '000' is repeated"),
    ],
)
def test_bad_vectors_are_refused_with_their_row(users, row, message):
    Path("v.csv").write_text(f'user_id,vector\n000,"[1, 2]"\n001,[ 0.5  1e-3 ]\n{row}\n')
    with pytest.raises(InputError, match=message):
        recbole_fair.audit(users, "gender", user_vectors="v.csv")
    assert not list(Path().glob("runs/*"))


def test_numbered_dimensions_are_read_in_their_own_order():
    table = Table(pd.DataFrame({"d10": [3], "id": ["a"], "d2": [2], "d1": [1]}), "vectors")
    assert read_vectors(table, "user").values.tolist() == [[1, 2, 3]]


def test_a_group_with_no_hit_is_the_worst_case_of_eo():
    lists, groups = np.tile([1, 2], (6, 1)), ["F", "F", "M", "M", "X", "X"]
    hits = np.repeat([True, True, False], 4).reshape(6, 2)
    assert metrics.eo_at_k(lists, hits, groups) == pytest.approx(np.sqrt(np.log(2)))
    assert metrics.eo_at_k(lists[:4], hits[:4], groups[:4]) == 0


def test_a_gate_reads_the_group_that_it_names_however_some_rows_spell_it():
    users, rows = scored()
    users.loc[:39:2, "race/ethnicity"] = "f"
    is_reversed = (rows["user_id"] % 2 == 0) & (rows["user_id"] >= 40)
    rows["score"] = np.where(is_reversed, 1 - rows["target"], rows["target"]) * 0.5 + 0.25
    gate = "auc/race/ethnicity/F<0.6"
    result = recbole_fair.audit(users, "race/ethnicity", scores=rows, fail_if=gate)
    assert result["tripped"] and "'F' (80), 'f' (20)" in " ".join(result["notes"])
