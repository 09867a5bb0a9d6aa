"""Small files in the shapes of public ones."""

import numpy as np
import pytest

from search_spaces.file.loading import load_sweep
from trainable.errors import InputError
from trainable.preparation.sources import Sources
from trainable.progress import SILENT


@pytest.fixture
def read(real_data):
    def regions(case, **data):
        file = real_data / "ordinary-files" / f"{case}.yaml"
        sources = Sources(load_sweep(file, {f"data.{key}": value for key, value in data.items()}).data)
        sources.verify_features()
        return sources, {own.id: own for own in sources.feature_source(None).read(sources.all_images, SILENT)}

    return regions


@pytest.mark.parametrize(
    ("case", "data", "shape"),
    [
        ("channels-first/flat512", {"channels": "first"}, (49, 512)),
        ("channels-first/pooled768", {}, (1, 768)),
        ("channels-first-message/resnet", {}, (49, 2048)),
        ("channels-first-message/pooled2048", {}, (1, 2048)),
        ("batch-axis/keras", {}, (49, 2048)),
        ("batch-axis/torch", {}, (49, 2048)),
        ("stacked-h5/sweep", {}, (5, 16)),
        ("stacked-h5/grids", {}, (4, 16)),
        ("stacked-npy/sweep", {"feature_ids": "ids.txt"}, (5, 16)),
        ("torch-files/safetensors", {}, (5, 16)),
    ],
)
def test_features_have_their_true_shape(read, real_data, monkeypatch, case, data, shape):
    monkeypatch.chdir((real_data / "ordinary-files" / case).parent)
    sources, regions = read(case, **data)
    assert {own.features.shape for own in regions.values()} == {shape}
    assert (sources.shape.regions, sources.shape.feature_width) == shape


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("channels-first/flat512", r"49 regions of width 512, set data\.channels: first"),
        ("stacked-npy/sweep", r"\[12, 5, 16\].*data\.feature_ids"),
        ("torch-files/sweep", r"badger\.pth.*never loaded"),
    ],
)
def test_what_cannot_be_read_as_it_is_gets_its_remedy(read, case, message):
    with pytest.raises(InputError, match=message):
        read(case)


def test_boxes_are_divided_by_the_stored_size(read):
    sources, regions = read("dlct-size/sweep")
    assert sources.has_boxes()
    assert np.array_equal(regions["goat"].boxes[0], [0, 0, 0.25, 0.1875])
