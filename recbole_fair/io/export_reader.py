"""Reads a recommender's exports for `audit` and `rerank`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.data.groups import get_attribute_names, get_item_names
from recbole_fair.data.ids import lookup_indices
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.limits import handle_memory_error
from recbole_fair.data.pairs import UserItems
from recbole_fair.data.request_log import RequestLog
from recbole_fair.errors import InputError
from recbole_fair.io.candidates import MAX_CANDIDATES
from recbole_fair.io.export_checks import check_alignment, check_vectors, describe_seen_items
from recbole_fair.io.export_ids import ExportIds, index_item_table
from recbole_fair.io.exports import Exports, IndexedVectors, Interactions
from recbole_fair.io.files import Source
from recbole_fair.io.interactions import infer_interaction_task, read_interactions
from recbole_fair.io.lists import ListTable, find_id_columns, read_lists
from recbole_fair.io.log_checks import (
    are_pairs_listed,
    describe_logged_clicks,
    find_impression_column,
    get_shown_length,
)
from recbole_fair.io.log_reader import LogReader
from recbole_fair.io.reader import TableReader
from recbole_fair.io.scored_lists import ScoredListBuilder
from recbole_fair.io.scores import ScoreTable, read_scores
from recbole_fair.io.similarity import Similarity
from recbole_fair.io.table import Table
from recbole_fair.io.users import find_attribute_columns
from recbole_fair.io.vectors import Vectors

_HIDDEN_COLUMN = "attribute_hidden"
_DEFAULT_CUTOFF = 10


def read_exports(
    sources: Mapping[str, Source | None],
    settings: Mapping[str, Any],
    user_weights: pd.Series | None = None,
    item_counts: pd.Series | None = None,
    log_reader: LogReader | None = None,
) -> Exports:
    """Read and match a command's tables.

    Args:
        sources: Any of users, items, scores, recommendations or candidates, user_vectors,
            item_vectors, interactions, valid_interactions and test_interactions.
        settings: The options of `ExportOptions`.
        user_weights: Sampling weights by user id. A user who has none gets 1.
        item_counts: For a sample, each item id's row count in all of `interactions`.
        log_reader: Reads the recommendations or candidates, if they are a log of requests.
    """
    with handle_memory_error("the exports"):
        return _ExportReader(sources, settings).read(user_weights, item_counts, log_reader)


class _ExportReader(TableReader):
    def __init__(self, sources: Mapping[str, Source | None], settings: Mapping[str, Any]) -> None:
        super().__init__(sources, settings)
        self.lists_key = "candidates" if "candidates" in self.sources else "recommendations"
        if self.sources.keys() >= {"candidates", "recommendations"}:
            raise InputError("Lists are made from the candidates. Leave --recommendations out.")
        self.ids = ExportIds(self.lists_key, self.names, self.notes)
        self.score_column = ""
        self.caveats: list[str] = []
        # By held-out table, a column which shows that it is a log of impressions.
        self.impression_columns: dict[str, str | None] = {}

    def read(
        self,
        user_weights: pd.Series | None,
        item_counts: pd.Series | None,
        log_reader: LogReader | None,
    ) -> Exports:
        options = self.options
        attributes = get_attribute_names(options.sensitive_attributes, options.shift_distributions)
        user_table = self.open("users") if "users" in self.sources else None
        columns = find_attribute_columns(user_table, attributes) if user_table else []
        raw_vectors = {kind: self._read_vectors(kind, columns) for kind in ("item", "user")}
        score_table = self._read_scores()
        unread_lists = None if log_reader else self._open_lists()
        if log_reader:
            self.ids.tokens["user"][self.lists_key] = log_reader.stream.user_ids.tokens
        train_rows, test_rows, valid_rows = map(
            self._read_interactions, ("interactions", "test_interactions", "valid_interactions")
        )
        users, hidden = self._read_users(user_table, columns)
        items, titles = self.read_items(self.ids.get_known_ids().get("item"))
        if items is not None:
            self.ids.tokens["item"]["items"] = items.index
        list_table, log = None, None
        if log_reader:
            list_table, log = self._read_log(log_reader)
        elif unread_lists is not None:
            list_table = self._read_lists(unread_lists)
        options.check_named_columns(self.columns)

        user_map, item_map = self.ids.build_user_map(user_weights), self.ids.build_item_map()
        if item_counts is not None:
            item_map = item_map.extend(item_counts.index)
            item_counts = item_counts.reindex(item_map.tokens, fill_value=0)
        scores = self.ids.index_scores(score_table) if score_table else None
        lists = (
            self.ids.index_lists(list_table.lists, self._get_max_length()) if list_table else None
        )
        log = log and log.reindex(*self.ids.get_list_indices())
        vectors = {
            kind: IndexedVectors(self.ids.indices[kind][f"{kind}_vectors"], table.values)
            for kind, table in raw_vectors.items()
            if table is not None
        }
        has_both_vectors = len(vectors) == 2
        similarity = self._get_similarity(raw_vectors["user"], raw_vectors["item"], lists is None)
        interactions = self.ids.index_interactions("interactions", train_rows)
        test_interactions = self.ids.index_interactions("test_interactions", test_rows)
        valid_interactions = self.ids.index_interactions("valid_interactions", valid_rows)
        if lists and "user_ids" not in options.skip_checks:
            tables = [test_interactions, valid_interactions, interactions]
            check_alignment(lists, tables, self.names[self.lists_key])
        if interactions and has_both_vectors:
            check_vectors(vectors, similarity, interactions, options, by_dot_product=lists is None)
        if "candidates" in self.sources and lists and interactions:
            self.notes += describe_seen_items(lists, interactions)
        task = score_table.task if score_table else options.task
        if score_table and scores and lists is None and not has_both_vectors:
            builder = ScoredListBuilder(
                scores, self.names["scores"], self._get_max_length(), self.notes
            )
            if builder.are_candidates(score_table.right, test_interactions, options.task):
                lists = builder.build_lists(
                    interactions, item_map, self.score_column, options.score_direction
                )
            if lists is None and options.score_direction == "lower":
                raise InputError(
                    f"score_direction=lower orders lists, and {self.names['scores']} gives none. "
                    "For the metrics of scores, higher must be better: negate the column "
                    f"'{self.score_column}', and leave score_direction out."
                )
            task = task or ("ranking" if lists else None)
        elif task is None and not score_table:
            if lists:
                task = "ranking"
            elif train_rows is not None:
                task = infer_interaction_task(train_rows)

        test_pairs = self._get_relevant_pairs("test_interactions", test_interactions)
        # Lists can also be built from the two tables of vectors.
        if not test_interactions and score_table and scores and (lists or has_both_vectors):
            test_pairs = self._select_pairs("scores", scores.users, scores.items, score_table.right)
        valid_pairs = self._get_relevant_pairs("valid_interactions", valid_interactions)
        for key, pairs in (("test_interactions", test_pairs), ("valid_interactions", valid_pairs)):
            if pairs and key in self.sources and (lists or has_both_vectors):
                self._note_logged_clicks(key, pairs, list_table, log)
        if user_weights is not None:
            user_weights = user_weights.reindex(user_map.tokens, fill_value=1)
        return Exports(
            user_map=user_map,
            user_weights=None if user_weights is None else user_weights.to_numpy(float),
            item_map=item_map,
            item_counts=None if item_counts is None else np.append(0, item_counts),
            item_names=np.append("", get_item_names(item_map.tokens, titles)),
            user_table=users.reset_index(drop=True).reindex(range(len(user_map))),
            hidden=np.pad(hidden, (0, len(user_map) - len(hidden))),
            item_table=None if items is None else index_item_table(items, item_map),
            task=task,
            scores=scores,
            lists=lists,
            log=log,
            user_vectors=vectors.get("user"),
            item_vectors=vectors.get("item"),
            similarity=similarity,
            interactions=interactions,
            test_pairs=test_pairs,
            valid_pairs=valid_pairs,
            candidates=list_table if "candidates" in self.sources else None,
            understood=self.understood,
            notes=self.notes,
            caveats=self.caveats,
        )

    def _read_vectors(self, kind: str, attributes: list[str]) -> Vectors | None:
        if (key := f"{kind}_vectors") not in self.sources:
            return None
        ignored_columns = attributes if kind == "user" else self.options.item_attributes or []
        vectors = self.read_vectors(kind, ignored_columns)
        self.ids.tokens[kind][key] = vectors.ids
        return vectors

    def _get_similarity(
        self, users: Vectors | None, items: Vectors | None, builds_lists: bool
    ) -> Similarity:
        has_bias = items is not None and items.bias_column is not None
        if self.options.item_bias_column and not has_bias:
            raise InputError(
                "item_bias_column names a column of a table of --item_vectors. Add it."
            )
        if not (users and items and builds_lists):
            return Similarity(has_bias=has_bias)
        similarity = Similarity.from_vectors(users, items, self.options.similarity)
        self.understood += similarity.describe(self.options.similarity)
        return similarity

    def _read_scores(self) -> ScoreTable | None:
        if "scores" not in self.sources:
            return None
        table = self.open("scores")
        score_table = read_scores(table, self.options, self.ids.get_known_ids())
        self.score_column = table.get_role_column("score")
        self.ids.tokens["user"]["scores"] = score_table.users.categories
        self.ids.user_id_types["scores"] = table.get_arrow_type(table.get_role_column("user id"))
        if score_table.items is not None:
            self.ids.tokens["item"]["scores"] = score_table.items.categories
        self.understood += table.describe_roles()
        return score_table

    def _open_lists(self) -> Table | None:
        """Open the lists early, because their ids help to find the other tables' id columns.

        They are read last, when those tables show which ids are real items.
        """
        if (key := self.lists_key) not in self.sources:
            return None
        table = self.open(key)
        user_column, item_column = find_id_columns(table, self.options, self.ids.get_known_ids())
        self.ids.tokens["user"][key] = table.get_ids(user_column).categories
        self.ids.tokens["item"][key] = table.get_text(item_column).categories
        return table

    def _read_lists(self, table: Table) -> ListTable:
        list_table = read_lists(table, self.options, self.ids.get_known_items())
        k = self._get_max_length()
        unused_count = int((list_table.lists.lengths - k).clip(min=0).sum())
        if unused_count and self.lists_key == "recommendations":
            table.add_note(f"{unused_count:,} rows come after rank {k}, and are not used.")
        self.ids.add_list_ids(list_table)
        self.understood += table.describe_roles()
        return list_table

    def _read_log(self, reader: LogReader) -> tuple[ListTable, RequestLog]:
        self.names[self.lists_key] = reader.stream.name
        self.columns += reader.stream.columns
        table = reader.read(self.ids.get_known_items(), self._get_max_length())
        self.ids.add_list_ids(table.list_table)
        self.understood += table.understood
        self.caveats += [table.sample_note] if table.sample_note else []
        return table.list_table, table.log

    def _note_logged_clicks(
        self, key: str, pairs: UserItems, table: ListTable | None, log: RequestLog | None
    ) -> None:
        """Add a caveat if the held-out `pairs` of the table `key` are clicks on logged lists."""
        evidence = ""
        if column := self.impression_columns[key]:
            evidence = f"it has the column '{column}'"
        elif table:
            k = get_shown_length(table.lists, self._get_max_length(), "candidates" in self.sources)
            lists = (
                ItemLists.from_matrix(log.users, log.items)
                if log
                else self.ids.index_lists(table.lists, k)
            )
            if k and are_pairs_listed(pairs.users, pairs.items, lists, k):
                evidence = (
                    f"nearly all are among the first {k} items of {self.names[self.lists_key]}"
                )
        if evidence:
            self.caveats.append(describe_logged_clicks(self.names[key], evidence))

    def _get_max_length(self) -> int:
        """Return the number of entries of each list that are measured."""
        default = MAX_CANDIDATES if "recommendations" in self.sources else _DEFAULT_CUTOFF
        return max(self.options.topk or [default])

    def _read_interactions(self, key: str) -> pd.DataFrame | None:
        if key not in self.sources:
            return None
        table, options = self.open(key), self.options
        if (
            options.target_column
            and table.has_column(options.target_column)
            and not options.label_column
        ):
            # target_column names the true value in whichever table has that column.
            options = options.model_copy(update={"rating_column": options.target_column})
        rows, understood = read_interactions(
            table,
            options,
            self.ids.get_known_ids(),
            with_times=False,
            are_answers=key != "interactions",
            will_be_split=False,
        )
        for kind in ("user", "item"):
            if len(rows) < len(table):
                rows[f"{kind}_id"] = rows[f"{kind}_id"].cat.remove_unused_categories()
            self.ids.tokens[kind][key] = rows[f"{kind}_id"].cat.categories
        self.understood += understood
        self.impression_columns[key] = find_impression_column(table)
        return rows

    def _read_users(
        self, table: Table | None, columns: list[str]
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the attribute `columns` of `table` by user id, and the mask of hidden users."""
        if table is None:
            return pd.DataFrame(), np.zeros(0, dtype=bool)
        table.ignore_columns([_HIDDEN_COLUMN])
        users, id_column = self.read_users(table, columns, self.ids.get_known_ids().get("user"))
        hidden = np.zeros(len(users), dtype=bool)
        if table.has_column(_HIDDEN_COLUMN):
            column = table.assign_role(table.find_column(_HIDDEN_COLUMN), "hidden users")
            is_marked = table.get_numbers(column) > 0
            ids = table.get_text(id_column)[is_marked].dropna().unique()
            hidden[lookup_indices(ids.categories.take(ids.codes), users.index)] = True
        self.ids.tokens["user"]["users"] = users.index
        self.ids.user_id_types["users"] = table.get_arrow_type(id_column)
        self.understood[:0] = table.describe_roles()
        return users, hidden

    def _get_relevant_pairs(self, key: str, rows: Interactions | None) -> UserItems | None:
        if rows is None:
            return None
        if not rows.liked.any():
            raise InputError(
                f"{self.names[key]} has no relevant item: every label or rating is 0 or less."
            )
        return self._select_pairs(key, rows.users, rows.items, rows.liked)

    def _select_pairs(
        self, key: str, users: np.ndarray, items: np.ndarray | None, is_relevant: np.ndarray | None
    ) -> UserItems | None:
        """Return the distinct (`users`, `items`) pairs of the table `key` where `is_relevant`."""
        if items is None or is_relevant is None:
            return None
        pairs = np.sort(users[is_relevant] << 32 | items[is_relevant])
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        self.understood.append(
            f"The relevant items are {len(pairs):,} pairs in {self.names[key]}. Of its rows, "
            f"{(~is_relevant).sum():,} have a label or rating of 0 or less, and "
            f"{is_relevant.sum() - len(pairs):,} repeat a pair."
        )
        return UserItems(pairs >> 32, pairs & 0xFFFFFFFF) if len(pairs) else None
