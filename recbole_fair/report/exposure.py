"""The part of a page that sets each group of items' exposure beside its target."""

from collections.abc import Iterator

from recbole_fair.measure.measurement import Exposure
from recbole_fair.measure.result import Result
from recbole_fair.measure.wording import format_percents
from recbole_fair.report.page import Section

# With more groups than these two numbers, a table shows only those with the largest shortfalls and
# those with the most exposure.
_SHORTEST, _LARGEST = 20, 10


def build_exposure_sections(result: Result) -> Iterator[Section]:
    for attribute, groups in result.exposure.items():
        if not groups:
            continue
        text = "Each group of items' share of the catalogue, of past interactions and of the lists."
        names = sorted(groups, key=lambda name: -groups[name].lists)
        if used := result.test.exposure_targets.get(attribute):
            text += " By position, exposure is discounted by rank; the target is for that share."
            shortest = sorted(names, key=lambda name: _compute_surplus(groups[name]))
            if len(names) > _SHORTEST + _LARGEST:
                shortest = list(dict.fromkeys([*shortest[:_SHORTEST], *names[:_LARGEST]]))
                text += (
                    f" Of the {used.n_groups:,} groups, these are the {_SHORTEST} that fare worst "
                    f"against their targets, and the {_LARGEST} that get most. "
                    "exposure.parquet has them all."
                )
            names = shortest
        shown = [groups[name] for name in names]
        columns: dict[str, list[float | None]] = {
            "Catalogue": [group.catalogue for group in shown],
            "Interactions": [group.interactions for group in shown],
            "Lists": [group.lists for group in shown],
            "Lists, by position": [group.weighted for group in shown],
            "Target": [group.target or None for group in shown],
        }
        cells = {
            heading: ["" if share is None else format_percents(share)[0] for share in shares]
            for heading, shares in columns.items()
            if any(share is not None for share in shares)
        }
        rows = [[attribute, *cells], *map(list, zip(names, *cells.values(), strict=True))]
        yield Section(f"Exposure of items: {attribute}", [text], table=rows)


def _compute_surplus(group: Exposure) -> float:
    return (group.weighted or 0) - (group.target or 0)
