"""Unused columns, maps of ids and vectors are checked against the other tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.io.vector_check import check_vector_fit

RNG = np.random.default_rng(2)
LIKED = RNG.random(200) < 0.6


def select_by_label(liked, other):
    return np.where(LIKED, liked, other)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ({"feedback": select_by_label("like", "dislike")}, {"positive_values": "like"}),
        ({"thumb": select_by_label("up", "down")}, {"positive_values": ["UP"]}),
        ({"Urteil": select_by_label("gut", "schlecht")}, {"positive_values": "gut"}),
        ({"vote": select_by_label("👍", "👎")}, {"positive_values": "👍"}),
        ({"kept": select_by_label("x", "")}, {"positive_values": "x"}),
        ({"answer": select_by_label(2, 1)}, {"positive_values": 2}),
        ({"label": select_by_label("good", "poor")}, {"positive_values": "good"}),
        (
            {"act": select_by_label(RNG.choice(["buy", "save"], 200), "skip")},
            {"positive_values": ["buy", "save"]},
        ),
        ({"quantity": select_by_label(RNG.integers(1, 9, 200), 0)}, {}),
        ({"seconds": select_by_label(100 * RNG.random(200), 0)}, {}),
        ({"mood": select_by_label(RNG.integers(1, 3, 200), -2)}, {}),
    ],
)
def test_a_column_that_could_say_what_is_liked_needs_an_option(read, pairs, column, options):
    (name,), test_rows = column, pairs.assign(**column)
    option = "label_column" if options else "rating_column"
    with pytest.raises(InputError, match=f"--{option}='{name}'"):
        read(test_interactions=test_rows)
    exports = read({option: name} | options, test_interactions=test_rows)
    relevant = (
        exports.user_ids[exports.test_pairs.users],
        exports.item_map.tokens[exports.test_pairs.items - 1],
    )
    assert set(zip(*relevant, strict=True)) == set(map(tuple, pairs[LIKED].astype(str).to_numpy()))
    assert len(read({"ignore_columns": name}, test_interactions=test_rows).test_pairs.users) == 200


def test_import_asks_too_and_writes_the_labels(people, pairs):
    events = pairs.assign(feedback=select_by_label("like", "dislike"))
    with pytest.raises(InputError, match="--positive_values"):
        recbole_fair.import_data("a", events, people)
    with pytest.raises(InputError, match="--rating_column='quantity'"):
        recbole_fair.import_data("a", pairs.assign(quantity=select_by_label(3, 0)), people)
    result = recbole_fair.import_data(
        "a", events, people, label_column="feedback", positive_values="like"
    )
    assert (
        pd.read_csv(result["folder"] / "a.inter", sep="\t")["label:float"].tolist()
        == LIKED.tolist()
    )


def test_ordinary_columns_beside_the_test_rows_are_ignored(read, pairs):
    test_rows = pairs.assign(
        device=select_by_label("web", "app"),
        weekday=RNG.integers(7, size=200),
        event=RNG.choice(["view", "add_to_cart", "purchase"], 200),
        quantity=select_by_label(1, 2),
        plan=np.where(pairs["user_id"] % 2, "free", "paid"),
        shelf=pairs["item_id"] % 4,
        row=range(200),
        note="none",
        dt=select_by_label("2024-01-01", "2024-01-02"),
        iteration=0,
    )
    assert len(read(test_interactions=test_rows).test_pairs.users) == 200
    assert read(
        interactions=pairs.assign(door=select_by_label("left", "right"))
    ).interactions.liked.all()


VALUES = RNG.normal(size=(40, 3)).astype(np.float32)
IDS, ROWS = np.arange(1, 41), RNG.permutation(40)


def read_sorted_vectors(read, ids, options=None, values=VALUES):
    vectors = read({"user_ids": ids} | (options or {}), user_vectors=values).user_vectors
    return vectors.values[np.argsort(vectors.indices)].tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"user_id": IDS, "row": ROWS},
        {"user_id": IDS, "index": ROWS + 1},
        {"user_idx": ROWS, "original": IDS},
        {"Inner ID": ROWS, "user_id": IDS, "name": "x"},
    ],
)
def test_a_map_from_ids_to_rows_is_followed(read, columns):
    pd.DataFrame(columns).to_csv("ids.csv", index=False)
    assert read_sorted_vectors(read, "ids.csv") == VALUES[ROWS].tolist()


def test_a_map_may_leave_out_a_row_of_padding(read):
    pd.DataFrame({"user_id": IDS, "row": ROWS + 1}).to_csv("ids.csv", index=False)
    padded = np.pad(VALUES, ((1, 0), (0, 0)))
    assert read_sorted_vectors(read, "ids.csv", values=padded) == VALUES[ROWS].tolist()


def test_a_column_that_could_be_the_rows_needs_an_option(read):
    table = pd.DataFrame({"user_id": IDS, "slot": ROWS, "age": RNG.integers(18, 40, 40)})
    with pytest.raises(InputError, match="--row_column='slot'"):
        read_sorted_vectors(read, table)
    assert read_sorted_vectors(read, table, {"row_column": "slot"}) == VALUES[ROWS].tolist()
    assert read_sorted_vectors(read, table, {"ignore_columns": "slot"}) == VALUES.tolist()
    assert read_sorted_vectors(read, table.assign(slot=range(40))) == VALUES.tolist()
    with pytest.raises(InputError, match="a row of its own"):
        read_sorted_vectors(read, table, {"row_column": "age"})
    with pytest.raises(InputError, match="a row of its own"):
        read_sorted_vectors(read, table[["user_id"]].assign(row=ROWS + 1000))
    with pytest.raises(InputError, match="data row 1: row is '#REF!'"):
        read_sorted_vectors(read, table[["user_id"]].assign(row=["#REF!", *ROWS[1:]]))
    assert read_sorted_vectors(read, table[["user_id"]].assign(row=IDS + 1000)) == VALUES.tolist()


def test_ids_that_could_be_the_rows_need_an_option(read):
    table = pd.DataFrame({"user_id": ROWS, "raw_id": IDS})
    with pytest.raises(InputError, match="--user_column='raw_id' --row_column='user_id'"):
        read_sorted_vectors(read, table)
    stated = {"user_column": "raw_id", "row_column": "user_id"}
    assert read_sorted_vectors(read, table, stated) == VALUES[ROWS].tolist()


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_map_with_no_header_is_not_a_list_of_ids(read, separator):
    Path("ids.txt").write_text(
        "".join(f"{a}{separator}{b}\n" for a, b in zip(IDS, ROWS, strict=True))
    )
    with pytest.raises(InputError, match="--columns"):
        read_sorted_vectors(read, "ids.txt")
    assert (
        read_sorted_vectors(read, "ids.txt", {"columns": ["user_id", "row"]})
        == VALUES[ROWS].tolist()
    )


def generate_interactions(user_count=400, row_count=15):
    """Return user and item vectors, and the user and item of the top pairs under noise."""
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(user_count, 8)), rng.normal(size=(150, 8))
    users[:, 0] = 1.5
    liked = np.argsort(-users @ items.T + rng.gumbel(size=(user_count, 150)))[:, :row_count]
    return users, items, np.arange(user_count).repeat(row_count), liked.ravel()


USERS, ITEMS, ROW_USERS, ROW_ITEMS = generate_interactions()
ROTATION = np.linalg.qr(RNG.normal(size=(8, 8)))[0]


@pytest.mark.parametrize(
    ("users", "items", "cause"),
    [
        (RNG.permutation(USERS), ITEMS, "wrong ids"),
        (np.roll(USERS, 1, axis=0), ITEMS, "wrong ids"),
        (USERS, ITEMS[np.argsort(np.arange(150).astype(str))], "wrong ids"),
        (RNG.permutation(USERS), RNG.permutation(ITEMS), "wrong ids"),
        (USERS @ ROTATION, ITEMS, "two models"),
        (USERS[:, ::-1], ITEMS, "two orders"),
    ],
)
def test_vectors_that_do_not_predict_the_interactions_are_refused(users, items, cause):
    with pytest.raises(InputError, match=rf"{cause}.*--skip_checks=\[vectors\]"):
        check_vector_fit(users, items, ROW_USERS, ROW_ITEMS)
    check_vector_fit(users, items, ROW_USERS, ROW_ITEMS, skip_checks=["vectors"])


def test_matching_vectors_pass_however_weak_and_so_does_data_that_shows_nothing():
    rng = np.random.default_rng(3)

    def add_noise(vectors, scale):
        return vectors + scale * rng.normal(size=vectors.shape)

    stretched = [vectors * rng.lognormal(0, 3, (len(vectors), 1)) for vectors in (USERS, ITEMS)]
    ratings = (
        (rated := rng.integers(150, size=len(ROW_USERS))),
        (USERS[ROW_USERS] * ITEMS[rated]).sum(1) + 30,
    )
    for arguments in [
        (add_noise(USERS, 6), ITEMS, ROW_USERS, ROW_ITEMS),
        (add_noise(USERS, 2), add_noise(ITEMS, 2), ROW_USERS, ROW_ITEMS),
        (*stretched, ROW_USERS, ROW_ITEMS),
        (add_noise(0 * USERS + USERS.mean(0), 0.01), ITEMS, ROW_USERS, ROW_ITEMS),
        (0 * USERS, 0 * ITEMS, ROW_USERS, ROW_ITEMS),
        (USERS, ITEMS, ROW_USERS, *ratings),
        (USERS, ITEMS, ROW_USERS, rated),
        (USERS[::-1], ITEMS, ROW_USERS[:300], ROW_ITEMS[:300]),
        (USERS, ITEMS, np.where(ROW_USERS % 2, ROW_USERS, -1), ROW_ITEMS),
    ]:
        assert check_vector_fit(*arguments) is None


def test_an_audit_checks_the_vectors_but_allows_other_scoring_beside_given_lists(read):
    def to_frame(values, kind):
        return pd.DataFrame(values).rename_axis(f"{kind}_id").sample(frac=1, random_state=0)

    rows = pd.DataFrame({"user_id": ROW_USERS, "item_id": ROW_ITEMS})
    sources = {"interactions": rows, "item_vectors": to_frame(ITEMS, "item")}
    assert read(user_vectors=to_frame(USERS, "user")[:300], **sources).user_vectors
    rotated, reversed_ = to_frame(USERS @ ROTATION, "user"), to_frame(USERS[::-1], "user")
    assert read(user_vectors=rotated, recommendations=rows, **sources).lists
    with pytest.raises(InputError, match="two models"):
        read(user_vectors=rotated, **sources)
    with pytest.raises(InputError, match="wrong ids"):
        read(user_vectors=reversed_, recommendations=rows, **sources)


@pytest.mark.parametrize("times", [["1700000000", "1700000500"], ["5", "12"], ["1.7e12", "20.5"]])
@pytest.mark.parametrize("missing_value", ["NA", "null", "\\N", "soon"])
def test_one_missing_time_among_numbers_is_counted(people, times, missing_value):
    Path("e.csv").write_text(
        "user_id,item_id,time\n1,a,{}\n2,a,{}\n2,b,{}\n".format(*times, missing_value)
    )
    if missing_value == "soon":
        with pytest.raises(InputError, match="data row 3: time is 'soon'"):
            recbole_fair.import_data("a", "e.csv", people)
        return
    result = recbole_fair.import_data("a", "e.csv", people)
    assert "left out 1 rows with no time" in " ".join(result["understood"])
    written = pd.read_csv(result["folder"] / "a.inter", sep="\t")["timestamp:float"]
    assert written.tolist() == list(map(float, times))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_text_has_no_rows(read, encoding):
    Path("u.csv").write_text("", encoding=encoding)
    with pytest.raises(InputError, match="has no rows"):
        read(users="u.csv")
