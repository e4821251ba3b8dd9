"""Builds and assesses the evaluation data for the exports of any recommender."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_fair.config.data_keys import GroupOptions
from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.group_encoder import GroupEncoder
from recbole_fair.data.groups import (
    check_groups,
    get_attribute_names,
)
from recbole_fair.data.item_lists import ItemLists
from recbole_fair.data.pairs import UserItems
from recbole_fair.data.popularity import (
    add_popularity,
    needs_popularity,
)
from recbole_fair.data.request_log import ARM, RequestLog
from recbole_fair.data.shifts import build_distributions
from recbole_fair.errors import InputError
from recbole_fair.io.exports import Exports, IndexedVectors, Interactions
from recbole_fair.io.options import ExportOptions
from recbole_fair.measure.assessment import Assessment, GroupSizes, assess
from recbole_fair.measure.catalogue import is_accuracy, list_default_metrics
from recbole_fair.measure.declared.arm_effect import ArmEffect
from recbole_fair.measure.declared.clicks import ClickRate, ClicksPerUser, IpsClickRate
from recbole_fair.measure.declared.exposure import ItemExposure
from recbole_fair.measure.evidence import (
    Catalogue,
    Evidence,
    Lists,
    Need,
    ScoredRows,
    TrainingRows,
    UserVectors,
)
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.wording import join_names
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.metrics.sampler import sample_of
from recbole_fair.metrics.trivial import recommend_most_popular

# Above this many (user, item) pairs, lists are built for a sample of the users.
_MAX_SCORED_PAIRS = 2_000_000_000
_INPUTS_BY_NEED: dict[Need, str] = {
    "scores": "--scores: user_id, item_id, score and target for held-out rows",
    "targets": "a `target` column in the scores, with the true label or rating. Without accuracy, "
    "a useless model would look fair",
    "labels": "a `target` column of 0 and 1 in the scores",
    "chances": "scores that are probabilities",
    "items": "an item_id column in the scores",
    "lists": "--recommendations (user_id, rank, item_id), --candidates (user_id, item_id, score), "
    "or --user_vectors and --item_vectors",
    "answers": "held-out relevant items: --test_interactions, or scores with targets of 0 and 1",
    "history": "--interactions, the rows that the recommender learnt from",
    "item_groups": "--items and --item_attributes",
    "user_vectors": "--user_vectors: user_id and vector",
    "neighbourhoods": "--item_vectors and --interactions",
    "clicks": "a log as --recommendations, with a column of clicks (see --label_column)",
}


def assess_exports(
    exports: Exports, settings: Mapping[str, Any], stated: Mapping[str, Any] | None = None
) -> Assessment:
    """Return the audit of `exports`.

    Args:
        exports: The recommender's tables.
        settings: The options of `audit`.
        stated: The user-specified options, which the commands in the advice repeat.
    """
    options = MeasuringOptions.read(settings)
    evidence, _, notes = build_evidence(exports, settings)
    evidence = replace(evidence, stated=stated or {})
    if evidence.lists is None and exports.user_vectors and exports.item_vectors:
        lists, list_notes = _build_vector_lists(
            exports, exports.user_vectors, exports.item_vectors, options
        )
        evidence, notes = replace(evidence, lists=lists), [*notes, *list_notes]
    if evidence.lists is None and not evidence.attributes:
        raise InputError(f"An audit of item groups needs lists. Give {_INPUTS_BY_NEED['lists']}.")
    # A group that has test rows and no list is a finding, and not an input error.
    is_present = evidence.measured.copy()
    if evidence.lists and exports.test_pairs:
        is_present[exports.test_pairs.users] = True
    for name, groups in evidence.attributes.items():
        check_groups(name, groups.among(is_present), settings["max_groups"])
    # Arrow's allocator keeps the memory that reading used, which NumPy's arrays cannot reuse.
    pa.default_memory_pool().release_unused()
    assessment = assess_lists(evidence, exports, get_audit_metrics(evidence, options), options)
    assessment.found.notes[:0] = notes
    if evidence.log and {"arms", "clicks"} <= evidence.offers:
        assessment.groups[ARM] = _count_arm_users(evidence.log, options.small_group_size)
    return assessment


def describe_log(evidence: Evidence) -> list[str]:
    """Return the sentences that a reader needs about the log in `evidence`, if it has one."""
    if (log := evidence.log) is None:
        return []
    texts = []
    if "clicks" in evidence.offers:
        texts.append(
            "Clicks describe the lists that were shown. They are not the accuracy of other lists."
        )
    if "answers" in evidence.offers and len(log.counts.users) < log.counts.requests.sum():
        texts.append("Accuracy is measured on one randomly drawn request of each user.")
    if len(log.arm_names) == 1:
        texts.append(f"The log has only the arm '{log.arm_names[0]}', so no arms were compared.")
    if "arms" in evidence.offers:
        texts.append(
            "Only the comparison of the arms separates them. The other verdicts are about all "
            "arms together; select one with --keep_rows."
        )
        if shared_count := np.count_nonzero(np.bincount(log.counts.users) > 1):
            texts.append(
                f"{shared_count:,} users are in several arms. Their requests count in the arm that "
                "served them, and an arm's effect on their other requests is not measured."
            )
    return texts


def _count_arm_users(log: RequestLog, small_group_size: int) -> GroupSizes:
    sizes = dict(zip(log.arm_names, np.bincount(log.counts.arms).tolist(), strict=True))
    return GroupSizes(sizes, 0, [name for name, size in sizes.items() if size < small_group_size])


def build_evidence(
    exports: Exports, settings: Mapping[str, Any]
) -> tuple[Evidence, GroupEncoder, list[str]]:
    """Return the evaluation data for `exports`, its groups' encoder, and notes on fitted bins."""
    options, history = GroupOptions.read(settings), _build_training_rows(exports)
    names = get_attribute_names(options.sensitive_attributes, settings["shift_distributions"])
    row_counts = history.by_user.counts if history else None
    encoder, user_groups = GroupEncoder.fit_transform(
        exports.user_table, names, options, row_counts
    )
    attributes = {name: user_groups[name] for name in settings["sensitive_attributes"] or []}
    for name, groups in attributes.items():
        check_groups(name, groups, settings["max_groups"])
    distributions = {
        name: build_distributions(name, user_groups, settings, strict=True) for name in attributes
    }
    evidence = Evidence(
        exports.task,
        attributes,
        exports.hidden,
        _build_catalogue(
            exports, settings["n_items"], ExportOptions.read(settings).item_attributes
        ),
        distributions,
        fitted=bool(exports.hidden.any()),
        user_ids=exports.user_ids,
        user_weights=exports.user_weights,
        rows=_build_scored_rows(exports, history),
        lists=to_padded_lists(exports.lists) if exports.lists else None,
        log=exports.log,
        user_vectors=_sort_vectors(exports.user_vectors) if exports.user_vectors else None,
        neighbourhoods=_compute_neighbourhoods(exports),
        history=history,
    )
    return evidence, encoder, encoder.describe_fitted_bins(options.attribute_bins)


