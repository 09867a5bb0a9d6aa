import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.corpus.features.channels import as_regions, find_channels
from trainable.errors import InputError


@given(
    rows=st.integers(1, 24),
    columns=st.integers(1, 24),
    width=st.sampled_from([64, 128, 256, 384, 512, 576, 768, 1024, 2048]),
    channels=st.sampled_from(["first", "last"]),
    is_flat=st.booleans(),
    has_batch=st.booleans(),
)
def test_a_stated_layout_gives_the_cells_row_by_row(rows, columns, width, channels, is_flat, has_batch):
    cells = np.arange(rows * columns * width, dtype=np.float32).reshape(-1, width)
    array = cells if is_flat else cells.reshape(rows, columns, width)
    array = np.moveaxis(array, -1, 0) if channels == "first" else array
    features, is_grid = as_regions("", array[None] if has_batch else array, channels)
    assert np.array_equal(features, cells)
    assert is_grid == (not is_flat and min(rows, columns) > 1)


@pytest.mark.parametrize(
    ("channels", "shapes"),
    [
        ("first", [(2048, 7, 7), (1, 2048, 7, 7), (768, 1, 1), (1, 768, 1, 1), (512, 7, 10), (64, 16, 16)]),
        ("last", [(7, 7, 2048), (1, 7, 7, 2048), (7, 10, 512), (1, 1, 768), (49, 1, 512), (16, 16, 8)]),
        (
            "last",
            [(768,), (1, 768), (36, 2048), (100, 64), (1, 197, 768), (257, 1024), (576, 384), (256, 1024)],
        ),
    ],
)
def test_a_usual_shape_shows_its_layout(channels, shapes):
    assert [shape for shape in shapes if find_channels("", [shape], None) != channels] == []


@pytest.mark.parametrize(
    "shape",
    [
        (512, 49),
        (1, 512, 196),
        (2048, 36),
        (768, 1),
        (768, 197),
        (512, 784),
        (1024, 256),
        (512, 1, 49),
        (128, 7, 5),
    ],
)
def test_a_shape_with_two_readings_is_refused(shape):
    with pytest.raises(InputError, match=r"two ways.*data\.channels: first.*data\.channels: last"):
        find_channels("", [shape] * 2, None)


def test_boxes_or_varying_counts_settle_a_doubt():
    assert [find_channels("", [(512, 49)], boxes) for boxes in (49, 512)] == ["first", "last"]
    assert find_channels("", [(128, 1024), (90, 1024)], None) == "last"


def test_too_many_regions_are_refused_with_the_files_own_shape():
    with pytest.raises(InputError, match=r"shape \[2048, 7, 7\].*14,336 regions"):
        as_regions("", np.zeros((2048, 7, 7), np.float32), "last")
