"""The command line. Only this module prints and exits, and it imports each command's needs on demand."""

import json
import shlex
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweeps import api
from sweeps.cli.streams import dropping_unread_output
from trainable.credentials import without_credentials, without_password
from trainable.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

app = typer.Typer(
    help="Ablation sweeps of image captioners. Exit status: 0 done, 1 some trial failed, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Sweep = Annotated[str, typer.Argument(help="A sweep file, or a preset's name.", metavar="SWEEP")]
AnySweep = Annotated[str | None, typer.Argument(help="A sweep file, preset or name.", metavar="[SWEEP]")]
Workspace = Annotated[str, typer.Option(help="A folder or an S3 URI.", metavar="DIR_OR_URI")]
Set = Annotated[
    list[str] | None, typer.Option("--set", help="Change a key of the sweep.", metavar="KEY=VALUE")
]
Only = Annotated[list[str] | None, typer.Option(help="Only the cells with this value.", metavar="KEY=VALUE")]
Test = Annotated[bool, typer.Option("--test", help="Use the test split.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Format(StrEnum):
    markdown = "markdown"
    csv = "csv"
    latex = "latex"
    html = "html"


_SUFFIXES = {".md": Format.markdown, ".csv": Format.csv, ".tex": Format.latex, ".html": Format.html}


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        from importlib import metadata

        print(f"capsweep {metadata.version('capsweep')}")
        raise typer.Exit


@app.command()
def run(
    sweep: Sweep,
    workspace: Workspace = api.WORKSPACE,
    overrides: Set = None,
    only: Only = None,
    test: Test = False,
    address: Annotated[str | None, typer.Option(help="Join a Ray cluster: auto, or HOST:PORT.")] = None,
) -> None:
    """Prepare, train, decode, score and print the table. Run it again to resume."""
    _work(sweep, workspace, overrides, only, test, address, foreground=False)


@app.command()
def train(
    sweep: Sweep,
    workspace: Workspace = api.WORKSPACE,
    overrides: Set = None,
    only: Only = None,
    test: Test = False,
) -> None:
    """Run one cell in the foreground, without Ray."""
    _work(sweep, workspace, overrides, only, test, None, foreground=True)


@app.command()
def plan(
    sweep: Sweep,
    workspace: Workspace = api.WORKSPACE,
    overrides: Set = None,
    only: Only = None,
    as_json: Json = False,
) -> None:
    """List the trials, their cost, and what would stop them."""
    from search_spaces.manifests import changed_code
    from sweeps.cli.display import Display
    from sweeps.cli.listing import plan_lines, trial_json
    from sweeps.request import Request
    from sweeps.scheduling.capacity import planned_problems
    from sweeps.scheduling.forecast import Forecaster

    planner = Request(sweep, workspace, overrides or (), only or (), progress=Display()).planner
    planned = planner.plan()
    if as_json:
        print(json.dumps([trial_json(planned, trial) for trial in planned.trials]))
    else:
        print("\n".join(plan_lines(planned, Forecaster(planner).remaining(planned), planner.description())))
        for sentence in changed_code(planner.store, planned):
            print(sentence)
    problems, problems_here = planned_problems(planner, planned)
    for problem in problems:
        print(f"Would stop the run: {problem}", file=sys.stderr)
    for problem in problems_here:
        print(f"Would stop the run on this machine: {problem}", file=sys.stderr)
    if problems and planned.has_data:  # looking at a preset before giving it data is no mistake
        raise typer.Exit(2)


@app.command()
def check(
    plugins: Annotated[list[Path], typer.Argument(help="Python files or packages.", metavar="PLUGIN...")],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Change a model's setting.", metavar="KEY=VALUE")
    ] = None,
    feature_width: Annotated[
        int, typer.Option(min=1, max=65_536, help="Of the made-up regions.")
    ] = api.FEATURE_WIDTH,
    regions: Annotated[int, typer.Option(min=1, max=1024, help="Of each made-up image.")] = api.REGIONS,
) -> None:
    """Test your own models, metrics and tag sets."""
    from sweeps.scheduling.plugin_checks import check_files

    has_failed = False
    for declared, contracts, fault in check_files(plugins, overrides or (), feature_width, regions):
        if fault:
            print(f"Error: {fault}", file=sys.stderr)
        else:
            print(f"The {declared.KIND} {declared.name} passes: {', '.join(contracts)}.")
        has_failed |= bool(fault)
    if has_failed:
        raise typer.Exit(2)


@app.command()
def status(
    sweep: AnySweep = None, workspace: Workspace = api.WORKSPACE, overrides: Set = None, as_json: Json = False
) -> None:
    """Show each trial's state, epoch and best BLEU, and a failure's cause."""
    from sweeps.cli.display import Display
    from sweeps.cli.listing import status_lines, trial_json
    from sweeps.request import shown_plans

    plans = shown_plans(sweep, workspace, overrides or (), Display())
    if as_json:
        print(json.dumps([trial_json(shown, trial) for shown in plans for trial in shown.trials]))
    else:
        print("\n".join(status_lines(plans)) or "No sweep has been run here.")
    if any(trial.state == "failed" for shown in plans for trial in shown.trials):
        raise typer.Exit(1)


@app.command()
def report(
    sweep: Sweep,
    workspace: Workspace = api.WORKSPACE,
    overrides: Set = None,
    test: Test = False,
    form: Annotated[Format | None, typer.Option("--format", help="Default: by the output's suffix.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="A file, or a folder for every format and figure.")
    ] = None,
) -> None:
    """Tables and figures, also of an unfinished sweep."""
    from dashboards.report.exports import export
    from dashboards.report.folder import write_report
    from dashboards.table import Table
    from sweeps.cli.display import Display
    from sweeps.request import Request

    request = Request(sweep, workspace, overrides or (), test=test, progress=Display())
    results = request.results()
    table = Table.of(results, request.store, request.split)
    is_folder = output is not None and (output.is_dir() or not (form or output.suffix))
    if output is None and form is not None:
        print(export(table, form.value), end="")
    elif output is None or is_folder:
        if output is None:
            _print_table(table)
        print(f"Report: {write_report(table, output or request.report_folder(results))}")
    elif (form := form or _SUFFIXES.get(output.suffix.lower())) is None:
        raise InputError(f"--output {output}: the suffix is none of {', '.join(_SUFFIXES)}. Add --format.")
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(export(table, form.value), encoding="utf-8")


@app.command()
def ui(
    sweep: AnySweep = None,
    workspace: Workspace = api.WORKSPACE,
    overrides: Set = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Serve MLflow's UI on this workspace."""
    for stopping in _stopping_signals():
        signal.signal(stopping, signal.default_int_handler)
    api.ui(
        sweep,
        workspace=workspace,
        overrides=overrides or (),
        port=port,
        announce=lambda text: print(text, flush=True),
    )


@app.command()
def score(
    results: Annotated[
        list[Path], typer.Argument(help="A results file; or two, to compare them.", metavar="RESULTS...")
    ],
    references: Annotated[list[Path], typer.Option(help="A captions file. May be repeated.")],
    metrics: Annotated[
        str | None, typer.Option(help="With commas. Default: all that apply but bertscore.")
    ] = None,
    pairs: Annotated[
        str | None, typer.Option(help="For recall: concept pairs or heldout_1..4, with commas.")
    ] = None,
    parser: Annotated[Path | None, typer.Option(help="A Stanza model folder.")] = None,
    training: Annotated[list[Path] | None, typer.Option(help="Training captions, for novelty.")] = None,
    language: Annotated[
        str | None, typer.Option(help="Of the captions, such as de. Default: English.")
    ] = None,
    fields: Annotated[str, typer.Option(help="The references' fields, as image=url,caption=alt.")] = "",
    result_fields: Annotated[str, typer.Option(help="The same for the results.")] = "",
    plugins: Annotated[
        list[Path] | None,
        typer.Option("--plugin", "--plugins", help="A file with your own metrics. May be repeated."),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="The photographs, for a metric that reads them.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score anybody's captions."""
    from sweeps.cli.display import Display
    from sweeps.cli.listing import score_lines
    from trainable.corpus.fields import Fields
    from trainable.metrics.results_file import score_file
    from trainable.registry.reading import Plugins

    if len(results) > 2:
        raise InputError(f"{len(results)} results files were given. Give one, or two to compare.")
    display, names = Display(), None if metrics is None else _split(metrics)
    own = list(Plugins(plugins or ()).registry.own_metrics.values())
    named = Fields.parse(fields), Fields.parse(result_fields)
    scored = [
        score_file(
            file,
            references,
            names,
            _split(pairs or ""),
            parser,
            training or (),
            display,
            own,
            images,
            *named,
            language,
        )
        for file in results
    ]
    for metric, reason in scored[0].missing.items():
        display.note(f"Missing {metric}: {reason}")
    if len(scored) == 2:
        from dashboards.report.file_comparison import compare_files, render_comparison

        comparison = compare_files(*scored)
        if as_json:
            print(json.dumps(comparison))
        else:
            _console().print(render_comparison(comparison, results[0].name, results[1].name))
    elif as_json:
        print(json.dumps(scored[0].values))
    else:
        print("\n".join(score_lines(scored[0].values, scored[0].signatures)))


@app.command()
def caption(
    trial: Annotated[str, typer.Argument(help="A trial's key, or its start.", metavar="TRIAL")],
    images: Annotated[
        list[str], typer.Argument(help="Photographs, or ids in the corpus.", metavar="IMAGE...")
    ],
    workspace: Workspace = api.WORKSPACE,
    best: Annotated[int, typer.Option(min=1, help="Captions for each image, up to decode.n_best.")] = 1,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run a plugin's stored code.")] = False,
) -> None:
    """Caption images with a trained trial, showing their tags under the words."""
    from sweeps.cli.listing import caption_lines
    from trainable.store import Store
    from trainable.trial.inference import caption_images

    captioned = caption_images(Store(workspace), trial, images, trust_code)
    for image, captions in zip(images, captioned, strict=True):
        print(image, *(f"  {line}" for found in captions[:best] for line in caption_lines(found)), sep="\n")


@app.command()
def clean(
    workspace: Workspace = api.WORKSPACE,
    forget: Annotated[
        list[str] | None, typer.Option(help="Treat this sweep as gone.", metavar="NAME")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
) -> None:
    """List, then delete, what no sweep refers to."""
    from sweeps.cleaning import clean_store
    from sweeps.cli.listing import aligned
    from sweeps.units import size
    from trainable.store import Store

    def confirm(found: dict[str, int]) -> bool:
        print("\n".join(aligned([[size(count), path] for path, count in found.items()])))
        total = size(sum(found.values()))
        agreed = yes or (sys.stdin.isatty() and typer.confirm(f"Delete {total}?"))
        print(f"Deleting {total}." if agreed else f"Nothing was deleted. --yes would free {total}.")
        return agreed

    if not clean_store(Store(workspace), forget or (), confirm):
        print("Nothing to clean.")


@app.command("fit-tagger")
def fit_tagger(
    corpus: Annotated[
        Path, typer.Argument(help="A word and its tag on each line, or CoNLL-U.", metavar="CORPUS")
    ],
    folder: Annotated[Path, typer.Argument(help="Where to put the model, for data.ccg.", metavar="FOLDER")],
) -> None:
    """Fit a Stanza tagger for CCG supertags."""
    from sweeps.cli.display import Display
    from trainable.syntax.annotators import fitting

    accuracy = fitting.fit_tagger(corpus, folder, Display())
    print(f"{100 * accuracy:.1f}% of held-out words are tagged right. Set data.ccg to {folder}.")


def _work(
    sweep: str,
    workspace: str,
    overrides: list[str] | None,
    only: list[str] | None,
    test: bool,
    address: str | None,
    foreground: bool,
) -> None:
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        for stopping in _stopping_signals():  # a second signal must not break the clean-up
            signal.signal(stopping, lambda *_: None)
        received.append(number)
        raise KeyboardInterrupt

    for stopping in _stopping_signals():
        signal.signal(stopping, interrupt)
    try:
        from sweeps.cli.display import Display
        from sweeps.driver import run_sweep
        from sweeps.request import Request

        outcome = run_sweep(
            Request(sweep, workspace, overrides or (), only or (), test, Display()), address, foreground
        )
    except BaseException:
        if not received:  # Ray may turn the interruption into an error of its own
            raise
        command = shlex.join(["capsweep", *map(without_password, sys.argv[1:])])
        print(f"\nStopped. To resume: {command}", file=sys.stderr)
        raise typer.Exit(128 + received[0]) from None
    _print_table(outcome.table)
    if outcome.report:
        print(f"Report: {outcome.report}")
    if failed := [trial.record for trial in outcome.plan.trials if trial.state == "failed" and trial.record]:
        cause = (foreground and failed[0].traceback) or failed[0].failure
        print(
            f"{len(failed)} trial(s) failed, and the next run retries them. The first: {cause}",
            file=sys.stderr,
        )
        raise typer.Exit(1)


def _stopping_signals() -> list[signal.Signals]:
    is_detached = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # as under nohup
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not is_detached)]


def _console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, width=None if sys.stdout.isatty() else 1000)


def _print_table(table: Any) -> None:
    from dashboards.report.terminal import render_terminal

    console = _console()
    console.print(render_terminal(table, console.width))


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def main() -> None:
    with dropping_unread_output():
        try:
            try:
                app()
            finally:
                sys.stdout.flush()
        except (InputError, OSError) as error:
            print(f"Error: {without_credentials(str(error) or repr(error))}", file=sys.stderr)
            sys.exit(2 if isinstance(error, InputError) else 1)
