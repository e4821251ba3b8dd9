"""Merges the spellings of an attribute's values, and marks the values that mean unknown."""

import re
import unicodedata

import numpy as np
import pandas as pd

from recbole_fair.config.data_keys import GroupOptions, get_missing_values

_ABBREVIATIONS = {"female": "f", "male": "m"}
_AMBIGUOUS_VALUES = ("na", "none", "-")
_TRAILING_ZEROS = re.compile(r"\.$|(?<=\d)\.0+$")
_MAX_EXAMPLES = 6


def normalize_spelling(text: str) -> str:
    """Return a key that is equal for all spellings of one group, such as `F` and `Female`."""
    key = _normalize_text(text)
    return _ABBREVIATIONS.get(key, key)


def merge_spellings(
    values: pd.Categorical, name: str, options: GroupOptions
) -> tuple[pd.Categorical, list[str]]:
    """Return the `values` of the column `name` in each group's most frequent spelling, with
    unknown values as missing, and notes on the changes."""
    counts = pd.Series(
        np.bincount(values.codes[values.codes >= 0], minlength=len(values.categories)),
        pd.Index(values.categories, dtype=object),
    )
    counts = counts[counts > 0].sort_index().sort_values(ascending=False, kind="stable")
    keys = pd.Series([_normalize_text(text) for text in counts.index], counts.index, dtype=object)
    unknown_values = options.unknown_values
    missing = get_missing_values(options.missing_values, name)
    is_unknown = keys.isin(set(map(_normalize_text, unknown_values))) | keys.index.isin(missing)
    if options.merge_spellings:
        is_unknown |= keys.isin(set(map(_normalize_text, missing)))
    others = keys[~is_unknown & (keys != "na")]
    if unknown_values and len(others) and pd.to_numeric(others, errors="coerce").notna().all():
        # Among numbers, NA is R's missing value, not a name such as North America.
        is_unknown |= keys == "na"
    notes = []
    if is_unknown.any():
        examples = _format_counts(counts[is_unknown])
        notes.append(f"In {name}, these are taken to mean unknown: {examples}.")
    keys = keys[~is_unknown]
    if unknown_values and (is_ambiguous := keys.isin(_AMBIGUOUS_VALUES)).any():
        text = keys.index[is_ambiguous][0]
        notes.append(
            f"In {name}, '{text}' is taken for a group. If it means unknown, add "
            f"--missing_values=\"['{text}']\"."
        )
    names = pd.Series(keys.index, keys.index, dtype=object)
    if options.merge_spellings:
        keys = keys.replace(_ABBREVIATIONS)
        names = names.groupby(keys.to_numpy(), sort=False).transform("first")
        notes += [
            f"In {name}, the spellings {_format_counts(counts[names.index[names == group]])} are "
            f"one group, '{group}'."
            for group in names[names.duplicated()].unique()[:_MAX_EXAMPLES]
        ]
    distinct = pd.Categorical(names.reindex(values.categories.astype(object)))
    return distinct.take(values.codes, allow_fill=True), notes


def build_item_column(
    items: np.ndarray, values: pd.Categorical, n_items: int, name: str, options: GroupOptions
) -> tuple[np.ndarray, list[str]]:
    """Return one cell for each of `n_items` from (`items`, `values`) pairs, and notes on merged
    spellings. A cell is None or a string, or a list if any item has several values."""
    values, notes = merge_spellings(values, name, options)
    is_known = values.codes >= 0
    pairs = np.unique(items[is_known].astype(np.int64) << 32 | values.codes[is_known])
    rows, texts = pairs >> 32, values.categories.to_numpy(object)[pairs & 0xFFFFFFFF]
    cells = np.full(n_items, None, dtype=object)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    if len(starts) == len(rows):
        cells[rows] = texts
    else:
        for row, row_texts in zip(rows[starts], np.split(texts, starts[1:]), strict=True):
            cells[row] = row_texts.tolist()
    return cells, notes


def _normalize_text(text: str) -> str:
    """Remove differences of letter case, spaces and Unicode form, and a trailing `.` or `.0`."""
    letters = unicodedata.normalize("NFKC", text).casefold()
    if not letters.isprintable():
        letters = "".join(filter(str.isprintable, letters))
    return _TRAILING_ZEROS.sub("", letters.replace(" ", ""))


def _format_counts(counts: pd.Series) -> str:
    return ", ".join(f"{text!r} ({count:,})" for text, count in counts.iloc[:_MAX_EXAMPLES].items())
