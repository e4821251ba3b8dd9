"""One offline HTML page: outcomes, verdicts and a statement, then sections."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure

from recbole_fair.report.charts import render_figure, use_chart_style
from recbole_fair.report.first_screen import Line
from recbole_fair.storage.atomic import write_atomically, write_text


@dataclass(frozen=True)
class Section:
    heading: str
    text: Sequence[str] = ()
    figure: Callable[[], Figure] | None = None
    # The first row is the header.
    table: list[list[str]] | None = None
    # Other pages, by their path from this one.
    links: Sequence[str] = ()
    # Whether it starts closed.
    folded: bool = False
    # Small print under the table.
    notes: Sequence[str] = ()

    @property
    def file_name(self) -> str:
        return re.sub(r"[^a-z0-9]+", "-", self.heading.lower()).strip("-")[:60]


@dataclass(frozen=True)
class Page:
    title: str
    statement: Sequence[str]
    sections: Sequence[Section]
    lines: Sequence[Line] = ()
    # A section that comes before the lines.
    opening: Section | None = None

    def write(self, directory: Path) -> None:
        def embed(draw: Callable[[], Figure]) -> str:
            return (
                "data:image/svg+xml;base64,"
                + base64.b64encode(render_figure(draw(), "svg")).decode()
            )

        source = Path(__file__).with_suffix(".html").read_text("utf-8")
        template = Environment(autoescape=True, trim_blocks=True).from_string(source)
        with use_chart_style():
            write_text(
                directory / "report.html",
                template.render(page=self, embed=embed),
            )

    def save_figures(self, directory: Path, form: str) -> list[Path]:
        paths: list[Path] = []
        with use_chart_style():
            for section in self.sections:
                if section.figure:
                    paths.append(directory / f"{len(paths) + 1}-{section.file_name}.{form}")
                    with write_atomically(paths[-1]) as temporary_path:
                        temporary_path.write_bytes(render_figure(section.figure(), form))
        return paths
