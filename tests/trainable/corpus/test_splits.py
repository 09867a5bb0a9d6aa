import json

import pytest

from trainable.corpus.captions import CaptionedImage, read_captions
from trainable.corpus.fields import Fields
from trainable.corpus.splits import assign_splits, read_published_splits
from trainable.errors import InputError


def images(count, splits=None):
    return [CaptionedImage(str(n), None, ("a", "b"), splits and splits[n], None) for n in range(count)]


def ids(corpus):
    return {split: [image.id for image in members] for split, members in corpus.splits.items()}


@pytest.fixture
def lists(tmp_path):
    def lists(**texts):
        for split, text in texts.items():
            (tmp_path / f"{split}.txt").write_bytes(text.encode())
        return {split: [tmp_path / f"{split}.txt"] for split in texts}

    return lists


@pytest.mark.parametrize(
    "text",
    [
        "42\ndog.jpg\n",
        "\ufeff# held out\r\n\r\n COCO_val2014_000000000042.jpg \r\ndog\r\n42\r\n",
        'Image ID\n"42"\n"dog.JPG"',
        "My list\nsep=;\nnotes;file_name\nx, y;42.jpg\n;dog.jpg\n",
        '[42, "dog.jpg"]',
        '[{"id": 42, "file_name": "x.jpg"}, {"id": 7, "image_id": "dog"}]',
        '{"image": "42.jpg"}\n{"image": "dog.jpg"}',
        '{"train": [7], "dev": [42, "dog"]}',
        '{"Train": [7], "val2014": [42, "dog"], "val_labels": [7]}',
        "image,split\n42,val\n7,train\ndog,validation",
        "image,split\n42,test\ndog,test",
        "image,notes\n42,wet, brown\n,none\ndog",
        json.dumps(
            {"images": [{"id": 7}], "annotations": [{"id": 1, "image_id": n} for n in (42, 42, "dog")]}
        ),
    ],
)
def test_every_form_of_list_gives_the_same_ids(lists, text):
    images = [CaptionedImage(name, None, ("a",), None, None) for name in ("42", "7", "dog")]
    assert [image.id for image in assign_splits(images, lists(val=text)).splits["val"]] == ["42", "dog"]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("imgid,filename\n0,1.jpg\n1,2.jpg", Fields(image="filename")),
        ("url,alt\nx/1.jpg,a\nx/2.jpg,b", Fields(image="url", caption="alt")),
        ("image,fold\n0,train\n1,val\n2,val", Fields(split="fold")),
        ("A dog\t1.jpg\nA cat\t2.jpg", Fields(image=2, caption=1)),
        ("# mine\n1\n2", Fields(image=1, caption=2)),
        ("image,split\n0,train\n1,val\n2,val", Fields(image=2, caption=1)),
        ("image_id\n1\n2", Fields(image="url", caption="alt", file="name", split="fold")),
        ("[1, 2]", Fields(image="url")),
    ],
)
def test_lists_take_the_users_fields_where_they_have_them(lists, text, fields):
    assert ids(assign_splits(images(4), lists(val=text), fields))["val"] == ["1", "2"]


def test_images_in_no_list_are_counted_and_skipped(lists):
    corpus = assign_splits(images(6), lists(train="2\n0", val="1", test="4"))
    assert ids(corpus) == {"train": ["0", "2"], "val": ["1"], "test": ["4"]}
    assert (corpus.skipped_images, corpus.skipped_captions) == (2, 4)


def test_without_a_training_list_the_rest_is_for_training(lists):
    assert ids(assign_splits(images(3), lists(val="1"))) == {"train": ["0", "2"], "val": ["1"], "test": []}


def test_without_a_validation_list_it_is_drawn_from_training(lists):
    found = ids(assign_splits(images(30), lists(train="\n".join(map(str, range(20))), test="25")))
    assert (len(found["val"]), found["test"]) == (2, ["25"])
    assert sorted(map(int, found["train"] + found["val"])) == list(range(20))


def test_a_list_replaces_only_its_own_split_of_the_captions_file(lists):
    marked = images(4, ["train", "train", "val", "test"])
    assert ids(assign_splits(marked, {})) == {"train": ["0", "1"], "val": ["2"], "test": ["3"]}
    assert ids(assign_splits(marked, lists(val="1"))) == {"train": ["0"], "val": ["1"], "test": ["3"]}


@pytest.mark.parametrize(
    ("count", "sizes"), [(2, [1, 1, 0]), (9, [8, 1, 0]), (100, [80, 10, 10]), (50_020, [40_020, 5000, 5000])]
)
def test_seeded_splits_are_tenths_with_a_cap(count, sizes):
    assert [len(members) for members in assign_splits(images(count), {}).splits.values()] == sizes


def test_seeded_splits_ignore_order_and_never_change():
    assert assign_splits(images(20)[::-1], {}) == assign_splits(images(20), {})
    found = ids(assign_splits(images(20), {}))
    assert (found["val"], found["test"]) == (["1", "12"], ["5", "6"])


def test_a_listed_file_name_means_the_file_and_a_number_the_id(lists):
    shifted = [CaptionedImage(str(n), f"{n + 1}.jpg", ("a",), None, None) for n in range(4)]
    found = ids(assign_splits(shifted, lists(val="1.jpg", test="3")))
    assert found == {"train": ["1", "2"], "val": ["0"], "test": ["3"]}


def test_published_splits_are_read_alone_or_as_lists(lists):
    text = json.dumps(
        {"train_images": ["2", 0], "val_images": ["1"], "test_images": ["3"], "heldout_pairs": []}
    )
    paths = lists(train=text, val=text, test=text)
    assert read_published_splits(paths["val"][0]) == {"train": ["2", "0"], "val": ["1"], "test": ["3"]}
    assert ids(assign_splits(images(5), paths)) == {"train": ["0", "2"], "val": ["1"], "test": ["3"]}
    with pytest.raises(InputError, match='has no "train_images"'):
        read_published_splits(lists(val="[1]")["val"][0])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"train": "0\n1", "test": "1.jpg"}, r"train \(.*train.txt\) and test \(.*test.txt\) overlap in 1\."),
        ({"val": "1\ncat.jpg"}, r"val.txt lists images that have no captions: cat.jpg\."),
        ({"val": "\n"}, "val.txt lists no images"),
        ({"val": "[1, null]"}, "val.txt, entry 2: None does not name an image"),
        ({"val": "image,split\n1,test\n2,train"}, "lists no images for val"),
        ({"val": "0\n1\n2"}, "No image is left for training"),
        ({"val": '{"train": [1], "minival": [2]}'}, "lists no images for val"),
        ({"dev": "1"}, "no split called dev"),
    ],
)
def test_bad_lists_are_refused(lists, texts, message):
    with pytest.raises(InputError, match=message):
        assign_splits(images(3), lists(**texts))


def test_flickr8k_is_one_corpus_from_its_token_file_and_from_kaggle(real_data):
    folder = real_data / "flickr8k"
    tokens, kaggle = (read_captions([folder / name]) for name in ("Flickr8k.token.txt", "captions.txt"))
    names = {"train": "train", "val": "dev", "test": "test"}
    official = {split: [folder / f"Flickr_8k.{name}Images.txt"] for split, name in names.items()}
    corpus = assign_splits(tokens, official)
    assert [len(members) for members in corpus.splits.values()] == [6000, 1000, 1000]
    assert (corpus.skipped_images, corpus.skipped_captions) == (92, 460)
    assert corpus.splits == assign_splits(kaggle, official).splits
    assert assign_splits(tokens, {}).splits == assign_splits(kaggle, {}).splits
