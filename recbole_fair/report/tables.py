"""Tables as text, in which users' own text stays text."""

import re
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet runs a cell that starts like this, unless it is a plain number.
FORMULA = r"[=+\-@\t\r]"
_NUMBER = r"[-+]?[0-9]+(\.[0-9]+)?"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    | {"±": r"$\pm$", "†": r"$^\dagger$"}
)


def format_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    safe = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        text = table[name].astype("string")
        risky = (text.str.match(FORMULA) & ~text.str.fullmatch(_NUMBER)).fillna(False)
        safe[name] = text.mask(risky, "'" + text)
    safe.columns = [f"'{name}" if re.match(FORMULA, str(name)) else name for name in safe]
    return safe.to_csv(index=False, lineterminator="\n")


class Bold(str):
    """A cell that stands out. It is still plain text."""

    is_bold = True


def format_markdown(rows: list[list[str]], caption: str, is_grouped: bool = False) -> str:
    """Return `rows` as a Markdown table. With `is_grouped`, two columns label each row."""

    def escaped(cell: str) -> str:
        text = re.sub(r"([\\`*_|<>&\[\]~$])", r"\\\1", " ".join(cell.split()))
        return f"**{text}**" if isinstance(cell, Bold) else text

    lines = [list(map(escaped, row)) for row in rows]
    lines.insert(1, ["---"] * (1 + is_grouped) + ["--:"] * (len(rows[0]) - 1 - is_grouped))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(caption)}\n"


def format_latex(rows: list[list[str]], caption: str, is_grouped: bool = False) -> str:
    """A `tabular` for the booktabs package. It defines \\resultscaption for the float around it.

    With `is_grouped`, rows that share their first cell form a block, which shows that cell once.
    """

    def escaped(cell: str) -> str:
        text = cell.translate(_LATEX)
        return rf"\textbf{{{text}}}" if isinstance(cell, Bold) else text

    def format_row(row: list[str]) -> str:
        # The empty braces keep a row that starts with [ or * from being read as an option of \\.
        return "{}" + " & ".join(map(escaped, row)) + r" \\"

    alignment = "l" * (1 + is_grouped) + "r" * (len(rows[0]) - 1 - is_grouped)
    table = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", format_row(rows[0])]
    for _, (first, *others) in groupby(rows[1:], key=lambda row: is_grouped and row[0]):
        others = [["", *row[1:]] for row in others] if is_grouped else others
        table += [r"\midrule", *map(format_row, [first, *others])]
    table += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([rf"\gdef\resultscaption{{{escaped(caption)}}}%", *table, ""])
