"""Keys are recalled between commands, and must never outlive the files that gave them."""

import json
import shutil
import time

import numpy as np
import pytest

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation import user_data
from trainable.preparation.data_config import DataConfig, Splits
from trainable.preparation.preparer import Preparer
from trainable.preparation.sources import Sources
from trainable.registry.cells import resolve
from trainable.store import Store
from trainable.syntax.annotators.dispatch import LocalWorkers


@pytest.fixture
def config(tmp_path, settled):
    for folder in ("features/deep", "boxes"):
        (tmp_path / folder).mkdir(parents=True)
    for image in range(6):
        np.save(tmp_path / f"features/deep/{image}.npy", np.full((2, 4), image, np.float32))
        np.save(tmp_path / f"boxes/{image}.npy", np.array([[0, 0, 1, 1]] * 2, np.float32))
    (tmp_path / "captions.csv").write_text("".join(f"{image}.jpg,a dog runs\n" for image in range(6)))
    (tmp_path / "val.txt").write_text("4\n5\n")
    published = {"train_images": [0, 1], "val_images": [2], "test_images": [3]}
    (tmp_path / "published.json").write_text(json.dumps(published))
    time.sleep(0.02)
    data = {
        "captions": "captions.csv",
        "features": "features",
        "boxes": "boxes",
        "splits": {"val": "val.txt"},
    }
    data["heldout_splits"] = {"heldout_1": "published.json"}
    return DataConfig.model_validate(data, context={"folder": tmp_path})


def facts(config):
    sources = Sources(config)
    return [
        *(sources.split_key(heldout, "val") for heldout in (None, "heldout_1")),
        *(sources.features_identity(heldout, ("train", "val")) for heldout in (None, "heldout_1")),
        sources.split_key(None, "train"),
        sources.features_key,
        sources.evaluation_name("heldout_1", "test"),
        sources.has_boxes(),
        sources.shape,
        sources.skipped,
        sources.description(),
        sources.verify_features(),
    ]


def swap(first, second):
    first.rename(spare := first.with_name("spare"))
    second.rename(first)
    spare.rename(second)


def replace_text(file, old, new):
    file.write_text(file.read_text().replace(old, new))


EDITS = {
    "a caption": lambda folder: replace_text(folder / "captions.csv", "dog", "cat"),
    "a list": lambda folder: replace_text(folder / "val.txt", "4", "3"),
    "a published split": lambda folder: replace_text(folder / "published.json", "2", "4"),
    "features": lambda folder: np.save(folder / "features/deep/1.npy", np.full((2, 4), 9, np.float32)),
    "boxes": lambda folder: np.save(folder / "boxes/1.npy", np.zeros((2, 4), np.float32)),
    "two names": lambda folder: swap(folder / "features/deep/0.npy", folder / "features/deep/1.npy"),
}


def test_a_second_command_opens_neither_captions_nor_features(config, monkeypatch):
    first = facts(config)
    monkeypatch.delattr(user_data, "read_captions")
    monkeypatch.delattr(user_data, "open_features")
    assert facts(config) == first


@pytest.mark.parametrize("edit", EDITS)
def test_after_an_edit_the_keys_are_those_that_a_new_machine_finds(config, tmp_path, monkeypatch, edit):
    before = facts(config)
    EDITS[edit](tmp_path)
    after = facts(config)
    monkeypatch.setenv("CAPSWEEP_CACHE", str(tmp_path / "another cache"))
    assert before != after == facts(config)


def test_a_removed_or_doubled_file_is_noticed(config, tmp_path):
    facts(config)
    np.save(tmp_path / "features/1.npy", np.zeros((2, 4), np.float32))
    with pytest.raises(InputError, match="Image 1 could be any of"):
        facts(config)
    for name in ("1.npy", "deep/1.npy"):
        (tmp_path / "features" / name).unlink()
    with pytest.raises(InputError, match="no features for 1 of"):
        facts(config)


@pytest.mark.parametrize(("edit", "folder"), [("a caption", "splits"), ("features", "features")])
def test_an_edit_between_planning_and_preparing_is_not_stored_under_the_old_key(
    config, tmp_path, edit, folder
):
    facts(config)
    store, cell = Store(tmp_path / "workspace"), resolve({"words.min_count": 1})
    preparer = Preparer(Sources(config), store, LocalWorkers(1))
    preparer.locate(cell, ["val"])
    EDITS[edit](tmp_path)
    with pytest.raises(InputError, match="changed while this command ran"):
        preparer.prepare([cell], ["val"])
    assert store.sizes(f"prepared/{folder}") == {}
    Preparer(Sources(config), store, LocalWorkers(1)).prepare([cell], ["val"])
    assert store.sizes(f"prepared/{folder}")


def test_another_setting_over_the_same_files_has_its_own_keys(config):
    as_test = config.model_copy(update={"splits": Splits(test=config.splits.val)})
    with pytest.raises(InputError, match="There is no test split"):
        Sources(config).evaluation_name(None, "test")
    assert Sources(as_test).evaluation_name(None, "test").startswith("test-")
    assert Sources(as_test).split_key(None, "test") == Sources(config).split_key(None, "val")


def test_nothing_is_remembered_of_files_just_written(config, monkeypatch):
    monkeypatch.setattr("trainable.workspace.cache._SETTLING_NS", 10**15)
    facts(config)
    monkeypatch.delattr(user_data, "read_captions")
    with pytest.raises(NameError):
        facts(config)


