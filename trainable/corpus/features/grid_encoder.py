"""A pretrained convolutional network or vision transformer, as a map from pixels to a grid of features."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional
from transformers import AutoModel

from trainable.corpus.features.backbone_files import check_grid_side, unloadable
from trainable.corpus.features.backbone_outline import Outline, no_grid_error
from trainable.corpus.features.preprocessing import Preprocessing
from trainable.device import choose_device, full_precision
from trainable.errors import InputError
from trainable.quiet_transformers import quiet_transformers

_CPU_BATCH, _GPU_BATCH = 8, 64


class GridEncoder:
    def __init__(self, name: str, folder: Path, revision: int) -> None:
        self._name = name
        self._device = choose_device()
        self.batch_size = _GPU_BATCH if self._device.type == "cuda" else _CPU_BATCH
        model = _load(name, folder)
        _fold_batch_norms(model.eval())
        self._model = model.to(self._device, memory_format=torch.channels_last)
        try:
            with quiet_transformers():
                self.preprocessing = Preprocessing(folder, model.config, revision)
        except Exception as error:  # each processor raises its own kinds
            raise unloadable(name, error) from error

    @torch.inference_mode()
    def encode(
        self, images: Sequence[NDArray[np.float32]], grid_sides: Sequence[int | None]
    ) -> list[NDArray[np.float32]]:
        """Images of [3, side, side] to [images, cells, width] for each grid side, the cells row by row."""
        # Kernels, and so their rounding, are chosen by shape: a short batch is padded to give the same bits.
        padding = [np.zeros_like(images[0])] * (self.batch_size - len(images))
        batch = torch.from_numpy(np.stack([*images, *padding])).to(self._device)
        try:
            with full_precision(self._device):
                output = self._model(pixel_values=batch.contiguous(memory_format=torch.channels_last))
            grid = self._as_grid(output.last_hidden_state[: len(images)])  # [images, width, rows, columns]
        except (ValueError, TypeError, AttributeError) as error:
            # Its files disagree, or it needs other inputs.
            raise unloadable(self._name, error) from error
        return [self._cells(grid, side) for side in grid_sides]

    def _cells(self, grid: torch.Tensor, side: int | None) -> NDArray[np.float32]:
        if side:
            check_grid_side(self._name, side, grid.shape[-1])
            grid = functional.adaptive_avg_pool2d(grid, side)
        return grid.flatten(2).transpose(1, 2).contiguous().cpu().numpy()

    def _as_grid(self, states: torch.Tensor) -> torch.Tensor:
        timm_model = getattr(self._model, "timm_model", None)
        if states.ndim == 4:  # some of timm's models, such as Swin, put the channels last
            is_last = timm_model is not None and states.shape[1] != timm_model.num_features
            return states.permute(0, 3, 1, 2) if is_last else states
        # Class and register tokens come before the patches. Hierarchical transformers merge patches.
        patches = self.preprocessing.side // getattr(self._model.config, "patch_size", 1)
        side = min(math.isqrt(states.shape[1] - getattr(timm_model, "num_prefix_tokens", 0)), patches)
        return states[:, -side * side :].transpose(1, 2).reshape(len(states), -1, side, side)


def _load(name: str, folder: Path) -> Any:
    Outline(name, folder).check_libraries()
    try:
        with quiet_transformers():
            model, report = AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
    except Exception as error:  # safetensors and each architecture raise their own kinds
        raise unloadable(name, error) from error
    # A missing pooler does no harm, as only the states before it are used.
    if untrained := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(
            f"The backbone {name} has no weights for {untrained[0]}. Give a complete checkpoint."
        )
    model = getattr(model, "vision_model", model)  # CLIP and SigLIP
    # config.json may have left these to the defaults of its class.
    has_no_cells = any(getattr(model.config, key, 0) for key in ("mask_ratio", "is_encoder_decoder"))
    if model.main_input_name != "pixel_values" or has_no_cells:
        raise no_grid_error(name)
    return model


def _fold_batch_norms(model: nn.Module) -> None:
    """Saves a pass over each feature map."""
    for layer in list(model.modules()):
        convolution = getattr(layer, "convolution", None)
        normalisation = getattr(layer, "normalization", None)
        if isinstance(convolution, nn.Conv2d) and type(normalisation) is nn.BatchNorm2d:
            layer.convolution = nn.utils.fuse_conv_bn_eval(convolution, normalisation)
            layer.normalization = nn.Identity()
