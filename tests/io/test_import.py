import shlex
from pathlib import Path

import pandas as pd
import pytest
from planted import planted
from support import config

import recbole_fair
from recbole_fair import InputError
from recbole_fair.datasets.dataset import FairDataset

EVENTS = "user_id,item_id,rating,date\n007,a,4.5,2024-01-13\n7,b,1,2024-02-01\n007,b,2,2023-12-30\n"
USERS = "user_id,region\n007,NA\n7,EU\n"
EXPECTED_ROWS = [
    ["007", "a", "4.5", "1705104000"],
    ["7", "b", "1", "1706745600"],
    ["007", "b", "2", "1703894400"],
]


def import_text(events=EVENTS, users=USERS, name="events.csv", **options):
    Path(name).write_bytes(events.encode())
    Path("users.csv").write_text(users)
    result = recbole_fair.import_data("mine", name, "users.csv", **options)
    return [
        [
            line.split("\t")
            for line in (result["folder"] / f"mine.{end}").read_text().splitlines()[1:]
        ]
        for end in ("inter", "user")
    ]


def pair_dates(*dates):
    return zip(("2024-01-13", "2024-02-01", "2023-12-30"), dates, strict=True)


def replace_in_events(pairs):
    text = EVENTS
    for old, new in pairs:
        text = text.replace(old, new)
    return text


FILE_VARIANTS = {
    "clean": EVENTS,
    "tabs": EVENTS.replace(",", "\t"),
    "european": EVENTS.replace(",", ";").replace("4.5", "4,5"),
    "windows": "\ufeff" + EVENTS.replace("\n", "\r\n"),
    "mixed line ends": EVENTS.replace("\n", "\r\n  \n", 2),
    "title": "Ratings export\n\n" + EVENTS,
    "padded title": "Ratings export,,,\n,,,\n" + EVENTS + ",,,\n",
    "usual names": EVENTS.replace(
        "user_id,item_id,rating,date", "Customer ID,MovieId,STARS,Timestamp"
    ),
    "spaces": EVENTS.replace(",", " , "),
    "day first": replace_in_events(pair_dates("13/01/2024", "01/02/2024", "30/12/2023")),
    "month first": replace_in_events(pair_dates("1/13/24", "2/1/24", "12/30/23")),
    "words": replace_in_events(pair_dates('"Jan 13, 2024"', "1 February 2024", "30-Dec-2023")),
    "zones": replace_in_events(
        pair_dates("2024-01-13T01:00:00+01:00", "2024-02-01T00:00Z", "2023-12-30 00:00")
    ),
}


@pytest.mark.parametrize("form", FILE_VARIANTS)
def test_file_variants_give_the_same_rows(form):
    assert import_text(FILE_VARIANTS[form]) == [EXPECTED_ROWS, [["007", "NA"], ["7", "EU"]]]


def test_json_lines_parquet_and_frames():
    frame = pd.DataFrame(EXPECTED_ROWS, columns=["user", "item", "rating", "time"]).astype(
        {"rating": float}
    )
    lines = frame.to_json(orient="records", lines=True).replace('"7"', "7")
    assert import_text(lines, name="a[1].jsonl")[0] == EXPECTED_ROWS
    frame["time"] = pd.to_datetime(frame["time"].astype(int), unit="s")
    frame.to_parquet("a.parquet")
    expected = Path("dataset_atomic/mine/mine.inter").read_text()
    for number, source in enumerate(["a.parquet", frame]):
        directory = recbole_fair.import_data(f"m{number}", source, "users.csv")["folder"]
        assert (directory / f"m{number}.inter").read_text() == expected


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (replace_in_events(pair_dates("03/01/2024", "01/02/2024", "12/12/2023")), "--day_first"),
        (
            replace_in_events(pair_dates("13/01/2024", "01/14/2024", "12/12/2023")),
            "Spell dates alike",
        ),
        (EVENTS.replace("2024-02-01", "soon"), "data row 2: date is 'soon'"),
        (EVENTS.replace("4.5", "good"), "data row 1: rating is 'good'"),
        (EVENTS.replace("4.5", '"1,234"'), "decimals or thousands"),
        (EVENTS.replace("rating", "label"), "--rating_column"),
        (EVENTS.replace("user_id", "who"), "--user_column"),
        (EVENTS.replace("7,", "x7,"), "'00x7'.*'007'"),
        (EVENTS.replace("7,b,1,", "7,b,1,extra,"), "as many cells"),
        (EVENTS.splitlines()[0], "no rows"),
    ],
)
def test_unclear_or_bad_tables_name_the_cause_and_write_nothing(events, message):
    with pytest.raises(InputError, match=message):
        import_text(events)
    assert not list(Path().glob("dataset_atomic/*"))


