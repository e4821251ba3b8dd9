"""Candidates that a ranker masks with a sentinel score are ignored, and never promoted."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax

import recbole_fair
from recbole_fair.postprocessing.masked_scores import count_unmasked_scores

WIDTH = 50


def generate_logits(row_count=2000):
    return -np.sort(-np.random.default_rng(1000).normal(2, 1.5, size=(row_count, WIDTH)))


MASKS = {
    "constant": lambda scores: np.full_like(scores, -9999),
    "small constant": lambda scores: np.full_like(scores, -100),
    "additive": lambda scores: scores - 1e9,
    "float32 minimum": lambda scores: np.full_like(scores, np.finfo(np.float32).min),
    "float64 minimum": lambda scores: np.full_like(scores, np.finfo(np.float64).min),
    "two levels": lambda scores: np.where(np.arange(WIDTH) < 40, -1e4, -1e9) + 0 * scores,
}


@pytest.mark.parametrize("mask", MASKS)
def test_sentinels_are_detected_after_any_number_of_scores(mask):
    logits, rng = generate_logits(), np.random.default_rng(0)
    lengths = rng.integers(1, WIDTH + 1, len(logits))
    expected = rng.integers(1, lengths + 1)
    scores = np.where(np.arange(WIDTH) < expected[:, None], logits, MASKS[mask](logits))
    scores[np.arange(WIDTH) >= lengths[:, None]] = -np.inf
    assert np.array_equal(count_unmasked_scores(scores), expected)


def test_zero_is_a_sentinel_among_scores_far_from_zero():
    scores = np.where(np.arange(WIDTH) < 12, 1000 + generate_logits(), 0)
    assert (count_unmasked_scores(scores) == 12).all()


@pytest.mark.parametrize(
    "transform",
    [
        lambda logits: logits,
        lambda logits: expit(3 * logits),
        lambda logits: np.exp(4 * logits),
        lambda logits: log_softmax(4 * logits, axis=1),
        lambda logits: logits.round().clip(1, 5),
        lambda logits: (logits > 3).astype(float),
        lambda logits: (logits - 3).clip(0),
        lambda logits: 0 * logits,
    ],
)
def test_ordinary_scores_are_not_masked(transform):
    assert (count_unmasked_scores(transform(generate_logits())) == WIDTH).all()


@pytest.fixture(scope="module")
def tables():
    """Candidates, their ranks, and the other arguments of `rerank`."""
    rng, is_female = np.random.default_rng(1000), np.arange(600) % 5 < 2
    users, items = rng.normal(size=(600, 5)), rng.normal(size=(120, 5))
    users[:, 0] += 2 * is_female - 0.8
    scores = users @ items.T / 2 - 2 * (np.arange(120) >= 40)
    top = np.argsort(-scores)[:, :WIDTH]
    candidates = pd.DataFrame({"user_id": np.arange(600).repeat(WIDTH), "item_id": top.ravel()})
    candidates["score"] = np.take_along_axis(scores, top, 1).ravel()
    options = {
        "users": pd.DataFrame({"user_id": range(600), "gender": np.where(is_female, "F", "M")}),
        "items": pd.DataFrame({"item_id": range(120), "tier": ["head"] * 40 + ["tail"] * 80}),
        "sensitive_attributes": ["gender"],
        "item_attributes": ["tier"],
        "min_exposure": {"tier": {"tail": 0.2}},
        "max_accuracy_loss": 0.4,
        "max_group_loss": 1,
    }
    return candidates, candidates.index % WIDTH, options


def test_masked_rows_change_neither_the_fit_nor_the_served_lists(tables):
    candidates, ranks, options = tables
    is_masked = ranks >= 12 + candidates["user_id"] % 20
    masked = candidates.assign(score=candidates["score"].mask(is_masked, -9999))
    result = recbole_fair.rerank(masked, **options, output_dir="masked")
    expected = recbole_fair.rerank(candidates[~is_masked], **options, output_dir="dropped")
    assert result["strength"] == expected["strength"]
    assert result["outcomes"][0]["removed"]["value"] > 0.5
    lists = pd.read_parquet("dropped/lists.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("masked/lists.parquet"), lists, rtol=1e-5)

    # With fewer unmasked candidates than topk, the masked ones follow in the ranker's order.
    request = candidates[:WIDTH]
    scores = request["score"] - 1e9 * (request.index >= 4)
    served = recbole_fair.Reranker("dropped").rerank(request["item_id"], scores)
    assert set(served[:4]) == set(request["item_id"][:4])
    assert served[4:] == request["item_id"][4 : len(served)].tolist()
