import numpy as np
import pandas as pd
import pytest
from planted import write
from support import own_dataset

import recbole_fair
from recbole_fair.data.group_encoder import encode_column, encode_item_column


def get_group_sizes(groups):
    return dict(zip(groups.names, groups.sizes.tolist(), strict=True))


@pytest.mark.parametrize(
    ("values", "expected", "expected_note"),
    [
        (["F", "F", "f", "Female", "M", " m", "M"], {"F": 4, "M": 3}, "'F' (2), 'Female' (1), 'f'"),
        (
            ["Caf\u00e9", "Caf\u00e9", "Cafe\u0301", "a b", "a b", "a\u00a0b"],
            {"a b": 3, "Caf\u00e9": 3},
            "one group",
        ),
        (
            ["F", "M", "Unknown", "N/A", "NULL", "?", "Other"],
            {"F": 1, "M": 1, "Other": 1},
            "'N/A' (1)",
        ),
        (["NA", "EU", "n/a"], {"EU": 1, "NA": 1}, "'NA' is taken for a group"),
        (["1", "2.0", "2", "NA"], {"1": 1, "2": 2}, "mean unknown: 'NA'"),
    ],
)
def test_spellings_are_one_group_and_words_for_unknown_are_none(
    read, values, expected, expected_note
):
    exports = read(users=pd.DataFrame({"user_id": range(len(values)), "gender": values}))
    assert get_group_sizes(encode_column(exports.user_table["gender"], "gender")) == expected
    assert expected_note in " ".join(exports.notes)


def test_runs_merge_spellings_unless_disabled(tables):
    inter, users = tables
    women = (users["gender:token"] == "F").to_numpy().nonzero()[0]
    users.loc[women[:3], "gender:token"] = ["f", "f", "unknown"]
    write(".", "own", inter, users)
    dataset = own_dataset()
    assert get_group_sizes(dataset.attributes["gender"]) == {
        "F": len(women) - 1,
        "M": 120 - len(women),
    }
    assert len(dataset.notes) == 2
    as_stored = own_dataset(unknown_values=[], merge_spellings=False)
    assert as_stored.attributes["gender"].names == ["F", "M", "f", "unknown"]


@pytest.mark.parametrize(
    "name", ["race/ethnicity", "a*b", "size: token", "rating", "label", "性别"]
)
def test_any_name_works_as_an_attribute(people, pairs, name):
    users = people.assign(gender=["[PAD]", '"x" y'] * 20).rename(columns={"gender": name})
    events = pairs.assign(rating=np.arange(200) % 5 + 1)
    recbole_fair.import_data("own", events, users, data_path=".", sensitive_attributes=[name])
    dataset = own_dataset(sensitive_attributes=[name])
    assert get_group_sizes(dataset.attributes[name]) == {"[PAD]": 20, '"x" y': 20}
    assert dataset.inter_feat["label"].mean() == 0.4


def test_a_runs_activity_counts_training_rows_and_needs_no_user_file(tables):
    inter, users = tables
    inter = inter[inter.groupby("user_id:token").cumcount() < 4 + inter.index // 15 % 12]
    write(".", "own", inter, None)
    train = own_dataset(
        sensitive_attributes=["activity"], attribute_bins={"activity": [5]}
    ).build()[0]
    # Users have 4 to 15 rows, of which two are held out.
    assert get_group_sizes(train.attributes["activity"]) == {"under 5": 30, "5 and over": 90}
    write(".", "own", inter, users)
    crossed = own_dataset(sensitive_attributes=["gender*activity"]).build()[0]
    assert len(crossed.attributes["gender*activity"].names) == 8
    write(".", "own", inter, users.rename(columns={"region:token": "activity:token"}))
    assert own_dataset(sensitive_attributes="activity").attributes["activity"].names[0] == "EU"


def test_imported_item_attributes_reach_a_run_and_are_no_features(people, pairs):
    genres = ["Film Noir|War", "War", "Drama"] * 10
    items = pd.DataFrame(
        {"movieId": range(100, 130), "title": [f"Part {n}" for n in range(30)], "genre": genres}
    )
    result = recbole_fair.import_data("own", pairs, people, items=items, data_path=".")
    assert result["options"]["item_attributes"] == ["genre"]
    base = own_dataset(task="ranking").build()[0]
    train = own_dataset(task="ranking", item_attributes=["genre"]).build()[0]
    assert (train.item_feat, train.fingerprint()) == (None, base.fingerprint())
    assert train.item_names[train.token2id("item_id", "107")] == "Part 7"
    names, indices, codes = encode_item_column(train.item_table["genre"])
    assert names == ["Drama", "Film_Noir", "War"]
    assert set(train.item_tokens[indices[codes == 1]]) == {str(n) for n in range(100, 130, 3)}
