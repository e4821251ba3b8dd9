"""The limits on accuracy hold for the lists that are served, not only for candidate sets."""

import numpy as np
import pandas as pd

import recbole_fair
from recbole_fair.methods import rebalance


def test_rebalance_keeps_its_limits_if_each_user_stays_in_one_segment(monkeypatch):
    """A user's candidates are their own segment, and multipliers promote other segments' items."""
    monkeypatch.setattr(rebalance, "_MIN_CANDIDATES", 30)
    monkeypatch.setattr(rebalance, "_CANDIDATES_PER_RANK", 3)
    rng = np.random.default_rng(1000)
    user_segments, item_segments = np.arange(1200) % 4, np.arange(200) // 50
    is_female = rng.random(1200) < np.array([0.1, 0.3, 0.7, 0.9])[user_segments]
    users = np.c_[np.eye(4)[user_segments], rng.normal(size=(1200, 3)), np.ones(1200)]
    items = np.c_[1.5 * np.eye(4)[item_segments], 0.3 * rng.normal(size=(200, 4))]
    utilities = 4 * users @ items.T + rng.gumbel(size=(1200, 200))
    utilities[user_segments[:, None] != item_segments] = -np.inf
    liked = rng.permuted(np.argsort(-utilities)[:, :12], axis=1)
    rows = pd.DataFrame({"user_id": np.arange(1200).repeat(12), "item_id": liked.ravel()})
    parts = rows.index % 12
    result = recbole_fair.debias(
        model="Rebalance",
        user_vectors=pd.DataFrame(users).rename_axis("user_id"),
        item_vectors=pd.DataFrame(items).rename_axis("item_id"),
        users=pd.DataFrame({"user_id": range(1200), "gender": np.where(is_female, "F", "M")}),
        interactions=rows[parts >= 4],
        valid_interactions=rows[parts < 2],
        test_interactions=rows[(parts >= 2) & (parts < 4)],
        sensitive_attributes=["gender"],
        metrics=["NDCG"],
        show_progress=False,
        output_dir="out",
    )
    for key in ("ndcg@10/gender/F", "ndcg@10/gender/M"):
        assert result["test"][key] > 0.77 * result["before"][key]
    (outcome,) = result["outcomes"]
    assert outcome["accuracy_loss"] <= outcome["removed"]["value"]


def test_rerank_verifies_its_budget_on_candidates_beyond_the_fitted_width():
    """4% of users have many irrelevant tail candidates, and only they have validation rows."""
    rng, lengths = np.random.default_rng(1000), np.where(np.arange(1000) < 40, 200, 20)
    user_ids = np.arange(1000).repeat(lengths)
    ranks = np.concatenate([np.arange(length) for length in lengths])
    is_tail = np.where(user_ids < 40, ranks >= 20, ranks >= 15)
    scores = -np.log1p(ranks.clip(max=20)) - 1e-4 * ranks + 0.01 * rng.random(len(ranks))
    candidates = pd.DataFrame({"user_id": user_ids, "item_id": ranks + 200 * is_tail})
    relevant = candidates[(user_ids < 40) & (ranks < 10)]
    result = recbole_fair.rerank(
        candidates.assign(score=scores),
        items=pd.DataFrame({"item_id": range(400), "tier": ["head"] * 200 + ["tail"] * 200}),
        item_attributes=["tier"],
        min_exposure={"tier": {"tail": 0.5}},
        valid_interactions=relevant,
        max_accuracy_loss=0.1,
        output_dir="out",
    )
    hits = pd.read_parquet("out/lists.parquet").merge(relevant)
    ndcg = (1 / np.log2(hits["rank"] + 1)).sum() / (40 / np.log2(np.arange(2, 12))).sum()
    assert result["strength"]["stopped_by"] == "allowance"
    assert 0.88 < ndcg <= 1
