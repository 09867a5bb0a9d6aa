"""A user's model, metric and tag set through whole sweeps. Most run in this process, without Ray."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import capsweep
from search_spaces.manifests import read_manifests
from sweeps.driver import run_sweep
from sweeps.request import Request
from tests.processes import capsweep as command
from tests.processes import mlflow_runs
from trainable.store import Store
from trainable.training.checkpoints import Checkpoints
from trainable.workspace.paths import FROZEN, PLUGINS, captions_path, weights_path

AWKWARD = Path(__file__).parents[1] / "awkward_plugin.py"
WORKSPACE = "capsweep-workspace"


@pytest.fixture
def mine(sweep_file):
    """Writes a sweep that uses a copy of the plugin, after the `edits` of its text."""

    def write(*edits, **changes):
        code = AWKWARD.read_text()
        for old, new in edits:
            assert old in code
            code = code.replace(old, new) if old else code + new
        Path("mine.py").write_text(code)
        return sweep_file(**{"plugins": ["mine.py"], "metrics": ["cider", "Gap"]} | changes)

    return write


def run_here(file, workspace=WORKSPACE, **options):
    """Every cell, as `train` runs one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sweeps.driver._check_one_cell", lambda planner: None)
        return run_sweep(Request(file, workspace, **options), foreground=True)


def weights(trial, workspace=WORKSPACE):
    return {
        name: each.tobytes()
        for name, each in Store(workspace).read_arrays(weights_path(trial.models[-1])).items()
    }


def test_an_edit_retrains_or_rescores_only_what_it_reaches_and_plan_says_so(mine, notes):
    grid = [{"model": ["butd", "awkward"]}, {"planning": "interleave", "tags": "length"}]
    first = run_here(mine(grid=grid)).plan.trials
    assert [trial.state for trial in first] == ["finished"] * 3

    def new(*edits):
        planned = capsweep.plan(mine(*edits, grid=grid))
        return (planned.state == "pending").tolist(), planned.attrs["changed_code"]

    assert new(("class Awkward", "# Better.\nclass  Awkward")) == ([False] * 3, [])
    pending, (sentence,) = new(("Dropout(0.1)", "Dropout(0.2)"))
    assert pending == [False, True, False]
    assert (
        "model awkward has changed (" in sentence and "line 11). 1 trial(s) will be trained again" in sentence
    )
    assert new(("len(word), 4", "len(word), 5"))[0] == [False, False, True]

    again = run_here(mine(("return abs(", "return 1 + abs("), grid=grid), progress=notes).plan.trials
    assert any("Nothing will be trained again, and the stored captions" in note for note in notes.notes)
    for before, after in zip(first, again, strict=True):
        assert (after.key, after.record.history) == (before.key, before.record.history)
        assert after.scores()["Gap"] == pytest.approx(before.scores()["Gap"] + 1)

    # Both versions made results, so both stay.
    capsweep.clean(delete=True)
    stored = {path.read_text() for path in Path(WORKSPACE, PLUGINS).glob("*/mine.py")}
    assert stored == {AWKWARD.read_text(), Path("mine.py").read_text()}
    capsweep.clean(forget=["sweep"], delete=True)
    assert not [path for folder in (PLUGINS, FROZEN) for path in Path(WORKSPACE, folder).rglob("*.*")]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_model_resumes_bit_for_bit_with_all_that_it_changes_by_itself(mine, monkeypatch, precision):
    base = {"model": "awkward", "train.max_epochs": 3, "train.precision": precision, "self_critical": "mean"}
    file = mine(base=base | {"self_critical.max_epochs": 1}, checkpoint_seconds=1e-9)
    whole, save = run_here(file, "whole").plan.trials, Checkpoints.save

    def save_and_stop(self, step, *arguments):
        save(self, step, *arguments)
        if step in (2, 7):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_stop)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                run_here(file)
    for unbroken, resumed in zip(whole, run_here(file).plan.trials, strict=True):
        assert resumed.state == "finished", resumed.record.traceback
        assert weights(resumed) == weights(unbroken, "whole") and resumed.scores() == unbroken.scores()

    arrays, record = Store("whole").read_arrays(weights_path(whole[0].models[0])), whole[0].record
    assert arrays["network.average"].any()  # it is frozen, but the model itself changes it
    assert (
        arrays["network.steps"] == arrays["network.calls"] == record.best["step"]
    )  # the buffers are those of the best epoch
    assert arrays["network.norm.running_mean"].any()
    assert not {"network.fixed.weight", "network.output.weight"} & arrays.keys()
    assert (
        Store("whole").read_arrays(weights_path(whole[1].models[1]))["network.calls"] >= record.best["step"]
    )


