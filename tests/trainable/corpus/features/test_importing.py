import base64
from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from safetensors.torch import save_file as save_tensors

from trainable.corpus.captions import CaptionedImage, read_captions
from trainable.corpus.features.feature_store import FeatureStore, write_features
from trainable.corpus.features.importing import open_features
from trainable.errors import InputError
from trainable.progress import SILENT

SIZE = (200, 100)
FEATURES = {"7": np.float32([[1, 2, 3], [4, 5, 6]]), "42": np.float32([[-1, 0, 0.5]])}
RELATIVE = {"7": np.float32([[0, 0, 0.5, 0.5], [0.25, 0.5, 0.5, 0.75]]), "42": np.float32([[0, 0, 1, 1]])}
PIXELS = {name: boxes * np.float32(SIZE * 2) for name, boxes in RELATIVE.items()}
IMAGES = [CaptionedImage(name, None, ("a",), None, None) for name in FEATURES]
SIZED = [replace(image, size=SIZE) for image in IMAGES]


def tsv_row(name, written_as=None, wrapper="{}"):
    encoded = [wrapper.format(base64.b64encode(arrays[name]).decode()) for arrays in (PIXELS, FEATURES)]
    return "\t".join([written_as or name, "200", "100", str(len(FEATURES[name])), *encoded]) + "\r\n"


def text_file(path, text):
    path.write_bytes(text.encode())
    return path


def folder_of(path, arrays, name="{}.npy"):
    path.mkdir(parents=True, exist_ok=True)
    for key, array in arrays.items():
        np.save(path / name.format(key), array)
    return path


def hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, array in datasets.items():
            file[name] = array
    return path


def check(source, images=IMAGES, boxes=RELATIVE, progress=SILENT):
    found = list(source.read(images, progress))
    assert len(found) == 2
    assert {image.id: image.features.tolist() for image in found} == {
        k: v.tolist() for k, v in FEATURES.items()
    }
    assert source.has_boxes() == (boxes is not None)
    for image in found:
        assert image.boxes is None if boxes is None else np.allclose(image.boxes, boxes[image.id])


@pytest.mark.parametrize(
    "text",
    [
        tsv_row("42") + tsv_row("7", "999") + tsv_row("7"),
        "\ufeff" + tsv_row("7") + "\n\n" + tsv_row("42", "COCO_val2014_000000000042.jpg").rstrip(),
        "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n" + tsv_row("7") + tsv_row("42") * 2,
        tsv_row("7", wrapper="b'{}'") + tsv_row("42", wrapper="b'{}'"),
    ],
    ids=["other images", "as edited", "header and repeat", "written by Python 3"],
)
def test_bottom_up_tsv(tmp_path, text):
    check(open_features(text_file(tmp_path / "features.tsv", text)))


def test_a_folder_of_tsv_shards(tmp_path):
    shards = [text_file(tmp_path / f"train.tsv.{n}", tsv_row(name)) for n, name in enumerate(FEATURES)]
    text_file(tmp_path / "README.txt", "Features")
    check(open_features(tmp_path))
    assert open_features(tmp_path).files(IMAGES) == shards


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("", r"features.tsv has no features for 1 of 2 images: 42\."),
        (tsv_row("42")[:-7], r"line 2 \(image 42\) does not hold"),
        (tsv_row("42").replace("\t1\t", "\t2\t"), r"line 2 \(image 42\) does not hold"),
        ("42\t200\t100\t0\t\t\n", r"line 2 \(image 42\): .* 1 to 1,024 regions"),
        (tsv_row("42").replace("200", "50"), r"line 2 \(image 42\): .* outside an image of 50 × 100"),
        (tsv_row("42", "7"), "Image 7 has different features in .*line 1 and in .*line 2"),
        ("42,200,100\n", "line 2 has no tabs"),
    ],
)
def test_a_damaged_tsv_is_refused(tmp_path, second, message):
    with pytest.raises(InputError, match=message):
        check(open_features(text_file(tmp_path / "features.tsv", tsv_row("7") + second)))


def test_hdf5_in_syncaps_layout_has_boxes_only_if_given(tmp_path):
    path = hdf5(tmp_path / "features.hdf5", **FEATURES)
    check(open_features(path), boxes=None)
    check(open_features(path, folder_of(tmp_path / "boxes", RELATIVE)))
    check(open_features(path, hdf5(tmp_path / "boxes.h5", **RELATIVE)))


