"""Progress bars that leave a terminal clean, and a redirected log short."""

import sys
from typing import Any

from tqdm import tqdm

# In a redirected log a bar is written this often, and not at all for shorter work.
_LOG_INTERVAL_SECONDS = 60


def create_progress_bar(is_enabled: bool, **options: Any) -> tqdm:
    """Return a `tqdm` bar with these `options`, which a terminal erases when it closes."""
    if sys.stderr.isatty():
        return tqdm(disable=not is_enabled, leave=False, mininterval=0.5, **options)
    intervals = dict.fromkeys(("delay", "mininterval", "maxinterval"), _LOG_INTERVAL_SECONDS)
    return tqdm(disable=not is_enabled, **intervals, **options)
