"""The common names of columns, in the form that `normalize_column_name` returns."""

import re
from collections.abc import Iterable

_ID_STEMS = {
    "user": ("user", "customer", "member", "client", "visitor"),
    "item": (
        *("item", "movie", "product", "book", "song", "track", "artist", "article", "job"),
        *("video", "film"),
    ),
}
_OTHER_ID_NAMES = {"user": ("uid",), "item": ("iid", "sku", "isbn", "asin")}
_ID_ENDINGS = ("no", "nr", "num", "number", "key", "code", "idx", "index", "uuid", "hash")

# The common names of each kind of id column, in tiers from most to least certain.
ID_NAMES = {
    kind: (
        {f"{kind}id"},
        {*(stem + end for stem in stems for end in ("id", "")), *_OTHER_ID_NAMES[kind]},
        {"id", *(stem + end for stem in stems for end in _ID_ENDINGS)},
    )
    for kind, stems in _ID_STEMS.items()
}
ANY_ID_NAME = frozenset(name for tiers in ID_NAMES.values() for tier in tiers for name in tier)

# The first name of each role is preferred to all others.
ROLE_NAMES = {
    "rating": ("rating", "ratings", "stars", "score", "relevance"),
    "label": (
        *("label", "click", "clicked", "isclick", "isclicked", "liked", "purchased", "target"),
        *("relevant", "isrelevant", "converted", "ytrue"),
    ),
    "time": ("timestamp", "time", "datetime", "date", "ts", "createdat", "eventtime"),
    "score": (
        *("score", "prediction", "predicted", "probability", "pred", "prob", "proba", "ypred"),
        *("yscore", "predictedrating", "predictedscore"),
    ),
    "target": ("target", "truth", "actual", "groundtruth", "truerating"),
    "rank": ("rank", "position", "ranking", "pos", "rnk", "itemrank", "recrank", "rankposition"),
    "title": ("title", "name", *(s + end for s in _ID_STEMS["item"] for end in ("title", "name"))),
    "vector": ("vector", "vectors", "embedding", "factors", "features"),
}
# The names of a column that holds a user's whole list, or one rank of it if it is numbered.
LIST_NAMES = frozenset(
    prefix + name + plural
    for name in (*ID_NAMES["item"][0], *ID_NAMES["item"][1], "rec", "recommendation")
    for prefix in ("", "recommended", "top")
    for plural in ("", "s", "list")
) | {"recommended", "top", "topk", "topn"}
# The names of the row index in a map from ids to the rows of a matrix.
ROW_NAME = re.compile(
    r"(user|item|matrix|vector|embedding)?"
    r"(row(id|no|number|idx|index)?|idx|index|position|(inner|internal|remap|encoded)(id)?)"
)
COMMON_ATTRIBUTES = ("gender", "sex", "race", "ethnicity", "agegroup", "age")
# The names that pandas gives a DataFrame's index when it writes or reads one.
INDEX_NAME = re.compile(r"indexlevel\d+|unnamed0\d?|index|level0")


def group_numbered_columns(columns: Iterable[str]) -> dict[str, list[str]]:
    """Return the `columns` such as f0, f1 and f2 in numeric order, by their stem, such as `f#`."""
    families: dict[tuple[str, str], dict[str, int]] = {}
    for column in columns:
        if match := re.fullmatch(r"(\D*)(\d+)(\D*)", column):
            families.setdefault((match[1], match[3]), {})[column] = int(match[2])
    return {
        "#".join(stem): sorted(numbers, key=numbers.__getitem__)
        for stem, numbers in families.items()
        if len(numbers) > 1
    }


def has_id_name(names: Iterable[str]) -> bool:
    """Return whether one of `names` is a common name for a column of user or item ids."""
    return not ANY_ID_NAME.isdisjoint(map(normalize_column_name, names))


def normalize_column_name(name: str) -> str:
    """Return the column `name` without letter case, spaces, punctuation and an atomic type."""
    return re.sub(r"[\W_]", "", strip_type_suffix(name.casefold()))


def strip_type_suffix(name: str) -> str:
    """Return `name` without the `:type` that it has in an atomic file."""
    return re.sub(r":(token|float)(_seq)?$", "", name)
