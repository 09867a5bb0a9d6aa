"""The report as one HTML file, which asks the network for nothing."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dashboards.analysis.arms import levels, text_of
from dashboards.analysis.uncertainty import RESAMPLES
from dashboards.report.caption_browser import browse
from dashboards.report.finding import finding
from dashboards.report.pictures import data_uri
from dashboards.report.sheet import NOT_USED, Entry, Sheet
from dashboards.report.sheets import all_sheets, split_name
from dashboards.table import Table
from search_spaces.file.data_axes import is_data
from search_spaces.plan.labels import label
from search_spaces.plan.trials import Plan
from trainable.credentials import without_credentials
from trainable.settings.definitions import REPLICATE_AXES

if TYPE_CHECKING:
    from dashboards.report.figures.canvas import Drawing

_PAGE = Path(__file__).parent / "page"


def to_html(table: Table, figures: Sequence["Drawing"]) -> str:
    templates = Environment(
        loader=FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = (_PAGE / "report.js").read_text(encoding="utf-8")
    plan, shared = table.plan, _shared_settings(table)
    return templates.get_template("report.html").render(
        name=plan.title,
        overview=_overview(table),
        finding=finding(table),
        warnings=table.warnings,
        sheets=all_sheets(table),
        figures=[(figure, data_uri("image/png", figure.files["png"])) for figure in figures],
        browser=browse(table),
        command=plan.command + " --test" * (table.split == "test" and "--test" not in plan.command),
        facts=_facts(table),
        shared={name: text_of(value) for name, value in shared.items()},
        trials=_trials(table, shared),
        style=(_PAGE / "report.css").read_text(encoding="utf-8"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _overview(table: Table) -> str:
    replicates = {replicate for arm in table.arms for replicate in arm.trials}
    counts = {
        "arm": len(table.arms),
        "seed": len({seed for _, seed in replicates}),
        "held-out split": len({heldout for heldout, _ in replicates} - {None}),
        "trial": len(table.plan.trials),
    }
    parts = [f"{count:,} {what}{'s' * (count > 1)}" for what, count in counts.items() if count]
    return " · ".join([*parts, split_name(table)])


def _facts(table: Table) -> dict[str, list[str]]:
    plan = table.plan
    records = [trial.record for trial in plan.trials if trial.record]
    versions: dict[str, dict[str, None]] = {}
    for record in records:
        for name, version in record.environment.items():
            versions.setdefault(name, {})[version] = None
    # A self-critical or re-decoded trial repeats the history of the model that it came from.
    stages = {
        key: sum(epoch["seconds"] for epoch in stage)
        for record in records
        for key, stage in zip(record.models or [record.key], record.history.values(), strict=False)
    }
    hours = (sum(stages.values()) + sum(record.decode_seconds for record in records)) / 3600
    splits = [table.split, *plan.sets(table.split)]
    signatures = {
        each for row in plan.rows for split in splits for each in row.stored_signatures(split).values()
    }
    spaces = {name: space for study in plan.studies for name, space in study.space.items()}
    facts = {
        "Preset": [plan.preset] if plan.preset else [],
        "Data": [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in plan.data.items()],
        "Data of the axes": _variants(plan),
        "Workspace": [without_credentials(table.store.location)],
        "Searched": [f"{name}: {json.dumps(space)}" for name, space in spaces.items()],
        "Metric signatures": sorted(signatures),
        "Environment": [f"{name}: {', '.join(found)}" for name, found in versions.items()],
        "Device-hours": [f"{hours:,.3f}, searches included"],
        "Intervals": [
            f"{RESAMPLES:,} paired resamples of the images, from a fixed seed; Student's t over seeds"
        ],
    }
    return {name: lines for name, lines in facts.items() if lines}


def _variants(plan: Plan) -> list[str]:
    """What the labels stand for."""
    lines: dict[str, None] = {}
    for row in plan.rows if plan.variants else ():
        own = {name: value for name, value in plan.data_of(row).items() if value != plan.data.get(name)}
        name = label(row.settings, [*filter(is_data, plan.axes)])
        lines[f"{name}: {json.dumps(own, ensure_ascii=False) if own else 'as above'}"] = None
    return list(lines)


def _shared_settings(table: Table) -> dict[str, Any]:
    """Those with one value wherever they are used."""
    cells = [trial.settings for trial in table.plan.trials]
    values = {name: levels(cells, name) for name in dict.fromkeys(name for cell in cells for name in cell)}
    varying = {*table.axes, *table.plan.searched}
    return {name: own[0] for name, own in values.items() if len(own) == 1 and name not in varying}


def _trials(table: Table, shared: dict[str, Any]) -> Sheet:
    trials = table.plan.trials
    used = dict.fromkeys(name for trial in trials for name in trial.settings)
    names = [name for name in dict.fromkeys([*table.axes, *REPLICATE_AXES, *used]) if name in used]
    names = [name for name in names if name not in shared]

    def entry(value: Any) -> Entry:
        return NOT_USED if value is None else Entry(text_of(value))

    rows = [
        [
            Entry(trial.key),
            Entry(trial.state, detail=(trial.record and trial.record.failure) or ""),
            *(entry(trial.settings.get(name)) for name in names),
        ]
        for trial in trials
    ]
    return Sheet("Trials", [*map(Entry, ("key", "state", *names))], rows, 2 + len(names))
