"""Ablation sweeps of image captioners. Each command is a function, such as `capsweep.run("demo")`."""

from sweeps.api import caption, clean, plan, report, run, score, status, train, ui
from trainable.errors import InputError

__all__ = ["InputError", "caption", "clean", "plan", "report", "run", "score", "status", "train", "ui"]
