"""What a person sees during a run: live on a terminal, plain lines anywhere else. All on standard error."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import mean
from typing import TypeVar

from rich import progress as bars
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from search_spaces.plan.trials import Plan, Trial
from sweeps.scheduling.watcher import Watcher
from sweeps.units import duration

Item = TypeVar("Item")
_QUIET_SECONDS = 0.5  # quicker work gets no bar
_LINE_SECONDS = 10.0
_MOST_ROWS = 16


class Display(Watcher):
    def __init__(self) -> None:
        self.console = Console(file=sys.stderr, highlight=False, soft_wrap=True)
        self._live: Live | None = None
        self._started = self._drawn = 0.0
        self._settled_before: set[str] | None = None
        self._said: dict[str, float] = {}

    def note(self, text: str) -> None:
        self.console.print(Text(text))

    def track(self, items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
        started = said = time.monotonic()
        columns = (bars.TextColumn(label, markup=False), bars.BarColumn(), bars.MofNCompleteColumn())
        bar = bars.Progress(
            *columns, bars.TimeRemainingColumn(elapsed_when_finished=True), console=self.console
        )
        task, done = bar.add_task(label, total=total), 0
        try:
            for done, item in enumerate(items, 1):
                yield item
                now = time.monotonic()
                if self.console.is_terminal and not self._live and now - started > _QUIET_SECONDS:
                    bar.start()
                    bar.update(task, completed=done)
                elif not self.console.is_terminal and now - said > _LINE_SECONDS:
                    left = duration((now - started) * (total - done) / done)
                    self.note(f"{label}: {done:,} of {total:,}, {left} left")
                    said = now
        finally:
            if bar.live.is_started:
                bar.stop()
        if said > started:
            self.note(f"{label}: {done:,} done in {duration(time.monotonic() - started)}")

    def show(self, plan: Plan, changed: Sequence[Trial], epochs: dict[str, float]) -> None:
        if self._settled_before is None:
            self._begin(plan)
        else:
            for trial in changed:
                self._tell(plan, trial, epochs)
        if self._live and (changed or time.monotonic() - self._drawn > 0.2):
            self._drawn = time.monotonic()
            self._live.update(self._panel(plan, epochs))

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _begin(self, plan: Plan) -> None:
        self._started = time.monotonic()
        self._settled_before = {trial.key for trial in plan.trials if not trial.needs_work}
        stored, total = len(self._settled_before), len(plan.trials)
        self.note(f"{plan.name}: {total:,} trials, {stored:,} already done, {total - stored:,} to run.")
        if self.console.is_terminal and stored < total:
            self._live = Live(
                console=self.console, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()

    def _tell(self, plan: Plan, trial: Trial, epochs: dict[str, float]) -> None:
        record, name = trial.record, plan.label(trial)
        if record is None or trial.state == "pending":
            return
        if trial.state == "failed":
            self.note(f"failed    {name}: {record.failure}")
        elif trial.state != "running":
            count = f"{record.epochs[-1]['epoch']:.0f}" if record.epochs else "0"
            result = f"{count} epochs, best BLEU-4 {best_bleu(trial)}"
            self.note(f"{trial.state:9} {name}: {result}. {self._summary(plan, epochs)}")
        elif (
            not self._live
            and record.epochs
            and time.monotonic() - self._said.setdefault(trial.key, time.monotonic()) > _LINE_SECONDS
        ):
            self._said[trial.key] = time.monotonic()
            self.note(f"epoch {record.epochs[-1]['epoch']:<3.0f} {name}: best BLEU-4 {best_bleu(trial)}")

    def _panel(self, plan: Plan, epochs: dict[str, float]) -> Group:
        table = Table("trial", "epoch", "", "best BLEU-4", box=None, pad_edge=False)
        running = [trial for trial in plan.trials if trial.key in epochs]
        for trial in running[:_MOST_ROWS]:
            most = _max_epochs(trial)
            bar = ProgressBar(most, epochs[trial.key], width=16)
            table.add_row(Text(plan.label(trial)), f"{epochs[trial.key]:.1f}/{most}", bar, best_bleu(trial))
        more = f", {len(running) - _MOST_ROWS} more running" if len(running) > _MOST_ROWS else ""
        return Group(
            table if running else Text("Starting workers", "dim"),
            Text(self._summary(plan, epochs) + more, "bold"),
        )

    def _summary(self, plan: Plan, epochs: dict[str, float]) -> str:
        states = Counter(trial.state for trial in plan.trials)
        settled = states["finished"] + states["pruned"] + states["failed"]
        text = f"{settled:,}/{len(plan.trials):,} done" + (
            f", {states['failed']} failed" if states["failed"] else ""
        )
        # Early stopping shortens the running trials as it did the finished ones.
        shares = [
            trial.record.epochs[-1]["epoch"] / _max_epochs(trial)
            for trial in plan.trials
            if trial.state == "finished" and trial.record and trial.record.epochs
        ]
        usual = max(mean(shares), 0.01) if shares else 1.0
        partial = sum(
            min(0.95, epochs[t.key] / _max_epochs(t) / usual) for t in plan.trials if t.key in epochs
        )
        done, left = settled - len(self._settled_before or ()) + partial, len(plan.trials) - settled - partial
        if done <= 0 or left <= 0:
            return text
        return f"{text}, about {duration((time.monotonic() - self._started) * left / done)} left"


def best_bleu(trial: Trial) -> str:
    epochs = trial.record.epochs if trial.record else []
    return f"{100 * max(epoch['Bleu_4'] for epoch in epochs):.1f}" if epochs else "-"


def _max_epochs(trial: Trial) -> int:
    return int(trial.settings.get("self_critical.max_epochs") or trial.settings["train.max_epochs"])
