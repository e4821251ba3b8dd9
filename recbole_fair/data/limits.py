"""Refuses data that exceeds the configured limits or the machine's memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from recbole_fair.errors import InputError


def check_count(count: int, max_count: int | None, kind: str, source: object) -> None:
    """Raise InputError if `source` has a `count` of `kind` (rows, users or items) above
    `max_count`. None is no limit."""
    if max_count is not None and count > max_count:
        raise InputError(
            f"{source} has more than {max_count:,} {kind}, which is the limit. Use a sample of the "
            f"users, or raise --max_{kind} if this machine has the memory."
        )


@contextmanager
def handle_memory_error(source: object) -> Iterator[None]:
    """Convert a MemoryError while reading `source` to an InputError with a remedy."""
    try:
        yield
    except MemoryError:
        raise InputError(
            f"This machine ran out of memory while reading {source}. Use a sample of the users, "
            "fewer columns, or a machine with more memory."
        ) from None
