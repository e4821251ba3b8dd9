import base64
import html
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from browser import assert_browser_draws
from planted import planted, write

import recbole_fair
from recbole_fair.measure.figures import MetricKey
from recbole_fair.report.charts import ChartPoint, draw_trade_off
from recbole_fair.report.tables import format_csv

LOOKS_AT_FIGURES = True
NAMES = {"EU": "<b>x", "NA": "=1+1", "SA": "a_b&c $x$"}


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    inter, users = planted()
    write(directory, "own", inter, users.replace(NAMES))
    options = {"data_path": directory, "sensitive_attributes": ["region"], "epochs": 2}
    return Path(
        recbole_fair.run("MACE", "own", output_dir=directory / "run", **options)["output_dir"]
    )


def test_the_page_is_offline_and_opens_with_the_result(odd_run):
    page = (odd_run / "report.html").read_text("utf-8")
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    verdicts = recbole_fair.load(odd_run).result["verdicts"]
    places = [html.unescape(page).index(verdict["text"]) for verdict in verdicts]
    assert len(places) > 5
    table, first_heading = (html.unescape(page).index(tag) for tag in ("</table>", "<h2>"))
    assert table < min(places) < max(places) < first_heading
    images = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)"', page)
    drawn = "".join(
        text
        for image in images
        for text in ElementTree.fromstring(base64.b64decode(image)).itertext()
    )
    for name in NAMES.values():
        assert f"<td>{html.escape(name)}</td>" in page
        assert name in drawn


def test_a_browser_draws_every_chart_and_makes_no_element_of_a_groups_name(odd_run):
    assert_browser_draws(odd_run, n_figures=5)


def test_charts_are_saved_for_a_paper(odd_run, command):
    status, output, _ = command("report", odd_run, "--output_dir=figures")
    assert (status, len(output.splitlines())) == (0, 5)
    assert all(path.read_bytes().startswith(b"%PDF") for path in Path("figures").iterdir())


def test_a_trade_off_tells_base_models_apart_and_shows_the_null_means():
    points = [ChartPoint("PMF", 0.8, 0.85, "base", floor=0.52), ChartPoint("DMF", 0.7, 0.9, "base")]
    lines = {
        line.get_label(): line
        for line in draw_trade_off(points, MetricKey("probe"), MetricKey("rmse")).axes[0].lines
    }
    assert lines["PMF"].get_fillstyle() != lines["DMF"].get_fillstyle()
    assert lines["Each one's null mean"].get_xydata().tolist() == [[0.52, 0.85]]


def test_csv_cells_that_a_spreadsheet_would_run_stay_text():
    table = pd.DataFrame({"=name": ["=1+1", "@x", "-5", "a,b", None], "value": [-1.5] * 5})
    assert format_csv(table).split("\n")[:6] == [
        "'=name,value",
        "'=1+1,-1.5",
        "'@x,-1.5",
        "-5,-1.5",
        '"a,b",-1.5',
        ",-1.5",
    ]
