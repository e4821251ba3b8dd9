"""One recommender's test figures, verdicts and baseline."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.groups import format_group_names
from recbole_fair.measure.advice import build_advice
from recbole_fair.measure.baseline import compare_with_baseline
from recbole_fair.measure.catalogue import find_accuracy_key, find_metric_class
from recbole_fair.measure.declared.exposure import ItemExposure
from recbole_fair.measure.declared.no_list_rate import NoListRate
from recbole_fair.measure.declared.probes import Probe, list_probe_calls
from recbole_fair.measure.engine import measure
from recbole_fair.measure.evidence import Evidence, Lists
from recbole_fair.measure.exposure_targets import read_stated_targets
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.tracks import track
from recbole_fair.measure.verdicts import Question, Verdict, decide_verdicts, run_tests
from recbole_fair.metrics.permutation import MIN_TESTED_USERS
from recbole_fair.metrics.probes import prefetch_probes


@dataclass(frozen=True)
class GroupSizes:
    """The sizes of one attribute's groups, counting only the users who were measured."""

    sizes: dict[str, int]
    unknown: int
    small: list[str]
    # The display names that differ from the groups' own.
    labels: dict[str, str] = field(default_factory=dict)

    def get_label(self, name: str | None) -> str:
        return self.labels.get(str(name), str(name))


@dataclass(frozen=True)
class Assessment:
    evidence: Evidence
    found: Measurement
    baseline: MetricValues
    groups: dict[str, GroupSizes]
    options: MeasuringOptions
    # The evidence that accuracy was measured on, if that is not `evidence`.
    judged: Evidence | None = None


@dataclass(frozen=True)
class Subject:
    """A recommender to assess. `popular` has the most-popular lists for the same users. For
    `judged`, see `measure`."""

    evidence: Evidence
    popular: Lists | None = None
    judged: Evidence | None = None


def assess(
    evidence: Evidence,
    metrics: Collection[type[Metric]],
    options: MeasuringOptions,
    popular: Lists | None = None,
) -> Assessment:
    """Measure `evidence`, and add the verdicts and the baseline."""
    return assess_all([Subject(evidence, popular)], metrics, options)[0]


def assess_all(
    subjects: Sequence[Subject], metrics: Collection[type[Metric]], options: MeasuringOptions
) -> list[Assessment]:
    """Assess each of `subjects`. Workers fit all of their probes, while this process does the work
    that needs no probe."""
    probes = [metric for metric in metrics if issubclass(metric, Probe)]
    other_metrics = [metric for metric in metrics if metric not in probes]
    calls = [list(list_probe_calls(subject.evidence, probes, options)) for subject in subjects]
    with prefetch_probes(chain.from_iterable(calls)) as is_prefetching:
        measurements = [_measure_subject(subject, other_metrics, options) for subject in subjects]
        if is_prefetching:
            for found, probe_calls in zip(measurements, calls, strict=True):
                # `decide_verdicts` finds these answers in the caches.
                found.questions = [
                    replace(one, answer=one.answer and cache(one.answer)) for one in found.questions
                ]
                run_tests(found.questions, len(probe_calls))
        assessments = []
        for subject, found in zip(subjects, measurements, strict=True):
            measure(subject.evidence, probes, options, found=found)
            assessments.append(_complete_assessment(subject, found, metrics, options))
    return assessments


def _measure_subject(
    subject: Subject, metrics: list[type[Metric]], options: MeasuringOptions
) -> Measurement:
    """Measure `metrics`, and those that the subject's targets or missing lists call for."""
    evidence = subject.evidence
    # A mistake in min_exposure is refused even if there are no lists.
    stated_targets = read_stated_targets(evidence.catalogue, options)
    if (evidence.aimed_items or stated_targets) and ItemExposure not in metrics:
        metrics = [*metrics, ItemExposure]
    if NoListRate.applies_to(evidence):
        metrics = [*metrics, NoListRate]
    return measure(evidence, metrics, options, judged=subject.judged)


