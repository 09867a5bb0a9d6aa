"""Optuna's part: the next value to try, and whether an attempt is worth finishing.

The store holds each study's attempts. Optuna's study is rebuilt from those before the one in question, and
its sampler is seeded by the attempt's number, so an answer never depends on when, or how often, it is asked.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from pydantic import ValidationError

from search_spaces.plan.trials import Attempt, Study, Trial
from trainable.errors import InputError
from trainable.keys import seed_of
from trainable.registry.registry import BUILT_IN, Registry
from trainable.settings.definitions import restore

_RANDOM_STARTS = 4  # where the sweep names no first values
_UNPRUNED_EPOCHS = 3
_GUIDED_DRAWS, _MOST_DRAWS = 10, 300  # in search of a valid value that has not been tried
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


def ask(study: Study) -> Attempt:
    number = len(study.attempts)
    first = {name: span["first"][number] for name, span in study.space.items() if number < len(span["first"])}
    tried = [attempt.values for attempt in study.attempts]
    with _replayed(study, number) as replayed:
        for draw in range(_MOST_DRAWS):
            if draw < _GUIDED_DRAWS:
                replayed.enqueue_trial(first)
            elif draw == _GUIDED_DRAWS:
                replayed.sampler = optuna.samplers.RandomSampler(seed_of(study.key, number))
            drawn = replayed.ask(_distributions(study))
            if drawn.params not in tried and _is_valid(study, drawn.params):
                return Attempt(drawn.params)
            replayed.tell(drawn, state=TrialState.FAIL)
    if not tried:
        raise InputError(
            f"search: no value of {', '.join(study.space)} that was drawn suits the other settings."
        )
    return Attempt(tried[0])  # nothing new is left, and a repeat costs nothing


def _is_valid(study: Study, values: dict[str, Any]) -> bool:
    try:
        restore(study.settings | values)
    except ValidationError:  # such as a width that the heads do not divide
        return False
    return True


def judge(study: Study, number: int, trial: Trial, registry: Registry = BUILT_IN) -> Attempt:
    """Attempt `number` in the light of its trial's record: pruned, finished, or still pending."""
    values, record = study.attempts[number].values, trial.record
    if record is None:
        return Attempt(values)
    if study.stage == "decode":
        metric = registry.selector(trial.settings, study.stage)
        score = trial.scores().get(metric.main)
        return Attempt(values) if score is None else Attempt(values, "finished", [metric.sign * score])
    history = record.history.get(study.stage, [])
    curve = [epoch["score"] for epoch in history]
    with _replayed(study, number) as replayed:
        running = replayed.ask()
        for step, (best, epoch) in enumerate(zip(accumulate(curve, max), history, strict=True)):
            running.report(best, step)
            if not epoch["last"] and running.should_prune():
                return Attempt(values, "pruned", curve[: step + 1])
    return Attempt(values, "finished", curve) if record.state == "finished" else Attempt(values)


@contextmanager
def _replayed(study: Study, count: int) -> Iterator[optuna.Study]:
    starts = max(len(span["first"]) for span in study.space.values()) or _RANDOM_STARTS
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        replayed = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=starts, seed=seed_of(study.key, count)),
            pruner=optuna.pruners.MedianPruner(max(starts, 2), n_warmup_steps=_UNPRUNED_EPOCHS - 1),
        )
        for attempt in study.attempts[:count]:
            if attempt.state in _STATES:
                earlier = optuna.trial.create_trial(
                    state=_STATES[attempt.state],
                    params=attempt.values,
                    distributions=_distributions(study),
                    value=attempt.objective,
                    intermediate_values=dict(enumerate(accumulate(attempt.curve, max))),
                )
                replayed.add_trial(earlier)
        yield replayed
    finally:
        optuna.logging.set_verbosity(verbosity)


def _distributions(study: Study) -> dict[str, BaseDistribution]:
    return {name: _distribution(span) for name, span in study.space.items()}


def _distribution(span: dict[str, Any]) -> BaseDistribution:
    if span["choices"]:
        return CategoricalDistribution(span["choices"])
    kind = IntDistribution if isinstance(span["low"], int) else FloatDistribution
    return kind(span["low"], span["high"], log=span["log"])
