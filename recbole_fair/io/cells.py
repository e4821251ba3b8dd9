"""Parses numbers and dates in common spellings. Each function takes a column's distinct cells."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_BOOLEAN_WORDS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
MISSING_TOKENS = ("nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n")
_EMBEDDED_NUMBER = r"^(?:[^\d]*[^\d.,+\-][.\-]?)?\s*(\d+)[^\d]*$"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})(?!\d)"
_TIME_OF_DAY = (
    r"(\d{1,2}):(\d{2})(?::(\d{2}(?:\.\d+)?))?\s*(?:([AaPp])\.?[Mm]\.?)?"
    # The time zone is ignored, since the date column has none.
    r"\s*(?:[A-Z]{1,4}|[-+]\d{2}:?(?:\d{2})?)?"
)


class CellError(ValueError):
    """An invalid cell. The message continues the sentence "<column> is '<cell>', ".

    Attributes:
        index: The index of the first invalid cell.
        may_be_missing: Whether the cell could be a spelling of a missing value.
    """

    def __init__(
        self, is_invalid: pd.Series | np.ndarray, message: str, may_be_missing: bool = False
    ) -> None:
        super().__init__(message)
        self.may_be_missing = may_be_missing
        self.index = int(np.asarray(is_invalid).argmax())


def parse_numbers(texts: pd.Series) -> np.ndarray:
    """Return `texts` as floats. Boolean words give 0 and 1, and a decimal comma is accepted."""
    texts = texts.str.lower().replace(_BOOLEAN_WORDS).str.replace("\u2212", "-")
    has_comma = texts.str.contains(",")
    if has_comma.any():
        is_ambiguous = texts.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}")
        if is_ambiguous[has_comma].all():
            raise CellError(
                has_comma, "where the comma could mark decimals or thousands. Remove it."
            )
        texts = texts.str.replace(",", ".")
    values = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_invalid := np.isnan(values) & ~texts.isin(MISSING_TOKENS).to_numpy()).any():
        raise CellError(is_invalid, "which is not a number.", may_be_missing=True)
    return values


def parse_ranks(texts: pd.Series) -> np.ndarray:
    """Return `parse_numbers` of `texts`, which may also be written as 10th, #10 or rank_10."""
    return parse_numbers(texts.str.replace(_EMBEDDED_NUMBER, r"\1", regex=True))


def parse_times(texts: pd.Series, day_first: bool | None) -> np.ndarray:
    """Return `texts` as seconds since 1970. Numbers are unchanged, since only their order
    matters.

    `day_first` says whether 01/02/2024 is in February. If it is None, the other dates decide.
    """
    filled = texts[~texts.str.lower().isin(MISSING_TOKENS)]
    numeric = filled[filled.str.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")]
    # Among numbers the other cells are the invalid ones, but 20240131 may be one of several dates.
    is_mostly_numeric = 2 * len(numeric) >= len(filled) and not (numeric.str.len() == 8).all()
    if len(numeric) == len(filled) or is_mostly_numeric:
        return parse_numbers(texts)
    day_first = _infer_day_first(texts, day_first)
    timestamps = pd.Series(pd.NaT, index=texts.index, dtype="datetime64[us, UTC]")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # "mixed" reads nearly anything, but one cell at a time, so it comes last.
        for date_format in ("ISO8601", guess_datetime_format(texts.iloc[0], day_first), "mixed"):
            is_unparsed = timestamps.isna() & texts.str.contains(r"\d")
            if date_format and is_unparsed.any():
                parsed = pd.to_datetime(
                    texts[is_unparsed],
                    format=date_format,
                    dayfirst=day_first,
                    utc=True,
                    errors="coerce",
                )
                timestamps[is_unparsed] = parsed.dt.as_unit("us")
    if (is_invalid := timestamps.isna() & ~texts.str.lower().isin(MISSING_TOKENS)).any():
        raise CellError(is_invalid, "which is not a date.", may_be_missing=True)
    return (timestamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _infer_day_first(texts: pd.Series, specified: bool | None) -> bool:
    parts = texts.str.extract(_DAY_AND_MONTH).astype(float)
    first, second = parts[0], parts[1]
    if first.isna().all():
        return False
    is_ambiguous = first.notna() & (first != second)
    if specified is None and is_ambiguous.any() and not ((first > 12) | (second > 12)).any():
        raise CellError(
            is_ambiguous, "which could be day or month first. Add --day_first=true or false."
        )
    day_first = bool((first > 12).any()) if specified is None else specified
    if (is_inconsistent := (second if day_first else first) > 12).any():
        order = "day" if day_first else "month"
        raise CellError(
            is_inconsistent, f"but the column is read with the {order} first. Spell dates alike."
        )
    return day_first


def is_time_of_day(texts: pd.Series) -> bool:
    """Return whether most of `texts` are times of day with no date."""
    return bool(texts.str.fullmatch(_TIME_OF_DAY).mean() > 0.5) if len(texts) else False


def parse_times_of_day(texts: pd.Series) -> np.ndarray:
    """Return `texts` as seconds since midnight."""
    parts = texts.str.extract(f"^{_TIME_OF_DAY}$")
    hours, minutes, seconds = (parts[index].astype(float) for index in range(3))
    if (is_invalid := ~(hours <= 24) & ~texts.str.lower().isin(MISSING_TOKENS)).any():
        raise CellError(
            is_invalid, "which is not a time of day such as 15:30.", may_be_missing=True
        )
    meridiem = parts[3].astype("string").str.lower()
    hours = hours.mask(meridiem.notna(), hours % 12 + 12 * meridiem.isin(["p"]))
    return (3600 * hours + 60 * minutes + seconds.fillna(0)).to_numpy(float)


def is_number(text: str) -> bool:
    """Return whether `text` is a number or a boolean word."""
    return not np.isnan(pd.to_numeric(_BOOLEAN_WORDS.get(text.lower(), text), errors="coerce"))
