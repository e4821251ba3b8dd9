"""A recommender's scores, lists and vectors as plain arrays, independent of any model.

Users are numbered from 0. Items are numbered from 1, and item 0 is an empty place in a list.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from recbole_fair.data.group_encoder import encode_item_column
from recbole_fair.data.groups import Groups
from recbole_fair.data.pairs import UserItems
from recbole_fair.data.request_log import RequestLog
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.arrays import is_constant
from recbole_fair.metrics.guesses import Guesses
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.metrics.sampler import Distribution

Need = Literal[
    "scores",
    "targets",
    "labels",
    "chances",
    "items",
    "lists",
    "answers",
    "history",
    "item_groups",
    "user_vectors",
    "neighbourhoods",
    "clicks",
    "propensities",
    "arms",
]


@dataclass(frozen=True)
class ScoredRows:
    by_user: RowsByUser
    scores: np.ndarray
    # Labels of 0 and 1 on the click task, or ratings.
    targets: np.ndarray | None = None
    items: np.ndarray | None = None
    # The lowest and the highest rating.
    scale: np.ndarray | None = None
    # For a model that reads an attribute: the scores if everyone were in each of its groups.
    supposed: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def users(self) -> np.ndarray:
        return self.by_user.owners

    @cached_property
    def chances(self) -> np.ndarray | None:
        """The scores from 0 to 1, if they are probabilities or ratings."""
        if self.scale is not None:
            return ((self.scores - self.scale.min()) / (np.ptp(self.scale) or 1)).clip(0, 1)
        return self.scores if self.scores.min() >= 0 and self.scores.max() <= 1 else None

    @cached_property
    def are_constant(self) -> bool:
        return is_constant(self.scores)

    def of_users(self, users: np.ndarray) -> ScoredRows:
        position, rows = self.by_user.rows_of(users)
        targets, items = (c if c is None else c[rows] for c in (self.targets, self.items))
        by_user = RowsByUser(position, len(users))
        return ScoredRows(by_user, self.scores[rows], targets, items, self.scale)


@dataclass(frozen=True)
class Lists:
    """One top-k list for each of `users`, best item first."""

    users: np.ndarray
    items: np.ndarray
    # Which places hold a right answer, and how many right answers each of the users has.
    hits: np.ndarray | None = None
    n_answers: np.ndarray | None = None

    def judged_by(self, answers: UserItems) -> Lists:
        hits, n_answers = hits_of(self.users, self.items, answers)
        return replace(self, hits=hits, n_answers=n_answers)

    def of_users(self, users: np.ndarray) -> Lists:
        kept, rows = _places(self.users, users)
        hits, n_answers = (c if c is None else c[rows] for c in (self.hits, self.n_answers))
        return Lists(kept, self.items[rows], hits, n_answers)


@dataclass(frozen=True)
class UserVectors:
    users: np.ndarray
    values: np.ndarray

    def of_users(self, users: np.ndarray) -> UserVectors:
        kept, rows = _places(self.users, users)
        return UserVectors(kept, self.values[rows])


@dataclass(frozen=True)
class TrainingRows:
    """The rows that the recommender learnt from."""

    by_user: RowsByUser
    items: np.ndarray
    # Labels or ratings, on the scale of the scored rows' targets.
    targets: np.ndarray | None
    # How many users liked each item.
    popularity: np.ndarray
    # If these rows are a sample: each item's row count among all users. Shape of `popularity`.
    item_counts: np.ndarray | None = None

    @property
    def active(self) -> np.ndarray:
        return np.flatnonzero(self.by_user.counts)

    def of_users(self, users: np.ndarray) -> TrainingRows:
        position, rows = self.by_user.rows_of(users)
        targets = None if self.targets is None else self.targets[rows]
        return TrainingRows(
            RowsByUser(position, len(users)),
            self.items[rows],
            targets,
            self.popularity,
            self.item_counts,
        )


@dataclass(frozen=True)
class ItemGroups:
    """The groups of one item attribute, as (item, code) pairs. An item may be in several."""

    names: list[str]
    items: np.ndarray
    codes: np.ndarray


@dataclass(frozen=True)
class Catalogue:
    # Each item's display name, starting with the padding item 0.
    names: np.ndarray
    # How many items could have been recommended, if that is known.
    size: int | None
    groups: Mapping[str, ItemGroups] = field(default_factory=dict)

    @classmethod
    def of(cls, ids: np.ndarray, size: int | None, table: pd.DataFrame | None) -> Catalogue:
        """`table` has a row for each of `ids`, and a column for each item attribute."""
        columns = [] if table is None else table.items()
        return cls(
            ids, size, {name: ItemGroups(*encode_item_column(cells)) for name, cells in columns}
        )


@dataclass(frozen=True)
class Evidence:
    task: str | None
    attributes: Mapping[str, Groups]
    # A mask of the users whose attributes the recommender never saw, and whom a fix for item
    # groups was not fitted on.
    hidden: np.ndarray
    catalogue: Catalogue
    # By attribute and name: the shifted distributions of groups that CGF is measured under.
    mixes: Mapping[str, Mapping[str, Distribution]]
    # Whether a method was fitted on the attributes of the users who are not hidden. It may have
    # memorised them, so verdicts then use the hidden users.
    fitted: bool = False
    # The figure that a method aimed to lower. It always gets a verdict.
    aim: MetricKey | None = None
    # The item attributes whose exposure a fix aimed at.
    aimed_items: tuple[str, ...] = ()
    # The options that an audit was given, from which advice makes a command. None for a run.
    stated: Mapping[str, object] | None = None
    # Each user's id, to pair users with those of another measurement. By default their number.
    user_ids: np.ndarray | pd.Index | None = None
    # For a stratified sample: the inverse of each user's inclusion probability. Shape (n_users,).
    user_weights: np.ndarray | None = None
    # False on validation rows, which choose epochs and trials.
    is_test: bool = True
    rows: ScoredRows | None = None
    lists: Lists | None = None
    # With a log, `lists` has one randomly drawn request of each user.
    log: RequestLog | None = None
    # All held-out relevant pairs, including those of users who have no list.
    relevant_items: UserItems | None = None
    user_vectors: UserVectors | None = None
    neighbourhoods: UserVectors | None = None
    history: TrainingRows | None = None
    # The stored predictions of probes, by metric and attribute.
    guesses: Mapping[tuple[str, str], Guesses] = field(default_factory=dict)
    # Data that can be collected only while ranking, under the names that RecBole's metrics use.
    collected: Mapping[str, object] = field(default_factory=dict)

    @property
    def n_users(self) -> int:
        return len(self.hidden)

    def get_weights(self, users: np.ndarray) -> np.ndarray:
        """Return the sampling weight of each of `users`, which is 1 unless they are a sample."""
        return np.ones(len(users)) if self.user_weights is None else self.user_weights[users]

    @property
    def served_lists(self) -> Lists | None:
        """The lists of a log's requests, in which a user may repeat. Without a log, `lists`."""
        return Lists(self.log.users, self.log.items) if self.log else self.lists

    @cached_property
    def offers(self) -> set[Need]:
        rows, lists, log = self.rows, self.lists, self.log
        present: dict[Need, bool] = {
            "scores": rows is not None,
            "targets": rows is not None and rows.targets is not None,
            "labels": rows is not None and rows.targets is not None and self.task == "click",
            "chances": rows is not None and rows.chances is not None,
            "items": rows is not None and rows.items is not None,
            "lists": lists is not None,
            "answers": bool(lists and lists.n_answers is not None and lists.n_answers.any()),
            "history": self.history is not None,
            "item_groups": bool(self.catalogue.groups),
            "user_vectors": self.user_vectors is not None,
            "neighbourhoods": self.neighbourhoods is not None,
            "clicks": log is not None and log.counts.clicks is not None,
            "propensities": log is not None and log.counts.ips_clicks is not None,
            "arms": log is not None and len(log.arm_names) > 1,
        }
        return {need for need, there in present.items() if there}

    @cached_property
    def measured(self) -> np.ndarray:
        """A mask of the users who have a score, a list or a vector."""
        measured = np.zeros(self.n_users, dtype=bool)
        for part in (self.rows, self.lists, self.user_vectors, self.neighbourhoods):
            if part is not None:
                measured[part.users] = True
        return measured

    def of_users(self, users: np.ndarray, needs: tuple[Need, ...]) -> Evidence:
        """The evidence of a sample or resample of users, with only the parts that `needs` names.
        Users are renumbered by their position in `users`."""
        attributes = {name: Groups(g.names, g.codes[users]) for name, g in self.attributes.items()}
        parts = {
            name: part.of_users(users)
            for name, need in _PARTS.items()
            if need in needs and (part := getattr(self, name)) is not None
        }
        hidden = self.hidden[users]
        parts["user_weights"] = None if self.user_weights is None else self.user_weights[users]
        return Evidence(self.task, attributes, hidden, self.catalogue, {}, aim=self.aim, **parts)


_PARTS = {"rows": "scores"} | {
    name: name for name in ("lists", "user_vectors", "neighbourhoods", "history")
}


def hits_of(
    users: np.ndarray, items: np.ndarray, answers: UserItems
) -> tuple[np.ndarray, np.ndarray]:
    """Which places of the users' lists hold a right answer, and how many each user has."""
    right, listed = pd.Index(answers.keys).unique(), UserItems(users[:, None], items).keys
    hits = right.get_indexer(listed.ravel()).reshape(listed.shape) >= 0
    return hits, np.bincount(right.to_numpy() >> 32, minlength=users.max() + 1)[users]


def _places(owners: np.ndarray, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `users` who is among `owners`: the position in `users`, and that in `owners`."""
    rows = pd.Index(owners).get_indexer(users)
    return np.flatnonzero(rows >= 0), rows[rows >= 0]
