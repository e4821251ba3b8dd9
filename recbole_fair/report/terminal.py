"""What a command prints: a short table, the outcomes and the verdicts. The page has the rest."""

import shutil
import sys
import textwrap

from tabulate import tabulate

from recbole_fair.measure.result import Result
from recbole_fair.measure.wording import join_sentences
from recbole_fair.report.arms import build_click_rows, build_list_rows
from recbole_fair.report.figure_table import build_metric_rows, select_headline_keys
from recbole_fair.report.first_screen import NOT_FOUND, build_summary_lines, select_remarks
from recbole_fair.report.method_table import build_method_rows, describe_hidden_users

_MAX_WIDTH, _TAG_WIDTH = 110, 15
_MAX_ARM_ROW_COUNT = 8


def format_text_table(rows: list[list[str]]) -> str:
    alignment = ["left", *["right"] * (len(rows[0]) - 1)] if rows[1:] else None
    return tabulate(rows[1:], rows[0], disable_numparse=True, colalign=alignment)


def format_summary(result: Result) -> str:
    verdicts = "\n".join(
        _wrap_line(
            line.tag, join_sentences(line.severity and f"({line.severity})", line.text, line.advice)
        )
        for line in build_summary_lines(result)
        if not (result.outcomes and line.tag == NOT_FOUND)
    )
    remarks = [*select_remarks(result), *describe_hidden_users(result)]
    remarks_text = "\n".join(_wrap_line("", sentence) for sentence in remarks)
    if result.changes:
        parts = [result.title, format_text_table(build_method_rows(result)), verdicts, remarks_text]
    else:
        table = format_text_table(build_metric_rows(result, select_headline_keys(result)))
        parts = [result.title, verdicts, remarks_text, table]
    click_rows = build_click_rows(result, overall_only=True)
    parts += map(
        format_text_table, filter(None, [click_rows, build_list_rows(result, _MAX_ARM_ROW_COUNT)])
    )
    if result.not_measured:
        parts.append(
            "report.html says what could not be measured, and which export would allow it."
        )
    return "\n\n".join(part for part in parts if part)


def _wrap_line(tag: str, text: str) -> str:
    """Only a terminal gets line breaks, so that a log can be searched for a sentence."""
    opening = tag.upper().ljust(_TAG_WIDTH) if tag else ""
    if not sys.stdout.isatty():
        return opening + text
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    indent = " " * len(opening)
    return textwrap.fill(
        text, width, initial_indent=opening, subsequent_indent=indent, break_on_hyphens=False
    )
