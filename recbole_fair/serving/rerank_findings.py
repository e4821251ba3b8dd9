"""The sentences that `rerank` adds to its report, on what it could do and what it serves."""

from collections.abc import Iterator

import numpy as np

from recbole_fair.io.exports import Exports
from recbole_fair.measure.wording import format_percents, join_names
from recbole_fair.postprocessing.reranking import Reranking
from recbole_fair.report.weight_search import build_search_notes
from recbole_fair.serving.reranker_manifest import RerankerManifest

_MAX_NAMED_GROUPS = 5
_NO_TEST_ROWS = (
    "No accuracy was measured, so what this costs is not known. Give rows that the ranker never "
    "saw as --test_interactions."
)
_ATTRIBUTE_USE = {
    "inferred": "Serving infers each user's {} from their candidates, and adjusts their list by "
    "that. It reads no stored value. The lists are equalised, and nothing is hidden.",
    "known": "Serving uses each user's known {}, and infers it from their candidates only where it "
    "is missing. The lists are equalised, and nothing is hidden.",
}


def list_findings(
    reranking: Reranking, manifest: RerankerManifest, exports: Exports, k: int
) -> Iterator[str]:
    """Yield the sentences on `reranking`, which was fitted on `exports` for the cutoff `k`."""
    yield from _describe_infeasible_targets(reranking)
    if exports.candidates and exports.candidates.lists.lengths.max() <= k:
        yield (
            f"No user has more than {k} candidates, so only their order can change. Give the "
            "ranker's best 100 or so for each user."
        )
    if exports.test_pairs is None and reranking.prices.changes_scores:
        yield _NO_TEST_ROWS
    yield from build_search_notes(reranking.strength)
    if attributes := manifest.attributes:
        template = _ATTRIBUTE_USE["known" if manifest.known_groups else "inferred"]
        yield template.format(join_names([*attributes], len(attributes)))


def _describe_infeasible_targets(reranking: Reranking) -> Iterator[str]:
    """Yield a sentence for each attribute with targets that no order of the candidates meets."""
    if (targets := reranking.targets) is None or reranking.share_ranges is None:
        return
    lowest, highest = reranking.share_ranges[0].max(0), reranking.share_ranges[1].min(0)
    misses, start = np.maximum(targets.min_shares - highest, lowest - targets.max_shares), 0
    for attribute, names in targets.names.items():
        order = np.argsort(-misses[start : start + len(names)], kind="stable")
        infeasible, descriptions = order[misses[start + order] > 1e-9].tolist(), []
        for index in infeasible[:_MAX_NAMED_GROUPS]:
            group = start + index
            share, target = format_percents(highest[group], targets.min_shares[group])
            supply = f"at most {share}" if highest[group] else "offered to no one"
            if lowest[group] > targets.max_shares[group]:
                share, target = format_percents(lowest[group], targets.max_shares[group])
                supply, target = f"at least {share}", f"at most {target}"
            descriptions.append(f"'{names[index]}' ({supply}, for a target of {target})")
        if len(infeasible) > len(descriptions):
            descriptions.append(f"and {len(infeasible) - len(descriptions):,} more")
        if descriptions:
            yield (
                f"These candidates cannot meet the target for {attribute} "
                f"{', '.join(descriptions)}. The retriever must offer more items that would."
            )
        start += len(names)
