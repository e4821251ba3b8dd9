"""A comparison, its form in comparison.json, and its main table."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from recbole_fair.measure.catalogue import find_metric_class, format_metric_label, is_higher_better
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.permutation import ALPHA
from recbole_fair.report.comparison_curves import Curve, TradeOff
from recbole_fair.report.tables import Bold

MARK = "†"
_SHORT = {
    "Probe AUC, user vectors": "Probe",
    "Probe AUC, neighbourhoods": "Neighb. probe",
    "Probe AUC, top-k lists": "List probe",
    "Probe F1, user vectors": "Probe F1",
    ", standardised": " std.",
    ", hidden users": " hidden",
}


@dataclass(frozen=True)
class Column:
    key: MetricKey
    is_floor: bool = False

    def __str__(self) -> str:
        return self.key.flat(self.is_floor)

    @property
    def has_a_best(self) -> bool:
        metric = find_metric_class(self.key)
        neutral = self.key.name == "score_sd" or (metric and metric.bigger_is_better is None)
        return not (self.is_floor or neutral)


@dataclass
class Cell:
    """One metric of one row, over its seeds."""

    mean: float
    sd: float | None
    floor: float | None
    # The p-value against the row's reference, corrected for all of the table's tests.
    p: float | None = None
    test_unit: str | None = None

    @classmethod
    def from_seeds(cls, values: np.ndarray) -> Cell | None:
        if not len(values := values[~np.isnan(values)]):
            return None
        return cls(
            float(values.mean()), float(values.std(ddof=1)) if values[1:].size else None, None
        )

    @property
    def differs(self) -> bool:
        return self.p is not None and self.p < ALPHA


@dataclass(frozen=True)
class Effort:
    """What one row had on one seed.

    Attributes:
        start: The weights that its training started from, in words.
        trial_count: Its number of tuning trials.
        training_count: The models trained for those and for its final run, or None if unknown.
    """

    start: str
    trial_count: int
    training_count: int | None


@dataclass(frozen=True)
class Row:
    label: str
    base_model: str
    is_base: bool
    seeds: int
    figures: dict[Column, Cell]
    # The options that tuning chose for the row, if any: for the first seed, and by seed.
    tuned: dict[str, Any] | None = None
    tuned_by_seed: dict[str, dict[str, Any]] = field(default_factory=dict)
    # With `datasets`, the label of its data set.
    dataset: str | None = None
    effort_by_seed: dict[str, Effort] = field(default_factory=dict)


@dataclass(frozen=True)
class ComparisonReport:
    title: str
    accuracy_key: MetricKey
    fairness_keys: list[MetricKey]
    columns: list[Column]
    rows: list[Row]
    runs: list[str]
    # Sentences on how the comparison was run.
    protocol: list[str]
    # The methods' own caveats.
    caveats: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    trade_off: TradeOff | None = None

    def format_row_name(self, row: Row | Curve) -> str:
        has_single_base_model = len({other.base_model for other in self.rows}) == 1
        omits_base_model = has_single_base_model or row.label == row.base_model
        return row.label if omits_base_model else f"{row.label} on {row.base_model}"

    @property
    def has_datasets(self) -> bool:
        """Whether the tables have a first column that names each row's data set."""
        return any(row.dataset for row in self.rows)

    def build_label_columns(self, header: str, rows: Sequence[Row | Curve]) -> list[list[str]]:
        """Return the columns that identify `rows`. `header` is that of their names."""
        datasets = [["Data set", *(row.dataset or "" for row in rows)]] if self.has_datasets else []
        return [*datasets, [header, *map(self.format_row_name, rows)]]

    def to_json(self) -> dict[str, Any]:
        rows = [
            vars(row)
            | {"figures": {str(c): asdict(cell) for c, cell in row.figures.items()}}
            | {
                "effort_by_seed": {
                    seed: asdict(effort) for seed, effort in row.effort_by_seed.items()
                }
            }
            for row in self.rows
        ]
        return {name: value for name, value in vars(self).items() if name != "protocol"} | {
            "method": self.protocol,
            "trade_off": asdict(self.trade_off) if self.trade_off else None,
            "accuracy_key": str(self.accuracy_key),
            "fairness_keys": list(map(str, self.fairness_keys)),
            "columns": list(map(str, self.columns)),
            "attributes": self.attributes,
            "rows": rows,
        }

    @property
    def attributes(self) -> list[str]:
        keys = (column.key for row in self.rows for column in row.figures)
        return sorted({key.attribute for key in keys if key.attribute is not None})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> ComparisonReport:
        def column(text: str) -> Column:
            return Column(*MetricKey.parse(text, stored["attributes"]))

        rows = [
            Row(
                **row
                | {"figures": {column(k): Cell(**cell) for k, cell in row["figures"].items()}}
                | {
                    "effort_by_seed": {
                        seed: Effort(**effort)
                        for seed, effort in row.get("effort_by_seed", {}).items()
                    }
                }
            )
            for row in stored["rows"]
        ]
        return cls(
            stored["title"],
            column(stored["accuracy_key"]).key,
            [column(text).key for text in stored["fairness_keys"]],
            list(map(column, stored["columns"])),
            rows,
            stored["runs"],
            stored["method"],
            stored["caveats"],
            stored["failures"],
            TradeOff.from_json(stored["trade_off"]) if stored["trade_off"] else None,
        )