def assess_lists(
    evidence: Evidence, exports: Exports, metrics: list[type[Metric]], options: MeasuringOptions
) -> Assessment:
    """Return `assess` of `evidence`, with the hits of its lists among `exports.test_pairs`."""
    popular_lists = None
    if evidence.lists and (relevant_items := exports.test_pairs):
        lists = evidence.lists.judged_by(relevant_items)
        evidence = replace(evidence, lists=lists, relevant_items=relevant_items)
        if evidence.history:
            popular_lists = _build_popular_lists(lists, evidence.history).judged_by(relevant_items)
    return assess(evidence, metrics, options, popular_lists)


def to_padded_lists(lists: ItemLists) -> Lists:
    """Return `lists` as a matrix sorted by user, so that row order changes no random sample."""
    order = np.argsort(lists.users)
    return Lists(lists.users[order], lists.to_item_matrix()[order])


def get_audit_metrics(evidence: Evidence, options: MeasuringOptions) -> list[type[Metric]]:
    """Return the default metrics for the task of `evidence` that `options` enable."""
    metrics = list_default_metrics(evidence.task)
    if evidence.log:
        metrics = [ClickRate, IpsClickRate, ClicksPerUser, *metrics, ArmEffect]
    return [metric for metric in metrics if metric.is_wanted(options, is_test=True)]


