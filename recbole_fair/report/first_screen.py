"""The lines that a report opens with, in the terminal and on the page.

A method's report has its outcomes, and one line for each kind of other verdict. Any other report
has the findings by severity, and one line for all that was not found.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from recbole_fair.measure.catalogue import find_metric_class, format_metric_label
from recbole_fair.measure.outcomes import Outcome
from recbole_fair.measure.result import Result
from recbole_fair.measure.verdicts import Verdict
from recbole_fair.measure.wording import join_names, join_quoted, join_sentences

Tone = Literal["good", "bad", "open"]
_TONES: dict[str, Tone] = {
    "fixed": "good",
    "reduced": "good",
    "nothing_to_fix": "good",
    "unconfirmed": "open",
}
NOT_FOUND = "Not found"


@dataclass(frozen=True)
class Line:
    tag: str
    tone: Tone
    text: str
    severity: str = ""
    advice: str = ""
    # The sentences that it stands for, and the page's caption for them.
    details: Sequence[str] = ()
    caption: str = ""


def build_summary_lines(result: Result) -> list[Line]:
    verdicts = [verdict for verdict in result.test.verdicts if verdict.figure.attribute]
    lines = [_build_outcome_line(outcome, verdicts) for outcome in result.outcomes]
    lines += [
        Line("Warning", "bad", v.text) for v in result.test.verdicts if not v.figure.attribute
    ]
    aims = {replace(outcome.figure, part=None) for outcome in result.outcomes}
    findings, too_few, not_found = (
        [verdict for verdict in verdicts if verdict.status == status and verdict.figure not in aims]
        for status in ("found", "too_few_users", "not_found")
    )
    if result.outcomes:
        lines += _summarise_other_verdicts(result, findings, too_few)
    else:
        for verdict in findings:
            advice = _shorten_repeated_command(verdict.advice, lines)
            lines.append(Line("Found", "bad", verdict.text, verdict.severity or "", advice))
        lines += [Line("Too few", "open", verdict.text) for verdict in too_few]
    if not_found:
        texts = [verdict.text for verdict in not_found]
        caption = "What cannot be ruled out"
        text = _summarise_not_found(not_found, result)
        lines.append(Line(NOT_FOUND, "good", text, details=texts, caption=caption))
    return lines


def select_remarks(result: Result) -> list[str]:
    """Return the sentences that follow the lines: each outcome's details, and the findings that
    are not about changes in other metrics."""
    details = [outcome.text.removeprefix(outcome.summary).strip() for outcome in result.outcomes]
    findings = [sentence for sentence in result.findings if sentence not in result.other_changes]
    return list(filter(None, dict.fromkeys([*details, *findings])))


def _build_outcome_line(outcome: Outcome, verdicts: list[Verdict]) -> Line:
    return Line(
        outcome.status.replace("_", " ").capitalize(),
        _TONES.get(outcome.status, "bad"),
        outcome.summary,
        details=[
            verdict.text
            for verdict in verdicts
            if verdict.figure == replace(outcome.figure, part=None)
        ],
        caption="What is left",
    )


def _summarise_other_verdicts(
    result: Result, findings: list[Verdict], too_few: list[Verdict]
) -> list[Line]:
    """Return one line for each kind of verdict that a method's report has no outcome for."""
    targeted = [v for v in findings if v.figure.name in result.details.get("targeted_figures", ())]
    others = [verdict for verdict in findings if verdict not in targeted]
    kinds: list[tuple[str, Tone, str, list[Verdict]]] = [
        ("Still found", "bad", "Groups still differ in", targeted),
        ("Not targeted", "open", "Groups also differ in", others),
        ("Too few", "open", "There are too few users to test", too_few),
    ]
    lines = []
    for tag, tone, opening, verdicts in kinds:
        subjects = [
            _get_subject(verdict)
            + f" by {verdict.figure.attribute}" * (len(result.attributes) > 1)
            + " (more than before)" * (verdict.figure in result.worsened)
            for verdict in verdicts
        ]
        if subjects:
            text, details = (
                f"{opening} {join_names(subjects, 8)}.",
                [verdict.text for verdict in verdicts],
            )
            lines.append(Line(tag, tone, text, details=details, caption="Show each"))
    return lines


def _shorten_repeated_command(advice: str, earlier: list[Line]) -> str:
    command = re.search(r"`recbole-fair (\w+) .*`", advice)
    if command and any(command[0] in line.advice for line in earlier):
        return advice.replace(command[0], f"the same `{command[1]}` as above")
    return advice


def _summarise_not_found(verdicts: list[Verdict], result: Result) -> str:
    by_attribute: dict[str | None, list[Verdict]] = {}
    of_items = [
        str(verdict.figure.attribute) for verdict in verdicts if verdict.figure.is_about_items
    ]
    for verdict in (verdict for verdict in verdicts if not verdict.figure.is_about_items):
        by_attribute.setdefault(verdict.figure.attribute, []).append(verdict)
    parts = []
    for attribute, own in by_attribute.items():
        missing = list(dict.fromkeys(group for verdict in own for group in verdict.missing_groups))
        missing = list(map(result.groups[str(attribute)].get_label, missing))
        but = f" (data is missing for {join_quoted(missing)})" if missing else ""
        parts.append(
            f"by {attribute} in "
            f"{join_names([_get_subject(verdict) for verdict in own], len(own))}{but}"
        )
    return join_sentences(
        f"No difference was found {'; nor '.join(parts)}." if parts else "",
        f"No shortfall in items' exposure was found by {join_names(of_items)}." if of_items else "",
        "That is no proof that there is none.",
    )


def _get_subject(verdict: Verdict) -> str:
    metric = find_metric_class(verdict.figure)
    return (metric and metric.in_plain_words) or format_metric_label(
        replace(verdict.figure, attribute=None)
    )
