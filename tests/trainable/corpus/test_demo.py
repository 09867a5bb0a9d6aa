from collections import Counter
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

from trainable.corpus.captions import read_captions
from trainable.corpus.demo import draw_scene, write_demo
from trainable.corpus.demo.scenes import make_scene
from trainable.errors import InputError
from trainable.store import Store
from trainable.syntax.concept_pairs import HELDOUT_SETS, resolve_pairs
from trainable.syntax.heldout import hold_out, images_per_pair
from trainable.syntax.sources import SyntaxSources
from trainable.text.tokenizer import tokenize

IMAGES = 400


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, IMAGES)
    return folder


@pytest.fixture(scope="module")
def images(folder):
    return sorted(read_captions([folder / "captions.json"]), key=lambda image: int(image.id))


@pytest.fixture(scope="module")
def parses(folder, images):
    sentences = [tokenize(caption) for image in images for caption in image.captions]
    found = SyntaxSources(annotations=(folder / "annotations.conllu",)).parses(
        sentences, Store(folder / "store")
    )
    return {image.id: found[5 * index : 5 * index + 5] for index, image in enumerate(images)}


def test_each_image_has_five_different_captions_of_six_to_twelve_words(images):
    assert [image.id for image in images] == [str(index) for index in range(IMAGES)]
    assert {len(set(image.captions)) for image in images} == {5}
    assert {len(tokenize(caption)) for image in images for caption in image.captions} == set(range(6, 13))


def test_twenty_images_fill_all_three_splits(images):
    assert Counter(image.split for image in images[:20]) == {"train": 14, "val": 3, "test": 3}


def test_regions_vary_in_number_and_lie_inside_the_image(folder):
    with h5py.File(folder / "features.h5") as file:
        shapes = {file[f"{index}_features"].shape for index in range(IMAGES)}
        boxes = np.concatenate([file[f"{index}_boxes"] for index in range(IMAGES)])
    assert shapes == {(regions, 64) for regions in range(3, 9)}
    assert boxes.min() >= 0 and boxes.max() <= 1 and (boxes[:, :2] < boxes[:, 2:]).all()


def test_features_tell_the_colour_but_only_boxes_tell_the_relation(folder):
    with h5py.File(folder / "features.h5") as file:
        pooled = np.array([file[f"{index}_features"][:].sum(0) for index in range(IMAGES)])
    scenes = [make_scene(index, 0) for index in range(IMAGES)]

    def probe(labels):
        classes = np.unique(labels, return_inverse=True)[1]
        weights = np.linalg.lstsq(pooled[:300], np.eye(classes.max() + 1)[classes[:300]])[0]
        return ((pooled[300:] @ weights).argmax(1) == classes[300:]).mean()

    assert probe([str(scene.subject.colour) for scene in scenes]) > 0.95
    assert probe([scene.relation for scene in scenes]) < 0.5
    assert {scene.relation for scene in scenes} == {"beside", "below", "behind"}


def test_all_24_pairs_occur(parses):
    assert min(images_per_pair(resolve_pairs(list(HELDOUT_SETS)), parses).values()) > 0


@pytest.mark.parametrize("name", HELDOUT_SETS)
def test_120_images_are_enough_for_each_held_out_set(images, parses, name):
    def pool(split):
        return {image.id: parses[image.id] for image in images[:120] if image.split == split}

    splits = hold_out(resolve_pairs([name]), pool("train"), pool("test"), [])
    assert min(map(len, splits.values())) >= 2


def test_the_seed_alone_decides_the_files(tmp_path):
    for name, seed in [("first", 3), ("again", 3), ("other", 4)]:
        write_demo(tmp_path / name, 20, seed)
    for file in ("captions.json", "features.h5", "annotations.conllu"):
        first, again, other = ((tmp_path / name / file).read_bytes() for name in ("first", "again", "other"))
        assert first == again != other


def test_the_drawing_shows_the_scene():
    scene = make_scene(7, 2)
    labels = {text.text for text in ElementTree.fromstring(draw_scene("7", 2)).findall("{*}text")}
    assert labels >= {scene.subject.noun, scene.subject.action, scene.landmark.noun, scene.place.noun}
    with pytest.raises(InputError, match="not an image of the demo"):
        draw_scene("cat.jpg")
