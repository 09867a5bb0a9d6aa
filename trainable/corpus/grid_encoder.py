"""A pretrained convolutional network or vision transformer, as a map from pixels to a grid of features."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional
from transformers import AutoModel
from transformers.image_processing_base import ImageProcessingMixin

from trainable.device import choose_device, choose_dtype
from trainable.errors import InputError
from trainable.quiet_transformers import quiet_transformers

_CPU_BATCH, _GPU_BATCH = 8, 64
_DEFAULT_SIDE = 224
_MODEL_FILES = ["*config.json", "model*.safetensors", "model.safetensors.index.json"]


class GridEncoder:
    def __init__(self, name: str, grid_side: int | None) -> None:
        self._name, self._grid_side = name, grid_side
        self._device = choose_device()
        self._dtype = choose_dtype(self._device, "auto")
        model, preprocessing = _load(name)
        _fold_batch_norms(model.eval())
        self._model = model.to(self._device, memory_format=torch.channels_last)
        self.side = _input_side(preprocessing)
        self.batch_size = _GPU_BATCH if self._device.type == "cuda" else _CPU_BATCH
        is_normalised = preprocessing.get("do_normalize", True)
        mean, deviation = (
            torch.tensor(preprocessing.get(key, 0.5) if is_normalised else neutral, device=self._device)
            for key, neutral in (("image_mean", 0.0), ("image_std", 1.0))
        )
        self._mean, self._deviation = 255 * mean, 255 * deviation

    @torch.inference_mode()
    def encode(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """[images, side, side, 3] to [images, cells, width], the cells row by row."""
        # Kernels, and so their rounding, are chosen by shape: a short batch is padded to give the same bits.
        batch = torch.zeros(self.batch_size, *pixels.shape[1:], device=self._device)
        batch[: len(pixels)] = torch.from_numpy(pixels).to(self._device)
        batch = ((batch - self._mean) / self._deviation).permute(0, 3, 1, 2)  # channels last in memory
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            states = self._model(pixel_values=batch).last_hidden_state
        grid = self._as_grid(states[: len(pixels)].float())  # [images, width, rows, columns]
        if self._grid_side:
            if self._grid_side > grid.shape[-1]:
                raise InputError(
                    f"data.grid_side is {self._grid_side}, but {self._name} gives a grid of side "
                    f"{grid.shape[-1]}. Give at most that."
                )
            grid = functional.adaptive_avg_pool2d(grid, self._grid_side)
        return grid.flatten(2).transpose(1, 2).contiguous().cpu().numpy()

    def _as_grid(self, states: torch.Tensor) -> torch.Tensor:
        if states.ndim == 4:
            return states
        # Class and register tokens come before the patches. Hierarchical transformers merge patches.
        side = min(math.isqrt(states.shape[1]), self.side // getattr(self._model.config, "patch_size", 1))
        return states[:, -side * side :].transpose(1, 2).reshape(len(states), -1, side, side)


def _load(name: str) -> tuple[Any, dict[str, Any]]:
    try:
        with quiet_transformers():
            # Given a hub model without safetensors, transformers would ask a public service to convert it.
            folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=_MODEL_FILES)
            preprocessing, _ = ImageProcessingMixin.get_image_processor_dict(folder)
            model, report = AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
    except Exception as error:  # the hub, safetensors and each architecture raise their own kinds
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The backbone {name} cannot be loaded. Give the hub name or the folder of a transformers vision "
            f"model with model.safetensors and preprocessor_config.json. Cause: {cause}"
        ) from error
    # A missing pooler does no harm, as only the states before it are used.
    if untrained := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(
            f"The backbone {name} has no weights for {untrained[0]}. Give a complete checkpoint."
        )
    model = getattr(model, "vision_model", model)  # CLIP and SigLIP
    # A masked autoencoder drops and shuffles its patches.
    if model.main_input_name != "pixel_values" or getattr(model.config, "mask_ratio", 0):
        raise InputError(f"The backbone {name} gives no grid of image features. Use a ResNet, ViT or DINOv2.")
    return model, preprocessing


def _fold_batch_norms(model: nn.Module) -> None:
    """Saves a pass over each feature map, and one of bf16's roundings."""
    for layer in list(model.modules()):
        convolution, normalisation = (
            getattr(layer, "convolution", None),
            getattr(layer, "normalization", None),
        )
        if isinstance(convolution, nn.Conv2d) and type(normalisation) is nn.BatchNorm2d:
            layer.convolution = nn.utils.fuse_conv_bn_eval(convolution, normalisation)
            layer.normalization = nn.Identity()


def _input_side(preprocessing: dict[str, Any]) -> int:
    """The side of the square that the model was trained on."""
    crop = preprocessing.get("crop_size") if preprocessing.get("do_center_crop") else None
    size = crop or preprocessing.get("size") or _DEFAULT_SIDE
    return (
        int(size.get("height") or size.get("shortest_edge") or _DEFAULT_SIDE)
        if isinstance(size, dict)
        else int(size)
    )
