"""Downloads a publisher's archive."""

import errno
import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from recbole_fair.errors import InputError
from recbole_fair.progress import create_progress_bar

_TIMEOUT_SECONDS = 30


def download(url: str, md5: str | None, target: Path, show_progress: bool) -> None:
    """Download `url` to `target`, and verify its checksum if `md5` is given."""
    remedy = "Try again, or download it yourself and pass --raw_path=FILE."
    digest = hashlib.md5(usedforsecurity=False)
    with target.open("wb") as file:
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                size = int(response.headers.get("Content-Length", 0)) or None
                with create_progress_bar(
                    show_progress,
                    desc="Download",
                    total=size,
                    unit="B",
                    unit_scale=True,
                ) as progress:
                    while block := response.read(1 << 16):
                        digest.update(block)
                        progress.update(file.write(block))
        except (OSError, HTTPException, ValueError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                # The cause is a full disk, not the URL.
                raise
            raise InputError(f"Could not download {url} ({error}). {remedy}") from error
    if md5 and digest.hexdigest() != md5:
        raise InputError(
            f"The download from {url} is damaged or has changed: its MD5 checksum is "
            f"{digest.hexdigest()}, not {md5}. {remedy}"
        )
