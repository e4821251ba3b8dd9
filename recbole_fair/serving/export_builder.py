"""Builds the export of a fitted re-ranker, with the goals that serving keeps to."""

from collections.abc import Mapping
from copy import replace

import numpy as np
import pyarrow as pa

from recbole_fair.data.groups import ACTIVITY, Groups, split_attribute
from recbole_fair.data.popularity import needs_popularity
from recbole_fair.errors import InputError
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.provenance import Provenance
from recbole_fair.postprocessing.propensities import encode_one_hot_groups
from recbole_fair.postprocessing.reranking import Reranking
from recbole_fair.serving.disparity_control import MAX_WINDOW, DisparityGoal
from recbole_fair.serving.exposure_control import ExposureGoals
from recbole_fair.serving.rerank_task import RerankTask, select_fitted_groups
from recbole_fair.serving.reranker_export import RerankerExport
from recbole_fair.serving.reranker_manifest import ItemGroupManifest, RerankerManifest
from recbole_fair.serving.traffic import simulate_traffic

_COLUMN_OPTIONS = ("user_column", "item_column", "score_column", "rank_column")


def build_export(task: RerankTask, reranking: Reranking, provenance: Provenance) -> RerankerExport:
    """Return the export of `reranking`, which is the result of `task.fit`."""
    candidates, prices, known_groups = task.candidates, reranking.prices, None
    attributes = select_fitted_groups(task.evidence) if prices.tilting else {}
    if task.aims.use_known_groups and attributes:
        known_groups = task.group_encoder.select_groups(attributes)
        columns = task.exports.user_table.columns
        if ACTIVITY not in columns and any(
            ACTIVITY in split_attribute(name, columns) for name in attributes
        ):
            raise InputError("use_known_groups needs activity as a column of the user table.")
    stated_padding = ExportOptions.read(task.settings).padding_items
    manifest = RerankerManifest(
        provenance=provenance,
        attributes=dict.fromkeys(attributes, "known" if known_groups else "inferred"),
        k=max(task.options.topk),
        cutoffs=task.cutoffs,
        columns={name: task.settings[name] for name in _COLUMN_OPTIONS if task.settings[name]},
        score_direction=candidates.score_direction,
        uses_scores=task.uses_scores,
        padding_items=sorted({*stated_padding, *candidates.padding_ids}),
        integer_items=pa.types.is_integer(candidates.item_map.to_arrow().type),
        known_groups=known_groups,
        item_groups=_describe_item_groups(task, reranking, attributes),
        disparity_goal=_measure_disparity_goal(task, reranking),
        gains=prices.gains,
    )
    item_map = replace(task.exports.item_map, arrow_type=candidates.item_map.arrow_type)
    return RerankerExport(manifest, item_map, prices)


def _describe_item_groups(
    task: RerankTask, reranking: Reranking, attributes: Mapping[str, Groups]
) -> ItemGroupManifest | None:
    if not ((targets := reranking.targets) and (rules := reranking.prices.item_rules)):
        return None
    memberships = encode_one_hot_groups([*attributes.values()]) if attributes else None
    lists = task.select_candidates(~task.evidence.hidden)
    traffic = simulate_traffic(reranking.prices, lists, memberships, task.cutoffs[-1])
    tallies = traffic.tally_exposure(reranking.prices, task.evidence.get_weights(lists.users))
    return ItemGroupManifest(
        names=dict(targets.names),
        multipliers=rules.multipliers.tolist(),
        min_counts=rules.min_counts.tolist(),
        counts_popularity=needs_popularity(list(targets.names), task.exports.item_table),
        goals=ExposureGoals.from_fit(targets, tallies, reranking.is_limited_for_items),
    )


def _measure_disparity_goal(task: RerankTask, reranking: Reranking) -> DisparityGoal | None:
    """Return the goal for new traffic. The fitted users' lists look too equal, so what remains is
    measured on the hidden users' candidates, without their attributes."""
    adjustment, hidden, cutoffs = reranking.prices, task.evidence.hidden, task.cutoffs
    if adjustment.tilting is None:
        return None
    hidden_lists = task.select_candidates(hidden if hidden[task.users].any() else ~hidden)
    window_lists = task.select_candidates(np.ones_like(hidden), MAX_WINDOW)
    return DisparityGoal.from_traffic(
        simulate_traffic(adjustment, hidden_lists, None, cutoffs[-1]),
        simulate_traffic(adjustment, window_lists, None, cutoffs[-1]),
        adjustment,
        cutoffs,
        reranking.solution.fair_weight,
        reranking.is_limited_for_users,
    )
