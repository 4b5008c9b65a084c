"""Tables as LaTeX floats that fit the text of a plain article. They need only booktabs."""

import io
import textwrap
from collections.abc import Iterator

from fedrec.cli.display import write_csv
from fedrec.cli.tables import Table

# In characters and lines of \footnotesize, for a text of 345 by 550 points.
WIDTH, NAME_WIDTH, GAP, HEIGHT = 76, 26, 2, 42
RULES = 3  # the lines that a panel's heading and rules take
SPECIAL = {"\\": r"\textbackslash{}", "±": r"$\pm$", "~": r"\~{}", "^": r"\^{}"}
ESCAPES = str.maketrans(
    SPECIAL | {mark: f"${mark}$" for mark in "<>|"} | {mark: "\\" + mark for mark in "&%$#_{}"}
)
Panel = list[list[str]]  # a heading and rows, each of which starts with its name


def _column_groups(table: Table) -> Iterator[list[int]]:
    """As many columns as fit beside the names. A p stays with the figure before it."""
    group, used = list[int](), NAME_WIDTH
    for column in range(1, len(table.columns)):
        group.append(column)
        used += _width(table, column)
        if used > WIDTH:
            carried = 2 if table.columns[column].endswith(" p") else 1
            if len(group) > carried:
                yield group[:-carried]
                group = group[-carried:]
                used = NAME_WIDTH + sum(_width(table, each) for each in group)
    yield group


def _width(table: Table, column: int) -> int:
    return GAP + max(len(row[column]) for row in [table.columns, *table.rows])


def _name_lines(name: str) -> list[str]:
    return textwrap.wrap(name, NAME_WIDTH) or [""]


def _floats(table: Table) -> list[list[Panel]]:
    """A wide table goes on in a further panel, and a long one in a further float."""
    floats, used = [list[Panel]()], 0
    for group in _column_groups(table):
        heading, *rows = ([row[n] for n in (0, *group)] for row in [table.columns, *table.rows])
        heights = [len(_name_lines(row[0])) for row in rows]
        if used and used + RULES + sum(heights) > HEIGHT:
            floats.append([])
            used = 0
        floats[-1].append([heading])
        used += RULES
        for row, height in zip(rows, heights, strict=True):
            if used + height > HEIGHT:
                floats.append([[heading]])
                used = RULES
            floats[-1][-1].append(row)
            used += height
    return floats


def _tabular(panel: Panel) -> list[str]:
    lines = []
    for name, *cells in panel:
        # The braces keep a name that starts with [ or * from being read as part of \\.
        parts = r" \\ \quad ".join(f"{{{part.translate(ESCAPES)}}}" for part in _name_lines(name))
        lines.append(" & ".join([parts, *(cell.translate(ESCAPES) for cell in cells)]) + r" \\")
    columns = "l" + "r" * (len(panel[0]) - 1)
    opening = rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}@{{}}}}"
    closing = [r"\bottomrule", r"\end{tabular*}\par\medskip"]
    return [opening, r"\toprule", lines[0], r"\midrule", *lines[1:], *closing]


def latex(table: Table, caption: str, label: str) -> str:
    """The table's first column names its rows."""
    lines = [r"% Needs \usepackage{booktabs}."]
    for number, panels in enumerate(_floats(table)):
        text = f"{table.title}, continued." if number else caption
        lines += [r"\begin{table}[htbp]", rf"\caption{{{text.translate(ESCAPES)}}}"]
        lines += [rf"\label{{tab:{label}{f'-{number + 1}' * bool(number)}}}"]
        lines += [r"\medskip\footnotesize\setlength{\tabcolsep}{3pt}"]
        lines += [line for panel in panels for line in _tabular(panel)]
        lines += [r"\end{table}"]
    return "\n".join(lines) + "\n"


def table_files(stem: str, table: Table) -> dict[str, bytes]:
    write_csv(table.columns, table.rows, text := io.StringIO())
    texts = {"csv": text.getvalue(), "md": table.markdown(), "tex": latex(table, table.title, stem)}
    return {f"{stem}.{kind}": each.encode() for kind, each in texts.items()}
