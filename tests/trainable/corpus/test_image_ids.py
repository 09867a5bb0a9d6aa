import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.corpus.image_ids import image_id


@pytest.mark.parametrize(
    "spelling",
    [
        42,
        "42",
        " 042 ",
        "42.0",
        "COCO_val2014_000000000042.jpg",
        "val2014/000000000042.JPG",
        r"C:\coco\42.png",
    ],
)
def test_spellings_of_a_coco_image_are_one_id(spelling):
    assert image_id(spelling) == "42"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("1000268201_693b08cb0e.jpg", "1000268201_693b08cb0e"),
        ("dog.jpg.npy", "dog"),
        ("IMG_0042.jpeg", "IMG_0042"),
        ("scan.v2", "scan.v2"),
        ("cafe\u0301.png", "café"),
        ("000.jpg", "0"),
    ],
)
def test_other_file_names_give_their_stem(name, expected):
    assert image_id(name) == expected


@given(
    st.lists(st.sampled_from(["0", "42", ".", ".jpg", ".NPY", "/", " ", "é", "COCO_val2014_"])).map("".join)
)
def test_an_id_is_its_own_id(name):
    assert image_id(image_id(name)) == image_id(name)
