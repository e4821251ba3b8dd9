import io

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.data import data_preparation
from recbole.trainer import Trainer
from support import BASE_MODELS, config, figures, trained

import recbole_fair
from recbole_fair import InputError, metrics
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.nn import lists
from recbole_fair.scoring.of_model import candidates_of
from recbole_fair.scoring.snapshot import Snapshot

RECBOLES = ["NDCG", "Recall", "MRR", "Hit", "MAP", "Precision", "GAUC", "ItemCoverage"]
RECBOLES += ["AveragePopularity", "GiniIndex", "ShannonEntropy", "TailPercentage"]


def test_full_ranking_in_chunks_equals_recboles_own_trainer(monkeypatch):
    configuration = config("PMF", task="ranking", metrics=RECBOLES, topk=[3, 10], epochs=4)
    experiment = trained(configuration)
    configuration.final_config_dict["metric_decimal_place"] = 12
    train, _, test = data_preparation(configuration, FairDataset(configuration))
    theirs = Trainer(configuration, experiment.model)
    theirs.eval_collector.data_collect(train)
    expected = theirs.evaluate(test, load_best_model=False)

    sizes, every_item = [], Snapshot.every_item
    monkeypatch.setattr(lists, "SCORES_PER_CHUNK", 300)
    monkeypatch.setattr(
        Snapshot, "every_item", lambda s, u: sizes.append(len(u)) or every_item(s, u)
    )
    ours = experiment.trainer.evaluate(experiment.test_split)
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert max(sizes) == 7


@pytest.mark.parametrize("mode", ["uni5", "pop5"])
def test_sampled_candidates_are_unseen_and_the_same_for_every_model(mode):
    tables = []
    for model in ("PMF", "DeepModel"):
        experiment = trained(config(model, task="ranking", epochs=1, eval_args={"mode": mode}))
        scores = Snapshot(experiment.model)
        (candidates,) = candidates_of(
            experiment.test_split, torch.arange(1, 121), scores.every_item, scores.raw
        )
        tables.append(candidates.items)
    assert torch.equal(*tables)
    rows = [split.rows() for split in experiment.test_split.splits.values()]
    for user in (1, 50):
        train, valid, test = (set(r.items[r.users == user].tolist()) for r in rows)
        offered = set(tables[0][user - 1].tolist()) - {0}
        assert test < offered
        assert len(offered) <= 6 * len(test)
        assert not offered & (train | valid)


def test_sampling_every_item_gives_the_full_ranking():
    options = {"task": "ranking", "epochs": 2, "metrics": ["NDCG", "GAUC"]}
    sampled = figures("PMF", eval_args={"mode": {"valid": "full", "test": "uni900"}}, **options)
    assert sampled == pytest.approx(figures("PMF", **options))


@pytest.mark.parametrize("base_model", BASE_MODELS)
@pytest.mark.parametrize("model", ["plain", "MACE"])
def test_every_base_model_learns_ratings_and_rankings(biased, model, base_model):
    options = {"model": base_model if model == "plain" else model, "base_model": base_model}
    options |= biased | {"epochs": 4, "eval_step": 4}
    if model == "MACE":
        options |= {"fair_weight": 1, "fair_epochs": 1}
    # The ratings' own s.d. is 1.25, and a random order has an NDCG of 0.14.
    assert figures(task="rating", metrics=["RMSE"], **options)["rmse"] < 1.0
    assert figures(task="ranking", metrics=["NDCG"], **options)["ndcg@10"] > 0.22


@pytest.fixture(scope="module")
def ranked_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "pmf"
    recbole_fair.run("PMF", "tiny", task="rating", output_dir=directory, show_progress=False)
    return directory


def test_recommend_gives_the_best_unseen_items_by_the_exported_vectors(ranked_run, command, tables):
    status, output, _ = command("recommend", ranked_run, "--user_ids=[007,120]", "--k=4")
    found = pd.read_csv(io.StringIO(output), dtype={"user_id": str})
    assert (status, list(found)) == (0, ["user_id", "rank", "item_id", "score"])
    run = recbole_fair.load(ranked_run)
    users, items, inter = run.user_vectors(), run.item_vectors(), tables[0]
    for user, rows in found.groupby("user_id"):
        seen = inter["item_id:token"][inter["user_id:token"] == user]
        assert rows["item_id"].tolist() == list(
            (items @ users.loc[user]).drop(seen).nlargest(4).index
        )
        assert rows["rank"].tolist() == [1, 2, 3, 4]
    np.testing.assert_allclose(
        run.predict(found["user_id"], found["item_id"]), found["score"], rtol=1e-5
    )


def test_recommend_serves_everyone_and_stops_when_items_run_out(ranked_run):
    table = recbole_fair.recommend(ranked_run, k=500)
    assert table.groupby("user_id").size().tolist() == [40 - 15] * 120
    with pytest.raises(InputError, match="user '7' is not in the data"):
        recbole_fair.recommend(ranked_run, user_ids=[7])
    with pytest.raises(InputError, match="user '7' is not in the data"):
        recbole_fair.recommend(ranked_run, user_ids=np.int64(7))
    assert len(pd.read_parquet(recbole_fair.recommend(ranked_run, output_path="a.parquet"))) == 1200


def test_a_runs_item_gaps_equal_those_of_its_exports(ranked_run):
    rows = pd.read_parquet(ranked_run / "predictions.parquet")
    rows = rows.merge(pd.read_parquet(ranked_run / "users.parquet"))
    expected = metrics.yao_huang(rows["score"], rows["target"], rows["item_id"], rows["gender"])
    expected["statistical_parity"] = metrics.statistical_parity(
        rows["score"], rows["item_id"], rows["gender"]
    )
    test = recbole_fair.load(ranked_run).result["test"]
    assert {name: test[f"{name}/gender"] for name in expected} == pytest.approx(expected)
    assert all(f"{name}_floor/gender" in test for name in [*expected, "probe", "list_probe"])


def test_popular_negatives_follow_all_rows_even_if_items_may_repeat():
    given = {"task": "ranking", "repeatable": True, "eval_args": {"mode": "pop1"}}
    test = FairDataset(config("PMF", **given)).build()[2]
    # Everyone's one answer is item 1, so the test rows alone would make all others equally rare.
    test.inter_feat["item_id"][:] = 1
    counts = torch.cat([split.rows().items for split in test.splits.values()]).bincount()
    (drawn,) = candidates_of(test, torch.arange(1, 121), None, lambda rows: rows.items.float())
    negatives, others = drawn.items[drawn.items > 1], counts[2:].double()
    by_popularity, uniform = others @ others / others.sum(), others.mean()
    assert counts[negatives].double().mean() > (by_popularity + uniform) / 2
