"""Opens a report page in headless Chromium."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

# Appended to a copy of the page, whose own policy forbids scripts.
INSPECT = """<script>onload = () => document.title = JSON.stringify([
    [...document.images].filter(image => image.naturalWidth > 0).length, document.images.length,
    document.querySelectorAll("b").length, document.documentElement.scrollWidth <= innerWidth])
</script>"""


def assert_browser_draws(directory, n_figures):
    """Every figure is drawn, nothing overflows the window, and no user's text became a <b>."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    page = (Path(directory) / "report.html").read_text("utf-8")
    Path("page.html").write_text(page.replace("default-src 'none';", "") + INSPECT, "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={Path('profile').absolute()}",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", Path("page.html").absolute().as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    assert (
        shown.partition("<title>")[2].partition("</title>")[0]
        == f"[{n_figures},{n_figures},0,true]"
    )
