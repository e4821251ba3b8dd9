"""IdMap, GroupEncoder and ItemLists, against literal forms of their definitions."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_fair import InputError
from recbole_fair.data.group_encoder import GroupEncoder
from recbole_fair.data.ids import IdMap, argsort_ids, normalize_id, normalize_ids
from recbole_fair.data.item_lists import ItemLists

OPTIONS = SimpleNamespace(attribute_bins={}, bin_numbers=True, max_groups=200, merge_spellings=True)
ENCODER = GroupEncoder(
    names={"religion": ["None", "Some"], "age": ["under 30", "30 and over"], "gender": ["F", "M"]},
    attribute_bins={"age": [30]},
)


def build_id_map(ids):
    return IdMap(pd.Index(normalize_ids(ids).to_pandas()), ids.type)


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([2**63 - 1, 1234567890123456789, -5]),
        pa.array([2**64 - 1, 3], pa.uint64()),
        pa.array([7, 3], pa.int16()),
        pa.array([10**30, 3], pa.decimal128(38, 0)),
        pa.array(["7", "007", "A0EE-BC99"]),
        pa.array(["7", "8"]),
    ],
)
def test_ids_keep_their_value_and_type(ids):
    id_map = build_id_map(ids)
    indices = id_map.encode_values(ids.to_pylist())
    assert indices.tolist() == id_map.encode(id_map.tokens).tolist() == [*range(1, len(ids) + 1)]
    assert id_map.decode(indices).equals(ids)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["1234567890123456789", "2"], [1234567890123456789, 2]),
        (["007", "2"], ["007", "2"]),
        (["9" * 25, "2"], ["9" * 25, "2"]),
    ],
)
def test_untyped_ids_are_integers_only_if_none_changes(tokens, expected):
    assert IdMap(pd.Index(tokens)).decode(np.array([1, 2, 0])).to_pylist() == [*expected, None]


@pytest.mark.parametrize(("token", "expected"), [("guest", "guest"), ("007", "007"), ("300", 300)])
def test_an_id_from_another_table_is_never_forced_into_the_input_type(token, expected):
    id_map = build_id_map(pa.array([7], pa.int8())).extend(pd.Index([token]))
    assert id_map.to_arrow()[1].as_py() == expected


@pytest.mark.parametrize("value", [7, 7.0, np.float32(7), np.int64(7), " 7", "7.0", "7.00 "])
def test_scalar_and_vectorized_normalization_agree(value):
    assert normalize_id(value) == normalize_ids(pa.array([value]))[0].as_py() == "7"


def test_unknown_ids_get_the_padding_index_until_the_map_is_extended():
    id_map, query = IdMap(pd.Index(["b", "a"])), pd.Index(["c", "a"])
    assert id_map.encode(query).tolist() == [0, 2]
    assert id_map.extend(query).encode(query).tolist() == [3, 2]
    assert argsort_ids(pd.Index(["10", "9"])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"religion": "None", "age": "30", "gender": "Female"}, [0, 1, 0]),
        ({"religion": None, "age": 29, "gender": " male"}, [-1, 0, 1]),
        ({"religion": "some", "age": "under 30", "gender": "X"}, [1, 0, -1]),
    ],
)
def test_a_row_and_a_table_are_encoded_alike(values, expected):
    assert list(ENCODER.transform_row(values).values()) == expected
    assert [g.codes[0] for g in ENCODER.transform(pd.DataFrame([values])).values()] == expected


@pytest.mark.parametrize("values", [{}, {"age": ""}, {"Age": "unknown"}, {"age": np.nan}])
def test_a_missing_value_is_in_no_group(values):
    assert set(ENCODER.transform_row(values).values()) == {-1}


def test_an_unknown_attribute_name_is_refused():
    with pytest.raises(InputError, match=r"'sex' is not an attribute.*religion, age, gender"):
        ENCODER.transform_row({"sex": "F"})


def test_a_stored_encoder_reproduces_fitted_bins_and_crossed_groups():
    users = pd.DataFrame({"age": np.arange(18, 78), "gender": ["F", "M"] * 30})
    encoder, groups = GroupEncoder.fit_transform(users, ["gender*age"], OPTIONS)
    restored = GroupEncoder.model_validate_json(encoder.model_dump_json())
    expected = groups["gender*age"].codes
    assert expected.tolist() == [4 * (row % 2) + row // 15 for row in range(60)]
    served = users.replace({"F": "female", "M": "MALE"})[::7]
    assert restored.transform(served)["gender*age"].codes.tolist() == expected[::7].tolist()
    codes = [restored.transform_row(row)["gender*age"] for row in served.to_dict("records")]
    assert codes == expected[::7].tolist()


@pytest.mark.parametrize(
    ("row_counts", "names", "codes"),
    [
        (
            [1, 2, 3, 4, 5, 6, 7, 8, 0],
            ["under 3", "[3, 5)", "[5, 7)", "7 and over"],
            [0, 0, 1, 1, 2, 2, 3, 3, 0],
        ),
        ([1] * 8 + [2], ["under 2", "2 and over"], [0] * 8 + [1]),
    ],
)
def test_activity_is_in_quartiles_of_the_users_who_have_rows(row_counts, names, codes):
    users = pd.DataFrame(index=range(9))
    _, groups = GroupEncoder.fit_transform(users, ["activity"], OPTIONS, np.array(row_counts))
    assert (groups["activity"].names, groups["activity"].codes.tolist()) == (names, codes)


@given(st.lists(st.lists(st.integers(1, 50), max_size=9), min_size=1), st.integers(1, 10))
def test_item_lists_match_python_lists(rows, k):
    items = np.array([item for row in rows for item in row], dtype=int)
    lengths = np.array([len(row) for row in rows])
    lists = ItemLists.from_lengths(np.arange(len(rows)), lengths, items, -items.astype(float))
    top = lists.select_top_k(k)
    matrix = top.to_item_matrix()
    assert [row[row > 0].tolist() for row in matrix] == [row[:k] for row in rows]
    assert np.array_equal(top.to_score_matrix(), np.where(matrix > 0, -matrix, -np.inf))
    assert ItemLists.from_matrix(top.users, matrix).offsets.tolist() == top.offsets.tolist()
    assert lists.get_ranks().tolist() == [rank for row in rows for rank in range(len(row))]
    blocks = [lists.select_lists(indices) for indices in lists.iterate_blocks()]
    by_user = {
        user: block.items[block.get_list_indices() == index].tolist()
        for block in blocks
        for index, user in enumerate(block.users)
    }
    assert by_user == dict(enumerate(rows))
