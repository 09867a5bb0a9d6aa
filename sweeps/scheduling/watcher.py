"""Progress that also hears of trials."""

from collections.abc import Sequence

from search_spaces.plan.trials import Plan, Trial
from trainable.progress import Progress


class Watcher(Progress):
    def show(self, plan: Plan, changed: Sequence[Trial], epochs: dict[str, float]) -> None:
        """`epochs`: those done by each running trial, by its key."""

    def close(self) -> None:
        """No more trials will run."""
