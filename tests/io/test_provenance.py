"""The date, the version and the input hashes of a result."""

import hashlib
import json
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

import recbole_fair
from recbole_fair.io.provenance import compute_input_hash, start_provenance
from recbole_fair.report.pages import load_page


def hash_bytes(content):
    return hashlib.sha256(content).hexdigest()


def test_directory_hash_is_that_of_a_sha256sum_listing(tmp_path):
    (tmp_path / "day=1").mkdir()
    for name, content in {"day=1/a.csv": b"1", "b.csv": b"2", "_SUCCESS": b"3"}.items():
        (tmp_path / name).write_bytes(content)
    listing = f"{hash_bytes(b'2')}  b.csv\n{hash_bytes(b'1')}  day=1/a.csv\n"
    assert compute_input_hash(tmp_path) == hash_bytes(listing.encode())


def test_dataframe_hash_depends_only_on_content():
    count = 40_000
    frame = pd.DataFrame({"id": np.arange(count).astype(str), "vector": [[0.5, 1.5]] * count})
    expected = compute_input_hash(frame.iloc[3:].copy())
    assert compute_input_hash(pd.concat([frame.iloc[3:100], frame.iloc[100:]])) == expected
    assert compute_input_hash(frame.iloc[3:].rename(columns={"id": "user"})) != expected
    frame.loc[count - 1, "id"] = "changed"
    assert compute_input_hash(frame.iloc[3:]) != expected


def test_array_hash_depends_on_shape_and_values_but_not_memory_layout():
    values = np.arange(12.0).reshape(4, 3)
    assert compute_input_hash(np.asfortranarray(values)) == compute_input_hash(values)
    sources = [values, values.reshape(3, 4), values + 1, values.tolist(), ["a", 1], ["a", 2]]
    assert len(set(map(compute_input_hash, sources))) == len(sources)


def test_missing_file_raises_from_result(tmp_path):
    future = start_provenance({"users": tmp_path / "missing.csv"})
    with pytest.raises(FileNotFoundError, match=r"missing\.csv"):
        future.result()


def test_audit_records_provenance_and_opens_without_it(tmp_path):
    users = pd.DataFrame({"user_id": range(60), "gender": ["F", "M"] * 30})
    scores = pd.DataFrame({"user_id": range(60), "score": np.linspace(0, 1, 60)})
    users.to_csv(users_path := tmp_path / "users.csv", index=False)
    output_directory, start_time = tmp_path / "out", datetime.now(UTC).replace(microsecond=0)
    result = recbole_fair.audit(
        users=users_path, scores=scores, sensitive_attributes="gender", output_dir=output_directory
    )
    provenance = result.pop("provenance")
    assert start_time <= datetime.fromisoformat(provenance["date"]) <= datetime.now(UTC)
    assert provenance["version"] == version("recbole_fair")
    users_hash = hash_bytes(users_path.read_bytes())
    assert provenance["inputs"] == {"users": users_hash, "scores": compute_input_hash(scores)}
    page = (output_directory / "report.html").read_text("utf-8")
    assert users_hash in page and provenance["date"] in page
    assert load_page(output_directory).sections[-1].heading == "Provenance"
    (output_directory / "result.json").write_text(json.dumps(result))
    assert load_page(output_directory).sections[-1].heading != "Provenance"
