"""Tables as text in a file. A prompt or a generation stays text in each format."""

import re

import polars as pl

LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, these two would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    "α": r"$\alpha$",
    "−": "$-$",
    "–": "--",
}


def csv(table: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return table.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'${1}")).write_csv()


def alignment(cells: pl.DataFrame) -> str:
    """A letter for each column of text: r if it holds figures, or else l."""
    return "".join("r" if column.str.contains(r"^([−+<>]?\d|–$)").all() else "l" for column in cells)


def _line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def markdown(cells: pl.DataFrame) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]|^\s*[=+@-]", lambda found: "\\" + found[0].lstrip(), _line(text))

    header, *rows = (map(escaped, row) for row in (cells.columns, *cells.iter_rows()))
    rule = ["---:" if side == "r" else "---" for side in alignment(cells)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def latex(cells: pl.DataFrame) -> str:
    """A tabular in the booktabs style. The page's saving.js writes the same."""
    sides, escapes = alignment(cells), str.maketrans(LATEX)
    headings = [
        rf"\shortstack[{side}]{{" + heading.translate(escapes).replace("\n", r"\\") + "}"
        for heading, side in zip(cells.columns, sides, strict=True)
    ]
    texts = ([_line(cell).translate(escapes) for cell in row] for row in cells.iter_rows())
    header, *rows = (" & ".join(row) + r" \\" for row in (headings, *texts))
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}", ""])
