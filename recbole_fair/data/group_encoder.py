"""Encodes attribute values as group codes, in the same way for fitting and for serving."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from recbole_fair.config.data_keys import GroupOptions
from recbole_fair.data.groups import ACTIVITY, CROSS, UNKNOWN, Groups, split_attribute
from recbole_fair.data.spellings import normalize_spelling
from recbole_fair.errors import InputError

# A numeric column with more distinct values than this is a quantity, not a category code.
_MAX_CATEGORY_CODES = 32


class GroupEncoder(BaseModel):
    """The fitted groups of each attribute. Exports store it as JSON.

    Attributes:
        names: Each attribute's group names. A group's code is its index in that list.
        attribute_bins: The bin edges of each binned column, user-specified or fitted.
        merge_spellings: Whether values match a name after `normalize_spelling`, or only exactly.
    """

    names: dict[str, list[str]]
    attribute_bins: dict[str, list[float]] = {}
    merge_spellings: bool = True

    @classmethod
    def fit_transform(
        cls,
        users: pd.DataFrame,
        attributes: Sequence[str],
        options: GroupOptions,
        row_counts: np.ndarray | None = None,
    ) -> tuple[Self, dict[str, Groups]]:
        """Return the encoder fitted on `users`, and their groups by attribute.

        Args:
            users: One row for each user, with spellings merged by `merge_spellings`.
            attributes: Column names, or crossed ones such as `gender*age`.
            options: The binning options.
            row_counts: Each user's training row count, NaN for padding. Shape (len(users),). It
                is the `activity` attribute, unless `users` has such a column.
        """
        bins = dict(options.attribute_bins)
        columns = [column for name in attributes for column in split_attribute(name, users.columns)]
        if ACTIVITY in columns and ACTIVITY not in users:
            if row_counts is None:
                raise InputError(
                    "activity counts each user's interactions. Add --interactions=FILE."
                )
            users = users.assign(**{ACTIVITY: row_counts})
            bins.setdefault(ACTIVITY, compute_quartile_edges(row_counts[row_counts > 0]))
        for column in columns:
            if options.bin_numbers and column not in bins:
                bins[column] = infer_bin_edges(users[column], options.max_groups)
        edges = {column: list(values) for column in columns if (values := bins.get(column))}
        groups = {name: _encode_attribute(users, name, edges) for name in attributes}
        names = {name: attribute_groups.names for name, attribute_groups in groups.items()}
        encoder = cls(names=names, attribute_bins=edges, merge_spellings=options.merge_spellings)
        return encoder, groups

    def transform(self, users: pd.DataFrame) -> dict[str, Groups]:
        """Return the fitted groups of other `users`. A missing or unseen value is `UNKNOWN`."""
        groups = {}
        for attribute, names in self.names.items():
            observed = _encode_attribute(users, attribute, self.attribute_bins)
            codes = [self._lookup_code(attribute, name) for name in observed.names]
            groups[attribute] = Groups(names, np.array([*codes, UNKNOWN])[observed.codes])
        return groups

    def transform_row(self, values: Mapping[str, Any]) -> dict[str, int]:
        """Return one user's group code by attribute, from their `values` by column.

        Column names match in any letter case. Raises InputError for a column that no attribute
        uses. An absent column, or a missing or unseen value, gives `UNKNOWN`.
        """
        by_column = {column.casefold(): value for column, value in values.items()}
        columns = {attribute: split_attribute(attribute, by_column) for attribute in self.names}
        expected = {column.casefold(): column for names in columns.values() for column in names}
        if unexpected := [column for column in values if column.casefold() not in expected]:
            raise InputError(
                f"'{unexpected[0]}' is not an attribute of this export. Its attributes are: "
                f"{', '.join(expected.values())}."
            )
        codes = {}
        for attribute, names in columns.items():
            labels = [
                _format_label(by_column.get(column.casefold()), self.attribute_bins.get(column))
                for column in names
            ]
            label = CROSS.join(labels)
            codes[attribute] = self._lookup_code(attribute, label) if all(labels) else UNKNOWN
        return codes

    def select_groups(self, groups: Mapping[str, Groups]) -> Self:
        """Return an encoder that knows only the attributes and the group names in `groups`."""
        names = {attribute: subset.names for attribute, subset in groups.items()}
        return self.model_validate(self.model_dump() | {"names": names})

    def describe_fitted_bins(self, user_specified: Collection[str]) -> list[str]:
        """Return a note for each column that was binned although it is not `user_specified`."""
        return [
            f"{column} is binned at its quartiles (see --attribute_bins)."
            for column in self.attribute_bins
            if column not in (*user_specified, ACTIVITY)
        ]

    def _lookup_code(self, attribute: str, label: str) -> int:
        return self._codes[attribute].get(self._normalize_label(label), UNKNOWN)

    def _normalize_label(self, label: str) -> str:
        if not self.merge_spellings:
            return label
        return CROSS.join(map(normalize_spelling, label.split(CROSS)))

    @cached_property
    def _codes(self) -> dict[str, dict[str, int]]:
        return {
            attribute: {self._normalize_label(name): code for code, name in enumerate(names)}
            for attribute, names in self.names.items()
        }


def encode_column(values: pd.Series, name: str, edges: Sequence[float] | None = None) -> Groups:
    """Return the groups in the column `name`: its distinct `values`, or their bins by `edges`."""
    if edges is None and isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        names = list(map(str, values.cat.categories))
        return Groups(names, values.cat.codes.to_numpy(np.intp)).drop_empty()
    codes, distinct = pd.factorize(values)
    if edges is None:
        labels = [_format_label(value, None) for value in distinct]
        names = sorted(set(labels), key=_get_natural_sort_key)
        return Groups(names, np.append(pd.Index(names).get_indexer(labels), UNKNOWN)[codes])
    if any(low >= high for low, high in pairwise(edges)):
        raise InputError(f"attribute_bins for '{name}' must rise, such as [25, 35, 50].")
    names, distinct = format_bin_names(edges), np.asarray(distinct, dtype=object)
    numbers = pd.to_numeric(distinct, errors="coerce").astype(float)
    # Stored user tables hold the bins' names.
    named_bins = pd.Index(names).get_indexer(distinct)
    bins = np.where(np.isnan(numbers), named_bins, np.searchsorted(edges, numbers, "right"))
    if (bins < 0).any():
        text = distinct[bins.argmin()]
        raise InputError(
            f"The attribute '{name}' is binned, but holds '{text}', which is not a number. "
            f"If that means unknown, add --missing_values=\"['{text}']\"."
        )
    return Groups(names, np.append(bins, UNKNOWN)[codes]).drop_empty()


def encode_item_column(column: pd.Series) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the group names in an item table's `column`, whose cells may be lists, and the row
    and the group code of each membership."""
    values = column.reset_index(drop=True).explode().dropna()
    groups = encode_column(values, str(column.name))
    return groups.names, values.index.to_numpy(), groups.codes


