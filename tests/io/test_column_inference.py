"""The role of an ambiguous column is inferred from its values, or an error names the option."""

import numpy as np
import pandas as pd
import pytest

from recbole_fair import InputError

RNG = np.random.default_rng(1)
LABELS, STARS, PROBABILITIES = RNG.integers(2, size=200), RNG.integers(1, 6, 200), RNG.random(200)
RANKS = np.tile([5, 4, 3, 2, 1], 40)


def get_pairs(exports, part):
    users, items = exports.user_ids[part.users], exports.item_map.tokens[part.items - 1]
    return sorted(zip(users.astype(int), items.astype(int), strict=True))


def get_listed_items(exports):
    items = exports.item_map.tokens.to_numpy()[exports.lists.to_item_matrix() - 1].astype(int)
    return items[np.argsort(exports.lists.users)].ravel().tolist()


@pytest.mark.parametrize(
    "column",
    [
        *({name: LABELS} for name in ("label", "rating", "relevant")),
        {"rating": 2 * LABELS - 1},
        {"relevance": LABELS * STARS},
        {"Clicked": np.where(LABELS, "yes", "no"), "rating": STARS},
    ],
)
def test_zeros_are_never_relevant(read, pairs, column):
    exports = read(recommendations=pairs, test_interactions=pairs.assign(**column))
    assert get_pairs(exports, exports.test_pairs) == sorted(
        map(tuple, pairs[LABELS == 1].to_numpy())
    )
    assert f"{(LABELS == 0).sum()} have a label or rating of 0" in exports.understood[-1]


def test_an_unknown_column_of_zeros_and_ones_raises(read, pairs):
    test_rows = pairs.assign(ok=LABELS)
    with pytest.raises(InputError, match="--label_column='ok'"):
        read(test_interactions=test_rows.assign(rating=STARS))
    with pytest.raises(InputError, match="--target_column='ok'"):
        read(scores=test_rows.assign(score=PROBABILITIES, rating=STARS))
    assert (
        len(read({"label_column": "ok"}, test_interactions=test_rows).test_pairs.users)
        == LABELS.sum()
    )
    assert len(read({"ignore_columns": "ok"}, test_interactions=test_rows).test_pairs.users) == 200
    # It tells users apart, so it is no label.
    exports = read(interactions=pairs.assign(premium=pairs["user_id"] % 2))
    assert exports.interactions.liked.all()
    assert "Not used: 'premium'" in exports.understood[1]


@pytest.mark.parametrize(
    ("columns", "task", "targets"),
    [
        ({"score": PROBABILITIES, "target": 2 * LABELS - 1}, "click", LABELS),
        ({"score": PROBABILITIES, "rating": STARS, "clicked": LABELS}, "click", LABELS),
        ({"score": 6 * PROBABILITIES - 3, "rating": STARS, "clicked": LABELS}, "click", LABELS),
        ({"score": 1 + 4 * PROBABILITIES, "rating": STARS, "clicked": LABELS}, "rating", STARS),
        (
            {"prediction": LABELS[::-1], "probability": PROBABILITIES, "y_true": LABELS},
            "click",
            LABELS,
        ),
    ],
)
def test_the_target_is_the_one_that_the_scores_predict(read, pairs, columns, task, targets):
    exports = read(scores=pairs.assign(**columns))
    assert (exports.task, exports.scores.targets.tolist()) == (task, targets.tolist())
    assert len(set(exports.scores.scores)) == 200


@pytest.mark.parametrize(
    ("columns", "option"),
    [
        ({"score": PROBABILITIES, "clicked": LABELS, "purchased": LABELS[::-1]}, "target_column"),
        ({"score": STARS, "prediction": 1 + 4 * PROBABILITIES}, "score_column"),
        ({"score": PROBABILITIES, "track_id": STARS, "artist_id": LABELS}, "item_column"),
    ],
)
def test_two_candidates_raise(read, pairs, columns, option):
    with pytest.raises(InputError, match=f"--{option}"):
        read(scores=pairs[["user_id"]].assign(**columns))


def test_a_specified_column_must_be_in_some_table(read, pairs):
    with pytest.raises(InputError, match="No table has the column 'clickd'"):
        read({"target_column": "clickd"}, scores=pairs.assign(score=PROBABILITIES, clicked=LABELS))


@pytest.mark.parametrize("name", ["user_no", "person"])
def test_a_row_counter_is_not_taken_for_the_id(read, people, pairs, name):
    users = people[::-1].rename(columns={"user_id": name}).assign(id=range(1, 41))
    scores = pairs.assign(score=PROBABILITIES, id=range(200))
    with pytest.raises(InputError, match=f"'{name}'.*--user_column"):
        read(users=users, scores=scores)
    exports = read({"user_column": name}, users=users, scores=scores)
    assert exports.user_table["gender"][exports.scores.users[0]] == "F"


def test_of_two_candidates_the_id_is_the_one_that_other_tables_use(read, people, pairs):
    users = people.rename(columns={"user_id": "id"}).assign(customer=lambda t: "c" + t["gender"])
    assert read(users=users, scores=pairs.assign(score=PROBABILITIES)).user_ids[0] == "1"


def test_ids_that_a_spreadsheet_changed_are_refused(read, people, pairs):
    scores = pairs.assign(score=PROBABILITIES)
    with pytest.raises(InputError, match="leading zeros, such as '1' and '01'"):
        read(users=people.assign(user_id=[f"{n:02}" for n in range(1, 41)]), scores=scores)
    with pytest.raises(InputError, match="lost digits"):
        read(scores=scores.assign(item_id="9.78031E+12"))
    with pytest.raises(InputError, match="lose digits"):
        read(scores=scores.assign(item_id=1e18))


