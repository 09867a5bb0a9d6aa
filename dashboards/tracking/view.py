"""The saved view that a sweep opens on. Without one, MLflow lists no setting or score at all."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from dashboards.tracking.names import metric_name
from dashboards.tracking.parameters import AXIS_PREFIX
from search_spaces.file.data_axes import is_data
from trainable.metrics.registry import METRICS

VIEW_TAG = "mlflow.sharedViewState.capsweep"
_LISTED = {"bleu": "Bleu_4", "cider": "CIDEr", "meteor": "METEOR", "recall": "Recall@5"}
_MOST_SETTINGS, _MOST_SCORES = 10, 20  # the view must fit in a tag
_UNSMOOTHED = {"lineSmoothness": 0, "xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear"}


def page_of(experiment: str) -> str:
    return f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey=capsweep"


def saved_view(settings: Sequence[str], axes: Collection[str], scored: Collection[tuple[str, str]]) -> str:
    """`settings` are those that differ, and `scored` holds pairs of a split and a metric."""
    settings = settings[:_MOST_SETTINGS]
    listed = _LISTED | {metric: metric for _, metric in sorted(scored) if metric not in METRICS}
    scores = [
        metric_name(f"{split}/{name}")
        for split in dict.fromkeys(["val", "test", *sorted(split for split, _ in scored)])
        for metric, name in listed.items()
        if (split, metric) in scored
    ][:_MOST_SCORES] or ["best/Bleu_4"]
    widths = {f"metrics.`{name}`": 50 + 7 * len(name) for name in [*scores, "best/epoch"]}
    # A data parameter holds a whole path, and its axis the label.
    shown = [AXIS_PREFIX * (is_data(name) and name in axes) + name for name in settings]
    widths |= {f"params.`{name}`": max(100, 50 + 7 * len(name)) for name in shown}
    charted = [AXIS_PREFIX + name for name in settings if name in axes] or settings
    sections: dict[str, list[dict[str, Any]]] = {
        "Settings and scores": [
            {
                "type": "PARALLEL",
                "selectedParams": charted,
                "selectedMetrics": scores[:2],
                "showAllRuns": True,
            }
        ],
        "Learning curves": [
            {"type": "LINE", "metricKey": name, **_UNSMOOTHED} for name in ("greedy/Bleu_4", "train/loss")
        ],
    }
    state = {
        "selectedColumns": list(widths),
        "columnOrder": ["attributes.`Run Name`", *widths],
        "columnWidths": {"attributes.`Run Name`": 340, **widths},
        "runsHiddenMode": "SHOW_ALL",
        # MLflow adds a chart of every other metric, in sections below these.
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "columns": len(charts)}
            for name, charts in sections.items()
        ],
        "compareRunCharts": [
            {"uuid": f"{name} {number}", "metricSectionId": name, **chart}
            for name, charts in sections.items()
            for number, chart in enumerate(charts)
        ],
        "isAccordionReordered": True,
    }
    return json.dumps({"name": "capsweep", "createdAt": 0, "state": json.dumps(state)})
