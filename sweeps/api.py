"""The commands as functions. They print nothing, and raise `InputError` on bad input.

`overrides` and `only` are mappings, or lists of `key=value` as on the command line. Each function imports
what it needs, because `capsweep --help` imports this module.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainable.progress import SILENT, Progress

if TYPE_CHECKING:
    from pandas import DataFrame

    from search_spaces.file.overrides import Assignments

WORKSPACE = "capsweep-workspace"
FEATURE_WIDTH = 2048


def run(
    sweep: str | Path,
    *,
    workspace: str | Path = WORKSPACE,
    overrides: Assignments = (),
    only: Assignments = (),
    test: bool = False,
    address: str | None = None,
    progress: Progress = SILENT,
) -> DataFrame:
    """Do whatever the sweep lacks. One row for each trial; a failed one has the state `failed`."""
    from dashboards.table import trials_frame
    from sweeps.driver import run_sweep
    from sweeps.request import Request

    outcome = run_sweep(Request(sweep, workspace, overrides, only, test, progress), address)
    return trials_frame(outcome.plan, outcome.table.split)


def train(
    sweep: str | Path,
    *,
    workspace: str | Path = WORKSPACE,
    overrides: Assignments = (),
    only: Assignments = (),
    test: bool = False,
    progress: Progress = SILENT,
) -> DataFrame:
    """One cell in this process, without Ray."""
    from dashboards.table import trials_frame
    from sweeps.driver import run_sweep
    from sweeps.request import Request

    outcome = run_sweep(Request(sweep, workspace, overrides, only, test, progress), foreground=True)
    return trials_frame(outcome.plan, outcome.table.split)


def plan(
    sweep: str | Path,
    *,
    workspace: str | Path = WORKSPACE,
    overrides: Assignments = (),
    only: Assignments = (),
) -> DataFrame:
    """The sweep's trials. `attrs["problems"]` would stop any run, `attrs["problems_here"]` a local one."""
    from dashboards.table import trials_frame
    from search_spaces.manifests import changed_code
    from sweeps.request import Request
    from sweeps.scheduling.capacity import planned_problems

    planner = Request(sweep, workspace, overrides, only).planner
    planned = planner.plan()
    frame = trials_frame(planned)
    frame.attrs["problems"], frame.attrs["problems_here"] = planned_problems(planner, planned)
    frame.attrs["changed_code"] = changed_code(planner.store, planned)
    return frame


def check(*plugins: str | Path, overrides: Assignments = (), feature_width: int = FEATURE_WIDTH) -> DataFrame:
    """One row for each model, metric and tag set, with the contracts that it keeps. A fault raises."""
    import pandas as pd

    from sweeps.scheduling.plugin_checks import check_files
    from trainable.errors import PluginError

    found = list(check_files([Path(path).expanduser() for path in plugins], overrides, feature_width))
    if faults := [fault for _, _, fault in found if fault]:
        raise PluginError("\n".join(faults))
    return pd.DataFrame(
        [{"kind": each.KIND, "name": each.name, "contracts": kept} for each, kept, _ in found]
    )


def status(
    sweep: str | Path | None = None, *, workspace: str | Path = WORKSPACE, overrides: Assignments = ()
) -> DataFrame:
    """The trials of one sweep, or of all that were run in the workspace."""
    import pandas as pd

    from dashboards.table import trials_frame
    from sweeps.request import shown_plans

    frames = [
        trials_frame(shown).assign(sweep=shown.name, command=shown.command)
        for shown in shown_plans(sweep, workspace, overrides)
    ]
    return (
        pd.concat(frames, ignore_index=True)
        if frames
        else pd.DataFrame(columns=["key", "state", "sweep", "command"])
    )


def report(
    sweep: str | Path,
    *,
    workspace: str | Path = WORKSPACE,
    overrides: Assignments = (),
    test: bool = False,
    folder: str | Path | None = None,
) -> DataFrame:
    """The table, with replicates pooled. With `folder`, also write the HTML report, tables and figures."""
    from dashboards.report.folder import write_report
    from dashboards.table import Table
    from sweeps.request import Request

    request = Request(sweep, workspace, overrides, test=test)
    table = Table.of(request.results(), request.store, request.split)
    if folder is not None:
        write_report(table, Path(folder))
    frame = table.frame()
    frame.attrs["command"] = table.plan.command
    return frame


def score(
    results: str | Path,
    references: str | Path | Sequence[str | Path],
    *,
    metrics: Sequence[str] | None = None,
    pairs: Sequence[str] = (),
    parser: str | Path | None = None,
    fields: str = "",
    result_fields: str = "",
    plugins: str | Path | Sequence[str | Path] = (),
    images: str | Path | None = None,
) -> DataFrame:
    """One row of scores of anybody's captions. `attrs` holds the `signatures` and what is `missing`."""
    import pandas as pd

    from trainable.corpus.fields import Fields
    from trainable.metrics.results_file import score_file
    from trainable.registry.reading import Plugins

    def paths(given: str | Path | Sequence[str | Path]) -> list[Path]:
        return [Path(path) for path in ([given] if isinstance(given, str | Path) else given)]

    scores = score_file(
        Path(results),
        paths(references),
        metrics,
        pairs,
        Path(parser) if parser else None,
        own_metrics=list(Plugins(paths(plugins)).registry.own_metrics.values()),
        images=Path(images) if images else None,
        fields=Fields.parse(fields),
        result_fields=Fields.parse(result_fields),
    )
    frame = pd.DataFrame([scores.values], index=[str(results)])
    frame.attrs.update(signatures=scores.signatures, missing=scores.missing)
    return frame


def caption(
    trial: str, *images: str | Path, workspace: str | Path = WORKSPACE, trust_code: bool = False
) -> DataFrame:
    """The best captions of each image, with their tags in the column `plan`.

    A model from a plugin needs `trust_code`, because its stored code must run.
    """
    import pandas as pd

    from trainable.store import Store
    from trainable.trial.inference import caption_images

    captioned = caption_images(Store(workspace), trial, images, trust_code)
    rows = [
        {"image": str(image), "rank": rank, "caption": found.text, "plan": list(found.tags)}
        for image, captions in zip(images, captioned, strict=True)
        for rank, found in enumerate(captions, 1)
    ]
    return pd.DataFrame(rows)


def clean(
    *, workspace: str | Path = WORKSPACE, forget: Sequence[str] = (), delete: bool = False
) -> DataFrame:
    """What no sweep refers to. It is removed only with `delete=True`."""
    import pandas as pd

    from sweeps.cleaning import clean_store
    from trainable.store import Store

    found = clean_store(Store(workspace), forget, lambda _: delete)
    return pd.DataFrame({"path": list(found), "bytes": list(found.values())})


def ui(
    sweep: str | Path | None = None,
    *,
    workspace: str | Path = WORKSPACE,
    overrides: Assignments = (),
    port: int = 5000,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve MLflow's UI until interrupted. `announce` is given the link."""
    from dashboards.tracking.ui import serve
    from search_spaces.file.loading import is_sweep, load_sweep
    from trainable.store import Store

    name, tracking_uri = None if sweep is None else str(sweep), None
    if sweep is not None and is_sweep(sweep):
        loaded = load_sweep(sweep, overrides)
        name, tracking_uri = loaded.name, loaded.tracking_uri
    serve(Store(workspace), tracking_uri, name, port, announce)
