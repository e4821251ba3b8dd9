"""The errors that users can correct themselves."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input or configuration. The message gives the cause and the remedy."""


class Diverged(InputError):
    """Training has left numbers that are NaN or infinite."""

    def __str__(self) -> str:
        remedy = "Lower learning_rate or fair_weight, or set --clip_grad_norm='{max_norm: 5}'."
        return f"{super().__str__()} {remedy}"


class OptionsError(InputError):
    """Maps each invalid option to its problem, so that one message can list them all."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(problems)
        self.problems = dict(problems)

    def __str__(self) -> str:
        return "\n".join(self.problems.values())


@contextmanager
def wrap_recbole_errors(what: str) -> Iterator[None]:
    """RecBole checks little, so a bad option or a missing feature can surface as any error."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{what}: it needs the package {error.name}. Install it.") from error
    except Exception as error:
        raise InputError(
            f"{what} ({type(error).__name__}: {error}). Check the model's options, and that "
            "load_col names the features that it needs."
        ) from error


def suggest(name: str, known: Iterable[str], max_listed: int = 25) -> str:
    """A sentence naming the nearest known name, or else the choices."""
    by_folded = {choice.casefold(): choice for choice in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    choices = sorted(by_folded.values())
    more = ", ..." if len(choices) > max_listed else ""
    return f"Choose from: {', '.join(choices[:max_listed]) or '(none)'}{more}."
