import numpy as np
import pytest
from PIL import Image

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.photographs import find_photographs, photograph_size, read_pixels
from trainable.errors import InputError

GREYS = np.kron(np.uint8([[40, 100], [160, 255]]), np.ones((16, 32), np.uint8))


def corners(path):
    return read_pixels(path, 16)[::15, ::15].astype(int)


def image(name, file=None):
    return CaptionedImage(name, file, ("a",), None, None)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGB", "a.JPG"),
        ("L", "a.jpg"),
        ("CMYK", "a.jpeg"),
        ("P", "a.png"),
        ("RGBA", "a.png"),
        ("RGB", "a.webp"),
    ],
)
def test_every_colour_mode_gives_the_same_pixels(tmp_path, mode, name):
    Image.fromarray(GREYS).convert(mode).save(tmp_path / name)
    assert np.allclose(corners(tmp_path / name), np.repeat(GREYS[::31, ::63, None], 3, 2), atol=3)


def test_sixteen_bit_grey_is_scaled_and_transparency_is_white(tmp_path):
    Image.fromarray(GREYS.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert corners(tmp_path / "deep.png")[..., 0].tolist() == [[40, 100], [160, 255]]
    assert (corners(tmp_path / "clear.png") == 255).all()


def test_a_rotated_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREYS)).save(tmp_path / "a.jpg", exif=exif)
    assert photograph_size(tmp_path / "a.jpg") == (64, 32)
    assert np.allclose(corners(tmp_path / "a.jpg")[..., 0], [[40, 100], [160, 255]], atol=3)


@pytest.mark.parametrize("kept", [0, 20, -30])
def test_a_broken_photograph_is_named(tmp_path, kept):
    path = tmp_path / "broken.jpg"
    Image.fromarray(GREYS).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"broken\.jpg cannot be read as a photograph"):
        read_pixels(path, 16)


def test_photographs_are_found_by_id_or_by_file(tmp_path):
    names = ["val/COCO_val2014_000000000042.JPG", "cats/1.jpg", "dogs/1.jpg", "bus.png", "dogs/2.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    wanted = [
        image("42"),
        image("a", "cats/1.jpg"),
        image("b", "dogs/1.jpg"),
        image("1", "/old/home/bus.jpg"),
    ]
    assert find_photographs(tmp_path, wanted) == [tmp_path / name for name in names[:4]]
    with pytest.raises(InputError, match=r"Image 1 could be any of .*cats/1\.jpg, .*dogs/1\.jpg"):
        find_photographs(tmp_path, [image("1")])
    with pytest.raises(InputError, match=r"no photograph for 2 of 2 images: cats/2\.jpg, 9\."):
        find_photographs(tmp_path, [image("2", "cats/2.jpg"), image("9")])


def test_photographs_are_found_in_several_folders(tmp_path):
    names = ["train/1.jpg", "val/1.jpg", "val/deep/2.jpg", "train/3.jpg", "other/4.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    folders = [tmp_path / name for name in ("train", "val/deep", "val")]
    wanted = [image("a", "train/1.jpg"), image("b", "val/1.jpg"), image("2"), image("3")]
    assert find_photographs(folders, wanted) == [tmp_path / name for name in names[:4]]
    with pytest.raises(InputError, match="Image 1 could be any of"):
        find_photographs(folders, [image("1")])
    with pytest.raises(InputError, match=r"train or .* no photograph for 2 of 2 images: val/3\.jpg, 4\."):
        find_photographs(folders, [image("3", "val/3.jpg"), image("4")])
