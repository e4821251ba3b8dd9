import tempfile
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recbole_fair import InputError
from recbole_fair.data.group_encoder import encode_column
from recbole_fair.io.atomic.files import read_atomic, read_header
from recbole_fair.io.table import Table

USERS = pd.DataFrame(
    {"user_id": ["007", "7", "zoë", "x"], "gender": ["Männlich", "NA", "Männlich", "NA"]}
)


def make_directory_writer(write):
    def write_directory(directory):
        Path(directory).mkdir()
        write(USERS[:2], f"{directory}/part-0")
        write(USERS[2:], f"{directory}/part-1")
        Path(directory, "_SUCCESS").touch()
        Path(directory, ".part-0.crc").write_bytes(b"crc")

    return write_directory


def write_zip(name):
    with ZipFile(name, "w") as archive:
        archive.writestr("export/users.tsv", USERS.to_csv(sep="\t", index=False))
        archive.writestr("__MACOSX/export/._users.tsv", "\0")


WRITERS = {
    **{f"u.csv.{end}": lambda name: USERS.to_csv(name, index=False) for end in ("gz", "bz2", "xz")},
    "u.zip": write_zip,
    "u.xlsx": lambda name: USERS.to_excel(name, startrow=2, index=False),
    "u.parquet.gzip": lambda name: USERS.to_parquet(name, compression="gzip"),
    "u.feather": USERS.to_feather,
    "u.json": lambda name: USERS.to_json(name, orient="records"),
    "indexed.parquet": USERS.set_index("user_id").to_parquet,
    "utf16.txt": lambda name: USERS.to_csv(name, sep="\t", encoding="utf-16"),
    "cp1252.csv": lambda name: USERS.to_csv(name, sep=";", encoding="cp1252"),
    "joined.csv": lambda name: [USERS[n : n + 2].to_csv(name, mode="a") for n in (0, 2)],
    "parquet_parts": make_directory_writer(
        lambda rows, name: rows.to_parquet(f"{name}.snappy.parquet")
    ),
    "csv_parts": make_directory_writer(lambda rows, name: rows.to_csv(f"{name}.csv", index=False)),
    "partitioned": lambda name: USERS.to_parquet(name, partition_cols=["gender"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_ordinary_files_give_the_same_users_with_no_temporary_directory(read, monkeypatch, name):
    WRITERS[name](name)
    Path("scores.csv").write_text("user_id,score\nzoë,1\n007,2\n", encoding="utf-8")
    monkeypatch.setattr(tempfile, "tempdir", "/nonexistent")
    exports = read(users=name, scores="scores.csv")
    actual = dict(zip(exports.user_ids, exports.user_table["gender"], strict=True))
    assert actual == dict(USERS.to_numpy())
    assert exports.user_ids[exports.scores.users].tolist() == ["zoë", "007"]


def test_the_encoding_option_does_not_affect_utf_8_files(read):
    Path("u.csv").write_text("user_id,gender\nЯ,ж\n2,м\n", encoding="cp1251")
    Path("s.csv").write_text("user_id,score\nЯ,1\n", encoding="utf-8")
    exports = read({"encoding": "cp1251"}, users="u.csv", scores="s.csv")
    assert exports.user_table["gender"][exports.scores.users].tolist() == ["ж"]
    assert "read as cp1252" in " ".join(read(users="u.csv").understood)


def test_one_sheet_of_several_is_named(read):
    with pd.ExcelWriter("book.xlsx") as book:
        USERS[:1].to_excel(book, sheet_name="Old")
        USERS.to_excel(book, sheet_name="New")
    with pytest.raises(InputError, match="sheets Old, New"):
        read(users="book.xlsx")
    assert len(read(users="book.xlsx#New").user_ids) == 4


def test_ids_written_as_floats_match_whole_numbers(read):
    Path("s.csv").write_text("user_id,score\n2.0,1\n40.0,2\n")
    assert read(scores="s.csv").scores.users.tolist() == [1, 39]


def test_an_index_of_consecutive_ids_survives_parquet(read, people):
    people[["gender"]].set_axis(pd.RangeIndex(5, 45, name="user_id")).to_parquet("u.parquet")
    assert read(users="u.parquet").user_ids.tolist() == [str(n) for n in range(5, 45)]


@pytest.mark.parametrize("stored", [False, True])
def test_a_column_from_pd_cut_gives_its_bins(read, people, stored):
    people["age"] = pd.cut(people["user_id"], [0, 8, 30, 99])
    if stored:
        people.astype({"age": people["age"].cat.categories.dtype}).to_parquet("u.parquet")
    table = read({"sensitive_attributes": ["age"]}, users="u.parquet" if stored else people)
    groups = encode_column(table.user_table["age"], "age")
    assert (groups.names, groups.sizes.tolist()) == (["(0, 8]", "(8, 30]", "(30, 99]"], [8, 22, 10])


def test_numpy_vectors_need_their_ids(read):
    values, ids = np.arange(6.0).reshape(3, 2), ["9", "2", "5"]
    np.save("v.npy", values)
    np.save("ids.npy", ids)
    np.savez("v.npz", user_ids=ids, user_factors=values, item_factors=values[:1])
    Path("bare.txt").write_text("9\n2\n5\n")
    Path("headed.csv").write_text("user_id\n9\n2\n5\n")
    for source, id_source in [
        *(("v.npy", id_source) for id_source in ("ids.npy", "bare.txt", "headed.csv", [9, 2, 5])),
        (values, ids),
        ("v.npz", None),
    ]:
        vectors = read({"user_ids": id_source}, user_vectors=source).user_vectors
        assert (vectors.indices.tolist(), vectors.values.tolist()) == ([8, 1, 4], values.tolist())
    with pytest.raises(InputError, match="--user_ids"):
        read(user_vectors="v.npy")
    with pytest.raises(InputError, match="3 vectors, but user_ids has 2"):
        read({"user_ids": [1, 2]}, user_vectors="v.npy")
    np.save("objects.npy", values.astype(object))
    with pytest.raises(InputError, match="never loaded"):
        read({"user_ids": ids}, user_vectors="objects.npy")


@pytest.mark.parametrize(
    ("rows", "items"),
    [
        (['1\t"Heroes\t4', "2\tb\t3", '3\tsingle 12"\t5'], ['"Heroes', "b", 'single 12"']),
        (['1\t"Big" Band\t4', '2\t"12"" single"\t3'], ['"Big" Band', '12" single']),
        (['1\t"two\nlines"\t4', '2\t"a\tb"\t3'], ["two\nlines", "a\tb"]),
    ],
)
def test_between_tabs_a_quote_is_text_unless_it_encloses_a_cell(rows, items):
    Path("e.tsv").write_text("\n".join(["user_id\titem_id\trating", *rows]))
    assert list(Table("e.tsv", "").get_text("item_id")) == items


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["1,a,4", "1,a", "2,b,3"], "line 3: the row '1,a' has 2 cells"),
        (["1,a,4", *["2,b,3,web"] * 60], "line 3: .* has 4 cells"),
        (["1\ta\t4"] * 3, "line 2: .* separated by tabs, but the header by commas"),
        (["1,a,4", '1,"Heroes,4', "2,b,3", '3,single 12",5'], "line 3: a quote opens"),
    ],
)
def test_a_ragged_row_is_refused_with_its_line_number(rows, message):
    Path("e.csv").write_text("\n".join(["user_id,item_id,rating", *rows]))
    with pytest.raises(InputError, match=message):
        Table("e.csv", "")


@pytest.mark.parametrize("name", ["u.csv.gz", "u.zip", "u.xlsx", "u.feather", "u.json"])
def test_a_truncated_file_is_refused(name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:-20])
    with pytest.raises(InputError, match=name):
        Table(name, "")


def test_a_memory_error_is_not_reported_as_a_parse_error(monkeypatch):
    def raise_memory_error(*_):
        raise pa.ArrowMemoryError("malloc of size 64 failed")

    USERS.to_csv("u.csv")
    monkeypatch.setattr("pyarrow.csv.read_csv", raise_memory_error)
    with pytest.raises(InputError, match=r"ran out of memory while reading u\.csv"):
        Table("u.csv", "")


def test_an_atomic_file_is_read_in_its_stated_encoding_as_recbole_reads_it():
    path = Path("own.user")
    path.write_text("user_id:token\tcity:token\n1\tZ\u00fcrich\n", "utf-8")
    users = read_atomic(path, read_header(path, encoding="latin-1"), ["city"], encoding="latin-1")
    assert users["city"].tolist() == [path.read_text("latin-1").split()[-1]]
