"""Tells apart the runs that share a sweep's name: those of other files, or with another `--set`."""

import re
from collections.abc import Iterable, Sequence

from search_spaces.plan.trials import Plan, Trial
from trainable.errors import InputError
from trainable.keys import key_of


def current_variants(plans: Sequence[Plan]) -> list[Plan]:
    """Without those that a later run of the same options holds whole, as after the sweep file has moved."""

    def is_held(plan: Plan, later: Plan) -> bool:
        options = [(each.name, sorted(each.overrides), each.baseline) for each in (plan, later)]
        started = _results(trial for trial in plan.trials if trial.record)
        is_same_data = bool(started) or (plan.data, plan.variants) == (later.data, later.variants)
        return options[0] == options[1] and is_same_data and started <= _results(later.trials)

    return [
        plan
        for place, plan in enumerate(plans)
        if not any(is_held(plan, later) for later in plans[place + 1 :])
    ]


def choose_variant(plans: Sequence[Plan], overrides: Sequence[str]) -> Plan:
    """The run that had these overrides or, if none are given, the only run that there is."""
    variants = current_variants(plans)
    fitting = [plan for plan in variants if sorted(plan.overrides) == sorted(overrides)]
    fitting = fitting or ([] if overrides else variants)
    # A run without some of its data, or of an earlier format, yields to a later or whole run of its command.
    best = [
        plan
        for plan in fitting
        if not any(is_same_command(other, plan) and _rank(other) > _rank(plan) for other in fitting)
    ]
    if len(best) == 1:
        return best[0]
    cause = "was run in several ways" if best else "was never run with these --set options"
    listing = "".join(f"\n  {plan.reference}  {plan.command}" for plan in variants)
    raise InputError(f"{plans[0].name} {cause}. Name one of these:{listing}")


def report_name(plan: Plan, has_namesake: bool, split: str) -> str:
    """`NAME` or `NAME-test` where that can mean only one report. Otherwise a digest follows a dot."""
    name = re.sub(r"[^\w-]+", "-", plan.name).strip("-")[:60] or "sweep"
    if name != plan.name or name.endswith("-test") or plan.overrides or has_namesake:
        name += f".{key_of(plan.reference)[:8]}"
    return name + "-test" * (split == "test")


def _rank(plan: Plan) -> tuple[int, bool]:
    return plan.format, not plan.problems


def is_same_command(one: Plan, other: Plan) -> bool:
    """The same file may be named by another path, and the same path may be typed in a moved folder."""
    return one.origin == other.origin or one.command == other.command


def _results(trials: Iterable[Trial]) -> set[tuple[str, str]]:
    """Sweeps that share their trials may still differ in the test split."""
    return {(trial.key, name) for trial in trials for name in trial.evaluations.values()}
