"""Ways to change a simulated sweep, and to read its table."""

import io
from dataclasses import replace

import numpy as np
from rich.console import Console

from dashboards.report.terminal import render_terminal
from trainable.workspace.paths import statistics_path

PLANNING = {"planning": ["standard", "interleave"]}


def with_pending(plan, *rows):
    return plan.with_trials(*(replace(row, state="pending", record=None) for row in rows))


def with_failure(plan, row, cause):
    record = replace(row.record, state="failed", failure=cause, scores={})
    return plan.with_trials(replace(row, state="failed", record=record))


def set_cider(store, row, values):
    signature = row.signatures["cider"]
    store.write_arrays(statistics_path(row.key, "val", signature), {"CIDEr": np.asarray(values, float)})
    row.record.scores["val"][signature] = {"CIDEr": float(np.mean(values))}


def printed(table, width=400):
    console = Console(file=io.StringIO(), width=width)
    console.print(render_terminal(table, width))
    return console.file.getvalue()
