import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import write
from support import config, own_config, own_dataset, trained

from recbole_fair import InputError
from recbole_fair.data.splits import draw_stable_permutation
from recbole_fair.datasets.dataset import FairDataset


def fingerprint(**options):
    return own_dataset(**options).build()[0].fingerprint()


def groups_by_user(dataset, attribute):
    return dict(zip(dataset.user_tokens[1:], dataset.attributes[attribute].labels[1:], strict=True))


AS_PEOPLE_SAVE = {
    "commas": lambda text: text.replace("\t", ","),
    "semicolons": lambda text: text.replace("\t", ";"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title": lambda text: "Export of May\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n\t\t\t\n", 3) + "\n \n",
    "upper-case header": lambda text: text.split("\n")[0].upper() + "\n" + text.split("\n", 1)[1],
    "padded cells": lambda text: text.replace("\t", " \t "),
    "trailing separator": lambda text: text.replace("\n", "\t\n"),
    "quoted": lambda text: '"' + text.replace("\t", '"\t"').replace("\n", '"\n"')[:-1],
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("change", AS_PEOPLE_SAVE)
def test_files_as_people_save_them_give_the_clean_result(tables, change):
    directory = write(".", "own", *tables)
    clean = fingerprint()
    for path in directory.iterdir():
        path.write_bytes(AS_PEOPLE_SAVE[change](path.read_text()).encode())
    assert fingerprint() == clean


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("inter", lambda t: t + "\n9\ti1\tgood\t5\n", "line 1803: rating is 'good'"),
        ("inter", lambda t: t + "9\ti1\t\t5\n", "line 1802: rating is empty"),
        ("inter", lambda t: t + "9\ti1\tinf\t5\n", "not a finite number"),
        ("inter", lambda t: t + "\ti1\t3\t5\n", "user_id is empty"),
        ("inter", lambda t: t + "9\ti1\n", "has 2 cells"),
        ("inter", lambda t: t.replace("\t", ",").replace(",", "\t", 3), "separated by commas"),
        ("inter", lambda t: t.replace("rating:float", "rating"), "no valid type"),
        ("inter", lambda t: t.replace("rating:float", "rating:token"), "must be rating:float"),
        ("inter", lambda t: t.replace("item_id", "film"), "no column 'item_id'"),
        ("inter", lambda t: t.split("\n", 1)[1], "no header"),
        ("inter", lambda t: t.split("\n")[0] + "\n", "rows"),
        ("inter", lambda t: t + "9\ti1\t10\t5\n", "say which count as a click"),
        ("user", lambda t: t.replace("\tF\t", "\tM\t"), "only one group"),
        ("user", lambda t: t + "001\tX\t3\tEU\n", "different rows for user_id '001'"),
        ("user", lambda t: "\0".join(t), "not text in a known encoding"),
    ],
)
def test_malformed_files_name_the_cause(tables, suffix, damage, message):
    path = write(".", "own", *tables) / f"own.{suffix}"
    path.write_bytes(damage(path.read_text()).encode("latin-1"))
    with pytest.raises(InputError, match=message):
        own_dataset()


@pytest.mark.parametrize(
    ("encoding", "group", "options"),
    [
        ("cp1252", "Süd", {}),
        ("utf-16", "Süd", {}),
        ("utf-32", "南", {}),
        ("cp1251", "Юг", {"encoding": "cp1251"}),
        ("utf-16-be", "Юг", {"encoding": "utf-16-be"}),
    ],
)
def test_atomic_files_are_decoded_as_tables_are(tables, encoding, group, options):
    for path in write(".", "own", *tables).iterdir():
        path.write_text(path.read_text().replace("EU", group), encoding=encoding)
    dataset = own_dataset(sensitive_attributes=["region"], **options)
    assert (len(dataset), set(dataset.attributes["region"].names)) == (1800, {"NA", "SA", group})


def test_a_missing_file_or_attribute_says_what_to_do(tables):
    directory = write(".", "own", *tables)
    with pytest.raises(InputError, match="has: gender, age, region"):
        own_dataset(sensitive_attributes=None)
    (directory / "own.user").unlink()
    with pytest.raises(InputError, match=r"own\.user does not exist"):
        own_dataset()


def test_unknown_users_are_trained_and_counted_but_form_no_group(tables):
    inter, users = tables
    users.loc[0, "region:token"], users.loc[1, "region:token"] = "", "None"
    users.loc[2, "region:token"] = "?"
    write(".", "own", inter, users.drop(index=3))
    options = {"sensitive_attributes": ["region"], "missing_values": ["?"], "epochs": 1}
    experiment = trained(own_config("MACE", **options))
    regions = groups_by_user(experiment.train_split, "region")
    assert [regions[user] for user in ("001", "002", "003", "004")] == [None, "None", None, None]
    result = experiment.result()
    assert list(result["groups"]["region"]["sizes"]) == ["EU", "NA", "None", "SA"]
    assert result["groups"]["region"]["unknown"] == 3
    assert result["rows"]["test"] == len(users)


