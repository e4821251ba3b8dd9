"""The parts of a page that describe one result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from recbole_fair.measure.catalogue import (
    find_accuracy_key,
    find_metric_class,
    format_metric_label,
    get_metric_definition,
)
from recbole_fair.measure.declared.probes import Probe
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.measurement import GroupTable
from recbole_fair.measure.result import Result
from recbole_fair.measure.wording import format_number, format_percents, join_names
from recbole_fair.metrics.comparison import Estimate
from recbole_fair.report import charts
from recbole_fair.report.arms import ARM_TABLE_NOTE, build_click_rows, build_list_rows
from recbole_fair.report.exposure import build_exposure_sections
from recbole_fair.report.figure_table import (
    build_metric_rows,
    select_headline_keys,
    select_overall_keys,
)
from recbole_fair.report.method_table import (
    build_method_rows,
    describe_hidden_users,
    get_model_names,
)
from recbole_fair.report.page import Section

_MAX_DRAWN_GROUPS, _MAX_DRAWN_METRICS = 40, 3
_COLUMNS = {
    "Null mean": (
        "A null mean is a metric's mean when the group labels are permuted among users, or the "
        "mean shortfall of lists that just meet their targets."
    ),
    "Baseline": (
        "The baseline predicts user and item means, or ranks by popularity, on the same rows."
    ),
    "Before": "Before is the base model.",
    "Before, shrunk": (
        "Before, shrunk is what the base model gets if its scores are merely shrunk to the same "
        "standard deviation. Only a fall below that is more than flattening."
    ),
}
_USER_TERMS = (
    "Hidden users are a random share whose attributes no method sees, so their metrics show "
    "whether a mitigation generalises to new users. All others are known users.",
    "Held-out rows are interactions that the model was not trained on: validation rows choose its "
    "hyperparameters, and test rows give its metrics.",
)


def build_main_metrics_section(result: Result) -> Section:
    rows = build_metric_rows(result, select_headline_keys(result))
    columns = [_COLUMNS[name] for name in rows[0] if name in _COLUMNS]
    return Section("Main metrics", table=rows, notes=[*columns, *describe_hidden_users(result)])


def build_method_section(result: Result) -> Section:
    notes = [
        "Intervals are paired over users. A null mean is a metric's mean when the group labels are "
        "permuted among the users, before and after.",
        *describe_hidden_users(result),
    ]
    return Section("", table=build_method_rows(result), notes=[" ".join(notes)])


def _define_metrics(keys: list[MetricKey]) -> list[str]:
    return [
        f"{term} is {what}."
        for term, what in dict(map(get_metric_definition, keys)).items()
        if what
    ]


def build_detail_sections(result: Result) -> list[Section]:
    return [
        *_build_arm_sections(result),
        *_build_group_sections(result),
        *_build_favoured_sections(result),
        *build_exposure_sections(result),
        *_build_shift_sections(result),
        *_build_probe_sections(result),
    ]


def build_closing_sections(result: Result) -> list[Section]:
    keys = select_overall_keys(result)
    rows = build_metric_rows(result, keys, with_validation=True)
    columns = [_COLUMNS[name] for name in rows[0] if name in _COLUMNS]
    sections = [Section("Other changes", result.other_changes)] if result.other_changes else []
    sections += [
        Section("All metrics", table=rows, folded=True, notes=columns),
        Section("What the metrics mean", [*_define_metrics(keys), *_USER_TERMS], folded=True),
        Section("How this was measured", [*_describe_measurement(result), *result.understood]),
    ]
    if result.not_measured:
        sections.append(Section("What could not be measured", result.not_measured))
    if provenance := result.details.get("provenance"):
        text = f"Made on {provenance['date']} by recbole_fair {provenance['version']}."
        hash_rows = [["Input", "SHA-256"], *map(list, provenance["inputs"].items())]
        sections.append(Section("Provenance", [text], table=hash_rows))
    return sections


def _describe_measurement(result: Result) -> list[str]:
    lines = []
    if result.test.verdicts and result.groups:
        lines.append(
            "Verdicts come from permutation tests over users, with Holm's correction at a "
            "family-wise error rate of 5%. A finding is statistically significant. It is small "
            "under 0.2 standard deviations between users, large from 0.5, and moderate in between."
        )
    if result.test.exposure_targets:
        lines.append(
            "A shortfall in exposure is found if it is statistically significant over users, at a "
            "family-wise error rate of 5%. A finding is graded by the share's distance from its "
            "target (Cohen's h): small under 0.2, large from 0.5."
        )
    for attribute, groups in result.groups.items():
        line = f"{attribute}: {len(groups.sizes)} groups, {sum(groups.sizes.values()):,} users"
        if groups.unknown:
            line += f"; {groups.unknown:,} more are unknown, and left out of per-group metrics"
        if small := [
            f"'{groups.get_label(name)}' ({groups.sizes[name]} users)" for name in groups.small
        ]:
            line += f". Very small, so noisy: {join_names(small)}"
        lines.append(line + ".")
    return lines + result.test.notes


def _build_arm_sections(result: Result) -> Iterator[Section]:
    if rows := build_click_rows(result):
        yield Section("Clicks in each arm", table=rows, notes=[ARM_TABLE_NOTE])
    if rows := build_list_rows(result):
        note = "A smaller arm has larger null means, so compare each metric with its own."
        yield Section("Lists in each arm", table=rows, notes=[note])


def _build_group_sections(result: Result) -> Iterator[Section]:
    for attribute, tables in result.test.by_group.items():
        groups, series = result.groups[attribute], {"After": tables}
        sizes = groups.sizes
        if result.before and result.before.by_group.get(attribute, {}).keys() >= tables.keys():
            series = {"Before": result.before.by_group[attribute], **series}
        largest = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MAX_DRAWN_GROUPS])
        text = "Dots are test metrics, and lines their 95% intervals over users."
        if len(largest) < len(sizes):
            text += f" Only the {len(largest)} largest groups are drawn."
        columns: dict[str, GroupTable] = {
            f"{format_metric_label(key)}, {when.lower()}"
            if result.before
            else format_metric_label(key): tables[key]
            for key in tables
            for when, tables in series.items()
        }
        rows = [["Group", "Users", *columns]]
        for group, size in sizes.items():
            cells = [_format_estimate(column.groups[group]) for column in columns.values()]
            rows.append([groups.get_label(group), f"{size:,}", *cells])
        rows.append(
            ["Max. pairwise gap", "", *(_format_estimate(table.gap) for table in columns.values())]
        )
        names = {f"{groups.get_label(g)} ({sizes[g]:,} users)": g for g in sizes if g in largest}
        draw = partial(
            charts.draw_group_intervals, series, _select_drawn_metrics(result, attribute), names
        )
        yield Section(f"How each group is served: {attribute}", [text], draw, rows)


def _select_drawn_metrics(result: Result, attribute: str) -> list[MetricKey]:
    keys = list(result.test.by_group[attribute])
    judged = {
        MetricKey(verdict.figure.name, k=verdict.figure.k) for verdict in result.test.verdicts
    }
    first = {*judged, find_accuracy_key(keys, result.task), MetricKey("mean_score")}
    return sorted(keys, key=lambda key: key not in first)[:_MAX_DRAWN_METRICS]


def _format_estimate(estimate: Estimate) -> str:
    value, low, high = map(format_number, estimate)
    return f"{value} ({low} to {high})" if value and low else value


def _build_favoured_sections(result: Result) -> Iterator[Section]:
    text = (
        "Only statistically significant differences are listed. An item's share is of the lists "
        "that hold it, and a group of items' share is of the positions in them."
    )
    for attribute, favoured in result.test.favoured.items():
        rows = [["Users", "Get more of", "Their share", "Everyone else's"]]
        for entry in sorted(favoured, key=lambda entry: (entry.group, entry.kind is None)):
            what = f"{entry.kind or 'item'} {entry.name}"
            group = result.groups[attribute].get_label(entry.group)
            rows.append([group, what, *format_percents(entry.share, entry.others)])
        if favoured:
            yield Section(f"What each group gets more of: {attribute}", [text], table=rows)


def _build_shift_sections(result: Result) -> Iterator[Section]:
    sources = {"": result.test.figures}
    if result.before:
        metrics = result.before.figures, result.test.figures
        sources = dict(zip(get_model_names(result), metrics, strict=True))
    text = (
        "The maximum pairwise difference in mean score, with the original group distribution and "
        "with others: equal sizes, and two extremes. CGF averages the squares of the gaps under a "
        "shift. With users redrawn, they keep their true groups, and are sampled to match each "
        "distribution. shift_mode=relabel, the default in runs, assigns the groups at random: a "
        "gap under a shift is then sampling noise, unless the model takes the attribute as an "
        "input."
    )
    for attribute in result.groups:
        panels = {}
        for how, kind in product(("shifted", "resampled"), ("dp", "eo")):
            keys = {
                str(key.part).replace("_", " "): key
                for key in result.test.figures
                if (key.name, key.attribute) == (f"{how}_{kind}", attribute)
            }
            if keys:
                keys = {"original": MetricKey(f"delta_{kind}", attribute), **keys}
                panels[format_metric_label(MetricKey(f"{how}_{kind}"))] = {
                    model: {distribution: metrics.value(key) for distribution, key in keys.items()}
                    for model, metrics in sources.items()
                }
        if panels:
            draw = partial(charts.draw_grouped_bars, panels)
            yield Section(f"If the group distribution shifts: {attribute}", [text], draw)


def _build_probe_sections(result: Result) -> Iterator[Section]:
    sources: dict[str, MetricValues] = {"": result.test.figures}
    if result.before:
        sources = {", before": result.before.figures, ", after": result.test.figures}
    bars, table = {}, [["", "Strongest AUC", "Null mean", "Micro-F1", "Majority rate"]]
    for key, probe in result.test.figures.items():
        metric = find_metric_class(key)
        if not (metric and issubclass(metric, Probe) and probe.floor is not None):
            continue
        if key.part is not None and len(result.groups[str(key.attribute)].sizes) < 3:
            continue
        for when, metrics in sources.items():
            group = key.part and result.groups[str(key.attribute)].get_label(key.part)
            name = format_metric_label(replace(key, part=group)).removeprefix("Probe AUC, ") + when
            others = (
                metrics.value(replace(key, name=f"{key.name}_{n}")) for n in ("f1", "majority")
            )
            table.append(
                [name, *map(format_number, (metrics.value(key), metrics.floor(key), *others))]
            )
            if key.part is None:
                bars[name] = metrics.value(key), metrics.floor(key)
    if bars:
        text = (
            "Newly trained classifiers predict a user's group; the strongest is shown. A bar that "
            "ends at its mark, the null mean, shows no leak. At 1, the group is fully revealed."
        )
        draw = partial(charts.draw_bars, {"AUC of the strongest classifier": bars}, 0.5)
        yield Section("What reveals the attribute", [text], draw, table)
