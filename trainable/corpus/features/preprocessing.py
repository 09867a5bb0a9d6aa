"""From a photograph to a backbone's input, as the backbone's own image processor makes it, but uncropped."""

from pathlib import Path
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray
from PIL import Image

# Under its short name, some versions of transformers ask for torchvision.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from trainable.corpus.features.photographs import BICUBIC, read_pixels

_DEFAULT_SIDE = 224
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Preprocessing:
    """`config` is the model's, and `revision` that of the extraction."""

    def __init__(self, folder: Path, config: Any, revision: int) -> None:
        if stated := getattr(config, "pretrained_cfg", None):
            self._processor = _timm_processor(stated)
        else:
            self._processor = _first_processor(folder) if revision == 1 else _own_processor(folder)
        # Processors state their size in many ways, so see what this one makes of a square.
        side = getattr(config, "image_size", None)
        square = Image.new("RGB", 2 * (side if isinstance(side, int) else _DEFAULT_SIDE,))
        shape = np.shape(self._processor(square)["pixel_values"][0])
        if len(shape) != 3 or shape[0] != 3:
            raise ValueError(f"its image processor makes an array of shape {shape}, and not one image.")
        self.side: int = shape[1]
        resample = getattr(self._processor, "resample", None)
        self._resample = Image.Resampling(BICUBIC if resample is None else resample)

    def read(self, path: Path) -> NDArray[np.float32]:
        """[3, side, side]. A crop would hide the edges, and move the cells from their boxes."""
        picture = Image.fromarray(read_pixels(path, self.side, self._resample))
        processed = self._processor(picture, do_resize=False, do_center_crop=False)
        return np.asarray(processed["pixel_values"][0], np.float32)


def _own_processor(folder: Path) -> Any:
    """Pillow's version, so that features are the same with and without torchvision."""
    stated = _stated(folder)
    if stated.get("image_processor_type", "").startswith("DINOv3ViT"):
        # It has no such version. After the resizing, its steps are those of ViT's.
        return transformers.ViTImageProcessorPil.from_dict(_IMAGENET | stated)
    return AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)


def _timm_processor(stated: dict[str, Any]) -> Any:
    """timm's own transform always crops. Its other steps are those of ViT's processor."""
    _, height, width = stated["input_size"]
    if height != width:
        raise ValueError(f"it takes images of {width} × {height}, and not squares.")
    return transformers.ViTImageProcessorPil(
        size={"height": height, "width": width},
        resample=Image.Resampling[stated.get("interpolation", "bicubic").upper()],
        image_mean=list(stated.get("mean", _IMAGENET["image_mean"])),
        image_std=list(stated.get("std", _IMAGENET["image_std"])),
    )


def _first_processor(folder: Path) -> Any:
    """Revision 1 took only the size, mean and deviation from the backbone. Its trials still need that."""
    stated = _stated(folder)
    crop = stated.get("crop_size") if stated.get("do_center_crop") else None
    side = crop or stated.get("size") or _DEFAULT_SIDE
    if isinstance(side, dict):
        side = side.get("height") or side.get("shortest_edge") or _DEFAULT_SIDE
    return transformers.ViTImageProcessorPil(
        size={"height": int(side), "width": int(side)},
        resample=BICUBIC,
        do_normalize=bool(stated.get("do_normalize", True)),
        image_mean=stated.get("image_mean", 0.5),
        image_std=stated.get("image_std", 0.5),
    )


def _stated(folder: Path) -> dict[str, Any]:
    return transformers.ImageProcessingMixin.get_image_processor_dict(folder)[0]
