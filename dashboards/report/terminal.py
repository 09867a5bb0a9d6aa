"""Tables for a terminal. One that is too wide goes on in a second block, so nothing is ever cut."""

from collections.abc import Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from dashboards.report.finding import finding
from dashboards.report.sheet import Entry, Sheet, printable
from dashboards.report.sheets import differences_sheet, published_sheet, results_sheets, scores_sheet
from dashboards.table import Table

_GAP = 2  # one space of padding, and the box's blank divider


def render_terminal(table: Table, width: int) -> RenderableType:
    sheets = [sheet for each in (table, *table.further) for sheet in _sheets(each, width)]
    parts = [part for sheet in sheets for part in (render_sheet(sheet, width), Text())]
    for sheet in results_sheets(table):  # as lines, since a table would fold a path
        lines = [f"{trial.text}: {file.text}" for trial, file in sheet.rows]
        parts += [
            *_paragraphs([sheet.title], "bold"),
            *_paragraphs(lines),
            *_paragraphs(sheet.notes, "dim"),
            Text(),
        ]
    parts += _paragraphs([f"Warning: {warning}" for warning in table.warnings], "yellow")
    return Group(*parts, *_paragraphs(finding(table)))


def _sheets(table: Table, width: int) -> list[Sheet]:
    differences = differences_sheet(table)
    if differences and (compact := differences_sheet(table, is_compact=True)):
        kept = [place for place in range(len(compact.header)) if not _is_needless(compact, place)]
        fewest = [place for place in kept if not compact.header[place].text.startswith("p (")]
        forms = [differences, compact, compact.only(kept), compact.only(fewest)]
        differences = min(forms, key=lambda form: len(form.blocks(width, _GAP)))
    return [sheet for sheet in (scores_sheet(table), published_sheet(table), differences) if sheet]


def render_sheet(sheet: Sheet, width: int) -> RenderableType:
    parts = _paragraphs([sheet.title], "bold")
    for number, block in enumerate(sheet.blocks(width, _GAP)):
        # Numbers are padded here: Rich would strip the space that keeps the place of a star.
        pads = [own * block.is_numeric(place) for place, own in enumerate(block.widths)]
        header, *rows = (list(map(_text, row, pads)) for row in (block.header, *block.rows))
        columns = (Column(text, overflow="fold") for text in header)
        grid = Grid(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for row in rows:
            grid.add_row(*row)
        parts += [Text(), grid] if number else [grid]
    return Group(*parts, *_paragraphs(sheet.notes, "dim"))


def _is_needless(sheet: Sheet, column: int) -> bool:
    """The notes say what a column of seeds would, where every row has as many."""
    return sheet.header[column].text == "seeds" and len({row[column].text for row in sheet.rows}) == 1


def _text(entry: Entry, width: int) -> Text:
    text = printable(entry.text).rjust(width)
    return Text(text, style="bold" if entry.is_strong else "dim" if entry.is_faint else "")


def _paragraphs(texts: Sequence[str], style: str = "") -> list[RenderableType]:
    return [Text(printable(text), style=style, overflow="fold") for text in texts]