def test_hdf5_in_the_meshed_memory_layout(tmp_path):
    parts = {"features": FEATURES, "boxes": PIXELS, "cls_prob": FEATURES}
    datasets = {f"{name}_{part}": array for part, arrays in parts.items() for name, array in arrays.items()}
    source = open_features(hdf5(tmp_path / "detections", **datasets))
    check(source, SIZED)
    assert source.files(SIZED) == [tmp_path / "detections"]


def test_a_folder_is_searched_in_depth_and_only_the_wanted_files_count(tmp_path):
    folder_of(tmp_path / "val", FEATURES | {"9": np.ones(1)}, "COCO_val2014_{:0>12}.jpg.npy")
    text_file(tmp_path / "val" / "._7.npy", "left by macOS")
    check(open_features(tmp_path), boxes=None)
    assert [path.name[-10:] for path in open_features(tmp_path).files(IMAGES)] == ["07.jpg.npy", "42.jpg.npy"]


def test_an_npz_may_hold_boxes_and_the_images_size(tmp_path):
    for name in FEATURES:
        np.savez_compressed(tmp_path / name, x=FEATURES[name], bbox=PIXELS[name], image_w=200, image_h=100)
    check(open_features(tmp_path))


def test_features_may_be_named_after_the_photograph(tmp_path):
    named = [replace(image, file=f"dog{image.id}.jpg") for image in IMAGES]
    check(open_features(folder_of(tmp_path, FEATURES, "dog{}.npy")), named, boxes=None)


def test_ids_name_the_features_where_file_names_are_other_images_ids(tmp_path):
    crossed = [replace(IMAGES[0], file="42.jpg"), replace(IMAGES[1], file="7.jpg")]
    source = open_features(folder_of(tmp_path / "f", FEATURES), folder_of(tmp_path / "b", RELATIVE), tmp_path)
    check(source, crossed)


def test_a_grid_gives_a_region_for_each_cell_and_a_vector_gives_one(tmp_path):
    check(open_features(folder_of(tmp_path, {"7": FEATURES["7"][None], "42": FEATURES["42"][0]})), boxes=None)


def test_pixel_boxes_take_their_size_from_the_photograph(tmp_path, notes):
    photographs = [tmp_path / f"{name}.png" for name in FEATURES]
    for path in photographs:
        Image.new("RGB", SIZE).save(path)
    features = folder_of(tmp_path / "features", FEATURES)
    source = open_features(features, folder_of(tmp_path / "pixels", PIXELS), tmp_path)
    check(source, progress=notes)
    assert notes.notes == []
    assert source.files(IMAGES)[4:] == photographs
    assert source.files(SIZED)[4:] == []
    assert (
        open_features(features, folder_of(tmp_path / "relative", RELATIVE), tmp_path).files(IMAGES)[4:] == []
    )


def test_pixel_boxes_without_any_size_are_refused_only_where_geometry_is_needed(tmp_path):
    source = open_features(
        folder_of(tmp_path / "f", FEATURES), folder_of(tmp_path / "b", RELATIVE | {"42": PIXELS["42"]})
    )
    check(source)
    source.check_geometry(SIZED)
    with pytest.raises(InputError, match=r"images of unknown size: 42\. .*data\.images"):
        source.check_geometry(IMAGES)


def test_a_tsv_row_without_a_size_is_refused_where_geometry_is_needed(tmp_path):
    source = open_features(
        text_file(tmp_path / "f.tsv", tsv_row("7") + tsv_row("42").replace("\t200", "\t0"))
    )
    source.check_geometry(IMAGES[:1])
    with pytest.raises(InputError, match=r"unknown size: 42\. .*image_w"):
        source.check_geometry(IMAGES)


def with_sizes(path, size, boxes=PIXELS):
    parts = {"features": FEATURES, "boxes": boxes, "grids": FEATURES, "size": dict.fromkeys(FEATURES, size)}
    return hdf5(path, **{f"{name}_{part}": arrays[name] for part, arrays in parts.items() for name in arrays})


