"""A table's rows do not depend on its batch size, file format, id type or row order."""

import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from recbole_fair import InputError
from recbole_fair.commands.audit import resolve_audit_options
from recbole_fair.io import batches, decoding, streaming
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.table import Table
from recbole_fair.io.vectors import load_vectors

USER_COUNT, LIST_LENGTH = 40, 5
COLUMNS = ["user_id", "item_id", "score"]
ID_TYPES = {
    "int32": lambda ids: ids.astype(np.int32),
    "uint64": lambda ids: ids.astype(np.uint64) + np.uint64(2**63 - 20),
    "zero-padded": lambda ids: [f"{number:04}" for number in ids],
    "accented": lambda ids: [f"zoë-{number}" if number > 30 else f"z{number}" for number in ids],
    "uuid": lambda ids: [str(uuid.UUID(int=(int(n) + 1) * 0xABCDEF)).upper() for n in ids],
    "time": lambda ids: [f"12:{number:02}" for number in ids],
    "one late string": lambda ids: ["guest" if n == USER_COUNT - 1 else int(n) for n in ids],
}


def make_options(**options):
    return ExportOptions.read(resolve_audit_options(options))


def set_batch_size(monkeypatch, row_count):
    monkeypatch.setattr(batches, "BATCH_ENTRY_COUNT", row_count)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 40 * row_count)
    monkeypatch.setattr(streaming, "PARTITION_ENTRY_COUNT", row_count)
    monkeypatch.setattr(streaming, "_HEAD_ROW_COUNT", row_count)


def generate_rows(rng, id_type="int32"):
    users = np.arange(USER_COUNT).repeat(LIST_LENGTH)
    items = rng.random((USER_COUNT, USER_COUNT)).argsort()[:, :LIST_LENGTH].ravel()
    convert_ids = ID_TYPES[id_type]
    scores = rng.permutation(len(users)) / 8
    return pd.DataFrame(
        {"user_id": convert_ids(users), "item_id": convert_ids(items), "score": scores}
    )


def convert_to_arrow(rows):
    """An object column is written as integers if it can be, as a writer of one part would."""
    rows = rows.infer_objects()
    mixed = {name: str for name in rows if rows[name].dtype == object}
    return pa.Table.from_pandas(rows.astype(mixed), preserve_index=False)


def write_parts(rows, path):
    for shard, start in enumerate(range(0, len(rows), 30)):
        (directory := Path(path, f"shard={shard}")).mkdir(parents=True)
        pq.write_table(convert_to_arrow(rows[start : start + 30]), directory / "000000_0")


def write_json_lines(rows, path):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows.to_dict("records")))


WRITERS = {
    "csv": lambda rows, path: rows.assign(title='a,\n"b"\n').to_csv(path, index=False),
    "utf16.tsv": lambda rows, path: rows.to_csv(path, sep="\t", encoding="utf-16"),
    "cp1252.csv.zst": lambda rows, path: Path(path).write_bytes(
        pa.compress(rows.to_csv(sep=";", decimal=",").encode("cp1252"), "zstd", asbytes=True)
    ),
    "joined.csv": lambda rows, path: [rows[n : n + 100].to_csv(path, mode="a") for n in (0, 100)],
    "jsonl": write_json_lines,
    "parquet": lambda rows, path: pq.write_table(convert_to_arrow(rows), path, row_group_size=45),
    "feather": lambda rows, path: convert_to_arrow(rows).to_pandas().to_feather(path, chunksize=33),
    "parts": write_parts,
    "frame": None,
}


def extract_rows(table, columns=COLUMNS):
    users, items = (list(table.get_text(column)) for column in columns[:2])
    return sorted(zip(users, items, table.get_numbers(columns[2]).tolist(), strict=True))


def get_expected_rows(rows):
    return sorted(
        (str(user), str(item), score) for user, item, score in rows[COLUMNS].itertuples(index=False)
    )


def read_partitions(source, options, directory):
    rows = streaming.StreamingTable(source, "candidates", options)
    return rows, [
        options.read_table(part, "candidates") for part in rows.read_partitions(directory)
    ]