@dataclass(frozen=True)
class NumberFormat:
    """The number format of one column. Small metrics share a power of ten, given in the header."""

    power: int
    places: int

    @classmethod
    def from_cells(cls, cells: Sequence[Cell | None]) -> NumberFormat:
        largest = max((abs(cell.mean) for cell in cells if cell), default=0)
        power = 3 * math.ceil(-math.log10(largest) / 3 - 0.4) if 0 < largest < 0.03 else 0
        return cls(power, 2 if power and largest * 10**power >= 1 else 3)

    def header(self, text: str) -> str:
        return f"{text} (1e-{self.power})" if self.power else text

    def number(self, value: float) -> str:
        return f"{value * 10**self.power:.{self.places}f}"

    def format_column(
        self, rows: Sequence[Row | Curve], cells: Sequence[Cell | None], column: Column
    ) -> list[str]:
        """Return the text of each row's cell. The best of each data set is bold."""
        blocks = groupby(zip(rows, cells, strict=True), key=lambda pair: pair[0].dataset)
        return [
            text
            for _, block in blocks
            for text in self._format_block([cell for _, cell in block], column)
        ]

    def _format_block(self, cells: Sequence[Cell | None], column: Column) -> list[str]:
        means = [cell.mean for cell in cells if cell]
        best = (max if is_higher_better(column.key) else min)(means, default=0.0)

        def text(cell: Cell) -> str:
            shown = self.number(cell.mean)
            # Metrics that read the same are equally bold, unless all of them do.
            is_best = shown == self.number(best) and len(set(map(self.number, means))) > 1
            shown += "" if cell.sd is None else f" ± {self.number(cell.sd)}"
            shown += f" {MARK}" if cell.differs else ""
            return Bold(shown) if is_best and column.has_a_best else shown

        return [text(cell) if cell else "" for cell in cells]


def build_comparison_rows(comparison: ComparisonReport) -> list[list[str]]:
    """Return the main table. If each data set has one attribute, they share their columns."""
    rows, attributes = comparison.rows, defaultdict[str | None, set[str | None]](set)
    for row in rows:
        attributes[row.dataset] |= {column.key.attribute for column in row.figures} - {None}
    has_one_attribute = all(len(names) <= 1 for names in attributes.values())
    merged_columns: dict[Column, list[Column]] = {}
    for column in comparison.columns:
        is_merged = has_one_attribute and column.key.attribute and column.key.part is None
        shared = replace(column, key=replace(column.key, attribute="")) if is_merged else column
        merged_columns.setdefault(shared, []).append(column)
    table = comparison.build_label_columns("Model", rows)
    for columns in merged_columns.values():
        cells = [next(filter(None, map(row.figures.get, columns)), None) for row in rows]
        form = NumberFormat.from_cells(cells)
        header = form.header(_format_short_header(columns[0], has_one_attribute))
        table.append([header, *form.format_column(rows, cells, columns[0])])
    return transpose_table(table)


def _format_short_header(column: Column, has_one_attribute: bool) -> str:
    text = format_metric_label(column.key)
    if has_one_attribute and column.key.part is None:
        text = text.removesuffix(f" ({column.key.attribute})")
    for long, short in _SHORT.items():
        text = text.replace(long, short)
    return f"{text} null mean" if column.is_floor else text


def transpose_table(columns: list[list[str]]) -> list[list[str]]:
    return list(map(list, zip(*columns, strict=True)))