@pytest.mark.parametrize("size", [SIZE, SIZE[::-1], [SIZE[::-1]]])
def test_the_boxes_show_the_order_of_a_stored_size(tmp_path, size):
    source = open_features(with_sizes(tmp_path / "f.h5", size), corpus=IMAGES)
    assert source.sizes(IMAGES[:1]) == [SIZE]  # only the other image's box tells
    source.check_geometry(IMAGES)
    check(source)


def test_a_stored_size_whose_order_nothing_shows_is_stated(tmp_path):
    path = with_sizes(tmp_path / "f.h5", SIZE[::-1], {name: boxes / 2 for name, boxes in PIXELS.items()})
    halves = {name: boxes / 2 for name, boxes in RELATIVE.items()}
    with pytest.raises(InputError, match=r"Set data\.size_order"):
        open_features(path).check_geometry(IMAGES)
    check(open_features(path, size_order="height_width"), boxes=halves)
    check(open_features(path), SIZED, halves)


def test_a_stored_size_that_changes_no_box_changes_no_key(tmp_path):
    assert open_features(with_sizes(tmp_path / "a.h5", SIZE, RELATIVE)).sizes(IMAGES) == [None, None]
    assert repr(open_features(with_sizes(tmp_path / "b.h5", SIZE)).sizes(SIZED)) == repr([SIZE, SIZE])


def test_grids_are_the_features_of_a_file_that_has_no_others(tmp_path):
    grids = {f"{name}_grids": array for name, array in FEATURES.items()}
    check(open_features(hdf5(tmp_path / "f.h5", **grids, **{"7_boxes": PIXELS["7"]})), boxes=None)


def container(path, arrays):
    if path.suffix == ".h5":
        return hdf5(path, **arrays)
    np.savez_compressed(path, **arrays) if path.suffix == ".npz" else save_file(arrays, path)
    return path


def padded(arrays):
    return np.stack([np.pad(arrays[name], [(0, 2 - len(arrays[name])), (0, 0)]) for name in ("42", "7")])


@pytest.mark.parametrize("suffix", [".h5", ".npz", ".safetensors"])
def test_every_container_holds_arrays_by_name_or_stacked(tmp_path, suffix):
    check(open_features(container(tmp_path / f"named{suffix}", FEATURES)), boxes=None)
    stacks = {"image_features": padded(FEATURES), "boxes": padded(PIXELS), "num_boxes": np.int64([1, 2])}
    stacks |= {"image_w": np.int64([200, 200]), "image_h": np.int64([100, 100])}
    own = container(tmp_path / f"own{suffix}", stacks | {"image_ids": np.int64([42, 7])})
    check(open_features(own))
    bare, ids = container(tmp_path / f"bare{suffix}", stacks), text_file(tmp_path / "ids.txt", "42\n7\n")
    check(open_features(bare, ids=ids))
    with pytest.raises(InputError, match=r"It holds .*image_features.*data\.feature_ids"):
        open_features(bare).files(IMAGES)
    with pytest.raises(InputError, match=r"differs from .*ids\.txt"):
        open_features(own, ids=text_file(ids, "7\n42\n"))