@pytest.mark.parametrize("id_type", ID_TYPES)
@pytest.mark.parametrize("file_format", WRITERS)
def test_whole_sampled_and_partitioned_reads_agree(file_format, id_type, monkeypatch, tmp_path):
    rng = np.random.default_rng(
        [1000, list(WRITERS).index(file_format), list(ID_TYPES).index(id_type)]
    )
    source = rows = generate_rows(rng, id_type)
    if rng.random() < 0.5:
        source = rows = rows.iloc[rng.permutation(len(rows))]
    if write := WRITERS[file_format]:
        write(rows, source := f"t.{file_format}")
    expected, options = get_expected_rows(rows), make_options()
    whole = options.read_table(source, "candidates")
    assert extract_rows(whole) == expected

    set_batch_size(monkeypatch, int(rng.integers(30, 90)))
    assert options.read_table(source, "candidates").describe_roles() == whole.describe_roles()
    stream, partitions = read_partitions(source, options, tmp_path)
    assert len(partitions) > 2
    assert sorted(row for table in partitions for row in extract_rows(table)) == expected
    user_ids = [user for table in partitions for user in table.get_text("user_id").categories]
    assert (
        sorted(user_ids) == sorted(stream.user_ids.tokens) == sorted({row[0] for row in expected})
    )
    assert stream.row_counts.tolist() == [LIST_LENGTH] * USER_COUNT
    if id_type != "one late string":
        assert stream.user_ids.arrow_type == whole.get_arrow_type("user_id")
    sample = stream.user_ids.tokens[::7]
    sampled = options.read_table(stream.select_users(sample), "candidates")
    assert extract_rows(sampled) == [row for row in expected if row[0] in sample]


@pytest.mark.parametrize("file_format", ["parquet", "feather", "frame"])
def test_a_range_index_of_ids_is_read_in_every_batch(file_format, monkeypatch, tmp_path):
    set_batch_size(monkeypatch, 30)
    source = pd.DataFrame({"item_id": 5, "score": 0.5}, pd.RangeIndex(300, 100, -2, name="user_id"))
    if file_format != "frame":
        getattr(source, f"to_{file_format}")(path := f"t.{file_format}")
        source = path
    stream, _ = read_partitions(source, make_options(), tmp_path)
    assert stream.user_ids.to_arrow().to_pylist() == list(range(102, 302, 2))


@pytest.mark.parametrize("layout", ["csv", "partitions", "records"])
def test_keep_rows_may_match_only_late_rows(layout, monkeypatch, tmp_path):
    rows = generate_rows(np.random.default_rng(0))
    rows["model"] = np.where(rows["user_id"] < 30, "A", "B")
    if layout == "csv":
        rows.to_csv(source := "t.csv", index=False)
    elif layout == "partitions":
        rows.to_parquet(source := "t", partition_cols="model")
    else:
        records = [
            {"user_id": user, "recs": group.drop(columns="user_id").to_dict("records")}
            for user, group in rows.groupby("user_id")
        ]
        pq.write_table(pa.Table.from_pylist(records), source := "t.parquet")
    set_batch_size(monkeypatch, 20)
    stream, partitions = read_partitions(source, make_options(keep_rows={"model": "b"}), tmp_path)
    assert stream.user_ids.to_arrow().to_pylist() == list(range(30, 40))
    actual = sorted(row for table in partitions for row in extract_rows(table))
    assert actual == get_expected_rows(rows[150:])
    assert "left out 150 rows whose model is not in keep_rows" in " ".join(partitions[0].notes)
    with pytest.raises(InputError, match=r"No row .* It has 'A', 'B'"):
        read_partitions(source, make_options(keep_rows={"model": "c"}), tmp_path)


def test_json_fields_may_be_absent_null_or_empty_in_early_blocks(monkeypatch, tmp_path):
    records = [{"user_id": user, "items": [], "note": None} for user in range(9)]
    records += [{"user_id": 9 + n, "items": [n, 50], "scores": [2, 0.5]} for n in range(30)]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, records)))
    set_batch_size(monkeypatch, 3)
    table = make_options().read_table("t.jsonl", "candidates")
    assert table.table["item_id"].to_pylist() == [item for n in range(30) for item in (n, 50)]
    assert table.get_numbers("score").tolist() == [2, 0.5] * 30


@pytest.mark.parametrize("row_count", [5, 10**6])
def test_a_ragged_row_is_cited_by_its_line_in_the_file(row_count, monkeypatch):
    set_batch_size(monkeypatch, row_count)
    Path("t.csv").write_text("Title\n\nuser_id,item_id\n" + '1,"a\nb"\n' * 300 + "1\n2,b\n")
    with pytest.raises(InputError, match="line 604: the row '1' has 1 cells"):
        Table("t.csv", "")


