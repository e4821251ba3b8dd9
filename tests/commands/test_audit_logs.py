"""`audit` of a request log, against values that pandas and SciPy compute from its rows."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon

import recbole_fair
from recbole_fair import InputError
from recbole_fair.io import batches, streaming
from recbole_fair.measure.declared.probes import ListProbe
from recbole_fair.measure.result import Result
from recbole_fair.report.terminal import format_summary

USER_COUNT, K = 400, 5
USERS = pd.DataFrame({"user_id": range(USER_COUNT), "gender": ["F", "F", "M", "M"] * 100})
ITEMS = pd.DataFrame({"item_id": range(100), "tier": ["head"] * 70 + ["tail"] * 30})
COLUMNS = {"request_column": "request", "arm_column": "bucket", "propensity_column": "examined"}


def build_log(seed=0, fall=0.6):
    """Heavy users get fewer tail items, and women click less often in the arm `b`."""
    rng = np.random.default_rng(seed)
    request_counts = np.ceil(rng.lognormal(1.2, 0.9, USER_COUNT)).astype(int)
    requests = np.concatenate([np.arange(count) for count in request_counts]).repeat(K)
    users = np.arange(USER_COUNT).repeat(request_counts * K)
    ranks = np.arange(len(users)) % K
    exponents = np.where(request_counts[users] > 5, 4, 1)
    is_affected = users % 4 == 1
    examined = 1 / 2**ranks
    return pd.DataFrame(
        {
            "request": requests,
            "user_id": users,
            "bucket": np.where(users % 2, "b", "control"),
            "item_id": (20 * rng.random(len(users)) ** exponents).astype(int) * K + ranks,
            "position": ranks + 1,
            "examined": examined,
            "clicked": (rng.random(len(users)) < 0.3 * examined * (1 - fall * is_affected)) * 1,
        }
    )


def audit_log(log, **options):
    defaults = {"items": ITEMS, "item_attributes": "tier", "topk": K}
    return recbole_fair.audit(USERS, "gender", **defaults | {"recommendations": log} | options)


@pytest.fixture(scope="module", autouse=True)
def skip_list_probe():
    """It takes most of an audit's time, and reads only one list of each user."""
    with patch.object(ListProbe, "is_wanted", return_value=False):
        yield


@pytest.fixture(scope="module")
def log():
    return build_log()


