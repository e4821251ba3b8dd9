"""Generated rows in each publisher's layout, with the defects that the real files have."""

import gzip
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import config

from recbole_fair.datasets.dataset import FairDataset


def read_atomic_rows(name, suffix):
    path = f"dataset_atomic/{name}/{name}.{suffix}"
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False).to_numpy().tolist()


@pytest.mark.parametrize("packing", ["zip", "gztar", None])
def test_lastfm(command, packing):
    directory = Path("raw/lastfm-dataset-360K")
    directory.mkdir(parents=True)
    (directory / "usersha1-artmbid-artname-plays.tsv").write_bytes(
        b'a\tid1\t"weird al\t1\na\t\t"x" \xff\t100\nb\tid1\tother name\t4\nb\tid1\tagain\t6\n'
        b"b\tid2\tnever\t0\nb\t\t\t5\nbroken line\n"
    )
    (directory / "usersha1-profile.tsv").write_text("a\tf\t-1337\tX\t\nb\t\t22.0\tY\tMay 1, 2007\n")
    raw = shutil.make_archive("packed", packing, "raw") if packing else "raw"
    status, _, stderr = command("convert", "lastfm-360k", f"--raw_path={raw}")
    assert status == 0
    assert read_atomic_rows("lastfm-360k", "inter") == [
        ["a", "id1", "1"],
        ["a", 'name:"x" \\xff', "5"],
        ["b", "id1", "3"],
    ]
    assert read_atomic_rows("lastfm-360k", "user") == [["a", "f", "", "X"], ["b", "", "22", "Y"]]
    for rule in ("play count: 2", "known by name: 1", "added up: 1", "6-99: 1", "of cells: 1"):
        assert rule in stderr


def test_renttherunway(command):
    def make_review(user, rating, age, day=2):
        return {
            "user_id": user,
            "item_id": "9",
            "rating": rating,
            "review_date": f"May {day}, 2016",
        } | ({"age": age} if age else {})

    reviews = [
        make_review("01", "10", "28", day=3),
        make_review("01", "4", "28"),
        make_review("2", None, "30"),
    ]
    reviews += [make_review("3", "8", None), make_review("4", "6", "117")]
    Path("r.json.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, reviews)).encode()))
    status, _, stderr = command("convert", "renttherunway", "--raw_path=r.json.gz")
    assert status == 0
    assert read_atomic_rows("renttherunway", "inter")[0] == ["01", "9", "10", "1462233600"]
    assert read_atomic_rows("renttherunway", "user") == [["01", "28"], ["3", ""], ["4", "117"]]
    for rule in ("id or date: 1", "same user and item: 1", "0-119: 1"):
        assert rule in stderr
    dataset = FairDataset(config(dataset="renttherunway", shift_distributions={"age": None}))
    assert dataset.inter_feat["label"].tolist() == [1, 0, 0]
    assert dataset.attributes["age"].names == ["[20, 30)", "110 and over"]


def test_insurance(command):
    status, _, stderr = command("convert", "insurance")
    assert (status, "Train.csv" in stderr, "kaggle" in stderr) == (2, True, True)
    Path("Train.csv").write_text(
        "ID,join_date,sex,marital_status,birth_year,branch_code,occupation_code,"
        "occupation_category_code,P1,P2\nA,1/2/2019,F,f,1987,B,O,C,0,1\nB,,M,S,1990,B,O,D,1,1\n"
        "B,,M,S,1990,B,O,D,1,1\nC,,M,S,1990,B,O,D,x,1\n"
    )
    status, _, stderr = command("convert", "insurance", "--raw_path=Train.csv")
    assert status == 0
    assert read_atomic_rows("insurance", "inter") == [
        ["A", "P1", "0"],
        ["A", "P2", "1"],
        ["B", "P1", "1"],
        ["B", "P2", "1"],
    ]
    assert read_atomic_rows("insurance", "user")[0][:4] == ["A", "F", "", "C"]
    assert stderr.count(": 1\n") == 3
