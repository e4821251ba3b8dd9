"""Large tables, read a batch at a time. Here the batches are small."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.commands.audit import resolve_audit_options
from recbole_fair.io import batches, decoding, sampling, streaming
from recbole_fair.io.options import ExportOptions

OPTIONS = ExportOptions.read(resolve_audit_options({}))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ENTRY_COUNT", 700)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 9000)
    monkeypatch.setattr(streaming, "PARTITION_ENTRY_COUNT", 900)
    monkeypatch.setattr(sampling, "_MIN_USERS", 10)
    monkeypatch.setattr(sampling, "SMALL_GROUP", 40)


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    items = random.random((600, 30)).argsort()[:, :6].ravel()
    return pd.DataFrame(
        {"user_id": np.arange(3600) // 6, "item_id": items, "score": random.permutation(3600)}
    )


def write_rows(rows, file_format):
    if file_format == "parquet":
        rows.to_parquet(path := "t.parquet", row_group_size=1000)
    elif file_format == "hive":
        rows.assign(day=rows["item_id"] % 3).to_parquet(path := "t", partition_cols="day")
    elif file_format == "lists":
        rows.groupby("user_id", sort=False).agg(list).to_parquet(path := "t.parquet")
    elif file_format == "csv":
        Path(path := "t.csv").write_text("Monday's run\n\n" + rows.to_csv(index=False, sep=";"))
    elif file_format == "gzip":
        text = rows.assign(title="two\nlines").to_csv(index=False)
        Path(path := "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    return rows if file_format == "frame" else path


@pytest.mark.parametrize("file_format", ["parquet", "hive", "lists", "csv", "gzip", "frame"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_parts_hold_every_row_once_and_whole_users_in_order(
    rows, file_format, shuffled, tmp_path
):
    source = write_rows(rows.sample(frac=1, random_state=0) if shuffled else rows, file_format)
    stream = streaming.StreamingTable(source, "candidates", OPTIONS)
    assert stream.is_sorted == (not shuffled and file_format != "hive")
    parts = [
        OPTIONS.read_table(part, "candidates").table.to_pandas()[list(rows)].astype(int)
        for part in stream.read_partitions(tmp_path)
    ]
    assert len(parts) == 4
    assert [part["user_id"].min() for part in parts[1:]] == [
        part["user_id"].max() + 1 for part in parts[:-1]
    ]
    actual, expected = (
        frame.sort_values("score", ignore_index=True) for frame in (pd.concat(parts), rows)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_an_audit_of_a_sample_keeps_a_small_group_whole_and_says_so(rows):
    users = pd.DataFrame({"user_id": range(600), "site": np.where(np.arange(600) % 20, "a", "b")})
    test_rows = rows[::5].drop(columns="score")
    arguments = {"candidates": write_rows(rows, "csv"), "test_interactions": test_rows, "topk": [3]}
    result = recbole_fair.audit(users, "site", **arguments, sample_rows=1200, output_dir="out")
    assert result["groups"]["site"]["sizes"] == {"a": 570, "b": 30}
    sampled_ids = pd.read_parquet("out/per_user.parquet")["user_id"].astype(int)
    assert f"a sample of {len(sampled_ids)} of the 600 users" in " ".join(result["findings"])
    ids_by_site = dict(list(sampled_ids.groupby(users["site"].to_numpy()[sampled_ids])))
    assert len(ids_by_site["b"]) == 30 and 150 < len(ids_by_site["a"]) < 230
    # Each user has at most two relevant items, so NDCG@3 is computed here from its definition.
    ranks = rows.groupby("user_id")["score"].rank(ascending=False)[test_rows.index]
    gains = ((ranks <= 3) / np.log2(ranks + 1)).groupby(test_rows["user_id"])
    ndcg = gains.sum() / gains.size().map({1: 1, 2: 1 + 1 / np.log2(3)})
    expected = (570 * ndcg[ids_by_site["a"]].mean() + 30 * ndcg[ids_by_site["b"]].mean()) / 600
    assert result["test"]["ndcg@3"] == pytest.approx(expected)


def test_a_bad_cell_is_named_by_its_row_in_the_whole_table(rows, tmp_path):
    rows = rows.astype({"score": object})
    rows.loc[3000, "score"] = "high"
    stream = streaming.StreamingTable(write_rows(rows, "gzip"), "candidates", OPTIONS)
    with pytest.raises(InputError, match="data row 3001: score is 'high'"):
        for part in stream.read_partitions(tmp_path):
            OPTIONS.read_table(part, "candidates").get_numbers("score")


@pytest.mark.parametrize("index", [0, 700])
def test_an_empty_row_at_the_start_of_a_batch_splits_no_user(rows, index, tmp_path):
    with_blank_row = rows.reindex([*range(index), -1, *range(index, len(rows))])
    parts = streaming.StreamingTable(with_blank_row, "candidates", OPTIONS).read_partitions(
        tmp_path
    )
    users = [part.table["user_id"].drop_null().unique().to_pylist() for part in parts]
    assert users == [list(range(start, start + 150)) for start in range(0, 600, 150)]
