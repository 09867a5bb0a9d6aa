"""Writes a sweep's report folder: the page, the tables in each format, and the figures."""

import hashlib
import json
from pathlib import Path

from dashboards.exports import export
from dashboards.table import Table
from trainable.errors import InputError

_STAMP = ".stamp.json"
_TABLES = {"markdown": "tables.md", "csv": "tables.csv", "latex": "tables.tex"}


def write_report(table: Table, folder: Path) -> Path:
    """Returns the page's path, at once if the folder already holds this very report."""
    stamp, (earlier, written) = _stamp(table), _read_stamp(folder)
    if stamp == earlier and all((folder / name).is_file() for name in written):
        return folder / "report.html"

    from dashboards.figures.gallery import draw_figures
    from dashboards.html_report import to_html

    plates = draw_figures(table)
    texts = {name: export(table, format) for format, name in _TABLES.items()}
    texts["report.html"] = to_html(table, plates)
    files = {f"figures/{plate.name}.{kind}": file for plate in plates for kind, file in plate.files.items()}
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    try:
        (folder / _STAMP).unlink(missing_ok=True)  # an interrupted report must not pass for a whole one
        for stale in (folder / "figures").glob("*"):
            if f"figures/{stale.name}" in set(written) - files.keys():
                stale.unlink()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        (folder / _STAMP).write_text(json.dumps([stamp, list(files)]), encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"The report cannot be written to {folder}: {error.strerror}. Choose another folder."
        ) from error
    return folder / "report.html"


def _stamp(table: Table) -> str:
    """A digest of all that a report shows, and of the code that shows it."""
    plan, package = table.plan, Path(__file__).parent
    pictures = [plan.data.get("images"), *plan.data.get("captions", ())]
    facts = [
        plan.to_json(),
        [trial.record and vars(trial.record) for trial in plan.trials],
        [vars(attempt) for study in plan.studies for attempt in study.attempts],
        [table.split, table.store.location, [Path(path).exists() for path in pictures if path]],
    ]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for source in sorted([*package.rglob("*.py"), *package.glob("page/report.*")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _read_stamp(folder: Path) -> tuple[str, list[str]]:
    """The stamp of the report that is there, and its files."""
    try:
        stamp, files = json.loads((folder / _STAMP).read_bytes())
    except (OSError, ValueError):
        return "", []
    return stamp, files
