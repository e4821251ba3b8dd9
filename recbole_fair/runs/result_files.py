"""The two files that present a result: report.html and result.json."""

import time
from copy import replace
from pathlib import Path

from recbole_fair.measure.result import Result
from recbole_fair.report.pages import build_result_page
from recbole_fair.storage.run_files import write_result


def write_report(directory: Path, result: Result) -> None:
    """Write report.html, and then result.json with the report's duration added to `seconds`."""
    start_time = time.perf_counter()
    build_result_page(result, directory).write(directory)
    seconds = result.details.get("seconds", {}) | {"report": time.perf_counter() - start_time}
    result = replace(result, details=result.details | {"seconds": seconds})
    write_result(directory, result.to_json())
