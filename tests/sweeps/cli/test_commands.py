"""What the commands print, and their exit statuses. None of these starts Ray."""

import json
import re
import subprocess
import sys
from importlib import metadata

import h5py
import numpy as np
import pytest

from sweeps.cli import commands as cli
from trainable.corpus.demo import write_demo

SWEEP = """\
data: {captions: captions.json, features: features.h5}
base: {size: tiny, train.max_epochs: 1}
metrics: [bleu, cider]
"""


@pytest.fixture
def call(sweep_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(tmp_path / "no models"))
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    write_demo(tmp_path, 30)
    (tmp_path / "sweep.yaml").write_text(SWEEP)

    def call(line, status=0):
        monkeypatch.setattr(sys, "argv", ["capsweep", *line.split()])
        with pytest.raises(SystemExit) as exit_:
            cli.main()
        printed = capsys.readouterr()
        assert exit_.value.code == status, printed.err
        return printed

    return call


def test_the_version_is_that_of_the_installed_package(call):
    assert call("--version").out == f"capsweep {metadata.version('capsweep')}\n"


def spoil_features(change):
    with h5py.File("features.h5", "a") as file:
        change(file)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (None, "--set train.epochs=3", "unknown key 'train.epochs'. The nearest is 'train.max_epochs'"),
        (lambda file: file.pop("7_features"), "", 'features.h5 has no dataset "7_features"'),
        (
            lambda file: file["7_features"].write_direct(np.full(file["7_features"].shape, np.nan)),
            "",
            "(image 7): the features hold NaN",
        ),
        (
            lambda file: [file.pop(name) for name in list(file) if "boxes" in name],
            "--set model=ort",
            "ort needs boxes",
        ),
        (None, "--set vocab=word,5000", "vocab: 5000: the training captions can supply at most"),
        (None, "--set data.splits.train=ids.txt --set data.splits.val=ids.txt", "overlap in 1, 2"),
        (None, "--set planning=interleave", "There is no Stanza model in"),
        (None, "--set planning=interleave --set tags=ccg", "CCG tags have no source"),
        (None, "--set planning=interleave --set search.tags=[idle,ccg]", "CCG tags have no source"),
        (None, "--set search.vocab.low=40 --set search.vocab.high=400", "vocab: 400: the training captions"),
        (None, "--set vocab=5000 --set search.train.lr=[0.1,0.2]", "vocab: 5000: the training captions"),
        (None, "--set heldout=mine", "Define it under data.pairs"),
        (None, "--set model=m2 --set net.heads=5", "net.heads (5) must divide net.width (48)"),
        (None, "--only model=m2", "--only matches no cell"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_before_any_training(call, tmp_path, spoil, options, message):
    (tmp_path / "ids.txt").write_text("1\n2\n")
    if spoil:
        spoil_features(spoil)
    printed = call(f"run sweep.yaml {options}", status=2)
    assert message in printed.err
    assert printed.err.count("Error: ") == 1 and "Traceback" not in printed.err
    assert not (tmp_path / "capsweep-workspace/trials").exists()


def test_plan_lists_cells_without_data_and_refuses_a_tag_set_without_a_source(call):
    assert len(json.loads(call("plan syncap-table1 --json").out)) == 64
    printed = call("plan sweep.yaml --set planning=standard,sequential --set tags=idle,ccg", status=2)
    assert "3 cells, 3 trials: 3 new" in printed.out and "1 combinations collapsed" in printed.out
    assert "capsweep fit-tagger" in printed.err


def test_train_status_report_and_caption_share_one_store(call, tmp_path):
    assert "2 match. Add --only for: seed" in call("train sweep.yaml --set seed=0,1", status=2).err
    sweep = "sweep.yaml --set seed=0,1 --set planning=interleave --set tags=idle"
    assert "B4" in call(f"train {sweep} --only seed=1").out
    pending, finished = json.loads(call(f"status {sweep} --json").out)
    assert (pending["state"], pending["metrics"], finished["state"]) == ("pending", {}, "finished")
    assert set(finished["metrics"]) == {"Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "CIDEr"}
    assert (
        json.loads(call("status --json").out)
        == json.loads(call(f"plan {sweep} --json").out)
        == [pending, finished]
    )
    assert call(f"caption {finished['key']} 3").out.startswith("3\n  ")
    assert "neither a file nor an image" in call(f"caption {finished['key']} 999", status=2).err

    table = call(f"report {sweep} --format csv").out
    assert "is none of heldout_1" in call(f"report {sweep} --set heldout=typo --format csv", status=2).err
    (tmp_path / "captions.json").unlink()
    assert call(f"report {sweep} --format csv").out == table
    call("report sweep --output out/table.csv")
    assert (tmp_path / "out/table.csv").read_bytes().decode() == table


def test_clean_spares_a_namesake_sweep_and_what_a_reopened_study_may_return_to(call, tmp_path, monkeypatch):
    study = "search: {train.lr: {low: 0.001, high: 0.01, trials: 1}}\ngrid: {seed: [0, 1]}\n"
    (tmp_path / "sweep.yaml").write_text(SWEEP + study)
    call("train sweep.yaml --only seed=1 --workspace w")
    (tmp_path / "sweep.yaml").write_text(SWEEP + study.replace("trials: 1", "trials: 2"))
    with monkeypatch.context() as patch:
        patch.setattr("sweeps.driver._run_here", lambda scheduler: None)
        call("train sweep.yaml --only seed=1 --workspace w")
    write_demo(tmp_path / "other", 25)
    (tmp_path / "other/sweep.yaml").write_text(SWEEP)
    monkeypatch.chdir("other")
    call("train sweep.yaml --workspace ../w")
    assert call("clean --workspace ../w").out == "Nothing to clean.\n"
    assert len([*tmp_path.glob("w/models/*/weights.npz")]) == 3


def test_a_study_follows_a_new_beam_and_only_its_choice_sees_the_test_split(call, tmp_path):
    (tmp_path / "sweep.yaml").write_text(SWEEP + "search: {train.lr: [0.001, 0.01]}\n")
    call("train sweep.yaml --test")
    assert len([*tmp_path.glob("*/trials/*/test-*")]) == 1
    call("train sweep.yaml")
    assert "not scored" not in call("report sweep --test --format markdown").out
    call("train sweep.yaml --set decode.beam=2")
    trials = json.loads(call("status sweep.yaml --set decode.beam=2 --json").out)
    assert [trial["state"] for trial in trials] == ["finished"] * 2

    (tmp_path / f"capsweep-workspace/trials/{trials[0]['key']}/record.json").write_text("")
    call("train sweep.yaml --set decode.beam=2")
    assert json.loads(call("status sweep.yaml --set decode.beam=2 --json").out) == trials


def test_a_partial_run_while_some_data_is_away_disowns_nothing(call, tmp_path):
    grid = "grid: {planning: [standard, interleave]}\n"
    (tmp_path / "sweep.yaml").write_text(
        SWEEP.replace(".h5}", ".h5, annotations: annotations.conllu}") + grid
    )
    call("train sweep.yaml --only planning=interleave")
    (tmp_path / "sweep.yaml").write_text(SWEEP + grid)
    call("train sweep.yaml --only planning=standard")
    assert call("clean").out == "Nothing to clean.\n"
    assert [trial["state"] for trial in json.loads(call("status sweep.yaml --json").out)] == [
        "finished",
        "pending",
    ]


def stored_split(tmp_path, key, split):
    workspace = tmp_path / "capsweep-workspace"
    record = json.loads((workspace / f"trials/{key}/record.json").read_text())
    return json.loads((workspace / record["inputs"]["splits"][split]).read_text())


def test_a_users_own_pair_with_its_synonyms_is_held_out(call, tmp_path):
    write_demo(tmp_path, 200)
    data = ".h5, annotations: annotations.conllu, pairs: {pets: black pet}, synonyms: {pet: [cat, dog]}}"
    (tmp_path / "sweep.yaml").write_text(SWEEP.replace(".h5}", data))
    call("train sweep.yaml --set heldout=pets")
    (trial,) = json.loads(call("status --json").out)
    train, val = (
        [
            bool(re.search("black (cat|dog)", " ".join(texts)))
            for texts in stored_split(tmp_path, trial["key"], split)["captions"]
        ]
        for split in ("train", "val")
    )
    assert not any(train) and any(val) and len(train) + len(val) == 140


def test_published_split_files_are_taken_as_they_are(call, tmp_path):
    published = {"train_images": list(range(20)), "val_images": ["21", "25"], "test_images": [29]}
    (tmp_path / "splits.json").write_text(json.dumps(published))
    options = "--set heldout=2 --set data.heldout_splits.2=splits.json"
    call(f"train sweep.yaml {options} --test")
    (trial,) = json.loads(call("status --json").out)
    assert [stored_split(tmp_path, trial["key"], split)["ids"] for split in ("val", "test")] == [
        ["21", "25"],
        ["29"],
    ]
    (tmp_path / "splits.json").write_text(json.dumps(published | {"val_images": [3]}))
    assert "the splits overlap in 3" in call(f"train sweep.yaml {options}", status=2).err


def test_photographs_train_and_a_copy_of_one_is_captioned_as_the_original(call, tmp_path):
    from PIL import Image
    from transformers import ResNetConfig, ResNetModel

    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])).save_pretrained(
        "backbone"
    )
    preprocessing = {"size": {"shortest_edge": 32}, "image_mean": [0.5] * 3, "image_std": [0.01] * 3}
    (tmp_path / "backbone/preprocessor_config.json").write_text(json.dumps(preprocessing))
    (tmp_path / "my photos").mkdir()
    colours = ["red", "blue"] * 10
    for index, colour in enumerate(colours):
        Image.new("RGB", (40, 30), colour).save(f"my photos/{index}.png")
    (tmp_path / "c.csv").write_text(
        "".join(f"{n}.png,a {colour} square\n" for n, colour in enumerate(colours))
    )
    (tmp_path / "sweep.yaml").write_text(
        "data: {captions: c.csv, images: my photos, backbone: backbone}\nmetrics: bleu\n"
        "base: {size: tiny, model: ort, planning: interleave, tags: idle}\n"
    )
    call("train sweep.yaml --set train.max_epochs=1 --set train.batch_size=1 --set train.warmup_steps=5")
    (trial,) = json.loads(call("status --json").out)
    Image.new("RGB", (80, 20), "blue").save("new.png")
    new, known = (
        call(f"caption {trial['key']} {image} --best 3").out.splitlines()[1:] for image in ("new.png", "1")
    )
    assert new == known and new[1].split()[0] == "IDLE"


