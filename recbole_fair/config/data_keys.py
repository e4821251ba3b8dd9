"""The options that say which rows a run sees, and who is in which group."""

from typing import Annotated, Any, Literal, TypedDict

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, with_config

from recbole_fair.config.schema import (
    CLOSED,
    AnyCase,
    AnyNumberOf,
    Interval,
    OneOrMore,
    Options,
    Role,
    Seed,
    Share,
    key,
)

DATA, GROUPS, CIRCUMSTANCE = Role.DATA, Role.GROUPS, Role.CIRCUMSTANCE
Task = Literal["click", "rating", "ranking"]
# The ending of an atomic file: inter, user, item, or one that only RecBole's models read.
File = str
Mode = AnyCase[Annotated[str, Field(pattern=r"^(labeled|full|(uni|pop)[1-9][0-9]{0,5})$")]]
Ratios = Annotated[list[NonNegativeFloat], Field(min_length=3, max_length=3)]
Separator = Annotated[str, Field(min_length=1)]


def _expand_by_phase(mode: Any) -> Any:
    if isinstance(mode, dict):
        return dict.fromkeys(("valid", "test"), next(iter(mode.values()), "full")) | mode
    return {"valid": mode, "test": mode}


def _to_upper_case(value: Any) -> Any:
    if isinstance(value, dict):
        return {_to_upper_case(name): inner for name, inner in value.items()}
    return value.upper() if isinstance(value, str) else value


@with_config(CLOSED)
class Split(TypedDict, total=False):
    RS: Ratios | None
    LS: AnyCase[Literal["valid_and_test", "valid_only", "test_only"] | None]
    TS: Ratios | None


@with_config(CLOSED)
class EvalArgs(TypedDict):
    split: Annotated[Split, BeforeValidator(_to_upper_case)]
    order: Annotated[Literal["RO", "TO"], BeforeValidator(_to_upper_case)]
    # RecBole reads group_by only for RS splits, so `check_protocol` validates it.
    group_by: AnyCase[str | None]
    mode: Annotated[dict[Literal["valid", "test"], Mode], BeforeValidator(_expand_by_phase)]


def get_missing_values(missing_values: list[str] | dict[str, list[str]], column: str) -> list[str]:
    if isinstance(missing_values, list):
        return missing_values
    by_column = {name.casefold(): values for name, values in missing_values.items()}
    return by_column.get(column.casefold(), [])


class GroupOptions(Options):
    sensitive_attributes: OneOrMore[str] | None = key(
        "Columns of the user table that define the groups. gender*age crosses two columns. "
        "`activity` (a user's number of training rows) needs no column.",
        GROUPS,
    )
    missing_values: AnyNumberOf[str] | dict[str, AnyNumberOf[str]] = key(
        "Extra values that mean unknown: a list for all attributes, or by column, as {age: [0]}.",
        GROUPS,
    )
    unknown_values: AnyNumberOf[str] = key(
        "Words that mean unknown in any attribute, in any letter case. With [], each is a group.",
        GROUPS,
        format_1=[],
    )
    merge_spellings: bool = key(
        "Values that differ only in case, spaces or Unicode form are one group.",
        GROUPS,
        format_1=False,
    )
    attribute_bins: dict[str, OneOrMore[float] | None] = key(
        "Bin edges for numeric attributes, such as {age: [25, 35, 50]}. Each edge is the lowest "
        "value of its bin.",
        GROUPS,
    )
    bin_numbers: bool = key(
        "Bins a numeric attribute at its quartiles, if it has over 32 values and is not in "
        "attribute_bins.",
        GROUPS,
        format_3=False,
    )
    max_groups: PositiveInt = key("An attribute with more groups than this is refused.", GROUPS)


