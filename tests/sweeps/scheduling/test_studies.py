from dataclasses import replace

from search_spaces.file.schema import Range
from search_spaces.plan.trials import Attempt, Study, Trial
from sweeps.scheduling import studies
from trainable.registry.cells import resolve
from trainable.workspace.records import Record

ALPHA = {"gradnorm.alpha": Range(low=0.5, high=4.0, first=(1.5, 2.0, 2.5, 4.0))}


def study_of(space, key="study"):
    return Study(
        key,
        "train",
        resolve({"model": "m2"}).used,
        {name: span.model_dump(mode="json") for name, span in space.items()},
        20,
    )


def advanced(study, objective, count):
    for _ in range(count):
        values = studies.ask(study).values
        attempt = Attempt(values, "finished", [objective(values)] * 6)
        study = replace(study, attempts=(*study.attempts, attempt))
    return study


def explore(study, objective, count):
    return [attempt.values for attempt in advanced(study, objective, count).attempts]


def trial_with(scores, state="running"):
    history = [
        {"score": score, "last": int(state == "finished" and n == len(scores))}
        for n, score in enumerate(scores, 1)
    ]
    return Trial("key", {}, record=Record("key", {}, state, {"train": history}))


def test_the_papers_values_come_first_and_the_fifth_already_follows_the_scores():
    fifths = {}
    for best in (1.5, 4.0):
        tried = [
            explore(study_of(ALPHA, str(key)), lambda v, best=best: -abs(v["gradnorm.alpha"] - best), 5)
            for key in range(12)
        ]
        assert [values["gradnorm.alpha"] for values in tried[0][:4]] == [1.5, 2.0, 2.5, 4.0]
        fifths[best] = sum(values[4]["gradnorm.alpha"] for values in tried) / 12
    assert fifths[1.5] < 1.6 and fifths[4.0] > 3.0


def test_asking_again_gives_the_same_value_and_a_resumed_study_repeats_none():
    study = advanced(study_of(ALPHA), lambda values: values["gradnorm.alpha"], 8)
    tried = [attempt.values for attempt in study.attempts]
    assert len({values["gradnorm.alpha"] for values in tried}) == 8
    assert studies.ask(replace(study, attempts=study.attempts[:6])).values == tried[6]


def test_floats_logarithms_integers_and_choices_are_searched_together():
    space = {
        "train.lr": Range(low=1e-6, high=1e-1, log=True),
        "net.layers": Range(low=1, high=3),
        "pooling": Range(choices=("last", "mean")),
    }
    tried = explore(study_of(space), lambda values: 0.0, 16)
    assert {values["net.layers"] for values in tried} == {1, 2, 3}
    assert {values["pooling"] for values in tried} == {"last", "mean"}
    assert sum(values["train.lr"] < 1e-3 for values in tried) >= 3


def test_no_value_is_tried_twice_and_none_that_the_cell_cannot_use():
    beams = explore(
        study_of({"decode.beam": Range(choices=(1, 2, 3, 4, 5, 6))}), lambda v: -v["decode.beam"], 6
    )
    assert sorted(values["decode.beam"] for values in beams) == [1, 2, 3, 4, 5, 6]
    widths = explore(study_of({"net.width": Range(low=16, high=64)}), lambda values: 0.0, 6)
    assert all(values["net.width"] % 8 == 0 for values in widths)


def test_the_objective_is_the_best_score_and_pruning_waits_for_the_first_values():
    study = advanced(study_of(ALPHA), lambda values: 0.5, 5)
    assert studies.judge(study, 3, trial_with([0.1] * 5)).state == "pending"
    assert studies.judge(study, 4, trial_with([0.1] * 2)).state == "pending"
    pruned = studies.judge(
        study, 4, trial_with([0.1, 0.2, 0.1, 0.9], "finished")
    )  # a verdict missed in a crash
    assert (pruned.state, pruned.curve) == ("pruned", [0.1, 0.2, 0.1])
    finished = studies.judge(study, 4, trial_with([0.1, 0.7, 0.2, 0.1], "finished"))
    assert (finished.state, finished.objective) == ("finished", 0.7)