STACK = np.arange(18, dtype=np.float32).reshape(3, 2, 3)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", "\ufeff42.jpg\r\n\r\n9.jpg\r\nCOCO_val2014_000000000007.jpg"),
        ("ids.csv", "row,image_id\n0,42\n1,9\n2,7\n"),
        ("ids.csv", ",image_id,Row\n0,7,2\n1,42,0\n2,9,1\n"),
        ("ids.csv", "index,file_name\n3,7.jpg\n1,42.jpg\n2,9.jpg\n"),
        ("ids.csv", ",image_id\n0,42\n5,9\n8,7\n"),
        ("ids.json", '{"7": 2, "9": 1, "42": 0}'),
        ("ids.json", '{"2": "7.jpg", "0": 42, "1": 9}'),
        ("ids.json", '{"7": {"row": 2}, "9": {"row": 1}, "42": {"row": 0}}'),
        ("ids.json", '{"image_id": {"0": 7, "1": 9, "2": 42}, "row": {"0": 2, "1": 1, "2": 0}}'),
        ("ids.parquet", {"image_id": [7, 9, 42], "row": [2, 1, 0]}),
        ("ids.json", '[42, "9", 7]'),
        ("ids.npy", np.array([42, 9, 7])),
        ("ids.npy", np.array([b"42", b"9", b"7"])),
    ],
)
def test_a_list_names_the_rows_of_stacked_features_and_boxes(tmp_path, name, content):
    if isinstance(content, dict):
        pq.write_table(pa.table(content), tmp_path / name)
    else:
        text_file(tmp_path / name, content) if isinstance(content, str) else np.save(tmp_path / name, content)
    boxes = np.float32([[[0, 0, side, side]] * 2 for side in (0.25, 0.5, 1)])
    folder_of(tmp_path, {"f": STACK, "b": boxes})
    found = list(
        open_features(tmp_path / "f.npy", tmp_path / "b.npy", ids=tmp_path / name).read(IMAGES, SILENT)
    )
    assert [own.id for own in found] == ["42", "7"]
    assert np.array_equal([own.features for own in found], STACK[[0, 2]])
    assert np.array_equal([own.boxes for own in found], boxes[[0, 2]])


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (None, r"one array of shape \[3, 2, 3\], and no ids.*data\.feature_ids"),
        ("7\n42\n", r"shape \[3, 2, 3\], but .*ids\.txt has 2 ids"),
        ("7\n42\n7\n", "Image 7 could be any of row 0, row 2"),
        ('{"0": 1, "1": 2, "2": 0}', "can be read two ways"),
        ("image_id,row,index\n7,0,1\n42,1,0\n9,2,2", "can be read two ways"),
        ('{"7": 0, "42": 0, "9": 2}', "each row from 0 to 2 once"),
        ('{"a": {"at": 1}, "b": {"at": 0}, "c": {"at": 2}}', "each row from 0 to 2 once"),
        (",image_id\n2,7\n0,42\n1,9", "index is not in order"),
        ('{"val": [7], "train": [42, 9]}', "not one list"),
    ],
)
def test_stacked_features_whose_ids_do_not_fit_are_refused(tmp_path, ids, message):
    np.save(tmp_path / "f.npy", STACK)
    with pytest.raises(InputError, match=message):
        open_features(tmp_path / "f.npy", ids=ids and text_file(tmp_path / "ids.txt", ids)).files(IMAGES)


def test_each_chunk_of_a_compressed_stack_is_inflated_once(tmp_path, monkeypatch):
    ids, reads, read = np.random.default_rng(0).permutation(10), [], h5py.Dataset.__getitem__
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["ids"] = ids
        file.create_dataset("features", data=np.float32(ids)[:, None], chunks=(4, 1), compression="gzip")
    source = open_features(tmp_path / "f.h5", channels="last")
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda own, at: reads.append(at) or read(own, at))
    found = source.read([replace(IMAGES[0], id=str(number)) for number in range(10)], SILENT)
    assert {own.id: own.features.item() for own in found} == {str(number): number for number in range(10)}
    assert len(reads) == 3


@pytest.mark.parametrize("counts", [["two", "two"], [np.nan, np.nan]])
def test_counts_of_regions_that_are_not_numbers_are_refused(tmp_path, counts):
    path = hdf5(tmp_path / "f.h5", features=STACK[:2], ids=[7, 42], num_boxes=counts)
    with pytest.raises(InputError, match="num_boxes is not a number"):
        list(open_features(path).read(IMAGES, SILENT))


def test_a_repeated_row_counts_once(tmp_path):
    path = hdf5(tmp_path / "f.h5", features=STACK[[0, 1, 0]], ids=["7", "42", "7"])
    assert np.array_equal([own.features for own in open_features(path).read(IMAGES, SILENT)], STACK[:2])


def test_ids_for_features_that_are_not_stacked_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"data\.feature_ids is set, but"):
        open_features(folder_of(tmp_path, FEATURES), ids=text_file(tmp_path / "ids.txt", "42\n7\n"))


def test_a_folder_of_bfloat16_safetensors_with_a_batch_axis(tmp_path):
    for name in FEATURES:
        tensors = {"features": torch.tensor(FEATURES[name]).bfloat16(), "boxes": torch.tensor(RELATIVE[name])}
        save_tensors({key: own[None] for key, own in tensors.items()}, tmp_path / f"{name}.jpg.safetensors")
    check(open_features(tmp_path))