class DataOptions(GroupOptions):
    dataset: str = key(
        "The name of a published data set, or of a directory of atomic files under data_path.", DATA
    )
    task: AnyCase[Task] = key("What is predicted: click, rating or ranking.", DATA)
    seed: Seed = key(
        "Random seed for the split, the hidden users, the initial weights and all sampling.", DATA
    )

    data_path: str = key("The parent of the data set's directory.", CIRCUMSTANCE | Role.LOADING)
    raw_path: str | None = key(
        "Your own copy of a published data set's archive, used instead of downloading it.",
        CIRCUMSTANCE,
    )
    download_url: str | None = key(
        "The address that a published data set is downloaded from.", CIRCUMSTANCE
    )
    download_md5: str | None = key("The MD5 checksum that the download must have.", CIRCUMSTANCE)
    encoding: str = key("The encoding of text files.", DATA)
    field_separator: Separator = key("The separator between the cells of an atomic file.", DATA)
    seq_separator: Separator = key(
        "The separator between the values in one cell of a sequence column.", DATA
    )
    USER_ID_FIELD: str = key("The column of user ids.", DATA)
    ITEM_ID_FIELD: str = key("The column of item ids.", DATA)
    RATING_FIELD: str = key("The column of ratings.", DATA)
    TIME_FIELD: str = key("The column of times.", DATA)
    LABEL_FIELD: str = key("The column of 0/1 labels.", DATA)
    load_col: dict[File, list[str] | Literal["*"]] | None = key(
        "Columns to load, by file. By default: ids, rating, label, time and the attributes.", DATA
    )
    unload_col: dict[File, list[str]] | None = key("Columns to leave out, by file.", DATA)
    seq_len: dict[str, PositiveInt] | None = key(
        "The maximum length of each sequence column, by name.", DATA
    )
    benchmark_filename: Annotated[list[str], Field(min_length=3, max_length=3)] | None = key(
        "The suffixes of ready-made training, validation and test files.", DATA
    )
    threshold: Annotated[dict[str, float], Field(min_length=1, max_length=1)] | None = key(
        "The lowest value that counts as a click, such as {rating: 4}. By default the label "
        "column is used.",
        DATA,
    )
    five_star_threshold: float = key(
        "The lowest rating that counts as a click on a five-star scale, if threshold is not set.",
        DATA,
    )
    rm_dup_inter: AnyCase[Literal["first", "last"] | None] = key(
        "If a user and item occur in several rows, which row to keep: first or last.", DATA
    )
    val_interval: dict[str, str | list[str]] | None = key(
        "Keeps only rows whose value in a column is in the given interval or list.", DATA
    )
    filter_inter_by_user_or_item: bool = key(
        "Drops rows whose user or item is missing from a loaded user or item file.", DATA
    )
    user_inter_num_interval: Interval | None = key(
        "Keeps users whose number of rows is in this interval, such as [5,inf).", DATA
    )
    item_inter_num_interval: Interval | None = key(
        "Keeps items whose number of rows is in this interval, such as [5,inf).", DATA
    )
    eval_args: EvalArgs = key(
        "As in RecBole: how rows are split, ordered and grouped, and which items are ranked "
        "(mode).",
        DATA,
    )
    click_split: AnyCase[Literal["ratio", "last_row"]] = key(
        "The click task's default split of each user's rows, by time: ratio is 8:1:1, and "
        "last_row is the MACE paper's leave-one-out. A split in eval_args overrides it.",
        DATA,
        format_5="last_row",
    )
    untimed_eval_args: dict[str, Any] = key(
        "Replaces the default split by time if the data has no time column.", DATA
    )
    split_rules: Annotated[int, Field(ge=1, le=2)] = key(
        "2 keeps the rows of one user and item in one phase, breaks ties in time at random, and "
        "ranks only rows with label 1. 1 does none of that, and is for stored runs of format 1.",
        DATA,
        format_1=1,
    )
    item_attributes: OneOrMore[str] | None = key(
        "Columns of the item file that define groups of items, whose exposure is reported. "
        "`popularity` (head and tail, by training rows) needs no column.",
        Role.MEASUREMENT | Role.LOADING,
    )
    min_group_size: PositiveInt = key(
        "Methods treat the members of a group with fewer known users than this as unknown.",
        GROUPS,
        format_5=1,
    )
    hidden_attribute_ratio: Share = key(
        "The share of users whose attributes training and validation never see.", GROUPS
    )
    attribute_noise_ratio: Share = key(
        "The share of users whose attributes are wrong in training and validation. Test metrics "
        "use the true ones.",
        GROUPS,
    )

    max_rows: PositiveInt | None = key("A file with more rows than this is refused.", CIRCUMSTANCE)
    max_users: PositiveInt | None = key("Data with more users than this is refused.", CIRCUMSTANCE)
    max_items: PositiveInt | None = key("Data with more items than this is refused.", CIRCUMSTANCE)
