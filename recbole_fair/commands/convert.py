"""`convert`: convert a published data set to atomic files."""

from pathlib import Path
from typing import Any

from recbole_fair.config.layers import read_user_options, resolve
from recbole_fair.datasets.published.sources import CONVERTERS, locate_dataset
from recbole_fair.errors import InputError, suggest


def convert(dataset: str, **options: Any) -> Path:
    """Return the directory of atomic files. An existing conversion is not repeated."""
    if dataset not in CONVERTERS:
        raise InputError(f"There is no converter for '{dataset}'. {suggest(dataset, CONVERTERS)}")
    return locate_dataset(resolve({"model": "DMF"} | read_user_options(dataset=dataset, **options)))
