"""Small pictures of a sweep's images, as data URIs. An image that is gone has none."""

import base64
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from trainable.corpus.captions import CaptionedImage, read_captions
from trainable.corpus.demo import draw_scene
from trainable.corpus.features.photographs import find_photographs, photograph_size, read_pixels
from trainable.corpus.fields import Fields, as_list
from trainable.corpus.image_folders import files_in
from trainable.corpus.image_ids import image_id
from trainable.errors import InputError

_SIDE = 240


def pictures_of(data: Mapping[str, Any], ids: Sequence[str]) -> dict[str, str]:
    """`data` is a plan's."""
    if "demo" in data:
        scenes = {image: draw_scene(image, data["demo"].get("seed", 0)) for image in ids}
        return {image: data_uri("image/svg+xml", scene.encode()) for image, scene in scenes.items()}
    found = {}
    for image, path in _photographs(data, ids).items():
        with suppress(InputError):
            found[image] = data_uri("image/jpeg", _thumbnail(path))
    return found


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _photographs(data: Mapping[str, Any], ids: Sequence[str]) -> dict[str, Path]:
    if not ids or "images" not in data:
        return {}
    folders = [*map(Path, as_list(data["images"]))]
    try:
        present = {image_id(path) for path in files_in(folders)}
        files, fields = [*map(Path, data.get("captions", ()))], Fields(**data.get("fields", {}))
        known = {image.id: image for image in read_captions(files, fields)}
        images: list[CaptionedImage] = [known[image] for image in ids if image in known]
        images = [image for image in images if image_id(image.file or image.id) in present]
        return dict(zip((image.id for image in images), find_photographs(folders, images), strict=True))
    except InputError:
        return {}


def _thumbnail(path: Path) -> bytes:
    width, height = photograph_size(path)
    scale = _SIDE / max(width, height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    content = io.BytesIO()
    Image.fromarray(read_pixels(path, _SIDE)).resize(size).save(content, "JPEG", quality=75)
    return content.getvalue()