def describe_missing_inputs(evidence: Evidence, options: MeasuringOptions) -> list[str]:
    """Return sentences on the metrics that `evidence` lacks data for, and the input they need."""
    labels_by_need: dict[Need, list[str]] = {}
    for metric in get_audit_metrics(evidence, options):
        if not (evidence.attributes or is_accuracy(metric) or metric in (ItemExposure, ClickRate)):
            continue
        if metric in (IpsClickRate, ArmEffect):
            continue
        if unmet_needs := [need for need in metric.needs if need not in evidence.offers]:
            labels_by_need.setdefault(unmet_needs[0], []).append(metric.label or metric.name)
    if evidence.rows and evidence.rows.targets is None:
        labels = labels_by_need.pop("labels", [])
        labels_by_need["targets"] = [*labels, *labels_by_need.get("targets", [])]
    sentences = [
        f"For {join_names(labels, most=4)}, give {_INPUTS_BY_NEED[need]}."
        for need, labels in labels_by_need.items()
    ]
    if evidence.lists and evidence.catalogue.size is None:
        sentences.append("For coverage, give the catalogue's size: --n_items, or --item_vectors.")
    if not evidence.attributes:
        sentences.append(
            "For gaps between groups of users, give --users and --sensitive_attributes."
        )
    elif "history" not in evidence.offers:
        sentences.append("For gaps at equal activity, give --interactions.")
    return sentences


def _sort_vectors(vectors: IndexedVectors) -> UserVectors:
    """Return `vectors` sorted by user, so that row order changes no random sample."""
    order = np.argsort(vectors.indices)
    return UserVectors(vectors.indices[order], vectors.values[order])


def _build_catalogue(
    exports: Exports, item_count: int | None, attributes: list[str] | None
) -> Catalogue:
    size = item_count or (len(exports.item_vectors.indices) if exports.item_vectors else None)
    if size is None and exports.item_table is not None:
        size = len(exports.item_map)
    if size and exports.lists and np.count_nonzero(np.bincount(exports.lists.items)) > size:
        raise InputError(f"The lists hold more items than the catalogue's {size:,}. Check n_items.")
    items = exports.item_table
    if needs_popularity(attributes, items):
        if exports.interactions is None:
            raise InputError("popularity counts each item's interactions. Add --interactions=FILE.")
        # `item_counts` covers all users, if `interactions` holds only a sample.
        if (row_counts := exports.item_counts) is None:
            row_counts = np.bincount(exports.interactions.items, minlength=len(exports.item_names))
        items = add_popularity(items, row_counts)
    return Catalogue.of(exports.item_names, size, items)


def _build_training_rows(exports: Exports) -> TrainingRows | None:
    if (rows := exports.interactions) is None:
        return None
    targets = None
    if exports.task == "rating" and np.ptp(rows.feedback) > 0:
        targets = rows.feedback
    elif exports.task == "click" and 0 < rows.liked.sum() < len(rows.liked):
        targets = rows.liked.astype(float)
    weights = None if exports.user_weights is None else exports.user_weights[rows.users[rows.liked]]
    popularity = np.bincount(rows.items[rows.liked], weights, minlength=len(exports.item_names))
    return TrainingRows(
        RowsByUser(rows.users, len(exports.user_map)),
        rows.items,
        targets,
        popularity,
        exports.item_counts,
    )