def infer_bin_edges(column: pd.Series, max_groups: int) -> list[float] | None:
    """Return the quartiles of `column` if it is a quantity, such as an age in years."""
    if not _MAX_CATEGORY_CODES < column.nunique() <= max_groups:
        return None
    texts = column.dropna().astype(str)
    if not texts.drop_duplicates().str.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?").all():
        return None
    return compute_quartile_edges(texts.astype(float).to_numpy())


def compute_quartile_edges(numbers: np.ndarray) -> list[float]:
    """Return up to three bin edges. The first bin is not empty, unless all `numbers` are equal."""
    edges = np.quantile(numbers, [0.25, 0.5, 0.75], method="higher")
    if (higher := numbers[numbers > numbers.min()]).size:
        edges = edges.clip(min=higher.min())
    return np.unique(edges).tolist()


def format_bin_names(edges: Sequence[float]) -> list[str]:
    """Return the `len(edges) + 1` group names of a binned column."""
    inner = [f"[{low:g}, {high:g})" for low, high in pairwise(edges)]
    return [f"under {edges[0]:g}", *inner, f"{edges[-1]:g} and over"]


def _encode_attribute(
    users: pd.DataFrame, attribute: str, bins: Mapping[str, Sequence[float]]
) -> Groups:
    groups, *others = (
        encode_column(users[column], column, bins.get(column))
        for column in split_attribute(attribute, users.columns)
    )
    for other in others:
        is_known, width = (groups.codes >= 0) & (other.codes >= 0), len(other.names)
        pairs, codes = np.unique(
            groups.codes[is_known] * width + other.codes[is_known], return_inverse=True
        )
        names = [f"{groups.names[p // width]}{CROSS}{other.names[p % width]}" for p in pairs]
        groups = Groups(names, np.full(len(users), UNKNOWN))
        groups.codes[is_known] = codes
    return groups


def _format_label(value: Any, edges: Sequence[float] | None) -> str:
    """Return the group name of one `value`. A missing value gives "", which names no group."""
    if pd.isna(value):
        return ""
    if edges and not pd.isna(number := pd.to_numeric(value, errors="coerce")):
        return format_bin_names(edges)[np.searchsorted(edges, number, "right")]
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _get_natural_sort_key(text: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text