@pytest.mark.parametrize(
    "column", [{"rank": RANKS}, {"ranking": RANKS}, {"Pos": RANKS - 1}, {"score": -RANKS / 7}]
)
def test_lists_follow_their_rank_whatever_the_order_of_rows(read, pairs, column):
    exports = read(recommendations=pairs.assign(**column).sample(frac=1, random_state=0))
    assert (
        get_listed_items(exports)
        == pairs["item_id"].to_numpy().reshape(40, 5)[:, ::-1].ravel().tolist()
    )


def test_an_order_that_is_ambiguous_raises(read, pairs):
    with pytest.raises(InputError, match="--rank_column='slot'"):
        read(recommendations=pairs.assign(slot=RANKS))
    with pytest.raises(InputError, match="first rank has the lowest score"):
        read(recommendations=pairs.assign(rank=RANKS, score=RANKS / 7))
    with pytest.raises(InputError, match="scattered"):
        read(recommendations=pairs.sample(frac=1, random_state=0))
    agreeing = pairs.assign(slot=6 - RANKS, price=pairs["item_id"] * 1.5)
    assert get_listed_items(read(recommendations=agreeing)) == pairs["item_id"].tolist()


def test_short_lists_end_in_padding(read):
    rows = pd.DataFrame({"user_id": [2, 2, 77], "item_id": ["b", "a", "c"]})
    exports = read(recommendations=rows, item_vectors=pd.DataFrame({"id": ["c", "b"], "x": 0.5}))
    assert exports.item_map.tokens.tolist() == ["c", "b", "a"]
    assert (exports.lists.users.tolist(), exports.lists.to_item_matrix().tolist()) == (
        [1, 40],
        [[2, 3], [1, 0]],
    )
    assert exports.user_table["gender"].isna().tolist() == [False] * 40 + [True]


@pytest.mark.parametrize("names", [["f0", "f1", "f2"], ["x", "y", "z"]])
def test_a_counter_or_a_time_is_not_a_dimension(read, people, names):
    values = RNG.normal(size=(40, 3)).astype(np.float32)
    vectors = pd.DataFrame(values, RNG.permutation(40), names).assign(user_id=range(1, 41))
    extra = {
        "row": range(40),
        "updated": 1.7e9 + PROBABILITIES[:40],
        "day": "2024-01-02",
        "gender": 1,
    }
    vectors.assign(**extra).to_parquet("v.parquet")
    vectors.assign(**extra).to_csv("v.csv")
    for source in ("v.parquet", "v.csv"):
        assert read(user_vectors=source).user_vectors.values.tolist() == values.tolist()


def test_other_numbers_beside_the_dimensions_raise(read, people):
    vectors = people.assign(f0=PROBABILITIES[:40], f1=0.5, bias=PROBABILITIES[40:80])
    with pytest.raises(InputError, match=r"--dimension_columns=.*bias"):
        read(user_vectors=vectors)
    for option, width in {"dimension_columns": 3, "ignore_columns": 2}.items():
        assert read({option: ["bias"]}, user_vectors=vectors).user_vectors.values.shape[1] == width


def test_rows_that_are_left_out_are_counted(read, pairs):
    rows = pairs.assign(rating=STARS).astype(float)
    rows.loc[:2, "rating"], rows.loc[7, "user_id"] = np.nan, np.nan
    exports = read(interactions=rows)
    assert len(exports.interactions.users) == 196
    assert "1 rows with no user id" in exports.understood[2]
    assert "3 rows with no rating" in exports.understood[3]


def test_an_item_may_be_in_several_groups_however_that_is_written(read, pairs):
    forms = [
        {"item_id": [100, 101], "genre": ["War|Film Noir", "war"]},
        {"item_id": [100, 101], "genre": [["War", "Film Noir"], ["War"]]},
        {"item_id": [100, 101], "genre": ["['War', 'Film Noir']", '["War"]']},
        {"item_id": [100, 101, 100], "genre": ["War", "War", "Film Noir"]},
    ]
    for form in forms:
        exports = read(
            {"item_attributes": ["genre"]}, recommendations=pairs, items=pd.DataFrame(form)
        )
        assert exports.item_table["genre"][1:4].tolist() == [["Film Noir", "War"], ["War"], None]


def test_an_atomic_file_is_read_as_its_types_say(read):
    items = pd.DataFrame({"item_id:token": [1], "tag:token_seq": "a b", "v:float_seq": "0.5 2"})
    exports = read({"item_attributes": ["tag"]}, items=items, item_vectors=items)
    assert exports.item_table["tag"][1:].tolist() == [["a", "b"]]
    assert exports.item_vectors.values.tolist() == [[0.5, 2]]


def test_items_are_called_by_their_titles(read, pairs):
    items = pd.DataFrame({"item_id": [101, 100], "Movie Title": ["Alien", None]})
    assert read(recommendations=pairs, items=items).item_names[1:4].tolist() == [
        "100",
        "Alien",
        "102",
    ]


def test_scored_rows_that_are_all_relevant_evaluate_the_lists(read, pairs):
    exports = read(recommendations=pairs, scores=pairs[:7].assign(score=0.5, target=1))
    assert (exports.task, exports.scores.targets, len(exports.test_pairs.users)) == (
        "ranking",
        None,
        7,
    )