def test_pickles_are_named_and_never_opened(tmp_path):
    path = text_file(tmp_path / "7.pth", "")
    for given in (path, tmp_path):
        with pytest.raises(InputError, match=r"pickled features \(7\.pth\), which are never loaded"):
            open_features(given)
    np.save(tmp_path / "all.npy", np.array(FEATURES))
    with pytest.raises(InputError, match="pickled objects, which are never loaded"):
        open_features(tmp_path / "all.npy")


@pytest.mark.parametrize("name", ["f.npy", "f.npz", "f.safetensors", "f.h5"])
def test_a_stacked_file_that_was_cut_short_is_named(tmp_path, name):
    path = tmp_path / name
    np.save(path, STACK) if name == "f.npy" else container(path, {"features": STACK})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        open_features(path, ids=text_file(tmp_path / "ids.txt", "7\n42\n9\n"))


def test_missing_and_doubled_files_are_named_before_any_is_read(tmp_path):
    folder_of(tmp_path, {"7": FEATURES["7"]})
    with pytest.raises(InputError, match=r"no features for 1 of 2 images: 42\."):
        open_features(tmp_path).files(IMAGES)
    folder_of(tmp_path / "old", FEATURES)
    with pytest.raises(InputError, match=r"Image 7 could be any of .*7\.npy, .*old/7\.npy"):
        open_features(tmp_path).files(IMAGES)


@pytest.mark.parametrize(
    ("part", "array", "message"),
    [
        ("features", np.array([{"feat": 1}]), "pickled objects, which are never loaded"),
        ("features", np.zeros((3, 8, 8), np.uint8), "holds uint8, not features"),
        ("boxes", np.ones((1, 5)), r"shape \[1, 5\]"),
        ("boxes", np.array([["a"] * 4]), "not numbers"),
        ("boxes", np.float32([[0, 0, np.nan, 1]]), "NaN"),
        ("boxes", np.float32([[50, 50, 10, 10]]), "not x, y, width, height"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, part, array, message):
    folders = folder_of(tmp_path / "features", FEATURES), folder_of(tmp_path / "boxes", RELATIVE)
    folder_of(tmp_path / part, {"42": array})
    with pytest.raises(InputError, match=rf"{part}/42\.npy.*{message}"):
        check(open_features(*folders))


@pytest.mark.parametrize("name", ["7.npy", "7.npz", "7.safetensors", "features.h5"])
def test_a_damaged_file_is_named(tmp_path, name):
    path = text_file(tmp_path / name, "half a download")
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        list(open_features(path if name.endswith("h5") else tmp_path).read(IMAGES[:1], SILENT))


def test_no_flipped_bit_of_a_compressed_file_changes_the_features_unnoticed(tmp_path):
    np.savez_compressed(path := tmp_path / "7.npz", feat=FEATURES["7"])
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            (regions,) = open_features(tmp_path).read(IMAGES[:1], SILENT)
        except InputError:
            refused += 1
        else:
            assert np.array_equal(regions.features, FEATURES["7"])
    assert refused > len(whole) / 2


def test_an_enormous_dataset_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "features.h5", "w") as file:
        file.create_dataset("7", (10**8, 2048), np.float32, chunks=(1, 2048))
    with pytest.raises(InputError, match="1 to 1,024 regions"):
        list(open_features(tmp_path / "features.h5").read(IMAGES[:1], SILENT))


def test_a_path_without_features_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no features"):
        open_features(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_features(tmp_path / "features.tsv")


def test_real_bottom_up_features_reach_the_store(real_data, tmp_path):
    folder = real_data / "coco-five"
    images = read_captions([folder / "dataset_coco_testing.json"])
    source = open_features(folder / "cocobu_att", folder / "cocobu_box_relative", folder)
    write_features(tmp_path / "store", source, images, SILENT)
    store = FeatureStore(tmp_path / "store")
    assert np.diff(store.offsets).tolist() == [47, 18, 37, 21, 31]
    with np.load(folder / "cocobu_att" / "57870.npz") as last:
        assert np.array_equal(store.features[-31:], last["feat"].astype(np.float16))
    assert np.allclose(store.boxes[-31:], np.load(folder / "cocobu_box_relative" / "57870.npy"))
