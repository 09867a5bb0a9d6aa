"""What a backbone's files tell about it without loading it, and so without torch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from trainable.corpus.features.backbone_files import is_timm, model_files, read_object, unloadable
from trainable.errors import InputError

_PLAIN_TRANSFORMERS = ("vit", "dinov2", "dinov2_with_registers", "dinov3_vit", "clip", "siglip")
_COLOURS = 3


class Outline:
    """Refuses files that are damaged, or that are not those of a model with a grid of image features."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, files = name, model_files(name, folder)
        try:
            self._config = read_object(folder / "config.json")
            stated = [read_object(file) for file in files if file.name.endswith("processor_config.json")]
        except (OSError, ValueError) as error:
            raise unloadable(name, error) from error
        nested = [own["image_processor"] for own in stated if isinstance(own.get("image_processor"), dict)]
        self._processor: dict[str, Any] = next(iter(nested + stated), {})
        self._shapes = [
            shape for file in files if file.suffix == ".safetensors" for shape in self._read(file)
        ]
        if not (is_timm(self._config) or "model_type" in self._config):
            raise unloadable(name, f"{folder / 'config.json'} has no model_type.")
        # A masked autoencoder drops and shuffles its patches, and a detector's last states are its queries.
        has_no_cells = self._config.get("mask_ratio") or self._config.get("is_encoder_decoder")
        if has_no_cells or "sampling_rate" in self._processor:
            raise no_grid_error(name)

    def check_libraries(self) -> None:
        if is_timm(self._config) and not find_spec("timm"):
            raise InputError(
                f"The backbone {self._name} is one of timm's models, and timm is not installed. "
                "In capsweep's folder, run: pip install '.[timm]'"
            )

    def grid(self) -> tuple[int, int] | None:
        """The side and the width of the last feature map, for the families whose rule is known."""
        with suppress(KeyError, IndexError, TypeError, ValueError, ZeroDivisionError):
            side, width = self._timm_grid() if is_timm(self._config) else self._transformers_grid()
            return int(side), int(width)
        return None

    def _timm_grid(self) -> tuple[int, int]:
        stated = self._config["pretrained_cfg"]
        if stated.get("pool_size"):
            return stated["pool_size"][0], self._config["num_features"]
        if not self._config["architecture"].startswith(("vit_", "deit")):
            raise ValueError
        return self._patches(stated["input_size"][1])

    def _transformers_grid(self) -> tuple[int, int]:
        config, processor = self._config, self._processor
        size = (processor.get("do_center_crop") is not False and processor.get("crop_size")) or processor[
            "size"
        ]
        side = (size.get("height") or size["shortest_edge"]) if isinstance(size, dict) else size
        match config["model_type"].removesuffix("_vision_model"):
            case "resnet":
                halvings = 1 + len(config["hidden_sizes"]) + config.get("downsample_in_first_stage", False)
                return math.ceil(side / 2**halvings), config["hidden_sizes"][-1]
            case "convnext":
                stride = config["patch_size"] * 2 ** (len(config["hidden_sizes"]) - 1)
                return side // stride, config["hidden_sizes"][-1]
            case "swin":
                merged = 2 ** (len(config["depths"]) - 1)
                return math.ceil(side / config["patch_size"] / merged), config["embed_dim"] * merged
            case "mobilevit":
                return math.ceil(side / config["output_stride"]), config["neck_hidden_sizes"][-1]
            case family if family in _PLAIN_TRANSFORMERS:
                return self._patches(side)
        raise ValueError

    def _patches(self, side: int) -> tuple[int, int]:
        """From the one convolution, since published configurations leave their defaults out."""
        ((width, colours, patch, _),) = (shape for shape in self._shapes if len(shape) == 4)
        if colours != _COLOURS:
            raise ValueError
        return side // patch, width

    def _read(self, file: Path) -> list[Sequence[int]]:
        try:
            with safe_open(file, "numpy") as weights:
                return [weights.get_slice(key).get_shape() for key in list(weights.keys())]
        except (OSError, SafetensorError) as error:
            raise unloadable(
                self._name, f"{file} is damaged, or only a part of it is there ({error})."
            ) from error


def no_grid_error(name: str) -> InputError:
    return InputError(f"The backbone {name} gives no grid of image features. Use a ResNet, ViT or DINOv2.")