def test_numbers_are_binned_and_crossed_and_a_missing_one_is_not_the_mean(tables):
    inter, users = tables
    users["age:float"] = [np.nan, 29.9, 30, 50, *users["age:float"][4:]]
    users.loc[:3, "gender:token"] = "F"
    write(".", "own", inter, users)
    dataset = own_dataset(sensitive_attributes=["gender*age"], attribute_bins={"age": [30, 50]})
    found = list(groups_by_user(dataset, "gender*age").values())[:4]
    assert found == [None, "F*under 30", "F*[30, 50)", "F*50 and over"]
    with pytest.raises(InputError, match="Bin it"):
        own_dataset(sensitive_attributes=["age"], max_groups=10)


def test_events_a_second_apart_keep_their_order_and_ratings_stay(tables):
    inter, users = tables
    write(".", "own", inter.sample(frac=1, random_state=0), users)
    _, valid, test = own_dataset().build()
    for split, from_end in ((test, -1), (valid, -2)):
        expected = inter.groupby("user_id:token").nth(from_end).to_numpy()[:, :3]
        rows = split.rows()
        found = zip(split.user_tokens[rows.users], split.item_tokens[rows.items], strict=True)
        assert set(found) == {(user, item) for user, item, _ in expected}
        assert (rows.labels == (split.inter_feat["rating"] >= 4)).all()


def test_sequence_fields_load_with_empty_cells_and_absent_items(tables):
    items = pd.DataFrame(
        {
            "item_id:token": ["i1", "i2", "i3"],
            "tags:token_seq": ['"odd b', "", "b"],
            "sizes:float_seq": ["1 2", "", "3"],
            "year:token": ["1990", "", "1991"],
        }
    )
    directory = write(".", "own", *tables)
    items.to_csv(directory / "own.item", sep="\t", index=False, quoting=csv.QUOTE_NONE)
    train = own_dataset(load_col={"item": "*"}).build()[0]
    features = train.item_feat[train.token2id("item_id", ["i1", "i2", "i3", "i4"])]
    tags = train.id2token("tags", features["tags"]).tolist()
    assert tags == [['"odd', "b"], ["[PAD]"] * 2, ["b", "[PAD]"], ["[PAD]"] * 2]
    assert features["sizes"].tolist() == [[1, 2], [0, 0], [3, 0], [0, 0]]
    assert features["year"].tolist() == [1, 0, 2, 0]
    assert train.item_feat["year"].min() == 0


def test_recboles_filters_keep_their_meaning(tables):
    inter, users = tables
    write(".", "own", pd.concat([inter, inter[:50]]), users)
    dataset = own_dataset(
        rm_dup_inter="first",
        val_interval={"rating": "[2,inf)", "region": ["EU", "NA"]},
        user_inter_num_interval="[12,inf)",
        item_inter_num_interval=[10, 1000],
    )
    kept = inter[inter["rating:float"] >= 2].merge(users[users["region:token"] != "SA"])
    for _ in range(20):
        sizes = [kept.groupby(key).transform("size") for key in ("user_id:token", "item_id:token")]
        kept = kept[(sizes[0] >= 12) & (sizes[1] >= 10)]
    assert 0 < len(kept) == len(dataset)
    assert set(dataset.user_tokens[1:]) == set(kept["user_id:token"])


def test_data_without_time_is_split_at_random_unless_time_order_was_asked_for(tables):
    inter, users = tables
    write(".", "own", inter.drop(columns="timestamp:float"), users)
    assert [len(split) for split in own_dataset().build()] == [1440, 180, 180]
    with pytest.raises(InputError, match="orders by time"):
        own_dataset(eval_args={"order": "TO"})
    with pytest.raises(InputError, match="base_model=DeepModel"):
        trained(own_config("DIN"))


def test_ready_made_splits_are_used_as_they_are(tables):
    inter, users = tables
    directory = write(".", "own", None, users)
    for name, part in {"a": inter[:1000], "b": inter[1000:1300], "c": inter[1300:]}.items():
        part.to_csv(directory / f"own.{name}.inter", sep="\t", index=False)
    splits = own_dataset(benchmark_filename=["a", "b", "c"]).build()
    assert [len(split) for split in splits] == [1000, 300, 500]


def test_the_seed_alone_fixes_the_split_and_the_hidden_users(tables):
    write(".", "own", *tables)
    options = {
        "eval_args": {"split": {"RS": [8, 1, 1]}, "order": "RO"},
        "hidden_attribute_ratio": 0.25,
    }
    assert fingerprint(**options) == fingerprint(model="MACE", **options)
    assert fingerprint(**options) != fingerprint(seed=1, **options)
    assert own_dataset(**options).hidden.sum() == 30
    # Stored runs are split again when they are opened, so this order may never change.
    assert draw_stable_permutation(6, 2020, "split").tolist() == [0, 1, 4, 3, 5, 2]


def test_ml_100k_keeps_its_ratings_and_heeds_data_path(tables):
    dataset = FairDataset(config(dataset="ml-100k", load_col={"item": ["item_id", "class"]}))
    assert (len(dataset), dataset.inter_feat["rating"].max()) == (100_000, 5)
    assert len(dataset.attributes["occupation"].names) == 21
    write(".", "ml-100k", *tables)
    own = FairDataset(config(dataset="ml-100k", data_path=".", sensitive_attributes="gender"))
    assert len(own) == 1800


def test_the_shipped_tiny_set_is_the_generated_one(tables):
    shipped = Path(FairDataset(config()).dataset_path) / "tiny.inter"
    assert shipped.read_text() == (write(".", "own", *tables) / "own.inter").read_text()
