import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from trainable.corpus.backbone import Backbone
from trainable.corpus.captions import CaptionedImage
from trainable.errors import InputError
from trainable.progress import SILENT

MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
IMAGES = [CaptionedImage(str(n), f"{n}.png", ("a",), None, None) for n in range(11)]
TRANSFORMER = {
    "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8,
}  # fmt: skip
MODELS = {
    "resnet": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    ),
    "vit": lambda: transformers.ViTForImageClassification(
        transformers.ViTConfig(intermediate_size=16, **TRANSFORMER)
    ),
    "dinov2": lambda: transformers.Dinov2WithRegistersModel(
        transformers.Dinov2WithRegistersConfig(num_register_tokens=9, **TRANSFORMER)
    ),
}


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photographs"), np.random.default_rng(0)
    for image in IMAGES:
        Image.fromarray(random.integers(0, 256, (20, 50, 3), np.uint8)).save(folder / image.file)
    return folder


def saved(folder, kind="resnet"):
    torch.manual_seed(0)
    model = MODELS[kind]().eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # a new one is the identity
            layer.running_mean.uniform_(-0.5, 0.5)
            layer.running_var.uniform_(0.5, 2)
    model.save_pretrained(folder)
    preprocessing = {"size": {"shortest_edge": 32}, "image_mean": MEAN, "image_std": DEVIATION}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return model


@pytest.mark.parametrize("kind", MODELS)
def test_features_are_the_models_cells_over_the_whole_photograph(photographs, tmp_path, kind):
    model = saved(tmp_path, kind)
    pixels = np.asarray(Image.open(photographs / "3.png").resize((32, 32), Image.Resampling.BICUBIC))
    inputs = torch.tensor((pixels / 255 - MEAN) / DEVIATION).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        states = model.base_model(pixel_values=inputs).last_hidden_state[0]
    expected = (states.flatten(1).T if kind == "resnet" else states[-16:]).numpy()
    (regions,) = Backbone(photographs, str(tmp_path)).read(IMAGES[3:4], SILENT)
    assert np.abs(regions.features - expected).max() < 0.03 * np.abs(expected).max()  # bf16's rounding
    assert regions.boxes[[0, 1, 15]].tolist() == [
        [0, 0, 0.25, 0.25],
        [0.25, 0, 0.5, 0.25],
        [0.75, 0.75, 1, 1],
    ]


@pytest.mark.parametrize("kind", MODELS)
def test_features_do_not_depend_on_the_batch(photographs, tmp_path, kind):
    saved(tmp_path, kind)
    backbone = Backbone(photographs, str(tmp_path))
    for image, together in zip(IMAGES, backbone.read(IMAGES, SILENT), strict=True):
        (alone,) = backbone.extract([photographs / image.file])
        assert together.id == alone.id == image.id
        assert np.array_equal(together.features, alone.features)


def test_a_smaller_grid_averages_cells(photographs, tmp_path):
    saved(tmp_path)
    full, pooled = (next(Backbone(photographs, str(tmp_path), n).read(IMAGES, SILENT)) for n in (None, 2))
    assert np.allclose(pooled.features[1], full.features[[2, 3, 6, 7]].mean(axis=0))
    assert pooled.boxes[1].tolist() == [0.5, 0, 1, 0.5]
    with pytest.raises(InputError, match="gives a grid of side 4"):
        next(Backbone(photographs, str(tmp_path), 5).read(IMAGES, SILENT))


def test_a_model_folders_files_count_with_the_photographs(photographs, tmp_path):
    saved(tmp_path)
    names = [path.name for path in Backbone(photographs, str(tmp_path)).files(IMAGES[:1])]
    assert names == ["0.png", "config.json", "model.safetensors", "preprocessor_config.json"]


def test_missing_photographs_are_named_before_the_model_is_loaded(photographs, tmp_path):
    backbone = Backbone(photographs, str(tmp_path))
    with pytest.raises(InputError, match=r"no photograph for 1 of 12 images: gone\.jpg"):
        next(backbone.read([*IMAGES, CaptionedImage("gone", "gone.jpg", ("a",), None, None)], SILENT))
    with pytest.raises(InputError, match=r"gone\.jpg is not a file"):
        backbone.extract([photographs / "gone.jpg"])


def test_a_broken_photograph_is_named(photographs, tmp_path):
    saved(tmp_path)
    folder = shutil.copytree(photographs, tmp_path / "photographs")
    (folder / "9.png").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"9\.png cannot be read"):
        list(Backbone(folder, str(tmp_path)).read(IMAGES, SILENT))


def test_pickled_weights_are_never_loaded(photographs, tmp_path):
    torch.save(saved(tmp_path).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"cannot be loaded.*model\.safetensors"):
        next(Backbone(photographs, str(tmp_path)).read(IMAGES, SILENT))


def test_a_checkpoint_that_leaves_layers_random_is_refused(photographs, tmp_path):
    config = saved(tmp_path).config
    config.depths = [1, 2]
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="has no weights for"):
        next(Backbone(photographs, str(tmp_path)).read(IMAGES, SILENT))