def test_a_terminal_gets_a_live_display_of_epochs_and_time_left(call, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sweeps.cli.display.Live.update", lambda live, panel: live.console.print(panel))
    shown = call("train sweep.yaml --set train.max_epochs=3").err
    assert all(text in shown for text in ("best BLEU-4", "2.0/3", "0/1 done, about", "1/1 done"))


def test_a_failed_trial_gives_status_1_and_its_cause(call):
    assert "stopped being finite" in call("train sweep.yaml --set model=m2 --set train.lr=1e30", status=1).err
    assert "Lower the learning rate" in call("status", status=1).out


def test_a_metric_that_cannot_be_computed_is_announced_and_missing(call, monkeypatch):
    monkeypatch.setenv("PATH", "")
    printed = call("train sweep.yaml --set metrics=bleu,meteor")
    assert printed.err.index("Leaving out meteor") < printed.err.index("finished")
    (trial,) = json.loads(call("status --json").out)
    assert "METEOR" not in trial["metrics"] and "Java" in trial["missing"]["meteor"]


def test_score_gives_the_published_numbers(call, real_data):
    folder = real_data / "syncap/heldout_1"
    line = f"score {folder}/butd.best.json --references {folder}/references.json --metrics bleu,cider --json"
    scores, published = json.loads(call(line).out), json.loads((folder / "butd.expected.json").read_text())
    assert scores == pytest.approx(
        {key: published[key] for key in ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "CIDEr")}, abs=2e-4
    )


