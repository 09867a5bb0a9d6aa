"""A sweep's tables as a LaTeX document that needs only pdflatex, booktabs, float and geometry."""

import unicodedata

from dashboards.report.finding import finding
from dashboards.report.sheet import Entry, Sheet, printable
from dashboards.report.sheets import all_sheets
from dashboards.table import Table

_LINE_CHARACTERS, _PAGE_ROWS = 175, 36  # of small type, on a landscape page
_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs,float}
\setlength{\tabcolsep}{4pt}
\begin{document}"""
_COMMANDS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # These would join a neighbour in a ligature, or be read as an argument of a preceding \\.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "±": r"$\pm$", "×": r"$\times$",
}  # fmt: skip
_LETTERS = "ßæÆøØœŒłŁ–—’"
_ACCENTED = "àáâãäåçèéêëìíîïñòóôõöùúûüýÿćčďěğńňőřśşšťůűźżž"


def to_latex(table: Table) -> str:
    parts = [_PREAMBLE, rf"\section*{{{escaped(table.plan.title)}}}", escaped(" ".join(finding(table)))]
    parts += [escaped(f"Warning: {warning}") for warning in table.warnings]
    for sheet in all_sheets(table):
        caption = " ".join([f"{sheet.title}.", *sheet.notes])
        for block in sheet.blocks(_LINE_CHARACTERS):
            for start in range(0, len(block.rows), _PAGE_ROWS):
                parts.append(_tabular(block, block.rows[start : start + _PAGE_ROWS], caption))
                caption = f"{sheet.title}, continued."
    return "\n\n".join([*parts, "\\end{document}\n"])


def escaped(text: str) -> str:
    """A character that TeX's standard fonts lack is written as its code point."""

    def written(character: str) -> str:
        if character in _COMMANDS:
            return _COMMANDS[character]
        is_known = character.isascii() or character in _LETTERS + _ACCENTED + _ACCENTED.upper()
        return character if is_known else f"{{[}}U+{ord(character):04X}{{]}}"

    plain = "".join(map(written, unicodedata.normalize("NFC", printable(text))))
    return plain.replace("--", "-{}-").replace("--", "-{}-")


def _tabular(sheet: Sheet, rows: list[list[Entry]], caption: str) -> str:
    columns = "".join("r" if sheet.is_numeric(column) else "l" for column in range(len(sheet.header)))
    return "\n".join(
        [
            r"\begin{table}[H]",
            r"\centering\small",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            _row(sheet.header),
            r"\midrule",
            *map(_row, rows),
            r"\bottomrule",
            r"\end{tabular}",
            rf"\caption[]{{{escaped(caption)}}}",
            r"\end{table}",
        ]
    )


def _row(entries: list[Entry]) -> str:
    return " & ".join(map(_entry, entries)) + r" \\"


def _entry(entry: Entry) -> str:
    text = escaped(entry.text.strip())
    if entry.value is not None:
        text = text.replace("-", "$-$").replace("{*}", r"\rlap{$^*$}")
    return rf"\textbf{{{text}}}" if entry.is_strong else text
