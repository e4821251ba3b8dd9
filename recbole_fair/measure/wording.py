"""Numbers and names as sentences and tables give them."""

import math
from collections.abc import Sequence

_MAX_NAMED_COUNT = 5
_MAX_DECIMAL_PLACES = 8


def format_number(value: float | None, digit_count: int = 3) -> str:
    if value is None or math.isnan(value):
        return ""
    if abs(value) >= 0.01 or value == 0:
        return f"{value:.{digit_count}f}"
    # As many significant digits as the larger values have, with no exponent.
    return f"{value:.{min(max(digit_count - 2, 1) - math.floor(math.log10(abs(value))), 10)}f}"


def format_amount(value: float) -> str:
    """A number for use in a sentence, never with an exponent."""
    if not math.isfinite(value):
        return "any size"
    digit_count = 3 if value == 0 else max(3, min(8, 1 - math.floor(math.log10(abs(value)))))
    return f"{value:.{digit_count}f}"


def format_percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or share == 0 else f"{share:.1%}"


def format_amounts(first: float, second: float) -> tuple[str, str]:
    """`amount` of both, with more digits if they differ but would look alike."""
    shown = format_amount(first), format_amount(second)
    for digit_count in range(len(shown[0].partition(".")[2]) + 1, _MAX_DECIMAL_PLACES):
        if shown[0] == shown[1] and abs(first - second) > 10**-_MAX_DECIMAL_PLACES:
            shown = f"{first:.{digit_count}f}", f"{second:.{digit_count}f}"
    return shown


def format_percents(*shares: float) -> list[str]:
    """Percentages to two significant digits, or to more if some differ but would look alike."""

    def shown(share: float, more: int) -> str:
        digit_count = max(-math.floor(math.log10(share)) - 1, 0) + more if share > 0 else 0
        return f"{share:.{min(digit_count, _MAX_DECIMAL_PLACES)}%}"

    forms = [[shown(share, more) for share in shares] for more in range(4)]
    return max(forms, key=lambda texts: len({float(text[:-1]) for text in texts}))


def join_names(names: Sequence[str], most: int = _MAX_NAMED_COUNT) -> str:
    shown = list(names[:most])
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if len(shown) > 1 else shown)


def join_quoted(names: Sequence[str]) -> str:
    return join_names([f"'{name}'" for name in names])


def join_sentences(*parts: str) -> str:
    return " ".join(part for part in parts if part)
