"""Writes a sweep's report folder: the page, the tables in each format, and the figures."""

import re
from pathlib import Path

from dashboards.report.exports import export
from dashboards.table import Table
from trainable.corpus.fields import as_list
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.workspace.cache import Stamps, recall, remember
from trainable.workspace.provenance import code_digest

_TABLES = {"markdown": "tables.md", "csv": "tables.csv", "latex": "tables.tex"}


def write_report(table: Table, folder: Path) -> Path:
    """Returns the page's path, at once if the folder already holds this very report."""
    page, content = folder / "report.html", _content_key(table)
    entry = key_of("report", str(folder.resolve()))
    if recall(entry) == [content, _files_in(folder)]:
        return page

    from dashboards.report.figures.gallery import draw_figures
    from dashboards.report.html_report import to_html

    figures = draw_figures(table)
    texts = {name: export(table, format) for format, name in _TABLES.items()}
    texts["report.html"] = to_html(table, figures)
    files = {
        f"figures/{figure.name}.{kind}": file for figure in figures for kind, file in figure.files.items()
    }
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    try:
        for name in _figures_of(page):
            (folder / name).unlink(missing_ok=True)
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file)
    except OSError as error:
        raise InputError(
            f"The report cannot be written to {folder}: {error.strerror}. Choose another folder."
        ) from error
    remember(entry, [content, _files_in(folder)])
    return page


def _content_key(table: Table) -> str:
    """Of all that a report shows, and of the code that shows it."""
    plan = table.plan
    sections = (plan.data, *plan.variants.values())
    pictures = [
        path for data in sections for name in ("images", "captions") for path in as_list(data.get(name))
    ]
    return key_of(
        plan.to_json(),
        [trial.record and vars(trial.record) for trial in plan.trials],
        [vars(attempt) for study in plan.studies for attempt in study.attempts],
        [[flaw.cause for flaw in arm.flaws] for each in (table, *table.further) for arm in each.arms],
        [table.split, table.store.location, [Path(path).exists() for path in pictures if path]],
        [code_digest(), code_digest("dashboards")],
    )


def _files_in(folder: Path) -> str:
    names = ["report.html", *_TABLES.values(), "figures/*"]
    return Stamps(lambda: sorted(file for name in names for file in folder.glob(name))).state


def _figures_of(page: Path) -> list[str]:
    """The files of an earlier report's figures. Any others in the folder are the user's."""
    if not page.exists():
        return []
    names = re.findall(r'<figure id="figure-([\w.-]+)">', page.read_text(errors="replace"))
    return [f"figures/{name}.{kind}" for name in names for kind in ("png", "pdf")]