def _build_scored_rows(exports: Exports, history: TrainingRows | None) -> ScoredRows | None:
    if (rows := exports.scores) is None:
        return None
    scale = None
    if exports.task == "rating" and rows.targets is not None:
        ratings = rows.targets if history is None or history.targets is None else history.targets
        scale = np.array([ratings.min(), ratings.max()])
    by_user = RowsByUser(rows.users, len(exports.user_map))
    return ScoredRows(by_user, rows.scores, rows.targets, rows.items, scale)


def _build_vector_lists(
    exports: Exports, users: IndexedVectors, items: IndexedVectors, options: MeasuringOptions
) -> tuple[Lists, list[str]]:
    """Return each user's top unseen items by the similarity of `users` and `items`, and notes."""
    import torch

    from recbole_fair.nn.lists import Pairs, every_item

    user_values = exports.similarity.transform_users(users.values)
    # The items with vectors have the first indices, after the padding row.
    item_table = torch.nn.functional.pad(
        torch.tensor(exports.similarity.transform_items(items.values)), (0, 0, 1, 0)
    )
    user_table = torch.zeros(len(exports.user_map), user_values.shape[1])
    user_table[torch.tensor(users.indices)] = torch.tensor(user_values)

    def to_pairs(rows: Interactions | UserItems | None) -> Pairs:
        row_users, row_items = (rows.users, rows.items) if rows else np.zeros((2, 0), dtype=int)
        has_vector = row_items < len(item_table)
        return Pairs(
            torch.tensor(row_users[has_vector]),
            torch.tensor(row_items[has_vector]),
            len(item_table),
        )

    max_user_count = max(options.probe_users, _MAX_SCORED_PAIRS // len(item_table))
    list_users = sample_of(np.sort(users.indices), max_user_count, options.seed)
    chunks = every_item(
        lambda batch_users: user_table[batch_users] @ item_table.T,
        torch.tensor(list_users),
        to_pairs(exports.interactions),
        to_pairs(exports.test_pairs),
    )
    top_items = torch.cat([chunk.top(max(options.topk))[0] for chunk in chunks]).numpy()
    exclusion = "each user's interactions are left out"
    if not exports.interactions:
        exclusion = "with no --interactions, they include items that a user has seen"
    similarity = "cosine" if exports.similarity.is_cosine else "dot product"
    notes = [f"Lists were built from the vectors, by {similarity}; {exclusion}."]
    if len(list_users) < len(users.indices):
        notes.append(
            f"They are for a sample of {len(list_users):,} of the {len(users.indices):,} users."
        )
    return Lists(list_users, top_items), notes


def _build_popular_lists(lists: Lists, history: TrainingRows) -> Lists:
    """Return the baseline for `lists`: each user's most popular items outside their `history`."""
    seen_pairs = history.by_user.owners, history.items
    items = recommend_most_popular(
        history.popularity, lists.users, seen_pairs, lists.items.shape[1]
    )
    return Lists(lists.users, items)


def _compute_neighbourhoods(exports: Exports) -> UserVectors | None:
    """Return each user's weighted mean of the vectors of the items that they interacted with."""
    rows, items = exports.interactions, exports.item_vectors
    if rows is None or items is None:
        return None
    import torch

    from recbole_fair.nn.graph import Graph
    from recbole_fair.nn.neighbourhood import rating_weights, summaries

    width = items.values.shape[1] - exports.similarity.has_bias
    item_table = torch.nn.functional.pad(torch.tensor(items.values[:, :width]), (0, 0, 1, 0))
    has_vector = rows.items < len(item_table)
    graph = Graph.of(
        torch.tensor(rows.users[has_vector]),
        torch.tensor(rows.items[has_vector]),
        rating_weights(torch.tensor(rows.feedback[has_vector], dtype=torch.float32)),
        (len(exports.user_map), len(item_table)),
    )
    (means,) = summaries(graph, torch.empty(0), item_table)
    users = np.flatnonzero(np.bincount(rows.users[has_vector]))
    return UserVectors(users, means.numpy()[users])
