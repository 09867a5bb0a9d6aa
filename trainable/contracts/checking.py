"""Runs the contracts of whatever plugins declare."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from trainable.contracts.functions import check_metric, check_tag_set
from trainable.contracts.samples import Sample
from trainable.errors import PluginError
from trainable.metrics.declaration import DeclaredMetric
from trainable.models.declaration import Model
from trainable.plugins.declaration import Declaration
from trainable.plugins.isolation import keeping_globals
from trainable.settings.definitions import restore
from trainable.syntax.tag_sets import TagSet

_MOST_TRIES = 4


def check(declared: Declaration, cells: Sequence[Mapping[str, Any]], sample: Sample) -> list[str]:
    """The names of the contracts that hold. A model must pass with the settings of one of its first `cells`.

    Each trial checks its own settings again, and there a fault stops that trial alone.
    """
    with keeping_globals(), redirect_stdout(sys.stderr):
        if isinstance(declared, DeclaredMetric):
            return check_metric(declared, sample)
        if isinstance(declared, TagSet):
            return check_tag_set(declared)
        from trainable.contracts.models import check_model

        assert isinstance(declared, Model)
        errors = []
        settings = (restore(cell) for cell in cells if cell["model"] == declared.name)
        for each in list({tuple(each.own.items()): each for each in settings}.values())[:_MOST_TRIES]:
            try:
                return check_model(declared, each, sample)
            except PluginError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return []  # no cell has it