def test_a_link_switched_during_a_command_is_refused_and_leaves_no_wrong_key(config, tmp_path):
    shutil.copytree(tmp_path / "features", tmp_path / "other")
    np.save(tmp_path / "other/deep/1.npy", np.zeros((2, 4), np.float32))

    def link_to(name):
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(name)

    link_to("features")
    linked = config.model_copy(update={"features": tmp_path / "current"})
    sources = Sources(linked)
    sources.features_identity(None, ("train",))
    link_to("other")
    with pytest.raises(InputError, match="changed while this command ran"):
        _ = sources.features_key
    link_to("features")
    assert Sources(linked).features_key == Sources(config).features_key


def test_a_file_that_no_image_uses_may_change_during_a_command(config, tmp_path):
    sources = Sources(config)
    sources.features_identity(None, ("train",))
    (tmp_path / "features/notes.txt").write_text("mine")
    assert sources.features_key == Sources(config).features_key


def test_a_backbone_in_the_working_folder_is_part_of_the_key(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model/model.safetensors", *(f"photos/{image}.jpg" for image in range(6))):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    for name in ("config.json", "preprocessor_config.json"):
        (tmp_path / "model" / name).write_text("{}")
    changes = {"features": None, "boxes": None, "images": tmp_path / "photos", "backbone": "model"}
    before = Sources(photographs := config.model_copy(update=changes)).features_key
    (tmp_path / "model/model.safetensors").write_text("other weights")
    assert Sources(photographs).features_key != before


def test_a_published_split_is_in_the_order_of_its_names(config, tmp_path):
    rows = "".join(f"{image},{name}.jpg,a dog\n" for image, name in enumerate("fedcba"))
    (tmp_path / "captions.csv").write_text(f"image_id,file_name,caption\n{rows}")
    published = {"train_images": ["f.jpg", "e.jpg"], "val_images": ["d.jpg"], "test_images": []}
    (tmp_path / "published.json").write_text(json.dumps(published))
    assert Sources(config).split_key("heldout_1", "train") == key_of([["1", ["a dog"]], ["0", ["a dog"]]])


def test_the_description_and_the_shape_say_what_was_read(config, tmp_path):
    replace_text(tmp_path / "captions.csv", "0.jpg,a dog runs\n", "0.jpg,a dog runs\n0.jpg,a cat\n")
    sources = Sources(config)
    assert sources.description() == [
        "Images: 4 train (1 to 2 captions each, mean 1.2), 2 val (1 caption each).",
        "Features: 2 regions × 4, with boxes.",
    ]
    assert (sources.shape.regions, sources.shape.feature_width) == (2, 4)
    np.save(tmp_path / "features/deep/1.npy", np.ones((6, 4), np.float32))
    sources = Sources(config.model_copy(update={"boxes": None}))
    assert sources.description()[1] == "Features: 2 to 6 regions × 4 in the first 4 images, without boxes."
    assert sources.shape.regions == 3


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((2, 4), np.nan), "NaN"),
        (np.full((2, 4), 1e6), "past half precision"),
        (np.ones((2, 5)), "are 5 wide"),
        (np.ones((3, 4)), "3 regions and 2 boxes"),
        (np.ones((2, 2, 2, 4)), r"shape \[2, 2, 2, 4\]"),
    ],
)
def test_verifying_refuses_what_preparing_would(config, tmp_path, array, message):
    Sources(config).verify_features()
    np.save(tmp_path / "features/deep/5.npy", array)
    preparer = Preparer(Sources(config), Store(tmp_path / "workspace"), LocalWorkers(1))
    for step in (
        Sources(config).verify_features,
        lambda: preparer.prepare([resolve({"words.min_count": 1})], []),
    ):
        with pytest.raises(InputError, match=rf"5\.npy.*{message}"):
            step()


def test_only_reading_the_channels_first_gives_a_new_key(config, tmp_path):
    def key(channels):
        return Sources(config.model_copy(update={"channels": channels, "boxes": None})).features_key

    assert key(None) == key("last") != key("first")
    for image in range(6):
        np.save(tmp_path / f"features/deep/{image}.npy", np.ones((512, 49), np.float32))
    with pytest.raises(InputError, match=r"data\.channels"):
        key(None)


def test_guessed_geometry_is_refused_only_when_boxes_are_asked_for(config, tmp_path):
    np.save(tmp_path / "boxes/5.npy", np.float32([[0, 0, 90, 60]] * 2))
    sources = Sources(config)
    sources.verify_features()
    with pytest.raises(InputError, match="unknown size: 5"):
        sources.has_boxes()


def test_the_list_of_a_stacks_rows_counts_by_its_order(config, tmp_path):
    np.save(tmp_path / "all.npy", np.arange(24.0).reshape(6, 4))
    files = {"features": tmp_path / "all.npy", "feature_ids": tmp_path / "ids.txt", "boxes": None}

    def key(text):
        (tmp_path / "ids.txt").write_text(text)
        return Sources(config.model_copy(update=files)).features_key

    assert key("0\n1\n2\n3\n4\n5\n") == key("0.jpg\n1\n2\n3\n4\n5") != key("1\n0\n2\n3\n4\n5\n")