def test_real_bottom_up_features_train_and_a_new_photograph_is_refused(call, real_data, tmp_path):
    folder = real_data / "coco-five"
    data = {"captions": "dataset_coco_testing.json", "features": "cocobu_att", "boxes": "cocobu_box_relative"}
    options = " ".join(f"--set data.{key}={folder / name}" for key, name in data.items())
    call(f"train sweep.yaml {options} --set model=ort")
    (trial,) = json.loads(call("status --json").out)
    call(f"caption {trial['key']} {folder}/val2014/COCO_val2014_000000391895.jpg")
    (tmp_path / "new.jpg").touch()
    assert "can caption only its corpus" in call(f"caption {trial['key']} new.jpg", status=2).err


def modules_after(code):
    listing = "import sys; print(*{name.split('.')[0] for name in sys.modules})"
    result = subprocess.run(
        [sys.executable, "-c", f"{code}\n{listing}"], capture_output=True, text=True, check=True
    )
    return set(result.stdout.split())


def test_help_and_plan_import_nothing_heavy():
    assert not modules_after("import sweeps.cli.commands") & {"torch", "numpy", "pydantic", "pyarrow"}
    planning = "from sweeps.request import Request; import sweeps.driver; Request('demo', 'w').planner.plan()"
    assert not modules_after(planning) & {
        "torch",
        "ray",
        "mlflow",
        "optuna",
        "pandas",
        "stanza",
        "matplotlib",
    }


def test_training_and_its_benchmarks_need_only_the_core_libraries():
    loaded = modules_after(
        "import trainable.trial.running, trainable.training.stages\n"
        "import trainable.decoding.outputs, benchmarks.models"
    )
    assert not loaded & {
        "ray",
        "mlflow",
        "optuna",
        "pandas",
        "stanza",
        "transformers",
        "PIL",
        "rich",
        "ruamel",
        "scipy",
    }