def test_options_name_columns_order_dates_and_say_what_is_missing():
    events = "who,what,points,when\n1,a,70,01/02/1970\n2,a,?,01/01/1970\n"
    events += "2,b,5,01/01/1970\n3,b,5,01/01/1970\n"
    columns = {
        "user_column": "WHO",
        "item_column": "what",
        "rating_column": "points",
        "time_column": "when",
    }
    inter, users = import_text(
        events, "id,region\n1,NA\n2,?\n3,EU\n", **columns, day_first=False, missing_values=["?"]
    )
    assert inter == [["1", "a", "70", "86400"], ["2", "b", "5", "0"], ["3", "b", "5", "0"]]
    assert users == [["1", "NA"], ["2", ""], ["3", "EU"]]


@pytest.mark.parametrize("kind", ["points", "label", "events"])
def test_the_printed_command_trains_sensibly_on_a_thousand_rows(command, kind):
    inter, users = (
        table.rename(columns=lambda c: c.split(":")[0]) for table in planted(100, 40, 10)
    )
    ratings = inter.pop("rating")
    extra = {
        "points": {"rating": 20 * ratings},
        "label": {"Clicked": (ratings > 3).map({True: "yes", False: "no"})},
    }
    inter.assign(**extra.get(kind, {})).to_csv("my events.csv", index=False)
    users.to_csv("users.csv", index=False)
    status, output, _ = command(
        "import", "shop", "--interactions=my events.csv", "--users=users.csv", "--data_path=my "
        "data",
        "--sensitive_attributes=[gender*age]", "--attribute_bins={age: [40]}",
    )  # fmt: skip
    assert status == 0
    assert "1,000 rows, 100 users" in output
    assert "F*under 40" in output
    gate = {
        "points": f"rmse>{0.9 * 20 * ratings.std()}",
        "label": "auc<0.7",
        "events": "ndcg@10<0.2",
    }[kind]
    printed = shlex.split(output.splitlines()[-1])[1:]
    metric = {"points": "RMSE", "label": "AUC", "events": "NDCG"}[kind]
    status, output, errors = command(*printed, f"--fail_if={gate}", f"--metrics=[{metric}]")
    assert status == 0, errors


def test_numbers_get_quartiles_and_thousands_of_values_are_refused():
    users = pd.DataFrame(
        {"user_id": range(3000), "age": [20 + n % 40 for n in range(3000)], "income": range(3000)}
    )
    events = pd.DataFrame({"user_id": range(3000), "item_id": 1})
    with pytest.raises(InputError, match=r"3,000 groups.*Bin it"):
        recbole_fair.import_data("a", events, users, sensitive_attributes=["income"])
    options = recbole_fair.import_data("a", events, users)["options"]
    sizes = FairDataset(config(**options)).attributes["age"].sizes
    assert sizes.tolist() == [750] * 4
    with pytest.raises(InputError, match="never overwritten"):
        recbole_fair.import_data("a", events, users)


@pytest.mark.parametrize(
    ("date", "clocks"),
    [("1970-01-02", ["15:30:00", "00:00:05Z"]), ("2 Jan 1970", ["3:30 PM", "12:00:05 AM"])],
)
def test_a_date_and_a_time_of_day_are_combined(date, clocks):
    events = f"user_id,item_id,time,date\n007,a,{clocks[0]},{date}\n7,a,{clocks[1]},{date}\n"
    assert [row[2] for row in import_text(events)[0]] == [str(86_400 + 55_800), "86405"]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("user_id,item_id,time\n007,a,15:30\n7,a,16:30\n", "no dates"),
        ("user_id,item_id,time,date\n007,a,90,2024-01-01\n7,a,5,2024-01-02\n", "differently"),
    ],
)
def test_a_time_that_is_not_a_timestamp_is_refused(events, message):
    with pytest.raises(InputError, match=message):
        import_text(events)


@pytest.mark.parametrize(
    ("missing", "labels", "ages"),
    [([0], ["0", "1", "1"], ["", "30", "40"]), ({"label": [0]}, ["1", "1"], ["30", "40"])],
)
def test_a_number_among_the_missing_values_is_meant_for_attributes(missing, labels, ages):
    events = "user_id,item_id,label\n1,a,0\n2,a,1\n3,a,1\n"
    inter, users = import_text(events, "user_id,age\n1,0\n2,30\n3,40\n", missing_values=missing)
    assert ([row[2] for row in inter], [row[1] for row in users]) == (labels, ages)