def test_stored_code_runs_only_for_caption_and_only_when_it_is_trusted(mine):
    (trial,) = run_here(mine(base={"model": "awkward"})).plan.trials
    stored = Store(WORKSPACE).read_json(captions_path(trial.key, "val"))
    Path("mine.py").unlink()
    image = stored["image_ids"][0]
    with pytest.raises(capsweep.InputError, match=r"runs the code in .*plugins/.* add --trust-code"):
        capsweep.caption(trial.key, image)
    assert stored["captions"][0][0] in command("caption", trial.key, image, "--trust-code").stdout
    script = (
        "import capsweep, sys; capsweep.status(); print(capsweep.report('sweep', folder='r').Gap[0]); "
        "assert not [name for name in sys.modules if name.startswith(('torch', 'capsweep_plugin'))]"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert float(shown.stdout) == pytest.approx(trial.scores()["Gap"])


def test_frozen_weights_come_from_the_store_if_the_constructor_gives_others_and_are_rebuilt(
    mine, monkeypatch
):
    edit = (
        "        self.norm, ",
        "        self.fixed.weight += float(__import__('os').environ['HUB'])\n        self.norm, ",
    )
    monkeypatch.setenv("HUB", "0")
    file = mine(edit, base={"model": "awkward"})
    (trial,) = run_here(file).plan.trials
    stored = Store(WORKSPACE).read_json(captions_path(trial.key, "val"))
    shutil.rmtree(Path(WORKSPACE, FROZEN))
    assert run_here(file).plan.trials[0].state == "finished"
    monkeypatch.setenv("HUB", "5")
    captions = capsweep.caption(trial.key, *stored["image_ids"], trust_code=True).query("rank == 1").caption
    assert captions.tolist() == [each[0] for each in stored["captions"]]


def test_a_lower_is_better_metric_stops_training_guides_a_search_and_is_a_reward(mine):
    short = (
        "\n@capsweep.metric('Words', higher_is_better=False)\ndef words(c, r):\n    return len(c.split())\n"
    )
    base = {
        "train.metric": "gap",
        "train.max_epochs": 4,
        "self_critical": "mean",
        "self_critical.reward": "words",
    }
    base |= {"model": "awkward", "self_critical.lr": 0.02, "self_critical.images": 4}
    search = {"awkward.width": {"choices": [4, 32], "trials": 2}}
    file = mine(("", short), base=base, search=search, metrics=["Words"])
    outcome = run_here(file)
    (study,), (first, second) = outcome.plan.studies, outcome.plan.rows
    attempts = [trial for trial in outcome.plan.trials if trial.study]
    gaps = [min(epoch["Gap"] for epoch in trial.record.history["train"]) for trial in attempts]
    assert gaps[0] != gaps[1] and first.record.best["Gap"] == min(gaps) == -study.best.objective
    assert second.settings["self_critical.metric"] == "Words"
    assert second.scores()["Words"] < first.scores()["Words"] - 1
    assert (outcome.table.primary, outcome.table.columns) == ("Words", ["Words", "Gap"])

    _, runs = mlflow_runs(os.environ["MLFLOW_TRACKING_URI"], "sweep")
    (logged,) = [run for run in runs["study"] if run.data.tags["capsweep.key"] == study.key]
    assert logged.data.metrics["study/best_objective"] == min(gaps)
    assert logged.data.metrics["val/Words"] == first.scores()["Words"]
    assert any("greedy/Gap" in run.data.metrics for run in runs["trial"])

    # The metric that steers a stage is part of that stage's key, and of no earlier one's.
    edited = mine(("", short.replace("return ", "return 2 * ")), base=base, search=search, metrics=["Words"])
    assert [row.state for row in Request(edited, WORKSPACE).planner.plan().rows] == ["finished", "pending"]


def test_every_layout_subwords_a_second_loss_and_tags_of_the_parse_work(mine):
    more = """
@capsweep.model("twofold")
class Twofold(Awkward):
    def second_loss(self, regions, tokens):
        return self.embedding(tokens).square().mean()

@capsweep.tag_set("side", reads="parse")
def side(parse):
    return ["LEFT" if head > place + 1 else "RIGHT" for place, head in enumerate(parse.heads)]
"""
    grid = [
        {
            "model": "awkward",
            "planning": ["sequential", "interleave", "multitask"],
            "tags": "side",
            "vocab": 60,
        },
        {"model": "twofold"},
    ]
    trials = run_here(mine(("", more), grid=grid)).plan.trials
    assert [trial.record.failure for trial in trials] == [None] * 4
    layout = Store(WORKSPACE).read_json(trials[1].record.inputs["layout"])
    assert layout["vocabulary"]["tags"] == ["LEFT", "RIGHT"]
    last = trials[3].record.epochs[-1]
    assert last["second_loss"] > 0 and last["gradnorm_second"] != 1
    capsweep.report("sweep", folder="report")
    assert "of the second loss" in Path("report/report.html").read_text()


def test_an_error_names_the_users_line_and_spoils_no_other_trial(mine):
    edits = [
        ("        self.fixed = ", "        assert width != 5, 'too narrow'\n        self.fixed = "),
        ("        if self.training:", "        if self.steps == 3 and self.gru.hidden_size == 6:\n"
         "            torch.set_grad_enabled(False); raise SystemExit('late')\n        if self.training:"),
        ("    return [f", "    assert 'circle' not in words and len(words) < 8\n    return [f"),
        ("    return abs", "    assert next(CALLS) < 16  # which the check does not reach\n    return abs"),
        ("", "CALLS = __import__('itertools').count()\n"),
    ]  # fmt: skip
    grid = [
        {"model": "awkward", "awkward.width": [5, 6, 8]},
        {"planning": "interleave", "tags": "length"},
        {},
    ]
    trials = run_here(mine(*edits, grid=grid)).plan.trials
    assert [trial.state for trial in trials] == ["failed", "failed", "finished", "failed", "finished"]
    assert trials[0].record.failure == f"{Path('mine.py').resolve()}, line 15: AssertionError: too narrow"
    assert "mine.py, line 31: SystemExit: late" in trials[1].record.failure
    assert "mine.py, line 48: AssertionError" in trials[3].record.failure
    assert "mine.py, line 42: AssertionError" in trials[4].missing()["Gap"]
    (alone,) = run_here(mine(plugins=[], metrics=["cider"]), "alone").plan.trials
    assert (trials[4].key, weights(trials[4])) == (alone.key, weights(alone, "alone"))


def test_run_refuses_a_model_that_peeks_before_it_writes_anything(mine):
    file = mine(("embedding(tokens)", "embedding(tokens.roll(-1, 1))"), grid={"model": ["butd", "awkward"]})
    with pytest.raises(capsweep.InputError, match=r"mine\.py, line 11: the model awkward peeks"):
        capsweep.run(file)
    assert not Path(WORKSPACE).exists()


def test_score_takes_a_plugins_metrics_and_compares_two_files_by_them(mine):
    mine()
    Path("references.csv").write_text("image,caption\n" + "".join(f"{n}.jpg,a b c\n" for n in range(9)))
    for name, words in (("a", lambda n: 3), ("b", lambda n: 4 + n % 3)):
        entries = [{"image_id": n, "caption": " ".join("a" * words(n))} for n in range(9)]
        Path(f"{name}.json").write_text(json.dumps(entries))
    assert capsweep.score("b.json", "references.csv", plugins="mine.py", metrics=["gap"]).Gap.item() == 2
    options = ["--references", "references.csv", "--plugin", "mine.py", "--metrics", "Gap", "--json"]
    compared = json.loads(command("score", "a.json", "b.json", *options).stdout)["Gap"]
    assert 1 < compared["low"] < compared["difference"] == 2 < compared["high"] < 3


def test_the_table_gives_a_lower_is_better_score_its_interval_and_its_best_arm(mine):
    base = {"train.max_epochs": 40, "train.patience": 2, "train.lr": 0.02, "train.batch_size": 10}
    file = mine(base=base, grid={"text.max_words": [20, 5], "seed": [0, 1]}, metrics=["Gap"])
    run_here(file)
    frame = capsweep.report(file, folder="report")
    assert frame.Gap_low[1] < frame.Gap_difference[1] == pytest.approx(np.diff(frame.Gap)[0])
    text = next(Path("report").glob("*.md")).read_text()
    assert "Gap: lower is better" in text and f"The lowest Gap is {frame.Gap.min():.3f}" in text
    assert f"**{frame.Gap.min():.3f} ±" in text
    (plan,) = read_manifests(Store(WORKSPACE))
    assert plan.registry.metrics["Gap"].sign == -1
