"""Running sweeps. `capsweep` gives the same functions."""

from sweeps.api import caption, clean, plan, report, run, score, status, train, ui

__all__ = ["caption", "clean", "plan", "report", "run", "score", "status", "train", "ui"]
