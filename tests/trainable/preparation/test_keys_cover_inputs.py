"""Whatever is edited, a key that stays the same stands for the same stored data."""

import base64
import json

import h5py
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trainable.corpus.features.feature_store import FeatureStore
from trainable.errors import InputError
from trainable.preparation.data_config import DataConfig
from trainable.preparation.preparer import Preparer
from trainable.preparation.sources import Sources
from trainable.registry.cells import resolve
from trainable.store import Store
from trainable.syntax.annotators.dispatch import LocalWorkers

CELL = resolve({"size": "tiny", "model": "ort"})
SPLITS = ["train", "train", "train", "val", "val", "test", "test"]
NAMES = "abcdefgh"  # of the features, which are one more than the images
places = st.integers(0, len(SPLITS) - 1)
edits = st.tuples(
    st.sampled_from(["swap", "rename", "caption", "width", "split", "features", "boxes"]), places, places
)


def write(folder, layout, changes):
    images = [
        {"id": place, "file_name": f"{NAMES[place]}.jpg", "width": 100, "height": 100, "split": split}
        for place, split in enumerate(SPLITS)
    ]
    captions = [f"a dog {name}" for name in NAMES]
    features = {name: np.full((2, 3), place, np.float32) for place, name in enumerate(NAMES)}
    boxes = {name: np.float32([[0, 0, 50, 50 + place]] * 2) for place, name in enumerate(NAMES)}
    for kind, one, other in changes:
        if kind in ("swap", "split"):
            field = "file_name" if kind == "swap" else "split"
            images[one][field], images[other][field] = images[other][field], images[one][field]
        elif kind == "rename":  # to the spare features, or to another image's id
            images[one]["file_name"] = f"{other or 'h'}.jpg"
        elif kind == "caption":
            captions[one] += " runs"
        elif kind == "width":
            images[one]["width"] += 100
        else:
            (features if kind == "features" else boxes)[NAMES[one]] += 1
    annotations = [{"image_id": image["id"], "caption": captions[image["id"]]} for image in images]
    (folder / "captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    data = {"captions": "captions.json"} | WRITERS[layout](folder, features, boxes)
    return DataConfig.model_validate(data, context={"folder": folder})


def hdf5(file, arrays):
    with h5py.File(file, "w") as opened:
        opened.update(arrays)
    return file.name


def npy(folder, arrays):
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / name, array)
    return folder.name


def tsv(folder, features, boxes):
    encoded = ([base64.b64encode(each[name]).decode() for each in (boxes, features)] for name in NAMES)
    rows = ("\t".join([name, "100", "100", "2", *pair]) for name, pair in zip(NAMES, encoded, strict=True))
    (folder / "features.tsv").write_text("\n".join(rows))
    return {"features": "features.tsv"}


def stacked(folder, features, boxes):
    arrays = {"ids": list(features), "features": list(features.values()), "boxes": list(boxes.values())}
    return {"features": hdf5(folder / "f.h5", arrays)}


WRITERS = {
    "stacked": stacked,
    "tsv": tsv,
    "hdf5": lambda folder, features, boxes: {
        "features": hdf5(folder / "f.h5", features),
        "boxes": hdf5(folder / "b.h5", boxes),
    },
    "npy": lambda folder, features, boxes: {
        "features": npy(folder / "f", features),
        "boxes": npy(folder / "b", boxes),
    },
    "mixed": lambda folder, features, boxes: {
        "features": npy(folder / "f", features),
        "boxes": hdf5(folder / "b.h5", boxes),
    },
}


def keyed_contents(folder, layout, changes):
    """For training, testing and the prepared features: the key, and all that is read under it."""
    sources, store = Sources(write(folder, layout, changes)), Store(folder / "workspace")
    preparer = Preparer(sources, store, LocalWorkers(1))
    preparer.prepare([CELL], ["val", "test"])
    inputs = preparer.locate(CELL, ["val", "test"])
    stored = FeatureStore(store.local(inputs.features))
    read = {}
    for split, path in inputs.splits.items():
        content = store.read_json(path)
        spans = [slice(*stored.offsets[row : row + 2]) for row in stored.rows(content["ids"])]
        read[split] = (
            content,
            [(stored.features[span].tolist(), stored.boxes[span].tolist()) for span in spans],
        )
    return [
        (sources.training_identity(CELL.heldout, CELL.tag_set), [read["train"], read["val"]]),
        (sources.evaluation_name(None, "test"), read["test"]),
        (inputs.features, [stored.ids, stored.features.tolist(), stored.boxes.tolist()]),
    ]


@pytest.mark.parametrize("layout", WRITERS)
@settings(max_examples=20)
@example(changes=[("swap", 0, 1)])
@example(changes=[("rename", 5, 0)])
@given(changes=st.lists(edits, min_size=1, max_size=2))
def test_equal_keys_mean_equal_data(tmp_path_factory, layout, changes):
    before = keyed_contents(tmp_path_factory.mktemp("before"), layout, [])
    try:
        after = keyed_contents(tmp_path_factory.mktemp("after"), layout, changes)
    except InputError:
        assert any(kind == "rename" for kind, _, _ in changes)
        return
    for (old_key, old), (new_key, new) in zip(before, after, strict=True):
        assert old_key != new_key or old == new


@pytest.mark.parametrize("layout", WRITERS)
def test_an_edit_of_the_test_images_leaves_trainings_key(tmp_path_factory, layout):
    before, after = (
        [key for key, _ in keyed_contents(tmp_path_factory.mktemp("data"), layout, changes)]
        for changes in ([], [("swap", 5, 6)])
    )
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, False]
