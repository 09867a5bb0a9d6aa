"""Running sweeps. The commands are also functions: `sweeps.run("demo")` gives a pandas DataFrame."""

from sweeps.api import caption, clean, plan, report, run, score, status, train, ui

__all__ = ["caption", "clean", "plan", "report", "run", "score", "status", "train", "ui"]