def write_partitions(root, keys=("007", "a%2Fb", "__HIVE_DEFAULT_PARTITION__")):
    for user, key in enumerate(keys):
        (directory := Path(root, f"shop={key}")).mkdir(parents=True)
        pq.write_table(pa.table({"user_id": [user]}), directory / "part.parquet")


def test_partition_keys_are_strings_and_symbolic_links_are_followed():
    write_partitions("t")
    Path("t/shop=007").rename("elsewhere")
    Path("t/shop=007").symlink_to("../elsewhere")
    Path("t/shop=a%2Fb/part.parquet").rename("file.parquet")
    Path("t/shop=a%2Fb/part.parquet").symlink_to("../../file.parquet")
    columns = Table("t", "").table.sort_by("user_id").to_pydict()
    assert columns == {"user_id": [0, 1, 2], "shop": ["007", "a/b", None]}


@pytest.mark.parametrize(
    ("target", "message"),
    [("missing", "broken symbolic link"), ("shop=007", "read twice"), (".", "read twice")],
)
def test_a_link_that_would_lose_or_repeat_rows_is_refused(target, message):
    write_partitions("t")
    Path("t/shop=latest").symlink_to(target)
    with pytest.raises(InputError, match=message):
        Table("t", "")


@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("source", ["lake/t", "lake/t/shop=007", "lake", "linked"])
def test_a_directory_of_a_table_format_is_refused(source, marker, table_format):
    write_partitions("lake/t")
    Path("lake/t", marker).parent.mkdir()
    Path("lake/t", marker).write_text("{}")
    Path("linked").mkdir()
    Path("linked/shop=1").symlink_to("../lake/t/shop=007")
    with pytest.raises(InputError, match=f"{table_format} table, whose files keep deleted rows"):
        Table(source, "")


PART_WRITERS = {
    "parquet": lambda rows, path: rows.to_parquet(path),
    "orc": lambda rows, path: orc.write_table(convert_to_arrow(rows), path),
    "key inside": lambda rows, path: rows.assign(Shard=int(path.parent.name[-1])).to_parquet(path),
    "json lines": write_json_lines,
    "ctrl-a": lambda rows, path: rows.to_csv(path, sep="\x01", header=False, index=False),
    "gzip": lambda rows, path: rows.to_csv(f"{path}.gz", header=False, index=False),
}


@pytest.mark.parametrize("part_format", PART_WRITERS)
def test_hive_parts_with_no_extension_are_read(part_format):
    rows = generate_rows(np.random.default_rng(0))
    for shard in range(2):
        (directory := Path(f"t/shard={shard}")).mkdir(parents=True)
        PART_WRITERS[part_format](rows[shard::2], directory / "000000_0")
    table = make_options(columns=COLUMNS).read_table("t", "candidates")
    assert extract_rows(table) == get_expected_rows(rows)
    assert table.get_numbers(table.find_column("shard")).tolist() == [0] * 100 + [1] * 100


def group_rows(rows, convert):
    groups = rows.groupby("user_id")
    return {
        user: convert(group["item_id"].tolist(), group["score"].tolist()) for user, group in groups
    }


def zip_scores(items, scores):
    return dict(zip(items, scores, strict=True))


def zip_pairs(items, scores):
    return list(zip(items, scores, strict=True))


def format_lines(by_user, make_record):
    return "\n".join(json.dumps(make_record(user, value)) for user, value in by_user.items())


JSON_SHAPES = {
    "ranx": lambda rows: json.dumps(group_rows(rows, zip_scores)),
    "indented ranx": lambda rows: json.dumps(group_rows(rows, zip_scores), indent=2),
    "scores as text": lambda rows: json.dumps(group_rows(rows.astype({"score": str}), zip_scores)),
    "pairs by user": lambda rows: json.dumps(group_rows(rows, zip_pairs)),
    "envelope": lambda rows: json.dumps({"count": 200, "data": rows.to_dict("records")}),
    "column lists": lambda rows: json.dumps(rows.to_dict("list")),
    **{
        f"pandas {orient}": lambda rows, orient=orient: rows.to_json(orient=orient)
        for orient in ("columns", "index", "split", "table", "records")
    },
    "scores by item": lambda rows: format_lines(
        group_rows(rows, zip_scores), lambda user, scores: {"user_id": user, "recs": scores}
    ),
    "unused nested lists": lambda rows: "\n".join(
        json.dumps({"user_id": user, "item_id": item, "score": score, "debug": {"recs": [1, 2]}})
        for user, item, score in zip(*rows.to_dict("list").values(), strict=True)
    ),
    "nested output": lambda rows: format_lines(
        group_rows(rows, lambda items, scores: {"recommendedItems": items, "scores": scores}),
        lambda user, output: {"user_id": user, "output": output, "error": None},
    ),
}


