"""A sweep's tables as text. In each format a user's words stay words."""

import csv
import io
import re
from typing import Any

from dashboards.report.finding import finding
from dashboards.report.latex import to_latex
from dashboards.report.sheet import Entry, Sheet, printable
from dashboards.report.sheets import all_sheets
from dashboards.table import Table
from trainable.errors import InputError

FORMATS = ("markdown", "csv", "latex", "html")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|#~&$]")


def export(table: Table, format: str) -> str:
    if format == "markdown":
        return _to_markdown(table)
    if format == "csv":
        return _to_csv(table)
    if format == "latex":
        return to_latex(table)
    if format == "html":
        from dashboards.report.figures.gallery import draw_figures
        from dashboards.report.html_report import to_html

        return to_html(table, draw_figures(table, formats=("png",)))
    raise InputError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")


def _to_csv(table: Table) -> str:
    rows, text = table.rows(), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([map(_csv_field, rows[0]), *(map(_csv_field, row.values()) for row in rows)])
    return text.getvalue()


def _csv_field(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, float):
        return f"{value:.10g}"
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _to_markdown(table: Table) -> str:
    parts = [f"# {_escaped(table.plan.title)}", _escaped(" ".join(finding(table)))]
    parts += [f"> Warning: {_escaped(warning)}" for warning in table.warnings]
    for sheet in all_sheets(table):
        parts += [f"## {_escaped(sheet.title)}", _grid(sheet)]
        parts += [_escaped(" ".join(sheet.notes))] if sheet.notes else []
    return "\n\n".join(parts) + "\n"


def _grid(sheet: Sheet) -> str:
    header, *rows = (list(map(_marked, row)) for row in (sheet.header, *sheet.rows))
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    is_right = [sheet.is_numeric(column) for column in range(len(widths))]
    rule = ["-" * (width - right) + ":" * right for width, right in zip(widths, is_right, strict=True)]
    lines = (
        " | ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, is_right, strict=True)
        )
        for row in (header, rule, *rows)
    )
    return "\n".join(f"| {line} |" for line in lines)


def _marked(entry: Entry) -> str:
    text = _escaped(entry.text) if entry.value is None else entry.text.strip().replace("*", r"\*")
    return f"**{text}**" if entry.is_strong else text


def _escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))
