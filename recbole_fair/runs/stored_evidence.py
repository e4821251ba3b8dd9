"""Evidence from the exports in a run folder, which needs neither its model nor its data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fair.data.groups import Groups
from recbole_fair.data.pairs import UserItems
from recbole_fair.measure.evidence import (
    Catalogue,
    Evidence,
    Lists,
    ScoredRows,
    UserVectors,
)
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.result import Result
from recbole_fair.metrics.guesses import Guesses
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.metrics.sampler import Distribution


def stored_evidence(folder: Path, result: Result) -> Evidence:
    """Users are numbered in the order of their ids, and so alike in every run on the same data."""
    people = pd.read_parquet(folder / "users.parquet").sort_values("user_id")
    user_ids = pd.Index(people["user_id"])
    item_ids = pd.Index(pd.read_parquet(folder / "items.parquet", columns=["item_id"])["item_id"])
    attributes = {
        name: Groups(list(groups.sizes), pd.Index(groups.sizes).get_indexer(people[name]))
        for name, groups in result.groups.items()
    }
    mixes = {
        attribute: {name: Distribution(np.array([shares])) for name, shares in by_name.items()}
        for attribute, by_name in result.details["shifts"]["shares"].items()
    }
    catalogue = Catalogue(np.append("", item_ids.to_numpy(object)), len(item_ids))
    hidden = people["attribute_hidden"].to_numpy()
    evidence = Evidence(result.task, attributes, hidden, catalogue, mixes)

    def read(name: str) -> tuple[pd.DataFrame, UserItems]:
        table = pd.read_parquet(folder / f"{name}.parquet")
        users = user_ids.get_indexer(table["user_id"])
        return table, UserItems(users, item_ids.get_indexer(table.get("item_id", [])) + 1)

    table, pairs = read("predictions")
    targets = table["target"].to_numpy()
    if result.task != "ranking":
        link = result.details["score_link"] or {}
        scale = np.array([link["lowest"], link["highest"]]) if result.task == "rating" else None
        by_user = RowsByUser(pairs.users, len(user_ids))
        rows = ScoredRows(by_user, table["score"].to_numpy(), targets, pairs.items, scale)
        evidence = replace(evidence, rows=rows)
    if (folder / "lists.parquet").is_file():
        table, listed = read("lists")
        users, owners = np.unique(listed.users, return_inverse=True)
        items = np.zeros((len(users), table["rank"].max()), dtype=np.int64)
        items[owners, table["rank"] - 1] = listed.items
        answers = UserItems(pairs.users[targets > 0], pairs.items[targets > 0])
        evidence = replace(evidence, lists=Lists(users, items).judged_by(answers))
    if "vector" in people:
        vectors = UserVectors(np.arange(len(people)), np.stack(people["vector"]))
        evidence = replace(evidence, user_vectors=vectors)
    if (folder / "probes.parquet").is_file():
        table, guessed = read("probes")
        guesses = _guesses(table.assign(user=guessed.users), list(attributes))
        evidence = replace(evidence, guesses=guesses)
    return evidence


def _guesses(table: pd.DataFrame, attributes: list[str]) -> dict[tuple[str, str], Guesses]:
    guesses = {}
    for text, rows in table.groupby("figure"):
        key = MetricKey.parse(str(text), attributes)[0]
        folds = [(f["user"].to_numpy(), np.stack(f["chances"])) for _, f in rows.groupby("fold")]
        guesses[key.name, str(key.attribute)] = Guesses(folds)
    return guesses