@pytest.fixture(scope="module")
def result(log, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("log") / "out"
    targets = {"tier": {"tail": 0.25}}
    return audit_log(log, **COLUMNS, min_exposure=targets, output_dir=output_directory)


def get_verdicts(result):
    return {verdict["figure"]: verdict for verdict in result["verdicts"]}


def test_exposure_and_disparity_are_weighted_by_requests(log, result):
    weights = 1 / np.log2(1 + log["position"])
    expected = np.average(log["item_id"] >= 70, weights=weights)
    assert result["test"]["weighted_exposure@5/tier/tail"] == pytest.approx(expected)
    assert get_verdicts(result)["exposure_shortfall@5/tier"]["status"] == "found"
    counts = pd.crosstab(log["user_id"] % 4 < 2, log["item_id"]).to_numpy()
    assert result["test"]["dp@5/gender"] == pytest.approx(jensenshannon(*counts))
    assert get_verdicts(result)["dp@5/gender"]["status"] == "not_found"
    rows = log["bucket"] == "b"
    expected = np.average(log["item_id"][rows] >= 70, weights=weights[rows])
    by_arm = result["arms"]["list_metrics"]
    assert by_arm["b"]["weighted_exposure@5/tier/tail"] == pytest.approx(expected)


def test_clicks_count_all_users_and_use_propensities(log, result):
    assert result["test"]["click_rate"] == pytest.approx(log["clicked"].mean())
    ips_clicks = log["clicked"] / log["examined"]
    assert result["test"]["ips_click_rate"] == pytest.approx(ips_clicks.mean())
    assert result["test"]["ips_click_rate/gender/M"] == pytest.approx(0.3, abs=0.04)
    assert not any(key.startswith("ndcg") for key in result["test"])
    totals = log[log["user_id"] % 4 == 1].groupby("user_id")["clicked"].sum()
    rows = {(row["group"], row["arm"]): row for row in result["arms"]["clicks"]}
    assert list(rows)[:2] == [(None, "control"), (None, "b")]
    row = rows["F", "b"]
    assert (row["user_count"], row["no_click_count"]) == (100, (totals == 0).sum())
    assert row["clicks_per_user"] == pytest.approx(totals.mean())
    assert abs(row["change"] + 0.6) < row["change_margin"]


def test_verdict_names_the_affected_group(result):
    verdict = get_verdicts(result)["arm_effect/gender"]
    assert verdict["status"] == "found"
    assert verdict["text"].startswith("For gender 'F'")
    assert "lower in arm 'b' than in arm 'control'" in verdict["text"]
    assert verdict["text"].endswith("No difference was found for 'M'.")
    directory = Path(result["output_dir"])
    assert "Clicks in each arm" in (directory / "report.html").read_text("utf-8")
    stored = json.loads((directory / "result.json").read_text())
    assert Result.from_json(stored).to_json()["arms"] == stored["arms"]
    assert [path for path in directory.iterdir() if path.is_dir()] == []


def test_previous_and_fail_if(result):
    later = audit_log(
        build_log(1, fall=0),
        **COLUMNS,
        previous=result["output_dir"],
        fail_if="arm_effect/gender>0.5, click_rate>previous",
    )
    assert get_verdicts(later)["arm_effect/gender"]["status"] == "not_found"
    assert [message.split()[0] for message in later["tripped"]] == ["click_rate"]
    assert any(text.startswith("Click rate got") for text in later["findings"])


def test_result_is_independent_of_format_row_order_and_batch_size(log, monkeypatch):
    expected = audit_log(log, **COLUMNS, sample_rows=3000)
    assert any("random sample of" in text for text in expected["findings"])
    assert expected["test"]["click_rate"] == pytest.approx(log["clicked"].mean())
    monkeypatch.setattr(batches, "BATCH_ENTRY_COUNT", 1700)
    monkeypatch.setattr(streaming, "PARTITION_ENTRY_COUNT", 2500)
    log.sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    cells = log.groupby(["user_id", "request", "bucket"]).agg(list).drop(columns="position")
    cells.reset_index().sample(frac=1, random_state=0).to_parquet("cells.parquet")
    for path in ("log.csv", "cells.parquet"):
        actual = audit_log(path, **COLUMNS, sample_rows=3000)
        assert all(actual[key] == expected[key] for key in ("test", "verdicts", "arms"))


def test_one_request_each_gives_the_plain_audit(log):
    lists = log[log["request"] == 0]
    expected, actual = audit_log(lists), audit_log(lists, arm_column="bucket")
    assert {key: actual["test"][key] for key in expected["test"]} == expected["test"]


def test_log_of_candidates_gives_each_arms_exposure_without_users(log):
    candidates = log.assign(score=-log["position"]).drop(columns="position")
    result = recbole_fair.audit(
        candidates=candidates,
        items=ITEMS,
        item_attributes="tier",
        min_exposure={"tier": {"tail": 0.01}},
        topk=2,
        request_column="request",
        arm_column="bucket",
        fail_if="found",
    )
    assert result["tripped"] == [] and "click_rate" not in result["test"]
    expected = (log["item_id"][log["position"] <= 2] >= 70).mean()
    assert result["test"]["exposure@2/tier/tail"] == pytest.approx(expected)
    assert list(result["arms"]["list_metrics"]) == ["control", "b"]
    assert "Weighted exposure@2 (tier: tail)" in format_summary(Result.from_json(result))


def test_keep_rows_selects_one_arm(log):
    result = audit_log(log, **COLUMNS, keep_rows={"bucket": "b"})
    expected = log["clicked"][log["bucket"] == "b"].mean()
    assert result["test"]["click_rate"] == pytest.approx(expected)
    assert "arms" not in result


def test_padding_is_no_impression_and_an_empty_cell_is_no_click(log):
    is_padding = (log["position"] == K) & (log["request"] > 0)
    padded = log.assign(
        item_id=log["item_id"].mask(is_padding, -1), clicked=log["clicked"].replace(0, np.nan)
    )
    result = audit_log(padded, request_column="request")
    assert result["test"]["click_rate"] == pytest.approx(log["clicked"][~is_padding].mean())
    assert any(f"{is_padding.sum():,} rows of padding" in text for text in result["understood"])


def test_users_in_several_arms_are_reported(log):
    log = log.assign(bucket=np.array(["a", "b", "c"])[(log["request"] + log["user_id"]) % 3])
    result = audit_log(log, request_column="request", arm_column="bucket")
    shared_count = (log.groupby("user_id")["bucket"].nunique() > 1).sum()
    assert any(text.startswith(f"{shared_count} users are in") for text in result["findings"])
    assert get_verdicts(result)["arm_effect/arm"]["status"] == "not_found"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda log: log, {}, "several lists for one user.*--request_column='request'"),
        (lambda log: log.drop(columns="request"), {}, "several lists.*--request_column=NAME"),
        (lambda log: log, {"arm_column": "bucket"}, "same user.*--request_column"),
        (lambda log: log, {"request_column": "requests"}, "no column 'requests'"),
        (lambda log: pd.concat([log, log[:1]]), COLUMNS, "repeats a rank within one request"),
        (lambda log: log.drop(columns="position"), COLUMNS, "--rank_column"),
        (lambda log: log.assign(examined=0), COLUMNS, "examined is 0, but"),
        (lambda log: log.drop(columns="clicked"), COLUMNS, "propensity_column weights clicks"),
        (lambda log: log.assign(clicked=log["request"] % 2), COLUMNS, "same for all items"),
        (lambda log: log.assign(bucket=log["user_id"]), COLUMNS, "more than 20 values"),
        (lambda log: log.replace({"bucket": {"control": "B"}}), COLUMNS, "'B', 'b' differ only"),
    ],
)
def test_invalid_log_is_explained(log, change, options, message):
    with pytest.raises(InputError, match=message):
        audit_log(change(log), **options)


@pytest.mark.parametrize(
    ("source", "is_flagged"), [("top clicks", True), ("impressions", True), ("held out", False)]
)
def test_logged_clicks_as_test_rows_get_a_caveat(source, is_flagged):
    rng = np.random.default_rng(0)
    items = rng.permuted(np.tile(np.arange(100), (USER_COUNT, 1)), axis=1)[:, :40]
    users, ranks = np.indices(items.shape).reshape(2, -1)
    candidates = pd.DataFrame({"user_id": users, "item_id": items.ravel(), "score": -ranks})
    is_relevant = rng.random(len(ranks)) < 0.3 / (1 + ranks)
    test_rows = candidates[["user_id", "item_id"]].assign(position=ranks)[is_relevant]
    if source == "top clicks":
        test_rows = test_rows[test_rows["position"] < 10]
    if source != "impressions":
        test_rows = test_rows.drop(columns="position")
    result = audit_log(None, candidates=candidates, test_interactions=test_rows)
    assert any("clicks on logged lists" in text for text in result["findings"]) == is_flagged
