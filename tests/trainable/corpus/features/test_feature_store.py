import h5py
import numpy as np
import pytest

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.feature_store import FeatureStore, write_features
from trainable.corpus.features.regions import MAX_REGIONS, ImageRegions
from trainable.errors import InputError
from trainable.progress import SILENT


class ListedSource:
    def __init__(self, regions):
        self.regions = regions

    def read(self, images, progress):
        return iter(self.regions)


def write(path, regions, ids):
    images = [CaptionedImage(name, None, ("a",), None, None) for name in ids]
    write_features(path, ListedSource(regions), images, SILENT)


@pytest.mark.parametrize(("count", "width", "has_boxes"), [(1, 1, False), (3, 5, True), (5000, 64, True)])
def test_the_store_gives_back_each_images_regions(tmp_path, count, width, has_boxes):
    random = np.random.default_rng(0)
    regions = [
        ImageRegions(
            f"é{n}",
            random.standard_normal((1 + n % 4, width), np.float32),
            random.random((1 + n % 4, 4), np.float32) if has_boxes else None,
        )
        for n in range(count)
    ]
    ids = [image.id for image in regions]
    write(tmp_path / "store", regions[::-1], ids)
    store = FeatureStore(tmp_path / "store")
    assert isinstance(store.features, np.memmap)
    assert (store.features.dtype, store.offsets.dtype, store.rows(ids).dtype) == (
        np.float16,
        np.int64,
        np.int64,
    )
    assert (store.ids, store.boxes is not None) == (ids[::-1], has_boxes)
    for image, row in zip(regions, store.rows(ids), strict=True):
        span = slice(*store.offsets[row : row + 2])
        assert np.array_equal(store.features[span], image.features.astype(np.float16))
        assert not has_boxes or np.array_equal(store.boxes[span], image.boxes)
    with h5py.File(tmp_path / "store") as file:
        assert file["features"].chunks is None
        assert np.array_equal(file["features"], store.features)


def stored_bytes(path, features):
    write(path, [ImageRegions("a", features, None)], "a")
    return FeatureStore(path).features.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_equals_numpys_at_and_around_every_value_and_every_tie(tmp_path, dtype):
    values = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(dtype)
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e-30, 1e-40, 65519.99]], dtype=dtype)
    near = np.stack([points, np.nextafter(points, dtype(0)), np.nextafter(points, dtype(1e9))])
    features = np.concatenate([near, -near]).reshape(60, -1)
    assert stored_bytes(tmp_path / "store", features) == features.astype(np.float16).tobytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8"])
@pytest.mark.parametrize("view", [np.asarray, np.transpose, np.flip])
@pytest.mark.parametrize("side", [2, 300])
def test_any_float_type_and_memory_order_is_stored_as_rows_of_float16(tmp_path, dtype, view, side):
    values = np.arange(-side * side, side * side, 2).reshape(side, side) / 8
    features = view(np.array(values, dtype))
    features.flags.writeable = False  # as those of a TSV file are
    assert stored_bytes(tmp_path / "store", features) == view(np.float16(values)).tobytes()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, r"no features for 1 of 2 images: b\."),
        (ImageRegions("a", np.ones((1, 2)), None), "Image a has features twice"),
        (ImageRegions("b", np.float32([[1, np.nan]]), None, "b.npy"), r"b.npy \(image b\): .* NaN"),
        (ImageRegions("b", np.float16([[1, -np.inf]]), None), "Image b: .* infinity"),
        (ImageRegions("b", np.float32([[1, -65520]]), None), "Image b: .* 65520 is past half precision"),
        (ImageRegions("b", np.ones((0, 2)), None), r"Image b: .* shape \[0, 2\]"),
        (ImageRegions("b", np.ones((MAX_REGIONS + 1, 2)), None), "Image b: .* 1 to 1,024 regions"),
        (ImageRegions("b", np.ones((1, 3)), None), "Image b: .* 3 wide, but those of image a are 2"),
        (ImageRegions("b", np.ones((1, 2)), np.ones((2, 4))), "Image b has 1 regions and 2 boxes"),
    ],
)
def test_unusable_features_are_refused_and_leave_no_file(tmp_path, second, message):
    regions = [ImageRegions("a", np.ones((1, 2)), None), *([second] if second else [])]
    with pytest.raises(InputError, match=message):
        write(tmp_path / "store", regions, "ab")
    assert not (tmp_path / "store").exists()
