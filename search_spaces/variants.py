"""Tells apart the runs that share a sweep's name: those of other files, or with another `--set`."""

import re
from collections.abc import Sequence

from search_spaces.plan import Plan
from trainable.errors import InputError
from trainable.keys import key_of


def current_variants(plans: Sequence[Plan]) -> list[Plan]:
    """Without those that a later run of the same options holds whole, as after the sweep file has moved."""

    def is_held(plan: Plan, later: Plan) -> bool:
        is_alike = (plan.name, sorted(plan.overrides)) == (later.name, sorted(later.overrides))
        started = {trial.key for trial in plan.trials if trial.record}
        is_same_data = bool(started) or plan.data == later.data
        return is_alike and is_same_data and started <= {trial.key for trial in later.trials}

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
        if not any(other.command == plan.command and _rank(other) > _rank(plan) for other in fitting)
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
