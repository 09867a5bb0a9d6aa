import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from trainable.corpus.features.backbone import Backbone
from trainable.errors import InputError

PIXELS = {
    "input_size": [3, 64, 64],
    "interpolation": "bilinear",
    "mean": [0.4, 0.5, 0.6],
    "std": [0.2, 0.3, 0.4],
}
SMALL = {"img_size": 64, "embed_dim": 16}
# The architecture's arguments, and the side of its grid.
MODELS = {
    "resnet10t": ({"channels": [8, 8, 8, 16]}, 2),
    "convnext_atto": ({"depths": [1, 1, 1, 1], "dims": [8, 8, 8, 16]}, 2),
    "vit_tiny_patch16_224": ({"depth": 1, "num_heads": 2, "reg_tokens": 9, **SMALL}, 4),
    "swin_tiny_patch4_window7_224": ({"depths": [1, 1], "num_heads": [1, 2], "window_size": 4, **SMALL}, 8),
}


def save(folder, weights, **config):
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return Backbone(folder, str(folder))


@pytest.mark.parametrize("architecture", MODELS)
def test_features_are_timms_own_over_the_whole_photograph(tmp_path, architecture):
    timm = pytest.importorskip("timm")
    arguments, side = MODELS[architecture]
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=3, **arguments).eval()
    backbone = save(
        tmp_path,
        model.state_dict(),
        architecture=architecture,
        num_classes=3,
        num_features=model.num_features,
        model_args=arguments,
        pretrained_cfg=PIXELS | {"pool_size": None if "vit" in architecture else [side, side]},
    )
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 90, 3), np.uint8))
    picture.save(tmp_path / "a.png")
    transform = timm.data.create_transform(**PIXELS, crop_pct=1.0, crop_mode="squash")
    with torch.no_grad():
        states = model.forward_features(transform(picture)[None])[0]
    if "vit" in architecture:
        expected = states[model.num_prefix_tokens :]
    else:
        expected = states.flatten(0, 1) if "swin" in architecture else states.flatten(1).T
    (regions,) = backbone.extract([tmp_path / "a.png"])
    assert regions.features.shape == backbone.expected_shape() == (side**2, model.num_features)
    assert np.linalg.norm(regions.features - expected.numpy()) < 2e-4 * np.linalg.norm(expected.numpy())


def test_without_timm_a_model_has_its_key_and_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr("trainable.corpus.features.backbone_outline.find_spec", lambda _: None)
    weights = {"conv1.weight": torch.zeros(1)}
    first = save(tmp_path, weights, architecture="resnet18", pretrained_cfg=PIXELS).identity()
    backbone = save(tmp_path, weights, architecture="resnet18", pretrained_cfg=PIXELS | {"mean": [0, 0, 0]})
    assert backbone.identity() != first
    for use in (backbone.check, lambda: next(backbone.extract([tmp_path / "config.json"]))):
        with pytest.raises(InputError, match=r"timm is not installed.*pip install '\.\[timm\]'"):
            use()
