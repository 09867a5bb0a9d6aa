"""Sweeps that share a workspace, a trial or a name keep their own results."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import sweeps
from sweeps.request import Request
from trainable.corpus.demo import write_demo
from trainable.errors import InputError
from trainable.store import Store
from trainable.workspace.records import Record

FILES = {"captions": "captions.json", "features": "features.h5"}


@pytest.mark.parametrize("second_list", ["11\n18\n24\n", "4\n18\n24\n31\n"])
def test_a_second_test_split_leaves_the_first_ones_report_as_it_was(sweep_file, tmp_path, second_list):
    write_demo(tmp_path, 60)
    Path("first.txt").write_text("31\n38\n44\n")
    Path("second.txt").write_text(second_list)
    base = {"train.max_epochs": 4, "train.lr": 0.03, "train.batch_size": 10}
    for name in ("first", "second"):
        data = FILES | {"splits": {"test": f"{name}.txt"}}
        sweep_file(f"{name}.yaml", data=data, base=base, grid={"decode.beam": [1, 5]})

    def first_report(source):
        frame = sweeps.report(source, test=True, folder=tmp_path / source / "report").drop(
            columns="device_hours"
        )
        return frame, (tmp_path / source / "report/report.html").read_text().partition("browser-data")[2]

    sweeps.train("first.yaml", test=True)
    frame, captions = first_report("first")
    sweeps.train("first.yaml")
    sweeps.train("second.yaml", test=True)
    sweeps.clean(delete=True)
    assert frame.CIDEr.notna().all() and not sweeps.report("second", test=True).CIDEr.equals(frame.CIDEr)
    assert sweeps.report("first.yaml", test=True)[frame.columns].equals(frame)
    (tmp_path / "first/report/report.html").unlink()
    again, captions_again = first_report("first")
    assert again.equals(frame) and captions_again == captions and '"id":"44"' in captions


def test_a_smoke_test_does_not_take_the_place_of_its_sweep(sweep_file):
    file, smoke = sweep_file("idea.yaml"), {"train.max_epochs": 1}
    whole, short = sweeps.train(file), sweeps.train(file, overrides=smoke)
    assert sweeps.status("idea").key.tolist() == whole.key.tolist() != short.key.tolist()
    assert sweeps.report("idea").epochs.tolist() == [2]
    assert sweeps.report("idea", overrides=smoke).epochs.tolist() == [1]
    assert sweeps.status().command.tolist() == [
        f"capsweep run {file}{end}" for end in ("", " --set train.max_epochs=1")
    ]
    with pytest.raises(InputError, match="never run with these --set options"):
        sweeps.report("idea", overrides={"seed": 5})


def test_a_name_that_could_mean_two_runs_is_refused_with_a_name_for_each(sweep_file):
    keys = [sweeps.train(sweep_file(f"{seed}/idea.yaml", base={"seed": seed})).key[0] for seed in (1, 2)]
    with pytest.raises(InputError, match="run in several ways") as refusal:
        sweeps.status("idea")
    references = [line.split()[0] for line in str(refusal.value).splitlines()[1:]]
    assert [sweeps.status(reference).key[0] for reference in references] == keys
    sweeps.clean(forget=references[:1], delete=True)
    assert sweeps.status("idea").key.tolist() == keys[1:]


def test_namesakes_that_differ_only_in_their_test_split_stay_two(sweep_file, tmp_path):
    write_demo(tmp_path, 30)
    data, folders = {name: f"../{file}" for name, file in FILES.items()}, set()
    for image in (4, 11):
        file = sweep_file(f"{image}/idea.yaml", data=data | {"splits": {"test": "test.txt"}})
        Path(f"{image}/test.txt").write_text(f"{image}\n")
        sweeps.train(file, test=True)
        request = Request(file, "capsweep-workspace", test=True)
        folders.add(request.report_folder(request.results()))
    with pytest.raises(InputError, match="run in several ways"):
        sweeps.report("idea", test=True)
    assert len(folders) == 2


def test_a_moved_sweep_file_is_still_one_sweep(sweep_file):
    keys = {sweeps.train(sweep_file(f"{folder}/idea.yaml")).key[0] for folder in "ab"}
    assert sweeps.status("idea").key.tolist() == sweeps.status().key.tolist() == list(keys)


def test_every_report_has_a_folder_of_its_own(sweep_file):
    def folder(name, test):
        request = Request(sweep_file(name=name), "workspace", test=test)
        return request.report_folder(request.planner.plan()).name

    names = ["s", "s-test", "x/y", "x y", "x-y", "猫", "!", "sweep", "a" * 61, "a" * 62]
    folders = [folder(name, test) for name in names for test in (False, True)]
    assert folders[:2] == ["s", "s-test"] and len(set(folders)) == len(folders)


def test_clean_in_the_users_own_folder_takes_only_what_capsweep_wrote(sweep_file, tmp_path):
    write_demo(tmp_path / "prepared/features", 30)
    data = {name: f"prepared/features/{file}" for name, file in FILES.items()}
    key = sweeps.train(sweep_file(data=data), workspace=".").key[0]
    own = [
        "prepared/splits/train.txt",
        "prepared/splits/0123456789abcdef.txt",
        "prepared/text/notes/layout.json",
        "prepared/features/0123456789abcdef.npy",
        "prepared/annotations/mine.conllu",
        "prepared/parsers/en/pos.pt",
        "prepared/vocabularies/words.json",
        "studies/0123456789abcdef-notes.md",
        "models/0123456789abcdef.pt",
        "models/download.partial",
        "trials/0123456789abcdef/notes.txt",
        f"trials/{key}/notes.txt",
        "sweeps/a.json",
    ]
    for path in map(Path, own):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    assert sweeps.clean(workspace=".").empty
    sweeps.clean(workspace=".", forget=["sweep"], delete=True)
    left = {
        str(file)
        for file in Path().glob("*/**/*")
        if file.is_file() and file.parts[0] not in ("mlflow", "tracking")
    }
    assert left == {*own, *data.values(), "prepared/features/annotations.conllu"}


URI = "s3://key:s3cret@bucket/w?session_token=t0ken"


def test_a_password_in_a_failures_text_reaches_no_record_or_report(sweep_file, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(f"When writing to {URI}: no space")

    monkeypatch.setattr("trainable.training.loop.Training.run", fail)
    assert "no space" in sweeps.train(sweep_file()).failure[0]
    sweeps.report("sweep.yaml", folder="report")
    texts = [
        file.read_text()
        for kind in ("json", "html", "md", "tex", "csv")
        for file in tmp_path.rglob(f"*.{kind}")
    ]
    assert sum("no space" in text for text in texts) >= 4
    assert not any("s3cret" in text or "t0ken" in text for text in texts)


def test_a_password_in_an_earlier_record_or_a_refusal_is_not_shown():
    record = Record("key", {}, failure=URI, traceback=URI, unscored={"spice": URI})
    with pytest.raises(InputError, match="cannot be opened") as refusal:
        Store("nothing://key:s3cret@bucket/w")
    assert "s3cret" not in f"{record} {refusal.value}"


def detections(random, count):
    corners = random.random((count, 2)) / 2
    return np.hstack([corners, corners + random.random((count, 2)) / 2])


def cells(side):
    top, left = np.divmod(np.arange(side * side), side)
    return np.stack([left, top, left + 1, top + 1], axis=1) / side


@pytest.mark.parametrize(
    ("shape", "boxes", "cap"),
    [
        (lambda image: (16, 16, 2), None, None),
        (lambda image: (4, 6 + image, 2), None, None),
        (lambda image: (196, 2), None, None),
        (lambda image: (64, 2), lambda random, count: cells(8), None),
        (lambda image: (49, 2), lambda random, count: cells(7), 50),
        (lambda image: (100, 2), detections, 50),
        (lambda image: (45 + image, 2), None, 50),
    ],
)
def test_m2_caps_a_detectors_regions_and_never_a_grids(sweep_file, shape, boxes, cap):
    Path("c.csv").write_text("".join(f"{image}.jpg,a dog\n" for image in range(12)))
    with h5py.File("f.h5", "w") as file:
        for image in range(12):
            file[f"{image}_features"] = np.ones(shape(image))
            if boxes:
                file[f"{image}_boxes"] = boxes(np.random.default_rng(image), shape(image)[0])
    file = sweep_file(data={"captions": "c.csv", "features": "f.h5"}, base={"model": "m2"})
    caps = [
        Request(file, "w", given).planner.plan().trials[0].settings.get("regions.max")
        for given in ({}, {"regions.max": 9})
    ]
    assert caps == [cap, 9]


def stored_ids(split):
    (trial,) = Request("sweep.yaml", "capsweep-workspace").planner.plan().trials
    return set(Store("capsweep-workspace").read_json(trial.record.inputs["splits"][split])["ids"])


def spelling_black_cat():
    images = json.loads(Path("captions.json").read_text())["images"]
    texts = {
        str(each["cocoid"]): str(each["sentences"]).lower() for each in images if each["split"] == "train"
    }
    return {image for image, text in texts.items() if "black cat" in text}


def test_a_pair_that_the_parser_misses_stays_out_of_training(sweep_file, tmp_path, notes):
    write_demo(tmp_path, 200)
    parses = tmp_path / "annotations.conllu"
    parses.write_text(parses.read_text().replace("\tcat\tcat\t", "\tcat\tcatt\t"))
    data = FILES | {"annotations": parses.name, "pairs": {"mine": ["black cat", "brown dog"]}}
    sweeps.train(sweep_file(data=data, base={"heldout": "mine"}), progress=notes)
    assert spelling_black_cat() and spelling_black_cat().isdisjoint(stored_ids("train"))
    assert any("that spell a pair which the parser did not find" in note for note in notes.notes)


def test_a_published_split_stays_as_it_is_and_its_leaks_are_counted(sweep_file, tmp_path):
    write_demo(tmp_path, 200)
    leaks = sorted(spelling_black_cat())
    Path("published.json").write_text(
        json.dumps({"train_images": leaks, "val_images": [2], "test_images": []})
    )
    sweeps.train(sweep_file(data=FILES | {"heldout_splits": {1: "published.json"}}, base={"heldout": 1}))
    sweeps.report("sweep", folder="report")
    assert stored_ids("train") == set(leaks)
    assert f"{len(leaks)} training images have a caption that spells" in Path("report/tables.md").read_text()
