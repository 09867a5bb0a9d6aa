import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.backbone import Backbone
from trainable.errors import InputError

MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
IMAGES = [CaptionedImage(str(n), f"{n}.png", ("a",), None, None) for n in range(11)]
TRANSFORMER = {
    "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8,
}  # fmt: skip
VISION = {"intermediate_size": 16, **TRANSFORMER}
TEXT = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "vocab_size": 9,
}
MODELS = {
    "resnet": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    ),
    "convnext": lambda: transformers.ConvNextModel(
        transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])
    ),
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)),
    "dinov2": lambda: transformers.Dinov2WithRegistersModel(
        transformers.Dinov2WithRegistersConfig(num_register_tokens=9, **TRANSFORMER)
    ),
    "mobilevit": lambda: transformers.MobileViTModel(
        transformers.MobileViTConfig(hidden_sizes=[8, 8, 8], neck_hidden_sizes=[8] * 7, initializer_range=0.3)
    ),
    "clip": lambda: transformers.CLIPModel(transformers.CLIPConfig(text_config=TEXT, vision_config=VISION)),
    "siglip": lambda: transformers.SiglipModel(
        transformers.SiglipConfig(text_config=TEXT, vision_config=VISION)
    ),
    "swin": lambda: transformers.SwinModel(
        transformers.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4)
    ),
}
STATISTICS = {"image_mean": MEAN, "image_std": DEVIATION}
SQUARE = {"height": 32, "width": 32}
# As the families' published files put it: much is left to the defaults of the processor's class.
PROCESSORS = {
    "resnet": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "resample": 3, **STATISTICS},
    "convnext": {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}},
    "vit": {"size": 32, **STATISTICS},
    "dinov2": {
        "image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 40}, "do_center_crop": True,
        "crop_size": SQUARE, **STATISTICS,
    },
    "mobilevit": {
        "feature_extractor_type": "MobileViTFeatureExtractor", "size": 144, "do_center_crop": True,
        "crop_size": 128, "do_flip_channels": True, "resample": 2,
    },
    "clip": {"image_processor_type": "CLIPImageProcessor", "size": 36, "crop_size": 32},
    "siglip": {"image_processor_type": "SiglipImageProcessor", "size": SQUARE, "rescale_factor": 1 / 128},
    "swin": {"image_processor_type": "ViTImageProcessor", "size": SQUARE, "do_normalize": False},
}  # fmt: skip


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photographs"), np.random.default_rng(0)
    for image in IMAGES:
        Image.fromarray(random.integers(0, 256, (20, 50, 3), np.uint8)).save(folder / image.file)
    return folder


def saved(folder, kind="resnet"):
    torch.manual_seed(0)
    model = MODELS[kind]().eval()
    # A new batch norm is the identity, and through such layers a deep model's input fades to nothing.
    if norms := [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        for layer in norms:
            layer.train().momentum = 1.0
        model(pixel_values=torch.rand(4, 3, 128, 128))
        model.eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSORS[kind]))
    return model


@torch.no_grad()
def cells(model, inputs):
    """The sixteen cells that `model` makes of inputs of [3, side, side]."""
    encoder = getattr(model, "vision_model", model.base_model if hasattr(model, "classifier") else model)
    states = encoder(pixel_values=torch.tensor(inputs.copy()).float()[None]).last_hidden_state[0]
    return (states.flatten(1).T if states.ndim == 3 else states[-16:]).numpy()


def read(backbone):
    return backbone.extract(backbone.files(IMAGES))


def whole(photographs, side, resample):
    return np.asarray(Image.open(photographs / "3.png").resize((side, side), resample))


def assert_features(backbone, photographs, expected):
    (regions,) = backbone.extract([photographs / "3.png"])
    assert np.linalg.norm(regions.features - expected) < 2e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", MODELS)
def test_features_are_the_models_cells_over_the_whole_photograph(photographs, tmp_path, kind):
    model = saved(tmp_path, kind)
    processor = AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    pixels = whole(photographs, 128 if kind == "mobilevit" else 32, processor.resample)
    inputs = processor(pixels, do_resize=False, do_center_crop=False)["pixel_values"][0]
    assert_features(Backbone(photographs, str(tmp_path)), photographs, cells(model, inputs))


@pytest.mark.parametrize("kind", MODELS)
def test_the_files_alone_tell_the_regions_and_width(photographs, tmp_path, kind):
    saved(tmp_path, kind)
    backbone = Backbone(photographs, str(tmp_path))
    assert backbone.expected_shape() == next(read(backbone)).features.shape
    backbone.pooled_to(4).check()
    with pytest.raises(InputError, match="gives a grid of side 4"):
        backbone.pooled_to(5).check()


def test_mobilevit_gets_blue_green_red_from_zero_to_one(photographs, tmp_path):
    model = saved(tmp_path, "mobilevit")
    inputs = whole(photographs, 128, Image.Resampling.BILINEAR).transpose(2, 0, 1)[::-1] / 255
    assert_features(Backbone(photographs, str(tmp_path)), photographs, cells(model, inputs))


def test_dinov3_needs_no_torchvision(photographs, tmp_path):
    model = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(num_register_tokens=4, **VISION)).eval()
    model.save_pretrained(tmp_path)
    stated = {"image_processor_type": "DINOv3ViTImageProcessorFast", "size": SQUARE, "crop_size": None}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(stated | STATISTICS))
    inputs = (whole(photographs, 32, Image.Resampling.BILINEAR) / 255 - MEAN) / DEVIATION
    assert_features(
        Backbone(photographs, str(tmp_path)), photographs, cells(model, inputs.transpose(2, 0, 1))
    )


