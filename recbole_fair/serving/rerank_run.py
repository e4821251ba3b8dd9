"""Assesses a fitted re-ranker, and writes the files of `rerank`."""

from concurrent.futures import Future
from copy import replace
from pathlib import Path

import pyarrow as pa

from recbole_fair.data.ids import argsort_ids
from recbole_fair.io.options import ExportOptions
from recbole_fair.io.provenance import Provenance
from recbole_fair.io.sampling import Sample
from recbole_fair.measure.assessment import Assessment, assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.declared.probes import Probe
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.from_exports import assess_lists, get_audit_metrics, to_padded_lists
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.result import Result
from recbole_fair.report.result_builder import build_result, compare_with_base
from recbole_fair.runs.resamples import write_tracks
from recbole_fair.runs.tables import write_exposure, write_parquet, write_per_user
from recbole_fair.serving.export_builder import build_export
from recbole_fair.serving.known_groups import Memberships
from recbole_fair.serving.rerank_findings import list_findings
from recbole_fair.serving.rerank_task import RerankTask
from recbole_fair.serving.reranker_export import RerankerExport
from recbole_fair.serving.session import ServingSession
from recbole_fair.serving.table_reranker import LISTS, TableReranker, build_list_table
from recbole_fair.storage.export_files import EXPORT


class RerankRun:
    """One run of `rerank`.

    Args:
        sample: The tables, cut to a sample of the users if the candidates are large.
        task: What to fit, from the contents of `sample.sources`.
    """

    def __init__(self, sample: Sample, task: RerankTask) -> None:
        self.sample, self.task = sample, task
        self.exports, self.settings, self.options = task.exports, task.settings, task.options

    def write(self, directory: Path, provenance: Future[Provenance], is_gated: bool) -> Result:
        """Write all files but result.json and report.html to `directory`, and return the result.

        If `is_gated`, `fail_if` has a condition on verdicts, so all of `audit`'s tests are run.
        """
        reranking = self.task.fit()
        export = build_export(self.task, reranking, provenance.result())
        export.write(directory / EXPORT)
        # The export is read back, so that the measured lists are those that `apply` will serve.
        reranker = self._build_reranker(RerankerExport.read(directory))
        lists = reranker.rerank_lists(self.task.candidates)
        if self.sample.whole:
            reranker.rerank_partitions(self.sample.whole, directory / LISTS)
        else:
            id_maps = self.task.candidates.user_map, self.task.candidates.item_map
            write_parquet(directory / LISTS, build_list_table(lists, *id_maps))

        before = after = self._assess(self.task.evidence)
        if reranking.prices.changes_scores:
            served_lists = to_padded_lists(self.task.reindex_lists(lists))
            after = self._assess(replace(self.task.evidence, lists=served_lists))
        audit = self._audit_lists(after.evidence, with_probes=is_gated)
        after.found.notes[:0] = [*self.exports.notes, *self.task.notes]
        self._write_users(directory)
        user_map = self.exports.user_map
        write_per_user(directory, after, user_map.tokens, user_map.to_arrow().type)
        write_exposure(directory, after.found)
        after.found.tracks = audit.tracks | after.found.tracks
        write_tracks(directory, after.found.tracks)
        attributes = [
            *(after.groups if self.task.aims.for_users else ()),
            *self.task.evidence.aimed_items,
        ]
        title = f"Re-ranking for {', '.join(attributes)}"
        result = build_result(title, after, self.settings["metrics"])
        result = compare_with_base(
            result, after, before, reranking.strength, self.options.small_group_size
        )
        findings = list_findings(reranking, export.manifest, self.exports, self.task.aims.k)
        return replace(
            result,
            findings=[*result.findings, *self.exports.caveats, *self.sample.notes, *findings],
            audit_verdicts=[replace(verdict, advice="") for verdict in audit.verdicts],
            understood=[*self.exports.understood, *self.task.score_notes],
            details={
                "seed": self.options.seed,
                "hidden_users": int(self.task.evidence.hidden.sum()),
                "strength": reranking.strength,
                "served_attributes": export.manifest.attributes,
            },
        )

    def _audit_lists(self, evidence: Evidence, with_probes: bool) -> Measurement:
        """Return what `audit` finds in the lists of `evidence`. It knows nothing of the fit."""
        hidden = self.exports.hidden
        evidence = replace(evidence, hidden=hidden, fitted=bool(hidden.any()), aim=None)
        metrics = self._select_metrics(evidence, with_probes)
        return assess(replace(evidence, aimed_items=()), metrics, self.options).found

    def _build_reranker(self, export: RerankerExport) -> TableReranker:
        """Return the re-ranker for `export`. It serves hidden users by their predicted group."""
        options, memberships = ExportOptions.read(self.settings), None
        stored = export.manifest.model_dump(include={"score_direction", "padding_items"})
        options = options.model_copy(update=stored)
        if encoder := export.manifest.known_groups:
            user_table = options.read_table(self.settings["users"], "users")
            memberships, _ = Memberships.read(encoder, user_table, options, self.exports.user_ids)
            memberships = memberships.hide_users(self.exports.user_ids[self.task.evidence.hidden])
        return TableReranker(ServingSession(export, adaptive=False), options, memberships)

    def _assess(self, evidence: Evidence) -> Assessment:
        metrics = self._select_metrics(evidence, with_probes=False)
        return assess_lists(evidence, self.exports, metrics, self.options)

    def _select_metrics(self, evidence: Evidence, with_probes: bool) -> list[type[Metric]]:
        # A probe takes seconds, and re-ranking is not meant to hide the attribute.
        metrics = get_audit_metrics(evidence, self.options)
        metrics = [metric for metric in metrics if with_probes or not issubclass(metric, Probe)]
        return list(dict.fromkeys([*metrics, *map(lookup_metric, self.settings["metrics"])]))

    def _write_users(self, directory: Path) -> None:
        user_map, evidence = self.task.candidates.user_map, self.task.evidence
        order = argsort_ids(user_map.tokens)
        users = self.task.users[order]
        columns = {
            "user_id": user_map.to_arrow().take(order),
            **{
                name: pa.array(groups.labels[users], pa.string())
                for name, groups in evidence.attributes.items()
            },
            "attribute_hidden": evidence.hidden[users],
        }
        write_parquet(directory / "users.parquet", columns)
