"""Ablation sweeps of image captioners. Each command is a function, such as `capsweep.run("demo")`."""

import pkgutil
from typing import TYPE_CHECKING, Any

from sweeps.api import caption, check, clean, plan, report, run, score, status, train, ui
from trainable.errors import InputError

if TYPE_CHECKING:
    from trainable.metrics.declaration import ScoredSplit, metric
    from trainable.models.declaration import model
    from trainable.models.inputs import Regions, Sequences
    from trainable.models.protocol import Captioner
    from trainable.models.registry import built_in
    from trainable.settings.definitions import Settings
    from trainable.syntax.sentence import Sentence
    from trainable.syntax.tag_sets import tag_set
    from trainable.text.vocabulary import Vocabulary

# What plugins use. Each is imported when it is first asked for, because some need PyTorch.
_FOR_PLUGINS = {
    "model": "models.declaration",
    "metric": "metrics.declaration",
    "tag_set": "syntax.tag_sets",
    "built_in": "models.registry",
    "Captioner": "models.protocol",
    "Regions": "models.inputs",
    "ScoredSplit": "metrics.declaration",
    "Sentence": "syntax.sentence",
    "Sequences": "models.inputs",
    "Settings": "settings.definitions",
    "Vocabulary": "text.vocabulary",
}

__all__ = [
    "InputError",
    "caption",
    "check",
    "clean",
    "plan",
    "report",
    "run",
    "score",
    "status",
    "train",
    "ui",
]
__all__ += ["built_in", "metric", "model", "tag_set"]
__all__ += ["Captioner", "Regions", "ScoredSplit", "Sentence", "Sequences", "Settings", "Vocabulary"]


def __getattr__(name: str) -> Any:
    if name not in _FOR_PLUGINS:
        raise AttributeError(f"module 'capsweep' has no attribute '{name}'")
    return pkgutil.resolve_name(f"trainable.{_FOR_PLUGINS[name]}:{name}")
