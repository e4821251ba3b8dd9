"""A stored re-ranker keeps its targets when the traffic changes, and its lists when it does not."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from planted_ranker import (
    CANDIDATES,
    GENDER,
    ITEM_FACTORS,
    ITEMS,
    NO_LIMITS,
    TAIL,
    apply_export,
    compute_removed_share,
    compute_tail_share,
    generate_requests,
    split_requests,
)
from support import STORED

import recbole_fair
from recbole_fair import InputError, Reranker
from recbole_fair.io import batches, streaming
from recbole_fair.serving import apply_lists
from recbole_fair.serving.onnx_map import onnxruntime
from recbole_fair.serving.reranker_export import RerankerExport
from recbole_fair.serving.session import ServingSession

DRIFTED, DRIFTED_USERS = generate_requests(1001, 3000, tail_penalty=1.2)


@pytest.fixture(scope="module")
def export(approved):
    return approved[0] / "export"


def rename_items(table):
    """Return `table` with new ids for a third of the items."""
    return table.assign(item_id=table["item_id"] + 1000 * (table["item_id"] % 3 == 0))


@pytest.mark.parametrize("seed", [1000, 1002, 1003])
def test_traffic_like_the_fit_keeps_its_lists(export, seed):
    candidates, _ = generate_requests(seed, 4000)
    lists, statistics = apply_export(export, candidates)
    assert np.array_equal(lists, apply_export(export, candidates, adaptive=False)[0])
    assert (statistics["is_adapting"], statistics["warnings"]) == (False, [])
    assert statistics["request_count"] == 4000
    assert statistics["exposure"]["tier"]["tail"] == {
        "share": pytest.approx(compute_tail_share(lists)),
        "target": 0.2,
        "maximum": 1,
    }


@pytest.mark.parametrize("transform", [lambda s: s / 10, lambda s: 1 / (1 + np.exp(-s / 2))])
def test_the_scale_of_the_scores_changes_no_list(export, transform):
    rescaled = CANDIDATES.assign(score=transform(CANDIDATES["score"]))
    assert np.array_equal(apply_export(export, rescaled)[0], apply_export(export, CANDIDATES)[0])


@pytest.mark.parametrize("tail_penalty", [1.6, 3.2])
def test_a_share_that_leaves_its_target_is_brought_back(export, tail_penalty):
    candidates, _ = generate_requests(1001, 3000, tail_penalty)
    fixed, fixed_statistics = apply_export(export, candidates, adaptive=False)
    adapted, statistics = apply_export(export, candidates)
    assert abs(compute_tail_share(fixed) - 0.2) > 0.05
    assert compute_tail_share(adapted[1000:]) == pytest.approx(0.2, abs=0.025)
    assert compute_tail_share(adapted) == pytest.approx(0.2, abs=0.015)
    assert statistics["is_adapting"] and not statistics["warnings"]
    is_short = compute_tail_share(fixed) < 0.2
    assert ("adaptive=false" in " ".join(fixed_statistics["warnings"])) == is_short


def test_lists_stay_alike_after_the_items_have_changed(export):
    factors = ITEM_FACTORS + np.random.default_rng(1).normal(size=ITEM_FACTORS.shape) / 2
    candidates, users = generate_requests(1001, 3000, item_factors=factors)
    fixed, adapted = (apply_export(export, candidates, adaptive=flag)[0] for flag in (False, True))
    assert compute_removed_share(fixed, candidates, users) < 0.65
    assert compute_removed_share(adapted, candidates, users) > 0.78


def test_adaptation_relaxes_once_the_disparity_is_under_its_target(export):
    items, scores = (DRIFTED[name].to_numpy().reshape(3000, -1) for name in ("item_id", "score"))
    stored, removed_shares, mean_ranks = RerankerExport.read(export), [], []
    indices = stored.item_map.encode_values(items.ravel().tolist()).reshape(items.shape)
    # With None, as in an export that has no target, the weight stays at its maximum.
    for target_ratio in (0.07, 0.03, None):
        stored.manifest.disparity_goal.target_ratio = target_ratio
        session, columns = ServingSession(stored, adaptive=True), np.zeros((0, 10), int)
        while len(columns) < len(items):
            rows = slice(len(columns), len(columns) + session.capacity)
            columns = np.vstack([columns, session.serve(indices[rows], scores[rows], None, 10)[0]])
        lists = np.take_along_axis(items, columns, axis=1)
        removed_shares.append(compute_removed_share(lists, DRIFTED, DRIFTED_USERS))
        mean_ranks.append(columns.mean())
    assert 0.65 < removed_shares[0] < removed_shares[1] < removed_shares[2]
    assert mean_ranks[0] < mean_ranks[1] < mean_ranks[2]


def test_new_items_get_multipliers_which_a_saved_export_keeps(export):
    (first, users), (second, _) = (generate_requests(seed, 3000) for seed in (1001, 1002))
    first, second, items = rename_items(first), rename_items(second), rename_items(ITEMS)
    reranker = Reranker(export, items)
    lists = np.array([reranker.rerank(*request) for request in split_requests(first)])
    fixed = apply_export(export, first, items=items, adaptive=False)[0]
    assert compute_removed_share(fixed, first, users) < 0.2
    assert compute_removed_share(lists, first, users) > 0.65
    statistics = reranker.get_statistics()
    assert statistics["unknown_item_ratio"] == pytest.approx((first["item_id"] >= 1000).mean())
    (warning,) = statistics["warnings"]
    assert "no longer knows the items" in warning

    reranker.save("saved")
    saved = Reranker("saved", adaptive=False)
    for request in split_requests(second)[:20]:
        assert saved.rerank(*request) == pickle.loads(pickle.dumps(reranker)).rerank(*request)
    with pytest.raises(InputError, match="already holds files"):
        reranker.save("saved")


def test_items_that_no_table_describes_are_equalised_too():
    recbole_fair.rerank(CANDIDATES, **GENDER, **NO_LIMITS, output_dir="gender")
    candidates, users = generate_requests(1001, 3000)
    candidates, reranker = rename_items(candidates), Reranker("gender")
    lists = np.array([reranker.rerank(*request) for request in split_requests(candidates)])
    assert compute_removed_share(lists, candidates, users) > 0.78
    assert (lists == apply_export("gender", candidates)[0]).all(axis=1).mean() > 0.99
    reranker.save("saved")
    saved_lists = apply_export("saved", candidates, adaptive=False)[0]
    session = onnxruntime.InferenceSession("saved/reranker.onnx")
    ids, scores = map(np.array, split_requests(candidates)[0])
    indices = pd.Index(pd.read_parquet("saved/prices.parquet")["item_id"]).get_indexer(ids) + 1
    (adjusted,) = session.run(None, {"item_indices": indices, "scores": scores})
    assert np.array_equal(ids[np.argsort(-adjusted)[:10]], saved_lists[0])
    assert compute_removed_share(saved_lists, candidates, users) > 0.7


def test_a_target_that_the_candidates_cannot_meet_is_reported(export):
    candidates, _ = generate_requests(1001, 2000, tail_penalty=4, width=30)
    lists, statistics = apply_export(export, candidates)
    assert compute_tail_share(lists) < 0.15
    (warning,) = statistics["warnings"]
    assert "tier 'tail'" in warning and "cannot be met" in warning


def test_adaptation_keeps_to_what_the_accuracy_budget_allowed():
    options = TAIL | {"min_exposure": {"tier": {"tail": 0.6}}, "max_accuracy_loss": 0.1}
    result = recbole_fair.rerank(CANDIDATES, **options, output_dir="limited")
    approved = result["test"]["weighted_exposure@10/tier/tail"]
    assert 0.1 < approved < 0.5
    lists, statistics = apply_export("limited", generate_requests(1001, 3000, tail_penalty=3)[0])
    assert statistics["is_adapting"] and "stopped short" in statistics["warnings"][0]
    assert compute_tail_share(lists) == pytest.approx(approved, abs=0.025)


def test_adapted_lists_depend_on_neither_partitions_nor_row_order(export, monkeypatch):
    candidates = DRIFTED[: 60 * 1200]
    expected, statistics = apply_export(export, candidates)
    assert statistics["is_adapting"]
    reranker, served = Reranker(export), []
    for request in split_requests(candidates):
        served.append(reranker.rerank(*request))
        if len(served) % 100 == 7:
            assert reranker.get_statistics()["request_count"] == len(served)
    assert served == expected.tolist()
    monkeypatch.setattr(batches, "BATCH_ENTRY_COUNT", 20_000)
    monkeypatch.setattr(streaming, "PARTITION_ENTRY_COUNT", 20_000)
    monkeypatch.setattr(apply_lists, "_MAX_IN_MEMORY_ENTRIES", 100)
    assert np.array_equal(
        apply_export(export, candidates.sample(frac=1, random_state=0))[0], expected
    )


def test_threads_share_one_reranker(export):
    reranker, requests = Reranker(export), split_requests(rename_items(DRIFTED))
    with ThreadPoolExecutor(8) as executor:
        lists = list(executor.map(lambda request: reranker.rerank(*request), requests))
    assert all(
        len({*served} & {*ids}) == 10 for served, (ids, _) in zip(lists, requests, strict=True)
    )
    statistics, served = reranker.get_statistics(), np.array(lists)
    assert statistics["request_count"] == len(requests)
    # The new items are in no group.
    share = compute_tail_share(np.where(served < 1000, served, 0))
    assert statistics["exposure"]["tier"]["tail"]["share"] == pytest.approx(share)


def test_each_request_can_have_its_own_length(export):
    reranker, (ids, scores) = Reranker(export, adaptive=False), split_requests(CANDIDATES)[0]
    default = reranker.rerank(ids, scores)
    assert reranker.rerank(ids, scores, k=3) == default[:3]
    assert reranker.rerank(ids, scores, k=25)[:10] == default
    assert sorted(reranker.rerank(ids, scores, k=500)) == sorted(ids)
    assert reranker.get_statistics()["request_count"] == 4
    for k in (0, -1, 2.5, "10"):
        with pytest.raises(InputError, match="whole number"):
            reranker.rerank(ids, scores, k=k)


def test_an_old_export_never_adapts():
    export = STORED / "format_7/rerank"
    item_ids = pd.read_parquet(export / "export/prices.parquet")["item_id"].tolist()
    reranker = Reranker(export)
    lists = {tuple(reranker.rerank(item_ids, range(len(item_ids)))) for _ in range(300)}
    assert len(lists) == 1 and reranker.get_statistics()["request_count"] == 300
    with pytest.raises(InputError, match="does not adapt"):
        reranker.save("saved")