@pytest.mark.parametrize(
    ("kind", "side", "mean", "deviation"),
    [("mobilevit", 128, 0.5, 0.5), ("vit", 32, MEAN, DEVIATION), ("swin", 32, 0, 1)],
)
def test_a_trial_of_the_first_revision_gets_the_pixels_that_it_learnt_from(
    photographs, tmp_path, kind, side, mean, deviation
):
    model = saved(tmp_path, kind)
    inputs = (whole(photographs, side, Image.Resampling.BICUBIC) / 255 - mean) / deviation
    restored = Backbone.restore({"name": str(tmp_path), "grid_side": None})
    assert_features(restored, photographs, cells(model, inputs.transpose(2, 0, 1)))
    assert restored.identity() != Backbone(photographs, str(tmp_path)).identity()


def test_features_are_fp32s_whatever_the_process_has_switched_on(photographs, tmp_path, request):
    saved(tmp_path, "vit")
    plain = next(read(Backbone(photographs, str(tmp_path))))
    backends = torch.backends
    switches = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.cuda.matmul, backends.cudnn.conv]
    reduced, seen = ["bf16", "bf16", "tf32", "tf32"], set()
    for switch, precision in zip(switches, reduced, strict=True):
        request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
        switch.fp32_precision = precision

    def note(*_):
        seen.update((torch.is_autocast_enabled("cpu"), switch.fp32_precision) for switch in switches)

    with torch.nn.modules.module.register_module_forward_pre_hook(note), torch.autocast("cpu"):
        switched = next(read(Backbone(photographs, str(tmp_path))))
    assert seen == {(False, "ieee")}
    assert np.array_equal(switched.features, plain.features)
    assert [switch.fp32_precision for switch in switches] == reduced


def test_a_cells_box_is_its_part_of_the_photograph(photographs, tmp_path):
    saved(tmp_path)
    regions = next(read(Backbone(photographs, str(tmp_path))))
    assert regions.boxes[[0, 1, 15]].tolist() == [
        [0, 0, 0.25, 0.25],
        [0.25, 0, 0.5, 0.25],
        [0.75, 0.75, 1, 1],
    ]


@pytest.mark.parametrize("kind", ["resnet", "vit", "dinov2"])
def test_features_do_not_depend_on_the_batch(photographs, tmp_path, kind):
    saved(tmp_path, kind)
    backbone = Backbone(photographs, str(tmp_path))
    for image, together in zip(IMAGES, read(backbone), strict=True):
        (alone,) = backbone.extract([photographs / image.file])
        assert together.id == alone.id == image.id
        assert np.array_equal(together.features, alone.features)


def test_a_smaller_grid_averages_cells(photographs, tmp_path):
    saved(tmp_path)
    full, pooled = (next(read(Backbone(photographs, str(tmp_path), n))) for n in (None, 2))
    assert np.allclose(pooled.features[1], full.features[[2, 3, 6, 7]].mean(axis=0))
    assert pooled.boxes[1].tolist() == [0.5, 0, 1, 0.5]
    with pytest.raises(InputError, match="gives a grid of side 4"):
        next(read(Backbone(photographs, str(tmp_path), 5)))


def test_the_files_are_the_photographs(photographs, tmp_path):
    saved(tmp_path)
    assert Backbone(photographs, str(tmp_path)).files(IMAGES[:1]) == [photographs / "0.png"]


def test_missing_photographs_are_named_before_the_model_is_loaded(photographs, tmp_path):
    backbone = Backbone(photographs, str(tmp_path))
    with pytest.raises(InputError, match=r"no photograph for 1 of 12 images: gone\.jpg"):
        backbone.files([*IMAGES, CaptionedImage("gone", "gone.jpg", ("a",), None, None)])
    with pytest.raises(InputError, match=r"gone\.jpg is not a file"):
        next(backbone.extract([photographs / "gone.jpg"]))


def test_a_broken_photograph_is_named(photographs, tmp_path):
    saved(tmp_path)
    folder = shutil.copytree(photographs, tmp_path / "photographs")
    (folder / "9.png").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"9\.png cannot be read"):
        list(read(Backbone(folder, str(tmp_path))))


def test_pickled_weights_are_never_loaded(photographs, tmp_path):
    torch.save(saved(tmp_path).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"cannot be loaded.*model\.safetensors"):
        next(read(Backbone(photographs, str(tmp_path))))


def test_a_checkpoint_that_leaves_layers_random_is_refused(photographs, tmp_path):
    config = saved(tmp_path).config
    config.depths = [1, 2]
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="has no weights for"):
        next(read(Backbone(photographs, str(tmp_path))))


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"size": 64}, "size"),
        ({"size": {"rows": 3}}, "size"),
        ({"image_processor_type": "UnknownImageProcessor"}, "image processor"),
    ],
)
def test_a_processor_that_does_not_fit_is_refused(photographs, tmp_path, stated, cause):
    saved(tmp_path, "vit")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(stated))
    with pytest.raises(InputError, match=f"cannot be loaded.*Cause: .*{cause}"):
        next(read(Backbone(photographs, str(tmp_path))))


def test_a_detectors_queries_are_not_taken_for_cells(photographs, tmp_path):
    resnet = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"]
    )
    config = transformers.DetrConfig(
        backbone_config=resnet, d_model=32, encoder_layers=1, decoder_layers=1, num_queries=16
    )
    transformers.DetrModel(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": SQUARE}))
    with pytest.raises(InputError, match="gives no grid"):
        next(read(Backbone(photographs, str(tmp_path))))
