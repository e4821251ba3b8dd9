"""Ids keep their value and type through `debias` and `apply`, and exports detect any edit."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import STORED

import recbole_fair
from recbole_fair import InputError

USER_COUNT, ITEM_COUNT = 120, 30
ID_KINDS = {
    "int32": lambda count: pa.array(range(count), pa.int32()),
    "uint64": lambda count: pa.array([2**64 - 1 - index for index in range(count)], pa.uint64()),
    "digits": lambda count: pa.array(map(str, range(count))),
    "mixed_case": lambda count: pa.array(f"0A{index:02}-bC" for index in range(count)),
}


def write_sources(user_ids, item_ids):
    """Write the inputs of `debias` as Parquet files, and return its options."""
    random = np.random.default_rng(0)
    users, items = random.normal(size=(USER_COUNT, 4)), random.normal(size=(ITEM_COUNT, 4))
    top_items = np.argsort(-users @ items.T, axis=1)[:, :10].ravel()
    tables = {
        "users": {"user_id": user_ids, "gender": np.where(users[:, 0] > 0, "F", "M")},
        "items": {"item_id": item_ids, "tier": np.where(items[:, 1] > 0.5, "tail", "head")},
        "user_vectors": {"user_id": user_ids, "vector": list(users)},
        "item_vectors": {"item_id": item_ids, "vector": list(items)},
        "interactions": {
            "user_id": user_ids.take(np.repeat(np.arange(USER_COUNT), 10)),
            "item_id": item_ids.take(top_items),
        },
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), f"{name}.parquet")
    options = {name: f"{name}.parquet" for name in tables}
    return options | {"sensitive_attributes": ["gender"], "metrics": ["NDCG"], "fair_weight": 1}


@pytest.mark.parametrize(
    ("user_kind", "item_kind"), [("int32", "digits"), ("mixed_case", "uint64")]
)
def test_every_output_file_has_the_ids_of_the_input(user_kind, item_kind):
    ids = {"user_id": ID_KINDS[user_kind](USER_COUNT), "item_id": ID_KINDS[item_kind](ITEM_COUNT)}
    recbole_fair.debias(**write_sources(*ids.values()), model="LEACE", output_dir="out/debias")
    recbole_fair.apply("out/debias", "user_vectors.parquet", "item_vectors.parquet", "out/apply")
    recbole_fair.evaluate("out/debias", "out/evaluate")
    recbole_fair.recommend("out/debias", k=3, output_path="out/recommend/lists.parquet")
    checked_count = 0
    for path in set(Path("out").rglob("*.parquet")) - set(Path("out/debias/data").iterdir()):
        table = pq.read_table(path)
        for name in ids.keys() & table.column_names:
            actual_type = pa.string() if pa.types.is_large_string(table[name].type) else None
            assert (actual_type or table[name].type) == ids[name].type, path
            assert set(table[name].to_pylist()) <= set(ids[name].to_pylist()), path
            checked_count += 1
    assert checked_count >= 20


def test_item_groups_under_other_ids_are_not_served_as_no_group(caplog):
    options = write_sources(ID_KINDS["int32"](USER_COUNT), ID_KINDS["int32"](ITEM_COUNT))
    options |= {"item_attributes": ["tier"], "min_exposure": {"tier": {"tail": 0.6}}}
    recbole_fair.debias(**options, model="Rebalance", balance="items", output_dir="out")
    items = pd.read_parquet("items.parquet")

    def apply_with(item_table, **options):
        vectors = "item_vectors.parquet"
        return recbole_fair.apply("out", item_vectors=vectors, items=item_table, **options)

    pd.testing.assert_frame_equal(
        apply_with(items)["items"], pd.read_parquet("out/export/items.parquet")
    )
    for pattern in ("{:04}", "sku-{}", "{:02}"):
        with pytest.raises(InputError, match="Spell the ids alike"):
            apply_with(items.assign(item_id=items["item_id"].map(pattern.format)))
    with pytest.raises(InputError, match="their groups have changed"):
        apply_with(items[3:])
    with caplog.at_level(logging.INFO, "recbole_fair"):
        apply_with(items[3:], same_model=True)
    assert "3 of the 30 items" in caplog.text


def test_an_edit_of_any_file_of_an_export_is_detected(debiased, model_of_ours):
    paths = sorted((debiased / "export").iterdir())
    assert len(paths) == 8
    for path in paths:
        copy = shutil.copytree(debiased / "export", Path(f"edited_{path.name}")) / path.name
        if path.name == "checksums.json":
            copy.unlink()
        elif path.name == "filter.json":
            copy.write_text(json.dumps(json.loads(copy.read_text()) | {"format_version": 3}))
        else:
            copy.write_bytes(copy.read_bytes() + b"\0")
        with pytest.raises(InputError, match=path.name):
            recbole_fair.apply(copy.parent, model_of_ours[1], same_model=True)


def test_an_export_of_an_older_format_is_verified_by_its_own_checksums():
    export = shutil.copytree(STORED / "format_4/debias/export", Path("export"))
    (export / "user_filter.onnx").write_bytes(b"")
    with pytest.raises(InputError, match=r"user_filter\.onnx is missing or has changed"):
        recbole_fair.apply(export, STORED / "format_4/user_vectors.parquet")