@pytest.mark.parametrize("id_type", ["int32", "uuid"])
@pytest.mark.parametrize("shape", JSON_SHAPES)
def test_json_shapes_give_the_same_rows(shape, id_type):
    rows = generate_rows(np.random.default_rng(0), id_type)
    Path("t.json").write_text(JSON_SHAPES[shape](rows))
    assert extract_rows(make_options().read_table("t.json", "candidates")) == get_expected_rows(
        rows
    )


def test_a_nested_field_is_named_by_its_path(read):
    records = [
        {
            "input": {"userId": str(user)},
            "output": {"recommendedItems": ["b", "a"], "scores": [2, 1]},
        }
        for user in (1, 2)
    ]
    Path("t.json.out").write_text("\n".join(map(json.dumps, records)))
    table = make_options(user_column="input.userId").read_table("t.json.out", "candidates")
    expected = [("1", "a", 1), ("1", "b", 2), ("2", "a", 1), ("2", "b", 2)]
    assert extract_rows(table, ["input.userId", "item_id", "score"]) == expected
    with pytest.raises(InputError, match=r"'input\.userId'.*--user_column"):
        read(recommendations="t.json.out")


def test_the_values_of_a_nested_field_decide_no_role(read, pairs):
    rows = pairs.assign(context=[{"mobile": row % 2} for row in range(len(pairs))])
    assert read(interactions=rows).interactions.liked.all()


def test_json_strings_and_long_integers_keep_their_values_and_types():
    record = {
        "user_id": 2**64 - 1,
        "uuid": "6F9619FF-8B86-D011-B42D-00C04FC964FF",
        "times": ["12:30", "2020-01-02T03:04:05+01:00"],
        "records": [{"day": "2020-1-2", "code": "007"}],
    }
    Path("t.jsonl").write_text(json.dumps(record))
    assert Table("t.jsonl", "").table.to_pylist() == [record]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", b"[[1, 2], [3, 4]]", "supported shapes"),
        ("t.json", b'{"1": 0.5, "2": 0.7}', "supported shapes"),
        ("t.json", b'{"1": {"a": {"b": 1}}}', "supported shapes"),
        ("t.jsonl", b'{"user_id": 1}\n{"user_id": ', "not valid JSON"),
        ("000000_0", b"Obj\x01\x04\x00\xff\x81", "supported formats"),
        ("000000_0", b"\x89HDF\x00\xff\x81", "supported formats"),
        ("t.json", b'{"1": {"a": 1},}', "not valid JSON"),
        ("t.avro", b"Obj\x01", "supported formats"),
        ("t.txt", b"3 2\n1 0.5 0.5\n2 0.1 0.2\n", "2 vectors, but its first line declares 3"),
    ],
)
def test_an_unsupported_file_names_what_is_supported(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        make_options().read_table(name, "candidates")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gensim.txt", "2 3\n7 0.5 -1 2e-1\n3 1 2 3\n"),
        ("fasttext.vec", "2 3\r\n7 0.5 -1 2e-1 \r\n3 1 2 3 \r\n"),
        (
            "nested.jsonl",
            '{"id": 7, "output": {"embedding": [0.5, -1, 0.2]}}\n'
            '{"id": 3, "output": {"embedding": [1, 2, 3]}}',
        ),
        ("by_id.json", '{"7": [0.5, -1, 0.2], "3": [1, 2, 3]}'),
    ],
)
def test_vectors_keyed_by_id_are_read(name, content):
    Path(name).write_bytes(content.encode())
    vectors = load_vectors(name, "user", make_options())
    assert vectors.ids.tolist() == ["7", "3"]
    np.testing.assert_allclose(vectors.values, [[0.5, -1, 0.2], [1, 2, 3]])


def test_a_column_for_each_rank_keeps_the_type_of_its_ids():
    wide = pd.DataFrame({"user_id": [1, 2], "item_1": np.int32([5, 6]), "item_2": [7, None]})
    items = make_options().read_table(wide, "candidates").table["item_id"]
    assert (items.type, items.to_pylist()) == (pa.int32(), [5, 7, 6])


def test_a_nul_in_a_cell_does_not_make_the_file_binary():
    Path("t.csv").write_bytes(b"user_id,title\n1,a\0\n2,b\n")
    assert list(Table("t.csv", "").get_text("user_id")) == ["1", "2"]