def _complete_assessment(
    subject: Subject,
    found: Measurement,
    metrics: Collection[type[Metric]],
    options: MeasuringOptions,
) -> Assessment:
    """Return `found` with the verdicts, the baseline, the resamples and the group sizes."""
    evidence = subject.evidence
    baseline = compare_with_baseline(evidence, found, metrics, options, subject.popular)
    labels = {
        attribute: dict(
            zip(g.names, format_group_names(attribute, g.names, options.group_labels), strict=True)
        )
        for attribute, g in evidence.attributes.items()
    }
    named = [replace(q, names=labels.get(str(q.figure.attribute), {})) for q in found.questions]
    verdicts = [*baseline.verdicts, *decide_verdicts(named, partial(_missing_groups, evidence))]
    verdicts = _merge_advice(_name_cutoffs(verdicts), evidence)
    accuracy = find_accuracy_key(found.per_user, evidence.task)
    tracked = {accuracy: found.per_user[accuracy]} if accuracy else {}
    if (
        (aim := evidence.aim)
        and aim.gap
        and (key := MetricKey(aim.name, k=aim.k)) in found.per_user
    ):
        # An outcome on this gap needs each group's change in the metric.
        tracked[key] = found.per_user[key]
    found.tracks = track(evidence, found.figures, found.questions, tracked, found.comparisons)
    groups = {}
    for attribute, members in evidence.attributes.items():
        users = np.flatnonzero(evidence.measured)
        totals = np.bincount(
            members.codes[users] + 1, evidence.get_weights(users), len(members.names) + 1
        )
        unknown, *counts = totals.round().astype(int).tolist()
        sizes = dict(zip(members.names, counts, strict=True))
        small = [name for name, size in sizes.items() if size < options.small_group_size]
        renamed = {name: label for name, label in labels[attribute].items() if label != name}
        groups[attribute] = GroupSizes(sizes, unknown, small, renamed)
    found = replace(found, verdicts=verdicts, questions=[])
    return Assessment(evidence, found, baseline.figures, groups, options, subject.judged)


def _name_cutoffs(verdicts: list[Verdict]) -> list[Verdict]:
    """Return `verdicts`. Those that differ only in their cutoff start with it."""
    counts = Counter(replace(verdict.figure, k=None) for verdict in verdicts)
    return [
        replace(verdict, text=f"Top {verdict.figure.k}: {verdict.text}")
        if verdict.figure.k and counts[replace(verdict.figure, k=None)] > 1
        else verdict
        for verdict in verdicts
    ]


def _merge_advice(verdicts: list[Verdict], evidence: Evidence) -> list[Verdict]:
    """Return `verdicts`, with one command for the findings on both users' and items' lists."""
    remedies = [
        metric.remedy if verdict.advice and (metric := find_metric_class(verdict.figure)) else None
        for verdict in verdicts
    ]
    if not {"lists", "exposure"} <= set(remedies):
        return verdicts
    merged, joint = [], build_advice("lists_and_exposure", evidence.task, evidence.stated)
    for verdict, remedy in zip(verdicts, remedies, strict=True):
        advice = verdict.advice
        if remedy in ("lists", "exposure"):
            advice = advice.replace(build_advice(remedy, evidence.task, evidence.stated), joint)
        merged.append(replace(verdict, advice=advice))
    return merged


def _missing_groups(evidence: Evidence, question: Question) -> list[str]:
    """The groups that are large enough to test, but of which the figure measured almost no users. A
    probe may read only the hidden users or a sample, so each group's count is compared with its
    share of all users."""
    if question.figure.is_about_items or question.figure.attribute not in evidence.attributes:
        return []
    groups, sizes = evidence.attributes[str(question.figure.attribute)], question.sizes
    sizes = np.pad(sizes, (0, len(groups.names) - len(sizes)))
    is_tested = sizes >= MIN_TESTED_USERS
    expected = groups.sizes * sizes[is_tested].sum() / max(groups.sizes[is_tested].sum(), 1)
    lacking = ~is_tested & (expected >= MIN_TESTED_USERS) & (sizes < expected / 4)
    return [groups.names[group] for group in np.flatnonzero(lacking)]
