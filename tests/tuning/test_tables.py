import shutil
import subprocess
from pathlib import Path

import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.measure.figures import MetricKey
from recbole_fair.report.comparison import Cell, Column, ComparisonReport, Row
from recbole_fair.report.comparison_curves import Curve, CurvePoint, TradeOff
from recbole_fair.report.comparison_tables import write_tables
from recbole_fair.tuning.summary import select_columns

AUC, GAP = Column(MetricKey("auc")), Column(MetricKey("cgf_dp", "gender"))
ODD = r"[50% & a_b] #1 $x^2$ ~\{}"
DOCUMENT = r"""
\documentclass{article}\usepackage{booktabs}\begin{document}
\begin{table}\centering\input{table}\caption{\resultscaption}\end{table}
\begin{table}\centering\input{equal_loss}\caption{\resultscaption}\end{table}
\begin{table}\centering\input{tuned}\caption{\resultscaption}\end{table}
\end{document}
"""


def spot(accuracy, gap):
    return CurvePoint([accuracy] * 2, [gap - 1e-4, gap + 1e-4], [2e-4] * 2, [1, 1], ["a", "b"])


@pytest.fixture
def written():
    plain = {AUC: Cell(0.8, 0.001, None), GAP: Cell(0.0054, 0.0002, 2e-4)}
    fair = {AUC: Cell(0.79, 0.002, None), GAP: Cell(0.00094, 0.0001, 2e-4, p=0.001)}
    rows = [Row("DMF", "DMF", True, 2, plain, {}), Row(ODD, "DMF", False, 2, fair, {"a_b": 0.5})]
    curve = Curve(ODD, "DMF", spot(0.8, 0.0054), [], [spot(0.792, 0.001)])
    trade_off = TradeOff("auc", "cgf_dp/gender", [0.02], [curve])
    protocol = ["Within 2% ± 1, † at p < 0.05."]
    write_tables(
        ComparisonReport("T", AUC.key, [], [AUC, GAP], rows, [], protocol, trade_off=trade_off),
        Path(),
    )


def test_a_column_has_one_format_and_its_best_is_bold(written):
    header, _, plain, fair = Path("table.md").read_text("utf-8").splitlines()[:4]
    assert header == "| Model | AUC | CGF-DP (1e-3) |"
    assert plain == "| DMF | **0.800 ± 0.001** | 5.40 ± 0.20 |"
    assert fair.endswith("| 0.790 ± 0.002 | **0.94 ± 0.10 †** |")
    assert "| 5.40 ± 0.14 | 1.00 ± 0.14 | -1.0% | 0.20 |" in Path("equal_loss.md").read_text(
        "utf-8"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(written):
    Path("paper.tex").write_text(DOCUMENT)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
    done = subprocess.run([*command, "paper.tex"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1500:]
    assert r"\textbf{0.94 $\pm$ 0.10\rlap{$^\dagger$}}" in Path("table.tex").read_text("utf-8")
    assert "Missing character" not in Path("paper.log").read_text("latin-1")


def test_data_sets_share_columns_and_each_has_its_own_best():
    by_age = Column(MetricKey("cgf_dp", "age"))
    rows = [
        Row(
            model,
            "DMF",
            model == "DMF",
            1,
            {AUC: Cell(auc, None, None), column: Cell(gap, None, None)},
            dataset=dataset,
        )
        for dataset, model, column, auc, gap in [
            ("a_1", "DMF", GAP, 0.8, 0.005),
            ("a_1", "MACE", GAP, 0.7, 0.001),
            ("b", "DMF", by_age, 0.5, 0.009),
            ("b", "MACE", by_age, 0.6, 0.008),
        ]
    ]
    write_tables(ComparisonReport("T", AUC.key, [], [AUC, GAP, by_age], rows, [], []), Path())
    assert Path("table.md").read_text("utf-8").splitlines()[:6] == [
        "| Data set | Model | AUC | CGF-DP (1e-3) |",
        "| --- | --- | --: | --: |",
        r"| a\_1 | DMF | **0.800** | 5.00 |",
        r"| a\_1 | MACE | 0.700 | **1.00** |",
        "| b | DMF | 0.500 | 9.00 |",
        "| b | MACE | **0.600** | **8.00** |",
    ]
    assert Path("table.tex").read_text("utf-8").splitlines()[6:9] == [
        r"{} & MACE & 0.700 & \textbf{1.00} \\",
        r"\midrule",
        r"{}b & DMF & 0.500 & 9.00 \\",
    ]


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        (["tiny", "tiny"], "twice"),
        ([{"label": "x"}], "needs the key dataset"),
        ([{"dataset": "tiny", "seed": 1}], "cannot differ"),
        (["tiny", {"dataset": "ml-100k", "task": "rating"}], "different tasks"),
    ],
)
def test_data_sets_that_cannot_share_a_table_are_refused(datasets, message):
    with pytest.raises(InputError, match=message):
        recbole_fair.compare(["PMF"], datasets=datasets)


def test_a_column_is_the_whole_metric_or_else_all_of_its_parts():
    names = ["probe/age", "probe/age/mlp", "shifted_dp/age/uniform", "shifted_dp/age/reverse"]
    present = [MetricKey.parse(name, ["age"])[0] for name in names]

    def columns(*names_to_match):
        return [
            str(column.key) for column in select_columns(names_to_match, present, must_exist=True)
        ]

    assert columns("probe", "shifted_dp") == [names[0], *names[2:]]
    assert columns("probe/age/mlp") == ["probe/age/mlp"]
    with pytest.raises(InputError, match="no metric"):
        columns("probe/age/trees")
