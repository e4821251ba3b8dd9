"""Lists as other tools write them give the long form's lists, or a stop that names the cause."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recbole_fair
from recbole_fair import InputError

RNG = np.random.default_rng(0)
USERS, K = np.arange(1, 41), 5
ITEMS = np.array([RNG.permutation(30)[:K] + 100 for _ in USERS])
SCORES = -np.sort(-RNG.random(ITEMS.shape)).round(6)
RANKS = np.tile(np.arange(1, K + 1), len(USERS))
LONG = pd.DataFrame(
    {"user_id": USERS.repeat(K), "item_id": ITEMS.ravel(), "rank": RANKS, "score": SCORES.ravel()}
)
LISTS = dict(zip(USERS.tolist(), ITEMS.tolist(), strict=True))
PAIRS = [
    list(zip(*rows, strict=True)) for rows in zip(ITEMS.tolist(), SCORES.tolist(), strict=True)
]


def get_lists(exports):
    lists = exports.lists
    item_ids = np.array(exports.item_map.decode(lists.items).to_pylist(), dtype=int)
    return {
        int(exports.user_ids[user]): items.tolist()
        for user, items in zip(lists.users, np.split(item_ids, lists.offsets[1:-1]), strict=True)
    }


def build_user_rows(**columns):
    return pd.DataFrame({"user_id": USERS} | {name: list(cells) for name, cells in columns.items()})


def save_csv(table, name="lists.csv", **options):
    table.to_csv(name, index=False, **options)
    return name


def build_records(*names):
    return [[dict(zip(names, pair, strict=True)) for pair in pairs] for pairs in PAIRS]


CELL_FORMATS = {
    "python": lambda items: str([str(item) for item in items]),
    "json": lambda items: json.dumps(items.tolist()),
    "numpy": str,
    "numpy text": lambda items: str(items.astype(str)),
    "numpy scalars": lambda items: f"[{', '.join(f'np.int64({item})' for item in items)}]",
    "tuple": lambda items: str(tuple(items.tolist())),
    "sql": lambda items: "{" + ",".join(map(str, items)) + "}",
}


@pytest.mark.parametrize("form", CELL_FORMATS)
@pytest.mark.parametrize("name", ["item_id", "Recommendations", "picks"])
def test_a_list_in_a_cell_is_read(read, form, name):
    table = build_user_rows(**{name: map(CELL_FORMATS[form], ITEMS)})
    assert get_lists(read(recommendations=save_csv(table))) == LISTS


OTHER_FORMS = {
    "spark": lambda: build_user_rows(recommendations=build_records("movieId", "rating")),
    "lenskit": lambda: build_user_rows(
        items=[entries[::-1] for entries in build_records("item_id", "score")]
    ),
    "arrays": lambda: build_user_rows(items=ITEMS[:, ::-1], scores=SCORES[:, ::-1]),
    "arrays as text": lambda: save_csv(
        build_user_rows(items=ITEMS[:, ::-1], scores=SCORES[:, ::-1])
    ),
    "pairs as text": lambda: save_csv(build_user_rows(recs=PAIRS)),
    "records as text": lambda: save_csv(
        build_user_rows(recs=map(json.dumps, build_records("id", "score")))
    ),
    "scores by item": lambda: save_csv(
        build_user_rows(recs=[json.dumps(dict(p[::-1])) for p in PAIRS])
    ),
    "atomic": lambda: build_user_rows(
        **{"item_id:token_seq": [" ".join(map(str, i)) for i in ITEMS]}
    ),
    "wide": lambda: save_csv(
        build_user_rows(**{f"item_{n + 8}": ITEMS[:, n] for n in (3, 1, 0, 4, 2)})
    ),
    "wide by number": lambda: pd.DataFrame(ITEMS, pd.Index(USERS, name="user_id")),
    "wide with scores": lambda: build_user_rows(
        **{f"Rec {n}": ITEMS[:, n] for n in range(K)},
        **{f"score{n}": SCORES[:, n] for n in range(K)},
    ),
}
ASCENDING_FORMS = ("lenskit", "arrays", "arrays as text", "scores by item")


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_nested_and_wide_lists_are_read(read, form):
    options = {"score_direction": "higher"} if form in ASCENDING_FORMS else {}
    assert get_lists(read(options, recommendations=OTHER_FORMS[form]())) == LISTS


def test_a_directory_of_parts_and_a_map_column_are_read(read):
    table = OTHER_FORMS["spark"]().rename(columns={"user_id": "userId"})
    Path("recs").mkdir()
    table[:9].to_parquet("recs/part-0.snappy.parquet", index=False)
    table[9:].to_parquet("recs/part-1.snappy.parquet", index=False)
    scores = pa.array(PAIRS, pa.map_(pa.int64(), pa.float64()))
    pq.write_table(pa.table({"user_id": USERS, "recs": scores}), "map.parquet")
    for source in ("recs", "map.parquet"):
        assert get_lists(read(recommendations=source)) == LISTS


def test_quoted_ids_keep_their_commas_quotes_and_escapes(read):
    ids = ["Good, Bad", "l'été", 'a "b"', "007"]
    for write in (str, json.dumps):
        exports = read(recommendations=save_csv(build_user_rows(item_id=[write(ids)] * 40)))
        assert exports.item_map.decode(exports.lists.items[:4]).to_pylist() == ids


@pytest.mark.parametrize("separator", [" ", "|", ";", ", "])
@pytest.mark.parametrize("list_count", [2, 40])
def test_a_list_with_no_brackets_needs_an_option_even_if_users_share_it(
    read, separator, list_count
):
    items = ITEMS[np.arange(40) % list_count]
    table = build_user_rows(item_id=[separator.join(map(str, entries)) for entries in items])
    with pytest.raises(InputError, match=f"--list_separator='[{separator[0]}]'"):
        read(recommendations=table)
    exports = read({"list_separator": separator[0]}, recommendations=table)
    assert get_lists(exports) == dict(zip(USERS, items.tolist(), strict=True))


def test_import_reads_lists_in_cells_or_asks(people):
    directory = recbole_fair.import_data("a", save_csv(build_user_rows(item_id=ITEMS)), people)[
        "folder"
    ]
    rows = pd.read_csv(directory / "a.inter", sep="\t")
    assert rows.to_numpy().tolist() == LONG[["user_id", "item_id"]].to_numpy().tolist()
    with pytest.raises(InputError, match="--list_separator=' '"):
        recbole_fair.import_data(
            "b", build_user_rows(item_id=[str(i)[1:-1] for i in ITEMS]), people
        )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (build_user_rows(items=["[1 2 ... 8 9]"] * 40), "cut short"),
        (build_user_rows(items=["[{58, 4.9}, {3, 1.0}]"] * 40), "not ids, .* pairs"),
        (
            build_user_rows(items=ITEMS, scores=[[1.0], *SCORES[1:]]),
            "data row 1: items and scores differ",
        ),
        (build_user_rows(items=[[1, 2]] * 39 + [[3, 3, 4]]), "data row 40 repeats an item"),
        (
            build_user_rows(item_1=[None, *ITEMS[1:, 0]], item_2=ITEMS[:, 1]),
            "data row 1: item_id is empty",
        ),
        (build_user_rows(items=ITEMS, recs=ITEMS[::-1]), "more than one column of lists"),
        (build_user_rows(**{str(n): SCORES[:, n] for n in range(K)}), "no item column"),
        (LONG.assign(item_id=range(200)), r"in no other list or table.*\[unshared_items\]"),
        (
            LONG.assign(item_id=LONG["item_id"].astype(str) + "?u=" + USERS.repeat(K).astype(str)),
            "no other list",
        ),
    ],
)
def test_what_is_no_list_of_items_is_refused(read, table, message):
    with pytest.raises(InputError, match=message):
        read(recommendations=table)


def test_ids_that_only_look_like_lists_stay_ids(read):
    titles = np.array(["Alien (1979)", "The Big Sleep (1946)", "Heat", "[REC]"])[USERS % 4]
    assert len(read(recommendations=build_user_rows(item_id=titles)).item_map.tokens) == 4
    patterned = build_user_rows(item_id=[f"Product {n % 9} red" for n in USERS])
    assert len(read(recommendations=patterned).item_map.tokens) == 9
    enclosed = LONG.assign(item_id=[f"(shop, {item})" for item in LONG["item_id"]])
    assert read(recommendations=enclosed).lists.to_item_matrix().shape == (40, K)
    assert read(
        recommendations=LONG.assign(tags=[["a", "b"]] * 200)
    ).lists.to_item_matrix().shape == (40, K)
    assert len(read(scores=build_user_rows(score=SCORES[:, 0], items=ITEMS)).scores.scores) == 40
    joined = build_user_rows(item_id=[f"1|2|{n % 3}" for n in USERS])
    for options, sources in (({"list_separator": ""}, {}), ({}, {"items": joined[["item_id"]]})):
        assert len(read(options, recommendations=joined, **sources).item_map.tokens) == 3
    unshared = LONG.assign(item_id=range(200))
    assert (
        len(read({"skip_checks": "unshared_items"}, recommendations=unshared).item_map.tokens)
        == 200
    )
    assert len(read(recommendations=unshared, items=unshared[["item_id"]]).item_map.tokens) == 200


RUN, QRELS = (
    ["user_id", "q0", "item_id", "rank", "score", "tag"],
    ["user_id", "i", "item_id", "relevance"],
)


@pytest.mark.parametrize("space", [" ", "\t", "  ", " \t"])
def test_trec_files_are_read_given_their_columns(read, space):
    run = LONG.assign(q0="Q0", tag="video")[RUN][::-1]
    qrels = LONG.assign(i=0, relevance=RANKS % 3)[QRELS]
    for name, table in (("run", run), ("qrels", qrels)):
        lines = (space.join(map(str, row)) + "\r\n" for row in table.itertuples(index=False))
        Path(name).write_bytes("".join(lines).encode())
    columns = {"recommendations": RUN, "test_interactions": QRELS}
    exports = read({"columns": columns}, recommendations="run", test_interactions="qrels")
    assert (get_lists(exports), len(exports.test_pairs.users)) == (LISTS, 160)
    with pytest.raises(InputError, match="qrels has 4 columns, but --columns names 6"):
        read({"columns": {"test_interactions": RUN}}, test_interactions="qrels")


def test_one_list_of_columns_is_for_each_table_that_has_no_header(read, people):
    names = ["user_id", "item_id", "score"]
    users = save_csv(people.rename(columns={"user_id": "who"}).assign(age=30), "users.csv")
    save_csv(LONG[names], "elliot.tsv", sep="\t", header=False)
    LONG[names].to_excel("lists.xlsx", header=False, index=False)
    test_rows = save_csv(LONG[names][::2], "test.tsv", sep="\t", header=False)
    options = {"columns": names, "user_column": "who"}
    for lists in (
        "elliot.tsv",
        "lists.xlsx",
        LONG[names].set_axis(range(3), axis=1),
        save_csv(LONG[names], sep=" "),
    ):
        exports = read(options, users=users, recommendations=lists, test_interactions=test_rows)
        assert (get_lists(exports), len(exports.test_pairs.users)) == (LISTS, 100)
    with pytest.raises(InputError, match="--columns="):
        read(recommendations="elliot.tsv")


def build_padded_lists(item, score, max_padding=2):
    """Women's lists are short, and padded. Also return the unpadded lists and the padding count."""
    is_padding = (LONG["user_id"] % 2 == 1) & (K - 1 - LONG["user_id"] // 2 % max_padding < RANKS)
    table = LONG.astype({"item_id": object})
    if item != "real":
        table.loc[is_padding, "item_id"] = item
    table.loc[is_padding, "score"] = score
    kept = LONG[~is_padding].groupby("user_id")["item_id"].agg(list).to_dict()
    return table.drop(columns="score" if score is None else []), kept, is_padding.sum()


@pytest.mark.parametrize(
    ("item", "score", "max_padding"),
    [
        (-1, -3.4028235e38, 1),
        (-1, None, 1),
        (-1, np.nan, 2),
        ("real", -3.4028235e38, 2),
        ("real", -np.inf, 2),
        (0, 0.0, 2),
        (None, np.nan, 2),
        ("[PAD]", None, 1),
        ("None", None, 1),
    ],
)
def test_padding_is_dropped_and_counted(read, item, score, max_padding):
    table, expected, count = build_padded_lists(item, score, max_padding)
    for lists in (table, table.drop(columns="rank")):
        exports = read(recommendations=save_csv(lists))
        assert get_lists(exports) == expected
        assert f"left out {count} rows of padding" in " ".join(exports.understood)
        assert set(exports.item_map.tokens) == {
            str(i) for entries in expected.values() for i in entries
        }


def test_padding_is_dropped_from_wide_lists_and_from_scores(read):
    table, expected, count = build_padded_lists(None, -3.4028235e38)
    wide = table.pivot(index="user_id", columns="rank", values="item_id").astype(float)
    for lists in (wide, wide.fillna(-1)):
        assert get_lists(read(recommendations=lists)) == expected
    assert len(read(scores=table).scores.scores) == 200 - count


@pytest.mark.parametrize(
    ("item", "score"), [(0, None), (99999, None), ("empty", None), (115.5, 0.0)]
)
def test_a_suspect_item_that_ends_lists_needs_an_option(read, item, score):
    table, expected, _ = build_padded_lists(item, score, max_padding=1)
    with pytest.raises(InputError, match=rf"'{item}' is in 20 lists.*always last.*--padding_items"):
        read(recommendations=table)
    assert get_lists(read({"padding_items": [item]}, recommendations=table)) == expected
    assert (
        str(item) in read({"skip_checks": ["unknown_items"]}, recommendations=table).item_map.tokens
    )


def test_an_item_that_no_catalogue_has_needs_an_option_but_an_old_catalogue_is_not(read):
    catalogue = pd.DataFrame({"item_id": range(100, 130)})
    lists = LONG.assign(item_id=LONG["item_id"].mask((RANKS == 2) & (LONG["user_id"] < 21), 7))
    with pytest.raises(InputError, match=r"'7' is in 20 lists.*no catalogue"):
        read(recommendations=lists, items=catalogue)
    assert "2 of the 30 items" in " ".join(read(recommendations=LONG, items=catalogue[2:]).notes)


def test_real_items_that_end_lists_are_kept(read):
    popular = LONG.assign(item_id=K - RANKS).drop(columns="score")
    assert get_lists(read(recommendations=popular))[1] == [4, 3, 2, 1, 0]
    table, _, _ = build_padded_lists(-1, None, max_padding=1)
    assert get_lists(read(recommendations=table, items=table[["item_id"]]))[1][-1] == -1
    reserved = LONG.assign(item_id=LONG["item_id"].mask(RANKS == K, 231))
    assert get_lists(read(recommendations=reserved))[1][-1] == 231


@pytest.mark.parametrize("form", ["{}th", "#{}", "rank_{}", "No. {}", "{}."])
def test_ranks_as_text_are_read_or_need_an_option(read, form):
    table = LONG[["user_id", "item_id"]].assign(rank=[form.format(n + 7) for n in RANKS])
    assert get_lists(read(recommendations=table[::-1])) == LISTS
    unnamed = table.rename(columns={"rank": "place"})
    assert get_lists(read(recommendations=unnamed)) == LISTS
    with pytest.raises(InputError, match="--rank_column='place'"):
        read(recommendations=unnamed[::-1])
    assert get_lists(read({"rank_column": "place"}, recommendations=unnamed[::-1])) == LISTS


@pytest.mark.parametrize("words", ["first second third fourth fifth", "I II III IV V"])
def test_ranks_as_words_need_an_option(read, words):
    table = LONG[["user_id", "item_id"]].assign(place=words.split() * 40)
    with pytest.raises(InputError, match="'place' could order"):
        read(recommendations=table[::-1])
    with pytest.raises(InputError, match="which is not a number"):
        read(recommendations=table.rename(columns={"place": "rank"}))
    assert get_lists(read(recommendations=table.assign(place=RNG.choice(["a", "b"], 200)))) == LISTS


@pytest.mark.parametrize(
    ("key", "other"),
    [
        ("recommendations", LONG),
        ("recommendations", LONG.assign(item_id=LONG["item_id"] + 50)),
        ("scores", LONG.assign(score=1 - LONG["score"])),
    ],
)
def test_two_models_in_one_table_are_distinguished(read, key, other):
    both = pd.concat([other.assign(Algorithm="Random"), LONG.assign(Algorithm="ALS")])
    with pytest.raises(InputError, match=r"'Algorithm': 'ALS', 'Random'.*--keep_rows"):
        read(**{key: both})
    exports = read({"keep_rows": {"algorithm": "als"}}, **{key: both})
    if key == "scores":
        assert exports.scores.scores.tolist() == LONG["score"].tolist()
    else:
        assert get_lists(exports) == LISTS


def test_two_models_with_lists_in_cells_or_in_subdirectories_are_distinguished(read):
    nested = pd.concat(
        [
            build_user_rows(items=ITEMS).assign(model=1),
            build_user_rows(items=ITEMS[:, ::-1]).assign(model=2),
        ]
    )
    nested.to_parquet("parts", partition_cols=["model"], index=False)
    for source in (save_csv(nested), "parts"):
        with pytest.raises(InputError, match="each value of 'model'"):
            read(recommendations=source)
        assert get_lists(read({"keep_rows": {"model": 1}}, recommendations=source)) == LISTS
    with pytest.raises(InputError, match=r"No row .* It has '1', '2'"):
        read({"keep_rows": {"model": 3}}, recommendations=nested)
    with pytest.raises(InputError, match="No table has the column 'modle'"):
        read({"keep_rows": {"modle": 1}}, recommendations=LONG)
